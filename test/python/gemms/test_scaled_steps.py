"""A gemm whose every step is scaled: the scales arrive with the tiles, and a wide step is done in strips."""

import pytest
import torch

import gemm_fp8_blockwise
import tilec
import tilec.language as T
from harness import assert_equal, run

M, N, STEPS = 100, 384, 8
ROW_SCALES = {
    "by rows": ((M, STEPS), lambda i, k: (i, k)),
    "by steps": ((STEPS, M), lambda i, k: (k, i)),
    "shifted": ((M + 1, STEPS + 4), lambda i, k: (i + 1, k + 3)),
    "backwards": ((M, STEPS), lambda i, k: (M - 1 - i, STEPS - 1 - k)),
    "in groups": ((M // 5, STEPS), lambda i, k: (i // 5, k)),
}


def scaled(phrasing, block_N):
    shape, place = ROW_SCALES[phrasing]

    @T.prim_func
    def product(
        A: T.Tensor((M, STEPS * 32), T.float16),
        B: T.Tensor((N, STEPS * 32), T.float16),
        Rows: T.Tensor(shape, T.float32),
        Columns: T.Tensor((N // 128, STEPS), T.float32),
        C: T.Tensor((M, N), T.float32),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, 64), threads=128) as (bx, by):
            a, b = T.alloc_shared((64, 32), T.float16), T.alloc_shared((block_N, 32), T.float16)
            step, acc = (T.alloc_fragment((64, block_N), T.float32) for _ in range(2))
            T.clear(acc)
            for k in T.Pipelined(STEPS, num_stages=3):
                T.copy(A[by * 64, k * 32], a)
                T.copy(B[bx * block_N, k * 32], b)
                T.gemm(a, b, step, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(64, block_N):
                    acc[i, j] += step[i, j] * (Rows[place(by * 64 + i, k)] * Columns[(bx * block_N + j) // 128, k])
            T.copy(acc, C[by * 64, bx * block_N])

    return tilec.compile(product, out_idx=4, target="sm_90a")


def small(*shape):
    """Their sums are exact."""
    return torch.randint(-4, 5, shape).float()


@pytest.mark.parametrize(
    ("phrasing", "block_N"),
    [
        ("by rows", 256),
        ("shifted", 96),
        *(pytest.param(each, 192, marks=pytest.mark.full) for each in ("by steps", "backwards", "in groups")),
    ],
)
def test_the_scales_arrive_with_the_tiles(phrasing, block_N):
    (shape, place), kernel = ROW_SCALES[phrasing], scaled(phrasing, block_N)
    A, B, Rows, Columns = small(M, STEPS * 32), small(N, STEPS * 32), small(*shape), small(N // 128, STEPS)
    assert "ld.global" not in kernel.asm["ptx"]
    assert f"m64n{128 if block_N == 256 else block_N}k16" in kernel.asm["ptx"]
    assert not any(each.local_bytes for each in kernel.resources.values())
    steps = torch.einsum("mkd,nkd->mnk", A.view(M, STEPS, 32), B.view(N, STEPS, 32))
    by_row = Rows[place(torch.arange(M)[:, None], torch.arange(STEPS))]
    expected = (steps * by_row[:, None] * Columns.repeat_interleave(128, 0)).sum(-1)
    assert_equal(run(kernel, A.half(), B.half(), Rows, Columns), expected)


def test_the_scales_of_a_group_arrive_with_its_tiles():
    def running(function, *arguments, **options):
        kernel = tilec.compile(function.get_tir(*arguments, **options), target="sm_90a")
        assert "B_scale.staged" in [name for name, *_ in kernel.binary.launches[0].shared_ranges] and not kernel.remarks
        return run(kernel, *arguments[:-1])

    gemm_fp8_blockwise.check_grouped(running, block_N=256)


@pytest.mark.full
def test_groups_with_unused_rows():
    gemm_fp8_blockwise.check_masked(run)
