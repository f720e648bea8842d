"""Which thread touches each element of a shared buffer."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.analysis.effects import ELEMENT_OPS, Access
from tilec.analysis.evaluation import evaluate, leaves, static_range
from tilec.analysis.lanes import vector_run
from tilec.analysis.transposition import transposition_in
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, body_of, current_threads, enclosing, home_of
from tilec.ir.types import buffer_type, lanes_of
from tilec.layout.digits import HOLE, Table

_NOBODY, _SEVERAL = -1, -2
_LARGEST_TABLE, _LARGEST_FOR_LOOPS = 1 << 20, 1 << 16
# A warp may move shorter runs as matrices, in which a lane touches the elements of others.
_LONG_RUN_BITS = 64


class Owners(NamedTuple):
    """A thread and a warp for each element of `buffer`, over all trips of the loops round the access."""

    buffer: int
    threads: bytes
    warps: bytes | None = None


def _trips_of(leaf: ir.Value) -> Table | None:
    home = home_of(leaf)
    trips = static_range(home) if home.name == "scf.for" and leaf == home.induction_variable else None
    return np.array(trips) if trips and len(trips) <= _LARGEST_TABLE else None


def _is_direct(access: Access) -> bool:
    op = access.op
    is_scalar = op.name in ELEMENT_OPS and lanes_of(op.result if op.name == "tile.load" else op.value) == 1
    return is_scalar and access.buffer == access.root.result and buffer_type(access.buffer).bits >= 8


def _touched(access: Access, threads: Table, given: dict[ir.Value, Table], most: int) -> tuple[Table, Table] | None:
    """Pairs of an element and a thread. `given` has values beside `threads`. An index that is not known may be any."""
    op, type_ = access.op, buffer_type(access.buffer)
    sources = {leaf for index in op.indices for leaf in leaves(index)}
    given = given | {leaf: threads for leaf in sources if home_of(leaf).name == "tile.thread_id"}
    trips = {leaf: each for leaf in sources - given.keys() if (each := _trips_of(leaf)) is not None}
    unknown = [dim for dim, index in enumerate(op.indices) if not {*given, *trips}.issuperset(leaves(index))]
    axes = [np.arange(len(threads)), *trips.values(), *(np.arange(type_.shape[dim]) for dim in unknown)]
    if math.prod(map(len, axes)) > most:
        return None
    position, *others = np.ix_(*axes)
    grids = {leaf: values[position] for leaf, values in given.items()} | dict(zip(trips, others))
    any_index = dict(zip(unknown, others[len(trips) :]))
    flat: Table = np.zeros((), dtype=np.int64)
    for dim, (index, extent) in enumerate(zip(op.indices, type_.shape)):
        flat = flat * extent + (any_index[dim] if dim in any_index else evaluate(index, grids))
    flat, thread = (each.ravel() for each in np.broadcast_arrays(flat, threads[position]))
    inside = (flat >= 0) & (flat < type_.size)
    return flat[inside], thread[inside]


def _table(access: Access, elements: Table, owners: Table) -> bytes:
    table = np.full(buffer_type(access.buffer).size, _NOBODY, dtype=np.int16)
    table[elements] = owners
    table[elements[table[elements] != owners]] = _SEVERAL
    return table.tobytes()


def owners_of(access: Access, reaches: Table) -> Owners | None:
    """For the code of single threads. `reaches` says which threads of the current range may get there."""
    if not _is_direct(access) or enclosing(access.op, "tile.parallel") or not reaches.any():
        return None
    touched = _touched(access, np.array(current_threads(access.op))[reaches], {}, _LARGEST_TABLE)
    return touched and Owners(hash(access.root), _table(access, *touched))


def owners_in_loop(access: Access, loop: Op, warp_size: int) -> Owners | None:
    """For a parallel loop, unless its lowering may give the elements to other warps than its layout does."""
    layout, span = get_attr(loop, "layout"), current_threads(loop)
    if not _is_direct(access) or layout is None or "asynchronous" in loop.attributes or transposition_in(loop):
        return None
    threads, slots = np.nonzero(layout.table != HOLE)
    given = dict(zip(body_of(loop).arguments, np.unravel_index(layout.table[threads, slots], layout.shape)))
    if (touched := _touched(access, threads, given, _LARGEST_FOR_LOOPS)) is None:
        return None
    elements, threads = touched
    is_long = vector_run(layout)[1] * buffer_type(access.buffer).bits >= _LONG_RUN_BITS
    is_own = is_long and np.bincount(elements).max(initial=0) == 1
    warps = None if span.start % warp_size or span.stop % warp_size else _table(access, elements, threads // warp_size)
    return Owners(hash(access.root), _table(access, elements, np.where(is_own, threads, _SEVERAL)), warps)


@functools.lru_cache(maxsize=256)
def _agree(first: bytes, second: bytes) -> bool:
    a, b = (np.frombuffer(each, dtype=np.int16) for each in (first, second))
    return bool(((a == _NOBODY) | (b == _NOBODY) | ((a == b) & (a != _SEVERAL))).all())


def stay_on_threads(first: Owners | None, second: Owners | None) -> bool:
    """Whether each element that two accesses have in common is touched by one thread alone."""
    if first is None or second is None or first.buffer != second.buffer:
        return False
    return _agree(first.threads, second.threads)


def stay_in_warps(first: Owners | None, second: Owners | None) -> bool:
    if first is None or second is None or first.buffer != second.buffer:
        return False
    return first.warps is not None and second.warps is not None and _agree(first.warps, second.warps)
