"""Whether code finds the elements of a fragment in each thread's own registers."""

from __future__ import annotations

import numpy as np

from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, current_threads
from tilec.ir.windows import root_of
from tilec.layout import ownership
from tilec.layout.layout import TileLayout

from .effects import Access
from .elements import touched_by
from .evaluation import over_threads


def is_local(loop: Op, layout: TileLayout, accesses: list[Access]) -> bool:
    """Whether all of a loop's accesses to one fragment stay within each thread's registers."""
    return serves(layout_of(accesses[0].root), loop, layout, accesses)


def own_slot(access: Op) -> int | None:
    """For an access outside a parallel loop, the slot in which every thread holds the element that it asks for."""
    layout, threads = layout_of(root_of(access.buffer)), current_threads(access)
    coordinates = [over_threads(index, threads) for index in access.indices]
    if access.buffer != root_of(access.buffer).result or threads.stop > len(layout.table):
        return None
    elements = np.zeros(len(threads), dtype=np.int64)
    for values, extent in zip(coordinates, layout.shape):
        if values is None or values.min() < 0 or values.max() >= extent:
            return None
        elements = elements * extent + values
    if access.name != "tile.load" and (access.name != "tile.store" or layout.replicas[elements].max() > 1):
        return None
    slots = np.flatnonzero((layout.table[threads.start : threads.stop] == elements[:, None]).all(axis=0))
    return int(slots[0]) if len(slots) else None


def serves(fragment: TileLayout, loop: Op, layout: TileLayout, accesses: list[Access]) -> bool:
    for access in accesses:
        touched = touched_by(access.op, loop)
        if touched is None or ownership.slots_for(layout, fragment, touched.elements) is None:
            return False
        if access.writes and not ownership.reaches_every_replica(layout, fragment, touched.elements):
            return False
    return True
