"""Turns a condition on the thread's index into a range of threads.

    scf.if %thread >= 64 { tile.copy ... }  ->  tile.threads 64 to 128 { tile.copy ... }

Afterwards every collective op is reached by all the threads of its range.
"""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir.control import new_region, when
from tilec.ir.diagnostics import PassError
from tilec.ir.scalars import all_of
from tilec.ir.structure import Op, blocks_of, current_threads, definer, enclosing, move_into, statements, walk
from tilec.layout.digits import Table
from tilec.target import Target

from .analysis.effects import COLLECTIVE_OPS, EXPLICIT_SYNC_OPS
from .analysis.evaluation import can_apply, over_threads
from .analysis.exchanges import terms_of
from .analysis.uniformity import controls_of
from .passes import kernel_pass

_ONE_RANGE = "the threads that reach a tile operation must form one range of constant size"


def _ranges(mask: Table, threads: range) -> list[range]:
    edges = np.flatnonzero(np.diff(mask.astype(int), prepend=0, append=0)) + threads.start
    return [range(first, end) for first, end in zip(edges[::2].tolist(), edges[1::2].tolist())]


@kernel_pass("tile-narrow-threads")
def narrow_threads(kernel: Op, target: Target) -> None:
    """Turns conditions on the thread's index, round collective ops, into thread ranges."""
    if kernel.threads.value > target.max_threads:
        raise PassError(
            kernel, f"a block has {kernel.threads.value} threads, and {target.name} allows {target.max_threads}"
        )
    # Narrowing an outer branch changes what an inner condition means, and may erase the inner branch.
    while any(_narrow(branch, target) for branch in walk(kernel, "scf.if")):
        pass
    for op in walk(kernel, "scf.if", "scf.for", "scf.while"):
        if walk(op, *COLLECTIVE_OPS):
            _check_convergent(op)


def _narrow(branch: Op, target: Target) -> bool:
    if len(branch.results) or enclosing(branch, "tile.parallel"):
        return False
    collective = bool(walk(branch, *COLLECTIVE_OPS, "tile.threads"))
    if not collective and not walk(branch, *EXPLICIT_SYNC_OPS):
        return False
    threads = current_threads(branch)
    masks = {term: over_threads(term, threads) for term in terms_of(branch.condition)}
    others = [term for term, mask in masks.items() if mask is None]
    if len(others) == len(masks):
        return False
    mask = np.logical_and.reduce([mask != 0 for mask in masks.values() if mask is not None])
    arms = [(block, _ranges(side, threads)) for block, side in zip(blocks_of(branch), (mask, ~mask))]
    arms = [(block, ranges) for block, ranges in arms if statements(block)]
    whole_warps = all(edge % target.warp_size == 0 for _, ranges in arms for r in ranges for edge in (r.start, r.stop))
    has_else = any(statements(block) for block in blocks_of(branch)[1:])
    if others and mask.all():
        return False
    if any(len(ranges) > 1 for _, ranges in arms) or (others and has_else) or not (collective or whole_warps):
        if collective:
            raise PassError(branch, _ONE_RANGE)
        return False
    with ir.InsertionPoint(branch), branch.location:
        for block, ranges in arms:
            for part in ranges:
                with ir.InsertionPoint(new_region(tile.ThreadsOp(part.start, part.stop))), when(all_of(others)):
                    move_into(ir.InsertionPoint.current.block, statements(block))
    branch.erase()
    return True


def _check_convergent(op: Op) -> None:
    """Refuses a branch or loop round a collective op that still depends on the thread's index."""
    threads = current_threads(op)
    seen, stack = set(), controls_of(op)
    while stack:
        value = stack.pop()
        home = definer(value)
        if value not in seen and home is not None and (can_apply(home) or home.name in ("tile.thread_id", "scf.if")):
            seen.add(value)
            if (values := over_threads(value, threads)) is None:
                stack += home.operands
            elif (values != values[0]).any():
                raise PassError(op, _ONE_RANGE)
