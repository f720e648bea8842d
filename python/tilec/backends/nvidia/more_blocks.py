"""Says when a few registers fewer would let a multiprocessor hold more blocks.

Told that one block will do, ptxas takes the registers that it likes, and often ends just past a step of occupancy.
"""

from __future__ import annotations

import math
import re

from tilec.plan import LaunchPlan

from .peepholes import entry_of
from .ptx import WARP
from .target import NvidiaTarget

# Each quarter of a multiprocessor has its own registers, which a warp gets in eights for each thread.
_QUARTERS, _REGISTERS_OF_QUARTER, _STEP = 4, 16384, 8
# These hold 64 warps and 32 blocks. On smaller chips a kernel is seldom short of registers before it is of warps.
_LARGE_CHIPS, _MOST_WARPS, _MOST_BLOCKS = (70, 80, 90, 100, 103), 64, 32
# More than so many warps hide latency already.
_ENOUGH_WARPS = 32
# A tighter limit costs more loads in flight than the further blocks bring.
_LEAST_SHARE = 0.75
_BARRIER = re.compile(r"\bbar(?:rier)?\.(?:cta\.)?sync")


def _blocks_with(registers: int, warps: int) -> int:
    return _REGISTERS_OF_QUARTER // (WARP * max(-(-registers // _STEP), 1) * _STEP) * _QUARTERS // warps


def block_counts(ptx: str, launch: LaunchPlan, registers: int, target: NvidiaTarget) -> list[int]:
    """The counts of blocks that would spare a wave, largest first. None if the kernel has settled its own."""
    if target.capability not in _LARGE_CHIPS:
        return []
    entry, warps = entry_of(ptx, launch.entry), -(-launch.threads // WARP)
    extents, now = [extent for extent in launch.grid if isinstance(extent, int)], _blocks_with(registers, warps)
    if entry["blocks"] != "1" or "setmaxnreg" in entry["body"] or now * warps > _ENOUGH_WARPS:
        return []
    # A grid of run-time size may be small. That risk pays only where blocks hide each other's barriers.
    is_static = len(extents) == len(launch.grid)
    if launch.run_time_ranges or not (is_static or _BARRIER.search(entry["body"])):
        return []
    reserved = target.reserved_shared_bytes
    wanted = -(-math.prod(extents) // target.multiprocessors) if is_static else _MOST_BLOCKS**2
    with_room = (target.shared_capacity + reserved) // max(launch.shared_bytes + reserved, 1)
    most = min(_MOST_BLOCKS, _MOST_WARPS // warps, with_room, wanted)
    limits = range((registers - 1) // _STEP * _STEP, math.ceil(_LEAST_SHARE * registers) - 1, -_STEP)
    counts = sorted({min(_blocks_with(limit, warps), most) for limit in limits if limit}, reverse=True)
    counts = [count for count in counts if count > now > 0 and -(-wanted // count) < -(-wanted // now)]
    return counts[:1] + counts[1:][-1:]


def asking_for(ptx: str, counts: dict[str, int]) -> str:
    for name, count in counts.items():
        start, end = entry_of(ptx, name).span("blocks")
        ptx = f"{ptx[:start]}{count}{ptx[end:]}"
    return ptx
