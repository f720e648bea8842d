"""Leaves each gemm in flight until something needs its result or its operands.

If nothing in the rest of a trip does, the wait goes into the next one, and takes the operands' release with it:

    for { wait full; gemm; release }  ->  for { wait full; gemm; gemm_wait 1; release the previous slot }
"""

from __future__ import annotations

import enum
from itertools import takewhile

from tilec.analysis.footprint import registers_needed
from tilec.analysis.gemms import choose_implementation
from tilec.ir.structure import Op
from tilec.ir.windows import root_of, scope_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled

from .graph import Graph, Node, Scope
from .pipelines import COMPLETE_AFTER, COMPLETE_BEFORE, Completion
from .plan import Schedule, Time


class Patience(enum.IntEnum):
    """How long gemms may stay in flight. A slot that is held for longer can stop its ring."""

    NONE = 0
    WITHIN_TRIP = 1
    ACROSS_TRIPS = 2


def flying_gemms(graph: Graph, target: Target) -> list[Node]:
    """The gemms for which the threads that issue them wait, at a place of the compiler's choice."""
    gemms = [node for op, node in graph.nodes.items() if op.name == "tile.gemm" and scope_of(op.c) != "tmem"]
    # The program's own waits count gemms, so none may be added to those that it leaves in flight.
    if any("asynchronous" in node.op.attributes for node in gemms) or not is_enabled(graph.kernel, "gemm_overlap"):
        return []
    return [node for node in gemms if (each := choose_implementation(node.op, target)) and each.asynchronous]


def is_chained(first: Node, second: Node, root: Op | None) -> bool:
    """Whether two gemms meet in `root` only as their common accumulator. The engine keeps those in order."""
    if root is None or first.op.name != "tile.gemm" or second.op.name != "tile.gemm" or first.op.c != second.op.c:
        return False
    return bool(root == root_of(first.op.c)) and all(len(node.by_storage[root]) == 1 for node in (first, second))


class _Flight:
    """The gemms of one role in one scope."""

    def __init__(self, schedule: Schedule, gemms: list[Node], released: set[Op]) -> None:
        self.schedule, self.gemms, self.released = schedule, gemms, released
        self.role, self.scope = schedule.role_of(gemms[0]), gemms[0].scope
        self.order = schedule.in_order(self.scope)

    def _stops(self, gemm: Node, node: Node) -> bool:
        if node.predicate[: len(gemm.predicate)] != gemm.predicate or node.inner:
            return True
        if self.schedule.role_of(node) == self.role:
            is_stranger = node.op.name == "tile.gemm" and (node not in self.gemms or node.predicate != gemm.predicate)
            if is_stranger or self.schedule.graph.orders(gemm, node):
                return True
        # Each stage has its own version of a fragment.
        times, apart = self.schedule.times, self.released if self.schedule.role_of(node) != self.role else set()
        if times[gemm].stage != times[node].stage:
            apart = apart | {root for root in self.schedule.depths if scope_of(root.result) == "fragment"}
        met = (gemm.written & node.by_storage.keys()) | (node.written & gemm.by_storage.keys() - apart)
        return not all(node in self.gemms and is_chained(gemm, node, root) for root in met)

    def _finish(self, flying: list[Node], count: int, order: float) -> list[Completion]:
        times = self.schedule.times
        done = [
            Completion(gemm, Time(times[gemm].stage, order), flying[n + 1 :]) for n, gemm in enumerate(flying[:count])
        ]
        del flying[:count]
        return done

    def completions(self, may_carry: bool) -> list[Completion]:
        done: list[Completion] = []
        flying: list[Node] = []
        for place, node in enumerate(self.order):
            if count := max((n for n, gemm in enumerate(flying, 1) if self._stops(gemm, node)), default=0):
                if node.predicate[: len(flying[0].predicate)] == flying[0].predicate:
                    order = self.schedule.span(node.op, flying[0].op.operation.block)[0].order + COMPLETE_BEFORE
                else:
                    order = place - 1 + COMPLETE_AFTER
                done += self._finish(flying, count, order)
            flying += [node] * (node in self.gemms)
        if flying and may_carry and (started := self._started_in_next_trip(flying)):
            order = self.schedule.times[started[-1]].order + COMPLETE_AFTER
            return done + [Completion(g, Time(self.schedule.times[g].stage + 1, order), started) for g in flying]
        return done + self._finish(flying, len(flying), len(self.order) - 1 + COMPLETE_AFTER)

    def _started_in_next_trip(self, flying: list[Node]) -> list[Node]:
        """The gemms of the next trip that can be issued before the wait for `flying`."""
        if self.scope.op.name != "scf.for" or not self.scope.is_flexible or flying[0].predicate:
            return []
        passed = list(takewhile(lambda node: not any(self._stops(gemm, node) for gemm in flying), self.order))
        started = [node for node in passed if node in self.gemms]
        if len(passed) == len(self.order) and len(flying) == len(self.gemms):
            return started
        return started[:1] if started and started[0] not in flying and self._suits_assembler(flying) else []

    def _suits_assembler(self, flying: list[Node]) -> bool:
        """ptxas runs all gemms one by one if it is short of registers, or if the loop computes on these results."""
        budget = next(role.registers or 0 for role in self.schedule.roles if role.name == self.role)
        results = {root_of(gemm.op.c) for gemm in flying}
        users = {node for node in self.order if not results.isdisjoint(node.by_storage)}
        has_room = registers_needed(self.scope.op) <= budget
        return is_enabled(self.scope.op, "trip_overlap") and has_room and users == set(flying)


def find_completions(
    schedule: Schedule, gemms: list[Node], released: set[Op], patience: dict[Scope, Patience]
) -> dict[Node, Completion]:
    """Another role refills the `released` buffers, and does so only after their release."""
    flights: dict[tuple[Scope, str], list[Node]] = {}
    for node in gemms:
        flights.setdefault((node.scope, schedule.role_of(node)), []).append(node)
    found: list[Completion] = []
    for (scope, _), group in flights.items():
        if level := patience.get(scope, Patience.ACROSS_TRIPS):
            found += _Flight(schedule, group, released).completions(level == Patience.ACROSS_TRIPS)
    return {each.gemm: each for each in found}
