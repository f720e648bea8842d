"""The steps of docs/faster.md: what `explain()` and the timeline say at each, and its time beside PyTorch's."""

import functools

import torch

import tilec
import tilec.language as T
from families.timeline import adopt, save
from measure import device_seconds, mismatch, poisoned_allocations
from processes import rows_of
from tilec.profiler.timeline.recording import instrumented


def linear_gelu(size, depth, block_M=64, block_N=64, block_K=32, stages=0):
    Rows, Bias = T.Tensor((size, depth), T.bfloat16), T.Tensor((size,), T.bfloat16)

    @T.prim_func
    def layer(X: Rows, W: Rows, bias: Bias, Y: T.Tensor((size, size), T.bfloat16)):
        with T.Kernel(T.ceildiv(size, block_N), T.ceildiv(size, block_M), threads=128) as (bx, by):
            x = T.alloc_shared((block_M, block_K), T.bfloat16)
            w = T.alloc_shared((block_N, block_K), T.bfloat16)
            acc = T.alloc_fragment((block_M, block_N), T.float32)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(depth, block_K), num_stages=stages):
                T.copy(X[by * block_M, k * block_K], x)
                T.copy(W[bx * block_N, k * block_K], w)
                T.gemm(x, w, acc, transpose_B=True)
            with T.region("GELU"):
                for i, j in T.Parallel(block_M, block_N):
                    y = acc[i, j] + bias[bx * block_N + j]
                    acc[i, j] = 0.5 * y * (1 + T.tanh(0.79788456 * (y + 0.044715 * y * y * y)))
            T.copy(acc, Y[by * block_M, bx * block_N])

    return layer


NEEDS_GPU = True
SIZE, DEPTH = 8192, 2048
_LARGER = {"block_M": 128, "block_N": 128, "block_K": 64, "stages": 6}
# Each has its options, and whether it has fast math.
STEPS = {
    "as written": ({}, False),
    "pipelined": ({"stages": 4}, False),
    "larger tiles": (_LARGER, False),
    "fast math": (_LARGER, True),
}


def compiled(step, target=None):
    options, fast_math = STEPS[step]
    configs = {tilec.PassConfigKey.TL_ENABLE_FAST_MATH: fast_math}
    return tilec.compile(linear_gelu(SIZE, DEPTH, **options), -1, target=target, pass_configs=configs)


def _in_pytorch(X, W, bias):
    return torch.nn.functional.gelu(torch.nn.functional.linear(X, W, bias), approximate="tanh")


def _build(step, target):
    kernel = compiled(step, target)
    return str(kernel.verdicts()[0]), instrumented(kernel.binary, kernel.target)


def _measure(timelines, step, built):
    kernel, (verdict, recording) = compiled(step), built
    adopt(kernel, recording)
    X, W = torch.randn(2, SIZE, DEPTH, dtype=torch.bfloat16, device="cuda") * DEPTH**-0.25
    tensors = X, W, torch.randn(SIZE, dtype=torch.bfloat16, device="cuda")
    with poisoned_allocations():
        result = kernel(*tensors)
    if fault := mismatch(result, _in_pytorch(*tensors), 2 * torch.finfo(torch.bfloat16).eps):
        yield {"kernel": step, "error": fault}
        return
    calls = {"tilec": kernel, "PyTorch": _in_pytorch}
    seconds = device_seconds({name: functools.partial(call, *tensors) for name, call in calls.items()}, rounds=20)
    timelines[step.replace(" ", "-")] = timeline = kernel.timeline(*tensors)
    print(f"\n{step}\n{verdict}\n{timeline}", flush=True)
    yield {
        "kernel": step,
        "us": seconds["tilec"] * 1e6,
        "of PyTorch": seconds["PyTorch"] / seconds["tilec"],
        "matrix unit, %": 100 * timeline.launches[0].matrix_busy,
    }


def run(options):
    timelines = {}
    rows = rows_of(_build, functools.partial(_measure, timelines), STEPS)
    save(timelines, options.pictures)
    return rows
