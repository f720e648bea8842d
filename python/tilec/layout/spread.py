"""Spreads a tile over threads when nothing else dictates its layout."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from .digits import Digit
from .layout import TileLayout


def _thread_grids(extents: tuple[int, ...], threads: int) -> Iterator[tuple[int, ...]]:
    if len(extents) == 1:
        yield (threads,)
        return
    for count in range(1, threads + 1):
        if threads % count == 0 and count < 2 * extents[0]:
            for rest in _thread_grids(extents[1:], threads // count):
                yield (count, *rest)


@functools.lru_cache(maxsize=1024)
def coalesced(
    shape: tuple[int, ...], threads: range, warp_size: int, dim: int, width: int, may_idle: bool = False
) -> TileLayout:
    """Gives each thread runs of `width` elements along `dim`, and neighbouring runs to neighbouring threads.

    Where empty slots take no registers, threads `may_idle` so that more neighbours reach memory together.
    """
    order = [dim, *(other for other in reversed(range(len(shape))) if other != dim and shape[other] > 1)]
    units = [width] + [1] * (len(order) - 1)
    runs = tuple(-(-shape[d] // unit) for d, unit in zip(order, units))

    def cost(grid: tuple[int, ...]) -> tuple[float, ...]:
        slots = math.prod(-(-extent // count) for extent, count in zip(runs, grid))
        scattered = 1 if grid[0] >= min(runs[0], 8) else 1.05 if grid[0] >= 2 else 2
        scattered = max(min(runs[0], 8) / grid[0], 1) ** 0.5 * scattered if may_idle else scattered
        # A row that stays within a warp is reduced by shuffles alone.
        odd_counts = sum(count & (count - 1) != 0 for count in grid[:-1])
        return slots * scattered, odd_counts, abs(math.log2(grid[0] / warp_size)), *(-count for count in grid)

    grid = min(_thread_grids(runs, len(threads)), key=cost)
    thread = [Digit(count, unit, d) for d, unit, count in zip(order, units, grid)]
    slot = [Digit(-(-extent // count), unit * count, d) for d, unit, count, extent in zip(order, units, grid, runs)]
    return TileLayout.distributed(shape, thread, [Digit(width, 1, dim), *slot], threads.start)


def replicated(shape: tuple[int, ...], threads: range) -> TileLayout:
    """Gives every thread every element."""
    slot = [Digit(shape[dim], 1, dim) for dim in reversed(range(len(shape)))]
    return TileLayout.distributed(shape, [Digit(len(threads), 0)], slot, threads.start)
