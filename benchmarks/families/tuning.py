"""Tuning without a list, beside a search of every configuration in a wide grid."""

import functools
import itertools
import os
from unittest import mock

import torch

import tilec
from measure import device_seconds, mismatch, poisoned_allocations
from processes import gpu_lock, rows_of
from sources import example
from tilec.autotuner.compiling import compile_all
from tilec.autotuner.search import Search
from tilec.plan import Binary

NEEDS_GPU = True
# The first timings are short, so this many of the grid's best are timed again beside the choice.
_FINALISTS = 5
_OPTIONS = {"warmup": 3, "rep": 15, "early_stop": True, "early_stop_factor": 1.3, "isolate": False, "skip_check": True}


def _grid(fits, **values):
    configs = (dict(zip(values, each)) for each in itertools.product(*values.values()))
    return [config for config in configs if fits(**config)]


def _holds(rows, columns, threads):
    """Whether warpgroups can share the rows, and hold that many sums for each."""
    return rows % (threads // 2) == 0 and rows * columns / threads <= 208


def _gemm_grid(M):
    def fits(block_M, block_N, block_K, stages, threads):
        ring = 2 * (block_M + block_N) * block_K * stages
        return block_M <= M and _holds(block_M, block_N, threads) and 90 << 10 <= ring <= 225 << 10

    sizes = {"block_M": (64, 128, 192, 256), "block_N": (64, 128, 192, 256), "block_K": (64, 128)}
    return _grid(fits, **sizes, stages=(3, 4, 6), threads=(128, 256, 384))


def _attention_grid(dim):
    def fits(block_M, block_N, stages, threads):
        shared = 2 * dim * (block_M + 2 * block_N * stages)
        return _holds(block_M, 1.5 * block_N + dim, threads) and shared <= 225 << 10

    sizes = {"block_M": (64, 128, 192, 256), "block_N": (64, 80, 96, 128, 160, 176, 192)}
    return _grid(fits, **sizes, stages=(2,), threads=(128, 256, 384))


def _norm_grid(N):
    def fits(block_M, threads):
        return block_M * N / threads <= 256

    return _grid(fits, block_M=(1, 2, 4, 8, 16), threads=(32, 64, 128, 256, 512, 1024))


def problems():
    """Each has a name, a jit function, the shapes of its tensors, its other arguments, and a grid."""
    matmul, attention, norm = example("gemm").matmul, example("attention").attention, example("rms_norm").rms_norm
    for M, N, K in ((4096, 4096, 4096), (1024, 14336, 4096), (128, 4096, 14336)):
        yield f"GEMM {M} x {N} x {K}", matmul, [(M, K), (K, N)], {"dtype": "bfloat16"}, _gemm_grid(M)
    for dim, causal in ((64, False), (128, True)):
        name, shapes = f"{'causal ' * causal}attention, head {dim}", [(4, 4096, 2048 // dim, dim)] * 3
        yield name, attention, shapes, {"causal": causal}, _attention_grid(dim)
    for M, N in ((16384, 8192), (65536, 1024)):
        yield f"RMSNorm {M} x {N}", norm, [(M, N), (N,)], {}, _norm_grid(N)


def _text(config):
    return "/".join(map(str, config.values()))


def _search(function, tensors, arguments):
    """The configurations that were timed, fastest first. Searches compile side by side, and take turns at the GPU."""

    def try_alone(*candidate, try_one=Search._try):
        with gpu_lock():
            return try_one(*candidate)

    with mock.patch.object(Search, "_try", try_alone):
        kernel = tilec.autotune(**_OPTIONS)(function).compile(*tensors, **arguments)
    return kernel, sum(not isinstance(latency, str) for _, latency in kernel.tuning.trials)


def _compiled(function, tensors, arguments, grid, target):
    """The kernels of those configurations that compile, by way of the disk cache."""
    recipes = [function.settings.recipe(function.get_tir(*tensors, **arguments, **each)) for each in grid]
    built = [grid[n] for n, result in compile_all(dict(enumerate(recipes)), target, 100) if isinstance(result, Binary)]
    return {_text(each): function.compile(*tensors, **arguments, **each) for each in built}


def _prepare(name):
    os.environ.update(TILEC_TUNING_PROCESSES=str(max(len(os.sched_getaffinity(0)) // 4, 1)), TILEC_PROGRESS="0")
    ((function, shapes, arguments, grid),) = (rest for own, *rest in problems() if own == name)
    with gpu_lock():
        tensors = [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]
    tuned, timings = _search(function, tensors, arguments)
    # The other searches may still be timing.
    os.nice(10)
    kernels = _compiled(function, tensors, arguments, grid, tuned.target)

    def measure():
        calls = {text: functools.partial(kernel, *tensors) for text, kernel in kernels.items()}
        first = device_seconds(calls, rounds=3, warmup_rounds=1)
        print(name, *(f"{text} {first[text] * 1e6:.1f}" for text in sorted(first, key=first.get)), sep=", ", flush=True)
        finalists, choice = sorted(first, key=first.get)[:_FINALISTS], _text(tuned.config)
        calls = {text: calls[text] for text in finalists} | {choice: functools.partial(tuned, *tensors)}
        taken = device_seconds(calls, rounds=20)
        best = min(finalists, key=taken.get)
        with poisoned_allocations():
            fault = mismatch(calls[choice](), calls[best](), 2 * torch.finfo(torch.bfloat16).eps)
        yield {
            "kernel": name,
            "timings": timings,
            "choice": choice,
            "us": taken[choice] * 1e6,
            "grid": len(kernels),
            "grid's best": best,
            "speed, of the grid's best": taken[best] / taken[choice],
        } | ({"error": fault} if fault else {})

    return measure


def run(options):
    return rows_of(_prepare, [name for name, *_ in problems()])
