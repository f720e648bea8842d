"""Accumulators that are not staged still reach their tensors in wide accesses."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run

M, N = 100, 192


def integers(*shape):
    """Small enough to keep every product and sum exact, and within 8 bits."""
    return random(shape, "int32").remainder(3).sub(1).half()


def scattered(dtype, target, in_place=False):
    """Rows go where a table says, if it says so, with a residual from there."""

    @T.prim_func
    def program(
        A: T.Tensor((M, 32), "float16"),
        B: T.Tensor((32, N), "float16"),
        Places: T.Tensor((M,), "int32"),
        R: T.Tensor((M, N), dtype),
        C: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(2, 2, threads=128) as (bx, by):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 128), "float16")
            sums = T.alloc_fragment((64, 128), "float32")
            T.copy(A[by * 64, 0], a)
            T.copy(B[0, bx * 128], b)
            T.gemm(a, b, sums, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(64, 128):
                row, column = by * 64 + i, bx * 128 + j
                if row < M and Places[row] >= 0:
                    sums[i, j] += (C if in_place else R)[Places[row], column]
            for i, j in T.Parallel(64, 128):
                row, column = by * 64 + i, bx * 128 + j
                if row < M and Places[row] >= 0:
                    C[Places[row], column] = sums[i, j]

    return tilec.compile(program, target=target)


@pytest.mark.parametrize(
    ("dtype", "target", "in_place"),
    [
        ("float16", "sm_90a", False),
        ("int8", "sm_80", False),
        pytest.param("bfloat16", "sm_80", True, marks=pytest.mark.full),
    ],
)
def test_scattered_rows_under_a_condition(dtype, target, in_place):
    kernel, A, B = scattered(dtype, target, in_place), integers(M, 32), integers(32, N)
    assert kernel.asm["ptx"].count("st.global") == 64 // 8
    places, R = torch.randperm(M), integers(M, N).to(getattr(torch, dtype))
    kept = torch.rand(M) < 0.8
    C = R.clone() if in_place else poisoned((M, N), dtype)
    expected = C.clone()
    expected[places[kept]] = ((A.float() @ B.float())[kept] + R[places[kept]]).to(C.dtype)
    run(kernel, A, B, torch.where(kept, places, -1).int(), R, C)
    assert_equal(C, expected)
