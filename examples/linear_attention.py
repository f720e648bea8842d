"""Causal attention without a softmax, in chunks. All earlier chunks are summed up in one matrix, K.T @ V."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@tilec.jit
def linear_attention(Q, K, V, dtype=T.bfloat16, chunk=64, block_V=64, stages=2, threads=128):
    """tril(Q @ K.T) @ V / sqrt(dim), and the final state K.T @ V from which decoding goes on."""
    batch, length, heads, dim, v_dim = T.const("batch, length, heads, dim, v_dim")
    Q: T.Tensor((batch, length, heads, dim), dtype)
    K: T.Tensor((batch, length, heads, dim), dtype)
    V: T.Tensor((batch, length, heads, v_dim), dtype)
    Out = T.empty((batch, length, heads, v_dim), dtype)
    State = T.empty((batch, heads, dim, v_dim), T.float32)

    with T.Kernel(T.ceildiv(v_dim, block_V), heads, batch, threads=threads) as (bx, head, b):
        Q_tile = T.alloc_shared((chunk, dim), dtype)
        K_tile = T.alloc_shared((chunk, dim), dtype)
        V_tile = T.alloc_shared((chunk, block_V), dtype)
        state_shared = T.alloc_shared((dim, block_V), dtype)
        state = T.alloc_fragment((dim, block_V), T.float32)
        scores = T.alloc_fragment((chunk, chunk), T.float32)
        weights = T.alloc_fragment((chunk, chunk), dtype)
        acc = T.alloc_fragment((chunk, block_V), T.float32)
        column = bx * block_V

        T.clear(state)
        for k in T.Pipelined(T.ceildiv(length, chunk), num_stages=stages):
            row = k * chunk
            T.copy(Q[b, row : row + chunk, head, :], Q_tile)
            T.copy(K[b, row : row + chunk, head, :], K_tile)
            T.copy(V[b, row : row + chunk, head, column : column + block_V], V_tile)

            T.gemm(Q_tile, K_tile, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(chunk, chunk):
                weights[i, j] = T.if_then_else(j <= i, scores[i, j], 0)
            T.gemm(weights, V_tile, acc, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            T.copy(state, state_shared)
            T.gemm(Q_tile, state_shared, acc, policy=T.GemmWarpPolicy.FullRow)
            T.gemm(K_tile, V_tile, state, transpose_A=True)

            for i, j in T.Parallel(chunk, block_V):
                acc[i, j] *= dim**-0.5
            T.copy(acc, Out[b, row : row + chunk, head, column : column + block_V])
        T.copy(state, State[b, head, 0, column])
    return Out, State


def reference(Q, K, V):
    Q, K, V = (tensor.double().transpose(1, 2) for tensor in (Q, K, V))
    return ((Q @ K.mT).tril() @ V * Q.shape[-1] ** -0.5).transpose(1, 2), K.mT @ V


def check(run=launch, batch=1, length=200, heads=2, dim=128, v_dim=96):
    Q, K, V = (random(batch, length, heads, width, dtype=torch.bfloat16) for width in (dim, dim, v_dim))
    Out, State = run(linear_attention, Q, K, V)
    expected_out, expected_state = reference(Q, K, V)
    assert_close(Out, expected_out, through=torch.bfloat16)
    assert_close(State, expected_state)


def main():
    check()
    report("linear attention")


if __name__ == "__main__":
    main()
