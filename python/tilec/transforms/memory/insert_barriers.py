"""Inserts the barriers, proxy fences and waits that order a block's accesses to memory.

The pass walks the kernel with the set of accesses that nothing has ordered yet. When the next statement conflicts with
one of them, it gets what is missing in front of it, in this order:

    tile.copy_wait     a bulk store may still be reading or writing the bytes
    tile.proxy_fence   threads touched the bytes, and an engine is about to
    tile.barrier       another thread touched the bytes; a tile.warp_barrier will do if it was of the same warp

Shared memory conflicts by address, unless the indices keep each element to one thread, or to one warp. For global
memory, `analysis/hazards.py` lists the pairs.

A kernel that disables `barriers` orders its own buffers. The pass still orders the compiler's scratch buffers.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import ELEMENT_OPS, EXPLICIT_SYNC_OPS, accesses_in, acquires, is_pure, releases
from tilec.analysis.evaluation import over_threads
from tilec.analysis.hazards import JOINING_OPS, Hazards, global_hazards, is_divergent
from tilec.analysis.regions import Meeting, Regions
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.control import EXCHANGED, NUM_STAGES, SCRATCH
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.schedules import PRODUCER, in_producer, passes_a_turn
from tilec.ir.structure import (
    Op,
    ancestors,
    blocks_of,
    body_of,
    current_threads,
    enclosing,
    holder_of,
    is_inside,
    statements,
    walk,
)
from tilec.ir.windows import root_of, scope_of
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

from .converge import has_inner_hazard, make_convergent
from .touches import Touch, Touches

_SIGNALS = ("tile.mbarrier_arrive", "tile.mbarrier_expect", "tile.cluster_arrive", "tile.barrier")
# Waits count no further back than this many bulk stores.
_OLDEST = 4
_ENGINE_OPS = ("tile.gemm", "tile.bulk_copy", "tile.scale_copy", *FOREIGN_OPS)


class Pending(NamedTuple):
    """What nothing has ordered yet, at one point of the program."""

    unsynchronized: frozenset[Touch] = frozenset()
    unfenced: frozenset[Touch] = frozenset()
    # Bulk stores in flight, each with the number of groups committed after its own.
    stores: frozenset[tuple[Touch, int]] = frozenset()

    def __or__(self, other: Pending) -> Pending:
        return Pending(
            self.unsynchronized | other.unsynchronized, self.unfenced | other.unfenced, self.stores | other.stores
        )


@dataclass
class Needs:
    # How many groups of bulk stores may still be reading their sources, and how many may still be writing.
    wait: int | None = None
    full_wait: int | None = None
    fence: bool = False
    global_fence: bool = False
    barrier: bool = False
    warp_barrier: bool = False

    def add_fence_for(self, touches: list[Touch]) -> None:
        self.fence |= bool(touches)
        self.global_fence |= any(touch.is_global for touch in touches)


def _fewest(ages: list[int], present: int | None) -> int | None:
    return max(min([*ages, *([] if present is None else [present])]), 0) if ages else present


def _orders_itself(threads: Op) -> bool:
    """Whether a range of threads waits or signals, so that a barrier between it and another such could hang."""
    flags = (op for op in walk(threads, *ELEMENT_OPS, *FOREIGN_OPS) if acquires(op) or releases(op))
    return bool(walk(threads, *EXPLICIT_SYNC_OPS)) or any(True for _ in flags)


def _is_rarer(call: Op, signal: Op) -> bool:
    """Whether `call` is foreign code that stands in fewer loops than `signal`, or in as many and under a condition."""
    if call.name not in FOREIGN_OPS or enclosing(call, "tile.parallel"):
        return False
    depth, deeper = (sum(op.name in ("scf.for", "scf.while") for op in ancestors(each)) for each in (call, signal))
    return depth < deeper or (0 < depth == deeper and holder_of(call).name == "scf.if")


def _opens_a_stage(op: Op) -> bool:
    is_wait = op.name == "tile.copy_wait" and not get_attr(op, "bulk")
    return is_wait and NUM_STAGES in next(ancestors(op)).attributes


def _statements_that_count(block: ir.Block) -> list[Op]:
    """Most only compute, or touch a thread's own registers. The place after a stage's wait counts whatever it holds."""

    def counts(op: Op) -> bool:
        return scope_of(op.buffer) not in ("fragment", "local") if op.name in ELEMENT_OPS else not is_pure(op)

    ops = statements(block)
    return [op for n, op in enumerate(ops) if counts(op) or (n and _opens_a_stage(ops[n - 1]))]


class _Planner:
    def __init__(self, kernel: Op, target: Target) -> None:
        regions = Regions(kernel)
        self.kernel, self.target, self.uniformity = kernel, target, regions.uniformity
        self.hazards = global_hazards(kernel, regions)
        self._meeting_in = functools.cache(regions.meeting_in)
        self.needs: dict[Op, Needs] = {}
        # Divergent statements with a hazard inside.
        self.unsafe: dict[Op, None] = {}
        # Ranges that end with bulk stores in flight, and whether those must land or only leave.
        self.unfinished: dict[Op, bool] = {}
        # Foreign code that brings its own fence for global memory, which takes too long to repeat at every signal.
        self.fenced_calls: dict[Op, None] = {}
        self._finished: dict[Op, list[Touch]] = {}
        # Each loop is walked until nothing changes.
        self._statements = functools.cache(_statements_that_count)
        self._is_divergent = functools.cache(functools.partial(is_divergent, uniformity=self.uniformity))
        self.touches = Touches(kernel, self.hazards, target)
        self._engine_touches = [touch for touch in self.touches.of(kernel) if touch.by_engine]
        self._moved_into = [
            a.root for a in accesses_in(kernel, "shared") if a.is_asynchronous_move and not in_producer(a.op)
        ]

    def plan(self) -> None:
        before = None
        while before != (now := [(op, astuple(n)) for op, n in self.needs.items()]):
            before = now
            self._scope(self.kernel, Pending())

    def _engine_touches_from(self, op: Op) -> list[Touch]:
        """Those that may come after `op`: later in the program, in a loop round it, or in another role."""
        start = [op, *(outer for outer in ancestors(op) if outer.name in ("scf.for", "scf.while"))][-1]
        first = 0 if enclosing(op, "tile.threads") else self._numbers[start]
        return [touch for number, touch in self._numbered_engine_touches if number >= first]

    @functools.cached_property
    def _for_threads_alone(self) -> set[Op]:
        """The compiler's own buffers that no engine touches, such as the one for tickets."""
        touched = {access.root for op in walk(self.kernel, *_ENGINE_OPS) for access in accesses_in(op)}
        return {op for op in walk(self.kernel, "tile.alloc") if SCRATCH in op.attributes} - touched

    @functools.cached_property
    def _numbers(self) -> dict[Op, int]:
        return {op: number for number, op in enumerate(walk(self.kernel))}

    @functools.cached_property
    def _numbered_engine_touches(self) -> list[tuple[int, Touch]]:
        touches = ((op, touch) for op in walk(self.kernel, *_ENGINE_OPS) for touch in self.touches.of(op))
        return [(self._numbers[op], touch) for op, touch in touches if touch.by_engine]

    def _scope(self, op: Op, state: Pending) -> Pending:
        state = self._block(body_of(op), state)
        if state.stores:
            self.unfinished[op] = op != self.kernel and any(touch.is_global for touch, _ in state.stores)
        return state._replace(stores=frozenset())

    def _block(self, block: ir.Block, state: Pending) -> Pending:
        ops = self._statements(block)
        for position, op in enumerate(ops):
            if position and _opens_a_stage(ops[position - 1]):
                # One barrier here serves both the next loads, which are under a condition, and this stage's uses.
                roots = filter(self.touches.is_tracked, map(root_of, ops[position - 1].buffers))
                state = self._order(op, [self.touches.whole(root, "read") for root in roots], state)
            if is_pure(op):
                continue
            if PRODUCER in op.attributes:
                # Its rings order all that it does.
                continue
            if op.name == "tile.threads":
                state = self._range(op, ops[position:], state)
            elif op.name.startswith("scf.") and not self._is_divergent(op):
                state = self._control(op, state)
            elif len(op.regions) or op.name.startswith("tile."):
                state = self._statement(op, state)
        return state

    def _control(self, op: Op, state: Pending) -> Pending:
        blocks = blocks_of(op)
        if op.name == "scf.if":
            taken = self._block(blocks[0], state)
            return taken | (self._block(blocks[1], state) if len(blocks) > 1 else state)
        # An access that meets nothing else in the loop is ordered once, in front of it, and not in every trip.
        touches = self.touches.of(op)
        alone = [
            touch for touch in touches if not any(touch.conflicts(other) or other.conflicts(touch) for other in touches)
        ]
        if alone and all(map(passes_a_turn, walk(op, *JOINING_OPS))):
            state = self._order(op, alone, state)
        state = self._land_ahead_of(op, [touch for touch in touches if touch.follows_own], state)
        exits = Pending()
        while True:
            end = state
            for block in blocks:
                exits |= end
                end = self._block(block, end)
            end = end._replace(stores=frozenset((self._carried(store, op), age) for store, age in end.stores))
            if state | end == state:
                return exits
            state |= end

    def _carried(self, store: Touch, loop: Op) -> Touch:
        """A bulk store that is still in flight as `loop` starts another trip."""
        is_own = store.is_global and is_inside(self.touches.by_number[store.number].op, loop)
        return store._replace(carrier=loop) if is_own and is_inside(store.carrier or loop, loop) else store

    def _must_land(self, store: Touch, later: Touch) -> bool:
        """Two bulk stores that may meet from one tile to the next need no order within a tile."""
        if store.number not in later.follows_own:
            return store.conflicts(later)
        first, second = (self.touches.by_number[touch.number] for touch in (store, later))
        carrier = store.carrier if store.carrier is not None and is_inside(second.op, store.carrier) else None
        return self._meeting_in(first, second, carrier) != Meeting.NEVER

    def _land_ahead_of(self, loop: Op, touches: list[Touch], state: Pending) -> Pending:
        """A wait inside `loop` for the stores from before it would also stop for those of the trip before."""
        flying = [(store, age) for store, age in state.stores if store.is_global]
        if ages := [age for store, age in flying if any(self._must_land(store, touch) for touch in touches)]:
            needs = self.needs.setdefault(loop, Needs())
            needs.full_wait = _fewest(ages, needs.full_wait)
            return self._apply(Needs(full_wait=needs.full_wait), state)
        return state

    def _range(self, op: Op, following: list[Op], state: Pending) -> Pending:
        threads = range(op.first.value, op.end.value)
        touches = self._range_touches(op)
        ahead = list(touches)
        role = threads if _orders_itself(op) else None
        if role:
            # A barrier between two roles would hang, so the one in front of the first must serve them all.
            for later in following[1:]:
                if later.name == "tile.threads" or not self.touches.of(later):
                    ahead += self._range_touches(later) if later.name == "tile.threads" else []
                else:
                    break
        own = frozenset(touch for touch in state.unsynchronized if touch.role == threads)
        state = self._order(op, ahead, state._replace(unsynchronized=state.unsynchronized - own))
        # A signal of these threads may also speak for what all threads did before.
        earlier = frozenset(touch._replace(role=None) for touch in state.unfenced if touch.role in (None, threads))
        inner = self._scope(op, Pending(frozenset(touch._replace(role=None) for touch in own), earlier))
        unfenced = frozenset(touch._replace(role=role) for touch in inner.unfenced - earlier)
        return state | Pending(frozenset(touches) | own, unfenced)

    def _range_touches(self, op: Op) -> list[Touch]:
        role = range(op.first.value, op.end.value) if _orders_itself(op) else None
        return [touch._replace(role=role) for touch in self.touches.of(op)]

    def _statement(self, op: Op, state: Pending) -> Pending:
        name = op.name
        if passes_a_turn(op):
            return state
        if self._engine_touches or name == "tile.mbarrier_arrive":
            for signal in walk(op, *_SIGNALS) if len(op.regions) else [op] * (name in _SIGNALS):
                own = [touch for touch in self.touches.of(op) if not touch.by_engine]
                self._fence_for_other_roles(signal, [*state.unfenced, *own])
        if name == "tile.barrier":
            covers_range = get_attr(op, "count", len(current_threads(op))) >= len(current_threads(op))
            state = self._apply(self.needs.get(op), state)
            return (
                state._replace(unsynchronized=frozenset())
                if covers_range and not get_attr(op, "arrive_only")
                else state
            )
        if name == "tile.proxy_fence":
            return self._apply(Needs(fence=True, global_fence=bool(get_attr(op, "everywhere"))), state)
        if name == "tile.copy_commit" and get_attr(op, "bulk"):
            return state._replace(stores=frozenset((touch, min(age + 1, _OLDEST)) for touch, age in state.stores))
        if name == "tile.copy_wait":
            if not get_attr(op, "bulk"):
                return self._landed(op, state)
            pending = op.pending.value
            return self._apply(Needs(pending, None if get_attr(op, "source_only") else pending), state)
        if name == "tile.retire":
            # A gemm's reads count until the wait for it.
            return self._record(self.touches.of(op), state)
        if name in _SIGNALS:
            return self._apply(self.needs.get(op), state)
        touches = self.touches.of(op)
        if not touches:
            return state
        state = self._order(op, touches, state)
        if name == "tile.bulk_copy":
            # A load is ordered by its mbarrier.
            return (
                state
                if op.barriers is not None
                else state._replace(stores=state.stores | {(touch, -1) for touch in touches})
            )
        if op not in self._finished:
            if name.startswith("scf.") and has_inner_hazard(op, self.uniformity):
                self.unsafe[op] = None
            # What an asynchronous move writes counts from the wait that covers it.
            self._finished[op] = self.touches.of_accesses([a for a in accesses_in(op) if not a.is_asynchronous_move])
        return self._record(self._finished[op], state)

    def _fence_for_other_roles(self, signal: Op, unfenced: list[Touch]) -> None:
        """Those who wait for a signal may have an engine read what was written before it, or write what was read."""
        if roots := [root_of(buffer) for buffer in getattr(signal, "releases", ())]:
            # An arrival that names its buffers is the compiler's own, and speaks of nothing else.
            released = [self.touches.whole(root, "write") for root in roots if root not in self._for_threads_alone]
            earlier = [touch for touch in unfenced if any(map(touch.overlaps, released))]
        else:
            earlier = self._ahead_of_engines(signal, unfenced)
            for touch in [touch for touch in earlier if touch.is_global]:
                call = self.touches.by_number[touch.number].op
                if call in self.fenced_calls or _is_rarer(call, signal):
                    self.fenced_calls[call] = None
                    earlier.remove(touch)
        if earlier:
            self.needs.setdefault(signal, Needs()).add_fence_for(earlier)

    def _ahead_of_engines(self, op: Op, touches: Iterable[Touch]) -> list[Touch]:
        """Those of `touches` with which an engine may conflict after `op`."""
        suspects = [touch._replace(role=None) for touch in touches]
        suspects = [touch for touch in suspects if any(map(touch.conflicts, self._engine_touches))]
        later = self._engine_touches_from(op) if suspects else []
        return [touch for touch in suspects if any(map(touch.conflicts, later))]

    def _landed(self, wait: Op, state: Pending) -> Pending:
        roots = [*map(root_of, wait.buffers)] or self._moved_into
        return self._record(
            [self.touches.whole(root, "write") for root in roots if self.touches.is_tracked(root)], state
        )

    def _record(self, touches: list[Touch], state: Pending) -> Pending:
        return state | Pending(frozenset(touches), frozenset(touch for touch in touches if not touch.by_engine))

    def _order(self, op: Op, touches: list[Touch], state: Pending) -> Pending:
        """Gives `op` what it needs in front of it, and returns what is still pending after that."""
        needs = self.needs.get(op, Needs())
        flying = [(store, age) for store, age in state.stores if any(self._must_land(store, t) for t in touches)]
        needs.wait = _fewest([age for store, age in flying if not store.is_global], needs.wait)
        needs.full_wait = _fewest([age for store, age in flying if store.is_global], needs.full_wait)
        engines = [touch for touch in touches if touch.by_engine]
        needs.add_fence_for([earlier for earlier in state.unfenced if any(map(earlier.conflicts, engines))])
        earlier = self._apply(replace(needs, barrier=False, warp_barrier=False), state).unsynchronized
        for a, b in ((a, b) for a in earlier for b in touches if a.conflicts(b) and a.number not in b.follows_own):
            needs.barrier |= not a.stays_in_warp(b)
            needs.warp_barrier |= a.stays_in_warp(b) and not a.warp_has_met
        if needs.barrier:
            # A fence now saves a second barrier when an engine comes to read what threads have written.
            written = [touch for touch in state.unfenced if touch.kind != "read" and not touch.is_global]
            filled = {(touch.start, touch.stop) for touch in self._engine_touches if touch.kind == "read"}
            needs.add_fence_for(self._ahead_of_engines(op, [t for t in written if (t.start, t.stop) in filled]))
        if needs != Needs():
            self.needs[op] = needs
        return self._apply(needs, state)

    def _apply(self, needs: Needs | None, state: Pending) -> Pending:
        if needs is None:
            return state
        unsynchronized, unfenced, stores = state
        # A wait or a fence acts on one thread; the others learn of it at the next barrier.
        for count, is_full in (needs.wait, False), (needs.full_wait, True):
            if count is not None:
                ended = {(touch, age) for touch, age in stores if age >= count and (is_full or not touch.is_global)}
                unsynchronized, stores = unsynchronized | {touch for touch, _ in ended}, stores - ended
        if needs.fence:
            fenced = {touch for touch in unfenced if needs.global_fence or not touch.is_global}
            unsynchronized |= {touch for touch in fenced if any(map(touch.conflicts, self._engine_touches))}
            unfenced -= fenced
        if needs.warp_barrier:
            unsynchronized = frozenset(t._replace(warp_has_met=bool(t.private_to or t.owners)) for t in unsynchronized)
        return Pending(frozenset() if needs.barrier else unsynchronized, unfenced, stores)


def _is_for_one_lane(signal: Op) -> bool:
    """Whether a signal is all that a branch on the thread's index does."""
    branch = holder_of(signal)
    if branch.name != "scf.if" or len(blocks_of(branch)) > 1 or _statements_that_count(body_of(branch)) != [signal]:
        return False
    taken = over_threads(branch.condition, current_threads(branch))
    return taken is not None and 0 < taken.sum() < len(taken)


def _wait_for_gemms_before(op: Op) -> Op:
    """Where nothing but such a wait stands before `op`, a fence for it can run under the gemms."""
    if _is_for_one_lane(op):
        return _wait_for_gemms_before(holder_of(op))
    beside, found = statements(op.operation.block), op
    for each in reversed(beside[: beside.index(op)]):
        if each.name == "tile.gemm_wait":
            found = each
        elif each.name != "tile.retire" and not is_pure(each):
            break
    return found


@kernel_pass("tile-insert-barriers")
def insert_barriers(kernel: Op, target: Target) -> None:
    """Inserts the barriers, fences and waits that order a block's accesses to memory."""
    while True:
        planner = _Planner(kernel, target)
        planner.plan()
        if not planner.unsafe:
            break
        for op in planner.unsafe:
            make_convergent(op, planner.uniformity)
    for op, needs in planner.needs.items():
        with ir.InsertionPoint(op), op.location:
            if needs.full_wait is not None:
                tile.CopyWaitOp(needs.full_wait, [], bulk=True)
            if needs.wait is not None and (needs.full_wait is None or needs.wait < needs.full_wait):
                tile.CopyWaitOp(needs.wait, [], bulk=True, source_only=True)
            if needs.fence:
                is_alone = needs == Needs(fence=True) and op.name in _SIGNALS
                place = ir.InsertionPoint(_wait_for_gemms_before(op) if is_alone else op)
                tile.ProxyFenceOp(everywhere=needs.global_fence, ip=place)
            if needs.barrier:
                tile.BarrierOp()
            elif needs.warp_barrier:
                tile.WarpBarrierOp()
    for call in planner.fenced_calls:
        with ir.InsertionPoint.after(call), call.location:
            tile.ProxyFenceOp(everywhere=True)
    for scope, must_land in planner.unfinished.items():
        with ir.InsertionPoint(body_of(scope)), scope.location:
            tile.CopyWaitOp(0, [], bulk=True, source_only=not must_land)
    for op in walk(kernel, "tile.retire"):
        op.erase()
    _mark_exchanged(kernel, planner.hazards)


def _mark_exchanged(kernel: Op, hazards: Hazards) -> None:
    """LLVM moves the accesses to a `noalias` argument across barriers, so these arguments must not be called that."""
    arguments = sorted(storage.arg_number for storage in hazards.exchanged if isinstance(storage, ir.Value))
    if arguments and (
        walk(kernel, *EXPLICIT_SYNC_OPS, "tile.warp_barrier", "tile.block_count") or _orders_itself(kernel)
    ):
        set_attr(kernel, EXCHANGED, ir.DenseI64ArrayAttr.get(arguments))
