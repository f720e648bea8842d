"""The low bits of a float, which a quantizer stores once an addition has rounded it."""

import re

import pytest
import torch

import tilec
import tilec.language as T
from harness import random, run


@pytest.mark.parametrize(
    ("real", "bits", "low"),
    [
        ("float32", "int32", "int8"),
        ("float32", "int32", "int16"),
        ("float16", "int16", "int8"),
        ("float64", "int64", "int32"),
    ],
)
def test_they_are_stored_and_not_converted(real, bits, low):
    @T.prim_func
    def program(A: T.Tensor((32,), real), B: T.Tensor((32,), low)):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            B[t] = T.cast(T.reinterpret(A[t] + A[31 - t], bits), low)

    kernel, A = tilec.compile(program, out_idx=1, target="sm_90a"), random(32, real)
    assert torch.equal(run(kernel, A), (A + A.flip(0)).view(getattr(torch, bits)).to(getattr(torch, low)))
    try:
        sass = kernel.get_sass()
    except RuntimeError as missing:
        pytest.skip(str(missing))
    assert not re.search(r"\bF2I", sass)
