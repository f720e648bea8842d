"""Relates the layout of a loop to that of a fragment which it touches.

An access is described by `elements`: an array with a row for each iteration, holding the element numbers that the
iteration may touch, or `HOLE`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tilec.identity import Identity

from .digits import HOLE, Table
from .layout import TileLayout

Result = TypeVar("Result")


def _cached(function: Callable[..., Result]) -> Callable[..., Result]:
    """Tables count by their identity. Most tables of elements come from a cache, and nothing changes one."""

    @functools.lru_cache(maxsize=16)
    def by_keys(*keys: Any) -> Result:
        return function(*(key.value if isinstance(key, Identity) else key for key in keys))

    @functools.wraps(function)
    def call(*arguments: Any) -> Result:
        return by_keys(*(Identity(each) if isinstance(each, np.ndarray) else each for each in arguments))

    return call


def _gather(rows: Table, table: Table) -> Table:
    """Replaces each entry of a layout's table by its row of `rows`, and each hole by holes."""
    with_holes = np.concatenate([rows, np.full((1, rows.shape[1]), HOLE, dtype=rows.dtype)])
    return with_holes[table].reshape(len(table), -1)


def _distinct_columns(table: Table) -> Table:
    """Merges the columns that hold the same elements wherever both hold any."""
    columns = list({column.tobytes(): column for column in table.T if column.max() != HOLE}.values())
    ragged = {(column == HOLE).tobytes() for column in columns}
    if len(ragged) > 1:
        kept = np.empty((0, len(table)), dtype=table.dtype)
        for column in columns:
            both = (kept != HOLE) & (column != HOLE)
            twins = np.flatnonzero(both.any(axis=1) & ~(both & (kept != column)).any(axis=1))
            if len(twins):
                kept[twins[0]] = np.maximum(kept[twins[0]], column)
            else:
                kept = np.vstack([kept, column])
        columns = list(kept)
    return np.stack(columns, axis=1) if columns else np.full((1, 1), HOLE)


def holds_twice(table: Table) -> bool:
    """Whether some thread holds one element in two slots."""
    ordered = np.sort(table, axis=1)
    return bool(((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != HOLE)).any())


@_cached
def fragment_for(loop: TileLayout, elements: Table, shape: tuple[int, ...]) -> TileLayout | None:
    """The layout that puts each element on just the threads that touch it, if they touch all of the fragment."""
    layout = TileLayout(shape, _distinct_columns(_gather(elements, loop.table)))
    return layout if layout.is_complete and not holds_twice(layout.table) else None


@_cached
def loop_for(fragment: TileLayout, elements: Table, shape: tuple[int, ...]) -> TileLayout | None:
    """The layout that runs each iteration on the threads that hold an element which it touches."""
    touched = elements.max(axis=1)
    if touched.min() == HOLE:
        return None
    order = np.argsort(touched, kind="stable")
    counts = np.bincount(touched, minlength=fragment.size)
    iterations = np.full((fragment.size, counts.max()), HOLE)
    iterations[touched[order], np.arange(len(order)) - (np.cumsum(counts) - counts)[touched[order]]] = order
    table = _gather(iterations, fragment.table)
    return TileLayout(shape, table[:, (table != HOLE).any(axis=0)])


@_cached
def slots_for(loop: TileLayout, fragment: TileLayout, elements: Table) -> Table | None:
    """The fragment's slot for each loop slot and column of `elements`, or `HOLE` where no thread needs one.

    It is None unless every thread holds what it touches, and all of them in the same slot: only then is the access
    one to a fixed register.
    """
    wanted = _gather(elements, loop.table)
    needed = wanted != HOLE
    if needed[len(fragment.table) :].any():
        return None
    wanted, needed = wanted[: len(fragment.table)], needed[: len(fragment.table)]
    witness = needed.argmax(axis=0)
    slots = (fragment.table[witness] == wanted[witness, np.arange(len(witness)), None]).argmax(axis=1)
    if (needed & (fragment.table[: len(wanted), slots] != wanted)).any():
        return None
    found = np.where(needed.any(axis=0), slots, HOLE).reshape(loop.extent, -1)
    found.flags.writeable = False
    return found


@_cached
def reaches_every_replica(loop: TileLayout, fragment: TileLayout, elements: Table) -> bool:
    """Whether a write that `slots_for` accepts leaves no stale copy."""
    return bool(((fragment.replicas[elements] == loop.replicas[:, None]) | (elements == HOLE)).all())


@_cached
def is_injective(elements: Table) -> bool:
    """Whether no two iterations touch the same element first."""
    touched = elements.max(axis=1)
    return bool(touched.min() != HOLE and np.bincount(touched).max() == 1)


def covers(elements: Table, size: int) -> bool:
    return bool(np.bincount(elements[elements != HOLE], minlength=size).min() > 0)


def runs_in_order(loop: TileLayout, pairs: Table, commute: bool = False) -> bool:
    """Whether each thread that runs one of a pair of iterations runs both, the first first unless they `commute`."""
    (first_thread, second_thread), (first_slot, second_slot) = np.divmod(loop.positions[pairs], loop.extent)
    alike = loop.replicas[pairs[0]] == loop.replicas[pairs[1]]
    return bool(((first_thread == second_thread) & ((first_slot < second_slot) | commute) & alike).all())


def lies_within(layout: TileLayout, threads: range) -> bool:
    return bool(threads.start <= layout.threads[0] and layout.threads[-1] < threads.stop)
