"""Keeps the calls of operators that a case makes, so that they can be timed once it has checked them.

Many processes compile at once, and share one GPU. A case thus holds a lock on it, except during such a call: the first
one is nearly all compilation. Its launch may disturb another process's timing, which is thus the least of three medians
that are taken some time apart.
"""

import contextlib
import fcntl
import functools
import importlib
import inspect
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import machine
import torch

_SAMPLED = 2048
_BATCHES, _SECONDS_OF_CALLS = 3, 0.002
_state = SimpleNamespace(lock=None, calls=[], samples=[])


def _tensors(value):
    if isinstance(value, (tuple, list)):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def _sample(tensor):
    """Elements from all over it, by which the results of two processes are compared."""
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).detach().flatten()
    return flat[:: len(flat) // _SAMPLED | 1].double().cpu().numpy()


@contextlib.contextmanager
def unlocked():
    """For long work on the CPU."""
    if _state.lock is None:
        yield
        return
    torch.cuda.synchronize()
    fcntl.flock(_state.lock, fcntl.LOCK_UN)
    try:
        yield
        torch.cuda.synchronize()
    finally:
        fcntl.flock(_state.lock, fcntl.LOCK_EX)


def timed(function):
    """The same function, whose calls count as the operator's."""

    @functools.wraps(function)
    def call(*arguments, **options):
        with unlocked():
            result = function(*arguments, **options)
        if _state.lock is not None:
            _state.calls.append(functools.partial(function, *arguments, **options))
            _state.samples += map(_sample, _tensors(result) or _tensors([arguments, [*options.values()]]))
        return result

    return call


def all_timed(module):
    functions = {name: each for name, each in vars(module).items() if callable(each) and not inspect.isclass(each)}
    return SimpleNamespace(**{name: timed(function) for name, function in functions.items()})


@contextlib.contextmanager
def recording(lock_path):
    """It gives the samples of the results, in a list that grows with each timed call."""
    with open(lock_path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _state.lock, _state.samples = lock, []
        try:
            yield _state.samples
        finally:
            _state.lock, _state.calls = None, []
            # Else each process would keep what its largest case needed.
            torch.cuda.empty_cache()


def seconds():
    """What the calls so far take on the GPU. Without one it is the simulator's time, which only tests the driver."""

    def repeat():
        for call in _state.calls:
            call()

    with machine.without_poison():
        if not machine.ON_GPU:
            start = time.perf_counter()
            repeat()
            return time.perf_counter() - start
        if (folder := str(Path(__file__).parents[2] / "benchmarks")) not in sys.path:
            sys.path.append(folder)
        measure = importlib.import_module("measure").device_seconds
        # A short call varies the most, and costs the least to repeat.
        rounds = int(_SECONDS_OF_CALLS / measure({"all": repeat}, rounds=1, warmup_rounds=1)["all"])
        medians = []
        for _ in range(_BATCHES):
            medians.append(measure({"all": repeat}, rounds=min(max(rounds, 5), 30))["all"])
            with unlocked():
                time.sleep(0.02)
        return min(medians)
