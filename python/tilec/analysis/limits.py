"""The sizes of tiles and of unrolled code past which compiling would take minutes or gigabytes."""

from __future__ import annotations

import math

from tilec.ir.attributes import get_attr
from tilec.ir.control import UNROLL
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, blocks_of, ops_of

from .evaluation import static_range

# The tables of a layout take memory in proportion to its elements.
LARGEST_TILE = 1 << 20
HIGHEST_RANK = 8
MOST_UNROLLED_OPS = 500_000


def check_tile(op: Op, shape: tuple[int, ...]) -> None:
    if len(shape) > HIGHEST_RANK:
        raise PassError(op, f"this tile has rank {len(shape)}, and the limit is {HIGHEST_RANK}; merge some dimensions")
    if (size := math.prod(shape)) > LARGEST_TILE:
        raise PassError(op, f"this tile has {size} elements, and the limit is {LARGEST_TILE}; use a serial loop")


def copies_of_body(op: Op) -> int:
    unroll = get_attr(op, UNROLL, 1) if op.name == "scf.for" else 1
    return len(static_range(op) or [0]) if unroll is True else int(unroll)


def unrolled_size(op: Op) -> int:
    size = 1
    for inner in (inner for block in blocks_of(op) for inner in ops_of(block)):
        size += unrolled_size(inner) if len(inner.regions) else 1
    size *= copies_of_body(op)
    if size > MOST_UNROLLED_OPS:
        raise PassError(
            op,
            f"this code unrolls to {size} operations, and the limit is {MOST_UNROLLED_OPS}; "
            "use smaller fragments, more threads or a serial loop",
        )
    return size
