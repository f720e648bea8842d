"""A matrix times a vector. Each weight is used once, so it goes straight to registers."""

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@tilec.jit
def gemv(W, x, dtype=T.float16, block_N=4, block_K=1024, threads=128):
    """y = W @ x, summed in float32."""
    N, K = T.const("N, K")
    W: T.Tensor((N, K), dtype)
    x: T.Tensor((K,), dtype)
    y = T.empty((N,), dtype)

    with T.Kernel(T.ceildiv(N, block_N), threads=threads) as bx:
        partial = T.alloc_fragment((block_N, block_K), T.float32)
        total = T.alloc_fragment((block_N,), T.float32)

        # Threads exchange their sums once, after the loop.
        T.clear(partial)
        for k in T.serial(T.ceildiv(K, block_K)):
            for i, j in T.Parallel(block_N, block_K):
                partial[i, j] += T.float32(W[bx * block_N + i, k * block_K + j]) * x[k * block_K + j]
        T.reduce_sum(partial, total, dim=1)
        T.copy(total, y[bx * block_N])
    return y


def check(run=launch, N=30, K=2504):
    W, x = random(N, K), random(K)
    assert_close(run(gemv, W, x), W.double() @ x.double())


def main():
    check()
    report("GEMV")


if __name__ == "__main__":
    main()
