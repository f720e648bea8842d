"""Attention in which each token names its own keys, and all of its heads share them."""

import torch

import tilec
import tilec.language as T
from attention import FAST_MATH, exp2_scale, softmax_step
from checking import assert_close, launch, random, report


@tilec.jit(pass_configs=FAST_MATH)
def attention_gathered(Q, KV, Chosen, dtype=T.bfloat16, block_N=64, stages=2, threads=128):
    """A row of KV is both a key and a value. `Chosen` has each token's rows, at least one, and then -1s."""
    tokens, heads, dim, rows, most = T.const("tokens, heads, dim, rows, most")
    Q: T.Tensor((tokens, heads, dim), dtype)
    KV: T.Tensor((rows, dim), dtype)
    Chosen: T.Tensor((tokens, most), T.int32)
    Out = T.empty((tokens, heads, dim), dtype)
    assert most % block_N == 0, "the lists are padded to whole tiles"

    with T.Kernel(tokens, threads=threads) as token:
        Q_tile = T.alloc_shared((heads, dim), dtype)
        KV_tile = T.alloc_shared((block_N, dim), dtype)
        scores = T.alloc_fragment((heads, block_N), T.float32)
        weights = T.alloc_fragment((heads, block_N), dtype)
        acc = T.alloc_fragment((heads, dim), T.float32)
        row_max = T.alloc_fragment((heads,), T.float32)
        row_sum = T.alloc_fragment((heads,), T.float32)

        T.copy(Q[token, :, :], Q_tile)
        T.clear(acc)
        T.clear(row_sum)
        T.fill(row_max, -T.infinity(T.float32))
        for k in T.Pipelined(most // block_N, num_stages=stages):
            for j, d in T.Parallel(block_N, dim):
                KV_tile[j, d] = KV[Chosen[token, k * block_N + j], d]
            for i, j in T.Parallel(heads, block_N):
                scores[i, j] = T.if_then_else(Chosen[token, k * block_N + j] >= 0, 0, -T.infinity(T.float32))
            T.gemm(Q_tile, KV_tile, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            softmax_step(scores, weights, row_max, row_sum, acc, exp2_scale(dim))
            T.gemm(weights, KV_tile, acc, policy=T.GemmWarpPolicy.FullRow)

        for i, d in T.Parallel(heads, dim):
            Out[token, i, d] = acc[i, d] / row_sum[i]
    return Out


def reference(Q, KV, Chosen):
    keys = KV[Chosen]
    return torch.nn.functional.scaled_dot_product_attention(Q, keys, keys, Chosen[:, None] >= 0)


def check(run=launch, counts=(256, 1, 130), heads=64, dim=64, rows=500, **tiling):
    Q, KV = random(len(counts), heads, dim, dtype=torch.bfloat16), random(rows, dim, dtype=torch.bfloat16)
    Chosen = torch.randint(rows, (len(counts), max(counts)), dtype=torch.int32)
    Chosen[torch.arange(max(counts)) >= torch.tensor(counts)[:, None]] = -1
    expected = reference(Q.double(), KV.double(), Chosen)
    assert_close(run(attention_gathered, Q, KV, Chosen, **tiling), expected, through=torch.bfloat16)


def main():
    check()
    report("attention over gathered keys")


if __name__ == "__main__":
    main()
