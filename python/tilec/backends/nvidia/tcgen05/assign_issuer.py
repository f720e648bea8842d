"""Decides who issues the gemms into tensor memory, and how many versions their accumulators get.

Beside a producer, a warp of its own issues them, and runs ahead of the threads as far as the pipelines allow. Otherwise
one of the threads does. An accumulator whose spans all start from zero gets two versions if there is room, so that one
tile's epilogue runs under the next tile's gemms.
"""

from __future__ import annotations

from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import remark
from tilec.ir.schedules import Role
from tilec.ir.structure import Op, ancestors, walk
from tilec.ir.windows import root_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.graph import Declined, Graph
from tilec.transforms.schedule.occupancy import resident_blocks
from tilec.transforms.schedule.plan import MATRIX, Schedule, engine_of, is_explicit
from tilec.transforms.schedule.slices import check_independent

from .placement import COLUMNS, HOME, columns_of

_ISSUER = "issuer"


def _repeats(op: Op) -> bool:
    return any(
        outer.name in ("scf.for", "scf.while") or get_attr(outer, "policy", "one") != "one" for outer in ancestors(op)
    )


def _double_accumulators(schedule: Schedule, target: Target) -> None:
    graph = schedule.graph
    roots = [root for root, accesses in graph.by_root.items() if accesses[0].scope == "tmem"]
    spare = COLUMNS // resident_blocks(graph.kernel, target) - sum(map(columns_of, roots))
    for root in (root for root in roots if HOME in root.attributes and columns_of(root) <= spare):
        ranges = graph.live_ranges(root) or []
        from_zero = all(engine_of(op) == MATRIX for live in ranges for op in live.writers)
        if from_zero and any(_repeats(live.fills[0]) for live in ranges):
            schedule.depths[root] = 2
            spare -= columns_of(root)


@kernel_pass("tile-nvvm-assign-issuer")
def assign_issuer(kernel: Op, target: Target) -> None:
    """Gives the gemms into tensor memory a role of their own, and their accumulators a second version."""
    issued = [op for op in walk(kernel, "tile.gemm", "tile.scale_copy", "tile.discard") if engine_of(op) == MATRIX]
    if not issued or is_explicit(kernel):
        return
    schedule = Schedule.read(graph := Graph(kernel))
    _double_accumulators(schedule, target)
    gemms = [op for op in walk(kernel, "tile.gemm") if graph.by_root[root_of(op.c)][0].scope == "tmem"]
    loaded = {access.root for node in schedule.assigned for access in node.accesses if access.writes}
    # A commit of the program's own covers only what the same thread has issued.
    is_ours = all(HOME in root_of(op.c).attributes for op in gemms)
    if is_ours and is_enabled(kernel, "mma_role") and any(root_of(x) in loaded for op in gemms for x in (op.a, op.b)):
        try:
            check_independent(issued, graph)
            schedule.roles.append(Role(_ISSUER, 1))
            schedule.assigned |= {graph.nodes[op]: _ISSUER for op in issued}
        except Declined as reason:
            remark(gemms[0], f"no warp of its own issues this gemm: {reason}")
    schedule.write()
