"""Keeps a large fragment that only gathers terms for a reduction in one register for each of a thread's results.

    for { p[i, j] += x };  reduce p along j
    ->  for { p[i, j] += x;  a thread's first slot of each row takes its others, which become the identity };  reduce

LLVM then finds those other slots constant, and adds each term straight to the first.
"""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import Access, accesses_in, by_root
from tilec.analysis.elements import serial_sources
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, after, ancestors, body_of, current_threads, enclosing, parent_of, users
from tilec.ir.types import buffer_type
from tilec.layout.digits import HOLE, Table
from tilec.layout.reduction import plan_reduction
from tilec.target import Target
from tilec.transforms.builders.positions import look_up
from tilec.transforms.passes import is_enabled, kernel_pass

# Up to this many slots are better left as independent chains.
_FEW_SLOTS = 32
_COMBINING_OPS = {
    ("add", "f32"): "arith.addf",
    ("add", "f64"): "arith.addf",
    ("add", "i32"): "arith.addi",
    ("max", "f32"): "arith.maxnumf",
    ("min", "f32"): "arith.minnumf",
}


def _store_of_update(load: Op, combining_op: str) -> Op | None:
    """The store that puts back what `load` gave, combined with something else."""
    value = load.result
    while len(uses := list(value.uses)) == 1 and (op := uses[0].owner.opview).name == combining_op:
        value = op.result
    if len(uses) != 1 or op.name != "tile.store" or op.operation.block != load.operation.block:
        return None
    return op if (op.value, op.buffer, *op.indices) == (value, load.buffer, *load.indices) else None


def _overwrites_all(store: Op) -> bool:
    loop = parent_of(store)
    assert loop is not None
    is_whole = loop.name == "tile.parallel" and tuple(loop.extents) == buffer_type(store.buffer).shape
    return is_whole and store.mask is None and list(store.indices) == list(body_of(loop).arguments)


def _stores_to_follow(accesses: list[Access], combining_op: str) -> list[Op] | None:
    """The stores among `accesses`, if it makes no difference to any of those which slot of a row holds what."""
    ops = [access.op for access in accesses]
    if any(op.name not in ("tile.load", "tile.store") or enclosing(op, "tile.parallel") is None for op in ops):
        return None
    updates = {op: _store_of_update(op, combining_op) for op in ops if op.name == "tile.load"}
    if not updates or any(store is None or ops[ops.index(load) + 1] != store for load, store in updates.items()):
        return None
    stores = [op for op in ops if op.name == "tile.store"]
    return stores if all(store in updates.values() or _overwrites_all(store) for store in stores) else None


def _sweep_of(store: Op) -> Op:
    """The outermost loop on whose index the place of `store` depends."""
    loop = enclosing(store, "tile.parallel")
    assert loop is not None
    serial = serial_sources(store.indices, loop) or ()
    return [loop, *(outer for outer in ancestors(loop) if outer in serial)][-1]


def _fold(fragment: ir.Value, rows: Table, combiner: str) -> None:
    """`rows` says to which of the thread's results each slot belongs."""
    _, firsts, numbers = np.unique(rows, return_index=True, return_inverse=True)
    others, element = np.setdiff1d(np.arange(len(rows)), firsts), buffer_type(fragment).element
    nothing = s.identity_of(combiner, element)
    with control.unrolled(len(others)) as number:
        first, other = (s.value_of(look_up(table, [number])) for table in (firsts[numbers[others]], others))
        total, term = (tile.load_slot(nothing.type, fragment, slot) for slot in (first, other))
        tile.store_slot(s.combine(combiner, element, total, term), fragment, first)
        tile.store_slot(nothing, fragment, other)


@kernel_pass("tile-fold-partials")
def fold_partials(kernel: Op, target: Target) -> None:
    """Combines a thread's terms of a reduction as they arise, where keeping them would take many registers."""
    for root, accesses in by_root(accesses_in(kernel, "fragment")).items() if is_enabled(kernel, "folded_sums") else ():
        reads = [each.op for each in accesses if each.op.name == "tile.reduce" and each.op.source == root.result]
        if len(reads) != 1 or (layout := layout_of(root)).extent <= _FEW_SLOTS or (layout.table == HOLE).any():
            continue
        (reduce,), threads = reads, range(len(layout.table))
        is_plain = set(users(root.result)) == {each.op for each in accesses}
        combiner = get_attr(reduce, "combiner")
        combining_op = _COMBINING_OPS.get((combiner, buffer_type(root.result).element))
        if not combining_op or not is_plain or any(current_threads(each.op) != threads for each in accesses):
            continue
        rows = plan_reduction(layout, reduce.axis.value, threads, target.warp_size).slots
        stores = _stores_to_follow([each for each in accesses if each.op != reduce], combining_op)
        if stores and len(set(rows)) < len(rows):
            for loop in dict.fromkeys(map(_sweep_of, stores)):
                with after(loop), loop.location:
                    _fold(root.result, rows, combiner)
