"""Gives the producer's rings more stages, out of shared memory that would lie idle.

The roles' register budgets settle how many blocks share a multiprocessor, so what those leave free serves nothing
else. A deeper ring hides more of the loads' latency, and lets paired blocks drift further apart.
"""

from __future__ import annotations

from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.structure import Op
from tilec.target import Target

from .analysis.channels import Episode
from .analysis.evaluation import static_range
from .analysis.footprint import bytes_without_reuse
from .analysis.occupancy import resident_blocks, role_budgets, shared_bytes_for_each
from .analysis.producers import filled_by, producer_fills
from .passes import is_enabled, kernel_pass

_DEEPEST = 8


def _useful_depth(loop: Op | None) -> int:
    """A loop gains little from a ring that holds more than half of its trips."""
    if loop is None:
        return 1
    trips = static_range(loop) if loop.name == "scf.for" else None
    return _DEEPEST if trips is None else min(len(trips) // 2, _DEEPEST)


@kernel_pass("tile-deepen-rings")
def deepen_rings(kernel: Op, target: Target) -> None:
    """Gives the producer's rings more stages, out of idle shared memory."""
    fills = {fill: filled_by(fill) for fill in producer_fills(kernel)}
    if not fills or not is_enabled(kernel, "deep_rings") or not is_enabled(kernel, "register_budgets"):
        return
    blocks = resident_blocks(kernel, kernel.threads.value, target)
    if role_budgets(kernel, kernel.threads.value, blocks, target) is None:
        return
    useful = dict.fromkeys(fills.values(), 1)
    for fill, root in fills.items():
        useful[root] = max(useful[root], _useful_depth(Episode(root, fill).loop))
    for depth in range(2, _DEEPEST + 1):
        shallow = {root: now for root in useful if (now := get_attr(root, "versions")) < depth <= useful[root]}
        for root in shallow:
            set_attr(root, "versions", depth)
        if shallow and bytes_without_reuse(kernel) > shared_bytes_for_each(blocks, target):
            for root, before in shallow.items():
                set_attr(root, "versions", before)
            break
    for fill, root in fills.items():
        set_attr(fill, "stages", get_attr(root, "versions"))
