"""Keeps each access to a shared tile, a fragment or a local buffer inside it.

An access that is sure to leave its buffer has one of these fates:

- If what is stored past the end is read back, the buffer grows.
- A load whose value is sure to get to a tensor is refused, and so is a store that can only be a mistake.
- Any other load gives zero there, and any other store is dropped.

Registers are also guarded wherever an index is in doubt. Shared memory is not, since gathers and histograms would pay
for it; the simulator checks those.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.effects import ELEMENT_OPS, Access, accesses_in, by_root, is_pure
from tilec.analysis.evaluation import leaves
from tilec.analysis.initialization.consequences import Consequences, is_host_bound, witnesses
from tilec.analysis.initialization.iterations import Iterations, fit, nesting
from tilec.analysis.integers import Integers
from tilec.analysis.limits import LARGEST_TILE
from tilec.analysis.uniformity import controls_of, terminator_of
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.diagnostics import PassError, remark
from tilec.ir.structure import Op, after, blocks_of, body_of, definer, enclosing, home_of, substitute, users, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of, scope_of, window_of
from tilec.layout.digits import Table
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass

_BARRIER_OPS = ("tile.mbarrier_arrive", "tile.mbarrier_expect", "tile.mbarrier_wait", "tile.gemm_commit")


@dataclasses.dataclass
class _Overrun:
    """The points at which a box at `starts` is outside its buffer if `op` runs at all, and those where it does run."""

    op: Op
    buffer: ir.Value
    points: Iterations
    starts: list[Table | None]
    where: Any
    certainly: Any

    def coordinates(self, where: Any) -> Table:
        """A row for each of the points, with 0 for an index that is not known."""
        where, *tables = np.broadcast_arrays(where, *(0 if each is None else each for each in self.starts))
        return np.stack([table[where] for table in tables], axis=1)

    def elements(self) -> set[tuple[int, ...]]:
        return set(map(tuple, np.unique(self.coordinates(self.where), axis=0).tolist()))

    def describe(self) -> str:
        first = self.coordinates(self.certainly if np.any(self.certainly) else self.where)[0]
        place = ", ".join("..." if table is None else str(index) for table, index in zip(self.starts, first))
        return f"{root_of(self.buffer).label.value}[{place}] is outside the shape {buffer_type(self.buffer).shape}"


def _outside(starts: Sequence[Table | None], extents: Sequence[int], shape: Sequence[int]) -> Any:
    tests = [(a < 0) | (a > size - extent) for a, extent, size in zip(starts, extents, shape) if a is not None]
    return np.logical_or.reduce(np.broadcast_arrays(np.False_, *tests))


def _may_depend(values: list[ir.Value], sources: set[ir.Value]) -> bool:
    """Whether `values` may depend on one of `sources`, also by way of variables."""
    seen, homes = set[ir.Value](), {home_of(source).name for source in sources if definer(source) is not None}
    while values:
        if (value := values.pop()) in seen:
            continue
        seen.add(value)
        op = definer(value)
        if value in sources or (op is not None and op.name in homes & {"tile.thread_id", "tile.block_id"}):
            return True
        if op is not None:
            values += [*op.operands, *(each for block in blocks_of(op) for each in terminator_of(block).operands)]
        if op is not None and op.name == "tile.alloc" and scope_of(value) == "local":
            for user in (user for user in users(value) if user.name == "tile.store"):
                values += [*user.operands, *(each for outer, _ in nesting(user) for each in controls_of(outer))]
    return False


def _overrun(
    op: Op, buffer: ir.Value, starts: Sequence[s.Int], extents: Sequence[int], integers: Integers
) -> _Overrun | None:
    points = witnesses(op, integers)
    tables = list(map(points.value, starts))
    if not fit(*(table for table in tables if table is not None)):
        return None
    outside = _outside(tables, extents, buffer_type(buffer).shape)
    sources = set().union(*(leaves(start) for start in starts if not isinstance(start, int)))
    if not outside.any():
        return None
    runs = points.reaches(
        op, lambda outer: outer.name != "tile.elected" and not _may_depend(controls_of(outer), sources)
    )
    certainly = points.reaches(op, lambda outer: outer.name == "scf.for" and is_host_bound(outer)).surely
    if not fit(outside, runs.surely, certainly) or not np.any(where := outside & (runs.surely | certainly)):
        return None
    return _Overrun(op, buffer, points, tables, where, outside & certainly)


def _doubtful_axes(op: Op, integers: Integers) -> list[int]:
    indices, shape = list(op.indices), buffer_type(op.buffer).shape
    axes = [axis for axis, size in enumerate(shape) if not integers.bounds(indices[axis]).within(0, size)]
    axes = [axis for axis in axes if not integers.is_index_into(indices[axis], shape[axis], op)]
    points, doubtful = Iterations(integers, lambda _: True), []
    tables = [points.value(indices[axis]) for axis in axes]
    runs = points.reaches(op).possibly if any(table is not None for table in tables) else np.True_
    for axis, table in zip(axes, tables):
        if table is None or not fit(table, runs) or np.any(runs & _outside([table], [1], [shape[axis]])):
            doubtful.append(axis)
    return doubtful


def _other_boxes(kernel: Op, accesses: list[Access]) -> Iterator[tuple[Op, ir.Value, Sequence[s.Int], Sequence[int]]]:
    """What ops touch that can be neither cut short nor masked. Copies and fills stop at the edge by themselves."""
    for access in accesses:
        op, window = access.op, window_of(access.buffer)
        if op.name == "tile.remote_store":
            yield op, op.buffer, list(op.indices), [1] * len(window.shape)
        elif op.name == "tile.async_move":
            yield op, op.destination, list(op.destination_indices), [1] * (len(window.shape) - 1) + [op.count.value]
        elif op.name not in ("tile.copy", "tile.fill", *ELEMENT_OPS) and not window.is_whole and not window.limits:
            yield op, window.buffer, window.origin, window.shape
    for op in walk(kernel, *_BARRIER_OPS, "tile.bulk_copy"):
        if op.barriers is not None and len(buffer_type(op.barriers).shape) == 1:
            yield op, op.barriers, [op.index], [1]


def _grow(root: Op, stores: list[_Overrun], loads: list[_Overrun]) -> bool:
    """Makes room for the elements past a buffer's end, if all that are read there are also written."""
    type_, ops = buffer_type(root.result), users(root.result)
    if "layout" in root.attributes or any(op.name not in (*ELEMENT_OPS, "tile.copy", "tile.fill") for op in ops):
        return False
    if any(start is None for each in stores + loads for start in each.starts):
        return False
    written, read = (set().union(*(each.elements() for each in group)) for group in (stores, loads))
    shape = tuple(max(size, *(element[dim] + 1 for element in read)) for dim, size in enumerate(type_.shape))
    if not read <= written or min(map(min, read)) < 0 or math.prod(shape) > LARGEST_TILE:
        return False
    remark(stores[0].op, f"{stores[0].describe()} and is read back, so the buffer gets the shape {shape}")
    root.result.set_type(type_._replace(shape=shape).to_ir())
    for op in (op for op in ops if op.name not in ELEMENT_OPS):
        with after(root), root.location:
            substitute(op, {root.result: control.slice_of(root.result, [0] * len(shape), type_.shape)})
    return True


def _is_mistake(store: _Overrun) -> bool:
    """Whether a store never lands in its buffer, or counts on a long index to carry over into rows that it leaves."""
    shape = buffer_type(store.buffer).shape
    runs = store.points.reaches(store.op).possibly
    if not fit(runs, store.where):
        return False
    inside = store.coordinates(runs & ~_outside(store.starts, [1] * len(shape), shape))
    if not len(inside):
        return True
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    carried = store.coordinates(store.certainly) @ strides
    return bool(np.setdiff1d(carried[(carried >= 0) & (carried < math.prod(shape))], inside @ strides).size)


def _judge(overruns: list[_Overrun], consequences: Consequences) -> None:
    """Refuses the overruns of one buffer that have no well-defined answer, and remarks on the others."""
    stores = [each for each in overruns if each.op.name != "tile.load"]
    written = set().union(*(store.elements() for store in stores)) if len(stores) < len(overruns) else set()
    for each in overruns:
        is_load = each.op.name == "tile.load"
        if np.any(each.certainly):
            if is_load and written & each.elements():
                problem = "what was stored there is read back"
            elif is_load and consequences.reach_tensor(each.op.result, each.points, each.certainly):
                problem = "the value is used"
            else:
                problem = "" if is_load or not _is_mistake(each) else "the store would be lost"
            if problem:
                advice = "make the buffer larger, shorten the loop, or put the access under a condition"
                raise PassError(each.op, f"{each.describe()}, and {problem}; {advice}")
        remark(each.op, f"{each.describe()}, so {'the load gives zero' if is_load else 'the store is dropped'} there")


def _is_masked_later(load: Op, axes: list[int]) -> bool:
    """Whether the program tests the index of a load only after making it."""
    sources = set().union(*(leaves(load.indices[axis]) for axis in axes))
    waiting, seen = [load.result], set[Op]()
    while waiting:
        for op in (op for op in users(waiting.pop()) if op not in seen):
            seen.add(op)
            tests = [op.condition] if op.name == "arith.select" else []
            tests += [each for outer, _ in nesting(op, load.operation.block) for each in controls_of(outer)]
            if any(sources <= leaves(test) for test in tests):
                return True
            waiting += op.results if is_pure(op) else ()
    return False


def _guard(op: Op, axes: list[int]) -> None:
    with ir.InsertionPoint(op), op.location:
        indices, shape = list(op.indices), buffer_type(op.buffer).shape
        inside = s.all_of(s.compare("ult", indices[axis], shape[axis]) for axis in axes)
        branch = scf.IfOp(inside, [result.type for result in op.results], has_else=bool(len(op.results)))
        for result, guarded in zip(op.results, branch.results):
            result.replace_all_uses_with(guarded)
            with ir.InsertionPoint(branch.else_block):
                scf.YieldOp([s.constant(0, result.type)])
        op.move_before(scf.YieldOp(list(op.results), ip=ir.InsertionPoint(branch.then_block)))


def _shorten(loop: Op, guarded: Container[Op]) -> None:
    """Drops the last iterations of a parallel loop, if all that they do is dropped. Its fragments can then stay put."""
    effects = [op for op in walk(loop) if op != loop and not is_pure(op) and not op.name.startswith("scf.")]
    stores = [op for op in effects if op.name != "tile.load" or "order" in op.attributes]
    if not stores or "loop_layout" in loop.attributes or any(op.name != "tile.store" for op in stores):
        return
    if all(op in guarded for op in stores) and "coalesced_width" not in loop.attributes:
        limits = [dict(zip(op.indices, buffer_type(op.buffer).shape)) for op in stores]
        extents = zip(body_of(loop).arguments, loop.extents)
        needed = [min(extent, max(each.get(index, extent) for each in limits)) for index, extent in extents]
        loop.attributes["extents"] = ir.DenseI64ArrayAttr.get(needed)


def _overruns_of(ops: Sequence[Op], integers: Integers) -> list[_Overrun]:
    found = [_overrun(op, op.buffer, list(op.indices), [1] * len(op.indices), integers) for op in ops]
    return [each for each in found if each is not None]


@kernel_pass("tile-confine-tiles")
def confine_tiles(kernel: Op, target: Target) -> None:
    """Refuses or guards the accesses that leave a shared tile, a fragment or a local buffer."""
    integers, accesses = Integers(), accesses_in(kernel, "shared", "fragment", "local")
    for op, buffer, starts, extents in _other_boxes(kernel, accesses):
        sizes = zip(starts, extents, buffer_type(buffer).shape)
        if all(integers.bounds(start).within(0, size - extent + 1) for start, extent, size in sizes):
            continue
        if (found := _overrun(op, buffer, starts, extents, integers)) is not None and np.any(found.certainly):
            box = "" if math.prod(extents) == 1 else f"part of the {tuple(extents)} tile at "
            raise PassError(op, f"{box}{found.describe()}; make the buffer larger, or shorten the loop")
    guards, overruns = dict[Op, list[int]](), []
    for root, uses in by_root([access for access in accesses if access.op.name in ELEMENT_OPS]).items():
        doubts = {use.op: axes for use in uses if (axes := _doubtful_axes(use.op, integers))}
        certain = _overruns_of(list(doubts), integers)
        loads, stores = ([each for each in certain if (each.op.name == "tile.load") == kind] for kind in (True, False))
        if loads and stores and _grow(root, stores, loads):
            doubts = {op: axes for op in doubts if (axes := _doubtful_axes(op, integers))}
            certain = _overruns_of(list(doubts), integers)
        overruns += [certain] if certain else []
        for op, axes in doubts.items():
            is_kept_in = uses[0].scope != "shared" and is_enabled(kernel, "bounds_guards")
            if (
                is_kept_in
                or any(each.op == op for each in certain)
                or (op.name == "tile.load" and _is_masked_later(op, axes))
            ):
                guards[op] = axes
    for each_buffer in overruns:
        _judge(each_buffer, Consequences(kernel, integers))
    for loop in {loop for op in guards if (loop := enclosing(op, "tile.parallel")) is not None}:
        _shorten(loop, guards)
    integers = Integers()
    for op, axes in guards.items():
        shape = buffer_type(op.buffer).shape
        guards[op] = [axis for axis in axes if not integers.bounds(op.indices[axis]).within(0, shape[axis])]
    for op, axes in guards.items():
        if axes:
            _guard(op, axes)
