"""Builds the prefetch of a sweep: each thread takes some points of its sample, and works out what is loaded there.

Each condition and bound on the way to the load is tested again, so no address is touched that the program spares.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.addressing.sweeps import THREAD, Sweep
from tilec.analysis.evaluation import can_apply
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.structure import Op, clone, current_threads, definer, enclosing, home_of, kernel_of, statements

from .pointers import pointer_type

# Builds the instruction that fetches the line of an address.
Fetch = Callable[[ir.Value], None]
_LANES = 32


def _rebuilt(value: ir.Value, mapping: dict[ir.Value, ir.Value]) -> ir.Value:
    op = definer(value)
    if value in mapping or op is None or enclosing(op, "tile.kernel") is None:
        return mapping.get(value, value)
    if can_apply(op) or op.name in ("arith.constant", "tile.tensor"):
        mapping[value] = clone(op, {operand: _rebuilt(operand, mapping) for operand in op.operands}).result
    return mapping.get(value, value)


def _address(sweep: Sweep, positions: dict[Hashable, s.Int], block: Sequence[s.Int], tests: ExitStack) -> ir.Value:
    """Builds the address that is loaded at `positions`. `tests` gets the branches that are taken only if it is."""
    mapping = {key: s.value_of(at) for key, at in positions.items() if isinstance(key, ir.Value)}
    mapping |= dict.fromkeys(sweep.named("tile.thread_id"), s.value_of(positions[THREAD]))
    mapping |= {value: s.value_of([*block, 0, 0][home_of(value).axis.value]) for value in sweep.named("tile.block_id")}
    for op in sweep.nest:
        if op.name == "scf.for":
            start, stop, step = (_rebuilt(each, mapping) for each in (op.lowerBound, op.upperBound, op.step))
            trip = s.resize(positions[op.induction_variable], start.type.width)
            index = mapping[op.induction_variable] = s.value_of(s.add(start, s.mul(trip, step)))
            tests.enter_context(control.when(s.compare("slt", index, stop)))
        elif op.name == "scf.if":
            holds = _rebuilt(op.condition, mapping)
            tests.enter_context(control.when(holds if sweep.holds_in(op) else s.xor(holds, 1)))
    tests.enter_context(control.when(None if sweep.load.mask is None else _rebuilt(sweep.load.mask, mapping)))
    tensor, indices = _rebuilt(sweep.tensor.result, mapping), [_rebuilt(each, mapping) for each in sweep.load.indices]
    inside = (s.compare("ult", index, size) for index, size in zip(indices, home_of(tensor).sizes))
    tests.enter_context(control.when(s.all_of(inside)))
    return tile.address(pointer_type("global"), tensor, indices)


def _build(sweeps: Sequence[Sweep], place: Op, block: list[s.Int], trips: dict[Hashable, s.Int], fetch: Fetch) -> None:
    """The samples of some loops start at their `trips`."""
    threads, taken = current_threads(place), 0
    for sweep in sweeps:
        # Short sweeps go to different warps, and so run side by side.
        first = taken if taken + sweep.points <= len(threads) else 0
        taken = first + sweep.points + -sweep.points % _LANES
        is_leader = s.all_of(s.compare("eq", each, 0) for n, each in enumerate(block) if n not in sweep.grid_axes)
        with sweep.load.location, control.when(is_leader), ExitStack() as tests:
            turn = tests.enter_context(control.unrolled(-(-sweep.points // len(threads))))
            point = s.add(s.sub(s.thread_id(), threads.start + first), s.mul(turn, len(threads)))
            tests.enter_context(control.when(s.compare("ult", point, sweep.points)))
            digits = s.digits(point, map(len, sweep.axes.values()))
            positions = {
                key: s.add(s.mul(digit, axis.step), axis.start, trips.get(key, 0))
                for (key, axis), digit in zip(sweep.axes.items(), digits)
            }
            fetch(_address(sweep, positions, block, tests))


def _extents(place: Op) -> list[s.Int]:
    return [s.resize(s.known(extent), 32) for extent in kernel_of(place).grid]


def _own_block(place: Op) -> list[s.Int]:
    return [s.block_id(axis) for axis in range(len(kernel_of(place).grid))]


def _number(place: Op) -> s.Int:
    """Of this block, in the order in which blocks start."""
    return s.linearize(_own_block(place)[::-1], _extents(place)[::-1])


def for_this_block(sweeps: Sequence[Sweep], place: Op, blocks: int | None, fetch: Fetch) -> None:
    """Ahead of `place`, in so many of the first blocks, or in all."""
    with ir.InsertionPoint(place), control.when(None if blocks is None else s.compare("ult", _number(place), blocks)):
        _build(sweeps, place, _own_block(place), {}, fetch)


def for_later_block(sweeps: Sequence[Sweep], place: Op, distance: int, fetch: Fetch) -> None:
    with ir.InsertionPoint(place):
        (*inner, outer), number = _extents(place), s.add(_number(place), distance)
        block = [*s.digits(number, inner), s.div(number, functools.reduce(s.mul, inner, 1))]
        with control.when(s.compare("ult", block[-1], outer)):
            _build(sweeps, place, block, {}, fetch)


def for_later_trip(sweeps: Sequence[Sweep], loop: Op, distance: int, fetch: Fetch) -> None:
    with ir.InsertionPoint(statements(loop.body)[0]):
        trip = s.div(s.sub(loop.induction_variable, s.known(loop.lowerBound)), s.known(loop.step))
        _build(sweeps, loop, _own_block(loop), {loop.induction_variable: s.add(s.resize(trip, 32), distance)}, fetch)
