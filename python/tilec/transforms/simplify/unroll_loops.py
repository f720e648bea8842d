"""Unrolls serial loops that touch memory, so that the loads of many trips are in flight together.

LLVM leaves such a loop rolled, or unrolls it by two, and each trip then waits for memory.
"""

from __future__ import annotations

import math

from tilec.analysis.effects import COLLECTIVE_OPS, EXPLICIT_SYNC_OPS, accesses_in, written_storage
from tilec.analysis.evaluation import static_range
from tilec.analysis.limits import copies_of_body, unrolled_size
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.control import NUM_STAGES, UNROLL
from tilec.ir.structure import Op, ancestors, is_inside, walk
from tilec.ir.types import buffer_type, lanes_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass

_MOST_TRIPS = 32
# A longer pipeline keeps its stages in flight by itself.
_MOST_PIPELINED_TRIPS = 8
_MOST_OPS = 2048
# A wait for shared memory is short, and worth less code.
_MOST_OPS_FOR_SHARED = 512
# The registers that the loads of a long loop may fill: in all its trips, or else in one group of them.
_REGISTERS_FOR_ALL, _REGISTERS_FOR_GROUP = 96, 32


def _registers_loaded(loop: Op) -> int:
    """What one trip loads without having to wait for an earlier trip's stores."""
    written, total = written_storage(loop), 0
    for access in accesses_in(loop, "global", "shared"):
        if access.op.name == "tile.load" and access.storage not in written and "order" not in access.op.attributes:
            words = -(-lanes_of(access.op.result) * buffer_type(access.buffer).bits // 32)
            total += words * math.prod(copies_of_body(op) for op in ancestors(access.op) if is_inside(op, loop))
    return total


def _factor(loop: Op, trips: int) -> int:
    """How many trips become one."""
    most_ops = _MOST_OPS if accesses_in(loop, "global") else _MOST_OPS_FOR_SHARED
    room = most_ops // (math.prod(map(copies_of_body, ancestors(loop))) * unrolled_size(loop))
    if NUM_STAGES in loop.attributes:
        is_plain = all(access.scope != "shared" for access in accesses_in(loop))
        return trips if is_plain and trips <= min(room, _MOST_PIPELINED_TRIPS) else 1
    if trips <= _MOST_TRIPS:
        return trips if trips <= room else 1
    is_innermost = all(get_attr(inner, UNROLL) is True for inner in walk(loop, "scf.for") if inner != loop)
    if not is_innermost or not (registers := _registers_loaded(loop)):
        return 1
    if trips <= min(room, _REGISTERS_FOR_ALL // registers):
        return trips
    most = min(room, _REGISTERS_FOR_GROUP // registers)
    return next((factor for factor in range(most, most // 2, -1) if trips % factor == 0), most)


@kernel_pass("tile-unroll-loops")
def unroll_loops(kernel: Op, target: Target) -> None:
    """Unrolls serial loops that touch memory."""
    for loop in reversed(walk(kernel, "scf.for")) if is_enabled(kernel, "unrolling") else ():
        trips = len(static_range(loop) or ())
        if UNROLL in loop.attributes or trips < 2 or walk(loop, *COLLECTIVE_OPS, *EXPLICIT_SYNC_OPS, "scf.while"):
            continue
        if accesses_in(loop, "global", "shared") and (factor := _factor(loop, trips)) > 1:
            set_attr(loop, UNROLL, True if factor == trips else factor)
