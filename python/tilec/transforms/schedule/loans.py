"""Lends what no ring carries: its owner hands it to another agent for one statement, and takes it back when needed."""

from __future__ import annotations

from collections.abc import Mapping

from tilec.ir.structure import Op, ancestors, holder_of, is_inside, statement_in, statements
from tilec.ir.windows import scope_of

from .graph import Node
from .pipelines import LEND, RELEASE, RETURN_AFTER, RETURN_BEFORE, WAIT, Completion, Handoff, Pipeline, Turn
from .plan import COPY, MATRIX, THREADS, Agent, Schedule, engine_of
from .rings import end_of
from .sharing import Refusal, Sharing, Unsupported, Use, broken_edge, statement_of


def rivals_of(use: Use, sharing: Sharing) -> list[Use]:
    """The conflicts that a loan must keep apart. A ring sees to those that follow the read of an asynchronous load."""
    assert use.access is not None
    is_loading = use.access.scope == "global" and engine_of(statement_of(use)) == COPY
    return sharing.before(use) if is_loading else sharing.conflicts(use)


def owner_of(root: Op, schedule: Schedule, sharing: Sharing) -> Agent:
    agents = {use.agent for use in sharing.uses[root] if root.name == "tile.alloc"}
    owners = [Agent(role.name) for role in schedule.roles]
    if scope_of(root.result) == "tmem":
        # Whoever else had it would only pass it on, in every trip.
        depths = [(len(list(ancestors(use.op))), use.agent) for use in sharing.uses[root]]
        owners.sort(key=lambda owner: -max((depth for depth, agent in depths if agent == owner), default=0))
    hosts = [Agent(agent.role) for agent in agents] if len(agents) == 1 else []
    return next((each for each in owners if each in agents), [*hosts, *owners][0])


def _widest(use: Use, stops: list[Op], schedule: Schedule) -> Op:
    """The outermost statement round a use in which nothing needs the buffer back."""
    graph, statement = schedule.graph, statement_of(use)
    while (outer := holder_of(statement)).name.startswith("scf.") and not any(is_inside(op, outer) for op in stops):
        statement = outer
    if statement not in graph.nodes and (node := graph.node_of(statement)) and not node.inner:
        raise Unsupported(use.op, f"two roles need {use.through} within {node}")
    scope = graph.scope_of(statement.operation.block)
    node = graph.node_of(use.op, scope)
    return node.op if node and schedule.is_rearranged(scope) else statement


def find_loans(
    schedule: Schedule, sharing: Sharing, in_rings: set[Op], completions: Mapping[Node, Completion]
) -> list[Pipeline]:
    graph = schedule.graph
    lent: dict[tuple[Agent, Agent, Op], tuple[list[Use], list[Op]]] = {}
    for root, uses in sharing.uses.items():
        owner = owner_of(root, schedule, sharing)
        for use in (use for use in uses if use.agent != owner and root not in in_rings):
            assert use.access is not None
            rivals = rivals_of(use, sharing)
            if rivals and use.access.scope in ("fragment", "local"):
                raise Refusal(use.op, f"no pipeline can keep {broken_edge(rivals[0], use)}, which is in registers")
            if use.agent.engine == COPY and use.op.name != "tile.copy":
                raise Unsupported(use.op, f"{use.through} is not overwritten in full before each use")
            # Something must wait for what an engine writes, unless later gemms are all that read it.
            if rivals or (use.agent.engine != THREADS and use.writes and use.op.name != "tile.scale_copy"):
                stops = [each.op for each in rivals] + graph.signals * (use.agent.engine in (COPY, MATRIX))
                # The copy engine keeps no order among its writes, so each must end before the next starts.
                stops += [each.op for each in uses if each.agent == use.agent and each.agent.engine == COPY]
                group = lent.setdefault((owner, use.agent, _widest(use, stops, schedule)), ([], []))
                group[0].append(use)
                group[1].extend(stops)
    return [_loan(*key, *group, schedule, completions) for key, group in lent.items()]


def _loan(
    owner: Agent,
    borrower: Agent,
    statement: Op,
    uses: list[Use],
    stops: list[Op],
    schedule: Schedule,
    completions: Mapping[Node, Completion],
) -> Pipeline:
    graph, block = schedule.graph, statement.operation.block
    scope = graph.scope_of(block)
    handoff = Handoff(block, Turn(owner, []), [Turn(borrower, uses)])
    first, last = schedule.span(statement, block)[0], max(end_of(use, handoff, schedule, completions) for use in uses)
    handoff.consumers[0].start, handoff.consumers[0].end = first.plus(WAIT), last.plus(RELEASE)
    if schedule.is_rearranged(scope):
        needs = [schedule.times[node].order for op in stops if (node := graph.node_of(op, scope))]
        end = len(scope.nodes) - 1.0
    else:
        needs = [schedule.span(op, block)[0].order for op in stops if statement_in(block, op) is not None]
        end = max(schedule.times[node].order for op in statements(block) for node in graph.nodes_in(op))
    order = min((each + RETURN_BEFORE for each in needs if each > last.order), default=end + RETURN_AFTER)
    handoff.producer.end, handoff.producer.start = first.plus(LEND), last._replace(order=order)
    roots = [use.access.root for use in uses if use.access]
    return Pipeline("loan", [root for root in dict.fromkeys(roots) if root.name == "tile.alloc"], 1, [handoff])
