"""Finds the iteration of a parallel loop at which a comparison is the first to fail."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, body_of, definer, home_of, is_inside

from .evaluation import leaves


def _slopes(value: ir.Value, loop: Op) -> list[int] | None:
    """What one step of each index of `loop` adds to `value`, if that is constant."""
    indices = list(body_of(loop).arguments)
    if not any(is_inside(home_of(leaf), loop) for leaf in leaves(value)):
        return [0] * len(indices)
    if (op := definer(value)) is None:
        return [int(index == value) for index in indices] if value in indices else None
    if op.name == "arith.muli" and isinstance(factor := s.known(op.rhs), int):
        slopes = _slopes(op.lhs, loop)
        return slopes and [slope * factor for slope in slopes]
    if op.name not in ("arith.addi", "arith.subi"):
        return None
    left, right = _slopes(op.lhs, loop), _slopes(op.rhs, loop)
    return left and right and [a + b if op.name == "arith.addi" else a - b for a, b in zip(left, right)]


def hardest_iteration(mask: Op, loop: Op) -> list[int] | None:
    """The indices at which a comparison is the first to fail, if there are such."""
    predicate = s.COMPARISONS[get_attr(mask, "predicate")]
    left, right = _slopes(mask.lhs, loop), _slopes(mask.rhs, loop)
    if predicate[0] != "s" or left is None or right is None or left == right:
        return None
    sign = 1 if predicate[1] == "l" else -1
    corner = [extent - 1 if sign * (a - b) > 0 else 0 for a, b, extent in zip(left, right, loop.extents)]
    moves_with_tile = any(not is_inside(home_of(leaf), loop) for leaf in leaves(mask.result))
    return corner if moves_with_tile else None
