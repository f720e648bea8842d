"""Casts, and the conversions of 8-bit floats."""

from __future__ import annotations

import functools
from collections.abc import Callable

import ml_dtypes
import numpy as np

from tilec.sim.amdgcn.decoding import Instruction, decodes
from tilec.sim.amdgcn.instructions.floating import narrowing
from tilec.sim.amdgcn.state import GLOBAL_SPACES, Chip
from tilec.sim.amdgcn.types import Type, as_signed, from_bytes, to_bytes, wrapping
from tilec.sim.machine.block import Step
from tilec.sim.machine.formats import integer_to_odd
from tilec.sim.machine.lanes import Array


def byte_float(name: str, chip: Chip) -> type:
    """What an instruction means by "fp8" or "bf8" on this chip."""
    if name == "fp8":
        return ml_dtypes.float8_e4m3fnuz if chip.has_fnuz else ml_dtypes.float8_e4m3fn
    return ml_dtypes.float8_e5m2fnuz if chip.has_fnuz else ml_dtypes.float8_e5m2


@functools.cache
def values_of(dtype: type) -> Array:
    """The value of each code of a float of at most 8 bits."""
    return np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype).astype(np.float64)


def _to_integer(target: Type, is_signed: bool) -> Callable[[Array], Array]:
    """Out of range the result is poison. The hardware saturates, at 32 bits or more."""
    bits, wrap = 64 if target.bits > 32 else 32, wrapping(target)
    limits = np.iinfo(f"{'i' if is_signed else 'u'}{bits // 8}")

    def convert(x: Array) -> Array:
        x = np.nan_to_num(x.astype(np.float64))
        inside = np.clip(x, limits.min, np.nextafter(float(limits.max) + 1, 0)).astype(limits.dtype)
        return wrap(np.where(x >= float(limits.max), limits.dtype.type(limits.max), inside))

    return convert


def _conversion(name: str, source: Type, target: Type) -> Callable[[Array], Array]:
    if name == "bitcast":
        return lambda x: from_bytes(to_bytes(x, source), target)
    if name == "addrspacecast" and not (source.space in GLOBAL_SPACES and target.space in GLOBAL_SPACES):
        raise ValueError("flat addresses of shared or private memory are not modelled")
    if name in ("fptosi", "fptoui"):
        return _to_integer(target, name == "fptosi")
    widen = as_signed(source) if name in ("sext", "sitofp") else lambda x: x
    if not target.is_float:
        wrap = wrapping(target)
        return lambda x: wrap(widen(x))
    dtype, narrow = target.dtype, narrowing(target)
    if name == "fpext" or source.kind == "float" or target.kind == "double":
        return lambda x: widen(x).astype(dtype)
    return narrow if source.is_float else lambda x: narrow(integer_to_odd(widen(x)))


@decodes("trunc", "zext", "sext", "ptrtoint", "inttoptr", "addrspacecast", "bitcast")
@decodes("fpext", "fptrunc", "sitofp", "uitofp", "fptosi", "fptoui")
def cast(instruction: Instruction) -> Step:
    operand = instruction.operand()
    instruction.expect("to")
    return instruction.compute(_conversion(instruction.name, operand.type, instruction.type()), operand)


@decodes(*(f"llvm.amdgcn.cvt.{packed}f32.{name}" for packed in ("", "pk.") for name in ("fp8", "bf8")))
def widen_bytes(instruction: Instruction) -> Step:
    (word, selector), lanes = instruction.arguments, instruction.returns.lanes
    first = instruction.constant(selector) * lanes
    values = values_of(byte_float(instruction.name[-3:], instruction.chip)).astype(np.float32)
    return instruction.compute(lambda x: values[to_bytes(x, word.type)[:, first : first + lanes]], word)


@decodes("llvm.amdgcn.cvt.pk.fp8.f32", "llvm.amdgcn.cvt.pk.bf8.f32")
def narrow_pair(instruction: Instruction) -> Step:
    """What overflows becomes NaN or infinity."""
    *operands, selector = instruction.arguments
    shift, dtype = 16 * instruction.constant(selector), byte_float(instruction.name.split(".")[4], instruction.chip)

    def function(low: Array, high: Array, old: Array) -> Array:
        low, high = (x.astype(dtype).view(np.uint8).astype(np.uint32) for x in (low, high))
        return old & np.uint32(0xFFFF0000 >> shift) | (high << 8 | low) << shift

    return instruction.compute(function, *operands)
