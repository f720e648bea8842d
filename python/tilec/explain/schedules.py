"""Puts a kernel's schedule into words."""

from __future__ import annotations

from collections.abc import Iterator

from tilec.analysis.transposition import transposition_in
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, enclosing, walk
from tilec.ir.windows import scope_of
from tilec.transforms.schedule.graph import Graph, Node
from tilec.transforms.schedule.plan import COPY, Schedule, engine_of

Note = tuple[Op, str, str]
_POLICIES = {
    "stride": "",
    "counter": ", which it takes from a counter",
    "cancel": ", which it takes over from blocks that have not started",
}


def _work_notes(kernel: Op, loop: Op) -> Iterator[Note]:
    if (policy := get_attr(loop, "policy")) != "one":
        yield kernel, "blocks", f"persistent: each works through many tiles{_POLICIES[policy]}"
    if panel := get_attr(loop, "panel"):
        yield (
            kernel,
            "blocks",
            f"rasterized in bands of {panel} {'columns' if get_attr(loop, 'panel_by_column') else 'rows'}",
        )
    if trend := get_attr(loop, "longest_first"):
        yield kernel, "blocks", f"longest first, along {'xyz'[trend[0]]}"
    if pair := get_attr(loop, "pair"):
        calls = (
            f", in calls with {n} tiles or more and an even extent" if (n := get_attr(loop, "fewest_to_pair")) else ""
        )
        yield kernel, "blocks", f"in pairs along {'xyz'[pair[0]]}{calls}"
    if get_attr(loop, "ping_pong"):
        yield kernel, "blocks", "ping-pong: two teams of consumers take alternate tiles"


def _node_notes(node: Node, schedule: Schedule) -> Iterator[Note]:
    op, stage = node.op, schedule.times[node].stage
    loop = enclosing(op, "scf.for", "scf.while") or op
    written = [access.root for access in node.accesses if access.writes]
    if engine_of(op) == COPY and written[0] in schedule.depths:
        name, depth = written[0].label.value, schedule.depths[written[0]]
        loader = "a producer" if schedule.role_of(node) != schedule.roles[0].name else "the threads that use it"
        shared = ", by multicast" if "multicast" in op.attributes else ""
        yield loop, "pipeline", f"{name} has {depth} stage{'s' * (depth > 1)}, loaded ahead by {loader}{shared}"
    elif node in schedule.assigned and transposition_in(op) and written[0] in schedule.depths:
        name, depth = written[0].label.value, schedule.depths[written[0]]
        yield loop, "pipeline", f"{name} has {depth} stage{'s' * (depth > 1)}, transposed by a role of its own"
    elif node in schedule.assigned and op.name == "tile.tmem_copy" and scope_of(op.destination) == "tmem":
        yield op, "overlap", f"{written[0].label.value} stays in tensor memory, where a role of its own updates it"
    elif stage < 0 and not node.inner and "global" in node.scopes and not node.fences:
        names = dict.fromkeys(access.root.label.value for access in node.accesses if access.scope == "global")
        if written or op.name != "scf.while":
            yield op, "pipeline", f"{', '.join(names)} is loaded one iteration ahead, into registers"
    elif stage > 0 and op.name == "tile.gemm":
        yield op, "overlap", f"this gemm runs {stage} trip{'s' * (stage > 1)} late, under a later trip's other work"
    elif op.name == "tile.gemm" and schedule.times[node].order < node.number - _hoisted_loads(node, schedule):
        yield op, "overlap", "this gemm starts ahead of statements that do not need it"


def _hoisted_loads(node: Node, schedule: Schedule) -> int:
    """How many of the statements written ahead of a node now follow it, and only load."""
    later = (
        each for each in node.scope.nodes[: node.number] if schedule.times[each].order > schedule.times[node].order
    )
    return sum(each in schedule.assigned or schedule.times[each].stage < 0 for each in later)


def schedule_notes(kernel: Op) -> Iterator[Note]:
    for loop in walk(kernel, "tile.work_loop"):
        yield from _work_notes(kernel, loop)
    schedule = Schedule.read(Graph(kernel))
    for node in schedule.graph.nodes.values():
        yield from _node_notes(node, schedule)
    for root, depth in schedule.depths.items():
        if scope_of(root.result) == "tmem":
            gemm = next(each.op for each in schedule.graph.by_root[root] if each.op.name == "tile.gemm")
            yield gemm, "overlap", f"{root.label.value} has {depth} versions in tensor memory"
