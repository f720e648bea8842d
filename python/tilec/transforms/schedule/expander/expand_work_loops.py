"""Turns each role's `tile.work_loop` into an ordinary loop, and gives a persistent kernel its grid.

    stride:   for number from block by blocks { body }
    counter:  number = block; while number < tiles { body; the producer takes a ticket; number = the ticket }
    cancel:   the same, with a block launched for each tile. A ticket is the index of one that has been cancelled

Tickets reach the other roles through a ring. The block that takes a counter's last one sets it back to zero. Under
ping-pong each team runs alternate tiles, and holds a token from its first wait in a tile until its last.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tilec._mlir import ir
from tilec._mlir.dialects import scf, tile
from tilec.analysis.effects import accesses_in, by_root
from tilec.analysis.integers import Integers
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import enum_attr, get_attr, set_attr
from tilec.ir.control import PERSISTENT
from tilec.ir.structure import (
    Op,
    after,
    at_end,
    blocks_of,
    body_of,
    current_threads,
    enclosing,
    home_of,
    kernel_of,
    replace,
    statements,
    walk,
)
from tilec.ir.types import BufferType, parse_type
from tilec.target import Target
from tilec.transforms.builders.redirect import redirect
from tilec.transforms.passes import kernel_pass

from .steps import new_pipeline
from .tile_order import are_paired, extents_of, place_in_order, place_of_tile, product

# The steps that name no slot, and so must come from one team at a time. A loan starts with a commit.
_ORDERED = ("tile.pipeline_wait", "tile.pipeline_acquire", "tile.pipeline_commit")
_ANSWER_WORDS = 4


def _inline(loop: Op, place: list[s.Int]) -> None:
    """Moves the body to the insertion point's block, for the tile at `place`."""
    values, integers = [], Integers()
    for index, extent in zip(place, kernel_of(loop).grid):
        # The limits change nothing. They keep what was known of the index, on which instructions were selected.
        (low, high, _), last = integers.bounds(index), integers.bounds(extent).high - 1
        index = index if low >= 0 else s.maximum(index, 0)
        values.append(s.value_of(index if high <= last else s.minimum(index, max(last, 0))))
    values += [s.constant(0)] * 2
    for op in walk(loop, "tile.block_id"):
        replace(op, [values[op.axis.value]])
    marker = s.constant(0).owner.opview
    for op in statements(body_of(loop)):
        op.move_before(marker)
    marker.erase()


def _one_tile(loop: Op, kernel: Op) -> None:
    """Clusters move as units."""
    sizes = (*get_attr(kernel, "cluster", ()), 1, 1, 1)
    with ir.InsertionPoint(kernel):
        extents = [s.div(s.known(extent), size) for extent, size in zip(kernel.grid, sizes)]
    blocks = [s.block_id(axis) for axis in range(len(extents))]
    count = 2 if "panel" in loop.attributes else len(extents)
    units = [s.div(block, size) for block, size in zip(blocks[:count], sizes)]
    number = s.linearize(reversed(units), reversed(extents[:count]))
    place = place_in_order(loop, number, extents[:count], get_attr(loop, "panel"))
    _inline(loop, [s.add(s.mul(at, n), s.rem(block, n)) for at, n, block in zip(place, sizes, blocks)] + blocks[count:])


def _hold_token(block: ir.Block, token: ir.Value, takes: bool, passes: bool, lent: set[Op]) -> None:
    """Every path through `block` takes the token once, as late as it can, and passes it on as early."""

    def touches_a_loan(op: Op) -> bool:
        """The teams have one such buffer between them, and no slot of a ring guards it."""
        return bool(lent) and any(each.root in lent and each.op.name != "tile.retire" for each in accesses_in(op))

    waiting = [op for op in statements(block) if walk(op, *_ORDERED) or touches_a_loan(op)]
    if not waiting:
        with at_end(block):
            waiting = [s.constant(0).owner.opview]
    first, last = waiting[0], waiting[-1]
    if last.name == "scf.if" and not len(last.results):
        if len(blocks_of(last)) == 1:
            scf.YieldOp([], ip=ir.InsertionPoint(last.regions[1].blocks.append()))
        for side in blocks_of(last):
            _hold_token(side, token, takes and first == last, passes, lent)
        takes, passes = takes and first != last, False
    if takes:
        tile.PipelineAcquireOp(parse_type("i32"), token, ip=ir.InsertionPoint(first))
    if passes:
        tile.PipelineCommitOp(token, ip=after(last))


class _Persistent:
    def __init__(self, kernel: Op, loops: list[Op]) -> None:
        self.kernel, self.loops, self.extents = kernel, loops, extents_of(kernel)
        self.size = 1 + ("pair" in loops[0].attributes)
        self.paired = s.known(are_paired(kernel)) if self.size > 1 else 0
        self.paired = abs(self.paired) if isinstance(self.paired, int) else self.paired
        self.teams, self.policy = 1 + ("ping_pong" in loops[0].attributes), get_attr(loops[0], "policy")
        with ir.InsertionPoint(kernel):
            self.tiles, self.blocks = product(self.extents), tile.resident_blocks(parse_type("i32"), kernel.label)
            self.clusters = s.div(s.add(self.tiles, self.size - 1), self.size)
            self.grid = s.mul(self.clusters, self.size)
            self.grid = self.grid if self.policy == "cancel" else s.minimum(self.grid, self.blocks)
        if self.policy != "stride":
            # A team reads a ticket only when it has finished its own tile.
            depth = 2 * self.teams
            self.slots = control.allocate(kernel, "tickets", BufferType((depth,), "i32", "shared"))
            self.tickets = new_pipeline(kernel, "ring", "tickets", depth, [self.slots], [], pair=self.size > 1)

    def _share_among_teams(self, loop: Op) -> None:
        threads = len(current_threads(loop))
        set_attr(self.kernel, "team_threads", threads)
        carried = list(dict.fromkeys(op.pipeline for op in walk(loop, *_ORDERED)))
        token = new_pipeline(self.kernel, "turns", "teams", 2, [], carried, team=self._team_id, team_threads=threads)
        loans = [op for op in walk(self.kernel, "tile.pipeline") if get_attr(op, "kind") == "loan"]
        _hold_token(body_of(loop), token, True, True, {home_of(buffer) for op in loans for buffer in op.buffers})
        held = {home_of(buffer) for op in walk(self.kernel, "tile.pipeline") for buffer in op.buffers}
        for root in by_root(accesses_in(loop, "shared")).keys() - held:
            set_attr(root, "versions", 2)
            with ir.InsertionPoint(loop):
                version = tile.version(root.result.type, root.result, self._team_id())
            redirect(loop, root, version)

    @staticmethod
    def _team_id() -> ir.Value:
        return tile.team_id(parse_type("i32"))

    def _next_of_counter(self) -> ir.Value:
        word, address = parse_type("i32"), tile.workspace(ir.Type.parse("!tile.ptr"), 4, zeroed=True)
        type_, one = BufferType((1,), "i32", "global").to_ir(), s.constant(1)
        counter, add = tile.tensor(type_, "tile counter", address, [one], [one], []), enum_attr("combiner", "add")
        taken = tile.atomic(word, add, one, counter, [s.constant(0)])
        with control.when(s.compare("eq", taken, s.sub(self.clusters, 1))):
            tile.atomic(word, enum_attr("combiner", "exchange"), s.constant(0), counter, [s.constant(0)])
        return s.value_of(s.add(s.mul(taken, self.size), self.blocks))

    def _next_cancelled(self) -> ir.Value:
        """A refusal ends the loop, after which the block must not ask again."""
        kernel, word, first = self.kernel, parse_type("i32"), s.constant(0)
        answer = control.allocate(kernel, "answer", BufferType((_ANSWER_WORDS,), "i32", "shared"))
        once = ir.DenseI64ArrayAttr.get([1])
        answered = control.allocate(kernel, "answered", BufferType((1,), "i64", "mbarrier"), arrivals=once)
        phases = control.allocate(kernel, "answered.phase", BufferType((1,), "i32", "local"))
        with after(phases.owner):
            control.store(s.constant(0), phases, [0])
        tile.MbarrierExpectOp(answered, first, s.constant(4 * _ANSWER_WORDS), arrive=True)
        tile.CancelClusterOp(answer, answered, first)
        tile.MbarrierWaitOp(answered, first, phase := control.load(phases, [0]), cluster_scope=True)
        control.store(s.xor(phase, 1), phases, [0])
        words = [control.load(answer, [number]) for number in range(_ANSWER_WORDS)]
        is_granted = s.compare("ne", tile.cancelled_cluster(word, words), 0)
        return control.either(
            is_granted, lambda: tile.cancelled_cluster(word, words, axis=0), lambda: s.value_of(self.tiles), word
        )

    def _take_ticket(self, loop: Op) -> None:
        word, rank = parse_type("i32"), tile.cluster_rank(parse_type("i32")) if self.size > 1 else 0
        one_thread = (
            nullcontext()
            if enclosing(loop, "tile.elected")
            else ir.InsertionPoint(control.new_region(tile.ElectedOp()))
        )
        with one_thread, control.when(s.compare("eq", rank, 0)):
            ticket = self._next_cancelled() if self.policy == "cancel" else self._next_of_counter()
            slot = tile.pipeline_acquire(word, self.tickets, engine=True)
            control.store(ticket, self.slots, [slot])
            if self.size > 1:
                tile.RemoteStoreOp(ticket, self.slots, [slot], s.constant(1))
            tile.PipelineCommitOp(self.tickets, slot=slot)

    @contextmanager
    def _by_tickets(self, loop: Op, is_team: bool) -> Iterator[s.Int]:
        kernel, block = self.kernel, s.block_id(0)
        rank = s.rem(block, self.size)
        first = control.allocate(kernel, "ticket", BufferType((1,), "i32", "local"))
        control.store(s.value_of(s.sub(block, rank)), first, [0])
        if is_team:
            is_due = control.allocate(kernel, "turn", BufferType((1,), "i1", "local"))
            control.store(s.compare("eq", self._team_id(), 0), is_due, [0])
        repeat = scf.WhileOp([], [])
        set_attr(repeat, PERSISTENT, True)
        with ir.InsertionPoint(repeat.before.blocks.append()):
            scf.ConditionOp(s.compare("slt", control.load(first, [0]), self.tiles), [])
        with ir.InsertionPoint(repeat.after.blocks.append()):
            number = s.add(control.load(first, [0]), rank)
            is_whole = self.size == 1 or isinstance(self.paired, int)
            tests = [
                None if is_whole else s.compare("slt", number, self.tiles),
                control.load(is_due, [0]) if is_team else None,
            ]
            with control.when(s.all_of(tests)):
                yield number
            if is_team:
                control.store(s.xor(control.load(is_due, [0]), 1), is_due, [0])
            if loop == self.loops[0]:
                self._take_ticket(loop)
            slot = tile.pipeline_wait(parse_type("i32"), self.tickets)
            ticket = control.load(self.slots, [slot])
            control.store(ticket if enclosing(loop, "tile.elected") else tile.uniform(ticket.type, ticket), first, [0])
            tile.PipelineReleaseOp(self.tickets, slot=slot)
            scf.YieldOp([])

    @contextmanager
    def _by_stride(self, is_team: bool) -> Iterator[s.Int]:
        start = s.add(s.block_id(0), s.mul(self._team_id(), self.blocks) if is_team else 0)
        with control.loop(start, self.tiles, s.mul(self.blocks, 1 + is_team)) as number:
            set_attr(home_of(number), PERSISTENT, True)
            yield number

    def expand(self) -> None:
        for loop in self.loops:
            if is_team := self.teams > 1 and current_threads(loop).start == 0:
                self._share_among_teams(loop)
            with (
                ir.InsertionPoint(loop),
                self._by_stride(is_team) if self.policy == "stride" else self._by_tickets(loop, is_team) as number,
            ):
                _inline(loop, place_of_tile(loop, number, self.extents, self.paired))
        with ir.InsertionPoint(self.kernel):
            for axis in range(len(self.extents)):
                self.kernel.operands[axis] = s.value_of(1 if axis else self.grid)
        if self.size > 1:
            set_attr(self.kernel, "cluster", ir.DenseI64ArrayAttr.get([self.size, 1, 1]))


@kernel_pass("tile-expand-work-loops")
def expand_work_loops(kernel: Op, target: Target) -> None:
    """Turns the loop over tiles into ordinary loops and arithmetic."""
    loops = walk(kernel, "tile.work_loop")
    if loops and get_attr(loops[0], "policy") != "one":
        _Persistent(kernel, loops).expand()
    else:
        for loop in loops:
            with ir.InsertionPoint(loop):
                _one_tile(loop, kernel)
    for loop in loops:
        loop.erase()
