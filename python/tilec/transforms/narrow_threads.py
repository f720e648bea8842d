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
from tilec.ir.structure import Op, blocks_of, current_threads, definer, enclosing, statements, walk
from tilec.layout.digits import Table
from tilec.target import Target

from .analysis.effects import COLLECTIVE_OPS, EXPLICIT_SYNC_OPS
from .analysis.evaluation import over_threads
from .passes import kernel_pass


def _terms(condition: ir.Value) -> list[ir.Value]:
    op = definer(condition)
    return _terms(op.lhs) + _terms(op.rhs) if op is not None and op.name == "arith.andi" else [condition]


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


def _narrow(branch: Op, target: Target) -> bool:
    if len(branch.results) or enclosing(branch, "tile.parallel"):
        return False
    collective = bool(walk(branch, *COLLECTIVE_OPS, "tile.threads"))
    if not collective and not walk(branch, *EXPLICIT_SYNC_OPS):
        return False
    threads = current_threads(branch)
    masks = {term: over_threads(term, threads) for term in _terms(branch.condition)}
    others = [term for term, mask in masks.items() if mask is None]
    if len(others) == len(masks):
        return False
    mask = np.logical_and.reduce([mask for mask in masks.values() if mask is not None])
    arms = [(block, _ranges(side, threads)) for block, side in zip(blocks_of(branch), (mask, ~mask))]
    arms = [(block, ranges) for block, ranges in arms if statements(block)]
    whole_warps = all(edge % target.warp_size == 0 for _, ranges in arms for r in ranges for edge in (r.start, r.stop))
    if others and mask.all():
        return False
    if any(len(ranges) > 1 for _, ranges in arms) or (others and len(arms) != 1) or not (collective or whole_warps):
        if collective:
            raise PassError(branch, "the threads that reach a tile operation must form one range of constant size")
        return False
    with ir.InsertionPoint(branch), branch.location, when(all_of(others)):
        for block, ranges in arms:
            for part in ranges:
                body = new_region(tile.ThreadsOp(part.start, part.stop))
                for op in statements(block):
                    body.append(op)
    branch.erase()
    return True
