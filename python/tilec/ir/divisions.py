"""Integer divisions that have a result for all operands."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith

from . import scalars as s
from .structure import Op

DIVISIONS = tuple(f"arith.{name}" for name in ("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi"))


def defuse(division: Op) -> None:
    """Makes the divisor 1 where it is 0, or where the quotient would overflow."""
    if isinstance(divisor := s.known(division.rhs), int) and divisor not in (0, -1):
        return

    def equals(value: ir.Value, number: int) -> ir.Value:
        return arith.cmpi(arith.CmpIPredicate.eq, value, s.constant(number, value.type))

    with ir.InsertionPoint(division):
        traps, type_ = equals(division.rhs, 0), division.rhs.type
        if division.name.endswith("si"):
            lowest = 1 << getattr(type_, "element_type", type_).width - 1
            traps = arith.ori(traps, arith.andi(equals(division.lhs, lowest), equals(division.rhs, -1)))
        division.operands[1] = arith.select(traps, s.constant(1, type_), division.rhs)
