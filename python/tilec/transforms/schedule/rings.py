"""Finds the buffers that one agent fills and others use, range by range. Such a buffer can have several versions."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from tilec.analysis.effects import accesses_in
from tilec.analysis.footprint import version_bytes
from tilec.analysis.live_ranges import LiveRange
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, statement_in
from tilec.ir.windows import scope_of
from tilec.transforms.passes import is_enabled

from .graph import Node, overwrites_itself
from .pipelines import ACQUIRE, COMMIT, COMPLETE_AFTER, RELEASE, WAIT, Completion, Handoff, Pipeline, Turn
from .plan import COPY, MATRIX, THREADS, Agent, Schedule, Time
from .relays import follows_sums
from .sharing import Sharing, Unsupported, Use, ordered_after

# A buffer is small beside one of this many times its bytes.
_SMALL = 16
# With this many stages, loads are far enough ahead that a release may come later in the trip.
_DEEP = 3


def _handoff(live: LiveRange, sharing: Sharing, is_versioned: bool) -> Handoff | None:
    filling = [use for access in live.filling for use in sharing.uses_by(access)]
    using = [use for access in live.using for use in sharing.uses_by(access)]
    producer = filling[0].agent
    if any(use.agent != producer for use in filling):
        return None
    # The producer may go on updating the value, as a chain of gemms does, until another agent comes to it.
    first = next((statement_in(live.block, use.op) for use in using if use.agent != producer), None)
    if first and producer.engine != COPY:
        own = list(itertools.takewhile(lambda use: statement_in(live.block, use.op) != first, using))
        count = max((number for number, use in enumerate(own, 1) if use.writes), default=0)
        filling, using = filling + using[:count], using[count:]
    if producer.engine == COPY and (overwrites_itself(live) or any(use.agent == producer for use in using)):
        return None
    if is_versioned and len({use.access for use in using}) < len(set(using)):
        raise Unsupported(live.root, f"several roles repeat a read of '{live.root.label.value}', so it has one version")
    consumers: dict[Agent, list[Use]] = {}
    for use in using:
        consumers.setdefault(use.agent, []).append(use)
    if len(consumers) > 1 and any(use.writes for use in using):
        return None
    # A load ends only at the wait, so whoever overwrites its source must wait too.
    for source in (a for op in live.writers for a in accesses_in(op, "global") if producer.engine == COPY):
        later = [op for op in ordered_after(sharing.graph, source) if not follows_sums(op, live, sharing.graph)]
        for use in sharing.uses_at(later):
            statement = statement_in(live.block, use.op)
            follows = statement is not None and live.fills[0].is_before_in_block(statement)
            consumers.setdefault(use.agent, []).extend([use] * follows)
    return Handoff(live.block, Turn(producer, filling), list(itertools.starmap(Turn, consumers.items())))


def _ring_of(root: Op, schedule: Schedule, sharing: Sharing) -> Pipeline | None:
    graph, depth, uses = schedule.graph, schedule.depths.get(root, 1), sharing.uses[root]
    agents = {use.agent for use in uses}
    in_registers = scope_of(root.result) not in ("shared", "tmem")
    if depth == 1 and (in_registers or (len(agents) == 1 and uses[0].agent.engine != COPY)):
        return None
    found = [_handoff(live, sharing, depth > 1) for live in graph.live_ranges(root) or ()]
    handoffs = [each for each in found if each]
    if not handoffs or len(handoffs) < len(found) or len({each.producer.agent for each in handoffs}) > 1:
        return None
    producer = handoffs[0].producer.agent
    consumers = sorted({turn.agent for each in handoffs for turn in each.consumers}) or [Agent(producer.role)]
    for each in handoffs:
        # An mbarrier counts the same arrivals every time.
        turns = {turn.agent: turn for turn in each.consumers}
        each.consumers = [turns.get(agent) or Turn(agent, []) for agent in consumers]
    if not all(graph.has_scope(each.block) for each in handoffs):
        return None
    scopes = [graph.scope_of(each.block) for each in handoffs]
    is_counted = len(set(scopes)) == len(scopes) and all(scope.op.name == "scf.for" for scope in scopes)
    if consumers == [producer]:
        return Pipeline("versions", [root], depth, handoffs) if is_counted else None
    if in_registers:
        return None
    # The gemms of a pair wait in one block, and the threads in both.
    if get_attr(graph.kernel, "paired") and len(consumers) > 1 and any(each.engine == MATRIX for each in consumers):
        return None
    are_moves = producer.engine == COPY and all(
        use.op.name == "tile.store" for h in handoffs for use in h.producer.uses
    )
    is_grouped = are_moves and is_counted and consumers == [Agent(producer.role, THREADS)]
    return Pipeline("groups" if is_grouped else "ring", [root], depth, handoffs)


def find_rings(schedule: Schedule, sharing: Sharing) -> list[Pipeline]:
    """One for each buffer, with no times yet."""
    allocations = (root for root in sharing.uses if root.name == "tile.alloc")
    return [ring for root in allocations if (ring := _ring_of(root, schedule, sharing))]


def end_of(use: Use, handoff: Handoff, schedule: Schedule, completions: Mapping[Node, Completion]) -> Time:
    """When a use is over. That of a gemm which stays in flight is counted so that `RELEASE` follows its wait."""
    last = schedule.span(use.op, handoff.block)[1]
    node = schedule.graph.node_of(use.op, schedule.graph.scope_of(handoff.block))
    return max(last, completions[node].time.plus(-COMPLETE_AFTER)) if node and node in completions else last


def _set_times(handoff: Handoff, schedule: Schedule, completions: Mapping[Node, Completion]) -> None:
    for turn in handoff.turns:
        firsts = [schedule.span(use.op, handoff.block)[0] for use in turn.uses]
        ends = {use: end_of(use, handoff, schedule, completions) for use in turn.uses}
        # What only has to follow the wait must not keep the slot, which a later fill may need before then.
        lasts = [end for use, end in ends.items() if use.access and use.access.scope != "global"]
        lasts = lasts or sorted(ends.values())[:1]
        if turn is handoff.producer:
            turn.start, turn.end = min(firsts).plus(ACQUIRE), max(lasts).plus(COMMIT)
        elif turn.uses:
            turn.start, turn.end = min(firsts).plus(WAIT), max(lasts).plus(RELEASE)
    # One that only keeps in step does so when the others have finished.
    latest = max(turn.end for turn in handoff.turns if turn.uses)
    for turn in handoff.consumers:
        if not turn.uses:
            turn.start, turn.end = latest.plus(1 / 128), latest.plus(1 / 64)


def _can_join(single: Pipeline, ring: Pipeline) -> bool:
    """A ring costs every warp a wait and a release each trip, so buffers share one where that delays little."""
    if (single.kind, single.depth, len(single.handoffs)) != (ring.kind, ring.depth, len(ring.handoffs)):
        return False
    is_small = version_bytes(single.roots[0]) * _SMALL <= version_bytes(ring.roots[0])
    for own, other in zip(single.handoffs, ring.handoffs):
        agents, stages = (
            [[key(turn) for turn in each.turns] for each in (own, other)]
            for key in (lambda turn: turn.agent, lambda turn: (turn.start.stage, turn.end.stage))
        )
        if own.block != other.block or agents[0] != agents[1] or own.producer.agent.engine != COPY:
            return False
        if single.kind == "groups":
            if stages[0][0] != stages[1][0]:
                return False
            continue
        filled = max(own.producer.end, other.producer.end)
        for mine, theirs in zip(own.consumers, other.consumers):
            is_within = theirs.start <= mine.start and mine.end <= theirs.end
            is_free = (mine.start, mine.end) == (theirs.start, theirs.end) or (is_within and is_small)
            is_deep = single.depth >= _DEEP and len(single.handoffs) == 1 and stages[0] == stages[1]
            if filled > min(mine.start, theirs.start) or not (is_free or is_deep):
                return False
    return True


def _joined(ring: Pipeline, single: Pipeline) -> Pipeline:
    def both(a: Turn, b: Turn) -> Turn:
        return Turn(a.agent, a.uses + b.uses, min(a.start, b.start), max(a.end, b.end))

    pairs = zip(ring.handoffs, single.handoffs)
    handoffs = [
        Handoff(a.block, both(a.producer, b.producer), [*map(both, a.consumers, b.consumers)]) for a, b in pairs
    ]
    return Pipeline(ring.kind, ring.roots + single.roots, ring.depth, handoffs)


def _share_fences(rings: list[Pipeline], schedule: Schedule) -> None:
    """Threads fence what they have read before they release it to the copy engine, and fence again after a wait for
    moves. Where such a wait comes next, the release follows it, and one fence serves both."""
    handoffs = [each for ring in rings if ring.kind == "ring" for each in ring.handoffs]
    copied, moved = (
        [each for each in handoffs if each.producer.agent.engine == COPY and name in _names(each.producer)]
        for name in ("tile.copy", "tile.store")
    )
    for first, second in itertools.product(copied, moved):
        for read, awaited in itertools.product(first.consumers, second.consumers):
            is_next = first.block == second.block and read.end.stage == awaited.start.stage and read.end < awaited.start
            if is_next and read.agent.role == awaited.agent.role and _names(read) == {"tile.load"}:
                nodes = schedule.graph.scope_of(first.block).nodes
                orders = [schedule.times[node].order for node in nodes if schedule.role_of(node) == read.agent.role]
                if not any(read.end.order < order < awaited.start.order for order in orders):
                    read.end = awaited.start.plus(1 / 128)


def _names(turn: Turn) -> set[str]:
    return {use.op.name for use in turn.uses}


def timed_rings(
    singles: list[Pipeline], schedule: Schedule, completions: Mapping[Node, Completion], may_join: bool
) -> list[Pipeline]:
    """Gives each turn its times, and joins the rings of buffers that are used together."""
    rings: list[Pipeline] = []
    for single in sorted(singles, key=lambda each: -version_bytes(each.roots[0]) * (each.kind != "versions")):
        # Whether buffers are used together does not depend on how long gemms stay in flight.
        for handoff in single.handoffs:
            _set_times(handoff, schedule, {})
        hosts = (n for n, ring in enumerate(rings) if may_join and _can_join(single, ring))
        if (number := next(hosts, None)) is None:
            rings.append(single)
        else:
            rings[number] = _joined(rings[number], single)
    order = [each.roots[0] for each in singles]
    for ring in rings:
        ring.roots.sort(key=order.index)
        for handoff in ring.handoffs:
            _set_times(handoff, schedule, completions)
            (wait, *_), is_ahead = handoff.consumers, handoff.producer.end.stage < handoff.consumers[0].start.stage
            if ring.kind == "groups" and is_ahead:
                # The barrier that follows the wait then also frees the slot that this step refills.
                wait.start = Time(wait.start.stage, -1)
    if may_join and is_enabled(schedule.graph.kernel, "shared_fences"):
        _share_fences(rings, schedule)
    return sorted(rings, key=lambda ring: order.index(ring.roots[0]))
