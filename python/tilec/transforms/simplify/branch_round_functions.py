"""Calls a long library function only where its result is used.

    select %c, fmod(%a, %b), %d  ->  scf.if %c { yield fmod(%a, %b) } else { yield %d }

Such a function has branches and loops of its own, which LLVM does not move once it has inlined them.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.effects import is_pure
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, blocks_of, definer, kernel_of, replace, statement_in, statements, users, walk
from tilec.ir.types import lanes_of, scalar_name
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass

_LONG = ("arith.remf", "math.powf", "math.erfc", "math.atan2")
_LONG_IF_PRECISE = ("math.sin", "math.cos", "math.tan")
_LONG_IN_FLOAT64 = ("math.exp", "math.expm1", "math.log", "math.log1p", "math.erf", "math.tanh")


def _is_long(op: Op) -> bool:
    if scalar_name(op.result) == "f64":
        return True
    is_precise = "afn" not in str(op.attributes["fastmath"])
    if op.name in _LONG_IF_PRECISE:
        return is_precise and not get_attr(kernel_of(op), "fast_math")
    return is_precise and op.name in _LONG


def _only_for(user: Op, side: ir.Block | ir.Value, long: set[Op]) -> list[Op]:
    """The pure ops ahead of `user` that serve nothing but one of its sides, if a long one is among them."""
    ops, found = statements(user.operation.block), dict[Op, None]()

    def serves(op: Op, use: Op) -> bool:
        if isinstance(side, ir.Block):
            return statement_in(side, use) is not None
        return use == user and op == definer(side) and list(user.operands).count(side) == 1

    for op in reversed(ops[: ops.index(user)]):
        if is_pure(op) and len(op.results) == 1 and not len(op.regions) and (uses := users(op.result)):
            found |= {op: None} if all(use in found or serves(op, use) for use in uses) else {}
    return [] if long.isdisjoint(found) else list(reversed(found))


def _as_branch(select: Op, sides: list[list[Op]]) -> list[ir.Block]:
    """The sides of the new branch, if it has any ops to take in."""
    if not any(sides):
        return []
    with ir.InsertionPoint(select), select.location:
        branch = scf.IfOp(select.condition, [select.result.type], has_else=True)
        for block, value, ops in zip(blocks_of(branch), select.operands[1:], sides):
            with ir.InsertionPoint(block):
                end = scf.YieldOp([value])
            for op in ops:
                op.move_before(end)
    replace(select, branch.results)
    return blocks_of(branch)


@kernel_pass("tile-branch-round-functions")
def branch_round_functions(kernel: Op, target: Target) -> None:
    """Moves a long library function under the condition on which its result is used."""
    long = set(filter(_is_long, walk(kernel, *_LONG, *_LONG_IF_PRECISE, *_LONG_IN_FLOAT64)))
    if not long or not is_enabled(kernel, "lazy_functions"):
        return
    blocks = [body for op in walk(kernel) for body in blocks_of(op)]
    while blocks:
        block = blocks.pop(0)
        # A later choice may take earlier ones along, which are then met in its sides.
        for op in reversed(statements(block)):
            if op.operation.block != block or not any(each.operation.block == block for each in long):
                continue
            if op.name == "scf.if":
                for side in blocks_of(op):
                    for each in reversed(_only_for(op, side, long)):
                        each.move_before(side.operations[0])
            elif op.name == "arith.select" and lanes_of(op.condition) == 1:
                blocks += _as_branch(op, [_only_for(op, value, long) for value in op.operands[1:]])
