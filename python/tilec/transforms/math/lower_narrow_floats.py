"""Lowers `tile.encode` and `tile.decode` to integer arithmetic, on scalars and on vectors alike.

A backend lowers the formats that its chip converts itself before this pass runs. The two give the same bits.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.ir import scalars as s
from tilec.ir.structure import Op, replace, users, walk
from tilec.ir.types import lanes_of, parse_type, scalar_name
from tilec.target import Target
from tilec.transforms.passes import flushes_subnormals, kernel_pass


class Format(NamedTuple):
    """A sign bit, then `exponent` and `mantissa` bits. `largest` and `nan` are what overflow and NaN are encoded as."""

    exponent: int
    mantissa: int
    bias: int
    largest: int
    nan: int

    @property
    def sign(self) -> int:
        return 1 << self.exponent + self.mantissa


_NARROW = {
    "f8E4M3FN": Format(4, 3, 7, 0x7E, 0x7F),
    "f8E5M2": Format(5, 2, 15, 0x7B, 0x7F),
    # These two have one zero, and NaN in the place of the other.
    "f8E4M3FNUZ": Format(4, 3, 8, 0x7F, 0x80),
    "f8E5M2FNUZ": Format(5, 2, 16, 0x7F, 0x80),
    "f4E2M1FN": Format(2, 1, 1, 0x7, 0x7),
}
_WIDE = {
    "f32": Format(8, 23, 127, 0x7F7FFFFF, 0x7FFFFFFF),
    "f16": Format(5, 10, 15, 0x7BFF, 0x7FFF),
    "bf16": Format(8, 7, 127, 0x7F7F, 0x7FFF),
}
_F32 = _WIDE["f32"]
# This format is an exponent alone. Its lowest value, 2^-127, is subnormal in float32.
_POWERS_OF_TWO, _LOWEST_POWER = "f8E8M0FNU", 0x00400000


@kernel_pass("tile-lower-narrow-floats")
def lower_narrow_floats(kernel: Op, target: Target) -> None:
    """Lowers conversions of floats of 8 bits or fewer to integer arithmetic."""
    flushes = flushes_subnormals(kernel)
    for op in walk(kernel, "tile.encode", "tile.decode"):
        name = str(op.format.value)
        with ir.InsertionPoint(op), op.location:
            if op.name == "tile.encode":
                bits = _reinterpret(op.value, "i32")
                code = _encode_power(bits) if name == _POWERS_OF_TWO else _encode(bits, _NARROW[name])
                replace(op, [arith.trunci(op.result.type, code)])
            elif name == _POWERS_OF_TWO:
                replace(op, [_decode_power(op.value)])
            else:
                _decode_directly(op, _NARROW[name], flushes)
                replace(op, [_decode(op.value, _NARROW[name], "f32", flushes)])


def _apply(name: str, a: ir.Value, b: ir.Value | float) -> ir.Value:
    return s.create(f"arith.{name}", a.type, a, b if isinstance(b, ir.Value) else s.constant(b, a.type))


def _test(a: ir.Value, predicate: str, b: int) -> ir.Value:
    return arith.cmpi(arith.CmpIPredicate[predicate], a, s.constant(b, a.type))


def _unless(value: ir.Value, condition: ir.Value, exception: int) -> ir.Value:
    return arith.select(condition, s.constant(exception, value.type), value)


def _reinterpret(value: ir.Value, element: str) -> ir.Value:
    return arith.bitcast(parse_type(element, lanes_of(value)), value)


def _encode(bits: ir.Value, narrow: Format) -> ir.Value:
    dropped, rebias = _F32.mantissa - narrow.mantissa, _F32.bias - narrow.bias << _F32.mantissa
    magnitude = _apply("andi", bits, _F32.sign - 1)
    clamped = _apply("minui", magnitude, (narrow.largest << dropped) + rebias)
    # Just under half a unit rounds to nearest, and the lowest bit that is kept breaks a tie.
    is_odd = _apply("andi", _apply("shrui", clamped, dropped), 1)
    normal = _apply("shrui", _apply("addi", _apply("addi", clamped, is_odd), (1 << dropped - 1) - 1 - rebias), dropped)
    # Beside this number, a float32's last bit is worth the smallest subnormal, so the addition does the rounding.
    anchor = 2.0 ** (dropped + 1 - narrow.bias)
    anchored = _reinterpret(_apply("addf", _reinterpret(clamped, "f32"), anchor), "i32")
    subnormal = _apply("subi", anchored, int.from_bytes(struct.pack("<f", anchor), "little"))
    code = arith.select(_test(clamped, "ult", rebias + (1 << _F32.mantissa)), subnormal, normal)
    sign = _apply("andi", _apply("shrui", bits, _F32.sign.bit_length() - narrow.sign.bit_length()), narrow.sign)
    if narrow.nan == narrow.sign:
        sign = _unless(sign, _test(code, "eq", 0), 0)
    return _unless(_apply("ori", code, sign), _test(magnitude, "ugt", _F32.largest + 1), narrow.nan)


def _rebiased(moved: ir.Value, narrow: Format, element: str) -> ir.Value:
    """The bits of a magnitude, with no subnormal number on the way."""
    wide = _WIDE[element]
    normal = _apply("addi", moved, wide.bias - narrow.bias << wide.mantissa)
    subnormal = _apply("subf", _apply("mulf", _reinterpret(normal, element), 2.0), 2.0 ** (1 - narrow.bias))
    return arith.select(_test(moved, "ult", 1 << wide.mantissa), _reinterpret(subnormal, scalar_name(moved)), normal)


def _decode(code: ir.Value, narrow: Format, element: str, flushes: bool) -> ir.Value:
    wide = _WIDE[element]
    width, moved = wide.sign.bit_length(), wide.mantissa - narrow.mantissa
    code = arith.extui(parse_type(f"i{width}", lanes_of(code)), code)
    magnitude = _apply("andi", code, narrow.sign - 1)
    sign = _apply("shli", _apply("andi", code, narrow.sign), width - narrow.sign.bit_length())
    bits = _apply("shli", magnitude, moved)
    bits = _apply("ori", _rebiased(bits, narrow, element) if flushes else bits, sign)
    if narrow.nan == narrow.sign:
        bits = _unless(bits, _test(code, "eq", narrow.nan), wide.nan)
    elif narrow.nan > narrow.largest:
        # With every exponent bit set, the mantissa tells infinity from NaN.
        bits = arith.select(_test(magnitude, "ugt", narrow.largest), _apply("ori", bits, wide.largest + 1), bits)
    if flushes:
        return _reinterpret(bits, element)
    # Subnormals line up with subnormals, so one exact product corrects the bias of every value.
    return _apply("mulf", _reinterpret(bits, element), 2.0 ** (wide.bias - narrow.bias))


def _decode_directly(op: Op, narrow: Format, flushes: bool) -> None:
    """Where the result is narrowed at once, decodes to the 16-bit float, which chips multiply in pairs."""
    for user in users(op.result):
        if user.name == "arith.truncf" and narrow.exponent < _WIDE[scalar_name(user.result)].exponent:
            replace(user, [_decode(op.value, narrow, scalar_name(user.result), flushes)])


def _encode_power(bits: ir.Value) -> ir.Value:
    """Rounds the magnitude up."""
    magnitude = _apply("andi", bits, _F32.sign - 1)
    code = _apply("minui", _apply("shrui", _apply("addi", magnitude, (1 << _F32.mantissa) - 1), _F32.mantissa), 0xFE)
    code = _unless(code, _test(magnitude, "ule", _LOWEST_POWER), 0)
    return _unless(code, _test(magnitude, "ugt", _F32.largest + 1), 0xFF)


def _decode_power(code: ir.Value) -> ir.Value:
    code = arith.extui(parse_type("i32", lanes_of(code)), code)
    bits = _apply("maxui", _apply("shli", code, _F32.mantissa), _LOWEST_POWER)
    return _reinterpret(_unless(bits, _test(code, "eq", 0xFF), _F32.nan), "f32")
