"""Checking and timing, as every family does them."""

import contextlib
import random
import statistics
import time

import torch

_FLUSH_BYTES = 256 << 20


@contextlib.contextmanager
def poisoned_allocations():
    """In its deterministic mode PyTorch fills new tensors with NaN, so an output that is not written shows."""
    # The public function imports Inductor, which takes seconds.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def mismatch(result, expected, tolerance):
    """Why `result` is wrong, or None. No element may be off by more than `tolerance` of the largest one.

    Where NaN is expected, any value will do.
    """
    result, expected = (each.float().masked_fill(expected.isnan(), 0) for each in (result, expected))
    error = ((result - expected).abs().max() / expected.abs().max()).item()
    return None if error <= tolerance else f"wrong result: off by {error:.2g} of the largest element"


def _turns(functions, rounds):
    """The candidates take turns in a random order, since a GPU's clock depends on the power that it has just drawn."""
    shuffler = random.Random(0)
    for _ in range(rounds):
        yield from shuffler.sample(list(functions.items()), len(functions))


def _events_round(function, flush):
    """The GPU must still be flushing once the call is queued, or it would wait for the host between the events."""
    for flushes in (1, 4, 16, 64, 256):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        for _ in range(flushes):
            flush.zero_()
        start.record()
        function()
        end.record()
        if not start.query():
            return start, end
    raise RuntimeError("the host cannot keep ahead of the GPU: it is too busy, or a candidate synchronizes")


def device_seconds(functions, rounds=40, warmup_rounds=3):
    """The median GPU time of each function, starting from a flushed L2 cache."""
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    events = {name: [] for name in functions}
    for name, function in _turns(functions, warmup_rounds + rounds):
        events[name].append(_events_round(function, flush))
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in pairs[warmup_rounds:]) / 1e3
        for name, pairs in events.items()
    }


def host_seconds(functions, rounds=30, calls=200):
    """The median CPU time of a call. A batch is too short to fill the stream's queue, so no call waits for the GPU."""
    samples = {name: [] for name in functions}
    for name, function in _turns(functions, rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        samples[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(times) for name, times in samples.items()}
