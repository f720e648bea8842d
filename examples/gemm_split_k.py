"""Two ways to occupy every multiprocessor when a matrix product has few output tiles: split-K and stream-K."""

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@T.macro
def partial_product(A, B, acc, row, column, first_step, last_step, block_K, stages):
    """Sets `acc` to the share of a tile of A @ B that comes from a range of steps along K."""
    block_M, block_N = acc.shape
    A_tile = T.alloc_shared((block_M, block_K), A.dtype)
    B_tile = T.alloc_shared((block_K, block_N), B.dtype)

    T.clear(acc)
    for k in T.Pipelined(first_step, last_step, num_stages=stages):
        T.copy(A[row, k * block_K], A_tile)
        T.copy(B[k * block_K, column], B_tile)
        T.gemm(A_tile, B_tile, acc)


@tilec.jit
def matmul_split_k(A, B, splits=4, dtype=T.float16, block_M=128, block_N=128, block_K=64, stages=4, threads=256):
    """C = A @ B. A second launch adds the parts in a fixed order, so the result is the same on every run."""
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((K, N), dtype)
    C = T.empty((M, N), dtype)
    parts = T.alloc_global((splits, M, N), T.float32)
    steps = T.ceildiv(K, block_K)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), splits, threads=threads) as (bx, by, split):
        acc = T.alloc_fragment((block_M, block_N), T.float32)
        first_step, last_step = split * steps // splits, (split + 1) * steps // splits
        partial_product(A, B, acc, by * block_M, bx * block_N, first_step, last_step, block_K, stages)
        T.copy(acc, parts[split, by * block_M, bx * block_N])

    strip = 8
    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, strip)) as (bx, by):
        total = T.alloc_fragment((strip, block_N), T.float32)
        T.clear(total)
        for split in T.serial(splits):
            for i, j in T.Parallel(strip, block_N):
                total[i, j] += parts[split, by * strip + i, bx * block_N + j]
        T.copy(total, C[by * strip, bx * block_N])
    return C


@tilec.jit
def matmul_stream_k(A, B, workers=132, dtype=T.float16, block_M=128, block_N=128, block_K=64, stages=4, threads=256):
    """C = A @ B in float32. The steps of all tiles form one sequence, and each worker takes an equal stretch of it."""
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((K, N), dtype)
    C = T.empty((M, N), T.float32)
    tiles_M, tiles_N, steps = T.ceildiv(M, block_M), T.ceildiv(N, block_N), T.ceildiv(K, block_K)
    share = T.ceildiv(tiles_M * tiles_N * steps, workers)

    with T.Kernel(tiles_N, tiles_M, threads=threads) as (bx, by):
        T.clear(C[by * block_M : (by + 1) * block_M, bx * block_N : (bx + 1) * block_N])

    with T.Kernel(workers, threads=threads) as worker:
        acc = T.alloc_fragment((block_M, block_N), T.float32)
        begin = worker * share
        end = T.min(begin + share, tiles_M * tiles_N * steps)
        for tile in T.serial(begin // steps, T.ceildiv(end, steps)):
            row, column = tile // tiles_N * block_M, tile % tiles_N * block_N
            first_step, last_step = T.max(begin - tile * steps, 0), T.min(end - tile * steps, steps)
            partial_product(A, B, acc, row, column, first_step, last_step, block_K, stages)
            if last_step - first_step == steps:
                T.copy(acc, C[row, column])
            else:
                T.atomic_add(C[row, column], acc)
    return C


def check(run=launch, M=200, N=264, K=392, splits=3, workers=4, **tiling):
    A, B = random(M, K), random(K, N)
    expected = A.double() @ B.double()
    assert_close(run(matmul_split_k, A, B, splits, **tiling), expected)
    assert_close(run(matmul_stream_k, A, B, workers, **tiling), expected)


def main():
    check()
    report("GEMM with split-K and stream-K")


if __name__ == "__main__":
    main()
