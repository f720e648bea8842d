"""Whether two accesses in the code of single threads can reach one element from different threads."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.ir.scalars import known
from tilec.ir.structure import Op, ancestors, blocks_of, current_threads, definer, statement_in
from tilec.layout.digits import Table

from .effects import ELEMENT_OPS, Access
from .evaluation import over_threads
from .footprint import shared_range
from .uniformity import terminator_of


def terms_of(condition: ir.Value) -> list[ir.Value]:
    """Conditions that all hold just when `condition` does."""
    op = definer(condition)
    if op is not None and op.name == "arith.andi":
        return terms_of(op.lhs) + terms_of(op.rhs)
    if op is not None and op.name == "scf.if":
        # This is how `a and b` is written where `b` may not be evaluated.
        otherwise = known(terminator_of(blocks_of(op)[1]).operands[condition.result_number])
        if isinstance(otherwise, int) and not otherwise:
            return [*terms_of(op.condition), condition]
    return [condition]


def may_reach(op: Op) -> Table:
    """For each thread of the current range, False if conditions on its index keep it from `op`."""
    threads = current_threads(op)
    reaches = np.ones(len(threads), dtype=bool)
    for branch in (ancestor for ancestor in ancestors(op) if ancestor.name == "scf.if"):
        masks = [over_threads(term, threads) for term in terms_of(branch.condition)]
        taken = np.logical_and.reduce([np.ones_like(reaches), *(mask != 0 for mask in masks if mask is not None)])
        if statement_in(branch.regions[0].blocks[0], op) is not None:
            reaches &= taken
        elif all(mask is not None for mask in masks):
            reaches &= ~taken
    return reaches


def may_exchange(first: Access, second: Access) -> bool:
    """Whether two accesses to shared memory, in one thread range, need ordering if different threads make them."""
    a, b, names = shared_range(first.root), shared_range(second.root), {first.op.name, second.op.name}
    if not (first.writes or second.writes) or a.stop <= b.start or b.stop <= a.start:
        return False
    if names in ({"tile.atomic"}, {"tile.async_move"}) and first.root == second.root:
        return False
    threads = current_threads(first.op)
    meet = np.outer(may_reach(first.op), may_reach(second.op))
    np.fill_diagonal(meet, False)
    if first.buffer == second.buffer and names.issubset(ELEMENT_OPS):
        for pair in zip(first.op.indices, second.op.indices):
            left, right = (over_threads(index, threads) for index in pair)
            if left is not None and right is not None:
                meet &= np.equal.outer(left, right)
    return bool(meet.any())
