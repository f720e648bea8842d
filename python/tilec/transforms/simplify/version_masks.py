"""Skips the masks of a parallel loop on the tiles where they are all true, such as those below a diagonal.

tile.parallel (%i, %j) { ... select %x + %j <= %y + %i ... }
->  if %x + last j <= %y { the loop, with the mask true } else { the loop }

A mask may also say what is hidden, as in `select %j > %i, -inf, score`. It is skipped where it is all false.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.corners import Hardest, hardest_iteration
from tilec.analysis.effects import accesses_in
from tilec.analysis.uniformity import terminator_of
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, blocks_of, definer, enclosing, replace, statements, users, walk
from tilec.target import Target
from tilec.transforms.builders.hoisting import hoist_uniform_loads, holds_throughout
from tilec.transforms.passes import is_enabled, kernel_pass

# A shorter loop gains less than the branch costs.
_FEWEST_SLOTS = 16
_OPPOSITES = {"slt": "sge", "sge": "slt", "sle": "sgt", "sgt": "sle"}


@kernel_pass("tile-version-masks")
def version_masks(kernel: Op, target: Target) -> None:
    """Skips the masks of a parallel loop where they are all true."""
    for loop in walk(kernel, "tile.parallel") if is_enabled(kernel, "mask_skipping") else ():
        layout = get_attr(loop, "layout")
        in_registers = all(access.scope == "fragment" for access in accesses_in(loop) if access.writes)
        if layout is None or layout.extent < _FEWEST_SLOTS or not in_registers or not enclosing(loop, "scf.for"):
            continue
        hoist_uniform_loads(loop)
        for mask in [op for op in walk(loop, "arith.cmpi") if _hides(op.result) and hardest_iteration(op, loop)]:
            _negate(mask)
        corners = [hardest_iteration(mask, loop) for mask in walk(loop, "arith.cmpi")]
        if any(corner is not None for corner in corners):
            with ir.InsertionPoint(loop), loop.location:
                _version(loop, corners)


def _is_constant(value: ir.Value) -> bool:
    return (op := definer(value)) is not None and op.name == "arith.constant"


def _hides(condition: ir.Value) -> bool:
    """Whether all that `condition` does where it is true is to put a constant in place of a value."""

    def hides_in(op: Op) -> bool:
        if op.name in ("arith.ori", "arith.andi"):
            return _hides(op.result)
        if op.name == "arith.select":
            return op.condition == condition and _is_constant(op.true_value) and not _is_constant(op.false_value)
        if op.name != "scf.if":
            return False
        then, *otherwise = blocks_of(op)
        given = [*terminator_of(then).operands, *(each.value for each in statements(then) if each.name == "tile.store")]
        does_no_more = all(each.name in ("arith.constant", "tile.store") for each in statements(then))
        others = [value for block in otherwise for value in terminator_of(block).operands]
        return does_no_more and all(map(_is_constant, given)) and not any(map(_is_constant, others))

    return all(map(hides_in, users(condition)))


def _negate(mask: Op) -> None:
    """Spells a comparison as the negation of its opposite."""
    with ir.InsertionPoint(mask), mask.location:
        opposite = s.compare(_OPPOSITES[s.COMPARISONS[get_attr(mask, "predicate")]], mask.lhs, mask.rhs)
        replace(mask, [s.value_of(s.xor(opposite, 1), "i1")])


def _version(loop: Op, corners: list[Hardest | None]) -> None:
    tests = [holds_throughout(corner, loop) for corner in corners if corner is not None]
    true = s.constant(1, "i1")
    branch = scf.IfOp(s.all_of(tests), has_else=True)
    with ir.InsertionPoint(branch.then_block):
        unmasked = loop.operation.clone()
        scf.YieldOp([])
    for mask, corner in zip(walk(unmasked, "arith.cmpi"), corners):
        if corner is not None:
            mask.result.replace_all_uses_with(true)
    with ir.InsertionPoint(branch.else_block):
        loop.move_before(scf.YieldOp([]))
