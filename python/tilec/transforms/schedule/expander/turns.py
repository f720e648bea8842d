"""Makes the warpgroups of a loop take turns at the matrix unit, so that one's gemms hide another's other work.

    for { gemm; gemm; work }  ->  for { acquire the token; gemm; gemm; commit it to the next; work }
    for { gemm };  work       ->  for { if few trips remain: acquire the token;  gemm };  commit it;  work

Left alone, they issue their gemms together, and then all do their elementwise work while the unit is idle.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import FLAG_OPS, accesses_in
from tilec.analysis.gemms import is_warpgroup_gemm
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.control import NUM_STAGES
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.schedules import place_of
from tilec.ir.structure import Op, after, at_start, current_threads, enclosing, home_of, is_inside, statements, walk
from tilec.ir.types import parse_type
from tilec.target import Target
from tilec.transforms.passes import is_enabled
from tilec.transforms.schedule.occupancy import teams_of
from tilec.transforms.schedule.policies.costs import cycles_of

from .steps import new_pipeline

# As a share of the gemms' cycles. Attention has 1.2 at a head of 96, and gains; at 128 it has 0.9, and loses.
_LEAST_WORK = 1
# The cycles by which a warpgroup is to finish ahead of the next.
_HEAD_START = 2048
_STOPPING_OPS = ("tile.barrier", "tile.block_count", "tile.pipeline_acquire", "tile.parallel", *FLAG_OPS, *FOREIGN_OPS)


def _issued_together(loop: Op) -> list[Op]:
    """The gemms of a loop, if it issues all of them before it waits for any, and then has other work."""
    body = statements(loop.body)
    gemms = [op for op in body if op.name == "tile.gemm" and "asynchronous" in op.attributes]
    if len(gemms) < 2 or len(gemms) != len(walk(loop, "tile.gemm")):
        return []
    if walk(loop, "tile.barrier", "tile.block_count", *FLAG_OPS, *FOREIGN_OPS):
        return []
    before, rest = body[: body.index(gemms[-1])], body[body.index(gemms[-1]) :]
    # A release that is held over to the next trip could wait for a turn that never comes.
    waits = [op for op in rest if op.name == "tile.gemm_wait"]
    finishes = bool(waits) and waits[-1].pending.value == 0
    return gemms if finishes and not any(walk(op, "tile.gemm_wait") for op in before) else []


def _has_enough_work(loop: Op, target: Target) -> bool:
    """With little other work the matrix unit is busy anyway, and passing the token only costs."""
    own = [op for op in statements(loop.body) if not place_of(op).role]
    if (engines := target.engines) is None:
        return False
    multiplying = sum(cycles_of(op, engines) for op in own if op.name == "tile.gemm")
    return sum(cycles_of(op, engines) for op in own if op.name != "tile.gemm") >= _LEAST_WORK * multiplying


def _trips_alone(loop: Op, lag: int, target: Target) -> int:
    """How many of its last trips each warpgroup runs by itself, in a loop that only multiplies what a producer loads.

    Those that wait hold the slots of `lag` trips, so the others are all that the first can count on.
    """
    body, engines = statements(loop.body), target.engines
    gemms = [op for op in body if op.name == "tile.gemm" and "asynchronous" in op.attributes]
    waits, rings = walk(loop, "tile.gemm_wait"), [home_of(op.pipeline) for op in walk(loop, "tile.pipeline_wait")]
    if not gemms or not rings or engines is None or s.known(loop.step) != 1 or len(loop.results):
        return 0
    # Only if gemms stay in flight from trip to trip does one warpgroup keep the unit busy.
    if len(gemms) < len(walk(loop, "tile.gemm")) or any(op.pending.value != len(gemms) for op in waits):
        return 0
    if walk(loop, *_STOPPING_OPS) or len(walk(loop, "scf.for", "scf.while")) > 1:
        return 0
    if any(get_attr(ring, "kind") != "ring" for ring in rings):
        return 0
    if any(access.writes or "order" in access.op.attributes for access in accesses_in(loop, "shared", "global")):
        return 0
    trip = sum(cycles_of(gemm, engines) for gemm in gemms) * target.role_size / len(current_threads(loop))
    return min(math.ceil(_HEAD_START / trip), *(ring.depth.value // rings.count(ring) - lag for ring in rings))


def _ends_a_tile(loop: Op) -> bool:
    """Whether no gemm follows at once, which would keep the unit busy anyway."""
    work = walk(enclosing(loop, "tile.work_loop", "tile.threads", "tile.kernel"), "tile.gemm", "tile.parallel")
    last = max(number for number, op in enumerate(work) if is_inside(op, loop))
    is_repeated = (outer := enclosing(loop, "scf.for", "scf.while")) is not None
    return (
        last + 1 < len(work)
        and work[last + 1].name != "tile.gemm"
        and (not is_repeated or is_inside(work[last + 1], outer))
    )


def may_take_turns(kernel: Op, target: Target) -> bool:
    """Whether a loop is likely to, once it has its schedule. A barrier after it would bring the warpgroups in step."""
    if kernel.threads.value < 2 * target.role_size:
        return False
    for loop in (op for op in walk(kernel, "scf.for") if NUM_STAGES in op.attributes):
        gemms = [op for op in walk(loop, "tile.gemm") if is_warpgroup_gemm(op, target)]
        own = [op for op in walk(loop, "tile.parallel", "tile.copy") if not place_of(op).role]
        if gemms and not own and is_enabled(kernel, "staggering"):
            return True
        writes = any(access.writes for op in own for access in accesses_in(op, "shared", "global"))
        if len(gemms) > 1 and not writes and _has_enough_work(loop, target) and is_enabled(kernel, "ping_pong"):
            return True
    return False


def _in_every_trip(loop: Op, target: Target) -> list[Op]:
    """The gemms round which the token is held."""
    gemms = _issued_together(loop) if is_enabled(loop, "ping_pong") else []
    # What the threads write may need a barrier, for which the holder of the token would wait in vain.
    if not gemms or any(access.writes for access in accesses_in(loop, "shared", "global")):
        return []
    return gemms if _has_enough_work(loop, target) else []


def _stagger(loop: Op, trips: int, token: ir.Value) -> None:
    with ir.InsertionPoint(loop):
        first = s.sub(s.known(loop.upperBound), trips)
    with at_start(loop.body), control.when(s.compare("eq", loop.induction_variable, first)):
        tile.PipelineAcquireOp(parse_type("i32"), token)
    with after(loop):
        start, stop = s.known(loop.lowerBound), s.known(loop.upperBound)
        with control.when(s.all_of([s.compare("sge", first, start), s.compare("slt", first, stop)])):
            tile.PipelineCommitOp(token)


def take_turns(kernel: Op, lag: int, target: Target) -> None:
    """`lag` is the most stages over which the steps of a loop's pipelines are spread."""
    if not walk(kernel, "tile.pipeline") or teams_of(kernel) > 1:
        return
    tokens: dict[range, ir.Value] = {}
    for loop in walk(kernel, "scf.for"):
        threads = current_threads(loop)
        if (teams := len(threads) // target.role_size) < 2:
            continue
        gemms = _in_every_trip(loop, target)
        trips = _trips_alone(loop, lag, target) if not gemms and is_enabled(loop, "staggering") else 0
        if not gemms and not (trips > 0 and _ends_a_tile(loop)):
            continue

        def team(first: int = threads.start) -> ir.Value:
            return tile.uniform(parse_type("i32"), s.value_of(s.div(s.sub(s.thread_id(), first), target.role_size)))

        with loop.location:
            if threads not in tokens:
                options = {"team": team, "team_threads": target.role_size}
                tokens[threads] = new_pipeline(kernel, "turns", "turns", teams, [], [], **options)
            if not gemms:
                _stagger(loop, trips, tokens[threads])
                continue
            with ir.InsertionPoint(gemms[0]):
                tile.PipelineAcquireOp(parse_type("i32"), tokens[threads])
            with after(gemms[-1]):
                tile.PipelineCommitOp(tokens[threads])
