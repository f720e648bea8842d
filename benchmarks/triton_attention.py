"""The Triton yardstick for attention: TMA loads, 128x128 tiles, and a mask only on the diagonal."""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK = tl.constexpr(128)


@triton.jit
def _step(queries, k, v, key, column, acc, top, total, scale, MASKED: tl.constexpr):
    scores = tl.dot(queries, k.load([key, column]).T)
    if MASKED:
        scores = tl.where(tl.arange(0, BLOCK)[None, :] <= tl.arange(0, BLOCK)[:, None], scores, float("-inf"))
    new_top = tl.maximum(top, tl.max(scores, 1) * scale)
    weights, rescale = tl.exp2(scores * scale - new_top[:, None]), tl.exp2(top - new_top)
    acc = tl.dot(weights.to(tl.bfloat16), v.load([key, column]), acc * rescale[:, None])
    return acc, new_top, total * rescale + tl.sum(weights, 1)


@triton.jit
def attention_kernel(q, k, v, out, length, scale, DIM: tl.constexpr, CAUSAL: tl.constexpr):
    first, column = tl.program_id(2) * length, tl.program_id(1) * DIM
    row = first + (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK
    queries, acc = q.load([row, column]), tl.zeros((BLOCK, DIM), tl.float32)
    top, total = tl.full((BLOCK,), float("-inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for key in range(first, row if CAUSAL else first + length, BLOCK):
        acc, top, total = _step(queries, k, v, key, column, acc, top, total, scale, False)
    if CAUSAL:
        acc, top, total = _step(queries, k, v, row, column, acc, top, total, scale, True)
    out.store([row, column], (acc / total[:, None]).to(tl.bfloat16))


def triton_attention(Q, K, V, causal):
    """A function that returns the result, for a length that the tile divides."""
    (batch, length, heads, dim), Out = Q.shape, torch.empty_like(Q)
    views = [TensorDescriptor.from_tensor(each.view(batch * length, -1), [BLOCK.value, dim]) for each in (Q, K, V, Out)]
    launch, scale = attention_kernel[length // BLOCK.value, heads, batch], math.log2(math.e) / math.sqrt(dim)

    def attend():
        launch(*views, length, scale, dim, causal, num_warps=8, num_stages=3 if dim == 64 else 2)
        return Out

    return attend
