"""GEMM and reduce-scatter in one kernel: a tile's sum goes round the ranks by TMA, while the next is multiplied."""

import torch

import tilec
import tilec.language as T
from checking import assert_close
from checking_ranks import random_on_ranks, run_on_ranks
from tilec import distributed


@tilec.jit
def matmul_reduce_scatter(
    A, B, Partials, Arrived, Calls, ranks, dtype=T.float16, block_M=128, block_N=128, block_K=64, stages=6, threads=128
):
    """On rank r, C = the sum over all ranks of A[r] @ B. Each rank has its own part of K.

    With tiles this small two teams of threads take turns, so one's waits and stores run under the other's gemms.
    """
    M, N, K = T.const("M, N, K")
    columns, rows = T.ceildiv(N, block_N), T.ceildiv(M, block_M)
    A: T.Tensor((ranks, M, K), dtype)
    B: T.Tensor((K, N), dtype)
    Partials: T.SymmetricTensor((ranks - 1, M, N), dtype, ranks=ranks)
    Arrived: T.SymmetricTensor((ranks - 1, rows, columns), T.int32, ranks=ranks)
    Calls: T.SymmetricTensor((ranks,), T.int32, ranks=ranks)
    C = T.empty((M, N), dtype)
    rank = T.get_rank()

    # Every rank counts this rank's calls. That tells them that Partials is free again, and no flag is ever cleared.
    with T.Kernel(1, threads=32):
        T.pdl_trigger()
        T.signal(Calls[:, rank])

    # Layers start in order. Each rank begins with the next one's rows, and ends with its own.
    with T.Kernel(columns, rows, ranks, threads=threads) as (bx, by, step):
        A_tile = T.alloc_shared((block_M, block_K), dtype)
        B_tile = T.alloc_shared((block_K, block_N), dtype)
        acc = T.alloc_fragment((block_M, block_N), T.float32)
        T.use_swizzle(16)
        owner = (rank + 1 + step) % ranks

        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
            T.copy(A[owner, by * block_M, k * block_K], A_tile)
            T.copy(B[k * block_K, bx * block_N], B_tile)
            T.gemm(A_tile, B_tile, acc)
        # The launch before this one touches only Calls.
        T.pdl_sync()
        # A sum skips a rank, which gives it a whole step to arrive and halves its roundings. The owner gets two.
        for earlier in range(T.max(step - 2, 0), T.if_then_else(step < ranks - 1, step - 1, step)):
            T.wait(Arrived[rank, earlier, by, bx], Calls[rank, rank])
            for i, j in T.Parallel(block_M, block_N):
                acc[i, j] += Partials[rank, earlier, by * block_M + i, bx * block_N + j]
        if step < ranks - 1:
            successor = (rank + ranks - T.min(2, ranks - 1 - step)) % ranks
            T.wait(Calls[rank, successor], Calls[rank, rank])
            T.copy(acc, Partials[successor, step, by * block_M, bx * block_N])
            T.signal(Arrived[successor, step, by, bx])
        else:
            T.copy(acc, C[by * block_M, bx * block_N])
    return C


def buffers(M, N, dtype=torch.float16, block_M=128, block_N=128):
    """Partials, Arrived and Calls, which serve any number of calls."""
    ranks, tiles = distributed.get_world_size(), (tilec.cdiv(M, block_M), tilec.cdiv(N, block_N))
    flags = [distributed.zeros(shape, torch.int32) for shape in ((ranks - 1, *tiles), ranks)]
    return distributed.empty((ranks - 1, M, N), dtype), *flags


def check_rank(M=100, N=136, K=136, calls=2, block_M=64, block_N=128, stages=2, threads=128):
    tiling = {"block_M": block_M, "block_N": block_N, "stages": stages, "threads": threads}
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    shared, results = buffers(M, N, block_M=block_M, block_N=block_N), []
    inputs = [(*random_on_ranks(2 * call, ranks, M, K), *random_on_ranks(2 * call + 1, K, N)) for call in range(calls)]
    for A, _, B, _ in inputs:
        results.append(matmul_reduce_scatter(A, B, *shared, ranks, **tiling))
    for C, (_, every_A, _, every_B) in zip(results, inputs):
        assert_close(C.cpu(), (every_A[:, rank].double() @ every_B.double()).sum(0), through=torch.float16)


def main():
    run_on_ranks("GEMM reduce-scatter", check_rank)


if __name__ == "__main__":
    main()
