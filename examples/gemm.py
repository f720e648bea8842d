"""Matrix products as plain tile programs."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@tilec.jit
def matmul(A, B, dtype=T.float16, block_M=128, block_N=256, block_K=64, stages=4, threads=256):
    """C = A @ B, summed in float32."""
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((K, N), dtype)
    C = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
        A_tile = T.alloc_shared((block_M, block_K), dtype)
        B_tile = T.alloc_shared((block_K, block_N), dtype)
        acc = T.alloc_fragment((block_M, block_N), T.float32)
        # Blocks that run together then share their operands in the L2 cache.
        T.use_swizzle(16)

        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
            T.copy(A[by * block_M, k * block_K], A_tile)
            T.copy(B[k * block_K, bx * block_N], B_tile)
            T.gemm(A_tile, B_tile, acc)
        T.copy(acc, C[by * block_M, bx * block_N])
    return C


@tilec.jit
def linear_relu(X, W, bias, dtype=T.float16, block_M=128, block_N=128, block_K=64, stages=3, threads=256):
    """Y = relu(X @ W.T + bias). The epilogue works on the accumulator while it is still in registers."""
    M, N, K = T.const("M, N, K")
    X: T.Tensor((M, K), dtype)
    W: T.Tensor((N, K), dtype)
    bias: T.Tensor((N,), dtype)
    Y = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
        X_tile = T.alloc_shared((block_M, block_K), dtype)
        W_tile = T.alloc_shared((block_N, block_K), dtype)
        acc = T.alloc_fragment((block_M, block_N), T.float32)
        T.use_swizzle(16)

        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
            T.copy(X[by * block_M, k * block_K], X_tile)
            T.copy(W[bx * block_N, k * block_K], W_tile)
            T.gemm(X_tile, W_tile, acc, transpose_B=True)
        for i, j in T.Parallel(block_M, block_N):
            acc[i, j] = T.max(acc[i, j] + bias[bx * block_N + j], 0)
        T.copy(acc, Y[by * block_M, bx * block_N])
    return Y


def check(run=launch, M=200, N=264, K=136, **tiling):
    A, B, W, bias = random(M, K), random(K, N), random(N, K), random(N)
    assert_close(run(matmul, A, B, **tiling), A.double() @ B.double())
    assert_close(run(linear_relu, A, W, bias), torch.relu(A.double() @ W.double().T + bias))


def main():
    check()
    report("GEMM")


if __name__ == "__main__":
    main()
