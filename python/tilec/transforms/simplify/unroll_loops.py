"""Unrolls serial loops that touch memory, so that the loads of many trips are in flight together.

LLVM leaves such a loop rolled, or unrolls it by two, and each trip then waits for memory. Where few threads hide that
wait, or the length is not known, the loop runs in groups of trips that start with their loads.
"""

from __future__ import annotations

import math

from tilec.analysis.effects import COLLECTIVE_OPS, EXPLICIT_SYNC_OPS, accesses_in, written_storage
from tilec.analysis.evaluation import static_range
from tilec.analysis.integers import Integers
from tilec.analysis.limits import copies_of_body, unrolled_size
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.control import NUM_STAGES, UNROLL
from tilec.ir.structure import Op, ancestors, is_inside, walk
from tilec.ir.types import buffer_type, lanes_of
from tilec.target import Target
from tilec.transforms.builders.trip_groups import early_loads, run_in_groups
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on
from tilec.transforms.schedule.occupancy import most_blocks

_MOST_TRIPS = 32
# A longer pipeline keeps its stages in flight by itself.
_MOST_PIPELINED_TRIPS = 8
_MOST_OPS = 2048
# A wait for shared memory is short, and worth less code.
_MOST_OPS_FOR_SHARED = 512
# The registers that the loads of a long loop may fill: in all its trips, or else in one group of them.
_REGISTERS_FOR_ALL, _REGISTERS_FOR_GROUP = 96, 32
# For the trips that large groups leave.
_SMALL_GROUP = 4
# On one multiprocessor. Many hide the latency of memory by themselves.
_FEWEST_THREADS, _FEW_THREADS, _MANY_THREADS = 128, 512, 1024


def _registers_loaded(loop: Op) -> int:
    """What one trip loads without having to wait for an earlier trip's stores."""
    written, total = written_storage(loop), 0
    for access in accesses_in(loop, "global", "shared"):
        if access.op.name == "tile.load" and access.storage not in written and "order" not in access.op.attributes:
            words = -(-lanes_of(access.op.result) * buffer_type(access.buffer).bits // 32)
            total += words * math.prod(copies_of_body(op) for op in ancestors(access.op) if is_inside(op, loop))
    return total


def _room(loop: Op) -> int:
    most_ops = _MOST_OPS if accesses_in(loop, "global") else _MOST_OPS_FOR_SHARED
    return most_ops // (math.prod(map(copies_of_body, ancestors(loop))) * unrolled_size(loop))


def _is_innermost(loop: Op) -> bool:
    return all(get_attr(inner, UNROLL) is True for inner in walk(loop, "scf.for") if inner != loop)


def _factor(loop: Op, trips: int, threads: float) -> int:
    """How many trips become one."""
    room, is_plain = _room(loop), not accesses_in(loop, "shared")
    # One stage is no pipeline for a loop that loads only to registers.
    if get_attr(loop, NUM_STAGES, 0) > (1 if is_plain else 0):
        return trips if is_plain and trips <= min(room, _MOST_PIPELINED_TRIPS) else 1
    if trips <= min(room, _MOST_TRIPS):
        return trips
    # With few threads, nothing else runs while each group of trips waits for shared memory.
    if threads <= _FEWEST_THREADS and not is_plain and trips <= min(4 * room, 2 * _MOST_TRIPS):
        return trips
    if trips <= _MOST_TRIPS:
        return 1
    if not _is_innermost(loop) or not (registers := _registers_loaded(loop)):
        return 1
    if trips <= min(room, _REGISTERS_FOR_ALL // registers):
        return trips
    most = min(room, _REGISTERS_FOR_GROUP // registers)
    return next((factor for factor in range(most, most // 2, -1) if trips % factor == 0), most)


def _group_size(loop: Op, threads: float) -> int:
    """For a length that is not known, or for a grid whose few `threads` can each spare many registers."""
    trips, step, is_small = static_range(loop), s.known(loop.step), threads <= _FEW_THREADS
    if not (is_small or (trips is None and not _MANY_THREADS <= threads < math.inf)) or not isinstance(step, int):
        return 1
    if get_attr(loop, NUM_STAGES, 0) > 1 or accesses_in(loop, "shared") or walk(loop, "tile.shuffle"):
        return 1
    if len(loop.results) or not _is_innermost(loop) or not early_loads(loop):
        return 1
    integers, budget = Integers(), _REGISTERS_FOR_GROUP * min(max(_FEW_THREADS / max(threads, 1), 0.5), 2)
    longest = (integers.bounds(loop.upperBound).high - integers.bounds(loop.lowerBound).low) // step
    return int(min(_room(loop), budget // _registers_loaded(loop), _MOST_TRIPS, longest))


@kernel_pass("tile-unroll-loops")
def unroll_loops(kernel: Op, target: Target) -> None:
    """Unrolls serial loops that touch memory."""
    threads = most_blocks(kernel, target) * kernel.threads.value
    for loop in reversed(walk(kernel, "scf.for")) if is_enabled(kernel, "unrolling") else ():
        if UNROLL in loop.attributes or walk(loop, *COLLECTIVE_OPS, *EXPLICIT_SYNC_OPS, "scf.while"):
            continue
        trips = len(static_range(loop) or ())
        if not 0 < trips <= _MOST_TRIPS and (size := _group_size(loop, threads)) > 1:
            rely_on("unrolling")
            run_in_groups(loop, size)
            if size >= 4 * _SMALL_GROUP and not (trips and trips % size < _SMALL_GROUP):
                run_in_groups(loop, _SMALL_GROUP)
        elif trips > 1 and accesses_in(loop, "global", "shared") and (factor := _factor(loop, trips, threads)) > 1:
            set_attr(loop, UNROLL, True if factor == trips else factor)
