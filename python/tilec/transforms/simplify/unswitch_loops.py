"""Takes a condition that is the same in every trip out of a loop that does nothing without it.

    for { if %c { first }; if %c { second } }  ->  if %c { for { first; second } }

LLVM unrolls first. Each trip's loads then wait in a branch of their own, or all trips are issued under a predicate.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.effects import is_pure
from tilec.analysis.equality import are_equal
from tilec.analysis.evaluation import static_range
from tilec.ir import control
from tilec.ir.structure import Op, blocks_of, body_of, inline, move_into, statements, walk
from tilec.target import Target
from tilec.transforms.builders.hoisting import hoist_uniform_loads, hoisted, sources_in
from tilec.transforms.passes import is_enabled, kernel_pass


def _only_reads(op: Op) -> bool:
    return is_pure(op) or (op.name == "tile.load" and "order" not in op.attributes)


def _is_guard(op: Op) -> bool:
    return op.name == "scf.if" and not len(op.results) and not any(map(statements, blocks_of(op)[1:]))


def _unswitch(loop: Op) -> bool:
    guards = [op for op in statements(body_of(loop)) if not _only_reads(op)]
    if not guards or not all(map(_is_guard, guards)):
        return False
    hoist_uniform_loads(loop, ("local",))
    condition = guards[0].condition
    if sources_in([condition], loop) != set() or not all(are_equal(op.condition, condition) for op in guards):
        return False
    with ir.InsertionPoint(loop), guards[0].location, control.when(hoisted(condition, loop, {})):
        move_into(ir.InsertionPoint.current.block, [loop])
    for guard in guards:
        inline(guard)
    return True


@kernel_pass("tile-unswitch-loops")
def unswitch_loops(kernel: Op, target: Target) -> None:
    """Takes invariant conditions out of the loops whose whole bodies they guard."""
    for loop in reversed(walk(kernel, "scf.for")) if is_enabled(kernel, "unswitching") else ():
        # The condition may divide by zero where the loop has no trips.
        while static_range(loop) and not len(loop.results) and _unswitch(loop):
            pass
