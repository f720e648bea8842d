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


@tilec.jit
def gemv_by_threads(W, x, dtype=T.float16, block_N=4, lanes=32, width=8):
    """The same, written for single threads, as in CUDA: `lanes` of them share a row, in vectors of `width`."""
    N, K = T.const("N, K")
    W: T.Tensor((N, K), dtype)
    x: T.Tensor((K,), dtype)
    y = T.empty((N,), dtype)

    with T.Kernel(T.ceildiv(N, block_N), threads=(lanes, block_N)) as bx:
        lane, row = T.get_thread_binding(0), bx * block_N + T.get_thread_binding(1)
        weights = T.alloc_local((width,), dtype)
        inputs = T.alloc_local((width,), dtype)
        total = T.alloc_local((1,), T.float32)
        totals = T.alloc_shared((block_N, lanes), T.float32)
        sums = T.alloc_fragment((block_N,), T.float32)

        total[0] = 0
        for k in T.serial(T.ceildiv(K, lanes * width)):
            for j in T.vectorized(width):
                weights[j] = W[row, (k * lanes + lane) * width + j]
                inputs[j] = x[(k * lanes + lane) * width + j]
            for j in T.serial(width):
                total[0] += T.float32(weights[j]) * T.float32(inputs[j])
        totals[T.get_thread_binding(1), lane] = total[0]
        T.reduce_sum(totals, sums, dim=1)
        T.copy(sums, y[bx * block_N])
    return y


def check(run=launch, N=30, K=2504):
    W, x = random(N, K), random(K)
    for function in (gemv, gemv_by_threads):
        assert_close(run(function, W, x), W.double() @ x.double())


def main():
    check()
    report("GEMV")


if __name__ == "__main__":
    main()
