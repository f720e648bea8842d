"""RMS normalization of rows, each held in registers so that it is read once."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@tilec.jit
def rms_norm(X, weight, eps=1e-6, dtype=T.bfloat16, block_M=1, threads=256):
    """Y = X / sqrt(mean(X^2) + eps) * weight."""
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    weight: T.Tensor((N,), dtype)
    Y = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(M, block_M), threads=threads) as bx:
        rows = T.alloc_fragment((block_M, N), T.float32)
        squares = T.alloc_fragment((block_M, N), T.float32)
        factor = T.alloc_fragment((block_M,), T.float32)

        T.copy(X[bx * block_M, 0], rows)
        for i, j in T.Parallel(block_M, N):
            squares[i, j] = rows[i, j] * rows[i, j]
        T.reduce_sum(squares, factor, dim=1)
        for i in T.Parallel(block_M):
            factor[i] = T.rsqrt(factor[i] / N + eps)
        for i, j in T.Parallel(block_M, N):
            rows[i, j] *= factor[i] * weight[j]
        T.copy(rows, Y[bx * block_M, 0])
    return Y


def check(run=launch, M=7, N=5000, **tiling):
    X, weight = random(M, N, dtype=torch.bfloat16), random(N, dtype=torch.bfloat16)
    expected = torch.nn.functional.rms_norm(X.double(), (N,), weight.double(), eps=1e-6)
    assert_close(run(rms_norm, X, weight, **tiling), expected)


def main():
    check()
    report("RMS normalization")


if __name__ == "__main__":
    main()
