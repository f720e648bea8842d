"""Compilation to a cubin for sm_90a with empty caches, beside Triton and TileLang, each in a new process.

"first" is the process's first kernel, after its imports; "next" is the same source with other sizes. "from disk" is the
first kernel of one more process, which finds it in the cache. Each is the median of three rounds.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import torch

from sources import COMPILERS, compile_example, example

NEEDS_GPU = False
_ROUNDS = 3


def _tile_compiler(compiler, kernel):
    os.environ["TILEC_TARGET"] = "sm_90a"
    os.environ["TILELANG_DEFAULT_TARGET"] = '{"kind": "cuda", "arch": "sm_90a"}'
    example(kernel, compiler)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    shapes = {"gemm": [(4096, 4096)] * 2, "attention": [(4, 4096, 16, 128)] * 3}[kernel]
    tensors = [torch.empty(shape, dtype=torch.bfloat16, device=device) for shape in shapes]
    path, options = (
        ("gemm.matmul", {"dtype": "bfloat16"}) if kernel == "gemm" else ("attention.attention", {"causal": True})
    )
    # Halving the first dimension gives another kernel.
    return lambda again: compile_example(
        path,
        compiler,
        [t[: len(t) >> (again and (n == 0 or kernel != "gemm"))] for n, t in enumerate(tensors)],
        options,
    )


def _triton(kernel):
    import triton
    from triton.backends.compiler import GPUTarget

    from triton_attention import attention_kernel
    from triton_gemm import persistent_kernel

    def compile_(again):
        if kernel == "gemm":
            function, boxes, stages = persistent_kernel, {"a": "128,64", "b": "64,256", "c": "128,128"}, 4
            scalars, constants = dict.fromkeys("MNK", "i32"), {"BLOCKS": 132 - again}
        else:
            function, boxes, stages = attention_kernel, dict.fromkeys(["q", "k", "v", "out"], "128,128"), 2
            scalars, constants = {"length": "i32", "scale": "fp32"}, {"DIM": 128, "CAUSAL": 1 + again}
        signature = {name: f"tensordesc<bf16[{box}]>" for name, box in boxes.items()} | scalars
        source = triton.compiler.ASTSource(function, signature | dict.fromkeys(constants, "constexpr"), constants)
        triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 8, "num_stages": stages})

    return compile_


def _seconds(compiler, kernel, cache, count):
    for name in ("TILEC_CACHE_DIR", "TILELANG_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[name] = cache
    compile_, times = _triton(kernel) if compiler == "triton" else _tile_compiler(compiler, kernel), []
    for again in range(count):
        start = time.perf_counter()
        compile_(again)
        times.append(time.perf_counter() - start)
    return times


def _in_new_process(*arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
        return process.submit(_seconds, *arguments).result()


def _measure(compiler, kernel):
    with tempfile.TemporaryDirectory() as cache:
        return [*_in_new_process(compiler, kernel, cache, 2), *_in_new_process(compiler, kernel, cache, 1)]


def run(options):
    cases = [(compiler, kernel) for kernel in ("gemm", "attention") for compiler in ("triton", *COMPILERS)]
    # A compilation keeps to one core, so a large machine measures several at once.
    with ThreadPoolExecutor(max(os.cpu_count() // 3, 1)) as threads:
        samples = list(threads.map(lambda case: _measure(*case), cases * _ROUNDS))
    for number, (compiler, kernel) in enumerate(cases):
        first, later, cached = map(statistics.median, zip(*samples[number :: len(cases)]))
        yield {
            "kernel": kernel,
            "compiler": compiler,
            "first, s": first,
            "next, s": later,
            "from disk, ms": cached * 1e3,
        }
