"""Turns the atomics that the chip has no instruction for into compare-and-swap loops.

LLVM would do the same, but starts its loop with a plain load, which races with the other threads' swaps. It also drops
the scope of an instruction, so those of the system's scope are written out here.
"""

from __future__ import annotations

from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, scf
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, kernel_of, replace, walk
from tilec.ir.types import buffer_type, is_float, is_narrow_float, is_signed, lanes_of
from tilec.target import Target
from tilec.transforms.builders.memory_order import fenced, reach_in, reach_of, relaxed
from tilec.transforms.passes import kernel_pass

from .. import ptx

_CONSTRAINTS = {16: "h", 32: "r", 64: "l"}


def _needs_loop(op: Op, target: Target) -> bool:
    type_, combiner = buffer_type(op.buffer), get_attr(op, "combiner")
    if type_.bits not in _CONSTRAINTS or is_narrow_float(type_.element) or lanes_of(op.value) > 1:
        return False
    if combiner == "add" and is_float(type_.element):
        return type_.element == "bf16" and target.capability < 90
    return type_.bits == 16 or (is_float(type_.element) and combiner in ("max", "min"))


@kernel_pass("tile-nvvm-atomics")
def lower_atomics(kernel: Op, target: Target) -> None:
    """Turns atomics with no instruction into compare-and-swap loops."""
    reach = reach_in(kernel)
    for op in walk(kernel, "tile.atomic"):
        type_ = buffer_type(op.buffer)
        if op.expected is not None:
            _rebuild(op, _swap)
        elif _needs_loop(op, target):
            _rebuild(op, _swap_loop)
        elif reach_of(op, reach) == "system" and type_.bits in _CONSTRAINTS and lanes_of(op.value) == 1:
            _rebuild(op, _across_devices)


def _rebuild(op: Op, build: Callable[[Op], ir.Value]) -> None:
    with ir.InsertionPoint(op), op.location:
        replace(op, [control.either(op.mask, lambda: build(op), lambda: s.constant(0, op.result.type), op.result.type)])


def _across_devices(op: Op) -> ir.Value:
    type_, order, combiner = buffer_type(op.buffer), get_attr(op, "order"), get_attr(op, "combiner")
    if combiner not in ("add", "max", "min"):
        operation = f"{combiner.replace('exchange', 'exch')}.b{type_.bits}"
    elif is_float(type_.element):
        operation = f"{combiner}{'.noftz' * (type_.bits == 16)}.{type_.element}"
    else:
        operation = f"{combiner}.{'s' if combiner != 'add' and is_signed(type_.element) else 'u'}{type_.bits}"
    bits, constraints = ir.IntegerType.get_signless(type_.bits), "={0},l,{0},~{{memory}}"
    operands = [ptx.address(op.buffer, op.indices), arith.bitcast(bits, op.value)]
    fenced(order, "system", before=True)
    text = f"atom.relaxed.sys.global.{operation} $0, [$1], $2;"
    old = ptx.inline(text, constraints.format(_CONSTRAINTS[type_.bits]), operands, bits)
    fenced(order, "system", before=False)
    return arith.bitcast(op.value.type, old)


def _attempt(op: Op, reach: str, address: ir.Value, expected: ir.Value, new: ir.Value) -> ir.Value:
    """One compare-and-swap, of integers."""
    type_ = buffer_type(op.buffer)
    text = f"atom.relaxed.{ptx.SCOPES[reach]}.{type_.scope}.cas.b{type_.bits} $0, [$1], $2, $3;"
    pointer = "l" if type_.scope == "global" else "r"
    constraints = "={0},{1},{0},{0},~{{memory}}".format(_CONSTRAINTS[type_.bits], pointer)
    return ptx.inline(text, constraints, [address, expected, new], new.type)


def _swap(op: Op) -> ir.Value:
    order, reach = get_attr(op, "order"), reach_of(op, reach_in(kernel_of(op)))
    bits = ir.IntegerType.get_signless(buffer_type(op.buffer).bits)
    expected, new = (arith.bitcast(bits, each) for each in (op.expected, op.value))
    fenced(order, reach, before=True)
    seen = _attempt(op, reach, ptx.address(op.buffer, op.indices), expected, new)
    fenced(order, reach, before=False)
    return arith.bitcast(op.value.type, seen)


def _swap_loop(op: Op) -> ir.Value:
    type_, order = buffer_type(op.buffer), get_attr(op, "order")
    bits, address = ir.IntegerType.get_signless(type_.bits), ptx.address(op.buffer, op.indices)
    reach = reach_of(op, reach_in(kernel_of(op)))
    fenced(order, reach, before=True)
    loop = scf.WhileOp([bits], [llvm.load(bits, address, alignment=type_.bits // 8, **relaxed(reach))])
    attempt, retry = loop.before.blocks.append(bits), loop.after.blocks.append(bits)
    with ir.InsertionPoint(attempt):
        (expected,) = attempt.arguments
        new = s.combine(get_attr(op, "combiner"), type_.element, arith.bitcast(op.value.type, expected), op.value)
        seen = _attempt(op, reach, address, expected, arith.bitcast(bits, new))
        scf.ConditionOp(s.compare("ne", seen, expected), [seen])
    scf.YieldOp(list(retry.arguments), ip=ir.InsertionPoint(retry))
    fenced(order, reach, before=False)
    return arith.bitcast(op.value.type, loop.results[0])
