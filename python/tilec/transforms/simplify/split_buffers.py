"""Gives unrelated uses of one buffer their own buffers.

A shared buffer that first holds loaded tiles, and later a result, becomes two, so that the loads can run ahead.
Allocation may still put both in the same bytes. So does one that a loop loads for two gemms, as keys and then values,
if there is room. A fragment that two thread ranges each fill for themselves becomes two.
"""

from __future__ import annotations

from collections.abc import Hashable

from tilec._mlir import ir
from tilec.analysis.effects import accesses_in, by_root
from tilec.analysis.footprint import bytes_as_asked
from tilec.analysis.live_ranges import LiveRange, live_ranges
from tilec.ir.annotations import ESCAPES
from tilec.ir.structure import Op, after, current_threads, walk
from tilec.ir.windows import root_of
from tilec.target import Target
from tilec.transforms.builders.redirect import redirect
from tilec.transforms.passes import kernel_pass


def _accumulators(live: LiveRange) -> frozenset[Op]:
    """Those of the gemms for which a pipelined loop loads a value."""
    uses = live.using if live.loads and live.depth > 1 else []
    return frozenset(root_of(each.op.c) for each in uses if each.op.name == "tile.gemm")


def _has_room_for_each_gemm(lives: list[LiveRange], kernel: Op, target: Target) -> bool:
    """Whether one loop loads the buffer for several accumulators, and each can have a ring of its own."""
    kinds = {(live.loop, found) for live in lives if (found := _accumulators(live))}
    if len(kinds) == len({loop for loop, _ in kinds}) or walk(kernel, "tile.placed"):
        return False
    asked, added = bytes_as_asked(kernel), len(set(map(_accumulators, lives))) - 1
    # Each buffer may be padded to where a swizzle starts.
    return sum(size + 1024 for size in asked.values()) + added * asked[lives[0].root] <= target.shared_capacity


@kernel_pass("tile-split-buffers")
def split_buffers(kernel: Op, target: Target) -> None:
    """Gives unrelated uses of one buffer their own buffers."""
    for root, accesses in by_root(accesses_in(kernel, "shared", "fragment")).items():
        shared = accesses[0].scope == "shared"
        ranges = {current_threads(access.op) for access in accesses}
        # Between thread ranges, program order says nothing of what a shared buffer holds.
        if (
            (len(ranges) > 1) == shared
            or "versions" in root.attributes
            or ESCAPES in root.attributes
            or any(access.op.name == "tile.bulk_copy" for access in accesses)
        ):
            continue
        groups: dict[Hashable, list[LiveRange]] = {}
        lives = live_ranges(accesses) or []
        by_gemm = shared and len(lives) > 1 and _has_room_for_each_gemm(lives, kernel, target)
        for live in lives:
            key = (live.loads, by_gemm and _accumulators(live)) if shared else current_threads(live.fills[0])
            groups.setdefault(key, []).append(live)
        for group in list(groups.values())[1:]:
            with after(root):
                twin: ir.Value = root.operation.clone().result
            for live in group:
                for op in (*live.fills, *live.uses):
                    redirect(op, root, twin)
