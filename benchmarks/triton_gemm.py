"""The Triton yardstick: a persistent TMA GEMM on 128x256x64 tiles."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK_M, BLOCK_N, BLOCK_K, BAND = (tl.constexpr(size) for size in (128, 256, 64, 16))


@triton.jit
def _corner(tile, M, N):
    """Tiles are walked down bands of rows, so that neighbours share operands in L2."""
    tiles_in_band = BAND * tl.cdiv(N, BLOCK_N)
    first_row = tile // tiles_in_band * BAND
    rows = tl.minimum(tl.cdiv(M, BLOCK_M) - first_row, BAND)
    within = tile % tiles_in_band
    return (first_row + within % rows) * BLOCK_M, within // rows * BLOCK_N


@triton.jit
def _product(a, b, row, column, K):
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(tl.cdiv(K, BLOCK_K)):
        acc = tl.dot(a.load([row, step * BLOCK_K]), b.load([step * BLOCK_K, column]), acc)
    return acc


@triton.jit
def persistent_kernel(a, b, c, M, N, K, BLOCKS: tl.constexpr):
    # A counter of its own frees the epilogue from the loads of the next tile, which the flattened loop starts early.
    stored = tl.program_id(0) - BLOCKS
    for tile in tl.range(tl.program_id(0), tl.cdiv(M, BLOCK_M) * tl.cdiv(N, BLOCK_N), BLOCKS, flatten=True):
        row, column = _corner(tile, M, N)
        acc = _product(a, b, row, column, K)
        stored += BLOCKS
        row, column = _corner(stored, M, N)
        # Storing half a tile at a time leaves shared memory for four stages.
        left, right = acc.reshape(BLOCK_M, 2, BLOCK_N // 2).permute(0, 2, 1).split()
        c.store([row, column], left.to(c.dtype))
        c.store([row, column + BLOCK_N // 2], right.to(c.dtype))


def triton_gemm(A, B, C):
    """A function that computes C = A @ B."""
    (M, K), N = A.shape, B.shape[1]
    a = TensorDescriptor.from_tensor(A, [BLOCK_M.value, BLOCK_K.value])
    b = TensorDescriptor.from_tensor(B, [BLOCK_K.value, BLOCK_N.value])
    c = TensorDescriptor.from_tensor(C, [BLOCK_M.value, BLOCK_N.value // 2])
    tiles = triton.cdiv(M, BLOCK_M.value) * triton.cdiv(N, BLOCK_N.value)
    blocks = min(tiles, torch.cuda.get_device_properties(A.device).multi_processor_count)

    def multiply():
        persistent_kernel[(blocks,)](a, b, c, M, N, K, blocks, num_warps=8, num_stages=4)
        return C

    return multiply
