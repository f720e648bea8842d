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


@tilec.jit
def rms_norm_in_chunks(X, weight, eps=1e-6, dtype=T.bfloat16, block_M=1, block_N=2048, threads=128):
    """For rows that are too long for the registers. They pass through shared memory twice."""
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    weight: T.Tensor((N,), dtype)
    Y = T.empty((M, N), dtype)
    chunks = T.ceildiv(N, block_N)

    with T.Kernel(T.ceildiv(M, block_M), threads=threads) as bx:
        chunk = T.alloc_shared((block_M, block_N), dtype)
        squares = T.alloc_fragment((block_M, block_N), T.float32)
        factor = T.alloc_fragment((block_M,), T.float32)

        T.clear(squares)
        for k in T.serial(chunks):
            T.copy(X[bx * block_M, k * block_N], chunk)
            for i, j in T.Parallel(block_M, block_N):
                squares[i, j] += T.float32(chunk[i, j]) * T.float32(chunk[i, j])
        T.reduce_sum(squares, factor, dim=1)
        for i in T.Parallel(block_M):
            factor[i] = T.rsqrt(factor[i] / N + eps)
        # The chunks that were read last are the likeliest to be in the cache.
        for k in T.serial(chunks):
            column = (chunks - 1 - k) * block_N
            T.copy(X[bx * block_M, column], chunk)
            for i, j in T.Parallel(block_M, block_N):
                chunk[i, j] = chunk[i, j] * (factor[i] * weight[column + j])
            T.copy(chunk, Y[bx * block_M, column])
    return Y


def check(run=launch, M=7, N=5000, **tiling):
    X, weight = random(M, N, dtype=torch.bfloat16), random(N, dtype=torch.bfloat16)
    expected = torch.nn.functional.rms_norm(X.double(), (N,), weight.double(), eps=1e-6)
    for function in (rms_norm, rms_norm_in_chunks):
        assert_close(run(function, X, weight, **tiling), expected)


def main():
    check()
    report("RMS normalization")


if __name__ == "__main__":
    main()
