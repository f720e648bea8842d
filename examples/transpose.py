"""A matrix transposition that reads and writes whole rows, and turns each tile in shared memory."""

import torch

import tilec
import tilec.language as T
from checking import launch, random, report


@tilec.jit
def transpose(X, dtype=T.float16, block=64, threads=256):
    """Y = X.T."""
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Y = T.empty((N, M), dtype)

    with T.Kernel(T.ceildiv(N, block), T.ceildiv(M, block), threads=threads) as (bx, by):
        tile = T.alloc_shared((block, block), dtype)
        T.copy(X[by * block, bx * block], tile)
        for j, i in T.Parallel(block, block):
            Y[bx * block + j, by * block + i] = tile[i, j]
    return Y


def check(run=launch, M=136, N=200, **tiling):
    X = random(M, N)
    assert torch.equal(run(transpose, X, **tiling), X.T)


def main():
    check()
    report("transposition")


if __name__ == "__main__":
    main()
