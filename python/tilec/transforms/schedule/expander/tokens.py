"""Passes the order of flags between the program's threads and their courier, through rings that hold nothing.

wait    ->  courier: acquire; wait; commit        threads: wait for the ring; release
signal  ->  threads: let stores land; acquire; commit        courier: wait for the ring; release; signal

Stores take long to land, so the threads' part of a signal may wait until the next tile's first gemms are under way.
"""

from __future__ import annotations

from collections import Counter

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import FLAG_OPS
from tilec.analysis.regions import may_come_before
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.control import NUM_STAGES
from tilec.ir.schedules import COURIER, Place, place_of, set_place
from tilec.ir.structure import (
    Op,
    after,
    at_start,
    body_of,
    enclosing,
    holder_of,
    home_of,
    is_inside,
    statement_in,
    statements,
    users,
    walk,
)
from tilec.ir.types import BufferType, parse_type
from tilec.transforms.schedule.plan import is_bulk_store

from .steps import new_pipeline

_RINGS = {"tile.wait": "courier.waits", "tile.signal": "courier.signals"}


def couriered(kernel: Op) -> list[Op]:
    return [op for op in walk(kernel, *FLAG_OPS) if place_of(op).role == COURIER]


def _hand_over(ring: ir.Value, giver: Place, taker: Place) -> None:
    free = tile.PipelineAcquireOp(parse_type("i32"), ring)
    given = tile.PipelineCommitOp(ring, slot=free.result)
    full = tile.PipelineWaitOp(parse_type("i32"), ring)
    taken = tile.PipelineReleaseOp(ring, slot=full.result)
    for op, place in zip((free, given, full, taken), (giver, giver, taker, taker)):
        set_place(op, place)


def pass_tokens(kernel: Op) -> None:
    flags = couriered(kernel)
    stores = any(map(is_bulk_store, walk(kernel, "tile.copy")))
    names = dict.fromkeys(op.name for op in flags)
    rings = {name: new_pipeline(kernel, "ring", _RINGS[name], 1, [], []) for name in names}
    for op in flags:
        with after(op) if op.name == "tile.wait" else ir.InsertionPoint(op), op.location:
            if op.name == "tile.wait":
                _hand_over(rings[op.name], Place(COURIER), Place())
            else:
                if stores:
                    tile.CopyWaitOp(0, [], bulk=True)
                _hand_over(rings[op.name], Place(), Place(COURIER))


def _first_loop(commits: list[Op]) -> Op | None:
    """The one pipelined loop, if every tile runs it ahead of its signals."""
    tiles = enclosing(commits[0], "tile.work_loop")
    loops = [op for op in walk(tiles, "scf.for", "scf.while") if NUM_STAGES in op.attributes]
    if len(loops) != 1 or (loop := loops[0]).name != "scf.for" or holder_of(loop) != tiles or s.known(loop.step) != 1:
        return None
    return loop if all(loop.is_before_in_block(statement_in(body_of(tiles), op)) for op in commits) else None


def defer_signals(kernel: Op) -> None:
    """Up to a ring's depth, a tile's trips need nothing of any block's epilogue, unless a producer waits for flags."""
    rings = {op.label.value: op.result for op in walk(kernel, "tile.pipeline") if op.label.value in _RINGS.values()}
    if (ring := rings.get(_RINGS["tile.signal"])) is None or not walk(kernel, "tile.copy_wait"):
        return
    commits, courier = (
        users(ring, "tile.pipeline_commit"),
        enclosing(users(ring, "tile.pipeline_wait")[0], "tile.threads"),
    )
    if not all(is_inside(op, courier) for op in walk(kernel, "tile.wait")) or (loop := _first_loop(commits)) is None:
        return
    filled = [op for op in walk(kernel, "tile.pipeline_wait") if op.pipeline not in rings.values()]
    if not all(is_inside(op, loop) for op in filled):
        return
    depths = [home_of(ring).depth.value // count for ring, count in Counter(op.pipeline for op in filled).items()]
    is_due = control.allocate(kernel, "signal due", BufferType((1,), "i1", "local"))
    waits = users(rings[_RINGS["tile.wait"]], "tile.pipeline_wait") if len(rings) > 1 else []
    later = [op for op in (*waits, *commits) if any(may_come_before(commit, op) for commit in commits)]

    # Another warpgroup may need further trips before it passes its turn on.
    later += walk(loop, "tile.pipeline_acquire")

    def settle(condition: s.Int = 1) -> None:
        with control.when(s.all_of([control.load(is_due, [0]), condition])):
            tile.CopyWaitOp(0, [], bulk=True)
            tile.PipelineCommitOp(ring, slot=tile.pipeline_acquire(parse_type("i32"), ring))
            control.store(s.constant(0, "i1"), is_due, [0])

    with commits[0].location:
        with ir.InsertionPoint(tiles := holder_of(loop)):
            control.store(s.constant(0, "i1"), is_due, [0])
        with at_start(loop.body):
            settle(s.compare("eq", loop.induction_variable, s.add(s.known(loop.lowerBound), min(depths, default=0))))
        for place in (after(loop), after(tiles), *map(ir.InsertionPoint, later)):
            with place:
                settle()
        for commit in commits:
            acquire, beside = home_of(commit.slot), statements(commit.operation.block)
            with ir.InsertionPoint(commit):
                control.store(s.constant(1, "i1"), is_due, [0])
            landing = beside[beside.index(acquire) - 1]
            for op in (commit, acquire, *[landing] * (landing.name == "tile.copy_wait")):
                op.erase()
