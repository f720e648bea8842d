"""Gives a role of its own the updates of an accumulator between a loop's gemms, as FlashAttention-4's correction has.

    for { %r = ...; %c *= %r; %c to %t; gemm into %t; %t to %c }
    ->  %c to %t; for { %r = ...; %r to shared; correction: %t *= shared, in strips; gemm into %t }; %t to %c

The accumulator then stays in tensor memory, and the program's threads never wait for its gemms inside the loop.
"""

from __future__ import annotations

from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import accesses_in
from tilec.analysis.footprint import SPARE_REGISTERS, bytes_without_reuse, registers_needed
from tilec.analysis.live_ranges import pipelined_loop_round
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.annotations import WARP_PRIVATE
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import remark
from tilec.ir.layouts import annotate_loop, layout_of
from tilec.ir.schedules import Place, Role, place_of, roles_of, set_place, set_roles
from tilec.ir.structure import Op, after, body_of, clone, enclosing, home_of, kernel_of, statements, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of
from tilec.layout import memory
from tilec.target import Target
from tilec.transforms.builders.redirect import redirect
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on
from tilec.transforms.schedule.graph import Declined, Graph, describe
from tilec.transforms.schedule.occupancy import added_threads, instructions_fit, resident_blocks
from tilec.transforms.schedule.slices import check_independent

from ..ptx import WARPGROUP
from .placement import HOME, Placement, Sharing

_CORRECTION = "correction"
# What each of its threads holds of a strip, and what it has in all.
_STRIP_REGISTERS, _REGISTERS = 32, 64
# The program's threads may be a trip ahead.
_DEPTH = 2
# For the alignment of each new buffer, and its mbarriers.
_SLACK_BYTES = 512


class _Accumulator(NamedTuple):
    """In `loop`, `copies` move `fragment` to `home` and back, and nothing but `updates` works on it there."""

    loop: Op
    fragment: Op
    home: Op
    copies: list[Op]
    updates: list[Op]


def _vectors_of(update: Op, fragment: Op) -> list[Op]:
    return list(dict.fromkeys(a.root for a in accesses_in(update, "fragment") if a.root != fragment))


def _check_update(op: Op, fragment: Op, graph: Graph) -> None:
    shape, label = buffer_type(fragment.result).shape, fragment.label.value
    if op.name != "tile.parallel" or op not in graph.nodes or graph.nodes[op].fences or tuple(op.extents) != shape:
        raise Declined(f"{describe(op)} is no plain update of all of '{label}'")
    for access in accesses_in(op):
        type_ = buffer_type(access.root.result)
        if access.root == fragment:
            if access.buffer != fragment.result or list(access.op.indices) != list(body_of(op).arguments):
                raise Declined(f"{describe(op)} does not update each element of '{label}' from itself")
        elif access.writes:
            raise Declined(f"{describe(op)} writes '{access.root.label.value}' too")
        elif access.scope != "local" and (access.scope != "fragment" or type_.size > max(shape) or type_.bits < 8):
            raise Declined(f"{describe(op)} reads '{access.root.label.value}', which is no vector in registers")


def _accumulator_of(store: Op, graph: Graph) -> _Accumulator | None:
    """`store` brings a fragment to tensor memory. None if a role would relieve the program's threads of nothing."""
    loop, fragment, home = pipelined_loop_round(store), root_of(store.source), root_of(store.destination)
    if loop is None or HOME not in home.attributes or "versions" in home.attributes:
        return None
    moves = walk(loop, "tile.tmem_copy")
    copies = [op for op in moves if {op.source, op.destination} == {fragment.result, home.result}]
    ops = (a.op for a in accesses_in(loop, "fragment") if a.root == fragment and a.op not in copies)
    updates = list(dict.fromkeys(enclosing(op, "tile.parallel") or op for op in ops))
    if not updates or len(copies) == len(moves):
        return None
    if any(a.root == home and a.op not in copies and a.op.name != "tile.gemm" for a in accesses_in(loop, "tmem")):
        raise Declined("its columns of tensor memory also hold other values")
    for op in updates:
        _check_update(op, fragment, graph)
    check_independent(updates, graph)
    return _Accumulator(loop, fragment, home, copies, updates)


def _check_room(found: list[_Accumulator], kernel: Op, target: Target) -> None:
    roles = roles_of(kernel)
    own, added = roles[0].threads, added_threads(roles, target) + WARPGROUP
    if own + added > target.max_threads or not instructions_fit(kernel, own + added, 1, target):
        raise Declined(f"a block of {own} threads cannot take {added} more")
    if "producer_registers" in kernel.attributes or not is_enabled(kernel, "register_budgets"):
        raise Declined("the compiler may not choose the roles' registers")
    budgets = target.role_registers(own, added, 1, get_attr(kernel, "consumer_registers"), _REGISTERS)
    for each in found:
        held = layout_of(each.fragment).extent * buffer_type(each.fragment.result).bits / 32
        if (needed := max(registers_needed(each.loop) - held, held + SPARE_REGISTERS)) > (budgets or [0])[0]:
            raise Declined(f"the program's threads would not keep the {needed:.0f} registers that they need")
    vectors = (buffer_type(v.result) for each in found for op in each.updates for v in _vectors_of(op, each.fragment))
    needed = bytes_without_reuse(kernel) + sum(_DEPTH * x.size * x.bits // 8 + _SLACK_BYTES for x in vectors)
    if needed + _SLACK_BYTES > target.shared_capacity:
        raise Declined("shared memory is full")


def _pass_on(vector: Op, update: Op) -> ir.Value:
    """Copies a vector to shared memory, as soon as it has the value that `update` reads."""
    type_, place = buffer_type(vector.result)._replace(scope="shared"), place_of(update)
    # The same warp writes an element in every trip, and a ring orders the reads.
    options = {"layout": memory.linear(type_.shape), "versions": _DEPTH, WARP_PRIVATE: True}
    passed = control.allocate(kernel_of(update), f"{vector.label.value}.passed", type_, **options)
    beside = statements(update.operation.block)
    earlier = reversed(beside[: beside.index(update)])
    writer = next((op for op in earlier if any(a.root == vector and a.writes for a in accesses_in(op))), None)
    follows = writer is not None and writer.name == "tile.parallel" and place_of(writer).stage == place.stage
    with after(writer) if follows else ir.InsertionPoint(update), control.parallel(type_.shape) as indices:
        control.store(control.load(vector.result, indices), passed, indices)
    annotate_loop(copy := home_of(indices[0]), layout_of(vector))
    set_place(copy, place_of(writer) if follows else place)
    return passed


def _strip_of(home: Op) -> Sharing:
    type_ = buffer_type(home.result)
    rows, columns = type_.shape
    widths = (n for n in range(columns, 0, -8) if columns % n == 0 and rows * n <= _STRIP_REGISTERS * WARPGROUP)
    width = next(widths, 8)
    sharing = Sharing.of(Placement.of(home, (rows, width)), type_.bits, range(WARPGROUP))
    assert sharing is not None
    return sharing


def _update_in_strips(update: Op, fragment: Op, home: Op) -> None:
    for vector in _vectors_of(update, fragment):
        redirect(update, vector, _pass_on(vector, update))
    sharing, place = _strip_of(home), Place(_CORRECTION, *place_of(update)[1:])
    type_ = buffer_type(fragment.result)._replace(shape=sharing.layout.shape)
    strip = control.allocate(kernel_of(update), f"{fragment.label.value}.strip", type_, layout=sharing.layout)
    for first in range(0, update.extents[1], type_.shape[1]):
        with ir.InsertionPoint(update):
            window = control.slice_of(home.result, (0, first), type_.shape)
            load = tile.TmemCopyOp(window, strip)
            with control.parallel(type_.shape) as (i, j):
                mapping = dict(zip(body_of(update).arguments, (i, s.value_of(s.add(j, first)))))
                for op in statements(body_of(update)):
                    clone(op, mapping)
            store = tile.TmemCopyOp(strip, window)
        annotate_loop(part := home_of(i), sharing.layout)
        for access in (each for each in accesses_in(part, "fragment") if each.root == fragment):
            at = list(access.op.operands).index(fragment.result)
            access.op.operands[at], access.op.operands[at + 2] = strip, j
        for op in (load, part, store):
            set_place(op, place)
    update.erase()


def _keep_in_tmem(found: _Accumulator) -> None:
    loop, fragment, home = found.loop, found.fragment.result, found.home.result
    for op in found.copies:
        op.erase()
    for point, ends in ((ir.InsertionPoint(loop), (fragment, home)), (after(loop), (home, fragment))):
        set_place(tile.TmemCopyOp(*ends, ip=point, loc=loop.location), place_of(loop))
    for update in found.updates:
        with update.location:
            _update_in_strips(update, found.fragment, found.home)


@kernel_pass("tile-nvvm-assign-correction")
def assign_correction(kernel: Op, target: Target) -> None:
    """Gives a role of its own the updates of an accumulator in tensor memory between a loop's gemms."""
    roles, has_issuer = roles_of(kernel), any(place_of(op).role for op in walk(kernel, "tile.gemm"))
    if not has_issuer or not is_enabled(kernel, "correction_role") or walk(kernel, "tile.placed"):
        return
    # Two blocks on a multiprocessor hide each other's waits already.
    if resident_blocks(kernel, target) > 1:
        return
    graph, found = Graph(kernel), list[_Accumulator]()
    for store in walk(kernel, "tile.tmem_copy"):
        try:
            if not any(store in each.copies for each in found) and (each := _accumulator_of(store, graph)):
                _check_room([*found, each], kernel, target)
                found.append(each)
        except Declined as reason:
            remark(store, f"no correction role updates '{root_of(store.source).label.value}': {reason}")
    for each in found:
        _keep_in_tmem(each)
    if found:
        rely_on("correction_role")
        set_roles(kernel, [*roles, Role(_CORRECTION, WARPGROUP)])
        set_attr(kernel, "producer_registers", _REGISTERS)
