"""Pipelines the loads that cannot be asynchronous moves: each tile waits in registers for one step.

    for k { tile = load(k); use }  ->  for k { tile = held; held = load(k) at the stage before; use }

The shared buffer needs no further versions, so the depth that was asked for costs no shared memory.
"""

from __future__ import annotations

from tilec.analysis.footprint import bytes_of, registers_needed, shared_allocations
from tilec.ir import control
from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import remark
from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, parent_of, walk
from tilec.ir.types import buffer_type
from tilec.target import Target
from tilec.transforms.builders.held_tiles import hold_in_registers, stores_of
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on
from tilec.transforms.schedule.graph import Declined, Graph, Node
from tilec.transforms.schedule.plan import Schedule, Time, is_explicit
from tilec.transforms.schedule.run_ahead import RunAhead, pipelined_loads

# What `registers_needed` leaves out: the operands of matrix instructions on their way from shared memory.
_OPERAND_REGISTERS = 48
_ENOUGH_BLOCKS = 4
_COUNTING_OPS = ("tile.threads", "tile.barrier", "tile.block_count")


def _fills(root: Op, ahead: RunAhead) -> list[tuple[Op, Op]]:
    """Each load of a buffer, with its loop."""
    if not is_enabled(root, "register_prefetch"):
        raise Declined("'register_prefetch' is off, by request or because the kernel spills with it")
    if not is_enabled(root, "barriers"):
        raise Declined("automatic barriers are switched off")
    ahead.on_own_threads(ranges := ahead.ranges(root))
    fills = [(op, live.loop) for live in ranges for op in live.writers]
    if any(get_attr(op, "prefer_instruction") == "sync" for op, _ in fills):
        raise Declined("it asks for ordinary loads")
    if any(ahead.graph.nodes[op].scope.op != loop or list(map(parent_of, stores_of(op))) != [op] for op, loop in fills):
        raise Declined("an iteration stores several elements")
    return fills


def _gathered(fills: list[Node], loads: list[Node], graph: Graph, target: Target) -> list[Node]:
    """The later stores that can go with the first and share its two barriers.

    Their buffers then live together, which must not cost a block for each multiprocessor.
    """
    first = min(fills, key=lambda node: node.number)
    edges = [edge for edge in graph.edges(first.scope) if not edge.distance and edge.source not in loads]
    waiting = {edge.sink for edge in edges if edge.source.number >= first.number}
    later = [node for node in fills if node is not first and node.predicate == first.predicate and node not in waiting]
    # A barrier for part of a block takes a word of its own.
    total = sum(map(bytes_of, shared_allocations(graph.kernel))) + bool(walk(graph.kernel, *_COUNTING_OPS))
    reused = sum(map(bytes_of, {access.root for node in later for access in node.accesses if access.writes}))
    blocks, before = (target.shared_capacity // max(size, 1) for size in (total, total - reused))
    needed = max(min(before, _ENOUGH_BLOCKS), get_attr(graph.kernel, "min_blocks_per_sm", 1))
    return later if blocks >= needed else []


@kernel_pass("tile-prefetch-tiles")
def prefetch_tiles(kernel: Op, target: Target) -> None:
    """Starts the loads of a pipelined loop one stage early, into registers."""
    if is_explicit(kernel) or not any(
        control.NUM_STAGES in op.attributes for op in walk(kernel, "scf.for", "scf.while")
    ):
        return
    ahead = RunAhead(graph := Graph(kernel))
    budget = target.entry_registers(kernel.threads.value, get_attr(kernel, "min_blocks_per_sm", 1))
    chosen: dict[Op, Op] = {}
    taken: dict[Op, float] = {}
    shared = (root for root, accesses in graph.by_root.items() if accesses[0].scope == "shared")
    for root in (root for root in shared if "versions" not in root.attributes):
        try:
            for fill, loop in _fills(root, ahead) if (loads := pipelined_loads(root, graph)) else ():
                held = layout_of(fill).extent * max(buffer_type(root.result).bits, 8) / 32
                if registers_needed(loop) + taken.get(loop, 0) + held + _OPERAND_REGISTERS > budget:
                    raise Declined(f"a thread has no room for {held:.0f} more registers")
                chosen[fill], taken[loop] = loop, taken.get(loop, 0) + held
        except Declined as reason:
            for op in (op for op in loads if op not in chosen):
                remark(op, f"the load of '{root.label.value}' is not pipelined: {reason}")
    if not chosen:
        return
    rely_on("register_prefetch")
    split = {}
    for fill in chosen:
        with fill.location:
            split[fill] = hold_in_registers(fill, kernel)
    schedule = Schedule.read(graph := Graph(kernel))
    for loop in dict.fromkeys(chosen.values()):
        loads = [graph.nodes[load] for fill, load in split.items() if chosen[fill] == loop]
        held_roots = {access.root for node in loads for access in node.accesses if access.writes}
        # All tiles are stored first, or each store would wait for the loads that the one before it has just started.
        fills = [graph.nodes[fill] for fill in split if chosen[fill] == loop]
        first, gathered = min(node.number for node in fills), _gathered(fills, loads, graph, target)
        last = max(first if node in gathered else node.number for node in fills)
        readers = (
            n for n in loads[0].scope.nodes[last + 1 :] if any(a.reads and a.scope == "shared" for a in n.accesses)
        )
        order = next((node.number for node in readers), last + 1) - 0.5
        early = {node: Time(-1, order) for node in RunAhead(graph).with_sources(loads, held_roots)}
        schedule.arrange({node: Time(0, first) for node in gathered} | early)
    schedule.write()
