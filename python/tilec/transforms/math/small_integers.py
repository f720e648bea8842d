"""Converts integers of a small range, such as quantized weights, to 16-bit floats two at a time.

A conversion instruction takes one integer, at a quarter of the usual rate. But if the last bit of a float's mantissa
is worth 1, integers can be written straight into it, and one packed subtraction then gives two of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, vector
from tilec.analysis.integers import Integers
from tilec.ir import scalars as s
from tilec.ir.structure import definer
from tilec.ir.types import parse_type

# The float whose mantissa counts in ones, and its bits.
_COUNTING = {"f16": (1024, 0x6400), "bf16": (128, 0x4300)}


class Conversion(NamedTuple):
    """The float `source + shift`, where `source` is at least `low`."""

    source: ir.Value
    signed: bool
    low: int
    shift: int
    element: str


def split_shift(value: ir.Value) -> tuple[ir.Value, int]:
    """Splits off a whole constant, such as a zero point."""
    op = definer(value)
    constant = definer(op.rhs) if op is not None and op.name in ("arith.addf", "arith.subf") else None
    if op is None or constant is None or constant.name != "arith.constant":
        return value, 0
    number = float(constant.attributes["value"].value)
    return (op.lhs, int(number) * (1 if op.name == "arith.addf" else -1)) if number.is_integer() else (value, 0)


def find_conversion(value: ir.Value, integers: Integers) -> Conversion | None:
    """How to get `value` through the mantissa, if every step of that is exact."""
    if (element := str(value.type)) not in _COUNTING:
        return None
    converted, shift = split_shift(value)
    op, base = definer(converted), _COUNTING[element][0]
    if op is None or op.name not in ("arith.sitofp", "arith.uitofp"):
        return None
    source, signed = op.operands[0], op.name == "arith.sitofp"
    low, high, _ = integers.bounds(source)
    if low < 0 and not signed:
        low, high = 0, 2**source.type.width - 1
    low = min(low, 0)
    exact = high - low < base and max(-low, abs(base - low - shift)) <= 2 * base and source.type.width > 1
    return Conversion(source, signed, low, shift, element) if exact else None


def convert_in_pairs(conversion: Conversion, width: int, lane_of: Callable[[ir.Value, int], ir.Value]) -> ir.Value:
    """Builds the vector of `width` results."""
    base, bits = _COUNTING[conversion.element]
    counts = [
        s.sub(s.resize(lane_of(conversion.source, n), 32, conversion.signed), conversion.low) for n in range(width)
    ]
    words = [
        s.value_of(s.bit_or(s.bit_or(low, bits << 16 | bits), s.shift_left(high, 16)))
        for low, high in zip(counts[::2], counts[1::2])
    ]
    type_ = parse_type(conversion.element, width)
    packed = words[0] if width == 2 else vector.from_elements(parse_type("i32", width // 2), words)
    return arith.subf(llvm.bitcast(type_, packed), s.constant(base - conversion.low - conversion.shift, type_))
