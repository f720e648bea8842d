"""Starts the small global loads of a pipelined loop a stage early, into registers: scales, indices and masks.

    for k { use(load(k)) }  ->  for k { held = load(k) at the stage before; use(held) }

Only loads move, and no arithmetic on their results, so nothing waits for them until the next step. Those of a
parallel loop that are the same in every trip go ahead of the loop, since LLVM moves no load that has a bounds check.
A serial loop gets the same where it reduces in each trip, and the grid has too few threads to hide its loads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.analysis.effects import Access, accesses_in, written_storage
from tilec.analysis.footprint import SPARE_REGISTERS, bytes_without_reuse, registers_needed
from tilec.analysis.lanes import Lanes
from tilec.analysis.live_ranges import pipelined_loop_round
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.effects import EXPLICIT_SYNC_OPS
from tilec.ir.layouts import annotate_loop
from tilec.ir.schedules import Place, Role, place_of, roles_of, set_place
from tilec.ir.structure import (
    Op,
    ancestors,
    body_of,
    enclosing,
    home_of,
    is_inside,
    parent_of,
    replace,
    statement_in,
    statements,
    walk,
)
from tilec.ir.types import BufferType, buffer_type, lanes_of
from tilec.ir.windows import root_of, scope_of, window_of
from tilec.layout import ownership
from tilec.layout.layout import TileLayout
from tilec.target import Target
from tilec.transforms.builders.element_ops import rebuild_access
from tilec.transforms.builders.hoisting import hoisted, sources_in
from tilec.transforms.lower.vectorize import find_moves
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.graph import Graph, Node, Scope
from tilec.transforms.schedule.occupancy import most_blocks
from tilec.transforms.schedule.plan import Schedule, Time, is_explicit

from .costs import Costs

# A larger load takes longer to stream in than to start.
_MOST_REGISTERS = 32
_FEW_REGISTERS = 4
# Further threads on a multiprocessor hide less latency than loads that run ahead do.
_THREADS_ENOUGH = 1024


class _Prefetch(NamedTuple):
    load: Op
    # Each condition round the load, outermost first, and the truth that it must have.
    conditions: list[tuple[ir.Value, bool]]
    # The parallel loop on whose indices the load depends, the iterations along each that load one element, and where
    # those elements wait.
    spread: Op | None = None
    runs: tuple[int, ...] = ()
    layout: TileLayout | None = None
    is_invariant: bool = False

    @property
    def registers(self) -> int:
        return math.ceil((self.layout.extent if self.layout else 1) * max(buffer_type(self.load.buffer).bits, 8) / 32)


def _room(loop: Op, role: Role, schedule: Schedule, target: Target) -> float:
    """The registers that a thread can spare without costing its multiprocessor a block that it needs."""
    kernel = schedule.graph.kernel
    needed = registers_needed(loop) if role is schedule.roles[0] else SPARE_REGISTERS
    if role.registers:
        return role.registers - needed
    threads = kernel.threads.value + target.role_size * (len(schedule.roles) > 1)
    # Two blocks keep a matrix unit busy.
    enough = 2 if walk(loop, "tile.gemm") else -(-_THREADS_ENOUGH // threads)
    fitting = target.shared_capacity // max(bytes_without_reuse(kernel), 1)
    blocks = int(min(enough, fitting, most_blocks(kernel, target)))
    while blocks > 1 and target.entry_registers(threads, blocks) < needed:
        blocks -= 1
    return target.entry_registers(threads, max(blocks, get_attr(kernel, "min_blocks_per_sm", 1))) - needed


def _is_asynchronous(load: Op, spread: Op | None) -> bool:
    if spread is None or not any(name in spread.attributes for name in ("asynchronous", "instruction")):
        return False
    return load in find_moves([a.op for a in accesses_in(spread, "shared") if a.op.name == "tile.store"]).values()


def _plan(load: Op, loop: Op) -> _Prefetch | None:
    around, spread = list(takewhile(lambda op: op != loop, ancestors(load))), enclosing(load, "tile.parallel")
    if any(op.name not in ("scf.if", "tile.parallel") for op in around) or _is_asynchronous(load, spread):
        return None
    branches = [op for op in reversed(around) if op.name == "scf.if"]
    conditions = [(op.condition, statement_in(body_of(op), load) is not None) for op in branches]
    inputs = [*load.operands, *(test for test, _ in conditions)]
    indices = list(body_of(spread).arguments) if spread else []
    sources = sources_in(inputs, loop)
    if sources is None or sources - {*indices, loop.induction_variable} or lanes_of(load.result) > 1:
        return None
    # Ahead of the loop it also runs where the loop makes no trip.
    is_invariant = loop.induction_variable not in sources and scope_of(load.buffer) == "global"
    if is_invariant and not is_enabled(loop, "bounds_guards"):
        return None
    if spread is None or sources.isdisjoint(indices):
        return None if is_invariant else _Prefetch(load, conditions)
    extents, own = tuple(spread.extents), get_attr(spread, "layout")
    runs = tuple(
        min(map(Lanes(spread, indices, extents, dim).run, inputs)) if index in sources else extents[dim]
        for dim, index in enumerate(indices)
    )
    shape = tuple(extent // run for extent, run in zip(extents, runs))
    grids = np.ix_(*(np.arange(extent) // run for extent, run in zip(extents, runs)))
    elements = np.ravel_multi_index(grids, shape).reshape(-1, 1)
    layout = ownership.fragment_for(own, elements, shape)
    if layout is None or ownership.slots_for(own, layout, elements) is None:
        return None
    return _Prefetch(load, conditions, spread, runs, layout, is_invariant)


@contextmanager
def _under(conditions: list[tuple[ir.Value, bool]], loop: Op, mapping: dict[ir.Value, ir.Value]) -> Iterator[None]:
    with ExitStack() as nesting:
        for test, truth in conditions:
            holds = hoisted(test, loop, mapping)
            nesting.enter_context(control.when(holds if truth else s.compare("eq", holds, 0)))
        yield


def _load_again(load: Op, loop: Op, mapping: dict[ir.Value, ir.Value]) -> ir.Value:
    buffer, *indices = (hoisted(value, loop, mapping) for value in (load.buffer, *load.indices))
    mask = None if load.mask is None else hoisted(load.mask, loop, mapping)
    return rebuild_access(load, None, indices, mask, buffer=buffer).result


def _split_scalar(prefetch: _Prefetch, loop: Op) -> Op:
    """Builds the load as a statement of the loop's body. The expander carries its result to the stages that use it."""
    load, mapping = prefetch.load, {loop.induction_variable: loop.induction_variable}

    def value(conditions: list[tuple[ir.Value, bool]]) -> ir.Value:
        if not conditions:
            return _load_again(load, loop, mapping)
        (test, truth), type_ = conditions[0], load.result.type
        holds = hoisted(test, loop, mapping)
        holds = holds if truth else s.compare("eq", holds, 0)
        return control.either(holds, lambda: value(conditions[1:]), lambda: s.constant(0, type_), type_)

    replace(load, [result := value(prefetch.conditions)])
    return home_of(result)


def _split_tile(prefetch: _Prefetch, loop: Op, kernel: Op) -> Op:
    load, spread, layout = prefetch.load, prefetch.spread, prefetch.layout
    assert spread is not None and layout is not None
    window = window_of(load.buffer)
    type_ = BufferType(layout.shape, window.type.element, "fragment")
    held = control.allocate(kernel, f"{window.label}.ahead", type_, layout=layout)
    annotate_loop(fill := control.new_parallel(layout.shape), layout)
    with ir.InsertionPoint(body_of(fill)):
        place = list(body_of(fill).arguments)
        mapping = dict(zip(body_of(spread).arguments, map(s.mul, place, prefetch.runs)))
        mapping[loop.induction_variable] = loop.induction_variable
        with _under(prefetch.conditions, loop, mapping):
            control.store(_load_again(load, loop, mapping), held, place)
    with ir.InsertionPoint(load):
        replace(load, [control.load(held, list(map(s.div, body_of(spread).arguments, prefetch.runs)))])
    return fill


def _users_of(load: Op, scope: Scope, graph: Graph) -> list[Node]:
    if node := graph.node_of(load, scope):
        return [node]
    return [node for node in scope.nodes if any(is_inside(load, op) for op in graph.inputs_of(node))]


def _is_settled(read: Access, loop: Op, schedule: Schedule) -> bool:
    """Whether the element is the same a trip earlier, as where each trip reads an element and then replaces it."""
    graph = schedule.graph
    if read.storage not in graph.written:
        return True
    writes = [each for each in accesses_in(loop, "global") if each.writes and each.shares_storage(read)]
    if len(schedule.roles) > 1 or graph.signals or graph.has_own_roles:
        return False
    place = statements(loop.body).index
    return all(
        place(statement_in(loop.body, read.op)) < place(statement_in(loop.body, write.op))
        and not graph.regions.meeting_in(write, read, loop)
        for write in writes
    )


def _chosen(scope: Scope, schedule: Schedule, target: Target) -> list[tuple[_Prefetch, list[Node]]]:
    graph, loop = schedule.graph, scope.op
    loads = [a.op for a in accesses_in(loop, "global") if a.op.name == "tile.load" and _is_settled(a, loop, schedule)]
    plans = [plan for load in loads if "order" not in load.attributes and (plan := _plan(load, loop))]
    rooms: dict[str, float] = {}
    chosen = []
    for plan in sorted(plans, key=lambda plan: plan.registers):
        users = _users_of(plan.load, scope, graph)
        # Only a load that goes straight to shared memory may run ahead of a fence.
        early = [schedule.times[node].stage for node in users if "shared" in node.scopes]
        if early and any(node.fences and schedule.times[node].stage > min(early) for node in scope.nodes):
            continue
        roles = [role for role in schedule.roles if role.name in map(schedule.role_of, users)]
        for role in roles:
            rooms.setdefault(role.name, min(_room(loop, role, schedule, target), _MOST_REGISTERS))
        if users and all(rooms[role.name] >= plan.registers for role in roles):
            rooms |= {role.name: rooms[role.name] - plan.registers for role in roles}
            chosen.append((plan, users))
    return chosen


def _read_variables_ahead(loop: Op) -> None:
    """The variables that `loop` leaves alone become values, from which an index can be built anywhere."""
    written = written_storage(loop)
    for access in accesses_in(loop, "local") if place_of(loop) == Place() else ():
        load = access.op
        is_whole = load.name == "tile.load" and load.mask is None and buffer_type(access.buffer).size == 1
        if (
            is_whole
            and access.storage not in written
            and access.buffer == access.root.result
            and enclosing(load, "tile.parallel")
        ):
            with ir.InsertionPoint(loop), load.location:
                replace(load, [control.load(access.buffer, [0] * len(load.indices))])


def _spare_ahead_of(spread: Op, kernel: Op, target: Target) -> float:
    """The registers that are free between the gemm before `spread` and it. None are if other work stands between."""
    schedule = Schedule.read(graph := Graph(kernel))
    node, budget = graph.nodes[spread], schedule.roles[0].registers
    order = [each for each in schedule.in_order(node.scope) if each not in schedule.assigned and each.accesses]
    gemms = [each for each in order if each.op.name == "tile.gemm"]
    if not budget or target.engines is None or (before := order[order.index(node) - 1]) not in gemms:
        return 0
    return budget - Costs(order, gemms, target.engines).live_after(order)[before]


def _read_under_gemm(spread: Op, loop: Op, kernel: Op, target: Target) -> None:
    """Reads the few shared elements that a parallel loop needs ahead of it, and so of its wait for a gemm."""
    beside, roots = statements(spread.operation.block), {access.root for access in accesses_in(spread)}
    before = (op for op in reversed(beside[: beside.index(spread)]) if accesses_in(op, "fragment"))
    gemms = takewhile(lambda op: op.name == "tile.gemm", before)
    if not any(root_of(gemm.c) in roots for gemm in gemms) or place_of(spread).role or place_of(spread).stage:
        return
    written = {access.root for access in accesses_in(spread) if access.writes}
    for access in (each for each in accesses_in(spread, "shared") if each.root not in written):
        plan = _plan(access.op, loop) if access.op.name == "tile.load" and parent_of(access.op) == spread else None
        if plan is None or "order" in access.op.attributes or (plan.layout is None and place_of(spread) != Place()):
            continue
        is_small = plan.registers <= _MOST_REGISTERS / 2
        if plan.registers <= _FEW_REGISTERS or (is_small and plan.registers <= _spare_ahead_of(spread, kernel, target)):
            with ir.InsertionPoint(spread), access.op.location:
                ahead = _split_scalar(plan, loop) if plan.layout is None else _split_tile(plan, loop, kernel)
            set_place(ahead, place_of(spread))


def _serial_loops(kernel: Op, target: Target) -> list[Op]:
    """Those whose every trip would wait for memory, and then for a reduction, which keeps them from being unrolled."""
    if most_blocks(kernel, target) * kernel.threads.value > _THREADS_ENOUGH // 2:
        return []
    if len(roles_of(kernel)) > 1 or walk(kernel, "tile.threads", "tile.placed", "tile.gemm", *EXPLICIT_SYNC_OPS):
        return []
    return [
        loop
        for loop in walk(kernel, "scf.for")
        if not any(name in loop.attributes for name in (control.NUM_STAGES, control.UNROLL))
        and not enclosing(loop, "tile.parallel")
        and not pipelined_loop_round(loop)
        and walk(loop, "scf.for", "scf.while") == [loop]
        and walk(loop, "tile.reduce")
    ]


@kernel_pass("tile-prefetch-small-loads")
def prefetch_small_loads(kernel: Op, target: Target) -> None:
    """Starts the small loads of a pipelined loop one stage early, into registers."""
    loops = [loop for loop in walk(kernel, "scf.for") if get_attr(loop, control.NUM_STAGES, 0) > 1]
    loops = [loop for loop in loops if not walk(loop, "tile.placed")]
    for loop in loops if len(roles_of(kernel)) > 1 and not is_explicit(kernel) else ():
        for spread in (op for op in statements(loop.body) if op.name == "tile.parallel"):
            _read_under_gemm(spread, loop, kernel, target)
    loops += (serial := _serial_loops(kernel, target))
    loops = [loop for loop in loops if any(a.op.name == "tile.load" for a in accesses_in(loop, "global"))]
    if not loops or not is_enabled(kernel, "register_prefetch") or is_explicit(kernel):
        return
    for loop in loops:
        _read_variables_ahead(loop)
        if loop in serial:
            set_attr(loop, control.NUM_STAGES, 2)
    schedule = Schedule.read(graph := Graph(kernel))
    scopes = [scope for scope in graph.scopes if scope.op in loops and scope.is_flexible]
    scopes = [
        scope for scope in scopes if not any(is_inside(op, scope.op) for op in (*graph.acquires, *graph.releases))
    ]
    wanted: list[tuple[Op, Op | None, int, str | None]] = []
    for scope, chosen in [(scope, _chosen(scope, schedule, target)) for scope in scopes]:
        for plan, users in chosen:
            stage, role = min(schedule.times[node].stage for node in users) - 1, schedule.assigned.get(users[0])
            if plan.is_invariant:
                with ir.InsertionPoint(scope.op), plan.load.location:
                    set_place(_split_tile(plan, scope.op, kernel), place_of(scope.op)._replace(role=role))
                continue
            with ir.InsertionPoint(statement_in(scope.op.body, plan.load)), plan.load.location:
                if plan.layout is None:
                    wanted.append((_split_scalar(plan, scope.op), None, stage, None))
                else:
                    wanted.append((_split_tile(plan, scope.op, kernel), users[0].op, stage, role))
            # Ahead of a delayed user the stage may be 0, and a load with no place of its own is no node.
            set_place(wanted[-1][0], Place(wanted[-1][3], stage, None if stage else 0))
    if wanted:
        schedule = Schedule.read(graph := Graph(kernel))
        for op, user, stage, _ in wanted:
            # A fragment has one version, so it is filled again as soon as it has been used.
            order = -1 if user is None else schedule.times[graph.nodes[user]].order + 0.5
            schedule.arrange({graph.nodes[op]: Time(stage, order)})
        schedule.write()
    for loop in serial:
        set_attr(loop, control.NUM_STAGES, None)
