"""Runs a serial loop in unrolled groups of trips, each of which starts with all its loads.

    for k { use(load(k)) }  ->  for g by n { held[0..n] = load(g + 0..n); use(held[0..n]) }  for the rest { ... }

ptxas would move no load across a branch, and a precise division or root has one.
"""

from __future__ import annotations

import math
from contextlib import ExitStack
from itertools import takewhile

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.effects import accesses_in, waits_for_others, written_storage
from tilec.analysis.evaluation import static_range
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.structure import (
    Op,
    ancestors,
    body_of,
    clone,
    home_of,
    kernel_of,
    replace,
    statement_in,
    statements,
)
from tilec.ir.types import BufferType, buffer_type, lanes_of

from .hoisting import hoisted, sources_in


def _nest_of(load: Op, loop: Op) -> list[Op] | None:
    """The branches and loops round `load` in `loop`, outermost first, if they and its address can be built early."""
    nest = list(takewhile(lambda op: op != loop, ancestors(load)))[::-1]
    loops = [op for op in nest if op.name != "scf.if"]
    if any(op.name != "scf.for" or not static_range(op) for op in loops) or buffer_type(load.buffer).bits < 8:
        return None
    sources = sources_in([*load.operands, *(op.condition for op in nest if op.name == "scf.if")], loop)
    return nest if sources is not None and sources <= {op.induction_variable for op in (loop, *loops)} else None


def early_loads(loop: Op) -> list[Op]:
    """The loads of tensors that can be made any number of trips ahead."""
    if waits_for_others(loop):
        return []
    written, reads = written_storage(loop), accesses_in(loop, "global")
    loads = (each.op for each in reads if each.op.name == "tile.load" and each.storage not in written)
    return [op for op in loads if "order" not in op.attributes and _nest_of(op, loop) is not None]


def _load_ahead(load: Op, group: Op) -> None:
    nest, lanes = [group, *(_nest_of(load, group) or ())], lanes_of(load.result)
    trips = {op: static_range(op) or range(0) for op in nest if op.name == "scf.for"}
    counts = [len(each) for each in trips.values()]
    type_ = BufferType((math.prod(counts) * lanes,), buffer_type(load.buffer).element, "local")
    held = control.allocate(kernel_of(group), "loaded ahead", type_)

    def place(indices: dict[ir.Value, ir.Value]) -> list[s.Int]:
        given = ((s.resize(indices[op.induction_variable], 32), each) for op, each in trips.items())
        return [
            s.mul(s.linearize([s.div(s.sub(index, each.start), each.step) for index, each in given], counts), lanes)
        ]

    with ir.InsertionPoint(group), load.location, ExitStack() as nesting:
        mapping: dict[ir.Value, ir.Value] = {}
        # A condition that is the same in all trips is tested once.
        for op in sorted(nest, key=lambda op: op in trips or bool(sources_in([op.condition], group))):
            if op in trips:
                start, stop, step = (hoisted(bound, group, {}) for bound in (op.lowerBound, op.upperBound, op.step))
                mapping[op.induction_variable] = nesting.enter_context(control.loop(start, stop, step, unroll=True))
            else:
                holds = hoisted(op.condition, group, mapping)
                nesting.enter_context(control.when(holds if statement_in(body_of(op), load) else s.xor(holds, 1)))
        twin = clone(load, {operand: hoisted(operand, group, mapping) for operand in load.operands})
        control.store(twin.result, held, place(mapping))
    with ir.InsertionPoint(load), load.location:
        replace(
            load, [control.load(held, place({op.induction_variable: op.induction_variable for op in trips}), lanes)]
        )


def run_in_groups(loop: Op, size: int) -> None:
    """The loop itself stays for the trips that are left. LLVM's own remainder would be barred from unrolling."""
    start, type_ = loop.lowerBound, loop.lowerBound.type
    with ir.InsertionPoint(loop), loop.location:
        # Without a sign, no distance between two bounds overflows.
        span = arith.subi(arith.maxsi(loop.upperBound, start), start)
        stride = s.constant(s.known(loop.step) * size, type_)
        middle = arith.addi(start, arith.subi(span, arith.remui(span, stride)))
        with control.loop(start, middle, stride, unroll=1) as first, control.loop(0, size, unroll=True) as number:
            index = s.value_of(s.add(first, s.mul(s.resize(number, type_.width), loop.step)), type_)
            mapping = {loop.induction_variable: index}
            for op in statements(loop.body):
                clone(op, mapping)
    loop.operands[0] = middle
    for load in early_loads(group := home_of(number)):
        _load_ahead(load, group)
