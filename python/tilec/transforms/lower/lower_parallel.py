"""The one routine that partitions, vectorizes and guards every parallel loop.

    tile.parallel (%i, %j) {layout, predicate} { body }
    ->  if predicate { for each vector of slots, unrolled { %i, %j = layout(thread, slot); if no hole { body } } }

Accesses to fragments become accesses to slots. Serial loops that the program marks as vectorizable are built by the
same routine, for a single thread.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.effects import ELEMENT_OPS, accesses_in, by_root
from tilec.analysis.elements import touched_by
from tilec.analysis.evaluation import leaves, static_range
from tilec.analysis.lanes import Lanes, keeps_to_its_thread, unproved_addresses, vector_run
from tilec.analysis.locality import is_local, own_slot
from tilec.analysis.threads.recurrences import accesses_beside_recurrence
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.foreign import FOREIGN_OPS, Place, arguments_of
from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, ancestors, body_of, current_threads, enclosing, home_of, replace, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of, window_of
from tilec.layout import ownership, spread
from tilec.layout.digits import HOLE, Table
from tilec.layout.layout import TileLayout
from tilec.layout.predicate import Predicate
from tilec.plan import ALIGNMENT
from tilec.target import Target
from tilec.transforms.builders.positions import Placement, look_up, over_slots
from tilec.transforms.layouts.shuffle_reads import fetch_ahead, routes_of
from tilec.transforms.passes import kernel_pass

from .vectorize import Body, Loop, find_moves

# A loop with no fragments is unrolled up to this many vectors, and a loop that indexes one up to this many trips.
_MOST_VECTORS = 16
_MOST_TRIPS = 256
_MOST_OPS_BY_LANES = 4096
_MOST_NARROW_LOADS, _MOST_MOVES = 128, 64
_LOOPS = ("scf.for", "scf.while")


@kernel_pass("tile-lower-parallel")
def lower_parallel(kernel: Op, target: Target) -> None:
    """Turns each parallel loop into the code of one thread."""
    for access in accesses_in(kernel, "fragment", "local"):
        if access.op.name in FOREIGN_OPS:
            for place in arguments_of(access.op):
                if isinstance(place, Place) and place.buffer == access.buffer:
                    _unroll_indexing_loops(place.indices)
        elif access.op.name in ELEMENT_OPS:
            _unroll_indexing_loops(access.op.indices)
            if access.scope == "fragment" and enclosing(access.op, "tile.parallel") is None:
                _lower_per_thread_access(access.op)
    pipelines = {loop for wait in walk(kernel, "tile.copy_wait") for loop in ancestors(wait) if loop.name in _LOOPS}
    for op in walk(kernel, "tile.parallel"):
        with ir.InsertionPoint(op), op.location:
            _fetch_from_other_lanes(op, target)
            _by_alignment(op, target, functools.partial(_lower, pipelines=pipelines))
        op.erase()
    for op in reversed(walk(kernel, "scf.for")):
        if control.VECTORIZE in op.attributes:
            set_attr(op, control.VECTORIZE, None)
            with ir.InsertionPoint(op), op.location:
                if _serial_width(op, target, unproved_addresses(op)) == 1:
                    continue
                _by_alignment(op, target, _vectorize_serial)
            op.erase()


def _by_alignment(op: Op, target: Target, build: Callable[[Op, Target, Sequence[ir.Value]], None]) -> None:
    """Builds a loop. If its vectors depend on addresses that are only numbers, a test picks one of two versions."""
    addresses = unproved_addresses(op)
    if not addresses or not _gains_from(op, addresses, target):
        build(op, target, ())
        return

    def version(aligned: Sequence[ir.Value]) -> list[ir.Value]:
        build(op, target, aligned)
        return []

    is_aligned = s.compare("eq", s.bit_and(functools.reduce(arith.ori, addresses), ALIGNMENT - 1), 0)
    control.if_else(is_aligned, lambda: version(addresses), lambda: version(()))


def _loop_of(op: Op, target: Target, aligned: Sequence[ir.Value], variables: Collection[Op] = ()) -> Loop:
    if op.name == "scf.for":
        return Loop(op, Lanes(op, [op.induction_variable], [len(static_range(op) or ())], 0, aligned), target)
    layout = layout_of(op)
    return Loop(op, Lanes(op, body_of(op).arguments, layout.shape, vector_run(layout)[0], aligned, variables), target)


def _gains_from(op: Op, addresses: list[ir.Value], target: Target) -> bool:
    hopeful, wary = _loop_of(op, target, addresses), _loop_of(op, target, ())
    accesses = [access.op for access in accesses_in(op, "global") if access.op.name in ELEMENT_OPS]
    return any(hopeful.access_width(each) > wary.access_width(each) for each in accesses)


def _unroll_indexing_loops(indices: Sequence[ir.Value]) -> None:
    """A private buffer stays in registers only if its indices become constants."""
    for loop in {home_of(leaf) for index in indices for leaf in leaves(index)}:
        trips = static_range(loop) if loop.name == "scf.for" else None
        if trips and len(trips) <= _MOST_TRIPS and control.UNROLL not in loop.attributes:
            set_attr(loop, control.UNROLL, True)


def _lower_per_thread_access(op: Op) -> None:
    """Outside a parallel loop, a thread asks for its own element, or holds all of the fragment in row-major order."""
    layout = get_attr(root_of(op.buffer), "layout")
    own = (
        own_slot(op) if layout is not None and layout != spread.replicated(layout.shape, current_threads(op)) else None
    )
    with ir.InsertionPoint(op), op.location:
        indices, shape = [s.resize(index, 32) for index in op.indices], buffer_type(op.buffer).shape
        slot = s.value_of(s.linearize(indices, shape) if own is None else own)
        if op.name == "tile.load":
            replace(op, [tile.load_slot(op.result.type, op.buffer, slot)])
        else:
            tile.store_slot(op.value, op.buffer, slot)
            op.erase()


def _width(loop: Loop, limit: int, slots: dict[Op, Table]) -> int:
    """The widest vector that some access can use, if the iterations can be interleaved at all."""
    for op in walk(loop.op, *FOREIGN_OPS):
        if "order" in op.attributes or any(each.writes or each.scope == "local" for each in accesses_in(op)):
            return 1
    accesses = [access for access in accesses_in(loop.op) if access.op.name in ELEMENT_OPS]
    for access in accesses:
        # A variable, or an element that several lanes update, carries a value from one iteration to the next.
        if access.root in loop.lanes.variables:
            continue
        if access.writes and access.scope == "local":
            limit = min(limit, max(map(loop.lanes.distinct_run, access.op.indices), default=1))
        elif access.writes and access.scope == "fragment":
            while limit > 1 and ownership.holds_twice(slots[access.op].reshape(len(slots[access.op]) // limit, -1)):
                limit //= 2
        elif access.op.name == "tile.store" and any(other.reads and other.root == access.root for other in accesses):
            limit = 1 if min(map(loop.lanes.run, access.op.indices), default=limit) > 1 else limit
    if loop.lanes.variables:
        beside = accesses_beside_recurrence(body_of(loop.op), loop.lanes, limit)
        accesses = [access for access in accesses if access.scope in ("global", "shared") and access.op in beside]
    widths = [2 if access.scope == "fragment" else loop.access_width(access.op) for access in accesses]
    return min(limit, max(widths, default=1))


def _variables_of(op: Op, run: int) -> set[Op]:
    """The local buffers that a loop writes, if it may be built with the statements that touch them lane by lane."""
    accesses = accesses_in(op)
    variables = {access.root for access in accesses if access.writes and access.scope == "local"}
    is_plain = variables and keeps_to_its_thread(op) and not any("order" in each.op.attributes for each in accesses)
    return variables if is_plain and len(walk(op)) * run <= _MOST_OPS_BY_LANES else set()


def _holds(predicate: Predicate | None, thread: ir.Value, threads: range) -> ir.Value | None:
    if predicate is None:
        return None
    rank = s.sub(thread, predicate.first)
    partial = (predicate.first, predicate.end) != (threads.start, threads.stop)
    checks = [s.compare("ult", s.rem(rank, period), limit) for period, limit in predicate.terms]
    return s.all_of([s.compare("ult", rank, predicate.end - predicate.first) if partial else None, *checks])


def _fetch_from_other_lanes(op: Op, target: Target) -> None:
    layout = layout_of(op)
    for root, accesses in by_root(accesses_in(op, "fragment")).items():
        for access in () if any(access.writes for access in accesses) else accesses:
            fragment = layout_of(root)
            if not is_local(op, layout, [access]) and (routes := routes_of(access, op, layout, fragment, target)):
                fetch_ahead(access, op, layout, *routes, target)


def _slot_tables(op: Op, layout: TileLayout) -> dict[Op, tuple[Table, tuple[Op, ...]]]:
    """For each fragment access, its slot by loop slot and by the trips of some serial loops."""
    tables = {}
    for access in accesses_in(op, "fragment"):
        touched = touched_by(access.op, op)
        slots = touched and ownership.slots_for(layout, layout_of(access.root), touched.elements)
        if touched is None or slots is None:
            label = window_of(access.buffer).label
            raise PassError(access.op, f"other threads hold '{label}'; run --tile-materialize-layouts first")
        trips = [len(static_range(loop) or ()) for loop in touched.serial]
        tables[access.op] = slots.reshape(-1, *trips), touched.serial
    return tables


def _by_loop_slot(slots: Table) -> Table:
    """A row for each loop slot, with each fragment slot that it touches once."""
    rows = np.sort(slots.reshape(len(slots), -1), axis=1)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = HOLE
    return rows


def _lower(op: Op, target: Target, aligned: Sequence[ir.Value], pipelines: set[Op]) -> None:
    layout, predicate, threads = layout_of(op), get_attr(op, "predicate"), current_threads(op)
    loop, (dim, run) = _loop_of(op, target, aligned), vector_run(layout)
    tables, thread = _slot_tables(op, layout), s.thread_id()
    has_own_vectors = not tables and any(control.VECTORIZE in inner.attributes for inner in walk(op, "scf.for"))
    run = 1 if has_own_vectors or get_attr(op, "coalesced_width") == 1 else run
    by_slot = {access: _by_loop_slot(slots) for access, (slots, _) in tables.items()}
    width = _width(loop, run, by_slot)
    if width == 1 < run and (variables := _variables_of(op, run)):
        loop = _loop_of(op, target, aligned, variables)
        width = _width(loop, run, by_slot)
    vectors = layout.extent // width
    is_asynchronous = "asynchronous" in op.attributes
    waits = not is_asynchronous and vectors >= _MOST_VECTORS and _may_move_at_once(op, target, pipelines)
    if waits or is_asynchronous:
        loop.moves = find_moves([access.op for access in accesses_in(op, "shared") if access.op.name == "tile.store"])
    with control.when(_holds(predicate, thread, threads)):
        placement = Placement(layout, thread, np.array(threads) if predicate is None else predicate.threads)
        with over_slots(vectors) if tables else _over_vectors(op, vectors, width) as number:

            def slot_of(access: Op, lane: int, value_of: Callable[[ir.Value], ir.Value]) -> s.Int:
                slots, serial = tables[access]
                trips = [
                    s.resize(
                        s.div(s.sub(value_of(each.induction_variable), s.known(each.lowerBound)), s.known(each.step)),
                        32,
                    )
                    for each in serial
                ]
                return look_up(slots[lane::width], [number, *trips])

            def index_on(index: ir.Value, lane: int) -> ir.Value:
                return s.value_of(s.add(coordinates[index.arg_number], lane if index.arg_number == dim else 0))

            coordinates, is_element = placement.element(s.mul(number, width))
            with control.when(is_element):
                loop.slot_of, loop.leader = slot_of, placement.is_leader(s.mul(number, width))
                Body(loop, width, index_on).build(body_of(op))
    if waits and loop.moves:
        tile.CopyCommitOp()
        tile.CopyWaitOp(0, [])


def _only_loads_a_tile(op: Op) -> bool:
    return [(access.scope, access.writes) for access in accesses_in(op)] == [("global", False), ("shared", True)]


def _over_vectors(op: Op, vectors: int, width: int) -> AbstractContextManager[s.Int]:
    """Elements that are too narrow to move asynchronously wait in registers, so many of their loads start together."""
    is_narrow = _only_loads_a_tile(op) and width * buffer_type(accesses_in(op)[0].buffer).bits < 32
    # An asynchronous move takes no register, and unrolled it is about one instruction.
    most = _MOST_NARROW_LOADS if is_narrow else _MOST_MOVES if "asynchronous" in op.attributes else _MOST_VECTORS
    if vectors <= most:
        return over_slots(vectors)
    return control.loop(0, vectors, unroll=32 if is_narrow else 4)


def _may_move_at_once(op: Op, target: Target, pipelines: set[Op]) -> bool:
    """Whether a long copy to shared memory may start all its moves and then wait, where registers would hold a few."""
    if not target.async_move_sizes or get_attr(op, "prefer_instruction") == "sync":
        return False
    # Its wait would also stop for the moves that a pipeline round it has in flight.
    return _only_loads_a_tile(op) and pipelines.isdisjoint(ancestors(op))


def _serial_width(op: Op, target: Target, aligned: Sequence[ir.Value]) -> int:
    trips = static_range(op)
    has_slots = walk(op, "tile.load_slot", "tile.store_slot")
    if not trips or trips != range(len(trips)) or has_slots or walk(op, "tile.barrier") or len(op.results):
        return 1
    # The parallel loop round this one may have been vectorized already.
    if any(isinstance(value.type, ir.VectorType) for inner in walk(op) for value in (*inner.operands, *inner.results)):
        return 1
    loop = _loop_of(op, target, aligned)
    return _width(loop, loop.lanes.limit, {})


def _vectorize_serial(op: Op, target: Target, aligned: Sequence[ir.Value]) -> None:
    loop, trips, bits = _loop_of(op, target, aligned), len(static_range(op) or ()), op.induction_variable.type.width
    width = _width(loop, loop.lanes.limit, {})
    with control.loop(0, trips, width, unroll=trips <= _MOST_TRIPS) as start:
        Body(loop, width, lambda _, lane: s.resize(s.add(start, lane), bits)).build(op.body)
