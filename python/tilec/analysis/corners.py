"""Finds the iteration of a parallel loop at which a comparison is the first to fail."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tilec._mlir import ir
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, body_of, home_of, is_inside

from .evaluation import leaves
from .integers import Integers
from .linear import Slopes


class Rise(NamedTuple):
    """A value that wraps round in the course of the loop if, at the iteration where it starts, it exceeds `limit`."""

    value: ir.Value
    start: list[int]
    limit: int


class Hardest(NamedTuple):
    """`mask` holds in all iterations if it does at `corner`, and none of `rises` wraps round."""

    mask: ir.Value
    corner: list[int]
    rises: list[Rise]


def _is_linear(op: Op) -> bool:
    if op.name == "arith.extsi":
        return not Integers().may_have_wrapped(op.operands[0])
    return op.name in ("arith.addi", "arith.subi", "arith.muli")


def _gradient(value: ir.Value, loop: Op) -> list[int] | None:
    """The slope along each index of `loop`, if all are constant."""
    indices, slopes = list(body_of(loop).arguments), Slopes(loop, _is_linear)
    if any(leaf not in indices and is_inside(home_of(leaf), loop) for leaf in leaves(value)):
        return None
    found = [slope for index in indices if (slope := slopes.along(index, value)) is not None]
    return found if len(found) == len(indices) else None


def exact_slope(comparison: Op, loop: Op) -> int | None:
    """What one step of a serial loop's index adds to `lhs - rhs` of a signed comparison, if nothing wraps round."""
    if s.COMPARISONS[get_attr(comparison, "predicate")][0] != "s":
        return None
    slopes, integers = [], Integers()
    for side in comparison.operands:
        found, (low, high, _) = _gradient(side, loop), integers.bounds(side)
        if found is None or (found[0] and integers.may_have_wrapped(side)) or max(-low, high) >= 1 << 60:
            return None
        slopes.append(found[0])
    return slopes[0] - slopes[1]


def _corner(slopes: Iterable[int], loop: Op) -> list[int]:
    """Where a value with these slopes is greatest."""
    return [extent - 1 if slope > 0 else 0 for slope, extent in zip(slopes, loop.extents)]


def extreme_iterations(check: Op, loop: Op, extents: list[int]) -> list[list[int]] | None:
    """Two iterations such that an unsigned `index < size` holds in all, if it does in both."""
    slopes, half = _gradient(check.lhs, loop), 1 << check.lhs.type.width - 1
    if slopes is None or _gradient(check.rhs, loop) != [0] * len(extents) or Integers().bounds(check.rhs).low < 0:
        return None
    if sum(abs(slope) * (extent - 1) for slope, extent in zip(slopes, extents)) >= half:
        return None
    return [[extent - 1 if sign * slope > 0 else 0 for slope, extent in zip(slopes, extents)] for sign in (-1, 1)]


def hardest_iteration(mask: Op, loop: Op) -> Hardest | None:
    """The indices at which a comparison is the first to fail, if there are such."""
    predicate = s.COMPARISONS[get_attr(mask, "predicate")]
    left, right = _gradient(mask.lhs, loop), _gradient(mask.rhs, loop)
    if predicate[0] != "s" or left is None or right is None or left == right:
        return None
    if all(is_inside(home_of(leaf), loop) for leaf in leaves(mask.result)):
        return None
    rises, half = [], 1 << mask.lhs.type.width - 1
    for side, slopes in (mask.lhs, left), (mask.rhs, right):
        span = sum(abs(slope) * (extent - 1) for slope, extent in zip(slopes, loop.extents))
        if span >= half:
            return None
        if span and Integers().may_have_wrapped(side):
            rises.append(Rise(side, _corner((-slope for slope in slopes), loop), half - 1 - span))
    sign = 1 if predicate[1] == "l" else -1
    return Hardest(mask.result, _corner((sign * (a - b) for a, b in zip(left, right)), loop), rises)
