"""`exp` and `exp2` of float32 as plain arithmetic, which LLVM can vectorize. Both are off by at most one ulp."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.ir import scalars as s
from tilec.ir.types import lanes_of, parse_type

# Adding this leaves a number's nearest integer in the low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
# The logarithm of 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Taylor's series to this degree is off by less than 2^-27 where |x| <= ln(2) / 2.
_DEGREE = 7
# Powers of two beyond these give 0 and infinity.
_LOWEST, _HIGHEST = -151, 129


def _multiply_add(a: ir.Value, b: ir.Value | float, c: ir.Value | float) -> ir.Value:
    b, c = (each if isinstance(each, ir.Value) else s.constant(each, a.type) for each in (b, c))
    return s.create("llvm.intr.fmuladd", a.type, a, b, c)


def _power(x: ir.Value, log2_of_base: float) -> ir.Value:
    words = parse_type("i32", lanes_of(x))
    # A product that underflows takes a hundred cycles on some processors, and masks make -inf common.
    vanishes = arith.cmpf(arith.CmpFPredicate.OLT, x, s.constant(_LOWEST / log2_of_base, x.type))
    highest, zero = s.constant(_HIGHEST / log2_of_base, x.type), s.constant(0, x.type)
    x = arith.select(vanishes, zero, arith.select(arith.cmpf(arith.CmpFPredicate.OGT, x, highest), highest, x))

    shifted = _multiply_add(x, log2_of_base, _ROUNDER)
    whole = arith.subf(shifted, s.constant(_ROUNDER, x.type))
    if log2_of_base == 1:
        rest, unit = arith.subf(x, whole), math.log(2)
    else:
        rest, unit = _multiply_add(whole, -_LN2_LOW, _multiply_add(whole, -_LN2_HIGH, x)), 1.0
    result = s.constant(unit**_DEGREE / math.factorial(_DEGREE), x.type)
    for degree in reversed(range(_DEGREE)):
        result = _multiply_add(result, rest, unit**degree / math.factorial(degree))

    # Two factors reach the subnormals and infinity, which one exponent field cannot.
    exponent = arith.subi(arith.bitcast(words, shifted), s.constant(_ROUNDER_BITS, words))
    half = arith.shrsi(exponent, s.constant(1, words))
    for part in (half, arith.subi(exponent, half)):
        field = arith.shli(arith.addi(part, s.constant(127, words)), s.constant(23, words))
        result = arith.mulf(result, arith.bitcast(x.type, field))
    return arith.select(vanishes, zero, result)


def exp(x: ir.Value) -> ir.Value:
    return _power(x, math.log2(math.e))


def exp2(x: ir.Value) -> ir.Value:
    return _power(x, 1)
