"""Decides which loads run ahead of their uses, and where: the policy behind warp specialization and multi-buffering.

| Load | Runs |
|---|---|
| A copy that the copy engine does | In a producer role |
| A loop that only moves elements, beside a warpgroup's gemm | On all threads of that role |
| A loop that transposes such a copy for a gemm | In a role of the three warps that the producer leaves idle |
| Any other loop | On the threads that use it, `num_stages - 1` stages early |

On the threads that use it a load needs a barrier in every trip, and no gemm stays in flight across that.
"""

from __future__ import annotations

from tilec.analysis.footprint import bytes_without_reuse
from tilec.analysis.gemms import is_warpgroup_gemm
from tilec.analysis.live_ranges import LiveRange
from tilec.analysis.transposition import transposition_in
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.control import NUM_STAGES
from tilec.ir.diagnostics import remark
from tilec.ir.layouts import annotate_loop
from tilec.ir.schedules import Role
from tilec.ir.structure import Op, walk
from tilec.ir.windows import root_of
from tilec.layout import spread
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on
from tilec.transforms.schedule.graph import Declined, Graph, Node
from tilec.transforms.schedule.movers import can_move, is_too_narrow, mover_layout
from tilec.transforms.schedule.plan import Schedule, Time, is_explicit
from tilec.transforms.schedule.run_ahead import RunAhead, pipelined_loads, specialization_refusal

_PRODUCER, _TRANSPOSER = "producer", "transposer"
# A gemm in flight holds one slot, the next another, and the third is being filled.
_TRANSPOSED_DEPTH = 3


def _has_warpgroup_gemm(op: Op, target: Target) -> bool:
    """A gemm into tensor memory has a role of its own, which waits for bulk copies alone."""
    return any(is_warpgroup_gemm(gemm, target) for gemm in walk(op, "tile.gemm"))


def _for_producer(roots: list[Op], ahead: RunAhead, target: Target) -> dict[Op, list[LiveRange]]:
    kernel, chosen = ahead.graph.kernel, {}
    if not target.has_bulk_copies or specialization_refusal(kernel, target):
        return {}
    may_move = is_enabled(kernel, "delegated_loads") and _has_warpgroup_gemm(kernel, target)
    for root in roots:
        try:
            ranges = ahead.ranges(root)
            if all(op.name == "tile.copy" or (may_move and can_move(op, target)) for r in ranges for op in r.writers):
                ahead.in_producer(ranges)
                chosen[root] = ranges
        except Declined:
            continue
    chosen = {root: ranges for root, ranges in chosen.items() if root not in ahead.indexing}
    moved = {root for root, ranges in chosen.items() if any(op.name != "tile.copy" for r in ranges for op in r.writers)}
    if any(live.loop and _has_warpgroup_gemm(live.loop, target) for root in moved for live in chosen[root]):
        return chosen
    return {root: ranges for root, ranges in chosen.items() if root not in moved}


def _give_to_producer(chosen: dict[Op, list[LiveRange]], schedule: Schedule, target: Target) -> None:
    writers = [op for ranges in chosen.values() for live in ranges for op in live.writers]
    loops = [op for op in writers if op.name == "tile.parallel"]
    schedule.roles.append(Role(_PRODUCER, target.role_size if loops else 1))
    schedule.assigned |= {schedule.graph.nodes[op]: _PRODUCER for op in writers}
    schedule.depths |= {root: max(live.depth for live in ranges) for root, ranges in chosen.items()}
    for loop in loops:
        rely_on("delegated_loads")
        annotate_loop(loop, mover_layout(loop, target.role_size, target))
        set_attr(loop, "instruction", "cp_async")


def _transposed(live: LiveRange, graph: Graph) -> Op | None:
    """The buffer for which alone a range is loaded, if gemms are all that read it."""
    (loop, *others), found = live.uses, transposition_in(live.uses[0])
    if others or found is None or live.loop is None or loop not in graph.nodes:
        return None
    rest = [each for each in graph.by_root[root_of(found.store.buffer)] if each.op != found.store]
    ranges = graph.live_ranges(root := root_of(found.store.buffer))
    is_filled = ranges is not None and len(ranges) == 1 and ranges[0].fills == [loop]
    return root if is_filled and all(each.op.name == "tile.gemm" and not each.writes for each in rest) else None


def _give_to_transposer(chosen: dict[Op, list[LiveRange]], schedule: Schedule, target: Target) -> None:
    graph, idle = schedule.graph, target.role_size - target.warp_size
    threads = idle if is_enabled(graph.kernel, "spread_transposition") else target.role_size // 2
    singles = {root: ranges[0] for root, ranges in chosen.items() if len(ranges) == 1}
    found = {root: to for root, live in singles.items() if (to := _transposed(live, graph))}
    if not found or schedule.roles[-1].threads > 1 or not _has_warpgroup_gemm(graph.kernel, target):
        return
    schedule.roles.append(Role(_TRANSPOSER, threads))
    for root in found:
        loop = singles[root].uses[0]
        schedule.assigned[graph.nodes[loop]] = _TRANSPOSER
        annotate_loop(loop, spread.coalesced(tuple(loop.extents), range(threads), target.warp_size, 1, 1))
        schedule.depths[root] = min(schedule.depths[root], 2)
    for depth in range(_TRANSPOSED_DEPTH, 0, -1):
        schedule.depths |= {to: min(singles[root].depth, depth) for root, to in found.items()}
        schedule.write()
        if bytes_without_reuse(graph.kernel) <= target.shared_capacity:
            break


def _early_nodes(root: Op, ahead: RunAhead, target: Target) -> list[tuple[LiveRange, list[Node]]]:
    ranges = ahead.ranges(root)
    if not target.async_move_sizes:
        raise Declined(f"{target.name} has no asynchronous loads, so at most one iteration waits in registers")
    if not is_enabled(root, "barriers"):
        raise Declined("automatic barriers are switched off")
    writers = [op for live in ranges for op in live.writers]
    if any(get_attr(op, "prefer_instruction") == "sync" for op in writers):
        raise Declined("it asks for ordinary loads")
    if len({op.name for op in writers}) > 1:
        raise Declined("both the copy engine and threads fill the buffer")
    if all(is_too_narrow(op, target) for op in writers):
        raise Declined(f"its pieces are under {min(target.async_move_sizes)} bytes, too narrow to move asynchronously")
    return list(zip(ranges, ahead.on_own_threads(ranges)))


@kernel_pass("tile-assign-roles")
def assign_roles(kernel: Op, target: Target) -> None:
    """Decides which loads run ahead, and whether a producer or their own threads run them."""
    loops = [op for op in walk(kernel, "scf.for", "scf.while") if NUM_STAGES in op.attributes]
    if is_explicit(kernel) or not (loops or walk(kernel, "tile.copy")):
        return
    graph = Graph(kernel)
    schedule, ahead = Schedule.read(graph), RunAhead(graph)
    roots = [root for root, accesses in graph.by_root.items() if accesses[0].scope == "shared"]
    if chosen := _for_producer(roots, ahead, target):
        _give_to_producer(chosen, schedule, target)
        _give_to_transposer(chosen, schedule, target)
    for root in (root for root in roots if root not in chosen):
        try:
            found = _early_nodes(root, ahead, target) if (loads := pipelined_loads(root, graph)) else []
        except Declined as reason:
            for op in loads:
                remark(op, f"the load of '{root.label.value}' is not pipelined: {reason}")
            continue
        for live, nodes in found:
            schedule.depths[root] = max(live.depth, schedule.depths.get(root, 1))
            schedule.arrange({node: Time(1 - live.depth, -1) for node in _with_earlier(nodes, schedule)})
            for loop in (op for op in live.writers if op.name == "tile.parallel"):
                set_attr(loop, "instruction", "cp_async")
    schedule.write()


def _with_earlier(nodes: list[Node], schedule: Schedule) -> list[Node]:
    return [node for node in nodes[0].scope.nodes if node in nodes or schedule.times[node].stage < 0]
