"""Matrix products in NVFP4, MXFP4 and MXFP8, where each 16 or 32 elements along K share a scale."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report
from tilec.quantize import FORMATS, chunk_scales, dequantize, quantize


@tilec.jit
def matmul_block_scaled(A, B, A_scales, B_scales, format="nvfp4", block_M=128, block_N=128, stages=2, threads=256):
    """C = A @ B.T in bfloat16. The scales come from `chunk_scales`: four to a word, in chunks of 128 rows."""
    dtype, scale_dtype, span = FORMATS[format]
    M, N, K = T.const("M, N, K")
    block_K = 128
    words = block_K // (4 * span)
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((N, K), dtype)
    A_scales: T.Tensor((T.ceildiv(M, 128), T.ceildiv(K, 4 * span), 128), T.uint32)
    B_scales: T.Tensor((T.ceildiv(N, 128), T.ceildiv(K, 4 * span), 128), T.uint32)
    C = T.empty((M, N), T.bfloat16)
    assert block_M % 128 == 0 and block_N % 128 == 0, "a tile takes whole chunks of scales"

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
        A_tile = T.alloc_shared((block_M, block_K), dtype)
        B_tile = T.alloc_shared((block_N, block_K), dtype)
        A_chunks = T.alloc_shared((block_M // 128, words, 128), T.uint32)
        B_chunks = T.alloc_shared((block_N // 128, words, 128), T.uint32)
        acc = T.alloc_fragment((block_M, block_N), T.float32)
        T.use_swizzle(16)

        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
            T.copy(A[by * block_M, k * block_K], A_tile)
            T.copy(B[bx * block_N, k * block_K], B_tile)
            T.copy(A_scales[by * (block_M // 128), k * words, 0], A_chunks)
            T.copy(B_scales[bx * (block_N // 128), k * words, 0], B_chunks)
            T.gemm_blockscaled(A_tile, B_tile, acc, A_chunks, B_chunks, transpose_B=True, scale_dtype=scale_dtype)
        T.copy(acc, C[by * block_M, bx * block_N])
    return C


def operand(rows, K, format):
    """Its blocks differ in size, so that a scale in the wrong place shows."""
    return quantize(random(rows, K) * torch.exp2(random(rows, K // 16)).repeat_interleave(16, -1), format)


def check(run=launch, format="nvfp4", M=400, N=136, K=608, **tiling):
    (A, A_scales), (B, B_scales) = operand(M, K, format), operand(N, K, format)
    result = run(matmul_block_scaled, A, B, chunk_scales(A_scales), chunk_scales(B_scales), format, **tiling)
    assert_close(result, dequantize(A, A_scales, format) @ dequantize(B, B_scales, format).T)


def main():
    for format in FORMATS:
        check(format=format)
        report(f"{format.upper()} GEMM")


if __name__ == "__main__":
    main()
