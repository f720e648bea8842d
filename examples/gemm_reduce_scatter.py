"""GEMM and reduce-scatter in one kernel: the ranks add to a tile in turn, by TMA, while they multiply the next."""

import torch

import tilec
import tilec.language as T
from checking import assert_close
from checking_ranks import random_on_ranks, run_on_ranks
from tilec import distributed


@tilec.jit
def matmul_reduce_scatter(
    A, B, C, Arrived, Calls, ranks, dtype=T.float16, block_M=128, block_N=256, block_K=64, stages=4, threads=256
):
    """Sets C on rank r to the sum over all ranks of A[r] @ B. Each rank has its own part of K.

    The sum is rounded after each rank, as in a ring of NCCL's, and its order is fixed.
    """
    M, N, K = T.const("M, N, K")
    columns, rows = T.ceildiv(N, block_N), T.ceildiv(M, block_M)
    A: T.Tensor((ranks, M, K), dtype)
    B: T.Tensor((K, N), dtype)
    C: T.SymmetricTensor((M, N), dtype, ranks=ranks)
    Arrived: T.SymmetricTensor((ranks - 1, rows, columns), T.int32, ranks=ranks)
    Calls: T.SymmetricTensor((ranks,), T.int32, ranks=ranks)
    rank = T.get_rank()

    # Every rank counts this rank's calls. That tells them that C is free again, and no flag is ever cleared.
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
        if step == 0:
            T.wait(Calls[rank, owner], Calls[rank, rank])
            T.copy(acc, C[owner, by * block_M, bx * block_N])
        else:
            # The next rank had this tile a whole step ago. No two ranks add at once, so the device's scope will do.
            T.wait(Arrived[rank, step - 1, by, bx], Calls[rank, rank])
            T.atomic_add(C[owner, by * block_M, bx * block_N], acc, scope="device")
        if step < ranks - 1:
            T.signal(Arrived[(rank + ranks - 1) % ranks, step, by, bx])


def buffers(M, N, dtype=torch.float16, block_M=128, block_N=256):
    """C, Arrived and Calls, which serve any number of calls."""
    ranks, tiles = distributed.get_world_size(), (tilec.cdiv(M, block_M), tilec.cdiv(N, block_N))
    flags = [distributed.zeros(shape, torch.int32) for shape in ((ranks - 1, *tiles), ranks)]
    return distributed.empty((M, N), dtype), *flags


def check_rank(M=100, N=136, K=136, calls=2, block_M=64, block_N=128, stages=2, threads=128):
    tiling = {"block_M": block_M, "block_N": block_N, "stages": stages, "threads": threads}
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    shared, results = buffers(M, N, block_M=block_M, block_N=block_N), []
    inputs = [(*random_on_ranks(2 * call, ranks, M, K), *random_on_ranks(2 * call + 1, K, N)) for call in range(calls)]
    for A, _, B, _ in inputs:
        matmul_reduce_scatter(A, B, *shared, ranks, **tiling)
        results.append(shared[0].clone())
    for C, (_, every_A, _, every_B) in zip(results, inputs):
        products = (every_A[:, rank].double() @ every_B.double()).half()
        in_turn = sum(products[(rank - 1 - step) % ranks] for step in range(ranks))
        assert_close(C.cpu(), in_turn, through=torch.float16)


def main():
    run_on_ranks("GEMM reduce-scatter", check_rank)


if __name__ == "__main__":
    main()
