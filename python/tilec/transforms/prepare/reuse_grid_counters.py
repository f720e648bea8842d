"""Moves the counter of `T.sync_grid` to a zeroed workspace, which spares the launch that clears it.

The blocks count themselves a second time as they end, and the last one leaves both counts at zero.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import accesses_in
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import enum_attr, set_attr
from tilec.ir.diagnostics import remark
from tilec.ir.structure import Op, at_end, body_of, is_inside, kernel_of, statements, substitute, users, walk
from tilec.ir.types import BufferType, parse_type
from tilec.target import Target
from tilec.transforms.passes import is_enabled, module_pass

_ARRIVED, _ENDED = 0, 1


def _count_ending(kernel: Op, counts: ir.Value) -> None:
    def update(combiner: str, number: int, place: int) -> ir.Value:
        value = s.constant(number, "i64")
        return tile.atomic(parse_type("i64"), enum_attr("combiner", combiner), value, counts, [s.constant(place)])

    blocks: s.Int = 1
    for extent in kernel.grid:
        blocks = s.mul(blocks, s.resize(s.known(extent), 64))
    with control.when(s.compare("eq", s.thread_id(), 0)):
        earlier = update("add", 1, _ENDED)
        with control.when(s.compare("eq", earlier, s.sub(blocks, 1))):
            update("exchange", 0, _ARRIVED)
            update("exchange", 0, _ENDED)


def _move_counter(kernel: Op, counter: Op) -> None:
    with ir.InsertionPoint(next(op for op in statements(body_of(kernel)) if op.name != "tile.alloc")):
        address, type_ = tile.workspace(ir.Type.parse("!tile.ptr"), 16, zeroed=True), BufferType((2,), "i64", "global")
        counts = tile.tensor(type_.to_ir(), control.GRID_BARRIER, address, [s.constant(2)], [s.constant(1)], [])
    for load in (op for op in users(counter.result, "tile.load") if is_inside(op, kernel)):
        # With a reach of its own, each poll is one acquiring load, with no fence after it.
        set_attr(load, "reach", ir.StringAttr.get("device"))
    substitute(kernel, {counter.result: counts})
    with at_end(body_of(kernel)):
        _count_ending(kernel, counts)
    for clearing in {kernel_of(op) for op in users(counter.result)}:
        clearing.erase()


@module_pass("tile-reuse-grid-counters")
def reuse_grid_counters(module: Op, target: Target) -> None:
    """Has the blocks that meet at `T.sync_grid` clear its counter themselves."""
    for kernel in [op for op in walk(module, "tile.kernel") if "cooperative" in op.attributes]:
        # Only the tracer's counter is touched by one other launch, of one thread and one store.
        polled = {each.root for each in accesses_in(kernel, "global") if each.op.name == "tile.atomic"}
        counters = [root for root in polled if root.label.value == control.GRID_BARRIER]
        if len(counters) != 1 or not is_enabled(kernel, "reused_grid_counter"):
            continue
        others = [op for op in users(counters[0].result) if not is_inside(op, kernel)]
        if len(others) != 1 or len(accesses_in(kernel_of(others[0]))) != 1:
            continue
        if walk(kernel, "tile.launch_next"):
            remark(kernel, "a further launch clears the counter of T.sync_grid, as T.pdl_trigger lets launches overlap")
            continue
        with kernel.location:
            _move_counter(kernel, counters[0])
