"""Exponentials and logarithms of float32 as plain arithmetic, which LLVM can vectorize. GPUs have instructions."""

from __future__ import annotations

import math

from tilec._mlir.dialects import arith
from tilec.ir import scalars as s
from tilec.ir.types import parse_type
from tilec.transforms.math.reals import Real

_MANTISSA, _BIAS = 23, 127
# Adding this leaves a number's nearest integer in the low bits, with the bias of two exponents.
_ROUNDER = 1.5 * 2**_MANTISSA + 2 * _BIAS
_ROOT_OF_HALF_BITS = 0x3F3504F3
# The logarithm of 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN_2_HIGH = 355 / 512
_LN_2_LOW = math.log(2) - _LN_2_HIGH
# Powers of two beyond these give 0 and infinity.
_LOWEST, _HIGHEST = -151, 129


def _bits(x: Real) -> s.Int:
    return arith.bitcast(parse_type("i32"), x.value)


def _from_bits(bits: s.Int) -> Real:
    return Real(arith.bitcast(parse_type("f32"), bits))


def _power(x: Real, log2_of_base: float) -> Real:
    # A product that underflows takes a hundred cycles on some processors, and masks make -inf common.
    vanishes, highest = x < _LOWEST / log2_of_base, _HIGHEST / log2_of_base
    x = x.unless(x > highest, highest).unless(vanishes, 0)
    shifted = x.fma(log2_of_base, _ROUNDER)
    whole = shifted - _ROUNDER
    if log2_of_base == 1:
        result = (x - whole).series(lambda k: math.log(2) ** k / math.factorial(k), 0.5)
    else:
        result = whole.fma(-_LN_2_LOW, whole.fma(-_LN_2_HIGH, x)).series(lambda k: 1 / math.factorial(k), 0.35)
    # Two factors reach the subnormals and infinity, which one exponent field cannot.
    half = s.shift_left(s.shift_right(_bits(shifted), 1), _MANTISSA)
    rest = s.sub(s.shift_left(_bits(shifted), _MANTISSA), half)
    return (result * _from_bits(half) * _from_bits(rest)).unless(vanishes, 0)


def exp(x: Real) -> Real:
    return _power(x, math.log2(math.e))


def exp2(x: Real) -> Real:
    return _power(x, 1)


def _log_in_parts(x: Real) -> tuple[Real, Real]:
    """The nearest power of two, and the natural logarithm of the rest, which also carries any special value."""
    is_subnormal = x < 2.0 ** (1 - _BIAS)
    bits = _bits(x.unless(is_subnormal, x * 2.0**_MANTISSA))
    exponent = arith.shrsi(s.sub(bits, _ROOT_OF_HALF_BITS), s.constant(_MANTISSA))
    step, power = _from_bits(s.sub(bits, s.shift_left(exponent, _MANTISSA))) - 1, x.from_integer(exponent)
    # The logarithm is twice the inverse hyperbolic tangent of this ratio. It is rearranged to begin with `step`.
    ratio = step / (step + 2)
    square = ratio * ratio
    rest = ratio.fma(square.fma(square.series(lambda k: 2 / (2 * k + 3), 0.03), -step), step)
    rest = x.unless(x < math.inf, rest).unless(x < 0, math.nan).unless(x.equals(0), -math.inf)
    return power.unless(is_subnormal, power - _MANTISSA), rest


def log(x: Real) -> Real:
    power, rest = _log_in_parts(x)
    return power.fma(_LN_2_HIGH, power.fma(_LN_2_LOW, rest))


def log2(x: Real) -> Real:
    power, rest = _log_in_parts(x)
    return rest.fma(math.log2(math.e), power)
