"""Finds the integers of a parallel loop that are some neighbouring bits of a loaded element, however that is written.

Each bit is followed through shifts, masks, selections and casts, for all iterations at once.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.analysis.equality import are_equal
from tilec.analysis.lanes import Lanes
from tilec.analysis.uniformity import terminator_of
from tilec.ir.structure import Op, blocks_of, definer, enclosing
from tilec.ir.types import buffer_type, is_signed
from tilec.layout.digits import Table

# Bit `n` of the element is `2 * n`. A XOR with 1 inverts any bit, these two as well.
_ZERO, _ONE = -2, -1
_CASTS = ("extui", "extsi", "trunci")
_AS_SHIFTS = {"muli": "shli", "divui": "shrui", "floordivsi": "shrsi"}


class Field(NamedTuple):
    """`(bits ^ flips) + offset - zero`, of the `width` bits of what `load` gives from `position` on."""

    load: Op
    # For each iteration.
    position: Table
    width: int
    flips: int = 0
    offset: int = 0
    zero: ir.Value | None = None


class _Bits(NamedTuple):
    load: Op | None
    # For each iteration, and along the last axis from the lowest bit on.
    table: Table


def _shifted_down(table: Table, count: Table, signed: bool) -> Table:
    """A negative `count` shifts up."""
    width = table.shape[-1]
    table, places = np.broadcast_arrays(table, np.arange(width) + count[..., None])
    moved = np.take_along_axis(table, places.clip(0, width - 1), -1)
    return np.where((places < 0) | ((places >= width) & (not signed)), _ZERO, moved)


def _extended(table: Table, width: int, signed: bool) -> Table:
    places = np.arange(width)
    return np.where((places < table.shape[-1]) | signed, table.take(places, -1, mode="clip"), _ZERO)


def _bitwise(name: str, a: Table, b: Table) -> Table | None:
    low, high = np.minimum(a, b), np.maximum(a, b)
    if (low >= 0).any():
        return None
    if name == "xori":
        return high ^ (low == _ONE)
    return np.where(low == _ZERO, _ZERO, high) if name == "andi" else np.where(low == _ONE, _ONE, high)


def _shift(name: str, table: Table, operand: Table) -> Table | None:
    if name in _AS_SHIFTS or name == "remui":
        if ((operand < 1) | (operand & operand - 1 != 0)).any():
            return None
        name, operand = _AS_SHIFTS.get(name, name), np.log2(operand).astype(np.int64)
    if ((operand < 0) | (operand >= table.shape[-1])).any():
        return None
    if name == "remui":
        return np.where(np.arange(table.shape[-1]) < operand[..., None], table, _ZERO)
    return _shifted_down(table, -operand if name == "shli" else operand, name == "shrsi")


def _are_alike(a: Op | None, b: Op | None) -> bool:
    """Whether there is at most one element, unless something writes it in between."""
    if a is None or b is None or a == b:
        return True
    is_plain = a.buffer == b.buffer and a.mask is None and b.mask is None
    return (
        is_plain
        and enclosing(a, "tile.parallel") == enclosing(b, "tile.parallel")
        and all(map(are_equal, a.indices, b.indices))
    )


class BitFields:
    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self._bits = functools.cache(self._derive)

    def _derive(self, value: ir.Value) -> _Bits | None:
        op, width = definer(value), value.type.width
        if (known := self.lanes.table(value)) is not None:
            return _Bits(None, _ZERO + (known[..., None] >> np.arange(width) & 1))
        if op is None:
            return None
        if op.name == "tile.load":
            type_ = buffer_type(op.buffer)
            return _Bits(op, _extended(2 * np.arange(min(type_.bits, width)), width, is_signed(type_.element)))
        name = op.name.removeprefix("arith.")
        if name in _CASTS:
            inner = self._bits(op.operands[0])
            return inner and _Bits(inner.load, _extended(inner.table, width, name == "extsi"))
        if name in ("shli", "shrui", "shrsi", "remui", *_AS_SHIFTS):
            inner, operand = self._bits(op.lhs), self.lanes.table(op.rhs)
            table = None if inner is None or operand is None else _shift(name, inner.table, operand)
            return None if inner is None or table is None else _Bits(inner.load, table)
        if name == "scf.if":
            a, b = (self._bits(terminator_of(block).operands[value.result_number]) for block in blocks_of(op))
        elif name in ("andi", "ori", "xori", "select"):
            a, b = map(self._bits, list(op.operands)[-2:])
        else:
            return None
        if a is None or b is None or not _are_alike(a.load, b.load):
            return None
        if name in ("select", "scf.if"):
            condition = self.lanes.table(op.condition)
            table = None if condition is None else np.where(condition[..., None], a.table, b.table)
        else:
            table = _bitwise(name, a.table, b.table)
        return None if table is None else _Bits(b.load if a.load is None else a.load, table)

    def _plain(self, value: ir.Value, signed: bool) -> Field | None:
        bits = self._bits(value)
        if bits is None or bits.load is None or (bits.table[..., 0] < 0).any():
            return None
        size = value.type.width
        position, rows = bits.table[..., 0] >> 1, bits.table.reshape(-1, size)
        follows = (rows == (rows[:, :1] & ~1) + 2 * np.arange(size) + (rows[0] & 1)).all(axis=0)
        width = size if follows.all() else int(follows.argmin())
        if not width:
            return None
        flips, top = sum(int(rows[0, n] & 1) << n for n in range(width)), 1 << width - 1
        if signed and (rows[:, width:] == rows[:, width - 1, None]).all():
            return Field(bits.load, position, width, flips ^ top, -top)
        return Field(bits.load, position, width, flips) if (rows[:, width:] == _ZERO).all() else None

    def range_of(self, field: Field) -> tuple[int, int]:
        low, high, _ = self.lanes.integers.bounds(0 if field.zero is None else field.zero)
        return field.offset - high, field.offset + (1 << field.width) - 1 - low

    def of(self, value: ir.Value, signed: bool) -> Field | None:
        """The field that equals `value`, when that is read with or without a sign."""
        op = definer(value)
        if value.type.width == 1:
            return None
        if (field := self._plain(value, signed)) is not None or op is None:
            return field
        name = op.name.removeprefix("arith.")
        if name in _CASTS:
            field = self.of(op.operands[0], name != "extui")
        elif name in ("addi", "subi") and (field := self.of(op.lhs, True) or self.of(op.lhs, False)):
            low, high, _ = self.lanes.integers.bounds(op.rhs)
            if low == high:
                field = field._replace(offset=field.offset + (low if name == "addi" else -low))
            else:
                field = field._replace(zero=op.rhs) if name == "subi" and field.zero is None else None
        if field is None:
            return None
        # The two differ by a multiple of the type's range, and so by nothing if the field lies within that.
        (low, high), least = self.range_of(field), -signed << value.type.width - 1
        return field if least <= low and high < least + (1 << value.type.width) else None
