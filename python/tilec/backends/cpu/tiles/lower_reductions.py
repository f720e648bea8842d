"""Replaces each `tile.reduce` by a parallel loop over the axes ahead of the reduced one.

A row is combined a few vectors at a time, and then across lanes. Along any other axis whole rows are combined.
Floats of fewer than 32 bits are combined in float32, since a long chain of sums would lose most of their terms.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile, vector
from tilec.backends.cpu.host import processor
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, kernel_of, walk
from tilec.ir.types import BufferType, bits_of, buffer_type, is_float, lanes_of
from tilec.ir.windows import window_of
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

from .loops import carrying, rolled

# Independent chains, which hide the latency of an addition.
_CHAINS = 4
_BEATS = {"max": arith.CmpFPredicate.OGT, "min": arith.CmpFPredicate.OLT}
# Fewer steps do not repay a test for NaN.
_FEWEST_TO_COMPARE = 3

_Combine = Callable[[ir.Value, ir.Value], ir.Value]


class _Reduction:
    """Sees the source as outer x length x inner, and the destination as outer x inner."""

    def __init__(self, op: Op) -> None:
        self.op, self.combiner = op, get_attr(op, "combiner")
        type_, axis = buffer_type(op.source), op.axis.value
        shape, self.element = type_.shape, type_.element
        self.outer, self.length, self.inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        self.wide = "f32" if is_float(self.element) and type_.bits < 32 else self.element
        self.source = _viewed(op.source, (self.outer, self.length, self.inner))
        self.destination = _viewed(op.destination, (self.outer, self.inner))

    def _load(self, *indices: s.Int, lanes: int = 1) -> ir.Value:
        return s.convert(control.load(self.source, indices, lanes), self.element, self.wide)

    def _store(self, total: ir.Value, *indices: s.Int) -> None:
        control.store(s.convert(total, self.wide, self.element), self.destination, indices)

    def _combine(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return s.combine(self.combiner, self.wide, a, b)

    def _fold(self, total: ir.Value, row: ir.Value, positions: range, combine: _Combine | None = None) -> ir.Value:
        def step(position: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
            return [(combine or self._combine)(totals[0], self._load(row, position, 0, lanes=positions.step))]

        return carrying(positions, [total], step)[0]

    def _vectors(self, row: ir.Value, stop: int, lanes: int) -> ir.Value:
        """On x86 a maximum that skips NaN takes three instructions, and only one if the total so far is a number."""
        first, positions = self._load(row, 0, 0, lanes=lanes), range(lanes, stop, lanes)
        if not is_float(self.wide) or self.combiner not in _BEATS or lanes == 1 or len(positions) < _FEWEST_TO_COMPARE:
            return self._fold(first, row, positions)

        def better(total: ir.Value, value: ir.Value) -> ir.Value:
            return arith.select(arith.cmpf(_BEATS[self.combiner], value, total), value, total)

        is_nan = arith.cmpf(arith.CmpFPredicate.UNO, first, first)
        has_nan = vector.reduction(is_nan.type.element_type, vector.CombiningKind.OR, is_nan)
        exact, quick = (functools.partial(self._fold, first, row, positions, each) for each in (None, better))
        return control.either(has_nan, exact, quick, first.type)

    def along_row(self, row: ir.Value) -> None:
        lanes = min(_CHAINS * processor().vector_bytes * 8 // bits_of(self.wide), 1 << self.length.bit_length() - 1)
        if bits_of(self.element) < 8 or self.element == "i1":
            lanes = 1
        whole = self.length - self.length % lanes
        total = self._vectors(row, whole, lanes)
        while (half := lanes_of(total) // 2) > 1:
            total = self._combine(*(vector.shuffle(total, total, list(range(n, n + half))) for n in (0, half)))
        if lanes > 1:
            total = self._combine(*(vector.extract(total, [], [lane]) for lane in (0, 1)))
        self._store(self._fold(total, row, range(whole, self.length)), row, 0)

    def across_rows(self, plane: ir.Value) -> None:
        label = f"{window_of(self.op.destination).label}.totals"
        totals = control.allocate(kernel_of(self.op), label, BufferType((self.inner,), self.wide, "fragment"))
        with rolled(0, self.inner) as i:
            control.store(self._load(plane, 0, i), totals, [i])
        with rolled(1, self.length) as row, rolled(0, self.inner) as i:
            control.store(self._combine(control.load(totals, [i]), self._load(plane, row, i)), totals, [i])
        with rolled(0, self.inner) as i:
            self._store(control.load(totals, [i]), plane, i)


def _viewed(buffer: ir.Value, shape: tuple[int, ...]) -> ir.Value:
    return tile.ViewOp(buffer_type(buffer)._replace(shape=shape).to_ir(), buffer).result


@kernel_pass("tile-cpu-reductions")
def lower_reductions(kernel: Op, target: Target) -> None:
    """Lowers reductions to loops over vectors."""
    for op in walk(kernel, "tile.reduce"):
        with ir.InsertionPoint(op), op.location:
            reduction = _Reduction(op)
            with control.parallel([reduction.outer]) as (index,):
                (reduction.along_row if reduction.inner == 1 else reduction.across_rows)(index)
        op.erase()
