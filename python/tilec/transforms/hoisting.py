"""Builds a value of a loop's body again, outside the loop or for another of its iterations."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir.structure import Op, clone, definer, home_of, is_inside

from .analysis.effects import is_pure


def hoisted(value: ir.Value, loop: Op, indices: dict[ir.Value, ir.Value]) -> ir.Value | None:
    """Builds `value` at the insertion point. None unless it is pure arithmetic on `indices` and on outer values."""
    op = home_of(value)
    if value in indices or not is_inside(op, loop):
        return indices.get(value, value)
    if definer(value) is None or not is_pure(op):
        return None
    operands = {operand: hoisted(operand, loop, indices) for operand in op.operands}
    return None if any(operand is None for operand in operands.values()) else clone(op, operands).result
