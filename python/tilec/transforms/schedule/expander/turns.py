"""Makes the warpgroups of a loop take turns at the matrix unit, so that one's gemms hide another's other work.

    for { gemm; gemm; work }  ->  for { acquire the token; gemm; gemm; commit it to the next; work }

Left alone, they issue their gemms together, and then all do their elementwise work while the unit is idle.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import FLAG_OPS, accesses_in
from tilec.analysis.gemms import is_warpgroup_gemm
from tilec.ir import scalars as s
from tilec.ir.control import NUM_STAGES
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.schedules import place_of
from tilec.ir.structure import Op, after, current_threads, statements, walk
from tilec.ir.types import parse_type
from tilec.target import Target
from tilec.transforms.passes import is_enabled
from tilec.transforms.schedule.occupancy import teams_of
from tilec.transforms.schedule.policies.costs import cycles_of

from .steps import new_pipeline

# As a share of the gemms' cycles. Attention has 0.9 at a head of 128, and gains; at 256 it has 0.6, and loses.
_LEAST_WORK = 0.75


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


def may_take_turns(kernel: Op, target: Target) -> bool:
    """Whether a loop is likely to, once it has its schedule. A barrier after it would bring the warpgroups in step."""
    if not is_enabled(kernel, "ping_pong") or kernel.threads.value < 2 * target.role_size:
        return False
    for loop in (op for op in walk(kernel, "scf.for") if NUM_STAGES in op.attributes):
        gemms = [op for op in walk(loop, "tile.gemm") if is_warpgroup_gemm(op, target)]
        own = [op for op in walk(loop, "tile.parallel", "tile.copy") if not place_of(op).role]
        writes = any(access.writes for op in own for access in accesses_in(op, "shared", "global"))
        if len(gemms) > 1 and not writes and _has_enough_work(loop, target):
            return True
    return False


def take_turns(kernel: Op, target: Target) -> None:
    if not is_enabled(kernel, "ping_pong") or not walk(kernel, "tile.pipeline") or teams_of(kernel) > 1:
        return
    tokens: dict[range, ir.Value] = {}
    for loop in walk(kernel, "scf.for"):
        threads, gemms = current_threads(loop), _issued_together(loop)
        teams = len(threads) // target.role_size
        # What the threads write may need a barrier, for which the holder of the token would wait in vain.
        if not gemms or teams < 2 or any(access.writes for access in accesses_in(loop, "shared", "global")):
            continue
        if not _has_enough_work(loop, target):
            continue

        def team(first: int = threads.start) -> ir.Value:
            return tile.uniform(parse_type("i32"), s.value_of(s.div(s.sub(s.thread_id(), first), target.role_size)))

        with loop.location:
            if threads not in tokens:
                options = {"team": team, "team_threads": target.role_size}
                tokens[threads] = new_pipeline(kernel, "turns", "turns", teams, [], [], **options)
            token = tokens[threads]
            with ir.InsertionPoint(gemms[0]):
                tile.PipelineAcquireOp(parse_type("i32"), token)
            with after(gemms[-1]):
                tile.PipelineCommitOp(token)
