"""How a block's loads and trip counts depend on its place in the grid, whether the grid is static or not."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np

from tilec._mlir import ir
from tilec.analysis.effects import storage_of
from tilec.analysis.evaluation import can_apply, evaluate
from tilec.analysis.integers import Integers
from tilec.analysis.linear import ZERO, LinearForms
from tilec.analysis.regions import may_come_before
from tilec.analysis.uniformity import controls_of
from tilec.ir.scalars import known
from tilec.ir.structure import Op, ancestors, definer, enclosing, home_of, walk
from tilec.ir.windows import root_of

from .graph import Declined, Graph
from .slices import Slices

_LARGEST_TABLE = 1 << 20


class TileDependence:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.kernel = graph, graph.kernel
        self.extents = [known(extent) for extent in graph.kernel.grid]
        self._slices = Slices(graph.kernel)
        self._axes: dict[ir.Value, frozenset[int] | None] = {}
        self._needed: dict[tuple[ir.Value, ...], set[Op] | None] = {}

    def controls_round(self, ops: Iterable[Op]) -> list[ir.Value]:
        """The values that decide whether, and how often, `ops` run."""
        return list(dict.fromkeys(value for op in ops for outer in ancestors(op) for value in controls_of(outer)))

    def _sources(self, values: Iterable[ir.Value]) -> set[Op] | None:
        """The ops on which `values` depend. None if those read what the kernel computes."""
        if (key := tuple(values)) not in self._needed:
            try:
                needed = self._slices.needed_for(key)
                is_steady = not any(read.storage in self.graph.written for read in self._slices.reads_in(needed))
            except Declined:
                is_steady = False
            self._needed[key] = needed if is_steady else None
        return self._needed[key]

    def varies_along(self, values: Iterable[ir.Value]) -> set[int]:
        """The axes of more than one tile along which some of `values` may change."""
        needed, long = self._sources(values), {axis for axis, n in enumerate(self.extents) if not _is_one(n)}
        return long if needed is None else long & {op.axis.value for op in needed if op.name == "tile.block_id"}

    def counting_loops(self, loop: Op) -> list[Op]:
        """The loops that count the trips of `loop` into a variable. The longer they are, the more they should find."""
        count = home_of(loop.upperBound)
        accesses = self.graph.by_root[root_of(count.buffer)] if count.name == "tile.load" else []
        return [outer for each in accesses if each.writes and (outer := enclosing(each.op, "scf.for"))]

    def _static_axes(self, value: ir.Value) -> frozenset[int] | None:
        """The axes of which `value` is a function that can be tabulated, if it is one."""
        if value not in self._axes:
            op, found = definer(value), None
            if isinstance(known(value), int):
                found = frozenset[int]()
            elif op is not None and op.name == "tile.block_id":
                is_static = op.axis.value < len(self.extents) and isinstance(self.extents[op.axis.value], int)
                found = frozenset([op.axis.value]) if is_static else None
            elif op is not None and can_apply(op):
                parts = [part for part in map(self._static_axes, op.operands) if part is not None]
                found = frozenset[int]().union(*parts) if len(parts) == len(op.operands) else None
            self._axes[value] = found
        return self._axes[value]

    def agree_in_pairs(self, values: Iterable[ir.Value], axis: int, distance: int = 1) -> bool:
        """Whether, in each run of `2 * distance` tiles along `axis`, those `distance` apart agree on `values`.

        A shorter run at the end does not count.
        """
        values = list(values)
        if axis not in self.varies_along(values):
            return True
        if (needed := self._sources(values)) is None:
            return False
        # What the tile's index reaches by arithmetic alone, and the ops that take those values any further.
        takers = [op for op in needed if len(op.results) != 1 or self._static_axes(op.result) is None]
        if not isinstance(self.extents[axis], int):
            indices = {op.result for op in needed if op.name == "tile.block_id" and op.axis.value == axis}
            readers = [op for op in takers if not indices.isdisjoint(op.operands)]
            return indices.isdisjoint(values) and all(_divides_by_multiple(op, 2 * distance) for op in readers)
        reached = {*values, *(operand for op in takers for operand in op.operands)}
        return all(self._agrees(value, axis, distance) for value in reached if axis in (self._static_axes(value) or ()))

    @functools.cached_property
    def wait_for_earlier(self) -> bool:
        """Whether a tile may wait for the signal of an earlier one, so that tiles must start in order."""
        return any(storage_of(root_of(op.flags)) in self.graph.written for op in walk(self.kernel, "tile.wait"))

    def wait_alike(self, loads: list[Op], axis: int, distance: int, keeps_order: bool) -> bool:
        """Whether pairs of tiles can share `loads`: each then loads for the other, and may start before its turn."""
        is_moved = self.wait_for_earlier and not keeps_order
        waits = walk(self.kernel, "tile.wait")
        waits = [wait for wait in waits if is_moved or any(may_come_before(wait, load) for load in loads)]
        values = [*self.controls_round(waits), *(value for wait in waits for value in wait.operands)]
        return not waits or self.agree_in_pairs(values, axis, distance)

    @functools.cached_property
    def _block_ids(self) -> list[Op]:
        return walk(self.kernel, "tile.block_id")

    def _agrees(self, value: ir.Value, axis: int, distance: int) -> bool:
        axes = [axis, *((self._static_axes(value) or set()) - {axis})]
        shape = [int(self.extents[each]) for each in axes]
        shape[0] -= shape[0] % (2 * distance)
        if np.prod(shape) > _LARGEST_TABLE:
            return False
        grids = dict(zip(axes, np.ix_(*map(np.arange, shape))))
        table = evaluate(value, {op.result: grids[op.axis.value] for op in self._block_ids if op.axis.value in grids})
        return not np.diff(np.broadcast_to(table, shape).reshape(shape[0] // (2 * distance), 2, -1), axis=1).any()

    def trend(self, loops: Iterable[Op], axis: int) -> int | None:
        """1 if the trips of `loops` never fall along `axis`, -1 if they never rise, and 0 if they stay the same."""
        forms, total = LinearForms(), ZERO
        for loop in loops:
            total = total.plus(forms.of(loop.upperBound)).plus(forms.of(loop.lowerBound), -1)
        return _common(_scaled(self._slope(value, axis), factor) for value, factor in total.factors.items())

    def _slope(self, value: ir.Value, axis: int) -> int | None:
        if axis not in self.varies_along([value]):
            return 0
        op = home_of(value)
        name = op.name.removeprefix("arith.")
        if name == "tile.block_id":
            return 1 if op.axis.value == axis else 0
        if name in ("addi", "minsi", "maxsi", "extsi", "trunci"):
            return _common(self._slope(operand, axis) for operand in op.operands)
        if name == "subi":
            return _common([self._slope(op.lhs, axis), _scaled(self._slope(op.rhs, axis), -1)])
        if (
            name in ("muli", "floordivsi", "divsi", "divui", "shli", "shrsi", "shrui")
            and self._slope(op.rhs, axis) == 0
        ):
            factor = Integers().bounds(op.rhs)
            return (
                _scaled(self._slope(op.lhs, axis), 1 if factor.low >= 0 else -1)
                if factor.low * factor.high >= 0
                else None
            )
        # A condition that the axis does not reach leaves a slope to each side.
        if name == "select" and self._slope(op.condition, axis) == 0:
            return _common(self._slope(operand, axis) for operand in list(op.operands)[1:])
        return None


def _is_one(extent: int | ir.Value) -> bool:
    return isinstance(extent, int) and extent == 1


def _divides_by_multiple(op: Op, factor: int) -> bool:
    divides = op.name in ("arith.divui", "arith.divsi", "arith.floordivsi")
    return divides and isinstance(divisor := known(op.rhs), int) and divisor % factor == 0


def _scaled(slope: int | None, factor: int) -> int | None:
    return slope and (slope if factor > 0 else -slope)


def _common(slopes: Iterable[int | None]) -> int | None:
    found = set(slopes) - {0}
    return None if len(found) > 1 else next(iter(found), 0)
