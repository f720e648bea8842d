"""Sets of threads. A set is an integer with a bit for each thread of a block, so that merging sets costs nothing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

MAX_THREADS = 1024


@lru_cache(maxsize=4096)
def mask_of(bits: int) -> Array:
    packed = np.frombuffer(bits.to_bytes(MAX_THREADS // 8, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(np.bool_)


@lru_cache(maxsize=4096)
def threads_of(bits: int) -> Array:
    return np.flatnonzero(mask_of(bits))


def bits_of(threads: Array) -> int:
    mask = np.zeros(MAX_THREADS, np.bool_)
    mask[threads] = True
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def spans_of(bits: int, width: int) -> Iterator[int]:
    """Yields each aligned run of `width` threads, such as a warp, that holds a thread of the set."""
    span = (1 << width) - 1
    while bits:
        if bits & span:
            yield span
            bits &= ~span
        span <<= width


@lru_cache(maxsize=4096)
def widen(bits: int, width: int) -> int:
    return sum(spans_of(bits, width))


def describe_threads(bits: int) -> str:
    threads = threads_of(bits)
    runs = np.split(threads, np.flatnonzero(np.diff(threads) > 1) + 1)
    names = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    shown = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
    return f"thread {shown}" if len(threads) == 1 else f"threads {shown}"
