"""Self-attention over sequences of different lengths, packed end to end with no padding."""

import torch

import tilec
import tilec.language as T
from attention import FAST_MATH, causal_mask, exp2_scale, reference, softmax_step
from checking import assert_close, launch, offsets_of, random, report


@tilec.jit(pass_configs=FAST_MATH)
def attention_varlen(
    Q, K, V, offsets, max_len: T.int32, causal=False, dtype=T.bfloat16, block_M=128, block_N=128, stages=2, threads=256
):
    """Sequence s has the tokens from offsets[s] to offsets[s + 1]. One compiled kernel serves every batch."""
    heads, kv_heads, dim = T.const("heads, kv_heads, dim")
    tokens, sequences = T.dynamic("tokens, sequences")
    Q: T.Tensor((tokens, heads, dim), dtype)
    K: T.Tensor((tokens, kv_heads, dim), dtype)
    V: T.Tensor((tokens, kv_heads, dim), dtype)
    offsets: T.Tensor((sequences + 1,), T.int32)
    Out = T.empty((tokens, heads, dim), dtype)
    assert heads % kv_heads == 0, "each key head serves the same number of query heads"

    with T.Kernel(T.ceildiv(max_len, block_M), heads, sequences, threads=threads) as (bx, head, sequence):
        Q_tile = T.alloc_shared((block_M, dim), dtype)
        K_tile = T.alloc_shared((block_N, dim), dtype)
        V_tile = T.alloc_shared((block_N, dim), dtype)
        scores = T.alloc_fragment((block_M, block_N), T.float32)
        weights = T.alloc_fragment((block_M, block_N), dtype)
        acc = T.alloc_fragment((block_M, dim), T.float32)
        row_max = T.alloc_fragment((block_M,), T.float32)
        row_sum = T.alloc_fragment((block_M,), T.float32)
        kv_head = head // (heads // kv_heads)
        start = offsets[sequence]
        length = offsets[sequence + 1] - start
        row = bx * block_M

        if row < length:
            T.copy(Q[start + row : start + row + block_M, head, :], Q_tile)
            T.clear(acc)
            T.clear(row_sum)
            T.fill(row_max, -T.infinity(T.float32))
            visible = T.min(length, row + block_M) if causal else length
            for k in T.Pipelined(T.ceildiv(visible, block_N), num_stages=stages):
                column = k * block_N
                T.copy(K[start + column : start + column + block_N, kv_head, :], K_tile)
                T.gemm(Q_tile, K_tile, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(block_M, block_N):
                    last = row + i if causal else length - 1
                    scores[i, j] = T.if_then_else(column + j <= last, scores[i, j], -T.infinity(T.float32))
                softmax_step(scores, weights, row_max, row_sum, acc, exp2_scale(dim))
                T.copy(V[start + column : start + column + block_N, kv_head, :], V_tile)
                T.gemm(weights, V_tile, acc, policy=T.GemmWarpPolicy.FullRow)

            for i, d in T.Parallel(block_M, dim):
                if row + i < length:
                    Out[start + row + i, head, d] = acc[i, d] / row_sum[i]
    return Out


def check(run=launch, lengths=(200, 1, 0, 77, 128), heads=2, kv_heads=1, dim=64, causal=True):
    Q = random(sum(lengths), heads, dim, dtype=torch.bfloat16)
    K, V = random(2, sum(lengths), kv_heads, dim, dtype=torch.bfloat16)
    mask = torch.block_diag(*(torch.ones(length, length, dtype=torch.bool) for length in lengths))
    if causal:
        mask &= causal_mask(*mask.shape)
    result = run(attention_varlen, Q, K, V, offsets_of(lengths), max(lengths), causal)
    assert_close(result, reference(Q[None], K[None], V[None], mask)[0], through=torch.bfloat16)


def main():
    check()
    report("variable-length attention")


if __name__ == "__main__":
    main()
