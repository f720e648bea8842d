"""Gives more stages to a loop whose own threads load its tiles, where the grid leaves shared memory idle.

A few blocks that walk a long sequence have no others to hide behind. Each trip then lasts as long as a load, unless
several are in flight. A producer's rings are deepened later, by `tile-fit-depths`. A loop that only
streams through registers gives its stages up, and is left to `tile-unroll-loops`.
"""

from __future__ import annotations

import math

from tilec.analysis.effects import accesses_in
from tilec.analysis.evaluation import static_range
from tilec.analysis.footprint import bytes_as_asked, run_time_buffers, version_bytes
from tilec.analysis.gemms import is_warpgroup_gemm
from tilec.analysis.live_ranges import is_load, pipelined_loop_round
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.control import NUM_STAGES
from tilec.ir.effects import COLLECTIVE_OPS, EXPLICIT_SYNC_OPS
from tilec.ir.structure import Op, walk
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.movers import can_move
from tilec.transforms.schedule.occupancy import most_blocks, shared_bytes_for_each
from tilec.transforms.schedule.plan import is_explicit
from tilec.transforms.schedule.run_ahead import specialization_refusal

_DEEPEST = 8
# About twice a multiprocessor's share of the bandwidth, times the latency of memory.
_BYTES_IN_FLIGHT = 64 << 10
# For a loop of gemms, whose trips are long enough to hide some of a load.
_TRIPS_FOR_A_STAGE = 8
_FEW_SLOTS = 8


def _may_get_producer(kernel: Op, target: Target) -> bool:
    has_engines = walk(kernel, "tile.copy") or any(is_warpgroup_gemm(op, target) for op in walk(kernel, "tile.gemm"))
    return bool(has_engines) and target.has_bulk_copies and not specialization_refusal(kernel, target)


def _bytes_of_a_stage(loop: Op, target: Target) -> int:
    """0 unless all loads are asynchronous. Any other waits in its trip, however early that is."""
    loads = [op for op in walk(loop, "tile.parallel", "tile.copy") if is_load(op)]
    if not all(pipelined_loop_round(op) == loop and can_move(op, target) for op in loads):
        return 0
    return sum(map(version_bytes, {each.root for op in loads for each in accesses_in(op, "shared") if each.writes}))


def _only_streams(loop: Op) -> bool:
    """Whether a trip is so short that a stage would hide next to nothing. Unrolled, it has many loads in flight."""
    if walk(loop, "scf.for", "scf.while") != [loop] or accesses_in(loop, "shared"):
        return False
    work = walk(loop, *COLLECTIVE_OPS, *EXPLICIT_SYNC_OPS)
    layouts = [get_attr(op, "layout") if op.name == "tile.parallel" else None for op in work]
    return all(layout is not None and layout.extent <= _FEW_SLOTS for layout in layouts)


@kernel_pass("tile-deepen-stages")
def deepen_stages(kernel: Op, target: Target) -> None:
    """Raises the stages of pipelined loops in a small grid, out of idle shared memory."""
    loops = [op for op in walk(kernel, "scf.for") if get_attr(op, NUM_STAGES, 0) > 1 and not walk(op, "tile.placed")]
    if not loops or not is_enabled(kernel, "fitted_rings") or is_explicit(kernel):
        return
    for loop in (loop for loop in loops if _only_streams(loop) and is_enabled(kernel, "unrolling")):
        set_attr(loop, NUM_STAGES, 1)
    if most_blocks(kernel, target) == math.inf or run_time_buffers(kernel) or _may_get_producer(kernel, target):
        return
    # All blocks must still be resident at once.
    blocks = max(int(most_blocks(kernel, target)), get_attr(kernel, "min_blocks_per_sm", 1))
    for loop in loops:
        trips, asked = len(static_range(loop) or ()), get_attr(loop, NUM_STAGES)
        most = trips // _TRIPS_FOR_A_STAGE if walk(loop, "tile.gemm") else trips
        if most > asked and (stage := _bytes_of_a_stage(loop, target)):
            # A quarter stays for what later passes allocate, and for the L1 cache.
            idle = shared_bytes_for_each(blocks, target) * 3 // 4 - sum(bytes_as_asked(kernel).values())
            useful = 1 + math.ceil(_BYTES_IN_FLIGHT / (blocks * stage))
            depth = min(useful, asked + idle // stage, most, _DEEPEST)
            set_attr(loop, NUM_STAGES, max(asked, depth))
