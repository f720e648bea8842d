"""Races one kernel source, under each compiler and tuning, against a vendor's library and any other peers."""

import contextlib
import functools
import importlib
import math
import multiprocessing
import re
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch

import tilec
from measure import device_seconds, mismatch, poisoned_allocations
from sources import COMPILERS, compile_example
from tilec.plan import evaluate

_NAMES = {"tilec": "tilec", "tilelang": "TileLang"}


@dataclass
class Contest:
    """`shapes` has the shape and dtype of each tensor argument, and `fill` may replace their random contents.

    `peers(*tensors)` gives functions by name, the yardstick first. `expected(*tensors)` gives what to match, within
    `tolerance` of the largest element, or NaN for any value. `work` is in operations or bytes; `peer_work` is the
    peers', if it differs.
    """

    row: dict
    kernel: str
    shapes: list
    options: dict
    tunings: list
    peers: Callable
    expected: Callable
    tolerance: float
    work: float
    unit: str = "TFLOPS"
    peer_work: float | None = None
    fill: Callable = field(default=lambda *tensors: None)

    @property
    def name(self):
        return " ".join(map(str, self.row.values()))

    def file_in(self, folder, tuning):
        """Where the export of one tuning lies."""
        words = [self.kernel if isinstance(self.kernel, str) else "", self.name, *map(str, tuning.values())]
        return folder / (re.sub(r"\W+", "-", " ".join(words)) + ".tilec")

    def entries(self, options):
        """Yields a name, a compiler, a tuning and the switches to flip."""
        for tuning in self.tunings:
            yield from ((_NAMES[compiler], compiler, tuning, ()) for compiler in COMPILERS)
            yield from ((f"flipped {each}", "tilec", tuning, each.split(",")) for each in options.flip)
            if options.beside and (file := self.file_in(options.beside, tuning)).exists():
                yield "export", file, tuning, ()

    def compile(self, tensors, compiler, tuning, flipped):
        return compile_example(self.kernel, compiler, tensors, self.options | tuning, flipped)

    def kernel_of(self, tensors, source, tuning, flipped):
        """`source` is a compiler, or the file of an export."""
        return tilec.load(source) if isinstance(source, Path) else self.compile(tensors, source, tuning, flipped)

    def empty_tensors(self):
        device = "cuda" if torch.cuda.is_available() else "cpu"
        return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in self.shapes]

    def tensors(self):
        tensors = self.empty_tensors()
        for tensor in tensors:
            tensor.copy_(torch.randn(tensor.shape, device="cuda") if tensor.is_floating_point() else tensor.random_())
        self.fill(*tensors)
        return tensors


def chosen(family, options):
    """Yields the contests that `--only` leaves, each with its number."""
    yield from ((n, each) for n, each in enumerate(family.contests()) if re.search(options.only, each.name))


def _fill_disk_cache(family, number, entry):
    contest = importlib.import_module(family).contests()[number]
    # An error that cannot be pickled would end the whole pool.
    with contextlib.suppress(Exception):
        contest.kernel_of(contest.empty_tensors(), *entry[1:])


def compile_ahead(families, options):
    """Compiles on all cores. A failure here shows again when the kernel is wanted."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for family in families:
            for number, contest in chosen(family, options):
                for entry in contest.entries(options):
                    pool.submit(_fill_disk_cache, family.__name__, number, entry)


def _export(family, number, tuning, folder):
    contest = importlib.import_module(family).contests()[number]
    try:
        tilec.export(contest.compile(contest.empty_tensors(), "tilec", tuning, ()), contest.file_in(folder, tuning))
    except tilec.CompileError as error:
        print(f"{contest.name} is left out: {error}", flush=True)


def export(families, options):
    options.export.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = [
            pool.submit(_export, family.__name__, number, tuning, options.export)
            for family in families
            for number, contest in chosen(family, options)
            for tuning in contest.tunings
        ]
    for job in jobs:
        job.result()


def _listed(results):
    return list(results) if isinstance(results, (list, tuple)) else [results]


def _fault(function, expected, tolerance):
    with poisoned_allocations():
        results = _listed(function())
    return next(filter(None, (mismatch(got, wanted, tolerance) for got, wanted in zip(results, expected))), None)


def _undeclared_bytes(kernel, tensors):
    """Device memory that a call takes beyond its outputs and workspaces."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    results = _listed(kernel(*tensors))
    arguments = kernel._binder.bind(tensors).arguments
    declared = sum(each.nbytes for each in results) + sum(
        math.prod(evaluate(extent, arguments) for extent in each.shape) * getattr(torch, each.dtype).itemsize
        for each in kernel.signature.parameters
        if each.kind == "workspace"
    )
    return torch.cuda.memory_stats()["requested_bytes.all.peak"] - before - declared


def race(contest, options):
    """The contest's row: tilec's speed, and its ratio to each peer's."""
    tensors = contest.tensors()
    peers, expected = contest.peers(*tensors), _listed(contest.expected(*tensors))
    if "Triton" in peers and (fault := _fault(peers["Triton"], expected, contest.tolerance)):
        return {**contest.row, "error": f"Triton: {fault}"}
    functions, kernels, notes = {(name, 0): peer for name, peer in peers.items()}, {}, {}
    for number, (name, compiler, tuning, flipped) in enumerate(contest.entries(options)):
        try:
            kernel = contest.kernel_of(tensors, compiler, tuning, flipped)
            fault = _fault(functools.partial(kernel, *tensors), expected, contest.tolerance)
        except Exception as error:
            fault = f"fails: {(str(error).strip() or type(error).__name__).splitlines()[0][:60]}"
        if fault and compiler == "tilec":
            return {**contest.row, "error": fault}
        if fault:
            notes[f"of {name}"] = fault
        else:
            functions[name, number], kernels[name, number] = functools.partial(kernel, *tensors), (kernel, tuning)
    seconds = device_seconds(functions, options.rounds)
    best = {name: min((key for key in seconds if key[0] == name), key=seconds.get) for name, _ in seconds}
    taken, (kernel, tuning) = seconds[best["tilec"]], kernels[best.pop("tilec")]
    scale = contest.work / (contest.peer_work or contest.work)
    return {
        **contest.row,
        "tuning": "/".join(map(str, tuning.values())),
        contest.unit: contest.work / taken / 1e12,
        **notes,
        **{f"of {name}": seconds[key] / taken * (scale if name in peers else 1) for name, key in best.items()},
        "local bytes": max(each.local_bytes for each in kernel.resources.values()),
        "undeclared bytes": _undeclared_bytes(kernel, tensors),
    }


def with_mean(rows):
    """The rows, and the geometric mean of each ratio that all of them have."""
    ratios = [name for name in rows[0] if name.startswith("of ") and all(type(r.get(name)) is float for r in rows)]
    means = {name: statistics.geometric_mean(row[name] for row in rows) for name in ratios}
    return [*rows, {"tuning": "geometric mean", **means}]
