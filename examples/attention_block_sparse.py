"""Causal attention in which each block of queries sees only the blocks of keys that a mask selects."""

import torch

import tilec
import tilec.language as T
from attention import FAST_MATH, causal_mask, exp2_scale, reference, softmax_step
from checking import assert_close, launch, random, report


@tilec.jit(pass_configs=FAST_MATH)
def block_sparse_attention(Q, K, V, selected, counts, dtype=T.bfloat16, block=128, stages=2, threads=256):
    """`selected` and `counts` come from `select_blocks`. Each block of queries must select at least one."""
    batch, length, heads, dim = T.const("batch, length, heads, dim")
    blocks = T.ceildiv(length, block)
    Q: T.Tensor((batch, length, heads, dim), dtype)
    K: T.Tensor((batch, length, heads, dim), dtype)
    V: T.Tensor((batch, length, heads, dim), dtype)
    selected: T.Tensor((batch, heads, blocks, blocks), T.int32)
    counts: T.Tensor((batch, heads, blocks), T.int32)
    Out = T.empty((batch, length, heads, dim), dtype)

    with T.Kernel(blocks, heads, batch, threads=threads) as (bx, head, b):
        Q_tile = T.alloc_shared((block, dim), dtype)
        K_tile = T.alloc_shared((block, dim), dtype)
        V_tile = T.alloc_shared((block, dim), dtype)
        scores = T.alloc_fragment((block, block), T.float32)
        weights = T.alloc_fragment((block, block), dtype)
        acc = T.alloc_fragment((block, dim), T.float32)
        row_max = T.alloc_fragment((block,), T.float32)
        row_sum = T.alloc_fragment((block,), T.float32)
        row = bx * block

        T.copy(Q[b, row : row + block, head, :], Q_tile)
        T.clear(acc)
        T.clear(row_sum)
        T.fill(row_max, -T.infinity(T.float32))
        for k in T.Pipelined(counts[b, head, bx], num_stages=stages):
            column = selected[b, head, bx, k] * block
            T.copy(K[b, column : column + block, head, :], K_tile)
            T.gemm(Q_tile, K_tile, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            if column == row:
                for i, j in T.Parallel(block, block):
                    scores[i, j] = T.if_then_else(j <= i, scores[i, j], -T.infinity(T.float32))
            softmax_step(scores, weights, row_max, row_sum, acc, exp2_scale(dim))
            T.copy(V[b, column : column + block, head, :], V_tile)
            T.gemm(weights, V_tile, acc, policy=T.GemmWarpPolicy.FullRow)

        for i, d in T.Parallel(block, dim):
            acc[i, d] /= row_sum[i]
        T.copy(acc, Out[b, row : row + block, head, :])
    return Out


def select_blocks(block_mask):
    """For each row of a mask, the columns up to the diagonal that are set, and how many they are."""
    causal = block_mask.tril().int()
    return causal.argsort(dim=-1, descending=True, stable=True).int(), causal.sum(-1).int()


def check(run=launch, batch=1, length=450, heads=2, dim=64, block=128):
    Q, K, V = random(3, batch, length, heads, dim, dtype=torch.bfloat16)
    blocks = -(-length // block)
    block_mask = (torch.rand(batch, heads, blocks, blocks) < 0.5) | torch.eye(blocks, dtype=torch.bool)
    block_of = torch.arange(length) // block
    expected = reference(Q, K, V, block_mask[..., block_of[:, None], block_of] & causal_mask(length, length))
    result = run(block_sparse_attention, Q, K, V, *select_blocks(block_mask), block=block)
    assert_close(result, expected, through=torch.bfloat16)


def main():
    check()
    report("block-sparse attention")


if __name__ == "__main__":
    main()
