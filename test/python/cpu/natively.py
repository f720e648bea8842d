"""Runs a small kernel on the CPU, from a body and the tensors that it takes."""

from language.running import arguments, compiled


def run(body, *tensors, **options):
    """Runs `body` on the tensors, in place, and gives the kernel."""
    kernel = compiled(body, *tensors, target="cpu", **options)
    kernel(*arguments(*tensors))
    return kernel
