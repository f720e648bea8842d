"""A block-scaled product for another compiler. The scales of both operands lie row by row."""

import triton
import triton.language as tl


@triton.jit
def scaled_gemm(a, b, a_scales, b_scales, c, k, A_TYPE: tl.constexpr, SPAN: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    A_PACK: tl.constexpr = 2 if A_TYPE == "e2m1" else 1
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        left = tl.load(a + rows[:, None] * (k // A_PACK) + start // A_PACK + tl.arange(0, TILE // A_PACK)[None, :])
        right = tl.load(b + columns[None, :] * (k // 2) + start // 2 + tl.arange(0, TILE // 2)[:, None])
        blocks = start // SPAN + tl.arange(0, TILE // SPAN)[None, :]
        left_scales = tl.load(a_scales + rows[:, None] * (k // SPAN) + blocks)
        right_scales = tl.load(b_scales + columns[:, None] * (k // SPAN) + blocks)
        total = tl.dot_scaled(left, left_scales, A_TYPE, right, right_scales, "e2m1", total)
    tl.store(c + rows[:, None] * TILE * tl.num_programs(1) + columns[None, :], total)
