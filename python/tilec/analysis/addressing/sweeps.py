"""The cache lines that a load from a tensor sweeps over a block's threads and iterations, and a sample with them all.

They are found by evaluating the load's indices, so any arithmetic will do. What the compiler cannot know gets a likely
value, so the result is an estimate.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tilec._mlir import ir
from tilec.analysis.evaluation import evaluate, leaves
from tilec.analysis.uniformity import controls_of
from tilec.ir.scalars import Int, known
from tilec.ir.structure import Op, ancestors, body_of, current_threads, enclosing, home_of, is_inside, statement_in
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of, scope_of
from tilec.layout.digits import Table

LINE_BYTES = 128
# The key of the axis of threads. Any other is the index of a loop.
THREAD = "thread"
_LIKELY_SIZE = 4096
_NOT_READ = -1
_LEAST_SHARE = 0.95
_SPANNED = ("scf.for", "scf.if", "tile.parallel", "tile.threads")


def likely(value: Int, given: dict[ir.Value, Table]) -> Table:
    """`value`, if what is not `given` is 0 within a kernel, and a large size outside."""
    if isinstance(value := known(value), int):
        return np.array(value)
    unknown = (leaf for leaf in leaves(value) if leaf not in given)
    guesses = {leaf: np.array(0 if enclosing(home_of(leaf), "tile.kernel") else _LIKELY_SIZE) for leaf in unknown}
    return evaluate(value, given | guesses)


def _conjuncts(condition: ir.Value) -> Iterator[ir.Value]:
    if (op := home_of(condition)).name == "arith.andi":
        yield from (each for operand in op.operands for each in _conjuncts(operand))
    else:
        yield condition


def _distinct(lines: Table) -> Table:
    found = np.unique(lines)
    return found[found != _NOT_READ]


def _grid_axes(value: ir.Value) -> set[int]:
    """Those along which a source may vary."""
    if (op := home_of(value)).name == "tile.block_id":
        return {op.axis.value}
    if op.name == "tile.load" and scope_of(op.buffer) == "global":
        return {axis for index in op.indices for leaf in leaves(index) for axis in _grid_axes(leaf)}
    return {0, 1, 2} if enclosing(op, "tile.kernel") else set()


@dataclass(frozen=True, eq=False)
class Sweep:
    """A load, over the ops round it in `nest`, outermost first. `block` is the one that is evaluated."""

    load: Op
    block: tuple[int, ...]
    # The values of each axis that are in the sample. A serial loop's are the numbers of its trips.
    axes: dict[Hashable, range]
    nest: tuple[Op, ...] = ()

    @staticmethod
    def of(load: Op, block: Sequence[int]) -> Sweep:
        axes = dict[Hashable, range]()
        for loop in (each for each in ancestors(load) if each.name == "tile.parallel"):
            axes |= reversed(list(zip(body_of(loop).arguments, map(range, loop.extents))))
        return Sweep(load, tuple(block), axes | {THREAD: current_threads(load)})

    def within(self, outer: Op, trips: int = 1) -> Sweep:
        """Over the next op round it too."""
        axes = {outer.induction_variable: range(trips)} if outer.name == "scf.for" else {}
        return replace(self, axes=self.axes | axes, nest=(outer, *self.nest))

    def may_span(self, outer: Op) -> bool:
        """Whether all that the load needs is known ahead of the next op round it."""
        if outer.name not in _SPANNED:
            return False
        wider = self.within(outer)
        # Which thread runs an iteration is not the sample's to choose.
        if wider.named("tile.thread_id") and enclosing(self.load, "tile.parallel") in wider.nest:
            return False
        return not any(is_inside(home_of(value), outer) for value in wider.inputs)

    @property
    def top(self) -> Op:
        return self.nest[0] if self.nest else self.load

    @cached_property
    def tensor(self) -> Op:
        return root_of(self.load.buffer)

    def holds_in(self, branch: Op) -> bool:
        """Whether the load is on the side of `branch` where its condition is true."""
        return statement_in(body_of(branch), self.load) is not None

    @cached_property
    def sources(self) -> set[ir.Value]:
        """The values from which arithmetic tells what is read, and whether it is."""
        controls = (value for op in self.nest for value in controls_of(op)[:3])
        values = [*self.load.indices, *self.tensor.operands, *controls, self.load.mask]
        return {leaf for value in values if value is not None for leaf in leaves(value)}

    def named(self, name: str) -> list[ir.Value]:
        return [value for value in self.sources if home_of(value).name == name]

    @cached_property
    def inputs(self) -> list[ir.Value]:
        """The `sources` that the kernel must have worked out before, such as an offset that it loads."""
        given = {*self.axes, *self.named("tile.thread_id"), *self.named("tile.block_id")}
        return [value for value in self.sources - given if enclosing(home_of(value), "tile.kernel")]

    @cached_property
    def grid_axes(self) -> set[int]:
        """Blocks that differ only along other axes read the same lines."""
        return {axis for value in (*self.named("tile.block_id"), *self.inputs) for axis in _grid_axes(value)}

    def _lines(self, positions: dict[Hashable, Table], block: Sequence[Table]) -> Table:
        given = {key: each for key, each in positions.items() if isinstance(key, ir.Value)}
        given |= dict.fromkeys(self.named("tile.thread_id"), positions[THREAD])
        on_axes, conditions = set(given), [(self.load.mask, True)] * (self.load.mask is not None)
        given |= {value: block[home_of(value).axis.value] for value in self.named("tile.block_id")}
        for op in self.nest:
            if op.name == "scf.for":
                trips = given[op.induction_variable]
                given[op.induction_variable] = likely(op.lowerBound, given) + trips * likely(op.step, given)
            elif op.name == "scf.if":
                conditions.append((op.condition, self.holds_in(op)))
        is_read, offset = np.array(True), np.array(0)
        for condition, holds in conditions:
            # Any other may hold in some block or call.
            for part in (each for each in (_conjuncts(condition) if holds else [condition]) if leaves(each) <= on_axes):
                is_read = is_read & (likely(part, given) == holds)
        for value, size, stride in zip(self.load.indices, self.tensor.sizes, self.tensor.strides):
            index = likely(value, given)
            is_read = is_read & (index >= 0) & (index < likely(size, given))
            offset = offset + index * likely(stride, given)
        return np.where(is_read, offset * buffer_type(self.load.buffer).bits // 8 // LINE_BYTES, _NOT_READ)

    @cached_property
    def _table(self) -> Table:
        """A line for each position, with one dimension for each axis. One that makes no difference has size 1."""
        mesh = np.meshgrid(*map(np.array, self.axes.values()), indexing="ij", sparse=True)
        lines = self._lines(dict(zip(self.axes, mesh)), list(map(np.array, self.block)))
        return lines if lines.ndim else lines.reshape([1] * len(mesh))

    @cached_property
    def lines(self) -> Table:
        return _distinct(self._table)

    @property
    def points(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def trips(self, loop: Op) -> int:
        return len(self.axes[loop.induction_variable])

    def thinned(self) -> Sweep:
        """With the widest steps along its axes that still reach nearly all the lines."""
        table, axes = self._table, dict(self.axes)
        for dim, key in enumerate(axes):
            axes[key] = axes[key][: table.shape[dim]]
            while table.shape[dim] > 1:
                half = table[(slice(None),) * dim + (slice(None, None, 2),)]
                if len(_distinct(half)) < _LEAST_SHARE * len(self.lines):
                    break
                table, axes[key] = half, axes[key][::2]
        return replace(self, axes=axes)

    def first_lines(self, blocks: Sequence[Table]) -> Table:
        """The distinct lines that one position has in some blocks."""
        place = np.unravel_index(np.argmax(self._table != _NOT_READ), self._table.shape)
        positions = {key: np.array(axis[at]) for (key, axis), at in zip(self.axes.items(), place)}
        return _distinct(self._lines(positions, blocks))


def without_repeats(sweeps: Iterable[Sweep]) -> list[Sweep]:
    """Those that sample their lines well, less those whose lines mostly belong to earlier ones."""
    chosen, seen = [], dict[Hashable, Table]()
    for sweep in sweeps:
        before = seen.get(key := (sweep.tensor, frozenset(sweep.inputs)), np.zeros(0, np.int64))
        if 2 * len(np.setdiff1d(sweep.lines, before)) > len(sweep.lines) and sweep.points <= 4 * len(sweep.lines) + 32:
            seen[key] = np.union1d(before, sweep.lines)
            chosen.append(sweep)
    return chosen
