"""Softmax along rows: in one pass if a row fits in a block's registers, and in two if it does not."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@tilec.jit(pass_configs={tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def softmax(X, dtype=T.bfloat16, block_M=1, threads=256):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Y = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(M, block_M), threads=threads) as bx:
        rows = T.alloc_fragment((block_M, N), T.float32)
        row_max = T.alloc_fragment((block_M,), T.float32)
        row_sum = T.alloc_fragment((block_M,), T.float32)

        T.copy(X[bx * block_M, 0], rows)
        T.reduce_max(rows, row_max, dim=1)
        for i, j in T.Parallel(block_M, N):
            rows[i, j] = T.exp(rows[i, j] - row_max[i])
        T.reduce_sum(rows, row_sum, dim=1)
        for i, j in T.Parallel(block_M, N):
            rows[i, j] /= row_sum[i]
        T.copy(rows, Y[bx * block_M, 0])
    return Y


@tilec.jit(pass_configs={tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def softmax_of_long_rows(X, dtype=T.bfloat16, block_N=8192, threads=256):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Y = T.empty((M, N), dtype)

    with T.Kernel(M, threads=threads) as row:
        tile = T.alloc_fragment((block_N,), T.float32)
        tile_max = T.alloc_fragment((1,), T.float32)
        tile_sum = T.alloc_fragment((1,), T.float32)
        # Finite, so that a tile of masked logits does not subtract infinity from itself.
        row_max = T.alloc_var(T.float32, T.min_value(T.float32))
        row_sum = T.alloc_var(T.float32, 0)

        for k in T.serial(T.ceildiv(N, block_N)):
            for j in T.Parallel(block_N):
                tile[j] = T.if_then_else(k * block_N + j < N, X[row, k * block_N + j], -T.infinity(dtype))
            T.reduce_max(tile, tile_max, dim=0)
            new_max = T.max(row_max, tile_max[0])
            for j in T.Parallel(block_N):
                tile[j] = T.exp(tile[j] - new_max)
            T.reduce_sum(tile, tile_sum, dim=0)
            row_sum = row_sum * T.exp(row_max - new_max) + tile_sum[0]
            row_max = new_max
        for k in T.serial(T.ceildiv(N, block_N)):
            for j in T.Parallel(block_N):
                Y[row, k * block_N + j] = T.exp(X[row, k * block_N + j] - row_max) / row_sum
    return Y


def check(run=launch, M=7, N=10000, **tiling):
    X = random(M, N, dtype=torch.bfloat16)
    expected = X.double().softmax(-1)
    assert_close(run(softmax, X, **tiling), expected)
    assert_close(run(softmax_of_long_rows, X), expected)


def main():
    check()
    report("softmax")


if __name__ == "__main__":
    main()
