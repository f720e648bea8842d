"""Lowers pipelines to mbarriers, `tcgen05.commit` and the groups of `cp.async`.

A ring has a `full` and an `empty` mbarrier for each slot, and each agent counts through them with a slot and a phase
of its own. A loan is a ring of one that starts with its owner.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import accesses_in
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.effects import is_pure
from tilec.ir.schedules import in_producer
from tilec.ir.structure import (
    Op,
    after,
    at_end,
    at_start,
    body_of,
    current_threads,
    enclosing,
    move_into,
    replace,
    statements,
    users,
    walk,
)
from tilec.ir.types import BufferType, buffer_type, parse_type
from tilec.ir.windows import root_of
from tilec.target import Target
from tilec.transforms.builders.groups import lower_groups
from tilec.transforms.builders.halves import halves
from tilec.transforms.builders.thin_tiles import first_rows, rows_inside
from tilec.transforms.passes import kernel_pass

from .ptx import WARP
from .tcgen05.addresses import is_leader, leader_rank

_STEPS = ACQUIRE, COMMIT, WAIT, RELEASE = tuple(f"tile.pipeline_{x}" for x in ("acquire", "commit", "wait", "release"))


def _mbarriers(kernel: Op, label: str, count: int, arrivals: int) -> ir.Value:
    counts = ir.DenseI64ArrayAttr.get([arrivals] * count)
    type_ = BufferType((count,), "i64", "mbarrier")
    return control.allocate(kernel, label, type_, **{"arrivals": counts, control.SCRATCH: True})


def _variable(kernel: Op, label: str, start: int) -> ir.Value:
    variable = control.allocate(kernel, label, BufferType((1,), "i32", "local"))
    with after(variable.owner):
        control.store(s.constant(start), variable, [0])
    return variable


@contextmanager
def _on_one_thread(op: Op, leader_only: bool = False) -> Iterator[None]:
    """Builds in place of `op`."""
    is_alone = enclosing(op, "tile.elected") is not None
    place = ir.InsertionPoint(op if is_alone else control.new_region(tile.ElectedOp(ip=ir.InsertionPoint(op))))
    with place, control.when(is_leader() if leader_only else None):
        yield


def _speakers(op: Op) -> int:
    """How many arrivals a signal of threads makes: one for each warp."""
    return 1 if enclosing(op, "tile.elected") else -(-len(current_threads(op)) // WARP)


class _Ring:
    def __init__(self, pipeline: Op, kernel: Op, is_carried: bool, target: Target) -> None:
        self.target = target
        self.kernel, self.label, self.depth = kernel, pipeline.label.value, pipeline.depth.value
        self.buffers, self.is_loan = list(pipeline.buffers), get_attr(pipeline, "kind") == "loan"
        self.multicast = None if pipeline.multicast is None else s.known(pipeline.multicast)
        self.is_led, self._is_carried = "pair" in pipeline.attributes, is_carried
        ops = [op for op in walk(kernel, *_STEPS, "tile.bulk_copy") if pipeline.result in op.operands]
        self.steps = {name: [op for op in ops if op.name == name] for name in (*_STEPS, "tile.bulk_copy")}
        # What ends each side's work. The signal that one side sends is for the other's.
        self.flags = {
            name: {flag for op in self.steps[name] for flag in op.attributes if flag.startswith("after_")}
            for name in (COMMIT, RELEASE)
        }
        self.is_paired = bool(get_attr(kernel, "paired"))
        names = ("ready", "done") if self.is_loan else ("full", "empty")
        self.barriers = {
            step: _mbarriers(kernel, f"{self.label}.{name}", self.depth, self._arrivals(step))
            for step, name in zip((COMMIT, RELEASE), names)
        }
        self.counters: dict[tuple[str, range, bool], list[ir.Value]] = {}

    def _is_for_leader(self, name: str) -> bool:
        """Whether the first block of a pair alone waits for a signal, and does so for both."""
        is_for_gemms = "after_gemms" in self.flags[RELEASE if name == COMMIT else COMMIT]
        return (self.is_paired and is_for_gemms) or (self.is_led and name == RELEASE)

    def _arrivals(self, name: str) -> int:
        counts = {}
        for op in self.steps[name]:
            copies, moves, gemms = (f"after_{kind}" in op.attributes for kind in ("copies", "moves", "gemms"))
            threads = current_threads(op)
            count = copies + gemms + moves * len(threads)
            if moves or not count:
                blocks = 1 + (self._is_for_leader(name) or (name == RELEASE and self.multicast is not None))
                # Both teams use what no token passes between them.
                teams = 1 + (threads.stop == get_attr(self.kernel, "team_threads") and not self._is_carried)
                count += _speakers(op) * blocks * teams
            counts[threads, gemms] = count
        return sum(counts.values())

    def _advance(self, op: Op) -> tuple[ir.Value, ir.Value]:
        """The next slot and its phase. One count would give both, but only after shifts that delay each wait."""
        key = op.name, current_threads(op), "engine" in op.attributes
        if key not in self.counters:
            # On a fresh mbarrier parity 1 passes at once, so a ring starts with all slots free.
            starts = {"slot": 0} if self.depth > 1 else {}
            starts["phase"] = int(op.name == ACQUIRE and not self.is_loan)
            self.counters[key] = [_variable(self.kernel, f"{self.label}.{name}", at) for name, at in starts.items()]
        *slots, phases = self.counters[key]
        slot, phase = control.load(slots[0], [0]) if slots else s.constant(0), control.load(phases, [0])
        wraps = s.compare("eq", slot, self.depth - 1) if slots else 1
        for each in slots:
            control.store(s.select(wraps, 0, s.add(slot, 1)), each, [0])
        control.store(s.select(wraps, s.xor(phase, 1), phase), phases, [0])
        return slot, phase

    def _wait(self, op: Op) -> ir.Value:
        (slot, phase), signal = self._advance(op), RELEASE if op.name == ACQUIRE else COMMIT
        # Nothing holds a ring back for a thread that only waits for it, so such a thread could miss a phase.
        with _on_one_thread(op, self.is_paired and self._is_for_leader(signal)) if op.engine else ir.InsertionPoint(op):
            tile.MbarrierWaitOp(self.barriers[signal], slot, phase, cluster_scope=self.is_led and signal == COMMIT)
            if "after_moves" in self.flags[signal]:
                tile.ProxyFenceOp()
        return slot

    def _copy(self, op: Op, arrives: bool) -> None:
        name = RELEASE if self.is_loan else COMMIT
        barriers, source, destination = self.barriers[name], op.source, op.destination
        options = {"barriers": barriers, "index": op.index, "eviction_policy": op.eviction_policy}
        # Among the program's own threads, it stays in sight of the barriers that order them.
        with _on_one_thread(op) if in_producer(op) else nullcontext():
            is_shared = self.multicast if "multicast" in op.attributes else 0
            if not isinstance(is_shared, int) or is_shared:
                with control.when(is_shared):
                    size = buffer_type(destination).size * buffer_type(destination).bits // 8
                    tile.MbarrierExpectOp(barriers, op.index, s.constant(size), arrive=arrives)
                    tile.BulkCopyOp(*halves(source, destination), multicast=op.multicast, **options)
            if not isinstance(is_shared, int) or not is_shared:
                with control.when(s.xor(is_shared, 1)):
                    options |= {"arrive": arrives, "pair": self._is_for_leader(name)}
                    rows = None if self.is_loan or "multicast" in op.attributes else rows_inside(op, self.target)
                    is_zeroed = self._has_filled(op.index) if rows else 0
                    with control.when(s.xor(is_zeroed, 1)):
                        tile.BulkCopyOp(source, destination, **options)
                    if rows:
                        with control.when(is_zeroed):
                            tile.BulkCopyOp(first_rows(source, rows), first_rows(destination, rows), **options)

    def _has_filled(self, slot: ir.Value) -> ir.Value:
        """Whether this place in the code has been passed before with that slot."""
        slots, bit = _variable(self.kernel, f"{self.label}.filled", 0), s.shift_left(1, slot)
        control.store(s.bit_or(before := control.load(slots, [0]), bit), slots, [0])
        return s.compare("ne", s.bit_and(before, bit), 0)

    def _arrive(self, op: Op, slot: ir.Value) -> None:
        barriers, is_alone = self.barriers[op.name], enclosing(op, "tile.elected") is not None
        # An engine may overwrite what these threads have read.
        frees = self.buffers if (op.name == COMMIT) == self.is_loan else []
        frees = [each for each in frees if buffer_type(each).scope == "shared"]
        frees = frees if "after_copies" in self.flags[RELEASE if self.is_loan else COMMIT] or not self.is_loan else []
        stores = [store for store in walk(self.kernel, "tile.bulk_copy") if store.barriers is None]
        if any(root_of(store.source).result in self.buffers for store in stores):
            tile.CopyWaitOp(0, [], bulk=True, source_only=True)
        if self.is_led and op.name == COMMIT:
            tile.MbarrierArriveOp(barriers, slot, [])
            tile.MbarrierArriveOp(barriers, slot, [], block=s.constant(1), cluster_scope=True)
        elif op.name == RELEASE and self.multicast is not None:
            # One instruction reaches both blocks, from two lanes that speak for their warp.
            lane = s.value_of(s.rem(s.thread_id(), WARP))
            rank = s.select(self.multicast, lane, tile.cluster_rank(parse_type("i32")))
            tile.MbarrierArriveOp(barriers, slot, frees, mask=s.compare("ult", lane, 2), block=rank, per_warp=True)
        else:
            leader = leader_rank(op) if self._is_for_leader(op.name) else None
            tile.MbarrierArriveOp(barriers, slot, frees, block=leader, per_warp=not is_alone)

    def _signal(self, op: Op, has_arrived: bool) -> None:
        barriers, slot = self.barriers[op.name], s.constant(0) if op.slot is None else op.slot
        if op.after_gemms:
            with _on_one_thread(op, self.is_paired):
                tile.GemmCommitOp(barriers, slot, pair=self.is_paired)
        if op.after_copies and not has_arrived:
            with _on_one_thread(op, self._is_for_leader(op.name)):
                tile.MbarrierArriveOp(barriers, slot, [])
        if op.after_moves:
            tile.MbarrierArriveOp(barriers, slot, [], after_moves=True)
        # After moves, this publishes what lowering finds that it cannot move asynchronously after all.
        if op.after_moves or not (op.after_gemms or op.after_copies):
            self._arrive(op, slot)

    def lower(self) -> None:
        signals, copies = self.steps[COMMIT] + self.steps[RELEASE], self.steps["tile.bulk_copy"]
        # The last copy of a slot can arrive for it, if it is sure to run.
        arriving = {op: _last_copy_before(op, copies, signals) for op in signals if op.after_copies}
        for op in (*copies, *signals):
            with ir.InsertionPoint(op), op.location:
                if op in copies:
                    self._copy(op, op in [each for each in arriving.values() if each is not None])
                else:
                    self._signal(op, arriving.get(op) is not None)
        for op in (*copies, *signals):
            op.erase()
        for op in self.steps[ACQUIRE] + self.steps[WAIT]:
            with ir.InsertionPoint(op), op.location:
                replace(op, [self._wait(op)])


def _last_copy_before(signal: Op, copies: list[Op], signals: list[Op]) -> Op | None:
    beside = statements(signal.operation.block)
    for op in reversed(beside[: beside.index(signal)]):
        if op in copies:
            return op
        if op in signals or any(each in copies for each in walk(op, "tile.bulk_copy")):
            break
    return None


def _lower_turns_in_a_tile(pipeline: Op, free_keys: Iterator[int]) -> None:
    """Named barriers pass a token on in fewer cycles than mbarriers do. Each joins a team and the one before it."""
    teams, team, steps = pipeline.depth.value, pipeline.team, users(pipeline.result)
    keys, role = list(itertools.islice(free_keys, teams)), enclosing(steps[0], "tile.threads")

    def meet(number: int, arrive_only: bool) -> None:
        key = keys[(number + arrive_only) % teams]
        with control.when(s.compare("eq", team, number)):
            tile.BarrierOp(key=key, count=2 * pipeline.team_threads.value, arrive_only=arrive_only)

    # The first team's first turn is free.
    with after(pipeline) if role is None else at_start(body_of(role)):
        meet(teams - 1, True)
    for op in steps:
        with ir.InsertionPoint(op), op.location:
            for number in range(teams):
                meet(number, op.name == COMMIT)
        op.erase()


def _lower_turns(pipeline: Op, kernel: Op, rings: list[_Ring]) -> None:
    """A team leaves its slots and phases in shared memory, for the next to go on from."""
    label, teams, team = pipeline.label.value, pipeline.depth.value, pipeline.team
    threads = pipeline.team_threads.value
    turns, counts = _mbarriers(kernel, label, teams, threads // WARP), _variable(kernel, f"{label}.count", 0)
    own = (each for ring in rings for key, each in ring.counters.items() if key[1] == range(threads))
    counters = [counter for each in own for counter in each]
    if counters:
        places = control.allocate(kernel, f"{label}.places", BufferType((teams, len(counters)), "i32", "shared"))
    for op in users(pipeline.result):
        with ir.InsertionPoint(op), op.location:
            successor = s.value_of(s.rem(s.add(team, 1), teams))
            if op.name == COMMIT:
                with control.when(s.compare("eq", s.thread_id(), 0)) if counters else ir.InsertionPoint(op):
                    for number, counter in enumerate(counters):
                        control.store(control.load(counter, [0]), places, [successor, number])
                tile.MbarrierArriveOp(turns, successor, [places] if counters else [], per_warp=True)
            else:
                # The first team's first turn is free.
                count, is_first = control.load(counts, [0]), s.resize(s.compare("eq", team, 0), 32, signed=False)
                control.store(s.add(count, 1), counts, [0])
                tile.MbarrierWaitOp(turns, team, s.bit_and(s.add(count, is_first), 1))
                with control.when(s.compare("sge", count, is_first)) if counters else ir.InsertionPoint(op):
                    for number, counter in enumerate(counters):
                        control.store(control.load(places, [team, number]), counter, [0])
                for counter in counters:
                    control.store(tile.uniform(team.type, control.load(counter, [0])), counter, [0])
        op.erase()


def _merge_elections(kernel: Op) -> None:
    for block in dict.fromkeys(op.operation.block for op in walk(kernel, "tile.elected")):
        elected, between = None, list[Op]()
        for op in statements(block):
            is_private = op.name in ("tile.load", "tile.store") and accesses_in(op)[0].scope == "local"
            if op.name == "tile.elected" and elected is not None:
                for each in between:
                    each.move_before(elected)
                move_into(body_of(elected), statements(body_of(op)))
                op.erase()
                elected, between = None if accesses_in(elected, "local") else elected, []
            elif op.name == "tile.elected":
                elected, between = None if accesses_in(op, "local") else op, []
            elif is_pure(op) or is_private:
                between.append(op)
            else:
                elected = None


@kernel_pass("tile-nvvm-pipelines")
def lower_pipelines(kernel: Op, target: Target) -> None:
    """Lowers pipelines to mbarriers, tcgen05.commit and cp.async groups."""
    pipelines = walk(kernel, "tile.pipeline")
    carried = {value for op in pipelines for value in op.carries}
    rings: dict[ir.Value, _Ring] = {}
    for op in pipelines:
        with op.location:
            if (kind := get_attr(op, "kind")) == "groups":
                lower_groups(op)
            elif kind != "turns":
                rings[op.result] = _Ring(op, kernel, op.result in carried, target)
                rings[op.result].lower()
    keys = itertools.count(-1, -1)
    for op in pipelines:
        if get_attr(op, "kind") == "turns":
            with op.location:
                if "team_threads" in kernel.attributes:
                    _lower_turns(op, kernel, [rings[value] for value in op.carries])
                else:
                    _lower_turns_in_a_tile(op, keys)
    if any(ring.multicast is not None or ring.is_led for ring in rings.values()) and not get_attr(kernel, "paired"):
        # A block must not end while the other can still arrive on its mbarriers.
        for role in (op for op in statements(body_of(kernel)) if op.name == "tile.threads" and op.first.value == 0):
            with at_end(body_of(role)):
                tile.ClusterArriveOp()
                tile.ClusterWaitOp()
    for op in sorted(pipelines, key=lambda op: not len(op.carries)):
        op.erase()
    if pipelines:
        _merge_elections(kernel)
