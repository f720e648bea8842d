"""Cold compilation to a cubin, of a kernel that repeats a usual body, to show that time and memory grow linearly."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tilec
import tilec.language as T

NEEDS_GPU = False


def layers(count):
    """Each layer has buffers of its own, a pipelined gemm, a row softmax and a store."""

    @T.macro
    def layer(X, W, Y, number):
        x, w = T.alloc_shared((64, 32), T.float16), T.alloc_shared((32, 64), T.float16)
        acc = T.alloc_fragment((64, 64), T.float32)
        top, total = T.alloc_fragment(64, T.float32), T.alloc_fragment(64, T.float32)
        T.clear(acc)
        for k in T.Pipelined(8, num_stages=2):
            T.copy(X[0, k * 32], x)
            T.copy(W[number, k * 32, 0], w)
            T.gemm(x, w, acc)
        T.reduce_max(acc, top)
        for i, j in T.Parallel(64, 64):
            acc[i, j] = T.exp2(acc[i, j] - top[i])
        T.reduce_sum(acc, total)
        for i, j in T.Parallel(64, 64):
            Y[number, i, j] = acc[i, j] / total[i]

    @T.prim_func
    def network(
        X: T.Tensor((64, 256), T.float16),
        W: T.Tensor((count, 256, 64), T.float16),
        Y: T.Tensor((count, 64, 64), T.float32),
    ):
        with T.Kernel(1):
            for number in list(range(count)):
                layer(X, W, Y, number)

    return network


def _peak_mebibytes():
    """`getrusage` would give the peak of the parent process, if that was higher."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _compile(count):
    tilec.disable_cache()
    tilec.compile(layers(1), target="sm_90a")
    before, start = _peak_mebibytes(), time.perf_counter()
    tilec.compile(layers(count), target="sm_90a")
    seconds, grown = time.perf_counter() - start, _peak_mebibytes() - before
    return {"length": count, "seconds": seconds, "seconds per length": seconds / count, "MiB more than at 1": grown}


def run(options):
    for count in (1, 2, 5, 10):
        # Peak memory only rises, so each length needs a process of its own.
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
            yield process.submit(_compile, count).result()
