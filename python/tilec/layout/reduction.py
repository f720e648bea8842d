"""How a distributed layout is reduced along one axis."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .digits import Digit, Table, weighted
from .layout import TileLayout


class Reduction(NamedTuple):
    # Each source slot is combined into this slot of the result.
    slots: Table
    # Then lanes that differ by these XOR masks are combined.
    lane_masks: tuple[int, ...]
    # That leaves one partial result, along the axis, for each group of lanes.
    partial: TileLayout
    # Every thread that held part of a row holds its total.
    total: TileLayout


def can_reduce(layout: TileLayout, axis: int) -> bool:
    """Whether only plain replicas share elements, so that combining along the digits counts each element once."""
    if layout.factors is None:
        return False
    reach = 1
    for digit in sorted(
        (d for digits in layout.factors.axes for d in digits if d.stride and d.dim == axis), key=lambda d: d.stride
    ):
        if digit.stride < min(reach, layout.shape[axis]):
            return False
        reach += (digit.extent - 1) * digit.stride
    return True


def digits_fit(layout: TileLayout, threads: range) -> bool:
    """Whether `threads` include every thread that the digits count. One that holds only holes still gets a result."""
    assert layout.factors is not None
    first, count = layout.factors.first, math.prod(digit.extent for digit in layout.factors.axes[0])
    return threads.start <= first and first + count <= threads.stop


def plan_reduction(layout: TileLayout, axis: int, threads: range, warp_size: int) -> Reduction:
    """`layout` is one that `can_reduce` and `digits_fit` accept. All of `threads` take part, even with nothing."""
    assert layout.factors is not None
    (thread, slot), first = layout.factors.axes, layout.factors.first
    whole_warps = first % warp_size == threads.start % warp_size == threads.stop % warp_size == 0
    masks, partial, total, groups = [], [], [], 1
    for weight, digit in weighted(thread):
        if not digit.stride or digit.dim != axis:
            partial.append(digit)
            total.append(digit)
            continue
        lanes = 1
        while whole_warps and warp_size % (2 * lanes * weight) == 0 and digit.extent % (2 * lanes) == 0:
            masks.append(lanes * weight)
            lanes *= 2
        partial += [Digit(lanes, 0), Digit(digit.extent // lanes, groups, axis)]
        total.append(Digit(digit.extent, 0))
        groups *= digit.extent // lanes
    kept, slots, count = [], np.zeros(layout.extent, dtype=np.int64), 1
    for weight, digit in weighted(slot):
        if digit.dim != axis:
            kept.append(digit)
            slots += np.arange(layout.extent) // weight % digit.extent * count
            count *= digit.extent

    def result(digits: list[Digit], extent: int) -> TileLayout:
        return TileLayout.distributed((*layout.shape[:axis], extent, *layout.shape[axis + 1 :]), digits, kept, first)

    partial_layout = result(partial, groups)
    return Reduction(np.minimum(slots, partial_layout.extent - 1), tuple(masks), partial_layout, result(total, 1))
