"""Builds the sum of a split tile's parts, through a workspace and always in the order of K.

Each part leaves its sums and counts itself. Then either the last to come adds all up, or the parts wait for one another
and each adds up a strip of rows. A part waits only if all the others have started, so it keeps none from a place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import scf, tile
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import enum_attr
from tilec.ir.structure import Op
from tilec.ir.types import BufferType, buffer_type, parse_type

from .strips import Strips

# A tile's counter has a byte for the parts that have arrived, that left without waiting, started, and ended their wait.
_ARRIVED, _LEFT, _STARTED, _WOKEN = 0, 8, 16, 24
MOST_WAITING = 127


def _workspace(label: str, shape: Sequence[int], element: str, zeroed: bool = False) -> ir.Value:
    type_ = BufferType(tuple(shape), element, "global")
    address = tile.workspace(ir.Type.parse("!tile.ptr"), type_.size * type_.bits // 8, zeroed=zeroed)
    strides = [math.prod(type_.shape[dim + 1 :]) for dim in range(len(shape))]
    return tile.tensor(type_.to_ir(), label, address, [*map(s.constant, type_.shape)], [*map(s.constant, strides)], [])


def _place(at: Sequence[s.Int], shape: Sequence[int], is_transposed: bool) -> s.Int:
    """A warp holds squares of 8 x 8 sums, so each of those lies in one piece."""
    if len(shape) != 2 or shape[0] % 8 or shape[1] % 8:
        return s.linearize(at, shape)
    at, shape = (at[::-1], shape[::-1]) if is_transposed else (at, shape)
    squares = [s.div(index, 8) for index in at] + [s.rem(index, 8) for index in at]
    return s.linearize(squares, [shape[0] // 8, shape[1] // 8, 8, 8])


def _field(word: s.Int, shift: int) -> s.Int:
    return s.bit_and(s.shift_right(word, shift), 255)


class PartialSums:
    """Those of part `part` of `count`, in the `own`-th of `tiles`. A thread's run down columns if `is_transposed`."""

    def __init__(
        self, kernel: Op, sums: list[Op], own: s.Int, tiles: int, part: s.Int, count: int, is_transposed: bool
    ) -> None:
        self.kernel, self.own, self.part, self.count, self.is_transposed = kernel, own, part, count, is_transposed
        self.types = {root: buffer_type(root.result) for root in sums}
        # The first word is the counter of tiles.
        self.counters, self.entry = _workspace("part counters", [1 + tiles], "i32", True), [s.value_of(s.add(own, 1))]
        shape = [tiles, count, sum(type_.size for type_ in self.types.values())]
        self.partial = {each.element: _workspace("partial sums", shape, each.element) for each in self.types.values()}
        self.seen = control.allocate(kernel, "parts arrived", BufferType((2,), "i32", "shared"))

    def _slot(self, root: Op, part: s.Int, at: Sequence[s.Int]) -> tuple[ir.Value, list[s.Int]]:
        earlier, type_ = list(self.types)[: list(self.types).index(root)], self.types[root]
        flat = s.add(_place(at, type_.shape, self.is_transposed), sum(self.types[each].size for each in earlier))
        return self.partial[type_.element], [self.own, part, flat]

    def _leave(self) -> None:
        for root, type_ in self.types.items():
            with control.parallel(type_.shape) as at:
                control.store(control.load(root.result, at), *self._slot(root, self.part, at))

    def _add(self, part: s.Int, totals: dict[Op, ir.Value], first: s.Int = 0) -> None:
        for root, total in totals.items():
            type_, rows = buffer_type(total), self.types[root].shape[0]
            with control.parallel(type_.shape) as at:
                row = s.add(at[0], first)
                row = s.minimum(row, rows - 1) if rows % type_.shape[0] else row
                value = control.load(*self._slot(root, part, [row, *at[1:]]))
                control.store(s.combine("add", type_.element, control.load(total, at), value), total, at)

    def _add_all(self, totals: dict[Op, ir.Value], first: s.Int, unroll: bool | int) -> None:
        for total in totals.values():
            tile.FillOp(s.constant(0, buffer_type(total).element), total)
        with control.loop(0, self.count, unroll=unroll) as part:
            self._add(part, totals, first)

    def _update(self, combiner: str, value: s.Int, order: str | None = None) -> ir.Value:
        how, word = enum_attr("combiner", combiner), parse_type("i32")
        ordering = enum_attr("order", order) if order else None
        return tile.atomic(word, how, s.value_of(value), self.counters, self.entry, order=ordering)

    def _read(self, order: str) -> ir.Value:
        # With a reach of its own, an acquiring load has no fence after it.
        options = {"order": enum_attr("order", order), "reach": ir.StringAttr.get("device")}
        return control.load(self.counters, self.entry, **options)

    def add_by_last(self, is_part: s.Int, peeks: bool) -> ir.Value:
        """Gives whether this block has the tile's sums. One that `peeks` and is last has nothing to leave."""
        has_sums = control.allocate(self.kernel, "has sums", BufferType((1,), "i1", "local"))
        totals = {root: root.result for root in self.types}

        def is_last() -> s.Int:
            return s.compare("eq", control.load(self.seen, [0]), self.count - 1)

        control.store(s.constant(1, "i1"), has_sums, [0])
        with control.when(is_part):
            if peeks:
                with control.parallel([1]):
                    control.store(self._read("acquire"), self.seen, [0])
            with control.when(s.xor(is_last(), 1) if peeks else None):
                self._leave()
                with control.parallel([1]):
                    control.store(self._update("add", 1, "acq_rel"), self.seen, [0])
            control.store(has_all := is_last(), has_sums, [0])
            with control.when(has_all):
                with control.parallel([1]):
                    self._update("exchange", 0)
                if self.count == 2:
                    # A sum of two terms has no order.
                    self._add(s.sub(1, self.part), totals)
                else:
                    self._add_all(totals, 0, unroll=1)
        return control.load(has_sums, [0])

    def start(self) -> None:
        with control.parallel([1]):
            self._update("add", 1 << _STARTED)

    def _all_arrived(self) -> ir.Value:
        loop = scf.WhileOp([parse_type("i32")], [])
        with ir.InsertionPoint(loop.before.blocks.append()):
            word = self._read("acquire")
            scf.ConditionOp(s.compare("ne", _field(word, _ARRIVED), self.count), [word])
        with ir.InsertionPoint(loop.after.blocks.append(word.type)):
            scf.YieldOp([])
        return loop.result

    def add_together(self, strips: Strips, height: int) -> None:
        """Runs the epilogue too. The last part to start is sure to wait, so some block takes every strip."""
        self._leave()
        with control.parallel([1]):
            waits = s.compare("eq", _field(self._read("relaxed"), _STARTED), self.count)
            earlier = self._update("add", s.select(waits, 1 << _ARRIVED, 1 << _ARRIVED | 1 << _LEFT), "release")
            control.store(s.constant(0), self.seen, [1])
            with control.when(waits):
                control.store(s.value_of(s.sub(_field(earlier, _ARRIVED), _field(earlier, _LEFT))), self.seen, [0])
                control.store(s.value_of(s.sub(self.count, _field(self._all_arrived(), _LEFT))), self.seen, [1])
        waiting, held = control.load(self.seen, [1]), strips.allocate(self.kernel, height)
        with control.when(s.compare("sgt", waiting, 0)):
            count = math.ceil(strips.shape[0] / height)
            with control.loop(control.load(self.seen, [0]), count, waiting, unroll=1) as number:
                # The limits change nothing, but let bounds checks be proved away.
                first = s.mul(s.minimum(s.maximum(number, 0), count - 1), height)
                self._add_all({root: held[root] for root in self.types if root in held}, first, unroll=True)
                strips.build(held, first, height)
            with control.parallel([1]):
                woken = _field(self._update("add", 1 << _WOKEN), _WOKEN)
                with control.when(s.compare("eq", woken, s.sub(waiting, 1))):
                    self._update("exchange", 0)
