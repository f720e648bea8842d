"""Elementwise kernels. The compiler picks the width of each access and guards the edges."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@tilec.jit
def add(A, B, dtype=T.float16, block=2048, threads=256):
    """C = A + B. One compiled kernel serves every length."""
    length = T.dynamic("length")
    A: T.Tensor((length,), dtype)
    B: T.Tensor((length,), dtype)
    C = T.empty((length,), dtype)

    with T.Kernel(T.ceildiv(length, block), threads=threads) as bx:
        for i in T.Parallel(block):
            C[bx * block + i] = A[bx * block + i] + B[bx * block + i]
    return C


@tilec.jit
def swiglu(X, dtype=T.float16, block_M=8, block_N=512, threads=256):
    """Y = silu(X[:, 0]) * X[:, 1]."""
    M, N = T.const("M, N")
    X: T.Tensor((M, 2, N), dtype)
    Y = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
        for i, j in T.Parallel(block_M, block_N):
            row, column = by * block_M + i, bx * block_N + j
            gate = T.float32(X[row, 0, column])
            Y[row, column] = gate * T.sigmoid(gate) * X[row, 1, column]
    return Y


def check(run=launch, M=19, N=600):
    A, B, X = random(M * N), random(M * N), random(M, 2, N)
    assert_close(run(add, A, B), A.double() + B.double())
    assert_close(run(swiglu, X), torch.nn.functional.silu(X[:, 0].double()) * X[:, 1].double())


def main():
    check()
    report("each elementwise kernel")


if __name__ == "__main__":
    main()
