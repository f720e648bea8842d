"""Writes a schedule's pipelines into the sequential program, each step with its role and its time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import accesses_in
from tilec.ir import scalars as s
from tilec.ir.attributes import enum_attr, set_attr
from tilec.ir.schedules import Place, set_place
from tilec.ir.structure import Op, after, at_end, at_start, body_of, statement_in, statements, substitute, walk
from tilec.ir.types import buffer_type, parse_type
from tilec.transforms.builders.redirect import rebased
from tilec.transforms.schedule.graph import Node, Scope
from tilec.transforms.schedule.pipelines import Completion, Handoff, Pipeline, Synchronization, Turn
from tilec.transforms.schedule.plan import COPY, MATRIX, Schedule, Time, engine_of
from tilec.transforms.schedule.sharing import statement_of

from .software_pipeline import Item
from .tile_order import are_paired

BOTH_BLOCKS = 0b11


def new_pipeline(
    kernel: Op, kind: str, label: str, depth: int, buffers: list[ir.Value], carries: list[ir.Value], **options: object
) -> ir.Value:
    """At the top of the kernel, after the buffers."""
    top = body_of(kernel)
    first = next((op for op in statements(top) if op.name not in ("tile.alloc", "tile.pipeline")), None)
    for op in statements(top):
        if op.name == "tile.alloc" and first is not None and first.is_before_in_block(op):
            op.move_before(first)
    with at_end(top) if first is None else ir.InsertionPoint(first):
        if callable(team := options.get("team")):
            options["team"] = team()
        kind_attr = enum_attr("pipeline_kind", kind)
        return tile.PipelineOp(
            ir.Type.parse("!tile.pipeline"), kind_attr, label, depth, buffers, carries, **options
        ).result


class _Request(NamedTuple):
    block: ir.Block
    time: Time
    role: str
    build: Callable[[], Op]
    # Whether others use its result.
    opens: bool = False
    is_unconditional: bool = False
    pending: list[Node] | None = None
    only_in_epilogue: bool = False


class Steps:
    def __init__(self, schedule: Schedule, synchronization: Synchronization) -> None:
        self.schedule, self.graph, self.kernel = schedule, schedule.graph, schedule.graph.kernel
        # The op that each node has become, and the steps of each scope that is to be rewritten.
        self.ops = {node: op for op, node in self.graph.nodes.items()}
        self.items: dict[Scope, list[tuple[float, Item]]] = {}
        # The ops that others now stand for. They are still keys of the graph, so they cannot be erased yet.
        self.replaced: list[Op] = []
        self._requests: list[_Request] = []
        self._opened: dict[Turn, Op] = {}
        self._values: dict[Pipeline, ir.Value] = {}
        # What a program leaves in flight keeps its buffers for good.
        self._retires = not any("asynchronous" in op.attributes for op in walk(self.kernel, "tile.gemm"))
        for completion in synchronization.completions.values():
            self._complete(completion)
        for pipeline in synchronization.pipelines:
            self._add(pipeline)
        self._place_requests()
        for pipeline in synchronization.pipelines:
            for handoff in pipeline.handoffs:
                for turn in handoff.turns:
                    self._use_slot(pipeline, handoff, turn)
        for root in schedule.depths:
            if not any(root in each.roots and each.kind != "loan" for each in synchronization.pipelines):
                set_attr(root, "versions", None)

    def _retire(self, block: ir.Block, time: Time, role: str, roots: list[Op], is_unconditional: bool = False) -> None:
        if buffers := [root.result for root in dict.fromkeys(roots) if self._retires]:
            build = lambda: tile.RetireOp(buffers)  # noqa: E731
            self._requests.append(_Request(block, time.plus(1 / 256), role, build, False, is_unconditional))

    def _complete(self, completion: Completion) -> None:
        gemm, time, behind = completion.gemm, completion.time, completion.behind
        block, role = gemm.op.operation.block, self.schedule.role_of(gemm)
        is_carried = time.stage != self.schedule.times[gemm].stage

        def wait(*results: ir.Value) -> Callable[[], Op]:
            return lambda: tile.GemmWaitOp(len(behind), list(results), loc=gemm.op.location)

        set_attr(gemm.op, "asynchronous", True)
        self._requests.append(_Request(block, time, role, wait(gemm.op.c), False, is_carried, behind, is_carried))
        if is_carried:
            # Only gemms touch the result until the loop has ended.
            self._requests.append(_Request(block, time, role, wait(), False, True, behind))
        self._retire(
            block, time, role, [access.root for access in gemm.accesses if access.scope == "shared"], is_carried
        )

    def _add(self, pipeline: Pipeline) -> None:
        if pipeline.kind == "versions":
            return
        loads = [use.op for each in pipeline.handoffs for use in each.producer.uses]
        is_shared = any(op.name == "tile.copy" and "multicast" in op.attributes for op in loads)
        with (pipeline.roots or [self.kernel])[0].location:
            buffers, flag = [root.result for root in pipeline.roots], are_paired(self.kernel) if is_shared else None
            value = new_pipeline(
                self.kernel, pipeline.kind, pipeline.label, pipeline.depth, buffers, [], multicast=flag
            )
        self._values[pipeline] = value
        for handoff in pipeline.handoffs:
            if pipeline.kind == "groups":
                self._add_groups(value, handoff)
                continue
            for turn in handoff.turns:
                self._add_turn(pipeline, handoff, turn)

    def _add_groups(self, value: ir.Value, handoff: Handoff) -> None:
        """Waits count commits, so every step makes both, whether or not it has a trip to load."""
        commit, wait, role = handoff.producer.end, handoff.consumers[0].start, handoff.producer.agent.role
        block, location = body_of(self.graph.scope_of(handoff.block).op), handoff.producer.uses[0].op.location
        pending = wait.stage - commit.stage - (wait.order < commit.order)
        builders = (
            (commit, lambda: tile.PipelineCommitOp(value, after_moves=True, loc=location)),
            (wait, lambda: tile.PipelineWaitOp(parse_type("i32"), value, pending=pending, loc=location)),
        )
        self._requests += [_Request(block, time, role, build, False, True) for time, build in builders]

    def _add_turn(self, pipeline: Pipeline, handoff: Handoff, turn: Turn) -> None:
        value, produces, block = self._values[pipeline], turn is handoff.producer, handoff.block
        # Every signal of an agent arrives alike, so it stands for all that the agent does with this pipeline.
        alike = [
            t
            for each in pipeline.handoffs
            for t in each.turns
            if t.agent == turn.agent and (t is each.producer) == produces
        ]
        names = {use.op.name for each in alike for use in each.uses} if turn.agent.engine == COPY else set()
        flags = {
            "after_copies": "tile.copy" in names,
            "after_moves": "tile.store" in names,
            "after_gemms": turn.agent.engine == MATRIX,
        }
        by_engine = flags["after_gemms"] or (flags["after_copies"] and not flags["after_moves"])
        uses = turn.uses or [use for each in handoff.turns for use in each.uses]
        first, last = (statement_of(use).location for use in (uses[0], uses[-1]))

        def start() -> Op:
            kind = tile.PipelineAcquireOp if produces else tile.PipelineWaitOp
            self._opened[turn] = kind(parse_type("i32"), value, engine=by_engine, loc=first)
            return self._opened[turn]

        def end() -> Op:
            kind = tile.PipelineCommitOp if produces else tile.PipelineReleaseOp
            slot = None if pipeline.kind == "loan" else self._opened[turn].result
            return kind(value, slot=slot, **flags, loc=last)

        role = turn.agent.role
        self._requests += [_Request(block, turn.start, role, start, True), _Request(block, turn.end, role, end)]
        others = [each for each in handoff.turns if each is not turn]
        if pipeline.kind == "loan" and produces:
            if any(use.op.name == "tile.copy" and use.access.scope == "global" for use in others[0].uses if use.access):
                fence = functools.partial(tile.ProxyFenceOp, everywhere=True)
                self._requests.append(_Request(block, turn.end.plus(-1 / 256), role, fence))
            self._retire(block, turn.start, role, [root for root in pipeline.roots if _is_shared(root)])
        # The signal of a matrix engine speaks of all its earlier gemms.
        if any(each.agent.engine == MATRIX and any(use.writes for use in each.uses) for each in others):
            issued = [op for each in statements(block) for op in walk(each, "tile.gemm", "tile.scale_copy")]
            read = [a.root for op in issued if engine_of(op) == MATRIX for a in accesses_in(op, "shared")]
            self._retire(block, turn.start, role, read if turn.agent.engine != MATRIX else [])

    def _place_requests(self) -> None:
        graph = self.graph
        staged = {graph.scope_of(each.block) for each in self._requests if each.time.stage}
        self.items = {scope: [] for scope in graph.scopes if scope in staged or self.schedule.is_rearranged(scope)}
        cursors: dict[Op, Op] = {}
        for request in sorted(
            self._requests, key=lambda each: each.time if each.opens else each.time.plus(stage=1 << 20)
        ):
            scope = graph.scope_of(request.block)
            if scope in self.items:
                with at_start(request.block) if request.opens else at_end(request.block), scope.op.location:
                    op = request.build()
                predicate = _predicate_of(request.block, scope)
                pending = None if request.pending is None else [node.op for node in request.pending]
                item = Item(
                    op, request.time.stage, predicate, request.is_unconditional, pending, request.only_in_epilogue
                )
                self.items[scope].append((request.time.order, item))
                set_place(op, Place(request.role))
        for request in sorted(self._requests, key=lambda each: each.time):
            scope = graph.scope_of(request.block)
            if scope not in self.items:
                node = scope.nodes[round(request.time.order)]
                anchor, follows = statement_in(request.block, node.op), request.time.order > node.number
                assert anchor is not None
                with after(cursors.get(anchor, anchor)) if follows else ir.InsertionPoint(anchor), anchor.location:
                    op = request.build()
                cursors |= {anchor: op} if follows else {}
                set_place(op, Place(request.role))

    def _use_slot(self, pipeline: Pipeline, handoff: Handoff, turn: Turn) -> None:
        uses = [use.access for use in turn.uses if use.access and use.access.root in pipeline.roots]
        if not uses or buffer_type(uses[0].buffer).scope not in ("shared", "tmem"):
            return
        with uses[0].op.location:
            if pipeline.kind in ("groups", "versions"):
                loop = self.graph.scope_of(handoff.block).op
                with (point := at_start(loop.body)):
                    trip = s.div(s.sub(loop.induction_variable, s.known(loop.lowerBound)), s.known(loop.step))
                    slot = s.value_of(s.resize(s.rem(trip, pipeline.depth), 32))
            else:
                slot, point = self._opened[turn].result, after(self._opened[turn])
            with point:
                roots = pipeline.roots if pipeline.depth > 1 else []
                versions = {root: tile.version(root.result.type, root.result, slot) for root in roots}
        for access in uses:
            with ir.InsertionPoint(access.op), access.op.location:
                if access.root in versions:
                    substitute(access.op, {access.buffer: rebased(access.buffer, versions[access.root])})
                if turn.agent.engine == COPY and access.op.name == "tile.copy":
                    self._start_copy(access.op, pipeline, slot, turn)

    def _start_copy(self, copy: Op, pipeline: Pipeline, slot: ir.Value, turn: Turn) -> None:
        receivers = BOTH_BLOCKS if "multicast" in copy.attributes and pipeline.kind == "ring" else None
        options = {"barriers": self._values[pipeline], "index": slot, "eviction_policy": copy.eviction_policy}
        started = tile.BulkCopyOp(copy.source, copy.destination, multicast=receivers, **options)
        set_place(started, Place(turn.agent.role))
        self.ops[self.graph.nodes[copy]] = started
        self.replaced.append(copy)


def _is_shared(root: Op) -> bool:
    return buffer_type(root.result).scope == "shared"


def _predicate_of(block: ir.Block, scope: Scope) -> tuple[ir.Block, ...]:
    return () if block.owner == scope.op else (*_predicate_of(block.owner.operation.block, scope), block)
