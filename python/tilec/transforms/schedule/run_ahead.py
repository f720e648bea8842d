"""Says whether the loads of a buffer can run ahead of their uses, in a producer role or on the threads that use it."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from tilec.analysis.effects import Access, accesses_in
from tilec.analysis.evaluation import leaves
from tilec.analysis.live_ranges import LiveRange, is_load, pipelined_loop_round
from tilec.ir.attributes import get_attr
from tilec.ir.control import NUM_STAGES
from tilec.ir.effects import COLLECTIVE_OPS
from tilec.ir.structure import Op, body_of, definer, enclosing, is_inside, walk
from tilec.target import Target
from tilec.transforms.passes import is_enabled

from .graph import Declined, Edge, Graph, Node, overwrites_itself
from .occupancy import instructions_fit
from .sharing import ordered_after, ordered_before
from .slices import Slices


def specialization_refusal(kernel: Op, target: Target) -> str | None:
    """Why no producer threads can be added to `kernel`."""
    threads = kernel.threads.value
    if not is_enabled(kernel, "warp_specialization") or not is_enabled(kernel, "barriers"):
        return "warp specialization is switched off"
    if threads % target.role_size or threads + target.role_size > target.max_threads:
        return f"a block of {threads} threads cannot take {target.role_size} producer threads"
    if walk(kernel, "tile.threads", "tile.mbarrier_wait"):
        return "the kernel has warp roles or mbarriers of its own"
    if walk(kernel, "tile.cluster_arrive"):
        return "a cluster's barrier would wait for the producer too"
    if not instructions_fit(kernel, threads + target.role_size, 1, target):
        return "more threads would leave too few registers for a matrix instruction"
    if threads == target.role_size and (tile := _awaited_tile(kernel)):
        return f"each trip waits for a tile of '{tile}', which more blocks hide better than a producer"
    return None


def _awaited_tile(kernel: Op) -> str | None:
    """A tensor of which a pipelined loop loads a whole tile, to convert it, or to combine it with what it computes."""
    for op in walk(kernel, "tile.parallel"):
        if (loop := pipelined_loop_round(op)) is None or len(op.extents) < 2 or not is_load(op):
            continue
        accesses, indices = accesses_in(op), set(body_of(op).arguments)
        inputs = {each.root for each in accesses if each.scope == "shared" and not each.writes}
        if not any(each.scope == "shared" and each.writes for each in accesses):
            continue
        stored = (definer(each.op.value) for each in accesses if each.op.name == "tile.store")
        converts = any(source is not None and source.name == "arith.truncf" for source in stored)
        if converts or any(
            each.writes and each.root in inputs and each.op.name == "tile.store" for each in accesses_in(loop)
        ):
            for load in (each for each in accesses if each.scope == "global" and each.op.name == "tile.load"):
                if indices <= set().union(*map(leaves, load.op.indices)):
                    return str(load.root.label.value)
    return None


def pipelined_loads(root: Op, graph: Graph) -> list[Op]:
    """The loads of a buffer for which the program asks for several stages, and leaves the schedule to the compiler."""
    writers = dict.fromkeys(enclosing(a.op, "tile.parallel") or a.op for a in graph.by_root[root] if a.writes)
    loops = {op: loop for op in writers if (loop := pipelined_loop_round(op))}
    deep = (op for op, loop in loops.items() if get_attr(loop, NUM_STAGES) > 1 and not walk(loop, "tile.placed"))
    return [op for op in deep if is_load(op) and "asynchronous" not in op.attributes and op.name != "tile.bulk_copy"]


class RunAhead:
    """Each question raises `Declined` with the reason, where the answer is no."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # The shared buffers from which the loads that can go to a producer take indices. Those must stay behind.
        self.indexing: set[Op] = set()

    @functools.cached_property
    def _slices(self) -> Slices:
        return Slices(self.graph.kernel)

    def ranges(self, root: Op) -> list[LiveRange]:
        """Those of a shared buffer that is only ever filled from global memory and then used."""
        ranges, label = self.graph.live_ranges(root), root.label.value
        if ranges is None:
            raise Declined(
                f"'{label}' is not overwritten in full before each use, so a use may need an earlier trip's elements"
            )
        if not all(each.loads and each.uses for each in ranges):
            raise Declined(f"'{label}' is also written from another source, or is not used")
        if any(map(overwrites_itself, ranges)):
            raise Declined(f"the loads of '{label}' may overwrite one another")
        if any(walk(use, "tile.threads") for each in ranges for use in each.uses):
            raise Declined(f"'{label}' is used by part of the threads that fill it")
        return ranges

    def in_producer(self, ranges: list[LiveRange]) -> None:
        indexing = set()
        for live in ranges:
            for access in (each for op in live.writers for each in accesses_in(op, "fragment")):
                raise Declined(f"it depends on '{access.root.label.value}', which the program's threads hold")
            for read in self._slices.reads_in(self._slices.needed_by(live.writers)):
                self._check_settled(read, live)
                indexing |= {read.root} if read.scope == "shared" else set()
        self.indexing |= indexing

    def _check_settled(self, read: Access, live: LiveRange) -> None:
        """The consumers can lend the producer what they finish with before the loop, and that is all."""
        graph, label, loop = self.graph, read.root.label.value, live.loop
        if read.scope == "shared":
            rivals = [each.op for each in graph.by_root[read.root] if each.writes]
        else:
            is_source = any(is_inside(read.op, op) for op in live.writers)
            rivals = ordered_before(graph, read) + ([] if is_source else ordered_after(graph, read))
        node = graph.node_of(read.op)
        for op in rivals:
            if loop is None or is_inside(op, loop) or (node and not node.inner and is_inside(op, node.op)):
                if op in graph.acquires:
                    raise Declined(f"'{label}' is read after a wait for what others write")
                if read.scope == "shared":
                    raise Declined(f"it depends on '{label}', which the kernel computes")
                raise Declined(f"the kernel may write '{label}'")

    def on_own_threads(self, ranges: list[LiveRange]) -> list[list[Node]]:
        """For each range, the nodes that must go to an earlier stage of its loop."""
        graph, found = self.graph, []
        if len({each.loop for each in ranges}) != len(ranges):
            raise Declined("the loop fills the buffer more than once")
        for live in ranges:
            if live.loop is None or live.depth < 2:
                raise Declined("the buffer is also filled outside a pipelined loop")
            scope = graph.scope_of(live.block)
            if scope.op != live.loop or not scope.is_flexible:
                raise Declined("it is inside another loop, or one that may end early")
            fills = [node for op in live.writers if (node := graph.node_of(op, scope))]
            filled = {access.root for node in fills for access in node.accesses if access.writes}
            if not all(graph.is_loaded(root) or root == live.root or root.name == "tile.tensor" for root in filled):
                raise Declined("the statement that fills it has other work too")
            found.append(self.with_sources(fills, filled))
        return found

    def with_sources(self, fills: Iterable[Node], filled: set[Op]) -> list[Node]:
        """`fills`, and the scalar statements of their loop that must run as early as they do."""
        early = dict.fromkeys(fills)
        edges = self.graph.edges(next(iter(early)).scope)
        while edge := next((e for e in edges if e.sink in early and e.source not in early and _binds(e, filled)), None):
            source = edge.source
            if (
                source.fences
                or walk(source.op, *COLLECTIVE_OPS)
                or any(a.writes and a.scope != "local" for a in source.accesses)
            ):
                raise Declined(self._reason(edge))
            if any("order" in access.op.attributes for access in source.accesses):
                raise Declined(self._reason(edge))
            early[source] = None
        return sorted(early, key=lambda node: node.number)

    def _reason(self, edge: Edge) -> str:
        if edge.root is not None:
            is_tensor, label = edge.root.name == "tile.tensor", edge.root.label.value
            return (
                f"the kernel may write '{label}'"
                if is_tensor
                else f"it depends on '{label}', which the kernel computes"
            )
        tensors = [access.root.label.value for access in edge.sink.accesses if access.scope == "global"]
        if tensors and any(is_inside(op, edge.source.op) for op in self.graph.acquires):
            return f"'{tensors[0]}' is read after a wait for what others write"
        return f"it depends on {edge.source}"


def _binds(edge: Edge, filled: set[Op]) -> bool:
    return not (edge.recycles and edge.root in filled)
