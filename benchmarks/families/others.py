"""Further examples, with no tuning, beside the nearest that PyTorch has. They show how general the speed is."""

import functools

import torch
from torch.nn import functional

from contest import Contest
from sources import example

NEEDS_GPU = True
HALF, BRAIN, BYTE, SINGLE = torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float32
SIZE = 4096


def untuned(name, kernel, shapes, peer, work, unit="TFLOPS", expected=None, options=None, **more):
    """`expected` takes float32 tensors. By default it is `peer`."""

    def widened(*tensors):
        return (expected or peer)(*(each.float() if each.is_floating_point() else each for each in tensors))

    def peers(*tensors):
        return {"PyTorch": functools.partial(peer, *tensors)}

    tolerance = 2 * torch.finfo(HALF if shapes[0][1] == HALF else BRAIN).eps
    return Contest({"kernel": name}, kernel, shapes, options or {}, [{}], peers, widened, tolerance, work, unit, **more)


def _convolved(X, W):
    return functional.conv2d(X.permute(0, 3, 1, 2), W.permute(3, 2, 0, 1), padding=1).permute(0, 2, 3, 1)


def _scaled_by_tensor(A, B, A_scale, B_scale):
    return torch._scaled_mm(A, B.T, A_scale[:1, :1], B_scale[:1, :1], out_dtype=BRAIN)


def _products():
    square, work = ((SIZE, SIZE), HALF), 2 * SIZE**3
    small_tiles = {"block_N": 128, "block_K": 32, "stages": 3, "threads": 128}
    yield untuned("GEMM, one warpgroup", "gemm.matmul", [square] * 2, torch.matmul, work, options=small_tiles)
    yield untuned(
        "bias and ReLU",
        "gemm.linear_relu",
        [square, square, ((SIZE,), HALF)],
        lambda X, W, bias: functional.linear(X, W, bias).relu_(),
        work,
    )
    yield untuned(
        "fp8, blockwise scales",
        "gemm_fp8_blockwise.matmul_blockwise",
        [*[((SIZE, SIZE), BYTE)] * 2, ((SIZE, SIZE // 128), SINGLE), ((SIZE // 128, SIZE // 128), SINGLE)],
        _scaled_by_tensor,
        work,
        expected=example("gemm_fp8_blockwise").reference,
    )
    yield untuned(
        "convolution",
        "convolution.conv2d",
        [((64, 56, 56, 128), HALF), ((3, 3, 128, 128), HALF)],
        _convolved,
        2 * 64 * 56 * 56 * 9 * 128 * 128,
        options={"padding": 1},
    )
    tokens, heads, dim, rows, most = 2048, 64, 128, 32768, 1024
    yield untuned(
        "gathered attention",
        "attention_gathered.attention_gathered",
        [((tokens, heads, dim), BRAIN), ((rows, dim), BRAIN), ((tokens, most), torch.int32)],
        example("attention_gathered").reference,
        4 * tokens * heads * dim * most,
        fill=lambda Q, KV, Chosen: Chosen.random_(rows),
    )


def _streams():
    side, tokens, moving = 4 * SIZE, 8 * SIZE, functools.partial(untuned, unit="TB/s")
    matrix = ((side, side), HALF)
    yield moving("GEMV", "gemv.gemv", [matrix, ((side,), HALF)], torch.mv, 2 * side**2)
    yield moving("transposition", "transpose.transpose", [matrix], lambda X: X.T.contiguous(), 4 * side**2)
    yield moving(
        "SwiGLU",
        "elementwise.swiglu",
        [((side, 2, SIZE), HALF)],
        lambda X: functional.silu(X[:, 0]) * X[:, 1],
        6 * side * SIZE,
    )
    yield moving(
        "rotary embedding",
        "rotary.rotate",
        [((tokens, 32, 128), BRAIN), *[((tokens, 64), SINGLE)] * 2],
        example("rotary").reference,
        tokens * (4 * 32 * 128 + 8 * 64),
    )


def contests():
    return [*_products(), *_streams()]
