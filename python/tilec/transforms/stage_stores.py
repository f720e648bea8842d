"""Sends a tile that would leave in narrow pieces, as an accumulator does, through shared memory and the copy engine.

    tile.parallel (%i, %j) in [128, 256] { tile.store %v, %C[%y + %i, %x + %j] }

becomes, for each chunk of columns, a loop that stores into a small shared buffer, and a bulk copy of that buffer. Two
buffers take turns, so that the stages of a pipeline keep their memory.
"""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import copy_attrs, get_attr
from tilec.ir.structure import Op, body_of, clone, definer, parent_of, statements, walk
from tilec.ir.windows import root_of, window_of
from tilec.layout import memory
from tilec.layout.digits import HOLE
from tilec.layout.layout import TileLayout
from tilec.target import Target

from .analysis.effects import accesses_in
from .analysis.footprint import bytes_of, bytes_without_reuse
from .hoisting import hoisted
from .infer_layouts import annotate_loop
from .lower_parallel import vector_run
from .passes import is_enabled, kernel_pass
from .persist_blocks import producer_copies
from .select_copies import BULK, store_refusal

# Below this many elements on each thread, the barriers cost more than the narrow stores.
_FEWEST_SLOTS = 16


def _terms(value: ir.Value) -> list[ir.Value]:
    op = definer(value)
    return _terms(op.lhs) + _terms(op.rhs) if op is not None and op.name == "arith.addi" else [value]


def _destination(store: Op, loop: Op) -> ir.Value | None:
    """Builds the slice that `store` fills over the whole loop, if it fills one row by row."""
    remaining, origin, shape = list(zip(body_of(loop).arguments, loop.extents)), [], []
    for index in store.indices:
        terms = _terms(index)
        steps = bool(remaining) and remaining[0][0] in terms
        if steps:
            terms.remove(remaining[0][0])
        shape.append(remaining.pop(0)[1] if steps else 1)
        parts = [hoisted(term, loop, {}) for term in terms]
        if any(part is None for part in parts):
            return None
        origin.append(s.add(*parts))
    return None if remaining else control.slice_of(store.buffer, origin, shape)


def _room(kernel: Op, loop: Op, target: Target) -> int:
    """The shared memory that is sure to be free while `loop` runs."""
    free = target.shared_capacity - bytes_without_reuse(kernel)
    if not is_enabled(kernel, "shared_reuse") or parent_of(loop) != kernel:
        return free
    rest = statements(body_of(kernel))
    live = {access.root for op in rest[rest.index(loop) :] for access in accesses_in(op, "shared")}
    rings = {root_of(copy.destination) for copy in producer_copies(kernel)}
    # A buffer in the bytes of a dead ring needs no more than that ring had.
    return max(free, *(bytes_of(ring) for ring in rings - live), 0) if free >= 0 else 0


def _columns(layout: TileLayout, start: int, count: int) -> TileLayout:
    row, column = np.divmod(layout.table, layout.shape[1])
    table = np.where((layout.table != HOLE) & (column // count == start // count), row * count + column - start, HOLE)
    return TileLayout((layout.shape[0], count), table[:, (table != HOLE).any(axis=0)])


@kernel_pass("tile-stage-stores")
def stage_stores(kernel: Op, target: Target) -> None:
    """Sends tiles that would leave in narrow pieces through shared memory and the copy engine."""
    if not target.has_bulk_copies or not is_enabled(kernel, "staged_stores"):
        return
    for loop in walk(kernel, "tile.parallel"):
        layout, writes = get_attr(loop, "layout"), [access for access in accesses_in(loop) if access.writes]
        hand_tuned = any(name in loop.attributes for name in ("disable_tma", "coalesced_width", "loop_layout"))
        if hand_tuned or layout is None or len(layout.shape) != 2 or layout.extent < _FEWEST_SLOTS or len(writes) != 1:
            continue
        store = writes[0].op
        if writes[0].scope != "global" or store.name != "tile.store" or store not in statements(body_of(loop)):
            continue
        narrow = vector_run(layout)[1] * window_of(store.buffer).type.bits < 8 * target.vector_bytes
        if narrow and store.mask is None and not store_refusal(kernel, writes[0].root):
            with ir.InsertionPoint(loop), loop.location:
                staged = _stage(kernel, loop, store, target)
            if staged:
                loop.erase()


def _stage(kernel: Op, loop: Op, store: Op, target: Target) -> bool:
    (rows, columns), tensor, room = loop.extents, window_of(store.buffer), _room(kernel, loop, target)
    widths = [
        width
        for width in memory.panel_widths((rows, columns), tensor.type.bits)
        if width > 16 and rows * min(2 * width, columns * tensor.type.bits // 8) <= room
    ]
    if not widths or (whole := _destination(store, loop)) is None:
        return False
    count, destination = widths[0] * 8 // tensor.type.bits, window_of(whole)
    # Two chunks take no less room than the whole tile, and more barriers.
    count = columns if columns == 2 * count else count
    type_ = tensor.type._replace(shape=(rows, count), scope="shared")
    layout = memory.panels(type_.shape, type_.bits, widths[0])
    buffers = [control.allocate(kernel, f"{tensor.label}.staging", type_, layout=layout) for _ in range(2)]
    chunks = [
        control.slice_of(store.buffer, destination.at([start]), (*destination.shape[:-1], count))
        for start in range(0, columns, count)
    ]
    if destination.shape[-1] != columns or target.bulk_copy_refusal(buffers[0], chunks[0]):
        return False
    for number, chunk in enumerate(chunks):
        part = control.new_parallel((rows, count))
        annotate_loop(part, _columns(get_attr(loop, "layout"), number * count, count))
        with ir.InsertionPoint(body_of(part)):
            i, j = body_of(part).arguments
            mapping = dict(zip(body_of(loop).arguments, (i, s.add(j, number * count))))
            for op in statements(body_of(loop)):
                if op == store:
                    control.store(mapping.get(store.value, store.value), buffers[number % 2], (i, j))
                else:
                    clone(op, mapping)
        copy = tile.CopyOp(buffers[number % 2], chunk, instruction=BULK)
        copy_attrs(loop, copy, ["eviction_policy"])
    return True
