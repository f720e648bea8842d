"""Recognises a parallel loop in which each thread stores a block of a shared tile transposed."""

from __future__ import annotations

from tilec.analysis.effects import accesses_in
from tilec.ir.structure import Op, body_of, parent_of
from tilec.layout.layout import TileLayout


def by_columns(loop: Op, layout: TileLayout | None) -> TileLayout | None:
    """If `loop` is one under `layout`, the layout that gives threads the same blocks, a column at a time."""
    writes = [access for access in accesses_in(loop) if access.writes]
    if len(writes) != 1 or writes[0].scope != "shared" or (store := writes[0].op).name != "tile.store":
        return None
    is_alone = not any(access.reads and access.scope == "shared" for access in accesses_in(loop))
    if not is_alone or parent_of(store) != loop or list(store.indices) != list(body_of(loop).arguments)[::-1]:
        return None
    if layout is None or layout.factors is None or len(layout.shape) != 2:
        return None
    thread, slot = layout.factors.axes
    column = next((digit for digit in slot[1:] if (digit.stride, digit.dim) == (1, 0)), None)
    if column is None:
        return None
    rest = [digit for digit in slot if digit != column]
    return TileLayout.distributed(layout.shape, thread, [column, *rest], layout.factors.first)
