"""Arithmetic that gets fewer instructions than it is written with, and keeps its results."""

import math

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run

EDGES = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-45, -1e-45, 3e38, -3e38]


def over_warps(reduce, values, **options):
    @T.prim_func
    def program(X: T.Tensor(values.shape, values.dtype), Y: T.Tensor(values.shape, values.dtype)):
        with T.Kernel(len(values), threads=32) as row:
            Y[row, T.get_thread_binding()] = reduce(X[row, T.get_thread_binding()])

    kernel, Y = tilec.compile(program, target="sm_90a", **options), poisoned(values.shape, values.dtype)
    run(kernel, values, Y)
    return Y, kernel.asm["ptx"]


@pytest.mark.parametrize(("reduce", "pick"), [(T.warp_reduce_max, torch.fmax), (T.warp_reduce_min, torch.fmin)])
def test_the_extremum_of_a_warp_is_one_instruction_and_skips_nan(reduce, pick):
    edges = torch.tensor(EDGES)
    pairs = torch.cartesian_prod(edges, edges).repeat(1, 16)
    X = torch.cat([pairs, random((4, 32)), -random((4, 32)).abs(), torch.where(random((4, 32)) > 0, math.nan, -2.0)])
    Y, ptx = over_warps(reduce, X)
    wanted = X[:, 0]
    for column in X.T:
        wanted = pick(wanted, column)
    torch.testing.assert_close(Y, wanted[:, None].expand_as(Y), rtol=0, atol=0, equal_nan=True)
    assert ptx.count("redux.sync") == 1 and "shfl" not in ptx


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32])
@pytest.mark.parametrize("name", ["sum", "max", "min", "bitand", "bitor"])
def test_a_warp_reduces_integers_as_its_shuffles_would(name, dtype):
    X, reduce = torch.randint(-(2**31), 2**31, (4, 32), dtype=torch.int32), getattr(T, f"warp_reduce_{name}")
    X = (X | 0x1234 if name == "bitand" else X & ~0x1234).view(dtype)
    (Y, ptx), (wanted, plain) = (
        over_warps(reduce, X, pass_configs={"tilec.disable": off}) for off in ("", "warp_reductions")
    )
    assert torch.equal(Y.view(torch.int32), wanted.view(torch.int32))
    assert "shfl" not in ptx and "redux" not in plain


def test_steps_that_are_no_whole_reduction_stay_shuffles():
    def twice_then_halves(x):
        x = T.warp_reduce_sum(T.warp_reduce_sum(x))
        for distance in (8, 4, 2, 1, 1):
            x = x + T.shfl_xor(x, distance)
        return x

    X = random((2, 32), "int32")
    Y, ptx = over_warps(twice_then_halves, X)
    assert_equal(Y, (X.sum(1, keepdim=True).int() * 32 * 32).expand_as(Y))
    assert "shfl" in ptx


def test_a_long_function_runs_only_for_the_side_that_uses_it():
    @T.prim_func
    def program(X: T.Tensor((2, 256)), Y: T.Tensor((2, 256))):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(256):
                x, y = X[0, i], X[1, i]
                rest, wave = T.fmod(x, y), T.sin(x)
                Y[0, i] = T.Select(x > 0, T.Select(y > 0, x, rest * 2), wave)
                if y > 1:
                    Y[1, i] = T.pow(y, x) + wave

    X, Y = random((2, 256)), poisoned((2, 256))
    run(tilec.compile(program, target="sm_90a"), X, Y)
    x, y = X
    first = torch.where(x > 0, torch.where(y > 0, x, x.fmod(y) * 2), x.sin())
    torch.testing.assert_close(Y, torch.stack([first, torch.where(y > 1, y**x + x.sin(), math.nan)]), equal_nan=True)


def test_a_sign_is_copied_before_its_result_is_narrowed():
    @T.prim_func
    def program(X: T.Tensor((2, 100)), Y: T.Tensor((100,), T.float16)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(100):
                Y[i] = T.copysign(X[0, i], X[1, i])

    edges = torch.tensor([*EDGES[2:], 1.5, -2.5])
    X, Y = torch.cartesian_prod(edges, edges).T.contiguous(), poisoned(100, "float16")
    run(kernel := tilec.compile(program, target="sm_90a"), X, Y)
    assert torch.equal(Y.view(torch.int16), X[0].copysign(X[1]).half().view(torch.int16))
    assert "selp" not in kernel.asm["ptx"]
