"""Has a parallel loop work out both sides of a short branch on registers, and select one.

    scf.if %c { yield exp2(load %s[%i, %j]) } else { yield 0 }  ->  select %c, exp2(load %s[%i, %j]), 0
    scf.if %c { store exp2(%v), %s[%i, %j] }  ->  store (select %c, exp2(%v), load %s[%i, %j]), %s[%i, %j]

LLVM does so only where the sides do next to no work, and those are left to it. A branch for each slot parts a warp, and
makes ptxas serialize `wgmma`.

A branch that each element's own data decides, such as a mask or a random draw, may also load from a tensor. Its
neighbours would fetch the same sectors anyway, and outside the branch they share one vector.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.effects import accesses_in, is_pure, may_read_anyway
from tilec.analysis.elements import is_own_element
from tilec.analysis.evaluation import can_run_anyway
from tilec.analysis.lanes import Lanes, vector_run
from tilec.analysis.uniformity import terminator_of
from tilec.ir import control
from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, blocks_of, body_of, definer, enclosing, home_of, is_inside, replace, statements, walk
from tilec.ir.windows import root_of, scope_of
from tilec.target import Target
from tilec.transforms.builders.hoisting import sources_in
from tilec.transforms.passes import is_enabled, kernel_pass

_MOST_OPS = 16
_FREE_OPS = ("arith.constant", "tile.load", "tile.store")


def _can_always_run(op: Op, loop: Op) -> bool:
    if op.name not in ("tile.load", "tile.store"):
        return can_run_anyway(op)
    if op.mask is not None or not is_own_element(op, loop):
        return False
    # An iteration that puts back the old value must be the only one that touches the element.
    beside = [access for access in accesses_in(loop, "fragment") if access.root == root_of(op.buffer)]
    alike = all(each.buffer == op.buffer and list(each.op.indices) == list(op.indices) for each in beside)
    return not any(each.writes for each in beside) or (alike and set(op.indices) == set(body_of(loop).arguments))


def _gains_a_vector(load: Op, branch: Op, loop: Op, target: Target) -> bool:
    """Whether a load from a tensor may leave its branch, and then serves several iterations."""
    is_from_tensor = load.name == "tile.load" and scope_of(load.buffer) == "global"
    if not is_from_tensor or not is_enabled(load, "bounds_guards") or not may_read_anyway(load):
        return False
    layout, own = layout_of(loop), {each.root for each in accesses_in(loop, "local") if each.writes}
    dim, run = vector_run(layout)
    lanes = Lanes(loop, body_of(loop).arguments, layout.shape, dim, variables=own)
    data = [value for value in _inputs(branch.condition, loop) if definer(value) is not None]
    is_by_data = any(lanes.run(value) == 1 for value in data) and sources_in(load.operands, loop) is not None
    return run > 1 and is_by_data and lanes.access_width(load, target.vector_bytes) > 1


def _inputs(value: ir.Value, loop: Op) -> set[ir.Value]:
    """The values of `loop` from which pure arithmetic gives `value`."""
    seen, stack = set(), [value]
    while stack:
        if (value := stack.pop()) not in seen and is_inside(op := home_of(value), loop):
            seen.add(value)
            stack += op.operands if is_pure(op) else ()
    return {value for value in seen if not is_pure(home_of(value))}


def _varies(condition: ir.Value, loop: Op) -> bool:
    sources = sources_in([condition], loop)
    return sources is None or bool(sources)


@kernel_pass("tile-flatten-branches")
def flatten_branches(kernel: Op, target: Target) -> None:
    """Turns a parallel loop's short branches on registers into selections."""
    for branch in reversed(walk(kernel, "scf.if")) if is_enabled(kernel, "flat_branches") else ():
        if (loop := enclosing(branch, "tile.parallel")) is None:
            continue
        ops = [op for block in blocks_of(branch) for op in statements(block)]
        work = sum(op.name not in _FREE_OPS for op in ops)
        if not 0 < work <= _MOST_OPS or not _varies(branch.condition, loop):
            continue
        if all(_can_always_run(op, loop) or _gains_a_vector(op, branch, loop, target) for op in ops):
            _flatten(branch)


def _flatten(branch: Op) -> None:
    for block, is_then in zip(blocks_of(branch), (True, False)):
        for op in statements(block):
            op.move_before(branch)
            if op.name == "tile.store":
                with ir.InsertionPoint(op), op.location:
                    choices = op.value, control.load(op.buffer, list(op.indices))
                    op.operands[0] = arith.select(branch.condition, *(choices if is_then else choices[::-1]))
    with ir.InsertionPoint(branch), branch.location:
        sides = (terminator_of(block).operands for block in blocks_of(branch))
        replace(branch, [arith.select(branch.condition, *pair) for pair in zip(*sides)])
