"""Floating-point formats, and arithmetic that rounds once.

Results for the narrow formats are worked out in float64 and rounded to odd there, which makes the second rounding exact
in every mode. Modes are "rn" (nearest, ties to even), "rna" (ties away), "rz", "rm" (down) and "rp" (up).
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from tilec.sim.machine.lanes import Array

TO_INTEGRAL: dict[str, Any] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda values: np.trunc(values + np.copysign(0.5, values)),
}


class FloatFormat:
    def __init__(self, dtype: Any, mantissa_bits: int | None = None) -> None:
        limits = ml_dtypes.finfo(dtype)
        self.dtype = np.dtype(dtype)
        self.bits = np.dtype(f"u{self.dtype.itemsize}")
        self.mantissa_bits = mantissa_bits or int(limits.nmant)
        self.lowest_exponent = int(limits.minexp)
        self.smallest_normal = 2.0**self.lowest_exponent
        self.largest = float(limits.max)
        if mantissa_bits:
            self.largest = (2 - 2.0**-mantissa_bits) * 2.0 ** (int(limits.maxexp) - 1)
        self.nan = self.bits.type(np.iinfo(self.bits).max >> 1)
        # The other types are cast from float64 by way of float32, which rounds twice.
        self._numpy_rounds = dtype in (np.float16, np.float32) and not mantissa_bits
        self._values = None
        if self.dtype.itemsize <= 2:
            with np.errstate(invalid="ignore"):
                self._values = np.arange(1 << 8 * self.dtype.itemsize, dtype=self.bits).view(dtype).astype(np.float64)

    def decode(self, bits: Array) -> Array:
        return bits.view(self.dtype).astype(np.float64) if self._values is None else self._values.take(bits)

    def encode(self, values: Array) -> Array:
        """The bits of values that the format can hold."""
        bits = values.astype(self.dtype).view(self.bits)
        if self.dtype.itemsize < 8:
            bits[np.isnan(values)] = self.nan
        return bits

    def round(self, values: Array, mode: str = "rn", saturate: bool = False) -> Array:
        if self.dtype.itemsize == 8:
            return values
        if mode == "rn" and not saturate and self._numpy_rounds:
            return values.astype(self.dtype).astype(np.float64)
        quantum = np.maximum(np.frexp(values)[1] - 1, self.lowest_exponent) - self.mantissa_bits
        rounded = np.ldexp(TO_INTEGRAL[mode](np.ldexp(values, -quantum)), quantum)
        beyond = np.abs(rounded) > self.largest
        if beyond.any():
            inward = {"rz": True, "rm": values > 0, "rp": values < 0}.get(mode, False)
            limit = np.where(saturate | (inward & np.isfinite(values)), self.largest, np.inf)
            rounded = np.where(beyond, np.copysign(limit, values), rounded)
        return rounded

    def flush(self, values: Array) -> Array:
        return np.where(np.abs(values) < self.smallest_normal, np.copysign(0.0, values), values)


FORMATS = {
    "f16": FloatFormat(np.float16),
    "bf16": FloatFormat(ml_dtypes.bfloat16),
    "tf32": FloatFormat(np.float32, mantissa_bits=10),
    "f32": FloatFormat(np.float32),
    "f64": FloatFormat(np.float64),
    "e4m3": FloatFormat(ml_dtypes.float8_e4m3fn),
    "e5m2": FloatFormat(ml_dtypes.float8_e5m2),
}


def _two_sum(first: Array, second: Array) -> tuple[Array, Array]:
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


def to_odd(nearest: Array, error: Array) -> Array:
    """Moves an inexact result to whichever neighbour of the true value has an odd last bit."""
    moves = (np.abs(error) > 0) & (nearest.view(np.int64) & 1 == 0)
    if not moves.any():
        return nearest
    return np.where(moves, np.nextafter(nearest, np.copysign(np.inf, error)), nearest)


def sum_to_odd(first: Array, second: Array, mode: str = "rn") -> Array:
    if mode == "rm":
        # Only here do terms that cancel give a negative zero.
        return -to_odd(*_two_sum(-first, -second))
    return to_odd(*_two_sum(first, second))


def integer_to_odd(values: Array) -> Array:
    if values.itemsize < 8:
        return values.astype(np.float64)
    return sum_to_odd(*_integer_halves(values))


def integer_to_double(values: Array, mode: str) -> Array:
    return values.astype(np.float64) if values.itemsize < 8 else add_double(*_integer_halves(values), mode) + 0.0


def _integer_halves(values: Array) -> tuple[Array, Array]:
    low = values & values.dtype.type(0xFFFFFFFF)
    return (values - low).astype(np.float64), low.astype(np.float64)


def add_double(first: Array, second: Array, mode: str) -> Array:
    return first + second if mode == "rn" else fma_double(first, np.ones(1), second, mode)


def _round_fraction(exact: Fraction, mode: str) -> float:
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    if mode == "rz":
        mode = "rm" if exact > 0 else "rp"
    if mode == "rm" and nearest > exact:
        return math.nextafter(nearest, -math.inf)
    if mode == "rp" and nearest < exact:
        return math.nextafter(nearest, math.inf)
    return nearest


def _halves(values: Array) -> tuple[Array, Array]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def fma_double(a: Array, b: Array, c: Array, mode: str) -> Array:
    """Boldo and Melquiond's emulation where its terms are exact, and rational arithmetic elsewhere."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = a_low * b_low - (product - a_high * b_high - a_low * b_high - a_high * b_low)
    total, total_error = _two_sum(c, product)
    result = total + sum_to_odd(total_error, product_error)
    finite_factors = np.isfinite(a) & np.isfinite(b)
    trivial = ~finite_factors | ~np.isfinite(c) | (a == 0) | (b == 0)
    plain = -(-product - c) if mode == "rm" else product + c
    result = np.where(trivial, np.where(finite_factors & np.isinf(c), c, plain), result)
    safe = (np.abs(product) > 1e-250) & np.isfinite(result) if mode == "rn" else np.False_
    for place in zip(*np.nonzero(~trivial & ~safe)):
        exact = Fraction(a[place]) * Fraction(b[place]) + Fraction(c[place])
        result[place] = _round_fraction(exact, mode) if exact else -0.0 if mode == "rm" else 0.0
    return result


def multiply_double(a: Array, b: Array, mode: str) -> Array:
    # This zero leaves the sign of a zero product as it is.
    return a * b if mode == "rn" else fma_double(a, b, np.array([0.0 if mode == "rm" else -0.0]), mode)


def divide_double(a: Array, b: Array, mode: str) -> Array:
    a, b = np.broadcast_arrays(a, b)
    result = a / b
    if mode != "rn":
        for place in zip(*np.nonzero(np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0))):
            result[place] = _round_fraction(Fraction(a[place]) / Fraction(b[place]), mode)
    return result


def sqrt_double(a: Array, mode: str) -> Array:
    result = np.sqrt(a)
    if mode != "rn":
        for place in zip(*np.nonzero(np.isfinite(result))):
            excess = Fraction(result[place]) ** 2 - Fraction(a[place])
            if excess < 0 if mode == "rp" else excess > 0:
                result[place] = math.nextafter(result[place], math.inf if mode == "rp" else 0)
    return result
