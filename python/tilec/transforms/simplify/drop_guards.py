"""Drops a condition that only keeps a parallel loop's store inside its tensor, as the store's own bounds check will.

    tile.parallel (%i, %j) { if %y + %i < rows { tile.store %v, %C[%y + %i, %j] } }
    ->  tile.parallel (%i, %j) { tile.store %v, %C[%y + %i, %j] }

The loop then writes a whole tile, which `tile-stage-stores` can give to the copy engine.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.effects import may_read_anyway
from tilec.analysis.elements import is_own_element
from tilec.analysis.evaluation import can_run_anyway
from tilec.analysis.threads.exchanges import terms_of
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, blocks_of, body_of, definer, statements, walk
from tilec.ir.windows import root_of, scope_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass


def _is_implied(condition: ir.Value, store: Op) -> bool:
    """Whether `condition` holds whenever `store` is in bounds."""
    op = definer(condition)
    if op is None or op.name != "arith.cmpi" or s.COMPARISONS[get_attr(op, "predicate")] != "slt":
        return False
    bounds = zip(store.indices, root_of(store.buffer).sizes)
    return any(op.lhs == index and _unwidened(op.rhs) == _unwidened(size) for index, size in bounds)


def _unwidened(value: ir.Value) -> s.Int:
    op = definer(value)
    return s.known(op.operands[0] if op is not None and op.name == "arith.extsi" else value)


def _is_harmless(op: Op, loop: Op, store: Op) -> bool:
    """Whether `op` may also run in the iterations whose store is dropped."""
    if op.name != "tile.load" or "order" in op.attributes:
        return can_run_anyway(op)
    if scope_of(op.buffer) != "global":
        return is_own_element(op, loop)
    if op.buffer == store.buffer and list(op.indices) == list(store.indices):
        return True
    return may_read_anyway(op)


@kernel_pass("tile-drop-guards")
def drop_guards(kernel: Op, target: Target) -> None:
    """Drops the conditions that only repeat the bounds check of a store."""
    for loop in walk(kernel, "tile.parallel") if is_enabled(kernel, "bounds_guards") else ():
        for branch in [op for op in statements(body_of(loop)) if op.name == "scf.if" and not len(op.results)]:
            body, *otherwise = map(statements, blocks_of(branch))
            if not body or any(otherwise) or (store := body[-1]).name != "tile.store":
                continue
            is_checked = scope_of(store.buffer) == "global" and store.buffer == root_of(store.buffer).result
            is_redundant = is_checked and all(_is_implied(term, store) for term in terms_of(branch.condition))
            if is_redundant and all(_is_harmless(op, loop, store) for op in body[:-1]):
                for op in body:
                    op.move_before(branch)
                branch.erase()
