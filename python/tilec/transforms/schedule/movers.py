"""The loads that the copy engine cannot do, but a producer's threads can: those that move elements unchanged."""

from __future__ import annotations

from tilec.analysis.effects import accesses_in
from tilec.analysis.lanes import Lanes, vector_run
from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, body_of
from tilec.ir.types import buffer_type
from tilec.layout import spread
from tilec.layout.layout import TileLayout
from tilec.target import Target
from tilec.transforms.lower.vectorize import find_moves

_BY_HAND = ("coalesced_width", "loop_layout", "prefer_instruction")
_CACHE_LINE = 128


def _vector_of(fill: Op, target: Target) -> tuple[int, int, float] | None:
    """The dimension, elements and bytes of each move, if `fill` only moves elements, with no change."""
    stores = [access.op for access in accesses_in(fill) if access.writes]
    moves = find_moves(stores)
    if len(stores) != 1 or not moves:
        return None
    dim = vector_run(layout_of(fill))[0]
    lanes = Lanes(fill, body_of(fill).arguments, tuple(fill.extents), dim)
    width = min(lanes.access_width(op, target.vector_bytes) for op in (stores[0], moves[stores[0]]))
    return dim, width, width * buffer_type(stores[0].buffer).bits / 8


def can_move(fill: Op, target: Target) -> bool:
    if fill.name != "tile.parallel" or any(name in fill.attributes for name in _BY_HAND):
        return False
    vector = _vector_of(fill, target)
    return vector is not None and vector[2] in target.async_move_sizes


def is_too_narrow(fill: Op, target: Target) -> bool:
    """Whether `fill` only moves elements, in pieces that cannot move asynchronously."""
    vector = _vector_of(fill, target) if fill.name == "tile.parallel" else None
    return vector is not None and vector[2] < min(target.async_move_sizes)


def mover_layout(fill: Op, threads: int, target: Target) -> TileLayout:
    """Just enough threads share a row to fill a cache line, so that each has few rows whose addresses it must keep."""
    vector = _vector_of(fill, target)
    assert vector is not None, "the loop only moves elements"
    dim, width, size = vector
    return spread.coalesced(tuple(fill.extents), range(threads), int(_CACHE_LINE // size), dim, width)
