"""Which agents touch each buffer under a schedule, and which of their accesses conflict."""

from __future__ import annotations

from typing import NamedTuple

from tilec.analysis.effects import Access, accesses_in
from tilec.analysis.regions import may_come_before
from tilec.ir.structure import Op, enclosing

from .graph import Declined, Graph, describe
from .plan import THREADS, Agent, Schedule, engine_making
from .slices import Slices, stands_in


class Refusal(Exception):
    """A schedule that would not give the program's answer."""

    def __init__(self, op: Op, message: str) -> None:
        super().__init__(message)
        self.op = op


class Unsupported(Refusal):
    """A schedule that may keep every edge, but for which there is no expansion."""


class Use(NamedTuple):
    op: Op
    agent: Agent
    # None for an op that orders global memory.
    access: Access | None = None

    @property
    def writes(self) -> bool:
        return self.access is None or self.access.writes

    @property
    def through(self) -> str:
        return "memory order" if self.access is None else f"'{self.access.root.label.value}'"


def ordered_before(graph: Graph, access: Access) -> list[Op]:
    """The ops that an access to a tensor must follow: those that may conflict with it, and waits for other blocks."""
    # Every role repeats the wait for the previous launch, and those for flags that only rise.
    waits = [op for op in graph.acquires if op.name != "tile.await_previous" and op not in graph.repeatable_waits]
    waits = [op for op in waits if may_come_before(op, access.op)]
    return waits + [each.op for each in _rivals(graph, access) if graph.regions.meeting(each, access)]


def ordered_after(graph: Graph, access: Access) -> list[Op]:
    signals = [op for op in graph.releases if may_come_before(access.op, op)]
    return signals + [each.op for each in _rivals(graph, access) if graph.regions.meeting(access, each)]


def _rivals(graph: Graph, access: Access) -> list[Access]:
    if (storage := access.storage) not in graph.written:
        return []
    others = (each for each in graph.by_storage[storage] if each.op not in graph.repeatable_waits)
    return [each for each in others if each.op != access.op and access.conflicts_in_kind(each)]


class Sharing:
    def __init__(self, schedule: Schedule) -> None:
        self.graph = graph = schedule.graph
        self._schedule = schedule
        self._repeated_by: dict[Op, list[str]] = {}
        # The uses of each allocation and tensor, in program order.
        self.uses: dict[Op, list[Use]] = {}
        slices = Slices(graph.kernel)
        for role in schedule.roles[1:]:
            own = [node.op for node, name in schedule.assigned.items() if name == role.name]
            try:
                needed = slices.needed_by(own, stands_in(role, own, schedule.roles))
            except Declined as reason:
                raise Unsupported(own[0], f"role '{role.name}' cannot run its statements: {reason}") from None
            for op in needed.difference(own):
                if op.name == "tile.load":
                    self._repeated_by.setdefault(op, []).append(role.name)
        for root, accesses in graph.by_root.items():
            if len(schedule.roles) > 1 or accesses[0].scope in ("shared", "tmem") or root in schedule.depths:
                own_accesses = (access for access in accesses if access.op not in graph.repeatable_waits)
                if uses := [use for access in own_accesses for use in self.uses_by(access)]:
                    self.uses[root] = uses

    def _roles_of(self, op: Op) -> list[str]:
        node = self.graph.node_of(op)
        return [self._schedule.role_of(node) if node else self._schedule.roles[0].name, *self._repeated_by.get(op, ())]

    def uses_by(self, access: Access) -> list[Use]:
        engine = engine_making(access) if access.scope in ("shared", "tmem") else THREADS
        return [Use(access.op, Agent(role, engine), access) for role in self._roles_of(access.op)]

    def uses_at(self, ops: list[Op]) -> list[Use]:
        found = [(op, next(iter(accesses_in(op, "global")), None)) for op in dict.fromkeys(ops)]
        return [Use(op, Agent(role), access) for op, access in found for role in self._roles_of(op)]

    def after(self, use: Use) -> list[Use]:
        """The uses by other roles that must follow a use of a tensor."""
        assert use.access is not None
        return [each for each in self.uses_at(ordered_after(self.graph, use.access)) if each.agent != use.agent]

    def before(self, use: Use) -> list[Use]:
        assert use.access is not None
        return [each for each in self.uses_at(ordered_before(self.graph, use.access)) if each.agent != use.agent]

    def conflicts(self, use: Use) -> list[Use]:
        """The uses by other agents that cannot run at the same time."""
        access = use.access
        assert access is not None
        if access.scope == "global":
            return self.before(use) + self.after(use)
        others = [each for each in self.uses[access.root] if each.agent != use.agent and (use.writes or each.writes)]
        return [each for each in others if access.scope != "local" or self._is_lost(use, each)]

    def _is_lost(self, *pair: Use) -> bool:
        """Each role has its own copy of a variable, and repeats the stores to it, unless those belong to another."""
        nodes = (self.graph.node_of(use.op) for use in pair if use.writes)
        return any(node in self._schedule.assigned for node in nodes)


def statement_of(use: Use) -> Op:
    return enclosing(use.op, "tile.parallel") or use.op


def broken_edge(first: Use, second: Use) -> str:
    ends = (f"{describe(statement_of(use))}, in {use.agent}," for use in (first, second))
    return "the edge between {} and {} through ".format(*ends) + (first if first.access else second).through
