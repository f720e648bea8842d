"""Skips the masks of a parallel loop on the tiles where they are all true, such as those below a diagonal.

tile.parallel (%i, %j) { ... select %x + %j <= %y + %i ... }
->  if %x + last j <= %y { the loop, with the mask true } else { the loop }
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, body_of, clone, definer, enclosing, home_of, is_inside, replace, statements, walk
from tilec.ir.windows import scope_of
from tilec.target import Target

from .analysis.effects import accesses_in
from .analysis.evaluation import leaves
from .hoisting import hoisted, sources_in
from .passes import is_enabled, kernel_pass

# A shorter loop gains less than the branch costs.
_FEWEST_SLOTS = 16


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


def _hardest_iteration(mask: Op, loop: Op) -> list[int] | None:
    """The indices at which a comparison is the first to fail, if there are such."""
    predicate = s.COMPARISONS[get_attr(mask, "predicate")]
    left, right = _slopes(mask.lhs, loop), _slopes(mask.rhs, loop)
    if predicate[0] != "s" or left is None or right is None or left == right:
        return None
    sign = 1 if predicate[1] == "l" else -1
    corner = [extent - 1 if sign * (a - b) > 0 else 0 for a, b, extent in zip(left, right, loop.extents)]
    moves_with_tile = any(not is_inside(home_of(leaf), loop) for leaf in leaves(mask.result))
    return corner if moves_with_tile else None


def _hoist_uniform_loads(loop: Op) -> None:
    """Loads what all iterations share, such as a sequence's length, ahead of a loop that writes only fragments."""
    for op in statements(body_of(loop)) if is_enabled(loop, "bounds_guards") else ():
        is_plain = op.name == "tile.load" and scope_of(op.buffer) == "global" and "order" not in op.attributes
        if is_plain and sources_in(op.operands, loop) == set():
            with ir.InsertionPoint(loop):
                replace(op, clone(op, {operand: hoisted(operand, loop, {}) for operand in op.operands}).results)


@kernel_pass("tile-version-masks")
def version_masks(kernel: Op, target: Target) -> None:
    """Skips the masks of a parallel loop where they are all true."""
    for loop in walk(kernel, "tile.parallel") if is_enabled(kernel, "mask_skipping") else ():
        layout = get_attr(loop, "layout")
        in_registers = all(access.scope == "fragment" for access in accesses_in(loop) if access.writes)
        if layout is None or layout.extent < _FEWEST_SLOTS or not in_registers or not enclosing(loop, "scf.for"):
            continue
        _hoist_uniform_loads(loop)
        corners = [_hardest_iteration(mask, loop) for mask in walk(loop, "arith.cmpi")]
        if any(corner is not None for corner in corners):
            with ir.InsertionPoint(loop), loop.location:
                _version(loop, corners)


def _version(loop: Op, corners: list[list[int] | None]) -> None:
    indices, tests = list(body_of(loop).arguments), []
    for mask, corner in zip(walk(loop, "arith.cmpi"), corners):
        if corner is not None:
            tests.append(hoisted(mask.result, loop, dict(zip(indices, map(s.constant, corner)))))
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
