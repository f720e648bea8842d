"""Attention for one new token. Blocks split each sequence's cache, and a second launch merges their results."""

import torch

import tilec
import tilec.language as T
from attention import FAST_MATH, exp2_scale, reference, softmax_step
from checking import assert_close, launch, random, report


def split_range(length, block_N, split, splits):
    """The first tile of keys that a split covers, and the end of its tiles. A short sequence leaves some empty."""
    tiles = T.ceildiv(length, block_N)
    return split * tiles // splits, (split + 1) * tiles // splits


@T.macro
def merge_splits(Parts, Lse, Out):
    """Averages the splits' results, weighing each by its softmax's denominator, of which Lse is the logarithm."""
    batch, heads, splits, dim = Parts.shape
    with T.Kernel(heads, batch) as (head, b):
        acc = T.alloc_fragment((dim,), T.float32)
        largest = T.alloc_var(T.float32, -T.infinity(T.float32))
        total = T.alloc_var(T.float32, 0)

        for split in T.serial(splits):
            largest = T.max(largest, Lse[b, head, split])
        T.clear(acc)
        for split in T.serial(splits):
            weight = T.exp2(Lse[b, head, split] - largest)
            total += weight
            for d in T.Parallel(dim):
                acc[d] += weight * Parts[b, head, split, d]
        for d in T.Parallel(dim):
            Out[b, head, d] = acc[d] / total


@T.macro
def store_split(acc, row_max, row_sum, scale, Parts, Lse, b, first_head, head_count, split):
    """A split with no keys stores zeros, and a logarithm of minus infinity."""
    rows, dim = acc.shape
    for i, d in T.Parallel(rows, dim):
        if i < head_count:
            Parts[b, first_head + i, split, d] = T.if_then_else(row_sum[i] > 0, acc[i, d] / row_sum[i], 0)
    for i in T.Parallel(rows):
        if i < head_count:
            Lse[b, first_head + i, split] = T.log2(row_sum[i]) + row_max[i] * scale


@tilec.jit(pass_configs=FAST_MATH)
def flash_decoding(Q, K, V, lengths, splits=4, dtype=T.bfloat16, block_H=64, block_N=64, stages=3, threads=128):
    """Sequence b attends to its first lengths[b] keys, at least one. The rest of the cache must be finite."""
    batch, capacity, heads, kv_heads, dim = T.const("batch, capacity, heads, kv_heads, dim")
    Q: T.Tensor((batch, heads, dim), dtype)
    K: T.Tensor((batch, capacity, kv_heads, dim), dtype)
    V: T.Tensor((batch, capacity, kv_heads, dim), dtype)
    lengths: T.Tensor((batch,), T.int32)
    Out = T.empty((batch, heads, dim), dtype)
    Parts = T.alloc_global((batch, heads, splits, dim), T.float32)
    Lse = T.alloc_global((batch, heads, splits), T.float32)
    group = heads // kv_heads
    assert heads % kv_heads == 0 and group <= block_H, "the query heads of each key head must fit one tile"

    with T.Kernel(kv_heads, splits, batch, threads=threads) as (kv_head, split, b):
        Q_tile = T.alloc_shared((block_H, dim), dtype)
        K_tile = T.alloc_shared((block_N, dim), dtype)
        V_tile = T.alloc_shared((block_N, dim), dtype)
        scores = T.alloc_fragment((block_H, block_N), T.float32)
        weights = T.alloc_fragment((block_H, block_N), dtype)
        acc = T.alloc_fragment((block_H, dim), T.float32)
        row_max = T.alloc_fragment((block_H,), T.float32)
        row_sum = T.alloc_fragment((block_H,), T.float32)
        scale = exp2_scale(dim)
        length = lengths[b]

        # The tile's rows are query heads. Those beyond the group only fill out the matrix instruction.
        T.copy(Q[b, kv_head * group, 0], Q_tile)
        T.clear(acc)
        T.clear(row_sum)
        T.fill(row_max, -T.infinity(T.float32))
        for k in T.Pipelined(*split_range(length, block_N, split, splits), num_stages=stages):
            column = k * block_N
            T.copy(K[b, column : column + block_N, kv_head, :], K_tile)
            T.gemm(Q_tile, K_tile, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(block_H, block_N):
                scores[i, j] = T.if_then_else(column + j < length, scores[i, j], -T.infinity(T.float32))
            softmax_step(scores, weights, row_max, row_sum, acc, scale)
            T.copy(V[b, column : column + block_N, kv_head, :], V_tile)
            T.gemm(weights, V_tile, acc, policy=T.GemmWarpPolicy.FullRow)
        store_split(acc, row_max, row_sum, scale, Parts, Lse, b, kv_head * group, group, split)

    merge_splits(Parts, Lse, Out)
    return Out


def cache_mask(lengths, capacity):
    return torch.arange(capacity) < lengths[:, None, None, None]


def check(run=launch, lengths=(500, 1, 130), heads=12, kv_heads=2, dim=128, splits=3, **tiling):
    batch, capacity, lengths = len(lengths), max(lengths), torch.tensor(lengths, dtype=torch.int32)
    Q = random(batch, heads, dim, dtype=torch.bfloat16)
    K, V = random(2, batch, capacity, kv_heads, dim, dtype=torch.bfloat16)
    expected = reference(Q[:, None], K, V, cache_mask(lengths, capacity))[:, 0]
    assert_close(run(flash_decoding, Q, K, V, lengths, splits, **tiling), expected, through=torch.bfloat16)


def main():
    check()
    report("flash decoding")


if __name__ == "__main__":
    main()
