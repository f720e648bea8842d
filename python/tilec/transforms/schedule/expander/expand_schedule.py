"""The one expander: checks a kernel's schedule, and rewrites the kernel to follow it.

It writes the steps of every pipeline into the sequential program, shifts the stages of each loop, and gives each role
its own copy of the control flow. Roles count through a ring alike, so loops of any length, skipped trips and nested
loops stay in step:

    producer:  acquire;  fill the slot;  commit
    consumer:  wait, before the first use;  release, after the last has ended
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.gemms import choose_implementation
from tilec.analysis.integers import Integers
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.effects import COLLECTIVE_OPS, is_pure
from tilec.ir.schedules import COURIER, PLACE, Place, set_place
from tilec.ir.structure import Op, move_into, statements, walk
from tilec.ir.types import buffer_type, parse_type
from tilec.ir.windows import window_of
from tilec.target import Target
from tilec.transforms.passes import kernel_pass
from tilec.transforms.schedule.graph import Graph, Scope
from tilec.transforms.schedule.pipelines import Synchronization
from tilec.transforms.schedule.plan import COPY, MATRIX, Schedule, engine_of, is_explicit
from tilec.transforms.schedule.relays import relayed_waits
from tilec.transforms.schedule.sharing import Refusal
from tilec.transforms.schedule.synchronize import synchronize

from .roles import split_roles
from .software_pipeline import Item, Rotation, pipeline, reorder
from .steps import Steps
from .tokens import couriered, defer_signals, pass_tokens
from .turns import take_turns


def _has_schedule(kernel: Op, target: Target) -> bool:
    gemms = (choose_implementation(op, target) for op in walk(kernel, "tile.gemm"))
    kinds = (*COLLECTIVE_OPS, "tile.load", "tile.store", "tile.atomic", "scf.if", "scf.for")
    placed = (op for op in walk(kernel, *kinds) if PLACE in op.attributes)
    loads = (op for op in walk(kernel, "tile.copy") if engine_of(op) == COPY)
    return any(each and each.asynchronous for each in gemms) or any(True for each in (placed, loads) for _ in each)


def _core(scope: Scope, schedule: Schedule) -> range:
    """The stages with whole-tile work that is more than loading."""
    busy = [node for node in scope.nodes if walk(node.op, *COLLECTIVE_OPS) and schedule.times[node].stage >= 0]
    working = [node for node in busy if any(a.reads and a.scope != "global" for a in node.accesses)]
    stages = [schedule.times[node].stage for node in working or busy or scope.nodes]
    return range(min(stages) if working else max(stages), max(stages) + 1)


def _rotations(scope: Scope, schedule: Schedule, synchronization: Synchronization) -> dict[Op, Rotation]:
    found = {}
    for each in synchronization.pipelines:
        if each.kind == "versions" and buffer_type(each.roots[0].result).scope in ("fragment", "local"):
            for handoff in (h for h in each.handoffs if schedule.graph.scope_of(h.block) is scope):
                stages = [schedule.times[n].stage for n in scope.nodes if each.roots[0] in n.by_storage]
                found[each.roots[0]] = Rotation(min(stages), max(stages) - min(stages), handoff.producer.agent.role)
    return found


def _lag(synchronization: Synchronization) -> int:
    turns = [
        turn for each in synchronization.pipelines if each.kind == "ring" for h in each.handoffs for turn in h.turns
    ]
    stages = [time.stage for turn in turns for time in (turn.start, turn.end)] or [0]
    return max(max(stages) - min(stages), 1)


def _clamp_stores(statement: Op) -> None:
    """The copy engine's stores were shown to start inside their tensors, which a shifted index no longer shows."""
    for copy in (op for op in walk(statement, "tile.copy") if "instruction" in op.attributes):
        window, integers = window_of(copy.destination), Integers()
        if window.type.scope == "global" and any(integers.bounds(at).low < 0 for at in window.origin):
            with ir.InsertionPoint(copy), copy.location:
                origin = [s.maximum(at, 0) if integers.bounds(at).low < 0 else at for at in window.origin]
                copy.operands[1] = control.slice_of(window.buffer, origin, window.shape, window.limits)


def _shift_stages(steps: Steps, synchronization: Synchronization) -> None:
    schedule = steps.schedule
    plans = {scope: (_core(scope, schedule), _rotations(scope, schedule, synchronization)) for scope in steps.items}
    for op in steps.replaced:
        op.erase()
    # What each node has grown into: a loop with stages gets a prologue and an epilogue.
    grown = {node: [op] for node, op in steps.ops.items()}
    for scope, (core, rotations) in plans.items():
        timed = [
            (schedule.times[node].order, Item(op, schedule.times[node].stage, node.predicate))
            for node in scope.nodes
            for op in grown[node]
        ]
        items = [item for _, item in sorted(timed + steps.items[scope], key=lambda each: each[0])]
        for root in rotations:
            set_attr(root, "versions", None)
        with scope.op.location:
            if scope.node is None or len({item.stage for item in items}) == 1:
                reorder(scope.op, [item._replace(stage=0) for item in items])
                continue
            block = scope.op.operation.block
            before = set(statements(block)) - {scope.op}
            pipeline(scope.op, items, core, rotations)
        grown[scope.node] = [op for op in statements(block) if op not in before and not is_pure(op)]
        for op in grown[scope.node]:
            _clamp_stores(op)


def _merge_waits(kernel: Op) -> None:
    """Waits that stand side by side become one, which names only the accumulators that no later gemm still has."""
    waits = [op for op in walk(kernel, "tile.gemm_wait") if PLACE in op.attributes]
    for block in dict.fromkeys(op.operation.block for op in waits):
        run: list[Op] = []
        issued: list[Op] = []
        for op in [*statements(block), None]:
            if op is not None and is_pure(op):
                continue
            if run and (op is None or op.name != "tile.gemm_wait"):
                pending = min(each.pending.value for each in run)
                busy = [gemm.c for gemm in issued[::-1][:pending]]
                free = dict.fromkeys(c for each in run for c in each.fragments if c not in busy)
                tile.GemmWaitOp(pending, list(free), ip=ir.InsertionPoint(run[-1]), loc=run[-1].location)
                while run:
                    run.pop().erase()
            if op is not None:
                run += [op] * (op.name == "tile.gemm_wait" and PLACE in op.attributes)
                issued += [op] * (op.name == "tile.gemm")


def _start_engines(kernel: Op) -> None:
    """Pipelines now stand round these ops, so nothing else need wait for them."""
    for op in walk(kernel, "tile.discard"):
        op.erase()
    for op in walk(kernel, "tile.parallel", "tile.gemm", "tile.scale_copy"):
        if (engine := engine_of(op)) == COPY:
            set_attr(op, "instruction", None)
        if engine == MATRIX and get_attr(kernel, "paired"):
            is_leader = lambda: s.compare("eq", s.rem(tile.cluster_rank(parse_type("i32")), 2), 0)  # noqa: E731
            with ir.InsertionPoint(op), op.location, control.when(is_leader()):
                move_into(ir.InsertionPoint.current.block, [op])
        if engine in (COPY, MATRIX):
            set_attr(op, "asynchronous", True)


@kernel_pass("tile-expand-schedule")
def expand_schedule(kernel: Op, target: Target) -> None:
    """Checks the schedule, and writes its pipelines, software pipelining and roles."""
    if not _has_schedule(kernel, target):
        return
    # The courier's flags are ordered as if the program's threads had them, and tokens then pass that order on.
    for op in (flags := couriered(kernel)):
        set_place(op, Place())
    schedule = Schedule.read(Graph(kernel))
    try:
        synchronization = synchronize(schedule, target)
    except Refusal as refusal:
        raise PassError(refusal.op, str(refusal)) from None
    synchronizes_itself = bool(schedule.graph.signals) or is_explicit(kernel)
    relayed = relayed_waits(schedule, synchronization.pipelines)
    for wait in schedule.graph.repeatable_waits:
        # Whichever role the program names, each makes the wait if it needs it.
        set_place(wait, Place(relayed.get(wait)))
    for op in (op for op in flags if op not in relayed):
        set_place(op, Place(COURIER))
    _shift_stages(Steps(schedule, synchronization), synchronization)
    pass_tokens(kernel)
    if len(schedule.roles) > 1:
        split_roles(kernel, schedule.roles, target)
    _merge_waits(kernel)
    for op in walk(kernel):
        set_attr(op, PLACE, None)
    set_attr(kernel, "roles", None)
    _start_engines(kernel)
    if not synchronizes_itself:
        take_turns(kernel, _lag(synchronization), target)
    defer_signals(kernel)
