"""Kernels from examples/ as native code, beside PyTorch on the same cores (best of interleaved runs)."""

import functools
import os
import time

import torch

import tilec
import tilec.language as T
from measure import mismatch
from sources import example

NEEDS_GPU = False
SIZE, ROWS, COLUMNS, CONTEXT = 1024, 1024, 4096, 1024
_ROUNDS = 25
# Long enough for the idle threads of the other library's pool to stop spinning.
_PAUSE_SECONDS = 0.03


def _cases():
    """Yields a name, a function, its tensors, its options, PyTorch's way, and the error to allow."""
    functional = torch.nn.functional
    A, B = torch.randn(2, SIZE, SIZE)
    for m, n, k in ((256, 256, 128), (512, 256, 256)):
        tiles = {"dtype": T.float32, "block_M": m, "block_N": n, "block_K": k}
        yield f"GEMM {SIZE}^3, fp32, tiles of {m}x{n}x{k}", example("gemm").matmul, (A, B), tiles, torch.mm, 1e-5
    for name, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16)):
        X, weight = torch.randn(ROWS, COLUMNS).to(dtype), torch.randn(COLUMNS).to(dtype)
        shape, options, error = f"{ROWS} x {COLUMNS}, {name}", {"dtype": T.dtype(dtype)}, 1e-5 + torch.finfo(dtype).eps

        def rms_norm(X, weight):
            return functional.rms_norm(X, (COLUMNS,), weight, eps=1e-6)

        yield f"RMSNorm {shape}", example("rms_norm").rms_norm, (X, weight), options, rms_norm, error
        yield f"softmax {shape}", example("softmax").softmax, (X,), options, lambda X: X.softmax(-1), error

    def attend(*tensors):
        return functional.scaled_dot_product_attention(*(each.transpose(1, 2) for each in tensors)).transpose(1, 2)

    name, tensors = f"attention, 8 heads, {CONTEXT} x 64, fp32", tuple(torch.randn(3, 1, CONTEXT, 8, 64))
    yield name, example("attention").attention, tensors, {"dtype": T.float32}, attend, 1e-5


def _best_seconds(functions):
    best = [float("inf")] * len(functions)
    for _ in range(_ROUNDS):
        for number, function in enumerate(functions):
            time.sleep(_PAUSE_SECONDS)
            # The first call wakes the pool and fills the caches.
            for _ in range(2):
                start = time.perf_counter()
                function()
                best[number] = min(best[number], time.perf_counter() - start)
    return best


def run(options):
    threads, torch_threads = (
        int(os.environ.get("TILEC_NUM_THREADS") or len(os.sched_getaffinity(0))),
        torch.get_num_threads(),
    )
    torch.set_num_threads(threads)
    try:
        for name, function, tensors, settings, peer, tolerance in _cases():
            kernel = tilec.compile(function.get_tir(*tensors, **settings), target="cpu")
            if error := mismatch(kernel(*tensors), peer(*(each.double() for each in tensors)), tolerance):
                yield {"kernel": name, "error": error}
                continue
            ours, theirs = _best_seconds([functools.partial(each, *tensors) for each in (kernel, peer)])
            yield {
                "kernel": name,
                "threads": threads,
                "ms": ours * 1e3,
                "PyTorch ms": theirs * 1e3,
                "of PyTorch": theirs / ours,
            }
    finally:
        torch.set_num_threads(torch_threads)
