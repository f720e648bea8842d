"""Decides the comparisons that the ranges of block, thread and loop indices settle, which LLVM does not know.

if %block * 256 + %j < 4096 { body }  ->  body,  in a grid of 16 blocks

A clamp that never bites goes likewise, since it would cut the vectors of the accesses that it indexes.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.integers import Integers
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, replace, substitute, users, walk
from tilec.target import Target
from tilec.transforms.passes import kernel_pass


def _truth(op: Op, integers: Integers) -> bool | None:
    predicate = s.COMPARISONS[get_attr(op, "predicate")]
    if predicate[0] != "s" or not isinstance(op.lhs.type, ir.IntegerType) or op.lhs.type.width == 1:
        return None
    small, large = map(integers.bounds, (op.lhs, op.rhs) if predicate[1] == "l" else (op.rhs, op.lhs))
    gap = predicate[2] == "t"
    return True if small.high + gap <= large.low else False if small.low + gap > large.high else None


def _unclamped(clamp: Op, user: Op, integers: Integers) -> ir.Value | None:
    """The operand that a minimum or maximum is sure to give where `user` runs."""
    for small, large in ((clamp.lhs, clamp.rhs), (clamp.rhs, clamp.lhs)):
        if integers.bounds_at(small, user).high <= integers.bounds_at(large, user).low:
            return small if clamp.name == "arith.minsi" else large
    return None


def _drop_clamps(kernel: Op, integers: Integers) -> None:
    """No value changes, so what `integers` knows stays true. A use may pass to an inner clamp, so those come last."""
    for clamp in reversed(walk(kernel, "arith.minsi", "arith.maxsi")):
        for user in users(clamp.result) if isinstance(clamp.result.type, ir.IntegerType) else ():
            if not len(user.regions) and (value := _unclamped(clamp, user, integers)) is not None:
                substitute(user, {clamp.result: value})


@kernel_pass("tile-fold-comparisons")
def fold_comparisons(kernel: Op, target: Target) -> None:
    """Decides the comparisons that the ranges of indices settle."""
    integers = Integers()
    truths = {op: _truth(op, integers) for op in walk(kernel, "arith.cmpi")}
    _drop_clamps(kernel, integers)
    for op, truth in truths.items():
        if truth is not None:
            with ir.InsertionPoint(op), op.location:
                replace(op, [s.constant(int(truth), "i1")])
