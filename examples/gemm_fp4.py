"""Matrix products of 4-bit floats, alone and with 8-bit ones. Blackwell multiplies them, and other chips widen them."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report
from tilec.quantize import pack_fp4, unpack_fp4


@tilec.jit
def matmul_fp4(A, B, A_dtype=T.float4_e2m1fn, block_M=128, block_N=128, block_K=128, stages=3, threads=256):
    """C = A @ B.T in bfloat16. Shapes count elements, so a packed tensor's last extent is half of K."""
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), A_dtype)
    B: T.Tensor((N, K), T.float4_e2m1fn)
    C = T.empty((M, N), T.bfloat16)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
        A_tile = T.alloc_shared((block_M, block_K), A_dtype)
        B_tile = T.alloc_shared((block_N, block_K), T.float4_e2m1fn)
        acc = T.alloc_fragment((block_M, block_N), T.float32)
        T.use_swizzle(16)

        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
            T.copy(A[by * block_M, k * block_K], A_tile)
            T.copy(B[bx * block_N, k * block_K], B_tile)
            T.gemm(A_tile, B_tile, acc, transpose_B=True)
        T.copy(acc, C[by * block_M, bx * block_N])
    return C


def check(run=launch, A_dtype="float4_e2m1fn", M=400, N=136, K=640, **tiling):
    is_packed = A_dtype == "float4_e2m1fn"
    A = pack_fp4(2 * random(M, K)) if is_packed else random(M, K, dtype=getattr(torch, A_dtype))
    B = pack_fp4(2 * random(N, K))
    expected = (unpack_fp4(A) if is_packed else A).double() @ unpack_fp4(B).double().T
    assert_close(run(matmul_fp4, A, B, A_dtype, **tiling), expected)


def main():
    check()
    report("FP4 x FP4 GEMM")
    check(A_dtype="float8_e4m3fn")
    report("FP8 x FP4 GEMM")


if __name__ == "__main__":
    main()
