"""Makes one thread of each recording warp write the clock, round every wait, gemm and named region.

It runs once barriers are in place and before anything is lowered, so the schedule is that of the ordinary binary, and
the waits of the expander, of barrier insertion and of the program itself are all found alike.

Each kernel gets four more arguments: the address of the records, a track's capacity less one, the stride between blocks
that record, and the period of `sampling.py`. A track is a run of records of four words, of which the first is unused:

    a tag, and the clock ahead of a statement, after it, and after the next if that is timed too
    a tag, the clock ahead of trips that are not timed, a count of their gemms' work, and the clock after them
    START or END, the multiprocessor, the nanoseconds of the device, and the clock

A tag has the number of a `Site`, and above it a field for each statement: the stage at which it waited, and whether it
PASSED at once. A thread keeps one register, its place among all records. That is a multiple of the capacity in a thread
that does not record or whose track is full. Records go straight to global memory, since rings leave no room in shared
memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.errors import SourceLine
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import PassError, regions_of
from tilec.ir.effects import is_pure
from tilec.ir.structure import (
    Op,
    after,
    at_end,
    blocks_of,
    body_of,
    current_threads,
    enclosing,
    is_inside,
    launched_threads,
    statements,
    walk,
)
from tilec.ir.types import BufferType, buffer_type, parse_type
from tilec.target import Target
from tilec.transforms.builders.pointers import pointer_type
from tilec.transforms.passes import module_pass

from .activities import (
    MULTIPLY,
    REGION,
    STORE,
    TURN,
    UNTIMED,
    Activity,
    activity_of,
    is_trifle,
    lines_of,
    multiplications_of,
    own_loads,
)
from .recorders import Recorder, recorders_of
from .sampling import can_sample, split

FOLLOWS = "tile-guard-bounds"
ADDED_TYPES = ("i64", "i32", "i32", "i32")
START, END = 1, 2
FIELD_SHIFTS, PASSED = (16, 23), 64
# A store holds up the next clock for tens of cycles, so this many statements keep their clocks until the last is done.
_LONGEST_RUN = 6


class Site(NamedTuple):
    """A place that writes records. `before` and `after` are the lines of the work next to it.

    `multiplications` is one recorder's share of its gemms, or of what untimed trips count in. In a loop of which only a
    sample is timed, `loop` is the number of the site that stands for the other trips.
    """

    activities: tuple[Activity, ...] = ()
    has_stage: tuple[bool, ...] = ()
    multiplications: float = 0
    before: tuple[SourceLine, ...] = ()
    after: tuple[SourceLine, ...] = ()
    loop: int = 0


class Legend(NamedTuple):
    """What it takes to read a kernel's records. Each block has a track for each recorder."""

    entry: str
    recorders: Sequence[Recorder]
    sites: Sequence[Site]
    own_loads: Mapping[SourceLine, str]
    is_coarse: bool = False


class _Run(NamedTuple):
    """Timed statements with only trifles between them. Each two of its `steps` have a site, from `tag` on.

    The records are written after the statement `last`.
    """

    tag: int
    steps: Sequence[Sequence[Op]]
    last: Op


def _stage_of(op: Op) -> ir.Value | None:
    return op.index if op.name == "tile.mbarrier_wait" and 1 < buffer_type(op.barriers).size <= PASSED else None


class _Instrumenter:
    def __init__(self, kernel: Op, target: Target, is_frugal: bool, is_coarse: bool) -> None:
        if (probes := target.probes) is None:
            raise PassError(kernel, f"a timeline cannot be recorded on {target.name}")
        self._kernel, self._target, self._probes, self._is_frugal = kernel, target, probes, is_frugal
        self._is_coarse = is_coarse
        self._recorders = recorders_of(kernel, target)
        # A tag of zero marks an unwritten record.
        self._sites = [Site()] * (END + 1)
        # The first and last statement of each region, by tag.
        self._regions: dict[int, tuple[Op, Op]] = {}
        self._runs: list[_Run] = []
        # Each sampled loop has three sites from its tag on: for the untimed trips, for its start and for its end.
        self._loops: dict[int, Op] = {}

    def _plan(self, block: ir.Block, inside: frozenset[str]) -> bool:
        """Whether it has a site. The regions `inside` which it lies are timed further out."""
        everything = statements(block)
        ops = [op for op in everything if not is_trifle(op)]
        # Ranges of threads must stay side by side, so their regions are timed within them.
        names = {
            op: [n for n in regions_of(op.location) if n not in inside and op.name != "tile.threads"] for op in ops
        }
        found = {op: each for op in ops if (each := activity_of(op, self._kernel))}
        if self._is_coarse:
            names, found = {op: [] for op in ops}, {op: each for op, each in found.items() if each.kind != STORE}
        holders: dict[Op, int] = {}
        for op in (op for op in ops if op not in found and op.name != "tile.parallel"):
            first = len(self._sites)
            if sum(self._plan(each, inside.union(names[op])) for each in blocks_of(op)):
                holders[op] = self._plan_sample(op, first)

        def work(beside: Iterable[Op]) -> tuple[SourceLine, ...]:
            return lines_of(itertools.takewhile(lambda op: op not in found and op not in holders, beside))

        def before(op: Op) -> tuple[SourceLine, ...]:
            return work(reversed(ops[: ops.index(op)]))

        def behind(op: Op) -> tuple[SourceLine, ...]:
            return work(ops[ops.index(op) + 1 :])

        for op, tag in holders.items():
            if tag:
                self._sites[tag + 1 : tag + 3] = Site(before=before(op)), Site(after=behind(op))
        for name in dict.fromkeys(name for op in ops for name in names[op]):
            for is_member, group in itertools.groupby(ops, lambda op: name in names[op]):  # noqa: B023
                if is_member and (members := list(group)):
                    self._regions[len(self._sites)] = members[0], members[-1]
                    self._sites.append(Site((Activity(REGION, name, lines_of(members)),), (False,)))
        for (is_timed, regions), group in itertools.groupby(ops, lambda op: (op in found, names[op])):
            # The branches in which each warpgroup waits for its turn are one step.
            alike = itertools.groupby(group if is_timed else (), lambda op: found[op].kind == TURN or op)
            steps = [list(step) for _, step in alike]
            for run in (steps[start : start + _LONGEST_RUN] for start in range(0, len(steps), _LONGEST_RUN)):
                # Other threads may be waiting for the arrivals that follow.
                trifles = itertools.takewhile(is_trifle, everything[everything.index(run[-1][-1]) + 1 :])
                self._runs.append(_Run(len(self._sites), run, [run[-1][-1], *(() if regions else trifles)][-1]))
                for pair in (run[start : start + 2] for start in range(0, len(run), 2)):
                    firsts = [step[0] for step in pair]
                    shares = float(sum(self._share_of(op) for op in firsts if found[op].kind == MULTIPLY))
                    stages = tuple(_stage_of(op) is not None for op in firsts)
                    beside = before(pair[0][0]), behind(pair[-1][-1])
                    self._sites.append(Site(tuple(found[op] for op in firsts), stages, shares, *beside))
        if block == body_of(self._kernel):
            self._sites[START], self._sites[END] = Site(after=work(ops)), Site(before=work(reversed(ops)))
        return bool(found or holders)

    def _plan_sample(self, op: Op, first: int) -> int:
        """The tag, if it is the innermost loop that can be sampled. The sites from `first` on are inside it."""
        if not can_sample(op) or any(is_inside(each, op) for each in self._loops.values()):
            return 0
        if self._is_frugal and enclosing(op, "tile.elected"):
            return 0
        self._loops[tag := len(self._sites)] = op
        self._sites[first:] = [each._replace(loop=tag) for each in self._sites[first:]]
        untimed = Activity(UNTIMED, "untimed trips of the loop", lines_of([op]))
        self._sites += [Site((untimed,), (False,), float(self._unit_of(op)), loop=tag), Site(), Site()]
        return tag

    def _share_of(self, gemm: Op) -> Fraction:
        threads = current_threads(gemm)
        sharing = sum(each.threads.start in threads and not each.team for each in self._recorders)
        whole = Fraction(multiplications_of(gemm, self._target))
        return whole / (1 if enclosing(gemm, "tile.elected") else max(sharing, 1))

    def _unit_of(self, loop: Op) -> Fraction:
        """The most multiplications of which each of its gemms has a whole number."""
        shares = [self._share_of(op) for op in walk(loop, "tile.gemm")]
        return Fraction(math.gcd(*(x.numerator for x in shares)), math.lcm(*(x.denominator for x in shares)))

    def _asm(self, text: str, results: int, inputs: Sequence[ir.Value] = (), **options: object) -> list[ir.Value]:
        return list(tile.AsmOp([parse_type("i32")] * results, text, list(inputs), [], [], [], **options).results)

    def _has_passed(self, wait: Op) -> ir.Value:
        """Even a wait that passes at once takes as long as a short gemm, so its time alone cannot tell."""
        barrier = tile.address(pointer_type("shared"), wait.barriers, [wait.index])
        return tile.AsmOp([parse_type("i1")], self._probes.has_passed, [barrier, wait.parity], [], [], []).result

    def _clock(self) -> ir.Value:
        return self._asm(self._probes.clock, 1)[0]

    def _write(self, tag: s.Int, words: Sequence[ir.Value]) -> None:
        inputs = [control.load(self._place, [0]), self._mask, self._address, s.value_of(tag), *words]
        (place,) = self._asm(self._probes.write, 1, inputs, tied=ir.DenseI64ArrayAttr.get([0]))
        control.store(place, self._place, [0])

    def _mark(self, tag: int) -> None:
        self._write(tag, [*self._asm(self._probes.whereabouts, 2), self._clock()])

    def _block(self) -> s.Int:
        grid = list(self._kernel.grid)
        return s.linearize(map(s.block_id, reversed(range(len(grid)))), reversed(grid))

    def _first_place(self, stride: ir.Value) -> s.Int:
        kernel, warp_size, thread, block = self._kernel, self._target.warp_size, s.thread_id(), self._block()
        first = s.sub(thread, s.rem(thread, warp_size))
        team = tile.team_id(parse_type("i32")) if "team_threads" in kernel.attributes else 0
        track: s.Int = -1
        for number, each in enumerate(self._recorders):
            is_here = s.all_of([s.compare("eq", first, each.threads.start), s.compare("eq", team, each.team)])
            track = s.select(is_here, number, track)
        # What one elected thread does is seen only if that is the one that records.
        timed = [*(run.last for run in self._runs), *(first for first, _ in self._regions.values())]
        elects = any(enclosing(op, "tile.elected") for op in timed)
        is_whole = kernel.threads.value % warp_size == 0
        lane = self._asm(self._probes.not_elected, 1)[0] if elects and is_whole else s.rem(thread, warp_size)
        tests = [s.compare("eq", lane, 0), s.compare("sge", track, 0), s.compare("eq", s.rem(block, stride), 0)]
        place = s.mul(s.add(s.mul(s.div(block, stride), len(self._recorders)), track), s.add(self._mask, 1))
        return s.select(s.all_of(tests), s.add(place, 1), 0)

    def _mark_ends(self, block: ir.Block) -> None:
        """Code after roles with registers of their own would have to do with the fewest."""
        last = itertools.takewhile(lambda op: op.name == "tile.threads" or is_pure(op), reversed(statements(block)))
        roles = [op for op in last if op.name == "tile.threads"]
        if not any("registers" in op.attributes for op in roles):
            with at_end(block):
                self._mark(END)
            return
        for role in roles:
            self._mark_ends(body_of(role))

    def _time_run(self, run: _Run) -> None:
        with ir.InsertionPoint(run.steps[0][0]), run.steps[0][0].location:
            clocks = [self._clock()]
        passed = []
        for step in run.steps:
            with ir.InsertionPoint(step[0]), step[0].location:
                passed.append(self._has_passed(step[0]) if step[0].name == "tile.mbarrier_wait" else 0)
            with after(step[-1]), step[-1].location:
                clocks.append(self._clock())
        with after(clocks[-1].owner if run.last == run.steps[-1][-1] else run.last), run.steps[-1][-1].location:
            stages = (0 if (stage := _stage_of(step[0])) is None else stage for step in run.steps)
            fields = [s.add(stage, s.select(each, PASSED, 0)) for stage, each in zip(stages, passed)]
            for start in range(0, len(fields), 2):
                shifted = (s.mul(field, 1 << shift) for field, shift in zip(fields[start:], FIELD_SHIFTS))
                self._write(s.add(run.tag + start // 2, *shifted), [*clocks, clocks[-1]][start : start + 3])

    def _time(self, in_samples: bool) -> None:
        for tag, (first, last) in self._regions.items():
            if bool(self._sites[tag].loop) == in_samples:
                with ir.InsertionPoint(first), first.location:
                    start = self._clock()
                with after(last), last.location:
                    self._write(tag, [start, *[self._clock()] * 2])
        for run in self._runs:
            if bool(self._sites[run.tag].loop) == in_samples:
                self._time_run(run)

    def _sample(self, tag: int, loop: Op, period: ir.Value) -> None:
        count, unit = control.allocate(self._kernel, "counted", BufferType((1,), "i32", "local")), self._unit_of(loop)
        with ir.InsertionPoint(loop):
            self._write(tag + 1, [self._clock()] * 3)
            periods, copy = split(loop, self._block(), period)
        with ir.InsertionPoint(copy):
            control.store(s.constant(0), count, [0])
            start = self._clock()
        for gemm in walk(copy, "tile.gemm") if unit else ():
            with after(gemm):
                control.store(s.value_of(s.add(control.load(count, [0]), self._share_of(gemm) // unit)), count, [0])
        with after(copy):
            self._write(tag, [start, control.load(count, [0]), self._clock()])
        with after(periods):
            self._write(tag + 2, [self._clock()] * 3)

    def run(self, address: ir.Value, mask: ir.Value, stride: ir.Value, period: ir.Value) -> Legend:
        top, self._address, self._mask = body_of(self._kernel), address, mask
        self._plan(top, frozenset())
        if len(self._sites) >> FIELD_SHIFTS[0]:
            raise PassError(self._kernel, "the kernel has more waits than a timeline can tell apart")
        self._place = control.allocate(self._kernel, "place", BufferType((1,), "i32", "local"))
        self._time(in_samples=False)
        for tag, loop in self._loops.items():
            with loop.location:
                self._sample(tag, loop, period)
        self._time(in_samples=True)
        with after(self._place.owner):
            control.store(s.value_of(self._first_place(stride)), self._place, [0])
            self._mark(START)
        self._mark_ends(top)
        return Legend(self._kernel.label.value, self._recorders, self._sites, own_loads(self._kernel), self._is_coarse)


def enlarge_producers(module: Op, target: Target, more: int) -> None:
    """Moves `more` registers from the consumers to the other roles, which may have none to spare for records."""
    for kernel in walk(module, "tile.kernel"):
        budgets = {op: count for op in walk(kernel, "tile.threads") if (count := get_attr(op, "registers"))}
        if len(set(budgets.values())) == 2:
            least = min(budgets.values())
            producers = sum(op.end.value - op.first.value for op, count in budgets.items() if count == least)
            blocks, wishes = get_attr(kernel, "min_blocks_per_sm", 1), (None, least + more)
            if shares := target.role_registers(launched_threads(kernel) - producers, producers, blocks, *wishes):
                for op, count in budgets.items():
                    set_attr(op, "registers", shares[count == least])


def instrument(module: Op, target: Target, is_frugal: bool = False, is_coarse: bool = False) -> list[Legend]:
    """If it `is_frugal`, a role of one thread times all its trips, and so saves the registers that sampling takes.

    If it `is_coarse`, regions and waits for stores have no probes. The assembler can then finish an epilogue piece by
    piece, where it would else hold the partial results of all pieces across a probe.
    """
    legends = []
    for kernel in walk(module, "tile.kernel"):
        function = enclosing(kernel, "func.func")
        assert function is not None
        with kernel.location:
            added = [body_of(function).add_argument(parse_type(name), kernel.location) for name in ADDED_TYPES]
            function.function_type = ir.TypeAttr.get(
                ir.FunctionType.get([a.type for a in body_of(function).arguments], [])
            )
            if "arg_attrs" in function.attributes:
                function.arg_attrs = ir.ArrayAttr.get([*function.arg_attrs, *[ir.DictAttr.get({})] * len(added)])
            legends.append(_Instrumenter(kernel, target, is_frugal, is_coarse).run(*added))
    return legends


@module_pass("tile-record-clocks")
def record_clocks(module: Op, target: Target) -> None:
    """Records the clock round each wait, gemm and named region, for a timeline."""
    instrument(module, target)
