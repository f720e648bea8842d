"""Turns each reduction into the code of one thread: combine its own slots, then exchange with other lanes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.annotations import WITHIN_THREAD
from tilec.ir.attributes import enum_attr, get_attr
from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, current_threads, kernel_of, walk
from tilec.ir.types import BufferType, parse_type, value_name
from tilec.ir.windows import window_of
from tilec.layout.digits import Digit, Table
from tilec.layout.layout import TileLayout
from tilec.layout.reduction import Reduction, plan_reduction
from tilec.target import Target
from tilec.transforms.builders.positions import Placement, look_up, over_slots
from tilec.transforms.math.by_lanes import from_lanes, lanes
from tilec.transforms.passes import kernel_pass

_CHAINS = 4
_BALLOT_BITS = 32


@kernel_pass("tile-lower-reductions")
def lower_reductions(kernel: Op, target: Target) -> None:
    """Turns each reduction into register arithmetic and shuffles."""
    for op in walk(kernel, "tile.reduce"):
        with ir.InsertionPoint(op), op.location, control.when(_has_work(op, target)):
            _lower(op, target)
        op.erase()


def _has_work(op: Op, target: Target) -> ir.Value | None:
    """Whether this thread's warp holds any of a reduction's source or result. None if all do."""
    last = max(layout_of(window_of(each).root).threads[-1] for each in (op.source, op.destination))
    end = int(last // target.warp_size + 1) * target.warp_size
    return s.compare("ult", s.thread_id(), end) if end < current_threads(op).stop else None


def _chains(plan: Reduction, combiner: str, element: str) -> int:
    """Each step of one chain waits for the step before. A sum has one, which keeps pace with what makes its terms."""
    is_long = len(plan.slots) >= 4 * _CHAINS * plan.partial.extent
    return _CHAINS if is_long and combiner in ("max", "min") and element in ("f32", "i32", "ui32") else 1


def _ranks(slots: Table) -> Table:
    """How many earlier slots go into the same result as each."""
    order = np.argsort(slots, kind="stable")
    return np.argsort(order) - np.searchsorted(slots[order], slots)


def _comes_in_pairs(plan: Reduction) -> bool:
    """Whether slots `2n` and `2n + 1` always go into one result, and each result takes several such pairs."""
    return len(plan.slots) >= 4 * plan.partial.extent and np.array_equal(plan.slots[::2], plan.slots[1::2])


def _sum_in_pairs(op: Op, plan: Reduction, term: Callable[[s.Int], ir.Value]) -> None:
    """Adds up the even slots and the odd ones side by side, which halves the instructions."""
    result, count = window_of(op.destination).buffer, plan.partial.extent
    sums = control.allocate(kernel_of(op), "sums", BufferType((2 * count,), "f32", "local"))
    with over_slots(count) as slot:
        control.store(from_lanes([s.identity_of("add", "f32")] * 2), sums, [s.mul(slot, 2)])
    with over_slots(len(plan.slots) // 2) as pair:
        terms = from_lanes([term(s.add(s.mul(pair, 2), lane)) for lane in range(2)])
        into = [s.mul(look_up(plan.slots[::2], [pair]), 2)]
        control.store(s.combine("add", "f32", control.load(sums, into, 2), terms), sums, into)
    with over_slots(count) as slot:
        total = s.combine("add", "f32", *lanes(control.load(sums, [s.mul(slot, 2)], 2)))
        tile.store_slot(total, result, s.value_of(slot))


def _lower(op: Op, target: Target) -> None:
    source, result = window_of(op.source), window_of(op.destination).buffer
    layout, threads = layout_of(source.root).reshape(source.shape), current_threads(op)
    plan = plan_reduction(layout, op.axis.value, threads, target.warp_size)
    combiner, element = get_attr(op, "combiner"), source.type.element
    type_, nothing = parse_type(value_name(element)), s.identity_of(combiner, element)
    count, chains = plan.partial.extent, _chains(plan, combiner, element)
    partial = result
    if chains > 1:
        type_of_chains = BufferType((count * chains,), element, "fragment")
        on_each_thread = TileLayout.distributed(type_of_chains.shape, [], [Digit(count * chains, 1)])
        partial = control.allocate(kernel_of(op), "chains", type_of_chains, layout=on_each_thread)
    with over_slots(count * chains) as slot:
        tile.store_slot(nothing, partial, s.value_of(slot))
    placement = Placement(layout, s.thread_id(), np.array(threads))

    def term(slot: s.Int) -> ir.Value:
        value, is_element = tile.load_slot(type_, source.buffer, s.value_of(slot)), placement.element(slot)[1]
        return value if is_element is None else arith.select(is_element, value, nothing)

    if target.adds_float_pairs and (combiner, element) == ("add", "f32") and _comes_in_pairs(plan):
        _sum_in_pairs(op, plan, term)
    else:
        with over_slots(layout.extent) as slot:
            value, into = term(slot), s.value_of(look_up(plan.slots * chains + _ranks(plan.slots) % chains, [slot]))
            tile.store_slot(s.combine(combiner, element, tile.load_slot(type_, partial, into), value), partial, into)
    with over_slots(count) as slot:
        values = [tile.load_slot(type_, partial, s.value_of(s.add(s.mul(slot, chains), n))) for n in range(chains)]
        while len(values) > 1:
            values = [s.combine(combiner, element, a, b) for a, b in zip(values[::2], values[1::2])]
        (value,) = values
        masks = () if WITHIN_THREAD in op.attributes else plan.lane_masks
        if element == "i1" and combiner in ("and", "or") and sum(masks) + 1 == target.warp_size == _BALLOT_BITS:
            votes = tile.vote(parse_type("i32"), enum_attr("vote", "ballot"), value)
            value, masks = s.compare("eq", votes, -1) if combiner == "and" else s.compare("ne", votes, 0), ()
        for mask in masks:
            other = tile.shuffle(value.type, enum_attr("shuffle", "xor"), value, s.constant(mask), target.warp_size)
            value = s.combine(combiner, element, value, other)
        tile.store_slot(value, result, s.value_of(slot))
