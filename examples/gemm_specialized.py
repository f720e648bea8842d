"""The warp specialization that the compiler gives a plain GEMM on Hopper, written by hand. It needs sm_90a."""

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@tilec.jit
def matmul_specialized(A, B, dtype=T.float16, block_M=128, block_N=256, block_K=64, stages=4):
    """C = A @ B. One warpgroup fills a ring of tiles, and two others multiply them."""
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((K, N), dtype)
    C = T.empty((M, N), dtype)
    steps = T.ceildiv(K, block_K)
    consumers, producers = 256, 128

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=consumers + producers) as (bx, by):
        A_ring = T.alloc_shared((stages, block_M, block_K), dtype)
        B_ring = T.alloc_shared((stages, block_K, block_N), dtype)
        acc = T.alloc_fragment((block_M, block_N), T.float32)
        filled = T.alloc_barrier([producers] * stages)
        emptied = T.alloc_barrier([consumers] * stages)
        T.use_swizzle(16)

        if T.get_thread_binding() >= consumers:
            T.dec_max_nreg(24)
            for k in T.serial(steps):
                slot, lap = k % stages, k // stages
                # On the first lap this waits for parity 1, which a fresh barrier passes at once.
                T.mbarrier_wait_parity(emptied[slot], (lap + 1) % 2)
                row, column, at = by * block_M, bx * block_N, k * block_K
                T.tma_copy(A[row : row + block_M, at : at + block_K], A_ring[slot, :, :], barrier=filled[slot])
                T.tma_copy(B[at : at + block_K, column : column + block_N], B_ring[slot, :, :], barrier=filled[slot])
                T.mbarrier_arrive(filled[slot])
        else:
            T.inc_max_nreg(240)
            T.clear(acc)
            for k in T.serial(steps):
                slot, lap = k % stages, k // stages
                T.mbarrier_wait_parity(filled[slot], lap % 2)
                T.wgmma_gemm(A_ring[slot, :, :], B_ring[slot, :, :], acc)
                # This step's product stays in flight while the previous step's slot is handed back.
                T.wait_wgmma(1)
                if k > 0:
                    T.mbarrier_arrive(emptied[(k - 1) % stages])
            T.wait_wgmma(0)
            T.copy(acc, C[by * block_M, bx * block_N])
    return C


def check(run=launch, M=200, N=264, K=584):
    A, B = random(M, K), random(K, N)
    assert_close(run(matmul_specialized, A, B), A.double() @ B.double())


def main():
    check()
    report("the hand-specialized GEMM")


if __name__ == "__main__":
    main()
