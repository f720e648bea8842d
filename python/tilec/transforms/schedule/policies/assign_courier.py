"""Gives the waits for flags, and the signals, of a persistent block's tiles to a warp that the producer leaves idle.

A poll is a round trip to memory, and a signal a fence for the whole device or system. The program's threads would make
both between one tile's gemms and the next's. The courier polls under the gemms, and signals under the next tile's.
"""

from __future__ import annotations

from tilec.analysis.effects import FLAG_OPS, accesses_in, storage_of
from tilec.analysis.live_ranges import pipelined_loop_round
from tilec.analysis.regions import may_come_before
from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import remark
from tilec.ir.schedules import COURIER, Place, Role, roles_of, set_place, set_roles
from tilec.ir.structure import Op, walk
from tilec.ir.windows import root_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.graph import Declined, Graph, describe
from tilec.transforms.schedule.occupancy import added_threads, teams_of
from tilec.transforms.schedule.plan import is_explicit
from tilec.transforms.schedule.slices import Slices


def _check(flags: list[Op], graph: Graph) -> None:
    """The courier makes its waits early and its signals late, so nothing but those may tell when."""
    ordering = [op for op in (*graph.acquires, *graph.releases, *graph.signals) if op.name != "tile.await_previous"]
    for op in ordering:
        if op not in graph.repeatable_waits and (op.name != "tile.signal" or op not in flags):
            raise Declined(f"{describe(op)} orders memory too")
    raised = {storage_of(root_of(op.flags)) for op in flags if op.name == "tile.signal"}
    for access in accesses_in(graph.kernel, "global"):
        if access.storage in raised and access.op.name not in FLAG_OPS:
            raise Declined(f"{describe(access.op)} touches '{access.root.label.value}'")
    slices = Slices(graph.kernel)
    for read in slices.reads_in(slices.needed_by(flags).difference(flags)):
        if read.storage in graph.written:
            raise Declined(f"they depend on '{read.root.label.value}', which the kernel writes")


@kernel_pass("tile-assign-courier")
def assign_courier(kernel: Op, target: Target) -> None:
    """Gives an idle warp the waits and signals that follow a tile's gemms."""
    gemms, roles, courier = walk(kernel, "tile.gemm"), roles_of(kernel), Role(COURIER, 1)
    flags = [op for op in walk(kernel, *FLAG_OPS) if not pipelined_loop_round(op)]
    flags = [op for op in flags if any(may_come_before(gemm, op) for gemm in gemms)]
    is_persistent = any(get_attr(loop, "policy") != "one" for loop in walk(kernel, "tile.work_loop"))
    if not flags or not is_persistent or teams_of(kernel) > 1 or is_explicit(kernel):
        return
    if added_threads([*roles, courier], target) > added_threads(roles, target) or not is_enabled(kernel, "courier"):
        return
    try:
        _check(flags, Graph(kernel))
    except Declined as reason:
        remark(flags[0], f"no warp of its own sees to the flags: {reason}")
        return
    set_roles(kernel, [*roles, courier])
    for op in flags:
        set_place(op, Place(COURIER))
