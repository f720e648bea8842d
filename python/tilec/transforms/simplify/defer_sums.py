"""Takes the cross-lane steps of a sum out of a loop that only goes on adding to it.

    for { part = reduce<add> x; total = total * factor + part }
    ->  keep total on one lane of each row;  for { the same, each lane with its own share };  sum total over the lanes

If a row spans several warps, their exchange through shared memory leaves the loop too, and with it a barrier.
Multiplying the shares by a common factor is left to fast math, since a share of zero times infinity is not a number.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.effects import Access, accesses_in, by_root, is_pure
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.annotations import WITHIN_THREAD
from tilec.ir.attributes import enum_attr, get_attr, set_attr
from tilec.ir.layouts import annotate_loop, layout_of
from tilec.ir.structure import (
    Op,
    after,
    body_of,
    clone,
    current_threads,
    enclosing,
    is_inside,
    parent_of,
    statements,
    users,
    walk,
)
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of, scope_of, window_of
from tilec.layout.digits import HOLE
from tilec.layout.reduction import Reduction, plan_reduction
from tilec.target import Target
from tilec.transforms.builders.positions import Placement
from tilec.transforms.passes import is_enabled, kernel_pass


def _flow(start: Op, accesses: dict[Op, list[Access]]) -> tuple[dict[Op, None], set[ir.Value], set[Op]] | None:
    """The fragments and values that `start` reaches, and the ops that use them. None unless all of those are sums."""
    roots, values = {start: None}, set()
    steps: set[Op] = set()
    stack = [access.op.result for access in accesses[start] if access.op.name == "tile.load"]
    while stack:
        values.add(value := stack.pop())
        for op in set(users(value)) - steps:
            steps.add(op)
            if op.name in ("arith.addf", "arith.subf", "arith.mulf", "arith.divf"):
                stack.append(op.result)
            elif op.name != "tile.store" or scope_of(op.buffer) != "fragment":
                return None
            elif (root := root_of(op.buffer)) not in roots:
                roots[root] = None
                stack += [access.op.result for access in accesses[root] if access.op.name == "tile.load"]
    return roots, values, steps


def _is_linear(op: Op, shares: set[ir.Value], may_scale: bool) -> bool:
    kinds = [operand in shares for operand in op.operands]
    if op.name in ("arith.addf", "arith.subf"):
        return all(kinds)
    return op.name == "tile.store" or (
        may_scale and (kinds == [True, False] or (op.name, sum(kinds)) == ("arith.mulf", 1))
    )


class _Sum(NamedTuple):
    reduce: Op
    # The loops that pass the warps' partial sums through shared memory and add them up, if a row spans several.
    exchange: list[Op]
    # The op that writes the totals, and their fragment.
    last: Op
    result: ir.Value


def _sum_of(reduce: Op, plan: Reduction) -> _Sum | None:
    if plan.partial.shape == plan.total.shape:
        return _Sum(reduce, [], reduce, reduce.destination)
    beside = [op for op in statements(reduce.operation.block) if not is_pure(op)]
    exchange = beside[beside.index(reduce) + 1 :][:2]
    if [op.name for op in exchange] != ["tile.parallel"] * 2:
        return None
    passed, summed = ([each for each in accesses_in(op) if each.writes] for op in exchange)
    is_plain = len(users(reduce.destination)) == 2 and len(passed) == len(summed) == 1
    if not is_plain or get_attr(passed[0].root, "purpose") != "scratch" or summed[0].scope != "fragment":
        return None
    # Only that exchange may reach the partial sums, and its loop must keep to the lanes that hold the totals.
    layouts = (layout_of(op).table for op in (exchange[1], summed[0].root))
    is_own = all(is_inside(op, exchange[0]) or is_inside(op, exchange[1]) for op in users(passed[0].root.result))
    is_whole = summed[0].buffer == summed[0].root.result and all(np.array_equal(x, plan.total.table) for x in layouts)
    return _Sum(reduce, exchange, summed[0].op, summed[0].buffer) if is_own and is_whole else None


def _fragments_of_shares(found: _Sum, loop: Op, may_scale: bool, warp_size: int) -> list[Op] | None:
    """The fragments in which each lane would hold a share, if the loop never needs their totals."""
    start, accesses = root_of(found.result), by_root(accesses_in(loop, "fragment"))
    table = layout_of(start).table
    if (flow := _flow(start, accesses)) is None or (table == HOLE).any() or len(table) % warp_size:
        return None
    roots, shares, steps = flow
    if not all(_is_linear(op, shares, may_scale) for op in steps):
        return None
    for access in (access for root in roots for access in accesses[root] if access.op != found.last):
        around = parent_of(access.op)
        if around is None or around.name != "tile.parallel" or (access.writes and access.op not in steps):
            return None
        # Each iteration must keep to its own element, on the lanes that hold it.
        aligned = all(np.array_equal(layout_of(op).table, table) for op in (around, access.root))
        if (
            not aligned
            or not set(access.op.indices) <= set(body_of(around).arguments)
            or access.buffer != access.root.result
        ):
            return None
    return list(roots)


def _update(root: Op, change: Callable[[ir.Value], ir.Value]) -> None:
    with control.parallel(buffer_type(root.result).shape) as indices:
        annotate_loop(ir.InsertionPoint.current.block.owner.opview, layout_of(root))
        control.store(change(control.load(root.result, indices)), root.result, indices)


def _copy_rows(source: ir.Value, destination: ir.Value, axis: int | None = None) -> None:
    """Each lane copies its own replica, and does so to all positions along `axis`."""
    shape = buffer_type(destination).shape
    with control.parallel(shape) as indices:
        annotate_loop(ir.InsertionPoint.current.block.owner.opview, layout_of(root_of(destination)))
        kept = [dim for dim in range(len(shape)) if dim != axis]
        row = s.linearize([indices[dim] for dim in kept], [shape[dim] for dim in kept])
        control.store(control.load(source, s.digits(row, buffer_type(source).shape[::-1])[::-1]), destination, indices)


def _defer(found: _Sum, loop: Op, seen_outside: list[Op], plan: Reduction, target: Target) -> None:
    reduce, masks = found.reduce, plan.lane_masks

    def keep_on_one_lane(value: ir.Value) -> ir.Value:
        return arith.select(is_first, value, s.constant(-0.0, value.type))

    def sum_over_lanes(value: ir.Value) -> ir.Value:
        for mask in masks:
            other = tile.shuffle(value.type, enum_attr("shuffle", "xor"), value, s.constant(mask), target.warp_size)
            value = arith.addf(value, other)
        return value

    for root in seen_outside:
        with ir.InsertionPoint(loop):
            tests = [s.compare("eq", s.bit_and(s.thread_id(), sum(masks)), 0)]
            if found.exchange:
                place, _ = Placement(plan.partial, s.thread_id(), np.array(current_threads(loop))).element(0)
                tests.append(s.compare("eq", place[reduce.axis.value], 0))
            is_first = s.all_of(tests)
            _update(root, keep_on_one_lane)
        with after(loop):
            _update(root, sum_over_lanes)
            if found.exchange:
                _copy_rows(root.result, reduce.destination, reduce.axis.value)
                for op in found.exchange:
                    clone(op, {})
                _copy_rows(found.result, root.result)
    set_attr(reduce, WITHIN_THREAD, True)
    reduce.operands[1] = found.result
    for op in found.exchange:
        op.erase()


@kernel_pass("tile-defer-sums")
def defer_sums(kernel: Op, target: Target) -> None:
    """Takes the cross-lane steps of a sum out of a loop that only goes on adding to it."""
    holding_shares: set[Op] = set()
    for reduce in walk(kernel, "tile.reduce") if is_enabled(kernel, "deferred_sums") else ():
        loop, source = enclosing(reduce, "scf.for"), window_of(reduce.source)
        if (
            loop is None
            or parent_of(reduce) != loop
            or (get_attr(reduce, "combiner"), source.type.element) != ("add", "f32")
        ):
            continue
        layout = layout_of(source.root).reshape(source.shape)
        plan = plan_reduction(layout, reduce.axis.value, current_threads(reduce), target.warp_size)
        found = _sum_of(reduce, plan) if plan.lane_masks else None
        roots = found and _fragments_of_shares(found, loop, bool(get_attr(kernel, "fast_math")), target.warp_size)
        # Where two sums meet, one is the other's factor, and must be whole.
        if found and roots and holding_shares.isdisjoint(roots):
            seen_outside = [root for root in roots if not all(is_inside(op, loop) for op in users(root.result))]
            # The exchange after the loop passes through the fragment of the totals.
            if not found.exchange or root_of(found.result) not in seen_outside:
                holding_shares.update(roots)
                with reduce.location:
                    _defer(found, loop, seen_outside, plan, target)
