"""Each edit that `explain()` advises for a slow kernel, made and timed beside that kernel."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilec
import tilec.language as T
from measure import device_seconds, mismatch, poisoned_allocations
from processes import rows_of
from sources import example

NEEDS_GPU = True
_TILE = {"M": "block_M", "N": "block_N", "K": "block_K"}


def _mish(size, tile=2048, threads=128):
    @T.prim_func
    def mish(X: T.Tensor((size,), T.bfloat16), Y: T.Tensor((size,), T.bfloat16)):
        with T.Kernel(T.ceildiv(size, tile), threads=threads) as block:
            for i in T.Parallel(tile):
                x = T.cast(X[block * tile + i], T.float32)
                Y[block * tile + i] = x * T.tanh(T.log(1 + T.exp(x)))

    return mish


def _transposition(size, pitch=32):
    @T.prim_func
    def transpose(A: T.Tensor((size, size), T.float32), B: T.Tensor((size, size), T.float32)):
        with T.Kernel(size // 32, size // 32, threads=128) as (bx, by):
            tile, thread = T.alloc_shared((32, 32), T.float32), T.get_thread_binding()
            T.annotate_layout({tile: T.Layout((32, 32), lambda i, j: i * pitch + j)})
            T.copy(A[by * 32, bx * 32], tile)
            for step in T.serial(8):
                row, column = step * 4 + thread // 32, thread % 32
                B[bx * 32 + row, by * 32 + column] = tile[column, row]

    return transpose


@dataclass
class Case:
    """`trace` takes `options`. `names` has the option that each change sets, where that has another name."""

    name: str
    trace: Callable
    options: dict
    expected: Callable
    names: dict = field(default_factory=lambda: _TILE)
    fast_math: bool = False

    def compile(self, changes=(), target=None):
        changes = dict(changes)
        configs = {tilec.PassConfigKey.TL_ENABLE_FAST_MATH: changes.pop("fast_math", self.fast_math)}
        if changes.pop("buffer", None):
            changes["pitch"] = self.options["pitch"] + 1
        changes.pop("tensor", None)
        program = self.trace(**self.options | {self.names.get(name, name): value for name, value in changes.items()})
        return tilec.compile(program, None if program.outputs else -1, target=target, pass_configs=configs)


def _attend(Q, K, V):
    heads_first = (each.transpose(1, 2) for each in (Q, K, V))
    # cuDNN would take seconds to compile its own.
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)


def cases():
    def gemm(name, shape, tile, stages, threads, **others):
        options = dict(zip(("M", "N", "K", *_TILE.values()), (*shape, *tile)), stages=stages, threads=threads)
        return Case(
            f"GEMM, {name}", example("gemm").matmul.get_tir, options, lambda A, B: A.float() @ B.float(), **others
        )

    def attention(name, dim, **tiling):
        sizes = {"batch": 4, "q_len": 4096, "kv_len": 4096, "heads": 16, "kv_heads": 16, "dim": dim}
        trace = example("attention").attention.get_tir
        return Case(f"attention, {name}", trace, sizes | tiling, _attend, fast_math=True)

    def normalized(X, weight):
        return torch.nn.functional.rms_norm(X.float(), weight.shape, weight.float(), eps=1e-6)

    large, norm, mish = (4096, 4096, 4096), example("rms_norm").rms_norm.get_tir, torch.nn.functional.mish
    return [
        gemm("small tiles", large, (64, 64, 32), 2, 128),
        gemm("not pipelined", large, (128, 128, 64), 0, 256),
        gemm("spills", large, (128, 256, 64), 3, 128),
        gemm("few tiles", (128, 2048, 8192), (128, 256, 64), 4, 256),
        gemm("odd rows", (4096, 4096, 4092), (128, 256, 64), 4, 256, names=_TILE | {"pitch": "K"}),
        gemm("tuned", large, (128, 256, 64), 4, 256),
        attention("small tiles", 128, block_M=64, block_N=16, threads=128),
        attention("tuned", 128),
        Case("norm, few threads", norm, {"M": 16384, "N": 16384, "threads": 32}, normalized, {"X.shape[0]": "block_M"}),
        Case("mish, small tiles", _mish, {"size": 1 << 26, "tile": 128}, mish, {"X.shape[0]": "tile"}, fast_math=True),
        Case("mish, exact math", _mish, {"size": 1 << 26}, mish, {"X.shape[0]": "tile"}),
        Case("transposition", _transposition, {"size": 8192, "pitch": 32}, torch.t),
    ]


def _call(case, kernel):
    """The call on random inputs, and what is wrong with its result."""
    inputs = [each for number, each in enumerate(kernel.params) if number not in kernel.out_idx]
    tensors = [torch.randn(each.shape, dtype=each.torch_dtype(), device="cuda") for each in inputs]
    with poisoned_allocations():
        fault = mismatch(kernel(*tensors), case.expected(*tensors), 2 * torch.finfo(tensors[0].dtype).eps)
    return functools.partial(kernel, *tensors), fault


def _case(name):
    return next(each for each in cases() if each.name == name)


def _build(name, target):
    """The floor, and each edit's changes and gain. The kernels are left in the disk cache."""
    case = _case(name)
    (verdict,) = case.compile(target=target).verdicts()
    for edit in verdict.edits:
        case.compile(edit.changes, target)
    return max(verdict.floors.values()), [(dict(edit.changes), edit.gain) for edit in verdict.edits]


def _measure(name, built):
    case, (floor, edits) = _case(name), built
    kernels = [case.compile(), *(case.compile(changes) for changes, _ in edits)]
    calls, faults = zip(*(_call(case, each) for each in kernels))
    if any(faults):
        yield {"kernel": name, "error": next(filter(None, faults))}
        return
    seconds = device_seconds(dict(enumerate(calls)), rounds=15)
    row = {"kernel": name, "us": seconds[0] * 1e6, "floor, us": floor * 1e6}
    if not edits:
        yield row | {"edit": "none"}
    for number, (changes, gain) in enumerate(edits, 1):
        text = " ".join(f"{option}={value}" for option, value in changes.items())
        yield row | {"edit": text, "estimated gain": gain or "", "gain": seconds[0] / seconds[number]}


def run(options):
    return rows_of(_build, _measure, [case.name for case in cases() if re.search(options.only, case.name)])
