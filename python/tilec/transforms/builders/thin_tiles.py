"""Builds the part of a load that can lie inside its tensor, where a tile has more rows than the tensor.

TMA takes about three times as long to fill a row with zeros as to load it. A slot keeps those zeros, so only its first
load need write them.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.effects import accesses_in
from tilec.analysis.integers import Integers
from tilec.analysis.live_ranges import pipelined_loop_round
from tilec.ir import control
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, kernel_of
from tilec.ir.windows import window_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled

# A word has a bit for each slot.
_MOST_SLOTS = 32


def first_rows(buffer: ir.Value, rows: int) -> ir.Value:
    window = window_of(buffer)
    shape = [rows if dim == window.long_dims[0] else extent for dim, extent in enumerate(window.shape)]
    return control.slice_of(window.buffer, window.origin, shape)


def rows_inside(load: Op, target: Target) -> int | None:
    """How many rows hold all but zeros, if a quarter or more never do, and nothing else writes the tile."""
    source, tile, integers = window_of(load.source), window_of(load.destination), Integers()
    if len(source.long_dims) < 2 or not tile.is_whole or not pipelined_loop_round(load):
        return None
    if not is_enabled(load, "thin_loads") or get_attr(tile.root, "versions", 1) > _MOST_SLOTS:
        return None
    dim = source.long_dims[0]
    # With one row, the windows would lose the dimension by which they are paired.
    rows = max(integers.bounds(source.root.sizes[dim]).high - integers.bounds(source.origin[dim]).low, 2)
    if 4 * rows > 3 * source.shape[dim]:
        return None
    if any(each.writes and each.root == tile.root and each.op != load for each in accesses_in(kernel_of(load))):
        return None
    return None if target.bulk_copy_refusal(first_rows(load.source, rows), first_rows(load.destination, rows)) else rows
