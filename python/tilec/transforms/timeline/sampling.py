"""Gives a loop a second copy without probes, which runs all but a sample of its trips.

    for trip { body }  ->  for each period { for its first trips { body }; for the others { copy of body } }

Probes cost tens of cycles each, and the assembler moves nothing across them. The copy has the ordinary binary's code.
Where the periods start depends on the tile alone, so that all roles time the same trips, and all trips equally often.
"""

from __future__ import annotations

from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.evaluation import static_range
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, after, ancestors, at_start, blocks_of, clone, kernel_of
from tilec.ir.types import BufferType

# The trips that are timed in a row.
WINDOW = 8
# 2^32 over the golden ratio, whose multiples spread most evenly.
_GOLDEN = 0x9E3779B9 - (1 << 32)


class Split(NamedTuple):
    """`periods` stands where the loop stood, and holds it and its `copy`. That runs only if it has trips."""

    periods: Op
    copy: Op


def can_sample(op: Op) -> bool:
    if op.name != "scf.for" or len(op.results) or str(op.step.type) != "i32" or get_attr(op, control.UNROLL) is True:
        return False
    return (trips := static_range(op)) is None or len(trips) >= WINDOW


def _trips_so_far(loop: Op) -> ir.Value:
    count = control.allocate(kernel_of(loop), "tiles", BufferType((1,), "i32", "local"))
    with after(count.owner):
        control.store(s.constant(-1), count, [0])
    with at_start(blocks_of(loop)[-1]):
        control.store(s.value_of(s.add(control.load(count, [0]), 1)), count, [0])
    return control.load(count, [0])


def _key(loop: Op, block: s.Int) -> s.Int:
    """Threads that run a loop together must split it alike, so this takes nothing that could differ among them."""
    # The blocks of a cluster wait for each other's probes.
    cluster = get_attr(kernel_of(loop), "cluster", (1,))[0]
    key = s.div(block, cluster)
    for outer in reversed(list(ancestors(loop))):
        if control.PERSISTENT in outer.attributes:
            is_counted = outer.name == "scf.for"
            key = s.div(outer.induction_variable, cluster) if is_counted else s.add(key, _trips_so_far(outer))
        elif outer.name == "scf.for" and static_range(outer) is not None:
            key = s.add(key, s.resize(outer.induction_variable, 32))
    return key


def split(loop: Op, block: s.Int, period: ir.Value) -> Split:
    """Builds at the insertion point. `period` is a power of two from `WINDOW` up, and `block` the block's number."""
    start, stop, step = map(s.known, (loop.lowerBound, loop.upperBound, loop.step))
    last = s.div(s.sub(s.sub(stop, start), 1), step)
    trips = s.select(s.compare("slt", start, stop), s.add(last, 1), 0)
    phase = s.shift_right(s.mul(s.shift_right(s.mul(s.value_of(_key(loop, block)), _GOLDEN), 16), period), 16)
    with control.loop(s.sub(0, phase), trips, period, unroll=1) as first:
        edges = (s.minimum(s.maximum(s.add(first, each), 0), trips) for each in (0, WINDOW, period))
        begin, middle, end = (s.value_of(s.add(start, s.mul(each, step))) for each in edges)
        branch = scf.IfOp(s.compare("slt", middle, end))
    loop.move_before(branch)
    with ir.InsertionPoint(branch.then_block):
        copy = clone(loop, {})
        scf.YieldOp([])
    loop.operands[0], loop.operands[1], copy.operands[0], copy.operands[1] = begin, middle, middle, end
    return Split(first.owner.owner, copy)
