"""Decoding with multi-head latent attention: all heads share one cached vector, which is both key and value."""

import torch

import tilec
import tilec.language as T
from attention import FAST_MATH, exp2_scale, reference, softmax_step
from checking import assert_close, has_little_shared_memory, launch, random, report
from flash_decoding import cache_mask, merge_splits, split_range, store_split


@tilec.jit(pass_configs=FAST_MATH)
def mla_decoding(
    Q, Q_rope, KV, K_rope, lengths, splits=4, dtype=T.bfloat16, block_H=16, block_N=64, stages=2, threads=128
):
    """A score is Q . KV + Q_rope . K_rope. `lengths` and `splits` are as in `flash_decoding`."""
    batch, capacity, heads, dim, rope_dim = T.const("batch, capacity, heads, dim, rope_dim")
    Q: T.Tensor((batch, heads, dim), dtype)
    Q_rope: T.Tensor((batch, heads, rope_dim), dtype)
    KV: T.Tensor((batch, capacity, dim), dtype)
    K_rope: T.Tensor((batch, capacity, rope_dim), dtype)
    lengths: T.Tensor((batch,), T.int32)
    Out = T.empty((batch, heads, dim), dtype)
    if splits > 1:
        Parts = T.alloc_global((batch, heads, splits, dim), T.float32)
        Lse = T.alloc_global((batch, heads, splits), T.float32)
    # There are few heads and wide values, so warps divide the columns and pass the weights through shared memory.
    by_columns = T.GemmWarpPolicy.FullCol

    with T.Kernel(T.ceildiv(heads, block_H), splits, batch, threads=threads) as (bx, split, b):
        Q_tile = T.alloc_shared((block_H, dim), dtype)
        Q_rope_tile = T.alloc_shared((block_H, rope_dim), dtype)
        KV_tile = T.alloc_shared((block_N, dim), dtype)
        K_rope_tile = T.alloc_shared((block_N, rope_dim), dtype)
        weights = T.alloc_shared((block_H, block_N), dtype)
        scores = T.alloc_fragment((block_H, block_N), T.float32)
        acc = T.alloc_fragment((block_H, dim), T.float32)
        row_max = T.alloc_fragment((block_H,), T.float32)
        row_sum = T.alloc_fragment((block_H,), T.float32)
        scale = exp2_scale(dim + rope_dim)
        length = lengths[b]

        T.copy(Q[b, bx * block_H, 0], Q_tile)
        T.copy(Q_rope[b, bx * block_H, 0], Q_rope_tile)
        T.clear(acc)
        T.clear(row_sum)
        T.fill(row_max, -T.infinity(T.float32))
        for k in T.Pipelined(*split_range(length, block_N, split, splits), num_stages=stages):
            T.copy(KV[b, k * block_N, 0], KV_tile)
            T.copy(K_rope[b, k * block_N, 0], K_rope_tile)
            T.gemm(Q_tile, KV_tile, scores, transpose_B=True, clear_accum=True, policy=by_columns)
            T.gemm(Q_rope_tile, K_rope_tile, scores, transpose_B=True, policy=by_columns)
            for i, j in T.Parallel(block_H, block_N):
                scores[i, j] = T.if_then_else(k * block_N + j < length, scores[i, j], -T.infinity(T.float32))
            softmax_step(scores, weights, row_max, row_sum, acc, scale)
            T.gemm(weights, KV_tile, acc, policy=by_columns)
        if splits > 1:
            store_split(acc, row_max, row_sum, scale, Parts, Lse, b, bx * block_H, block_H, split)
        else:
            for i, d in T.Parallel(block_H, dim):
                Out[b, bx * block_H + i, d] = acc[i, d] / row_sum[i]

    if splits > 1:
        merge_splits(Parts, Lse, Out)
    return Out


def check(run=launch, lengths=(330, 70), heads=16, dim=512, rope_dim=64, splits=3, **tiling):
    batch, capacity, lengths = len(lengths), max(lengths), torch.tensor(lengths, dtype=torch.int32)
    Q, Q_rope = (random(batch, heads, width, dtype=torch.bfloat16) for width in (dim, rope_dim))
    KV, K_rope = (random(batch, capacity, width, dtype=torch.bfloat16) for width in (dim, rope_dim))
    queries, keys = torch.cat([Q, Q_rope], -1), torch.cat([KV, K_rope], -1)
    expected = reference(queries[:, None], keys[:, :, None], KV[:, :, None], cache_mask(lengths, capacity))[:, 0]
    if has_little_shared_memory():
        tiling = {"block_N": 32} | tiling
    result = run(mla_decoding, Q, Q_rope, KV, K_rope, lengths, splits, **tiling)
    assert_close(result, expected, through=torch.bfloat16)


def main():
    check()
    report("MLA decoding")


if __name__ == "__main__":
    main()
