"""Has the L2 cache fetch what a kernel will load, before its threads wait for it.

A thread that computes, or waits at a barrier, asks memory for nothing. A prefetch needs no register and no wait, so
one instruction for each line keeps memory busy meanwhile. There are three kinds:

- As a block starts, what it loads only after it has waited for something else.
- As a block starts, what a block further on in a large grid loads.
- In a long loop whose trips cannot overlap, what a later trip loads.

All blocks together stay a window's bytes ahead. Lines that come much earlier are evicted before they are read.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property

from tilec._mlir import ir
from tilec.analysis.addressing.sweeps import LINE_BYTES, Sweep, without_repeats
from tilec.analysis.addressing.traffic import Traffic
from tilec.analysis.effects import Access, accesses_in
from tilec.analysis.evaluation import static_range
from tilec.analysis.integers import Integers
from tilec.analysis.uniformity import Uniformity, controls_of
from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import remark
from tilec.ir.intrinsics import intrinsic
from tilec.ir.structure import (
    Op,
    ancestors,
    body_of,
    current_threads,
    enclosing,
    holder_of,
    home_of,
    is_inside,
    statement_in,
    statements,
    walk,
)
from tilec.ir.windows import is_multimem, is_symmetric
from tilec.target import Target
from tilec.transforms.builders.prefetches import for_later_block, for_later_trip, for_this_block
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on
from tilec.transforms.schedule.occupancy import likely_blocks

_MOST_LOADS, _MOST_SWEEPS = 96, 16
_LINES_FOR_THREAD = 8
# The L2 cache serves the prefetches of one line in turn, and no multiprocessor's own cache spares it any.
_MOST_SHARERS, _MOST_REPEATS = 32, 512
_MOST_TRIPS = 256
# So many trips or vectors are unrolled, and their loads start together.
_FEW_TRIPS = 16
_MANY_OPS = 150
# With fewer, the blocks that would gain start together with those that fetch for them.
_FEWEST_WAVES = 1.9
_WAITS = ("tile.barrier", "tile.reduce", "tile.gemm", "tile.shuffle", "tile.copy_wait", "scf.while")
_SERIAL_LOOPS = ("scf.for", "scf.while")


def _is_plain(access: Access) -> bool:
    is_special = is_symmetric(access.root) or is_multimem(access.root) or "order" in access.op.attributes
    return access.op.name == "tile.load" and not is_special and get_attr(access.op, "eviction_policy") != "evict_first"


def _up_to_a_loop(sweep: Sweep) -> Sweep:
    while (outer := holder_of(sweep.top)).name != "scf.for" and sweep.may_span(outer):
        sweep = sweep.within(outer)
    return sweep


def _start_of(sweep: Sweep) -> Op:
    """The first statement ahead of which the sweep can be fetched."""
    block = sweep.top.operation.block
    ops, needed = statements(block), {statement_in(block, home_of(value)) for value in sweep.inputs}
    return ops[max((n + 1 for n, op in enumerate(ops) if op in needed), default=0)]


def _may_span_trips(sweep: Sweep, loop: Op) -> bool:
    """The stages of an asynchronous load are in flight by themselves, and a prefetch beside them only slows them."""
    moves = enclosing(sweep.load, "tile.parallel") or sweep.load
    return holder_of(sweep.top) == loop and "asynchronous" not in moves.attributes and sweep.may_span(loop)


def _fetch(address: ir.Value) -> None:
    intrinsic("llvm.nvvm.prefetch.global.L2", None, address)


class _Planner:
    def __init__(self, kernel: Op, loads: list[Op], target: Target) -> None:
        resident = likely_blocks(kernel, target) * target.multiprocessors
        self.kernel, self.window, self.traffic = kernel, target.prefetch_bytes, Traffic(kernel, resident)
        self.has_waves = self.traffic.blocks >= _FEWEST_WAVES * resident
        self.most_lines = _LINES_FOR_THREAD * kernel.threads.value
        middle = [extent // 2 for extent in self.traffic.grid]
        self.sweeps = [_up_to_a_loop(Sweep.of(load, middle)).thinned() for load in loads]
        # The loads of which only the first trips fit the window, each with how many times as much it loads in all.
        self.cut: dict[Op, float] = {}
        # What some loops fetch for a later trip, and for how much later a one.
        self.later_trips: dict[Op, tuple[list[Sweep], int]] = {}
        for loop in reversed(walk(kernel, "scf.for")):
            if inner := [each for each in self.sweeps if _may_span_trips(each, loop)]:
                widened = dict(zip(inner, map(_up_to_a_loop, self._over_trips(inner, loop))))
                self.sweeps = [widened.get(each, each) for each in self.sweeps]
        self.entry = statements(body_of(kernel))[0]
        free = (each for each in self.sweeps if not enclosing(each.top, "tile.parallel", *_SERIAL_LOOPS))
        self.starts = {each: _start_of(each) for each in free if self._is_uniform(each, each.top)}

    @cached_property
    def _uniformity(self) -> Uniformity:
        controls = (value for op in walk(self.kernel, "scf.if", *_SERIAL_LOOPS) for value in controls_of(op))
        return Uniformity(self.kernel, [*controls, *(value for each in self.sweeps for value in each.inputs)])

    def _is_uniform(self, sweep: Sweep, place: Op) -> bool:
        """Whether any thread at `place` can stand in for any other."""
        if enclosing(place, "tile.elected"):
            return False
        diverges = any(self._uniformity.diverges(op) for op in ancestors(place) if controls_of(op))
        return not diverges and all(self._uniformity.is_uniform(value) for value in sweep.inputs)

    def _over_trips(self, sweeps: list[Sweep], loop: Op) -> list[Sweep]:
        """The sweeps in a serial loop, over as many of its trips as fit the window."""

        def over(count: int) -> list[Sweep]:
            return [each.within(loop, 1 if each.load in self.cut else count).thinned() for each in sweeps]

        integers = Integers()
        length = integers.bounds(loop.upperBound).high - integers.bounds(loop.lowerBound).low
        trips = max(math.ceil(length / max(integers.bounds(loop.step).low, 1)), 1)
        tried = min(trips, _MOST_TRIPS, max(4 * self.most_lines // sum(each.points for each in sweeps), _FEW_TRIPS))
        wide = over(tried)
        self.cut |= {each.load: self.cut[each.load] * trips for each in sweeps if each.load in self.cut}
        moving = without_repeats(each for each in wide if each.trips(loop) > 1)
        fits = self.window / self.traffic.wave / max(self.traffic.bytes(moving), 1)
        share = min(fits, self.most_lines / max(sum(len(each.lines) for each in moving), 1), 1)
        is_heavy = bool(walk(loop, *_WAITS)) or len(walk(loop)) > _MANY_OPS
        if not moving or (trips == tried and share >= 0.5) or (not is_heavy and trips <= _FEW_TRIPS):
            return wide
        count, loads = round(tried * share), {each.load for each in wide if each.trips(loop) > 1}
        if is_heavy and count > 1 and not enclosing(loop, "tile.parallel", "tile.threads"):
            self._plan_later_trip([each for each in sweeps if each.load in loads], loop, count)
        wide = over(max(count, 1))
        self.cut |= dict.fromkeys(loads, trips / max(count, 1))
        return wide

    def _plan_later_trip(self, sweeps: list[Sweep], loop: Op, count: int) -> None:
        pairs = ((each.within(loop), each.within(loop, 2)) for each in sweeps)
        advancing = (one for one, two in pairs if len(two.lines) > 1.5 * len(one.lines))
        if chosen := self._affordable((each for each in advancing if self._is_uniform(each, loop)), math.inf):
            self.later_trips[loop] = chosen, count

    def _affordable(self, sweeps: Iterable[Sweep], most_bytes: float) -> list[Sweep]:
        chosen: list[Sweep] = []
        for sweep in without_repeats(sweeps):
            more, sharers = [*chosen, sweep], self.traffic.sharers(sweep)
            is_hot = sharers > _MOST_SHARERS or (sharers - 1) * len(sweep.lines) > _MOST_REPEATS
            fits = self.traffic.bytes(more) <= most_bytes and sum(each.points for each in more) <= 2 * self.most_lines
            chosen = more if fits and not is_hot else chosen
        return chosen[:_MOST_SWEEPS]

    @cached_property
    def distance(self) -> int:
        """How many blocks ahead each block fetches, or 0."""
        traffic = self.traffic
        if not self.has_waves or traffic.is_persistent or walk(self.kernel, "tile.gemm"):
            return 0
        streamed = list(filter(traffic.is_streamed, self.sweeps))
        if not streamed or any(enclosing(each.top, *_SERIAL_LOOPS) for each in streamed):
            return 0
        read = max(sum(traffic.bytes([each]) * self.cut.get(each.load, 1) for each in without_repeats(streamed)), 1)
        # A kernel may write only a little of a large tensor.
        distance = min(int(self.window / max(read, min(traffic.written_bytes(), 4 * read))), traffic.wave)
        if walk(self.kernel, *_WAITS):
            return distance if traffic.wave <= 8 * distance else 0
        # Blocks that never wait fill the memory's queues themselves, unless they load little, in plain runs.
        is_plain = all(each.points <= len(each.lines) for each in streamed)
        return distance if is_plain and traffic.wave <= 2.1 * distance else 0

    @cached_property
    def later_block(self) -> list[Sweep]:
        first = (each for each, start in self.starts.items() if start == self.entry and self.distance)
        return self._affordable(filter(self.traffic.is_streamed, first), math.inf)

    @cached_property
    def this_block(self) -> dict[Op, list[Sweep]]:
        """By the statement ahead of which they are fetched. In a large grid other blocks hide a block's waits."""
        found = dict[Op, list[Sweep]]()
        late = () if self.has_waves and self.traffic.is_static else filter(self._is_late, self.starts)
        for sweep in self._affordable(late, self.window / (self.distance if self.later_block else self.traffic.wave)):
            found.setdefault(self.starts[sweep], []).append(sweep)
        return found

    @cached_property
    def _order(self) -> dict[Op, int]:
        return {op: n for n, op in enumerate(walk(self.kernel))}

    @cached_property
    def _waits(self) -> list[Op]:
        """The ops that later loads may not pass, and which may have to wait for earlier ones."""
        stores = (each for each in accesses_in(self.kernel, "global", "shared") if each.writes)
        return [*walk(self.kernel, *_WAITS), *(each.op for each in stores if not each.is_asynchronous_move)]

    def _is_late(self, sweep: Sweep) -> bool:
        """Whether the load would begin long after its prefetch, and yet before its lines are evicted."""
        load, order = sweep.load, self._order
        since = [each.load for each in self.sweeps if order[self.starts[sweep]] <= order[each.load] <= order[load]]
        loops = [each for each in sweep.nest if each.name == "scf.for" and sweep.trips(each) > 1]
        if any(each in self.cut and not is_inside(each, sweep.top) for each in since):
            return False
        is_large = len(sweep.lines) * LINE_BYTES > 16 * _FEW_TRIPS * len(current_threads(load))
        if is_large or any(not 0 < len(static_range(loop) or ()) <= _FEW_TRIPS for loop in loops):
            return True
        waits = (each for each in self._waits if order[each] > order[since[0]])
        return any(order[each] < order[load] or any(is_inside(each, loop) for loop in loops) for each in waits)


@kernel_pass("tile-nvvm-prefetch-lines")
def prefetch_lines(kernel: Op, target: Target) -> None:
    """Has the L2 cache fetch what a block, a later block or a later trip will load."""
    accesses = accesses_in(kernel, "global")
    loads = [each.op for each in accesses if _is_plain(each)]
    # The copy engine's rings keep memory busy, and a prefetch ahead of them only delays their start.
    has_engine = any(each.by_engine and not each.writes for each in accesses)
    if not loads or has_engine or not target.prefetch_bytes or not is_enabled(kernel, "line_prefetch"):
        return
    if len(loads) > _MOST_LOADS:
        remark(kernel, f"nothing is prefetched to the L2 cache, since the kernel has {len(loads)} loads; use loops")
        return
    plan = _Planner(kernel, loads, target)
    if plan.this_block or plan.later_block or plan.later_trips:
        rely_on("line_prefetch")
    for loop, (sweeps, count) in plan.later_trips.items():
        for_later_trip(sweeps, loop, count, _fetch)
    for start, sweeps in plan.this_block.items():
        for_this_block(sweeps, start, plan.distance if plan.later_block and start == plan.entry else None, _fetch)
    if plan.later_block:
        for_later_block(plan.later_block, plan.entry, plan.distance, _fetch)
