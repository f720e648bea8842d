"""Rewrites a loop so that each step runs its statements in a new order, each for the trip that its stage has reached.

    for k { a(k); b(k) }  ->  a(0); for k from 1 { a(k); b(k - 1) }; b(n - 1)           if both stages are in the core
                              a(0); for k { if k + 1 < n: a(k + 1); b(k) }              if only that of b is

The loop keeps the steps in which the stages of the *core* all have a trip, so that their statements need no condition.
Arithmetic is built again for each stage that needs it. Any other value, and a buffer in registers that has versions,
passes from stage to stage through copies, most of which LLVM removes.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.integers import Integers
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import copy_attrs, get_attr, set_attr
from tilec.ir.layouts import annotate_loop
from tilec.ir.schedules import PLACE, Place, set_place
from tilec.ir.structure import (
    Op,
    after,
    at_end,
    body_of,
    captured_by,
    clone,
    home_of,
    is_inside,
    kernel_of,
    statements,
)
from tilec.ir.types import BufferType, buffer_type, value_name
from tilec.transforms.builders.redirect import redirect
from tilec.transforms.schedule.slices import COMMON_OPS


class Item(NamedTuple):
    op: Op
    stage: int
    # The sides of the branches round it.
    predicate: tuple[ir.Block, ...] = ()
    # Whether it runs in every step of its stage, with or without a trip.
    is_unconditional: bool = False
    # For a wait, the ops that it leaves pending. Those that a step may skip do not count there.
    pending: Sequence[Op] | None = None
    only_in_epilogue: bool = False


class Rotation(NamedTuple):
    """A buffer in registers that is filled at `stage` and used up to `length` stages later."""

    stage: int
    length: int
    role: str | None


@dataclass
class _Level:
    """A block that is being built, the condition that it stands under, and the values that it holds, by stage."""

    key: Hashable
    point: ir.InsertionPoint
    values: dict[tuple[int, ir.Value], ir.Value] = field(default_factory=dict)


@dataclass
class _Step:
    """The stages that have a part in one step, each with its index and with the tests of whether that is a trip."""

    indices: dict[int, s.Int]
    tests: dict[int, list[s.Int]]
    levels: list[_Level]
    issued: dict[Op, list[Hashable]] = field(default_factory=dict)


class _Rewriter:
    def __init__(self, loop: Op, items: list[Item], rotations: Mapping[Op, Rotation], start: ir.InsertionPoint) -> None:
        self.loop, self.items, self.rotations = loop, items, rotations
        self.stages = {item.op: item.stage for item in items}
        self.kernel = kernel_of(loop)
        # The copies of each result, the variables that hold it some stages later, and the ops that end each step.
        self._copies: dict[ir.Value, list[ir.Value]] = {}
        self._carriers: dict[ir.Value, list[ir.Value]] = {}
        self._step_ends: list[Op] = []
        with start:
            self._start = _marker()
        self._versions = {root: [root.result, *self._twins(root, each.length)] for root, each in rotations.items()}

    def _twins(self, root: Op, count: int) -> list[ir.Value]:
        with after(root):
            return [root.operation.clone().result for _ in range(count)]

    def _value(self, value: ir.Value, stage: int, step: _Step) -> ir.Value:
        for level in step.levels:
            if (stage, value) in level.values:
                return level.values[stage, value]
        home, level = home_of(value), step.levels[-1]
        if not is_inside(home, self.loop) or home.name in COMMON_OPS:
            return value
        if home == self.loop:
            with level.point:
                level.values[stage, value] = s.value_of(step.indices[stage], value.type)
        elif home in self.stages:
            with level.point:
                level.values[stage, value] = control.load(self._carrier(value, stage - self.stages[home]), [0])
        else:
            self._clone(home, stage, step)
        return level.values[stage, value]

    def _carrier(self, value: ir.Value, delay: int) -> ir.Value:
        carriers, type_ = self._carriers.setdefault(value, []), BufferType((1,), str(value.type), "local")
        carriers += [control.allocate(self.kernel, "carried", type_) for _ in range(delay + 1 - len(carriers))]
        return carriers[delay]

    def _clone(self, op: Op, stage: int, step: _Step) -> Op:
        operands = {value: self._value(value, stage, step) for value in captured_by(op)}
        with step.levels[-1].point:
            copy = clone(op, operands)
        step.levels[-1].values |= {(stage, old): new for old, new in zip(op.results, copy.results)}
        return copy

    def _enter(self, item: Item, step: _Step) -> None:
        """Opens the branches that an item needs, and goes on with those that the one before it had too."""
        tests = [] if item.is_unconditional else [each for each in step.tests[item.stage] if not isinstance(each, int)]
        keys: list[Hashable] = [*dict.fromkeys(tests), *((item.stage, block) for block in item.predicate)]
        shared = len(list(itertools.takewhile(lambda pair: _is_same(pair[0].key, pair[1]), zip(step.levels[1:], keys))))
        del step.levels[shared + 1 :]
        for key in keys[shared:]:
            side = key[1] if isinstance(key, tuple) else None
            condition = key if side is None else self._value(side.owner.operands[0], item.stage, step)
            with step.levels[-1].point:
                is_else = side is not None and side != body_of(side.owner)
                branch = scf.IfOp(s.xor(condition, 1) if is_else else condition)
            step.levels.append(_Level(key, ir.InsertionPoint(scf.YieldOp([], ip=ir.InsertionPoint(branch.then_block)))))

    def build_step(self, indices: dict[int, s.Int], tests: dict[int, list[s.Int]], is_draining: bool = False) -> None:
        """At the insertion point."""
        step = _Step(indices, tests, [_Level(None, ir.InsertionPoint.current)])
        for item in self.items:
            is_idle = item.stage not in indices or any(isinstance(x, int) and not x for x in tests[item.stage])
            if (
                is_idle and not (item.is_unconditional and item.stage in indices)
            ) or item.only_in_epilogue > is_draining:
                continue
            self._enter(item, step)
            copy = self._clone(item.op, item.stage, step)
            step.issued[item.op] = keys = [level.key for level in step.levels]
            for old, new in zip(item.op.results, copy.results):
                self._copies.setdefault(old, []).append(new)
            for root, rotation in self.rotations.items():
                if 0 < item.stage - rotation.stage <= rotation.length:
                    redirect(copy, root, self._versions[root][item.stage - rotation.stage])
            if item.pending is not None:
                certain = (step.issued.get(op, [self]) for op in item.pending)
                set_attr(copy, "pending", sum(len(x) <= len(keys) and all(map(_is_same, x, keys)) for x in certain))
            elif is_draining and "pending" in copy.attributes and copy.name == "tile.pipeline_wait":
                set_attr(copy, "pending", 0)

    def end_step(self) -> None:
        self._step_ends.append(_marker())

    def carry(self) -> None:
        """Builds the copies between stages, now that it is known which values need them."""
        # Where a register starts undefined, ptxas 12.9 may read this trip's value in place of the one before.
        with after(self._start):
            for carrier in (each for carriers in self._carriers.values() for each in carriers):
                control.store(s.constant(0, buffer_type(carrier).element), carrier, [0])
            for root, versions in self._versions.items():
                for version in versions:
                    set_place(_fill_registers(version), Place(self.rotations[root].role))
        self._start.erase()
        for value, carriers in self._carriers.items():
            for copy in self._copies.get(value, ()):
                with after(home_of(copy)):
                    copy_attrs(home_of(copy), control.store(copy, carriers[0], [0]), [PLACE])
        for end in self._step_ends:
            with ir.InsertionPoint(end):
                for carriers in self._carriers.values():
                    for source, destination in reversed(list(itertools.pairwise(carriers))):
                        control.store(control.load(source, [0]), destination, [0])
                for root, versions in self._versions.items():
                    for source, destination in reversed(list(itertools.pairwise(versions))):
                        set_place(_fill_registers(destination, source), Place(self.rotations[root].role))
            end.erase()


def _is_same(a: object, b: object) -> bool:
    return type(a) is type(b) and bool(a == b)


def _marker() -> Op:
    """An op that stands for the insertion point."""
    return home_of(s.constant(0))


def _fill_registers(destination: ir.Value, source: ir.Value | None = None) -> Op:
    """Copies a fragment or a local buffer, or else clears one."""
    type_, layout = buffer_type(destination), get_attr(home_of(destination), "layout")

    def fill(indices: Sequence[s.Int]) -> None:
        value = s.constant(0, value_name(type_.element)) if source is None else control.load(source, indices)
        control.store(value, destination, indices)

    if layout is not None:
        annotate_loop(loop := control.new_parallel(type_.shape), layout)
        with ir.InsertionPoint(body_of(loop)):
            fill(list(body_of(loop).arguments))
        return loop
    with control.loop(0, type_.size, unroll=True) as number:
        fill(s.digits(number, type_.shape[::-1])[::-1])
    return home_of(number)


def _erase(ops: list[Op]) -> None:
    for op in reversed(ops):
        op.erase()


def reorder(scope: Op, items: list[Item]) -> None:
    """Rewrites a body that has no stages."""
    old = [op for op in statements(body_of(scope)) if op.name not in COMMON_OPS]
    rewriter = _Rewriter(scope, items, {}, at_end(body_of(scope)))
    with at_end(body_of(scope)):
        rewriter.build_step({0: scope.induction_variable if scope.name == "scf.for" else 0}, {0: []})
    rewriter.carry()
    _erase(old)


def pipeline(loop: Op, items: list[Item], core: range, rotations: Mapping[Op, Rotation]) -> None:
    """`items` are in the order of a step. The prologue and the epilogue go beside the loop."""
    rewriter, old = _Rewriter(loop, items, rotations, ir.InsertionPoint(loop)), statements(loop.body)
    stages = sorted({item.stage for item in items})
    low, high = core.start, core.stop - 1
    start, stop, stride = map(s.known, (loop.lowerBound, loop.upperBound, loop.step))
    width = loop.induction_variable.type.width

    def moved(index: s.Int, trips: s.Int) -> s.Int:
        return s.add(index, s.mul(s.resize(trips, width), stride))

    def is_trip(index: s.Int) -> s.Int:
        integers = Integers()
        return 1 if integers.bounds(index).high < integers.bounds(stop).low else s.compare("slt", index, stop)

    with ir.InsertionPoint(loop):
        # Steps with the same stages are built once, in a loop that LLVM unrolls.
        for first, end in itertools.pairwise([*(stage for stage in stages if stage < high), high]):
            with control.unrolled(end - first) as number:
                indices = {stage: moved(start, s.add(number, first - stage)) for stage in stages if stage <= first}
                runs = {stage: is_trip(index) for stage, index in indices.items()}
                rewriter.build_step(indices, {stage: [runs[first], runs[stage]] for stage in indices})
                rewriter.end_step()
        loop.operands[0] = s.value_of(moved(start, high - low), loop.induction_variable.type)
    with at_end(loop.body):
        indices = {stage: moved(loop.induction_variable, low - stage) for stage in stages}
        tests: dict[int, list[s.Int]] = {stage: [] for stage in stages}
        tests |= {stage: [s.compare("slt", indices[stage], stop)] for stage in stages if stage < low}
        tests |= {stage: [s.compare("sge", indices[stage], start)] for stage in stages if stage > high}
        rewriter.build_step(indices, tests)
        rewriter.end_step()
    with after(loop):
        trips = s.div(s.sub(s.sub(s.maximum(stop, s.add(start, 1)), start), 1), stride) if stages[-1] > low else 0
        last = moved(start, trips)
        has_trip = {n: is_trip(moved(start, n)) for n in range(stages[-1] - low)}
        for late in range(low + 1, stages[-1] + 1):
            indices = {stage: moved(last, late - stage) for stage in stages if stage >= late}
            # In a short loop the prologue has made this step already.
            is_due = has_trip[max(high - late, 0)]
            tests = {stage: [is_due, has_trip[max(stage, high) - late]] for stage in indices}
            rewriter.build_step(indices, tests, is_draining=True)
            if late < stages[-1]:
                with control.when(is_due):
                    rewriter.end_step()
    rewriter.carry()
    _erase(old)
