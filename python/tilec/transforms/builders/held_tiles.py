"""Splits a loop that loads a tile and stores it, so that the tile is held in registers between the two."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.effects import accesses_in
from tilec.ir import control
from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, body_of, is_unused, walk
from tilec.ir.windows import window_of


def stores_of(fill: Op) -> list[Op]:
    return [access.op for access in accesses_in(fill) if access.writes]


def hold_in_registers(fill: Op, kernel: Op) -> Op:
    """Leaves `fill` to store what a new loop, which it returns, has loaded."""
    (store,) = stores_of(fill)
    window = window_of(store.buffer)
    type_ = window.type._replace(shape=tuple(fill.extents), scope="fragment")
    held = control.allocate(kernel, f"{window.label}.ahead", type_, layout=layout_of(fill))
    load = fill.operation.clone(ir.InsertionPoint(fill)).opview
    with ir.InsertionPoint(twin := stores_of(load)[0]):
        control.store(twin.value, held, list(body_of(load).arguments))
    twin.erase()
    with ir.InsertionPoint(store):
        store.operands[0] = control.load(held, list(body_of(fill).arguments))
    for op in reversed(walk(fill)[1:]):
        if len(op.results) and is_unused(op):
            op.erase()
    return load
