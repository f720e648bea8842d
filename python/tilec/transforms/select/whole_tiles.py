"""Finds out, at run time, whether a parallel loop's store writes its whole tile.

    tile.parallel (%i, %j) { if %row + %i < %end { tile.store %v, %C[%row + %i, %j] } }

writes it whole if `%row + last i < %end` and `%row >= 0`.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.corners import hardest_iteration
from tilec.analysis.integers import Integers
from tilec.analysis.threads.exchanges import terms_of
from tilec.analysis.uniformity import Uniformity
from tilec.ir import scalars as s
from tilec.ir.structure import Op, blocks_of, body_of, definer, kernel_of, parent_of, statements, walk
from tilec.transforms.builders.hoisting import at_iteration, hoist_uniform_loads, hoisted, holds_throughout


def _holds_everywhere(term: ir.Value, loop: Op) -> ir.Value | None:
    op = definer(term)
    hardest = hardest_iteration(op, loop) if op is not None and op.name == "arith.cmpi" else None
    return hoisted(term, loop, {}) if hardest is None else holds_throughout(hardest, loop)


def _test(loop: Op, store: Op, guard: Op | None) -> ir.Value | None:
    tests = [_holds_everywhere(term, loop) for term in terms_of(guard.condition)] if guard else []
    for index in store.indices:
        if (start := at_iteration(index, loop, [0] * len(loop.extents))) is None:
            return None
        if Integers().bounds(start).low < 0:
            tests.append(s.compare("sge", start, 0))
    return None if any(test is None for test in tests) else s.all_of(tests)


def split_off_whole_tiles(loop: Op, store: Op) -> tuple[Op, Op, Op] | None:
    """Builds a branch whose first side has `loop` without its condition. Returns it, that loop, and its store."""
    guard = None if parent_of(store) == loop else parent_of(store)
    if guard and (guard.name != "scf.if" or parent_of(guard) != loop or len(blocks_of(guard)) > 1):
        return None
    hoist_uniform_loads(loop)
    whole = _test(loop, store, guard)
    if whole is None or not Uniformity(kernel_of(loop), [whole]).is_uniform(whole):
        return None
    branch = scf.IfOp(whole, has_else=True)
    ends = [scf.YieldOp([], ip=ir.InsertionPoint(block)) for block in blocks_of(branch)]
    twin = loop.operation.clone(ir.InsertionPoint(ends[0])).opview
    twins = dict(zip(walk(loop), walk(twin)))
    if guard:
        twin_guard = twins[guard]
        for op in statements(body_of(twin_guard)):
            op.move_before(twin_guard)
        twin_guard.erase()
    return branch, twin, twins[store]
