"""Kernels for another compiler. Its PTX shows that the simulator follows the hardware, not tilec's habits."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


def compile_kernel(kernel, capability, signature, constants, **options):
    signature = {**signature, **dict.fromkeys(constants, "constexpr")}
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, kind in enumerate(signature.values())
        if kind.startswith("*") or kind == "i32"
    }
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


@triton.jit
def gemm(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, B_IS_NK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(0, k, BK):
        inner = start + tl.arange(0, BK)
        left = tl.load(a + rows[:, None] * k + inner[None, :], (rows[:, None] < m) & (inner[None, :] < k), 0.0)
        offsets = inner[:, None] + columns[None, :] * k if B_IS_NK else inner[:, None] * n + columns[None, :]
        right = tl.load(b + offsets, (inner[:, None] < k) & (columns[None, :] < n), 0.0)
        total = tl.dot(left, right, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))


@triton.jit
def tma_gemm(a, b, c, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row = tl.program_id(0) * BM
    column = tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    c.store([row, column], total.to(tl.float16))


@triton.jit
def softmax(x, y, n, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) * n + tl.arange(0, WIDTH)
    inside = tl.arange(0, WIDTH) < n
    row = tl.load(x + offsets, inside, -float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + offsets, powers / tl.sum(powers, 0), inside)


@triton.jit
def attention(q, k, v, out, length, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    features = tl.arange(0, D)
    queries = tl.load(q + rows[:, None] * D + features[None, :])
    peak = tl.full((BM,), -float("inf"), tl.float32)
    weight = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for start in range(0, length, BN):
        offsets = (start + tl.arange(0, BN))[:, None] * D + features[None, :]
        scores = tl.dot(queries, tl.trans(tl.load(k + offsets)))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        powers = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        weight = weight * decay + tl.sum(powers, 1)
        total = tl.dot(powers.to(tl.float16), tl.load(v + offsets), total * decay[:, None])
        peak = new_peak
    tl.store(out + rows[:, None] * D + features[None, :], total / weight[:, None])
