"""Gets results that can be compared exactly."""

import torch

import tilec
from harness import poisoned, run


def result(function, *inputs, shape, dtype="float32", target="sm_90a"):
    """Runs a kernel whose last parameter is its output."""
    output = poisoned(shape, dtype)
    run(tilec.compile(function, target=target), *inputs, output)
    return output


def whole_numbers(shape, dtype="float32"):
    return torch.randint(-9, 10, shape).to(getattr(torch, dtype))
