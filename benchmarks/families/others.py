"""Further examples, with no tuning, beside PyTorch's own kernel for the same work, or a copy."""

import functools

import torch
from torch.nn import functional

from contest import Contest
from families import bandwidth
from sources import example

NEEDS_GPU = True
HALF, BRAIN, BYTE, SINGLE = torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float32
SIZE = 4096


def untuned(name, kernel, shapes, peer, work, unit="TFLOPS", expected=None, options=None, **more):
    """`expected` takes float32 tensors. By default it is `peer`, which is None where PyTorch has no such kernel."""

    def widened(*tensors):
        return (expected or peer)(*(each.float() if each.is_floating_point() else each for each in tensors))

    def peers(*tensors):
        found = {"PyTorch": functools.partial(peer, *tensors)} if peer else {}
        return found or (bandwidth.copy() if unit == "TB/s" else {})

    more |= {"peer_work": bandwidth.COPIED_BYTES} if unit == "TB/s" and not peer else {}
    tolerance = 2 * torch.finfo(HALF if shapes[0][1] == HALF else BRAIN).eps
    return Contest({"kernel": name}, kernel, shapes, options or {}, [{}], peers, widened, tolerance, work, unit, **more)


def _convolved(X, W):
    return functional.conv2d(X.permute(0, 3, 1, 2), W.permute(3, 2, 0, 1), padding=1).permute(0, 2, 3, 1)


def _scaled_by_tensor(A, B, A_scale, B_scale):
    return torch._scaled_mm(A, B.T, A_scale[:1, :1], B_scale[:1, :1], out_dtype=BRAIN)


def _window():
    length, heads, dim, window = 8192, 16, 128, 1024
    return untuned(
        "attention over a window, capped",
        "attention_window.window_attention",
        [((1, length, heads, dim), BRAIN)] * 3,
        None,
        4 * heads * dim * sum(min(row + 1, window) for row in range(length)),
        expected=functools.partial(example("attention_window").reference, window=window),
        options={"window": window},
    )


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
    yield _window()
    tokens, heads, dim, rows, most = 2048, 64, 128, 32768, 1024
    yield untuned(
        "gathered attention",
        "attention_gathered.attention_gathered",
        [((tokens, heads, dim), BRAIN), ((rows, dim), BRAIN), ((tokens, most), torch.int32)],
        None,
        4 * tokens * heads * dim * most,
        expected=example("attention_gathered").reference,
        options={"block_N": 128},
        fill=lambda Q, KV, Chosen: Chosen.random_(rows),
    )


def _streams():
    side, tokens, moving = 4 * SIZE, 8 * SIZE, functools.partial(untuned, unit="TB/s")
    matrix = ((side, side), HALF)
    yield moving("GEMV", "gemv.gemv", [matrix, ((side,), HALF)], torch.mv, 2 * side**2)
    yield moving("GEMV by threads", "gemv.gemv_by_threads", [matrix, ((side,), HALF)], torch.mv, 2 * side**2)
    yield moving(
        "RMSNorm in chunks",
        "rms_norm.rms_norm_in_chunks",
        [((side, 2 * SIZE), BRAIN), ((2 * SIZE,), BRAIN)],
        None,
        8 * side * SIZE,
        expected=lambda X, weight: functional.rms_norm(X, weight.shape, weight, eps=1e-6),
    )
    yield moving("transposition", "transpose.transpose", [matrix], None, 4 * side**2, expected=lambda X: X.T)
    yield moving(
        "SwiGLU",
        "elementwise.swiglu",
        [((side, 2, SIZE), HALF)],
        None,
        6 * side * SIZE,
        expected=lambda X: functional.silu(X[:, 0]) * X[:, 1],
    )
    yield moving(
        "rotary embedding",
        "rotary.rotate",
        [((tokens, 32, 128), BRAIN), *[((tokens, 64), SINGLE)] * 2],
        None,
        tokens * (4 * 32 * 128 + 8 * 64),
        expected=example("rotary").reference,
    )


def contests():
    return [*_products(), *_streams()]
