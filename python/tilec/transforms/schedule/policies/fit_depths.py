"""Settles what the roles share: blocks for each multiprocessor, registers, and the depth of the producer's rings.

The register budgets settle how many blocks share a multiprocessor, and the shared memory that those leave free serves
nothing else. A deeper ring hides more of the loads' latency, and lets paired blocks drift further apart.
"""

from __future__ import annotations

from tilec.analysis.effects import accesses_in
from tilec.analysis.evaluation import static_range
from tilec.analysis.footprint import bytes_of
from tilec.analysis.live_ranges import pipelined_loop_round
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import remark
from tilec.ir.schedules import place_of, roles_of, set_roles
from tilec.ir.structure import Op, walk
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on
from tilec.transforms.schedule.occupancy import (
    bytes_for_all_teams,
    most_blocks,
    resident_blocks,
    role_budgets,
    shared_bytes_for_each,
)
from tilec.transforms.schedule.plan import is_explicit

_DEEPEST = 8
# On an H100, GEMMs are up to 4% slower with more than this in a multiprocessor's rings.
_MOST_BYTES_AHEAD = 160 << 10


def _useful_depth(loop: Op | None) -> int:
    if loop is None:
        return 1
    # A trip with several gemms and work between them outlasts a load.
    has_work = any(place_of(op).role is None for op in walk(loop, "tile.parallel"))
    deepest = 2 if has_work and len(walk(loop, "tile.gemm")) > 1 else _DEEPEST
    # A loop gains little from a ring that holds more than half of its trips.
    trips = static_range(loop) if loop.name == "scf.for" else None
    return deepest if trips is None else min(len(trips) // 2, deepest)


def _set_depths(depths: dict[Op, int]) -> None:
    for root, depth in depths.items():
        set_attr(root, "versions", depth)


def _deepen(kernel: Op, blocks: int, target: Target) -> None:
    useful: dict[Op, int] = {}
    in_loops: set[Op] = set()
    for load in (op for op in walk(kernel, "tile.copy", "tile.parallel") if place_of(op).role):
        for root in (access.root for access in accesses_in(load, "shared") if access.writes):
            useful[root] = max(useful.get(root, 1), _useful_depth(loop := pipelined_loop_round(load)))
            in_loops |= {root} if loop else set()
    gemms = [op for op in walk(kernel, "tile.gemm") if pipelined_loop_round(op)]
    for_each_tile = {access.root for op in gemms for access in accesses_in(op, "shared")} - in_loops
    asked = fitting = {root: get_attr(root, "versions", 1) for root in useful}
    for depth in range(2, max(useful.values(), default=0) + 1):
        _set_depths(deeper := {root: max(asked[root], min(depth, useful[root])) for root in useful})
        ahead = blocks * sum(bytes_of(root) for root in useful if useful[root] > 1)
        if bytes_for_all_teams(kernel) > shared_bytes_for_each(blocks, target) or ahead > _MOST_BYTES_AHEAD:
            break
        fitting = deeper
    # What a persistent block loads once for each tile, such as queries, then arrives under the tile before.
    # Beside tensor memory, the roles have no registers to spare for another ring's slot.
    is_persistent = any(get_attr(loop, "policy") != "one" for loop in walk(kernel, "tile.work_loop"))
    if is_persistent and not walk(kernel, "tile.tmem_copy"):
        for root in (root for root in useful if fitting[root] == 1 and root in for_each_tile):
            _set_depths(deeper := fitting | {root: 2})
            fitting = deeper if bytes_for_all_teams(kernel) <= shared_bytes_for_each(blocks, target) else fitting
    _set_depths(fitting)


@kernel_pass("tile-fit-depths")
def fit_depths(kernel: Op, target: Target) -> None:
    """Gives the roles their registers, and the producer's rings more stages out of idle shared memory."""
    roles, asked = roles_of(kernel), get_attr(kernel, "min_blocks_per_sm")
    if len(roles) == 1 or is_explicit(kernel):
        return
    blocks = resident_blocks(kernel, target)
    if asked and blocks < asked:
        remark(kernel, f"the registers allow {blocks} of the {asked} blocks asked for on each multiprocessor")
    if blocks > 1 and not asked:
        rely_on("second_block")
    set_attr(kernel, "min_blocks_per_sm", blocks)
    if (budgets := role_budgets(kernel, blocks, target)) and is_enabled(kernel, "register_budgets"):
        set_roles(kernel, [role._replace(registers=budgets[role is not roles[0]]) for role in roles])
    elif budgets or most_blocks(kernel, target) > 1:
        return
    if is_enabled(kernel, "fitted_rings"):
        _deepen(kernel, blocks, target)
