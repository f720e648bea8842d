"""Orders a loop's statements, and delays some of them by a stage, so that its other work runs under its gemms.

    for k { first(k); work(k); last(k) }  ->  for k { first(k); last(k - 1); work(k) }

Each gemm in turn is tried as the one from which all that follows is delayed, with and without a second version of its
operands in registers. List scheduling orders each such graph: first a gemm, or else the longest path to one, and then
whatever waits for no gemm. The estimate of cycles picks among those that fit the registers. Only the graph counts, so
it is no matter in which order independent statements were written.
"""

from __future__ import annotations

import functools
import graphlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tilec.analysis.evaluation import static_range
from tilec.analysis.footprint import bytes_without_reuse, version_bytes
from tilec.analysis.gemms import choose_implementation
from tilec.analysis.integers import Integers
from tilec.ir.control import NUM_STAGES
from tilec.ir.diagnostics import remark
from tilec.ir.effects import COLLECTIVE_OPS
from tilec.ir.scalars import known
from tilec.ir.structure import Op, is_inside, walk
from tilec.ir.windows import scope_of
from tilec.target import Engines, Target
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on
from tilec.transforms.schedule.graph import Edge, Graph, Node, Scope
from tilec.transforms.schedule.occupancy import consumer_registers, resident_blocks, shared_bytes_for_each
from tilec.transforms.schedule.plan import COPY, Schedule, Time, engine_of, is_bulk_store, is_explicit

from .costs import Costs

# The estimate is too rough for a smaller gain to be worth the code of a prologue, or a change to the author's order.
_LEAST_GAIN = 0.04
# A ring that a step holds two slots of needs a third to load into.
_SPANNING_DEPTH = 3
# The estimate of registers errs on the high side by about this many. A kernel that spills is compiled again.
_SLACK = 4


class _Candidate(NamedTuple):
    order: list[Node]
    delayed: set[Node]
    costs: Costs
    cycles: float


class _Loop:
    def __init__(self, scope: Scope, gemms: list[Node], schedule: Schedule, engines: Engines) -> None:
        self.scope, self.gemms, self.schedule, self.engines = scope, gemms, schedule, engines
        self.loads = [node for node in scope.nodes if node in schedule.assigned and node not in gemms]
        self.loads += [node for node in scope.nodes if node.inner and all(map(_only_loads, node.inner.nodes))]
        edges = schedule.graph.edges(scope)
        self.edges = [edge for edge in edges if not (edge.recycles and edge.sink in self.loads)]
        self.edges += _order_of_slots(scope, self.loads, schedule.graph)
        self.costs = Costs([node for node in scope.nodes if node not in self.loads], gemms, engines)
        self.following: dict[Node, set[Node]] = {node: set() for node in scope.nodes}
        # The cycles from the start of each node to the end of its trip.
        self.height: dict[Node, float] = {}
        for edge in (edge for edge in self.edges if not edge.distance):
            self.following[edge.source].add(edge.sink)
        for node in reversed(scope.nodes):
            direct = self.following[node]
            self.height[node] = self.costs.cycles.get(node, 0) + max((self.height[each] for each in direct), default=0)
            self.following[node] = direct.union(*(self.following[each] for each in direct))

    def candidates(self, may_delay: bool, may_reorder: bool) -> list[_Candidate]:
        choices = [[set[Node]()]] * may_reorder
        for gemm in self.gemms * may_delay:
            delayed = {gemm, *self.following[gemm]}
            if not delayed.issuperset(self.gemms):
                # A load is best as late as its uses, so that its ring holds it no longer than they need.
                choices.append(
                    [delayed | {n for n in self.loads if self.following[n].difference(self.loads) <= delayed}, delayed]
                )
        found = []
        for options, by_path in itertools.product(choices, (False, True)):
            plain, doubled = self.costs, self._operands_across(options[0])
            for costs in [plain, *([Costs(list(plain.cycles), self.gemms, self.engines, doubled)] if doubled else [])]:
                orders = ((order, each) for each in options if (order := self._order(each, costs, by_path)))
                found += [_Candidate(*each, costs, costs.step(each[0])) for each in itertools.islice(orders, 1)]
        return sorted(found, key=lambda each: (each.cycles, len(each.delayed)))

    def _operands_across(self, delayed: set[Node]) -> set[Op]:
        """The fragments that each trip makes afresh, and that only its delayed gemms read after that."""
        graph, found = self.schedule.graph, set()
        for root in {a.root for gemm in delayed.intersection(self.gemms) for a in gemm.accesses if not a.writes}:
            ranges = graph.live_ranges(root) if scope_of(root.result) == "fragment" else None
            if not ranges or not all(graph.has_scope(each.block) for each in ranges):
                continue
            scopes = [graph.scope_of(each.block) for each in ranges]
            is_fresh = len(set(scopes)) == len(scopes) and all(each.op.name == "scf.for" for each in scopes)
            late = [node for node in delayed if root in node.by_storage]
            if is_fresh and self.scope in scopes and all(n in self.gemms and root not in n.written for n in late):
                found.add(root)
        return found

    def _order(self, delayed: set[Node], costs: Costs, by_path: bool) -> list[Node]:
        """Empty if no order keeps the edges."""
        sorter = graphlib.TopologicalSorter[Node](dict.fromkeys(self.scope.nodes, ()))
        leads: dict[Node, set[Node]] = {node: set() for node in self.scope.nodes}
        for edge in (edge for edge in self.edges if not (edge.recycles and edge.root in costs.doubled)):
            if (edge.sink in delayed) + edge.distance == (edge.source in delayed):
                sorter.add(edge.sink, edge.source)
                leads[edge.source].add(edge.sink)
        try:
            sorter.prepare()
        except graphlib.CycleError:
            return []
        order, ready, flying = list[Node](), list[Node](), list[Node]()

        @functools.cache
        def frees_a_gemm(node: Node) -> bool:
            return any(each in self.gemms or frees_a_gemm(each) for each in leads[node])

        def urgency(node: Node) -> tuple[float, ...]:
            if node in self.loads:
                return -1, 0, -self.height[node], node.number
            awaited = max((flying.index(each) + 1 for each in costs.awaited[node] if each in flying), default=0)
            if node in self.gemms or (by_path and frees_a_gemm(node)):
                return awaited, 0, -self.height[node], node.number
            return awaited, 1, not frees_a_gemm(node), node.number

        while sorter.is_active():
            ready += sorter.get_ready()
            node = min(ready, key=urgency)
            del flying[: max(int(urgency(node)[0]), 0)]
            flying += [node] * (node in self.gemms)
            ready.remove(node)
            order.append(node)
            sorter.done(node)
        return order

    def spanning(self, delayed: set[Node]) -> set[Op]:
        """The rings that both stages use."""
        filled = {access.root for node in self.loads for access in node.accesses if access.writes}
        users = {
            root: {n in delayed for n in self.scope.nodes if root in n.by_storage and n not in self.loads}
            for root in filled
        }
        return {root for root in filled if len(users[root]) > 1}


def _order_of_slots(scope: Scope, loads: list[Node], graph: Graph) -> Iterator[Edge]:
    """Where a trip fills one ring several times, the fills keep their order, and so do the uses."""
    for root in dict.fromkeys(access.root for node in loads for access in node.accesses if access.writes):
        ranges = [each for each in graph.live_ranges(root) or () if is_inside(each.fills[0], scope.op)]
        for side in ([each.filling for each in ranges], [each.using for each in ranges]) if len(ranges) > 1 else ():
            turns = [[node for access in accesses if (node := graph.node_of(access.op, scope))] for accesses in side]
            for number, turn in enumerate(turns):
                wraps, following = divmod(number + 1, len(turns))
                pairs = itertools.product(turn, turns[following])
                yield from (Edge(a, b, wraps, root) for a, b in pairs if wraps or a.number < b.number)


def _only_loads(node: Node) -> bool:
    return engine_of(node.op) == COPY


def _prologue_cycles(loop: _Loop, target: Target) -> float:
    """A prologue repeats the loop's code, which a block must fetch once more. This is each trip's share of that."""
    kernel, op = loop.schedule.graph.kernel, loop.scope.op
    extents, trips = [known(extent) for extent in kernel.grid], static_range(op) if op.name == "scf.for" else None
    if not trips or not all(isinstance(extent, int) for extent in extents):
        return 0
    work = sum(cycles for node, cycles in loop.costs.cycles.items() if node not in loop.gemms)
    waves = math.ceil(max(math.prod(extents), 1) / target.multiprocessors)
    return work * target.role_size / kernel.threads.value / (len(trips) * waves)


def _overlap(loop: _Loop, target: Target) -> None:
    schedule, nodes, kernel = loop.schedule, loop.scope.nodes, loop.schedule.graph.kernel
    budget = max(consumer_registers(kernel, target), loop.costs.registers(nodes))
    room = shared_bytes_for_each(resident_blocks(kernel, target), target) - bytes_without_reuse(kernel)
    writer = next((n for n in loop.costs.cycles if any(a.writes and a.scope == "shared" for a in n.accesses)), None)
    reason, as_written = None, loop.costs.step(nodes)
    for each in loop.candidates(is_enabled(kernel, "loop_rotation"), is_enabled(kernel, "reordering")):
        deeper = {root: _SPANNING_DEPTH - schedule.depths.get(root, 1) for root in loop.spanning(each.delayed)}
        deeper = {root: more for root, more in deeper.items() if more > 0}
        if each.cycles + bool(each.delayed) * _prologue_cycles(loop, target) > as_written * (1 - _LEAST_GAIN):
            continue
        if each.delayed and writer:
            reason = reason or f"{writer} writes shared memory, so each trip has a barrier"
        elif (registers := each.costs.registers(each.order)) > budget + _SLACK:
            reason = (
                reason or f"each thread would need {registers:.0f} registers, and has {budget:.0f}; use smaller tiles"
            )
        elif deeper and (
            not is_enabled(kernel, "fitted_rings") or sum(version_bytes(r) * n for r, n in deeper.items()) > room
        ):
            reason = reason or f"'{next(iter(deeper)).label.value}' would need {_SPANNING_DEPTH} stages"
        else:
            rely_on("loop_rotation" if each.delayed else "reordering")
            schedule.depths |= dict.fromkeys(deeper, _SPANNING_DEPTH) | dict.fromkeys(each.costs.doubled, 2)
            schedule.arrange({node: Time(int(node in each.delayed), n) for n, node in enumerate(each.order)})
            return
    if reason:
        remark(loop.gemms[-1].op, f"the loop's other work does not run under this gemm: {reason}")


def _delay_stores(loop: _Loop) -> None:
    """A trip that ends by sending a tile would wait there, with the matrix unit idle, for its writes to shared memory.

    They have ended by the time that the next trip has waited for a gemm and done something with its result.
    """
    schedule, order = loop.schedule, loop.schedule.in_order(loop.scope)
    late = {node for node in order if is_bulk_store(node.op) and not node.predicate}
    late = {node for node in late if loop.following[node] <= late}
    if not late or any(schedule.times[node].stage for node in order):
        return
    # With a branch round the prologue or inside it, ptxas would copy the sums, and so serialize the gemms.
    op, integers = loop.scope.op, Integers()
    if any(node.op.name == "scf.if" or node.predicate or node.inner for node in order):
        return
    if op.name != "scf.for" or integers.bounds(op.lowerBound).high >= integers.bounds(op.upperBound).low:
        return
    late |= {node for node in order if not node.accesses and set() < loop.following[node] <= late and not node.fences}
    first = next((n for n in order if n not in loop.gemms and loop.costs.awaited.get(n) and n not in late), None)
    sinks = [edge.sink for edge in loop.edges if edge.distance and edge.source in late and edge.sink not in late]
    if first is not None and all(order.index(sink) > order.index(first) for sink in sinks):
        rely_on("late_stores")
        schedule.arrange({node: Time(1, schedule.times[first].order + 0.5) for node in late})


def _obstacle(scope: Scope, gemms: list[Node], schedule: Schedule) -> str | None:
    if not scope.is_flexible:
        return "the loop may end early"
    if any(node.predicate for node in gemms):
        return "a gemm is under a condition that the rest of the trip is not, or that the loop itself changes"
    if schedule.is_rearranged(scope):
        return "a load runs on the same threads, and needs a barrier in every trip"
    inner = {a.root for node in scope.nodes if node.inner for a in node.accesses if a.scope == "tmem" and a.writes}
    if any(inner & node.written for node in scope.nodes if not node.inner):
        return "the loop and one inside it fill the same tensor memory"
    return None


@kernel_pass("tile-overlap-gemms")
def overlap_gemms(kernel: Op, target: Target) -> None:
    """Orders and stages the statements of pipelined loops, so that other work runs under their gemms."""
    engines = {op: choose_implementation(op, target) for op in walk(kernel, "tile.gemm")}
    flying = [op for op, each in engines.items() if each and each.asynchronous]
    if len(flying) < 2 or target.engines is None or not is_enabled(kernel, "gemm_overlap") or is_explicit(kernel):
        return
    if any("asynchronous" in op.attributes for op in flying):
        return
    schedule = Schedule.read(Graph(kernel))
    for scope in schedule.graph.scopes:
        gemms = [node for node in scope.nodes if node.op in flying]
        others = (node for node in scope.nodes if node not in gemms and node not in schedule.assigned)
        has_work = any(walk(node.op, *COLLECTIVE_OPS) and not _only_loads(node) for node in others)
        if NUM_STAGES not in scope.op.attributes or len(gemms) < 2 or not has_work or walk(scope.op, "tile.placed"):
            continue
        if reason := _obstacle(scope, gemms, schedule):
            remark(gemms[-1].op, f"the loop's other work does not run under this gemm: {reason}")
        else:
            _overlap(loop := _Loop(scope, gemms, schedule, target.engines), target)
            if is_enabled(kernel, "late_stores"):
                _delay_stores(loop)
    schedule.write()
