"""A schedule as plain data: a role, a stage and an order for each node, and a depth for each buffer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tilec._mlir import ir
from tilec.analysis.effects import Access
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.schedules import Place, Role, place_of, roles_of, set_place, set_roles
from tilec.ir.structure import Op, enclosing, statement_in, walk
from tilec.ir.windows import scope_of

from .graph import Graph, Node, Scope

THREADS, COPY, MATRIX = "threads", "copy", "matrix"


class Time(NamedTuple):
    """When something happens in a trip. Nodes have whole orders, and what synchronizes them lies between."""

    stage: int
    order: float

    def plus(self, order: float = 0, stage: int = 0) -> Time:
        return Time(self.stage + stage, self.order + order)


class Agent(NamedTuple):
    """The threads of a role, or an engine to which they issue work that ends in its own time."""

    role: str
    engine: str = THREADS

    def __str__(self) -> str:
        return f"role '{self.role}'" if self.engine == THREADS else f"the {self.engine} engine of role '{self.role}'"


def is_explicit(kernel: Op) -> bool:
    """Whether the program gives its own roles, with `T.WSSchedule`."""
    return any(place_of(op, "place").role for op in walk(kernel, "tile.placed"))


def engine_of(op: Op) -> str:
    """The engine whose work on `op` only a pipeline can wait for. What a program leaves in flight is its own affair."""
    if "asynchronous" in op.attributes:
        return THREADS
    if op.name in ("tile.copy", "tile.parallel"):
        is_store = op.name == "tile.copy" and scope_of(op.source) != "global"
        return COPY if "instruction" in op.attributes and not is_store else THREADS
    is_issued = op.name in ("tile.scale_copy", "tile.discard") or (op.name == "tile.gemm" and scope_of(op.c) == "tmem")
    return MATRIX if is_issued else THREADS


def is_bulk_store(op: Op) -> bool:
    return op.name == "tile.copy" and "instruction" in op.attributes and scope_of(op.source) == "shared"


def engine_making(access: Access) -> str:
    """The threads that start a load read its indices themselves."""
    engine = engine_of(enclosing(access.op, "tile.parallel") or access.op)
    return THREADS if engine == COPY and not access.writes else engine


@dataclass
class Schedule:
    graph: Graph
    roles: list[Role]
    # A node without a role belongs to the first, and to any other that needs its result.
    assigned: dict[Node, str]
    times: dict[Node, Time]
    depths: dict[Op, int]

    @classmethod
    def read(cls, graph: Graph) -> Schedule:
        assigned, times = dict[Node, str](), dict[Node, Time]()
        for scope in graph.scopes:
            places, keys, order = [place_of(node.op) for node in scope.nodes], {}, -1
            latest: dict[int, int] = {}
            for node, place in zip(scope.nodes, places):
                # A node with no order follows the one before it and, in case that was hoisted, the last of its stage.
                order = max(order, latest.get(place.stage, -1)) if place.order is None else place.order
                latest[place.stage] = order
                keys[node] = Time(place.stage, order)
                assigned |= {node: place.role} if place.role and not node.inner else {}
            times |= _numbered(keys)
        depths = {root: get_attr(root, "versions") for root in graph.by_root if "versions" in root.attributes}
        return cls(graph, roles_of(graph.kernel), assigned, times, depths)

    def write(self) -> None:
        if len(self.roles) > 1:
            set_roles(self.graph.kernel, self.roles)
        for scope in self.graph.scopes:
            is_rearranged = self.is_rearranged(scope)
            for node in scope.nodes:
                stage, order = self.times[node]
                set_place(node.op, Place(self.assigned.get(node), stage, int(order) if is_rearranged else None))
        for root, depth in self.depths.items():
            set_attr(root, "versions", depth)

    def arrange(self, times: dict[Node, Time]) -> None:
        """Changes some times of one scope. An order may lie between two others."""
        self.times |= _numbered({node: times.get(node, self.times[node]) for node in next(iter(times)).scope.nodes})

    def role_of(self, node: Node) -> str:
        return self.assigned.get(node, self.roles[0].name)

    def in_order(self, scope: Scope) -> list[Node]:
        """The nodes as each step of the scope runs them."""
        return sorted(scope.nodes, key=lambda node: self.times[node].order)

    def is_rearranged(self, scope: Scope) -> bool:
        return any(self.times[node] != (0, node.number) for node in scope.nodes)

    def span(self, op: Op, block: ir.Block) -> tuple[Time, Time]:
        """The first and last time of what a statement of `block` must go before, or after, to do so for `op`."""
        scope = self.graph.scope_of(block)
        statement = statement_in(block, op)
        assert statement is not None
        if self.is_rearranged(scope) and (node := self.graph.node_of(op, scope)):
            return self.times[node], self.times[node]
        times = [self.times[node] for node in self.graph.nodes_in(statement)]
        return min(times), max(times)


def _numbered(times: dict[Node, Time]) -> dict[Node, Time]:
    ranked = sorted(times, key=lambda node: (times[node].order, node.number))
    return {node: Time(times[node].stage, order) for order, node in enumerate(ranked)}
