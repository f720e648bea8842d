"""Moves 32-bit registers of matrix instructions in and out of fragments."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, tile
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.types import buffer_type, parse_type, value_name
from tilec.ir.windows import root_of

from .. import ptx


def per_register(bits: int) -> int:
    """How many elements share a register."""
    return max(32 // bits, 1)


def register_type(fragment: ir.Value) -> ir.Type:
    """A register's worth of the fragment's elements."""
    type_ = buffer_type(fragment)
    return parse_type(value_name(type_.element), per_register(type_.bits))


def register_address(fragment: ir.Value, register: s.Int) -> ir.Value:
    return ptx.address(fragment, [s.mul(register, per_register(buffer_type(fragment).bits))])


def load_register(fragment: ir.Value, register: s.Int, type_: ir.Type) -> ir.Value:
    # Loading the elements' own type, and only then casting, lets LLVM keep them packed.
    return as_type(llvm.load(register_type(fragment), register_address(fragment, register)), type_)


def store_register(value: ir.Value, fragment: ir.Value, register: s.Int) -> None:
    llvm.store(as_type(value, register_type(fragment)), register_address(fragment, register))


def slots_of(fragment: ir.Value) -> int:
    return int(get_attr(root_of(fragment), "layout").extent)


def load_slot(fragment: ir.Value, slot: s.Int) -> ir.Value:
    """A slot that is a hole on every thread has no storage, and any value will do for it."""
    type_ = parse_type(value_name(buffer_type(fragment).element))
    return tile.load_slot(type_, fragment, s.value_of(s.minimum(slot, slots_of(fragment) - 1)))


def store_slot(value: ir.Value, fragment: ir.Value, slot: s.Int) -> None:
    with control.when(s.compare("slt", slot, slots_of(fragment))):
        tile.store_slot(value, fragment, s.value_of(slot))


def clear_if(condition: ir.Value | None, fragment: ir.Value) -> None:
    if condition is not None:
        with control.when(s.known(condition)), control.unrolled(slots_of(fragment)) as slot:
            zero = s.constant(0, value_name(buffer_type(fragment).element))
            tile.store_slot(zero, fragment, s.value_of(slot))


def as_type(value: ir.Value, type_: ir.Type) -> ir.Value:
    return value if value.type == type_ else llvm.bitcast(type_, value)
