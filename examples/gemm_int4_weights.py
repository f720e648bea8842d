"""A few rows of activations times 4-bit weights, which are unpacked in registers on their way to the product."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@T.macro
def add_product(acc, X_tile, packed, row_scales, start, depth, first_group, group):
    """Unpacks `depth` weights of each row of a tile, from column `start`, and multiplies by them."""
    weights = T.alloc_fragment((packed.shape[0], depth), X_tile.dtype)
    for n, j in T.Parallel(packed.shape[0], depth):
        code = (packed[n, (start + j) // 2] >> (j % 2 * 4)) & 15
        weights[n, j] = (T.cast(code, X_tile.dtype) - 8) * row_scales[n, first_group + (start + j) // group]
    T.gemm(weights, X_tile[:, start : start + depth], acc, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)


@tilec.jit
def matmul_int4_weights(
    X, W, scales, group=128, dtype=T.float16, block_M=16, block_N=64, block_K=256, stages=4, threads=128
):
    """Y = X @ ((codes - 8) * scale).T, with a scale for each `group` along K. A byte of W has two codes, low first."""
    M, N, K = T.const("M, N, K")
    X: T.Tensor((M, K), dtype)
    W: T.Tensor((N, K // 2), T.uint8)
    scales: T.Tensor((N, T.ceildiv(K, group)), dtype)
    Y = T.empty((M, N), dtype)
    assert K % 2 == 0 and block_K % group == 0, "a byte holds two weights, and a tile holds whole groups"
    quarter = block_K // 4

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
        X_tile = T.alloc_shared((block_M, block_K), dtype)
        packed = T.alloc_shared((block_N, block_K // 2), T.uint8)
        row_scales = T.alloc_shared((block_N, T.ceildiv(K, block_K) * block_K // group), dtype)
        # The product is transposed: the left operand is the one that may stay in registers, and that must be tall.
        acc = T.alloc_fragment((block_N, block_M), T.float32)

        T.copy(scales[bx * block_N, 0], row_scales)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
            T.copy(X[by * block_M, k * block_K], X_tile)
            # Weights are read once, so they should not push anything else out of the L2 cache.
            T.copy(W[bx * block_N, k * (block_K // 2)], packed, eviction_policy="evict_first")
            # Each quarter is unpacked while the matrix unit multiplies by the one before.
            add_product(acc, X_tile, packed, row_scales, 0, quarter, k * (block_K // group), group)
            add_product(acc, X_tile, packed, row_scales, quarter, quarter, k * (block_K // group), group)
            add_product(acc, X_tile, packed, row_scales, 2 * quarter, quarter, k * (block_K // group), group)
            add_product(acc, X_tile, packed, row_scales, 3 * quarter, quarter, k * (block_K // group), group)
        for n, m in T.Parallel(block_N, block_M):
            Y[by * block_M + m, bx * block_N + n] = acc[n, m]
    return Y


def dequantize(W, scales, group):
    codes = torch.stack([W & 15, W >> 4], -1).flatten(1)
    return (codes.to(scales.dtype) - 8) * scales.repeat_interleave(group, 1)[:, : codes.shape[1]]


def check(run=launch, M=5, N=100, K=1408, group=128, **tiling):
    X, W = random(M, K), torch.randint(256, (N, K // 2), dtype=torch.uint8)
    scales = random(N, -(-K // group)) / 8
    expected = X.double() @ dequantize(W, scales, group).double().T
    assert_close(run(matmul_int4_weights, X, W, scales, group, **tiling), expected)


def main():
    check()
    report("GEMM with 4-bit weights")


if __name__ == "__main__":
    main()
