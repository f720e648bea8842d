"""Builds the loops and buffers of one step along rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tilec._mlir import ir
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.layouts import annotate_loop
from tilec.ir.structure import Op, body_of, kernel_of
from tilec.ir.types import buffer_type, parse_type, value_name
from tilec.ir.windows import root_of
from tilec.layout.rows import Part, Rows
from tilec.transforms.layouts.conversions import copy_under, scratch_for

# An element of each of an op's operands.
Values = list[ir.Value]


class Tiles(NamedTuple):
    """A buffer for each of an op's operands."""

    buffers: Sequence[ir.Value]
    rows: Rows

    def load(self, row: Sequence[s.Int], position: s.Int) -> Values:
        return [control.load(buffer, [*row, position]) for buffer in self.buffers]

    def store(self, values: Values, row: Sequence[s.Int], position: s.Int) -> None:
        for value, buffer in zip(values, self.buffers, strict=True):
            control.store(value, buffer, [*row, position])


class Steps:
    """For one op. Without `has_layouts` a single thread runs the block."""

    def __init__(self, op: Op, has_layouts: bool) -> None:
        self.op, self.has_layouts = op, has_layouts

    def constants(self, number: int) -> Values:
        return [s.constant(number, parse_type(value_name(buffer_type(each).element))) for each in self.op.sources]

    def fragments(self, rows: Rows) -> Tiles:
        kernel, layout = kernel_of(self.op), rows.layout if self.has_layouts else None
        types = [(root_of(each).label.value, buffer_type(each)._replace(shape=rows.shape)) for each in self.op.sources]
        return Tiles([control.allocate(kernel, f"{name}.step", type_, layout=layout) for name, type_ in types], rows)

    def in_shared(self, tiles: Tiles) -> Tiles:
        copies = [scratch_for(kernel_of(self.op), root_of(buffer)) for buffer in tiles.buffers]
        for buffer, copy in zip(tiles.buffers, copies):
            copy_under(buffer, copy, tiles.rows.layout.without_replicas())
        return Tiles(copies, tiles.rows)

    @contextmanager
    def over(self, rows: Rows) -> Iterator[tuple[list[ir.Value], s.Int]]:
        """A parallel loop, which gives a row and a position in it."""
        loop = control.new_parallel(rows.shape)
        if self.has_layouts:
            annotate_loop(loop, rows.layout)
        *row, position = body_of(loop).arguments
        with ir.InsertionPoint(body_of(loop)):
            yield row, position if rows.length > 1 else 0


def member_of(group: s.Int, digit: Part, value: s.Int) -> s.Int:
    """The position at which `digit` has `value`, and the other digits are those of `group`."""
    above = s.mul(s.div(group, digit.stride), digit.stride * digit.extent)
    return s.add(above, s.rem(group, digit.stride), s.mul(value, digit.stride))


def if_else(condition: s.Int, then: Callable[[], Values], otherwise: Values) -> Values:
    """What `then` builds, which is evaluated only if `condition` holds."""
    return control.if_else(condition, then, lambda: otherwise, [value.type for value in otherwise])


def both(a: s.Int, b: s.Int) -> s.Int:
    condition = s.all_of([a, b])
    return 1 if condition is None else condition


def if_present(position: s.Int, is_present: s.Int) -> s.Int:
    """`position`, or else one outside the row, so that an element which is not read need not be within reach."""
    return s.select(is_present, position, -1)
