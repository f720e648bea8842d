"""Small programs for the tests of the host side, and the device on which those tests run them."""

import pytest
import torch

import harness
import tilec
import tilec.language as T
from tilec.backends.cpu.host import is_built

DEVICE = "cuda" if harness.ON_GPU else "cpu"
needs_cpu_backend = pytest.mark.skipif(not is_built(), reason="this build has no CPU backend")


@pytest.fixture(autouse=True)
def gpu_or_simulator(monkeypatch):
    """Plain calls work in a module that imports this: on the GPU, or else in the simulator."""
    if not harness.ON_GPU:
        monkeypatch.setenv("TILEC_SIMULATE", "1")
        monkeypatch.setenv("TILEC_TARGET", "sm_90a")


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, device=DEVICE).to(dtype)


@tilec.jit
def scale(x, alpha: T.float32, dtype=T.float32, tile=64):
    n = T.const("n")
    x: T.Tensor((n,), dtype)
    y = T.empty((n,), dtype)
    with T.Kernel(T.ceildiv(n, tile), threads=32) as block:
        for i in T.Parallel(tile):
            y[block * tile + i] = alpha * x[block * tile + i]
    return y


@tilec.jit
def accumulate(total, x):
    n = T.dynamic("n")
    total: T.Tensor((n,), T.float32)
    x: T.Tensor((n,), T.float32)
    with T.Kernel(T.ceildiv(n, 64), threads=32) as block:
        for i in T.Parallel(64):
            total[block * 64 + i] += x[block * 64 + i]


@tilec.jit(out_idx=[-2, -1])
def make_shift_and_repeat(shift, has_bias=False):
    n = T.dynamic("n")

    @T.prim_func
    def shift_and_repeat(
        x: T.Tensor((n,), T.float32),
        bias: T.Tensor((n,), T.float32),
        step: T.int32,
        shifted: T.Tensor((n,), T.float32),
        repeated: T.Tensor((2 * n,), T.float32),
    ):
        with T.Kernel(T.ceildiv(n, 64), threads=32) as block:
            for j in T.Parallel(64):
                i = block * 64 + j
                shifted[i] = x[i] + shift * step + (bias[i] if has_bias else 0)
                repeated[2 * i] = x[i]
                repeated[2 * i + 1] = x[i]

    return shift_and_repeat
