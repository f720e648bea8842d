"""Finds a read of a fragment or a local buffer that may come before any write of its element.

Each access happens at a time, which counts through the trips of the loops round it. A read is safe if, within one run
of some block or loop round it, a write of its element is sure to have an earlier time.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.analysis.effects import ELEMENT_OPS, Access
from tilec.analysis.equality import are_equal, precedes
from tilec.analysis.integers import Integers
from tilec.ir.scalars import known
from tilec.ir.structure import (
    Op,
    blocks_of,
    body_of,
    current_threads,
    holder_of,
    home_of,
    is_inside,
    kernel_of,
    statement_in,
)
from tilec.ir.types import buffer_type
from tilec.ir.windows import window_of
from tilec.layout.digits import HOLE, Table

from .iterations import ALWAYS, Iterations, Truth, fit, nesting

_LOOPS = ("scf.for", "tile.parallel")
_LARGEST_TABLE = 1 << 21
_Side = tuple[ir.Value, bool]


class _Write(NamedTuple):
    """`place` is the op of `access`, or a branch both of whose sides write `elements`, or else the access's element."""

    place: Op
    access: Access
    elements: Table | None = None


class _Scope(NamedTuple):
    """One run of `block` or, with `loop`, of the loop whose body it is."""

    block: ir.Block
    loop: Op | None = None

    def loops_round(self, op: Op) -> list[Op]:
        inner = [outer for outer, _ in nesting(op, self.block) if outer.name in _LOOPS]
        return inner if self.loop is None else [*inner, self.loop]


def names_same_element(a: Access, b: Access) -> bool:
    are_elements = a.op.name in ELEMENT_OPS and b.op.name in ELEMENT_OPS and a.buffer == b.buffer
    return are_elements and all(map(are_equal, a.op.indices, b.op.indices))


def _sides_round(op: Op) -> set[_Side]:
    return {(outer.condition, block == blocks_of(outer)[0]) for outer, block in nesting(op) if outer.name == "scf.if"}


def _earliest(times: Any, elements: Table) -> Any:
    """The least of `times` along the axes on which `elements` do not change."""
    shape = (1,) * (np.ndim(times) - elements.ndim) + elements.shape
    return np.min(times, tuple(-n for n in range(1, np.ndim(times) + 1) if shape[-n] == 1), keepdims=True)


class _History:
    def __init__(self, accesses: list[Access], integers: Integers, loops_run: bool) -> None:
        self.integers, self.loops_run, self.is_local = integers, loops_run, accesses[0].scope == "local"
        # Views may differ in width, so the narrowest element is the unit.
        self.unit, type_ = min(buffer_type(a.buffer).bits for a in accesses), buffer_type(accesses[0].root.result)
        self.size = type_.size * type_.bits // self.unit
        self._ends: dict[Op, float] = {}
        self._periods: dict[Op, float] = {}
        self._firsts: dict[Hashable, Table] = {}
        self._keep_time(accesses)
        self.writes = [_Write(access.op, access) for access in accesses if access.writes]
        self._sides = set().union(*(_sides_round(write.place) for write in self.writes))
        branches = [outer for write in self.writes for outer, _ in nesting(write.place) if outer.name == "scf.if"]
        for branch in sorted(dict.fromkeys(branches), key=lambda op: -len(list(nesting(op)))):
            self._join(branch)

    def _keep_time(self, accesses: list[Access]) -> None:
        """Finds when each op ends in the first trip of the loops round it, and how long a trip of each loop takes."""
        clock, starts, counter = 0.0, dict[Op, float](), Iterations(self.integers, lambda _: False)
        for op in [*dict.fromkeys(access.op for access in accesses), None]:
            around = [] if op is None else [outer for outer, _ in nesting(op)]
            for ended in [outer for outer in reversed(starts) if outer not in around]:
                start = starts.pop(ended)
                if ended.name in _LOOPS:
                    trips = (
                        ended.extents if ended.name == "tile.parallel" else [len(counter.indices_of(ended) or range(2))]
                    )
                    self._periods[ended] = clock - start
                    clock = start + (clock - start) * math.prod(trips)
                self._ends[ended] = clock
            starts |= {outer: clock for outer in reversed(around) if outer not in starts}
            self._ends[op] = clock = clock + 1

    def _times(self, op: Op, scope: _Scope, points: Iterations, happens: Any, elements: Table) -> Any:
        """When `op` first touches each of `elements`: infinity if it never does, and None if that is too much work."""
        terms: list[Any] = [np.where(happens, self._ends[op], np.inf)]
        for loop in scope.loops_round(op):
            period = self._periods[loop]
            if loop.name == "scf.for":
                terms.append(period * points.axes.get(loop, 0))
            else:
                extents = list(loop.extents)
                for dim, index in enumerate(body_of(loop).arguments):
                    terms.append(period * math.prod(extents[dim + 1 :]) * points.axes.get(index, 0))
        times = _earliest(sum(terms), elements) if fit(*terms) else None
        return times if times is not None and fit(times, elements) else None

    def _elements(self, access: Access, points: Iterations, surely: bool) -> Table | None:
        """The units that an access surely or possibly touches, with holes for what lies outside the buffer."""
        window, is_element = window_of(access.buffer), access.op.name in ELEMENT_OPS
        starts = list(access.op.indices) if is_element else window.origin
        ratio = window.type.bits // self.unit
        flat, inside = np.array(0), np.array(True)
        for dim, (start, size) in enumerate(zip(starts, window.type.shape)):
            extent, first = 1 if is_element else window.shape[dim], points.value(start)
            if first is None and surely:
                return None
            if window.limits:
                least, most, _ = self.integers.bounds(window.limits[dim])
                extent = max(min(extent, least if surely else most), 0)
            first, extent = (np.array(0), size) if first is None else (first, extent)
            place = first if extent == 1 else first + points.axis(("window", dim), np.arange(extent))
            if not extent or not fit(flat, place, np.empty((ratio,) + (1,) * len(points.axes))):
                return None if surely or extent else np.array(HOLE)
            flat, inside = flat * size + place, inside & (place >= 0) & (place < size)
        return np.where(inside, flat * ratio + (points.axis("part", np.arange(ratio)) if ratio > 1 else 0), HOLE)

    def _runs(self, write: _Write, scope: _Scope, points: Iterations, sides: set[_Side], threads: range) -> Any:
        """Where a write is sure to happen, for a reader on `threads` that lies on these `sides` of some branches."""
        runs = points.truth(getattr(write.place, "mask", None))
        for outer, block in nesting(write.place, scope.block):
            if outer.name == "scf.if" and (outer.condition, block == blocks_of(outer)[0]) in sides:
                home = home_of(outer.condition)
                if not any(is_inside(home, loop) for loop in scope.loops_round(outer)):
                    continue
            if outer.name == "tile.threads":
                if self.is_local and not outer.first.value <= threads.start <= threads.stop <= outer.end.value:
                    return np.False_
                continue
            if self.is_local and outer.name == "tile.parallel":
                return np.False_
            enters = points.enters(outer, block)
            if self.loops_run and outer.name == "scf.for" and not np.all(enters.surely):
                enters = enters | Truth(points.trip(outer) == 0, np.True_)
            runs &= enters
        if (thread := points.axes.get("thread")) is not None:
            own = current_threads(write.place)
            runs &= Truth((own.start <= thread) & (thread < own.stop), np.True_)
        if scope.loop is not None and scope.loop in points.axes and not points.indices_of(scope.loop):
            runs &= Truth(points.trip(scope.loop) == 0, np.True_)
        return runs.surely

    def _points_of(self, write: _Write, scope: _Scope) -> Iterations:
        loops = scope.loops_round(write.place)
        any_thread = self.is_local or all(outer.name != "tile.parallel" for outer, _ in nesting(write.place))
        return Iterations(self.integers, lambda op: op in loops or (any_thread and op.name == "tile.thread_id"))

    def _first_writes(self, scope: _Scope, sides: set[_Side], threads: range) -> Table:
        """For each unit, the time by which it is sure to be written. The last entry serves holes."""
        first = np.full(self.size + 1, np.inf)
        for write in self.writes:
            if statement_in(scope.block, write.place) is None:
                continue
            points = self._points_of(write, scope)
            if write.elements is not None:
                elements: Table | None = points.axis("both sides", write.elements)
            else:
                elements = self._elements(write.access, points, surely=True)
            if elements is None:
                continue
            runs = self._runs(write, scope, points, sides, threads)
            # Each thread has a row, if it has its own buffer and may write other elements than the rest.
            thread = points.axes.get("thread") if self.is_local else None
            rows = np.array(0) if thread is None else thread
            if not fit(rows, elements) or rows.size * self.size > _LARGEST_TABLE:
                continue
            places = rows * len(first) + elements % len(first)
            if (times := self._times(write.place, scope, points, runs, places)) is not None:
                own = np.full((rows.size, len(first)), np.inf)
                np.minimum.at(own.reshape(-1), *(each.ravel() for each in np.broadcast_arrays(places, times)))
                first = np.minimum(first, (own if thread is None else own[threads.start : threads.stop]).max(axis=0))
        first[HOLE] = -np.inf
        return first

    def _join(self, branch: Op) -> None:
        """Adds what both sides of a branch write, as writes of the branch itself."""
        blocks = blocks_of(branch)
        inside = [[each for each in self.writes if statement_in(block, each.place) is not None] for block in blocks]
        if len(blocks) < 2 or not all(inside):
            return
        a, b = (self._first_writes(_Scope(block), set(), current_threads(branch))[:-1] < np.inf for block in blocks)
        if (a & b).any():
            self.writes.append(_Write(branch, inside[0][0].access, np.flatnonzero(a & b)))
        then, otherwise = (
            [each for each in writes if each.place.operation.block == block and self._is_plain(each)]
            for writes, block in zip(inside, blocks)
        )
        for write in then:
            if any(names_same_element(write.access, other.access) for other in otherwise):
                self.writes.append(_Write(branch, write.access))

    def _is_plain(self, write: _Write) -> bool:
        return write.elements is None and getattr(write.access.op, "mask", None) is None

    def is_safe(self, read: Access) -> bool:
        op = read.op
        for write in self.writes:
            if self._is_plain(write) and names_same_element(write.access, read) and precedes(write.place, op):
                return True
        points = Iterations(self.integers, lambda each: each.name != "tile.block_id")
        if (elements := self._elements(read, points, surely=False)) is None:
            elements = points.axis("any", np.arange(self.size))
        needed = ALWAYS
        if op.name == "tile.gemm" and op.clear is not None and read.writes:
            needed = ~points.truth(op.clear)
        happens = (needed & points.reaches(op)).possibly
        if not np.any(happens):
            return True
        scopes = [_Scope(body_of(kernel_of(op)))]
        for outer, block in reversed(list(nesting(op))):
            is_loop = outer.name == "scf.for" or (outer.name == "tile.parallel" and not self.is_local)
            scopes += [_Scope(block, outer)] * is_loop + [_Scope(block)]
        sides, threads, exposed = _sides_round(op) & self._sides, current_threads(op), np.True_
        for scope in scopes:
            if (key := (scope, frozenset(sides), threads)) not in self._firsts:
                self._firsts[key] = self._first_writes(scope, sides, threads)
            if (times := self._times(op, scope, points, happens, elements)) is None:
                times = self._ends[op]
            exposed = exposed & (self._firsts[key][elements] >= times) & (times < np.inf)
            if not exposed.any():
                return True
        return False


def _reads(access: Access) -> bool:
    """A reduction's combiner does not take in the old result."""
    return access.reads and not (access.writes and access.op.name == "tile.reduce")


def _writes_all(access: Access) -> bool:
    op = access.op
    if op.name == "tile.store":
        is_variable = buffer_type(access.buffer).size == 1 and all(known(index) == 0 for index in op.indices)
        return is_variable and op.mask is None
    return op.name not in ELEMENT_OPS and access.writes and not _reads(access) and window_of(access.buffer).is_whole


def _loop_writing_all(access: Access) -> Op | None:
    """The parallel loop in which a store gives each element of a fragment a value, at the loop's own indices."""
    op, loop = access.op, holder_of(access.op)
    if op.name != "tile.store" or access.scope != "fragment" or loop.name != "tile.parallel" or op.mask is not None:
        return None
    is_whole = access.buffer == access.root.result and tuple(loop.extents) == buffer_type(access.buffer).shape
    return loop if is_whole and list(op.indices) == list(body_of(loop).arguments) else None


def first_unwritten_read(accesses: list[Access], integers: Integers, loops_run: bool = False) -> Access | None:
    """`accesses` are all those of one buffer. With `loops_run`, every serial loop is taken to make a trip."""
    whole = [access.op for access in accesses if _writes_all(access)]
    whole += [loop for loop in map(_loop_writing_all, accesses) if loop is not None]
    reads = [access for access in accesses if _reads(access) and not any(precedes(op, access.op) for op in whole)]
    if not reads:
        return None
    history = _History(accesses, integers, loops_run)
    return next((read for read in reads if not history.is_safe(read)), None)
