"""Moves 32-bit registers of matrix instructions in and out of fragments."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.ir import scalars as s
from tilec.ir.types import buffer_type, parse_type, value_name

from .. import ptx


def register_type(fragment: ir.Value) -> ir.Type:
    """A register's worth of the fragment's elements."""
    type_ = buffer_type(fragment)
    return parse_type(value_name(type_.element), max(32 // type_.bits, 1))


def register_address(fragment: ir.Value, register: s.Int) -> ir.Value:
    return ptx.address(fragment, [s.mul(register, max(32 // buffer_type(fragment).bits, 1))])


def load_register(fragment: ir.Value, register: s.Int, type_: ir.Type) -> ir.Value:
    # Loading the elements' own type, and only then casting, lets LLVM keep them packed.
    return as_type(llvm.load(register_type(fragment), register_address(fragment, register)), type_)


def store_register(value: ir.Value, fragment: ir.Value, register: s.Int) -> None:
    llvm.store(as_type(value, register_type(fragment)), register_address(fragment, register))


def as_type(value: ir.Value, type_: ir.Type) -> ir.Value:
    return value if value.type == type_ else llvm.bitcast(type_, value)
