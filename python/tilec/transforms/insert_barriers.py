"""Inserts the barriers, proxy fences and waits that order accesses to shared memory.

The pass walks the kernel with the set of accesses that nothing has ordered yet. When the next statement conflicts with
one of them, by address, it gets what is missing in front of it, in this order:

    tile.copy_wait     a bulk store may still be reading the bytes
    tile.proxy_fence   threads wrote the bytes, and an engine is about to touch them
    tile.barrier       another thread touched the bytes; a tile.warp_barrier will do if it was of the same warp

In the code of single threads, indices that keep each element to one thread need none.

Global memory is the program's to order, except between two parallel loops that read and write one tensor: there the
compiler, not the program, has chosen which threads meet.

A kernel that disables `barriers` orders its own buffers. The pass still orders the compiler's scratch buffers.
"""

from __future__ import annotations

from dataclasses import astuple, dataclass
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir.attributes import get_attr
from tilec.ir.control import NUM_STAGES
from tilec.ir.structure import (
    Op,
    ancestors,
    blocks_of,
    body_of,
    current_threads,
    enclosing,
    statements,
    walk,
)
from tilec.ir.windows import root_of
from tilec.target import Target

from .analysis.effects import COLLECTIVE_OPS, EXPLICIT_SYNC_OPS, Access, accesses_in, storage_of
from .analysis.producers import PRODUCER, in_producer
from .analysis.uniformity import Uniformity
from .converge import has_inner_hazard, make_convergent
from .passes import kernel_pass
from .persist_blocks import PERSISTENT
from .touches import Touch, Touches, whole_touch

# Waits count no further back than this many bulk stores.
_OLDEST = 4
_ENGINE_OPS = ("tile.gemm", "tile.bulk_copy", "tile.scale_copy")
_JOINING_OPS = ("tile.barrier", "tile.block_count", "tile.threads")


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
    wait: int | None = None
    fence: bool = False
    barrier: bool = False
    warp_barrier: bool = False


def _lands_later(access: Access) -> bool:
    loop = enclosing(access.op, "tile.parallel")
    in_move = access.op.name == "tile.async_move" or (loop is not None and "asynchronous" in loop.attributes)
    return access.writes and in_move


def _opens_a_stage(op: Op) -> bool:
    is_wait = op.name == "tile.copy_wait" and not get_attr(op, "bulk")
    return is_wait and NUM_STAGES in next(ancestors(op)).attributes


class _Planner:
    def __init__(self, kernel: Op, target: Target) -> None:
        self.kernel, self.target, self.uniformity = kernel, target, Uniformity(kernel)
        self.needs: dict[Op, Needs] = {}
        # Divergent statements with a hazard inside, and ranges that end with bulk stores in flight.
        self.unsafe: dict[Op, None] = {}
        self.unfinished: dict[Op, None] = {}
        self.touches = Touches(kernel, target)
        self._engine_touches = [touch for touch in self.touches.of(kernel) if touch.by_engine]
        self._moved_into = [a.root for a in accesses_in(kernel, "shared") if _lands_later(a) and not in_producer(a.op)]

    def plan(self) -> None:
        before = None
        while before != (now := [(op, astuple(n)) for op, n in self.needs.items()]):
            before = now
            self._scope(self.kernel, Pending())

    def _engine_touches_from(self, op: Op) -> list[Touch]:
        """Those that may come after `op`: later in the program, in a loop round it, or in another role."""
        ops = walk(self.kernel)
        start = [op, *(outer for outer in ancestors(op) if outer.name in ("scf.for", "scf.while"))][-1]
        later = ops if enclosing(op, "tile.threads") else ops[ops.index(start) :]
        return [
            touch for each in later if each.name in _ENGINE_OPS for touch in self.touches.of(each) if touch.by_engine
        ]

    def _scope(self, op: Op, state: Pending) -> Pending:
        state = self._block(body_of(op), state)
        if state.stores:
            self.unfinished[op] = None
        return state._replace(stores=frozenset())

    def _block(self, block: ir.Block, state: Pending) -> Pending:
        ops = statements(block)
        for position, op in enumerate(ops):
            if position and _opens_a_stage(ops[position - 1]):
                # One barrier here serves both the next loads, which are under a condition, and this stage's uses.
                roots = filter(self.touches.is_tracked, map(root_of, ops[position - 1].buffers))
                state = self._order(op, [whole_touch(root, "read") for root in roots], state)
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

    def _is_divergent(self, op: Op) -> bool:
        # The program promises that every thread reaches a collective op or a barrier.
        return self.uniformity.diverges(op) and not walk(op, *COLLECTIVE_OPS, *_JOINING_OPS)

    def _control(self, op: Op, state: Pending) -> Pending:
        blocks = blocks_of(op)
        if op.name == "scf.if":
            taken = self._block(blocks[0], state)
            return taken | (self._block(blocks[1], state) if len(blocks) > 1 else state)
        # An access that meets nothing else in the loop is ordered once, in front of it, and not in every trip.
        touches = self.touches.of(op)
        alone = [touch for touch in touches if not any(map(touch.conflicts, touches))]
        if alone and not walk(op, *_JOINING_OPS):
            state = self._order(op, alone, state)
        exits = Pending()
        while True:
            end = state
            for block in blocks:
                exits |= end
                end = self._block(block, end)
            if state | end == state:
                return exits
            state |= end

    def _range(self, op: Op, following: list[Op], state: Pending) -> Pending:
        threads = range(op.first.value, op.end.value)
        touches = self._range_touches(op)
        ahead = list(touches)
        if walk(op, *EXPLICIT_SYNC_OPS):
            # A barrier between two roles would hang, so the one in front of the first must serve them all.
            for later in following[1:]:
                if later.name == "tile.threads" or not accesses_in(later, "shared"):
                    ahead += self._range_touches(later) if later.name == "tile.threads" else []
                else:
                    break
        own = frozenset(touch for touch in state.unsynchronized if touch.role == threads)
        state = self._order(op, ahead, state._replace(unsynchronized=state.unsynchronized - own))
        inner = self._scope(op, Pending(frozenset(touch._replace(role=None) for touch in own)))
        role = threads if walk(op, *EXPLICIT_SYNC_OPS) else None
        unfenced = frozenset(touch._replace(role=role) for touch in inner.unfenced)
        return state | Pending(frozenset(touches) | own, unfenced)

    def _range_touches(self, op: Op) -> list[Touch]:
        role = range(op.first.value, op.end.value) if walk(op, *EXPLICIT_SYNC_OPS) else None
        return [touch._replace(role=role) for touch in self.touches.of(op)]

    def _statement(self, op: Op, state: Pending) -> Pending:
        name = op.name
        if name in ("tile.mbarrier_arrive", "tile.cluster_arrive") or (
            name == "tile.barrier" and "key" in op.attributes
        ):
            self._fence_for_other_roles(op, state)
        if name == "tile.barrier":
            covers_range = get_attr(op, "count", len(current_threads(op))) >= len(current_threads(op))
            state = self._apply(self.needs.get(op), state)
            return (
                state._replace(unsynchronized=frozenset())
                if covers_range and not get_attr(op, "arrive_only")
                else state
            )
        if name == "tile.proxy_fence":
            return self._apply(Needs(fence=True), state)
        if name == "tile.copy_commit" and get_attr(op, "bulk"):
            return state._replace(stores=frozenset((touch, min(age + 1, _OLDEST)) for touch, age in state.stores))
        if name == "tile.copy_wait":
            return self._apply(Needs(wait=op.pending.value), state) if get_attr(op, "bulk") else self._landed(op, state)
        if name in ("tile.mbarrier_arrive", "tile.cluster_arrive"):
            return self._apply(self.needs.get(op), state)
        touches = self.touches.of(op)
        if not touches:
            return state
        state = self._order(op, touches, state)
        if name == "tile.bulk_copy":
            # A load is ordered by its mbarrier.
            return state if op.barriers is not None else state._replace(stores=state.stores | {(touches[0], -1)})
        if name.startswith("scf.") and has_inner_hazard(op, self.uniformity):
            self.unsafe[op] = None
        # What an asynchronous move writes counts from the wait that covers it.
        return self._record(self.touches.of_accesses([a for a in accesses_in(op) if not _lands_later(a)]), state)

    def _fence_for_other_roles(self, arrival: Op, state: Pending) -> None:
        """The threads that wait for an arrival may hand what was done before it to an engine."""
        released = [whole_touch(root_of(buffer), "write") for buffer in getattr(arrival, "releases", ())]
        # An arrival that names its buffers is the compiler's own, and speaks of nothing else.
        ahead = released or self._engine_touches
        earlier = [touch for touch in state.unfenced if released or touch.kind != "read"]
        if any(touch.overlaps(other) for touch in earlier for other in ahead):
            self.needs.setdefault(arrival, Needs()).fence = True

    def _landed(self, wait: Op, state: Pending) -> Pending:
        roots = [*map(root_of, wait.buffers)] or self._moved_into
        return self._record([whole_touch(root, "write") for root in roots if self.touches.is_tracked(root)], state)

    def _record(self, touches: list[Touch], state: Pending) -> Pending:
        return state | Pending(frozenset(touches), frozenset(touch for touch in touches if not touch.by_engine))

    def _order(self, op: Op, touches: list[Touch], state: Pending) -> Pending:
        """Gives `op` what it needs in front of it, and returns what is still pending after that."""
        needs = self.needs.get(op, Needs())
        ages = [age for store, age in state.stores if any(store.conflicts(touch) for touch in touches)]
        if ages:
            needs.wait = max(min([*ages, *([needs.wait] if needs.wait is not None else [])]), 0)
        engines = [touch for touch in touches if touch.by_engine]
        needs.fence |= any(earlier.conflicts(touch) for earlier in state.unfenced for touch in engines)
        earlier = self._apply(Needs(needs.wait, needs.fence), state).unsynchronized
        for a, b in ((a, b) for a in earlier for b in touches if a.conflicts(b)):
            needs.barrier |= not a.stays_in_warp(b)
            needs.warp_barrier |= a.stays_in_warp(b) and not a.warp_has_met
        if needs.barrier:
            # A fence now saves a second barrier when an engine comes to read what threads have written.
            written = [touch for touch in state.unfenced if touch.kind != "read"]
            if any(a.overlaps(b) for a in written for b in self._engine_touches):
                needs.fence |= any(a.overlaps(b) for b in self._engine_touches_from(op) for a in written)
        if needs != Needs():
            self.needs[op] = needs
        return self._apply(needs, state)

    def _apply(self, needs: Needs | None, state: Pending) -> Pending:
        if needs is None:
            return state
        unsynchronized, unfenced, stores = state
        # A wait or a fence acts on one thread; the others learn of it at the next barrier.
        if needs.wait is not None:
            unsynchronized |= {touch for touch, age in stores if age >= needs.wait}
            stores = frozenset((touch, age) for touch, age in stores if age < needs.wait)
        if needs.fence:
            unsynchronized |= {touch for touch in unfenced if any(touch.conflicts(e) for e in self._engine_touches)}
            unfenced = frozenset()
        if needs.warp_barrier:
            unsynchronized = frozenset(t._replace(warp_has_met=t.private_to is not None) for t in unsynchronized)
        return Pending(frozenset() if needs.barrier else unsynchronized, unfenced, stores)


def _repeats_in_one_block(store: Op) -> bool:
    return any(op.name in ("scf.for", "scf.while") and PERSISTENT not in op.attributes for op in ancestors(store))


def _stores_may_cross(kernel: Op) -> bool:
    """A store in a loop may hit the same addresses again, and then it must have landed, not just left. Sums commute."""
    stores = [op for op in walk(kernel, "tile.bulk_copy") if op.barriers is None]
    replaced = {storage_of(root_of(op.destination)) for op in stores if "combiner" not in op.attributes}
    return any(_repeats_in_one_block(op) for op in stores if storage_of(root_of(op.destination)) in replaced)


@kernel_pass("tile-insert-barriers")
def insert_barriers(kernel: Op, target: Target) -> None:
    """Inserts the barriers, fences and waits that order accesses to shared memory."""
    while True:
        planner = _Planner(kernel, target)
        planner.plan()
        if not planner.unsafe:
            break
        for op in planner.unsafe:
            make_convergent(op, planner.uniformity)
    source_only = not _stores_may_cross(kernel)
    for op, needs in planner.needs.items():
        with ir.InsertionPoint(op), op.location:
            if needs.wait is not None:
                tile.CopyWaitOp(needs.wait, [], bulk=True, source_only=source_only)
            if needs.fence:
                tile.ProxyFenceOp()
            if needs.barrier:
                tile.BarrierOp()
            elif needs.warp_barrier:
                tile.WarpBarrierOp()
    for scope in planner.unfinished:
        with ir.InsertionPoint(body_of(scope)), scope.location:
            tile.CopyWaitOp(0, [], bulk=True, source_only=True)
