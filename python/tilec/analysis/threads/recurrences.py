"""Which statements of a loop pass a thread's variables on, so that its iterations must run them one after another."""

from __future__ import annotations

from collections.abc import Container

from tilec._mlir import ir
from tilec.analysis.effects import ELEMENT_OPS, accesses_in, is_pure, storage_of, written_storage
from tilec.analysis.lanes import Lanes
from tilec.ir.structure import Op, blocks_of, captured_by, statements
from tilec.ir.windows import root_of, scope_of


def _touches(op: Op, variables: Container[Op]) -> bool:
    return any(access.root in variables for access in accesses_in(op, "local"))


def _is_shared_branch(op: Op, lanes: Lanes, width: int) -> bool:
    return op.name == "scf.if" and lanes.run(op.condition) >= width


def recurrence_in(block: ir.Block, lanes: Lanes, width: int) -> list[Op]:
    """The statements from the first that touches `lanes.variables` to the last, less the loads that can go first.

    A lone branch that `width` neighbouring iterations take alike is none, since its sides have their own.
    """
    ops = statements(block) if lanes.variables else []
    places = [n for n, op in enumerate(ops) if _touches(op, lanes.variables)]
    if not places or (len(places) == 1 and _is_shared_branch(ops[places[0]], lanes, width)):
        return []
    ops, found, derived = ops[places[0] : places[-1] + 1], [], set[ir.Value]()
    written = {storage for op in ops for storage in written_storage(op)}
    for op in ops:
        is_load = op.name == "tile.load" and storage_of(root_of(op.buffer)) not in written
        is_free = is_pure(op) or (is_load and scope_of(op.buffer) != "local")
        if not is_free or not derived.isdisjoint(captured_by(op)):
            derived.update(op.results)
            found += [] if is_pure(op) else [op]
    return found


def accesses_beside_recurrence(block: ir.Block, lanes: Lanes, width: int) -> list[Op]:
    """The element accesses that neighbouring iterations can still make together."""
    recurrence, found = recurrence_in(block, lanes, width), []
    for op in (op for op in statements(block) if op not in recurrence):
        if op.name in ELEMENT_OPS:
            found.append(op)
        elif _is_shared_branch(op, lanes, width):
            found += [each for side in blocks_of(op) for each in accesses_beside_recurrence(side, lanes, width)]
    return found
