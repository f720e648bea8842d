"""Turns a load that a condition guards, with zero otherwise, into a masked load, which can be asynchronous.

scf.if %c { yield tile.load %A[%i] } else { yield 0 }  ->  tile.load %A[%i] if %c
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.evaluation import can_run_anyway
from tilec.analysis.live_ranges import pipelined_loop_round
from tilec.analysis.uniformity import terminator_of
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, blocks_of, body_of, definer, home_of, move_into, replace, statements, users, walk
from tilec.ir.types import lanes_of
from tilec.ir.windows import scope_of, window_of
from tilec.target import Target
from tilec.transforms.builders.element_ops import rebuild_access
from tilec.transforms.passes import kernel_pass


def _can_mask(load: Op, otherwise: Op) -> bool:
    if load.name != "tile.load" or "order" in load.attributes or otherwise.name != "arith.constant":
        return False
    value, window = get_attr(otherwise, "value"), window_of(load.buffer)
    is_zero = value == 0 and math.copysign(1, value) > 0
    return is_zero and window.scope == "global" and "padding" not in window.root.attributes


def _can_leave(op: Op, branch: Op) -> bool:
    """A load of an index may, under a mask, where that lets a pipelined loop's gather run ahead."""
    is_load = op.name == "tile.load" and "order" not in op.attributes and scope_of(op.buffer) == "global"
    is_index = is_load and op in statements(body_of(branch)) and pipelined_loop_round(branch) is not None
    return can_run_anyway(op) or (is_index and _fills_tile(branch))


def _fills_tile(branch: Op) -> bool:
    stores = users(branch.result) if len(branch.results) else walk(branch, "tile.store")
    return all(op.name == "tile.store" and scope_of(op.buffer) == "shared" for op in stores)


def _guarded_load(branch: Op) -> Op | None:
    if len(branch.results) != 1:
        return None
    load, otherwise = (definer(terminator_of(block).operands[0]) for block in blocks_of(branch))
    if load is None or otherwise is None or not _can_mask(load, otherwise):
        return None
    then, rest = map(statements, blocks_of(branch))
    alone = load in then and all(_can_leave(op, branch) for op in then + rest if op != load)
    return load if alone else None


def _join_stores(branch: Op) -> None:
    """if c { store x, t[i] } else { store 0, t[i] }  ->  store (if c { x } else { 0 }), t[i], for a shared tile"""
    sides = [statements(block) for block in blocks_of(branch)]
    if len(branch.results) or len(sides) != 2 or not all(side and side[-1].name == "tile.store" for side in sides):
        return
    (*then, store), (*rest, other) = sides
    zero, place = home_of(other.value), list(store.operands)[1:]
    if scope_of(store.buffer) != "shared" or place != list(other.operands)[1:]:
        return
    load = home_of(store.value)
    if (
        load not in then
        or not _can_mask(load, zero)
        or not all(_can_leave(op, branch) for op in then + rest if op != load)
    ):
        return
    with ir.InsertionPoint(branch), branch.location:
        joined = home_of(control.either(branch.condition, lambda: store.value, lambda: other.value, store.value.type))
    for block, ops in zip(blocks_of(joined), (then, rest)):
        move_into(block, ops)
    store.operands[0] = joined.result
    store.move_before(branch)
    branch.erase()


@kernel_pass("tile-mask-loads")
def mask_loads(kernel: Op, target: Target) -> None:
    """Turns loads that a condition guards into masked loads."""
    for branch in filter(pipelined_loop_round, reversed(walk(kernel, "scf.if"))):
        _join_stores(branch)
    for branch in reversed(walk(kernel, "scf.if")):
        if _guarded_load(branch) is None:
            continue
        for op in statements(body_of(branch)):
            op.move_before(branch)
            if op.name == "tile.load":
                with ir.InsertionPoint(op), op.location:
                    mask = s.all_of([branch.condition, op.mask])
                    replace(op, rebuild_access(op, None, list(op.indices), mask, lanes_of(op.result)).results)
        replace(branch, list(terminator_of(body_of(branch)).operands))
