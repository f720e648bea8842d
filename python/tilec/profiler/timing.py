"""Times a function on the GPU, or on the host."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilec.runtime.devices import is_simulating

BACKENDS = ("event", "cudagraph", "cupti")
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}
_ESTIMATING_CALLS = 5


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    backend: str = "event",
    return_mode: str = "mean",
    device: Any = None,
    cache_size: int = 256,
    early_stop_baseline: float | None = None,
    *,
    resets: Sequence[Callable[[], Any]] = (),
) -> Any:
    """The milliseconds that a call of `fn` takes on the GPU, after `cache_size` MiB are zeroed to flush the L2 cache.

    `warmup` and `rep` are time budgets in milliseconds, unless `_n_warmup` and `_n_repeat` give counts. The backend
    "event" times each call with device events, "cudagraph" times replays of a captured call, and "cupti" gives the
    mean of the kernels' own time. If a first estimate exceeds `early_stop_baseline`, that estimate is the result.
    Each of `resets` is one copy or fill that runs, untimed, before every call.

    With `device="cpu"`, without a GPU, or under TILEC_SIMULATE, it reads the host's clock and flushes nothing.
    """
    import torch

    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'event', 'cudagraph' or 'cupti', not {backend!r}")
    if cache_size < 1:
        raise ValueError(f"cache_size must be at least 1 MiB, not {cache_size}")
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    on_host = str(device) == "cpu" or is_simulating() or not torch.cuda.is_available()
    measure = _host_times if on_host else _event_times

    with contextlib.nullcontext() if on_host else torch.cuda.device(device):
        steps = list(resets)
        if not on_host:
            cache = torch.empty(cache_size << 20, dtype=torch.uint8, device="cuda")
            steps.append((cache.view(torch.int32) if fast_flush else cache).zero_)

        def prepare() -> None:
            for step in steps:
                step()

        _, first_time = measure(fn, prepare, 1)
        if backend == "cudagraph" and not on_host:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                fn()
            fn = graph.replay
        times, whole_time = measure(fn, prepare, 1 if on_host and first_time > rep else _ESTIMATING_CALLS)
        if early_stop_baseline is None or statistics.median(times) <= early_stop_baseline:
            for _ in range(_n_warmup or int(warmup / whole_time)):
                for reset in resets:
                    reset()
                fn()
            count = _n_repeat or max(1, int(rep / whole_time))
            if backend == "cupti" and not on_host:
                return _kernel_time(fn, prepare, len(steps), count)
            times, _ = measure(fn, prepare, count)

    if quantiles is None or backend == "cupti":
        return _SUMMARIES[return_mode](times)
    values = [float(value) for value in np.quantile(times, quantiles)]
    return values[0] if len(values) == 1 else values


def _host_times(fn: Callable[[], Any], prepare: Callable[[], Any], count: int) -> tuple[list[float], float]:
    times, first = [], time.perf_counter()
    for _ in range(count):
        prepare()
        start = time.perf_counter()
        fn()
        times.append(1e3 * (time.perf_counter() - start))
    return times, 1e3 * (time.perf_counter() - first) / count


def _event_times(fn: Callable[[], Any], prepare: Callable[[], Any], count: int) -> tuple[list[float], float]:
    """The time of each call, and the mean time of a call with its preparation."""
    import torch

    first, *events = (torch.cuda.Event(enable_timing=True) for _ in range(2 * count + 1))
    pairs = list(zip(events[::2], events[1::2]))
    first.record()
    for start, end in pairs:
        prepare()
        start.record()
        fn()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in pairs], first.elapsed_time(events[-1]) / count


def _kernel_time(fn: Callable[[], Any], prepare: Callable[[], Any], steps: int, count: int) -> float:
    """`prepare` puts `steps` pieces of work on the GPU."""
    import torch

    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(count):
            prepare()
            fn()
        torch.cuda.synchronize()
    spans = [event.time_range for event in profile.events() if event.device_type.name == "CUDA"]
    durations = [span.elapsed_us() for span in sorted(spans, key=lambda span: span.start)]
    # `fn` may zero memory with the very kernel that flushes, so the flushes are found by their places, not by name.
    if not durations or len(durations) % count:
        raise RuntimeError("the profiler did not see the same kernels in every call; use backend='event'")
    period = len(durations) // count
    return sum(duration for place, duration in enumerate(durations) if place % period >= steps) / count / 1e3
