"""A mixture of SwiGLU experts. Gathering tokens, the activation and scattering results are fused with the products."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report
from gemm_grouped import find_row_tile, most_row_tiles


@tilec.jit
def fused_moe(
    X,
    W_gate,
    W_up,
    W_down,
    shares,
    order,
    offsets,
    dtype=T.bfloat16,
    block_M=128,
    block_N=128,
    block_K=64,
    stages=4,
    threads=256,
):
    """Y[t] is the sum of shares[t, c] * expert(X[t]) over the token's choices. `route` gives `order` and `offsets`."""
    tokens, choices, experts, dim, hidden = T.const("tokens, choices, experts, dim, hidden")
    slots = tokens * choices
    X: T.Tensor((tokens, dim), dtype)
    W_gate: T.Tensor((experts, hidden, dim), dtype)
    W_up: T.Tensor((experts, hidden, dim), dtype)
    W_down: T.Tensor((experts, dim, hidden), dtype)
    shares: T.Tensor((tokens, choices), T.float32)
    order: T.Tensor((slots,), T.int32)
    offsets: T.Tensor((experts + 1,), T.int32)
    Y = T.empty((tokens, dim), dtype)
    Hidden = T.alloc_global((slots, hidden), dtype)
    Parts = T.alloc_global((slots, dim), T.float32)
    row_tiles = most_row_tiles(slots, experts, block_M)

    with T.Kernel(T.ceildiv(hidden, block_N), row_tiles, threads=threads) as (bx, by):
        X_tile = T.alloc_shared((block_M, block_K), dtype)
        W_gate_tile = T.alloc_shared((block_N, block_K), dtype)
        W_up_tile = T.alloc_shared((block_N, block_K), dtype)
        gate = T.alloc_fragment((block_M, block_N), T.float32)
        up = T.alloc_fragment((block_M, block_N), T.float32)

        expert, row, end = find_row_tile(offsets, by, block_M)
        if row < end:
            T.clear(gate)
            T.clear(up)
            for k in T.Pipelined(T.ceildiv(dim, block_K), num_stages=stages):
                for i, j in T.Parallel(block_M, block_K):
                    X_tile[i, j] = X[order[row + i] // choices, k * block_K + j]
                T.copy(W_gate[expert, bx * block_N, k * block_K], W_gate_tile)
                T.copy(W_up[expert, bx * block_N, k * block_K], W_up_tile)
                T.gemm(X_tile, W_gate_tile, gate, transpose_B=True)
                T.gemm(X_tile, W_up_tile, up, transpose_B=True)
            for i, j in T.Parallel(block_M, block_N):
                if row + i < end:
                    Hidden[row + i, bx * block_N + j] = gate[i, j] * T.sigmoid(gate[i, j]) * up[i, j]

    with T.Kernel(T.ceildiv(dim, block_N), row_tiles, threads=threads) as (bx, by):
        hidden_tile = T.alloc_shared((block_M, block_K), dtype)
        W_down_tile = T.alloc_shared((block_N, block_K), dtype)
        acc = T.alloc_fragment((block_M, block_N), T.float32)

        expert, row, end = find_row_tile(offsets, by, block_M)
        if row < end:
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(hidden, block_K), num_stages=stages):
                T.copy(Hidden[row, k * block_K], hidden_tile)
                T.copy(W_down[expert, bx * block_N, k * block_K], W_down_tile)
                T.gemm(hidden_tile, W_down_tile, acc, transpose_B=True)
            for i, j in T.Parallel(block_M, block_N):
                if row + i < end:
                    Parts[order[row + i], bx * block_N + j] = acc[i, j]

    with T.Kernel(tokens) as token:
        total = T.alloc_fragment((dim,), T.float32)
        T.clear(total)
        for choice in T.serial(choices):
            for d in T.Parallel(dim):
                total[d] += shares[token, choice] * Parts[token * choices + choice, d]
        T.copy(total, Y[token, :])
    return Y


def route(chosen, experts):
    """Sorts the slots, token * choices + choice, by expert. Returns them, and where each expert's slots begin."""
    by_expert, order = chosen.flatten().sort(stable=True)
    return order.int(), torch.searchsorted(by_expert, torch.arange(experts + 1, device=chosen.device)).int()


def reference(X, W_gate, W_up, W_down, shares, chosen):
    X, W_gate, W_up, W_down = (tensor.double() for tensor in (X, W_gate, W_up, W_down))
    every_expert = (torch.nn.functional.silu(X @ W_gate.mT) * (X @ W_up.mT)) @ W_down.mT
    return (shares[..., None] * every_expert[chosen, torch.arange(len(X))[:, None]]).sum(1)


def check(run=launch, tokens=190, choices=2, experts=3, dim=136, hidden=200, **tiling):
    X = random(tokens, dim, dtype=torch.bfloat16)
    W_gate, W_up = random(2, experts, hidden, dim, dtype=torch.bfloat16) * dim**-0.5
    W_down = random(experts, dim, hidden, dtype=torch.bfloat16) * hidden**-0.5
    shares, chosen = torch.randn(tokens, experts).softmax(-1).topk(choices)
    result = run(fused_moe, X, W_gate, W_up, W_down, shares, *route(chosen, experts), **tiling)
    assert_close(result, reference(X, W_gate, W_up, W_down, shares, chosen), through=torch.bfloat16)


def main():
    check()
    report("the mixture of experts")


if __name__ == "__main__":
    main()
