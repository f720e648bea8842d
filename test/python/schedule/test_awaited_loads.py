"""Loads that cannot run ahead, for which each trip of a loop waits."""

import torch

import tilec
import tilec.language as T
from harness import random, run


def test_long_copies_of_one_trip_all_move_asynchronously():
    @T.prim_func
    def program(A: T.Tensor((4, 16, 128), T.float32), B: T.Tensor((2, 16, 128), T.float32)):
        with T.Kernel(1, threads=32):
            first, second = T.alloc_shared((16, 128), T.float32), T.alloc_shared((16, 128), T.float32)
            for n in T.serial(2):
                T.copy(A[n, :, :], first)
                T.copy(A[n + 2, :, :], second)
                for i, j in T.Parallel(16, 128):
                    B[n, i, j] = first[15 - i, j] * second[i, 127 - j]

    kernel, A = tilec.compile(program, out_idx=1, target="sm_90a"), random((4, 16, 128))
    assert torch.equal(run(kernel, A), A[:2].flip(1) * A[2:].flip(2))
    assert "ld.global" not in kernel.asm["ptx"]


def test_a_misaligned_tile_starts_many_loads_in_a_trip():
    @T.prim_func
    def program(A: T.Tensor((72, 41), T.float16), B: T.Tensor((72, 32), T.float16)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((72, 32), T.float16)
            T.copy(A[0, 1], tile)
            for i, j in T.Parallel(72, 32):
                B[i, j] = tile[71 - i, j]

    kernel, A = tilec.compile(program, out_idx=1, target="sm_90a"), random((72, 41), "float16")
    assert torch.equal(run(kernel, A), A[:, 1:33].flip(0))
    assert kernel.asm["ptx"].count("ld.global") >= 32


def test_a_lone_warpgroup_that_waits_for_a_tile_gets_no_producer():
    operand = T.Tensor((192, 64), T.float16)

    @T.prim_func
    def program(X: operand, B: operand, W: T.Tensor((192,), T.float16), C: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1, threads=128):
            x, b, w = (T.alloc_shared(shape, T.float16) for shape in ((64, 64), (64, 64), (64,)))
            sums = T.alloc_fragment((64, 64), T.float32)
            T.clear(sums)
            for k in T.Pipelined(3, num_stages=2):
                for i in T.Parallel(64):
                    w[i] = T.max(W[64 * k + i], 0)
                for i, j in T.Parallel(64, 64):
                    x[i, j] = X[64 * k + i, j] * w[i]
                T.copy(B[64 * k, 0], b)
                T.gemm(x, b, sums, transpose_A=True)
            T.copy(sums, C)

    kernel = tilec.compile(program, out_idx=3, target="sm_90a")
    X, B, W = random((192, 64), "float16"), random((192, 64), "float16"), random(192, "float16")
    expected = (X * W.relu()[:, None]).float().T @ B.float()
    torch.testing.assert_close(run(kernel, X, B, W), expected, rtol=1e-4, atol=1e-3)
    assert kernel.binary.launches[0].threads == 128 and "cp.async.cg" in kernel.asm["ptx"]
    assert any("waits for a tile of 'X'" in text for *_, text in kernel.remarks)


def walk_along(width, blocks=1):
    """Sums 32 tiles, each backwards, in two stages."""

    @T.prim_func
    def program(A: T.Tensor((32, 4, width), T.float16), B: T.Tensor((blocks, 4, 64), T.float32)):
        with T.Kernel(blocks, threads=32) as block:
            tile, sums = T.alloc_shared((4, 64), T.float16), T.alloc_fragment((4, 64), T.float32)
            T.clear(sums)
            for k in T.Pipelined(32, num_stages=2):
                T.copy(A[k, :, :64], tile)
                for i, j in T.Parallel(4, 64):
                    sums[i, j] += tile[3 - i, j]
            T.copy(sums, B[block, :, :])

    kernel = tilec.compile(program, out_idx=1, target="sm_90a")
    if blocks == 1:
        A = random((32, 4, width), "int32").half()
        assert torch.equal(run(kernel, A)[0], A[..., :64].float().sum(0).flip(0))
    return kernel.binary.launches[0].shared_bytes // 512


def test_a_small_grid_gets_more_stages_and_a_misaligned_tile_none():
    assert (walk_along(64), walk_along(64, blocks=1 << 16), walk_along(65)) == (8, 2, 1)
