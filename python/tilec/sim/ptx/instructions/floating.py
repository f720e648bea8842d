"""Floating-point arithmetic. The approximate functions are rounded correctly, which is within their error bounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.sim.machine import formats
from tilec.sim.machine.block import Step
from tilec.sim.machine.formats import FORMATS
from tilec.sim.machine.lanes import Array
from tilec.sim.ptx.decoding import Instruction, decodes

FLOAT_TYPES = frozenset(("f16", "f16x2", "bf16", "bf16x2", "f32", "f64"))
_ARITHMETIC_TYPES = FLOAT_TYPES | {"f32x2"}
ROUNDING_MODES = ("rn", "rz", "rm", "rp")

_MIXED = ("add", "sub", "fma")
_NATIVE: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_APPROXIMATE: dict[str, Any] = {
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
    "rsqrt": lambda a: 1 / np.sqrt(a),
}


def unpack(values: Array, kind: str, flushes: bool = False) -> Array:
    """The float64 value of each register. A packed type gives an array by thread and half."""
    number_format = FORMATS[kind.removesuffix("x2")]
    if kind.endswith("x2"):
        values = np.ascontiguousarray(values).view(number_format.bits).reshape(-1, 2)
    decoded = number_format.decode(values)
    return number_format.flush(decoded) if flushes else decoded


def pack(values: Array, kind: str) -> Array:
    bits = FORMATS[kind.removesuffix("x2")].encode(values)
    if kind.endswith("x2"):
        return bits.view(f"u{2 * bits.itemsize}")[:, 0]
    return bits.view(f"f{bits.itemsize}") if kind in ("f32", "f64") else bits


def clamp_to_unit(values: Array) -> Array:
    return np.where(values > 0, np.minimum(values, 1.0), 0.0)


def rectify(values: Array) -> Array:
    return np.where(values <= 0, 0.0, values)


def _rounded(instruction: Instruction, kind: str, mode: str, function: Callable[..., Array], count: int) -> Step:
    """Works out `function` in float64, and applies the rounding and the remaining modifiers to its result."""
    # In Blackwell's mixed forms, all operands but the last are halves.
    narrow = instruction.option(("f16", "bf16"), kind) if kind == "f32" and instruction.name in _MIXED else kind
    kinds = [narrow] * (count - 1) + [kind]
    number_format = FORMATS[kind.removesuffix("x2")]
    flushes, saturates = instruction.flag("ftz"), instruction.flag("sat")
    rectifies = instruction.name == "fma" and instruction.flag("relu")
    # Encoding rounds these to nearest by itself.
    rounds = mode != "rn" or kind.startswith("bf16") or flushes

    def compute(*operands: Array) -> Array:
        result = function(*[unpack(operand, each, flushes) for operand, each in zip(operands, kinds)])
        if rounds:
            result = number_format.round(result, mode)
        if flushes:
            result = number_format.flush(result)
        if saturates:
            result = clamp_to_unit(result)
        return pack(rectify(result) if rectifies else result, kind)

    return instruction.compute(compute, kind, kinds)


@decodes("add", "sub", "mul", types=_ARITHMETIC_TYPES)
def arithmetic(instruction: Instruction) -> Step:
    kind, mode = instruction.choice(_ARITHMETIC_TYPES), instruction.option(ROUNDING_MODES, "rn")
    if kind in ("f32", "f64") and mode == "rn" and not instruction.modifiers:
        return instruction.compute(_NATIVE[instruction.name], kind, [kind] * 2)
    if instruction.name == "mul":
        return _rounded(
            instruction, kind, mode, lambda a, b: formats.multiply_double(a, b, mode) if kind == "f64" else a * b, 2
        )
    total = formats.add_double if kind == "f64" else formats.sum_to_odd
    negates = instruction.name == "sub"
    return _rounded(instruction, kind, mode, lambda a, b: total(a, -b if negates else b, mode), 2)


@decodes("fma", "mad", types=_ARITHMETIC_TYPES)
def fused_multiply_add(instruction: Instruction) -> Step:
    kind, mode = instruction.choice(_ARITHMETIC_TYPES), instruction.choice(ROUNDING_MODES)
    if kind == "f64":
        return _rounded(instruction, kind, mode, lambda a, b, c: formats.fma_double(a, b, c, mode), 3)
    return _rounded(instruction, kind, mode, lambda a, b, c: formats.sum_to_odd(a * b, c, mode), 3)


@decodes("div", "rcp", "sqrt", types=("f32", "f64"))
def divide_or_root(instruction: Instruction) -> Step:
    """A float32 quotient or root is never so near a float32 number that rounding to float64 first could reach it."""
    kind, accuracy = instruction.choice(("f32", "f64")), instruction.choice((*ROUNDING_MODES, "approx", "full"))
    mode = accuracy if accuracy in ROUNDING_MODES else "rn"
    double_mode = mode if kind == "f64" else "rn"
    if instruction.name == "sqrt":
        return _rounded(instruction, kind, mode, lambda a: formats.sqrt_double(a, double_mode), 1)
    if instruction.name == "rcp":
        return _rounded(instruction, kind, mode, lambda a: formats.divide_double(np.ones(1), a, double_mode), 1)
    if accuracy == "approx":
        # This multiplies by a reciprocal, which flushes to zero for the largest divisors.
        return _rounded(instruction, kind, mode, lambda a, b: np.where(np.abs(b) > 2.0**126, a * (0 / b), a / b), 2)
    return _rounded(instruction, kind, mode, lambda a, b: formats.divide_double(a, b, double_mode), 2)


@decodes(*_APPROXIMATE)
def approximate(instruction: Instruction) -> Step:
    instruction.require("approx")
    return _rounded(instruction, instruction.choice(FLOAT_TYPES), "rn", _APPROXIMATE[instruction.name], 1)


@decodes("abs", "neg", types=FLOAT_TYPES)
def change_sign(instruction: Instruction) -> Step:
    kind = instruction.choice(FLOAT_TYPES)
    function: Any = np.abs if instruction.name == "abs" else np.negative
    if kind in ("f32", "f64") and not instruction.modifiers:
        return instruction.compute(function, kind, [kind])
    return _rounded(instruction, kind, "rn", function, 1)


@decodes("copysign")
def copy_sign(instruction: Instruction) -> Step:
    kind = instruction.choice(("f32", "f64"))
    return instruction.compute(lambda sign, magnitude: np.copysign(magnitude, sign), kind, [kind] * 2)


def extreme_of(a: Array, b: Array, smaller: bool, keeps_nan: bool = False) -> Array:
    """Counts -0 as less than +0."""
    a_is_less = (a < b) | ((a == b) & np.signbit(a))
    result = np.where(((a_is_less == smaller) & (a == a)) | (b != b), a, b)
    return np.where((a != a) | (b != b), np.nan, result) if keeps_nan else result


@decodes("min", "max", types=FLOAT_TYPES)
def extreme(instruction: Instruction) -> Step:
    kind, smaller, keeps_nan = instruction.choice(FLOAT_TYPES), instruction.name == "min", instruction.flag("NaN")
    combines_signs, by_magnitude = instruction.flag("xorsign"), instruction.flag("abs")

    def function(*operands: Array) -> Array:
        result, *others = [np.abs(operand) for operand in operands] if by_magnitude else operands
        for other in others:
            result = extreme_of(result, other, smaller, keeps_nan)
        return (
            np.where(np.signbit(operands[0]) ^ np.signbit(operands[1]), -result, result) if combines_signs else result
        )

    instruction.expect_operands(3, 4)
    return _rounded(instruction, kind, "rn", function, len(instruction.operands) - 1)


@decodes("testp")
def classify(instruction: Instruction) -> Step:
    kind = instruction.choice(("f32", "f64"))
    smallest = FORMATS[kind].smallest_normal
    tests: dict[str, Callable[[Array], Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: a == a,
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= smallest) | (a == 0)),
        "subnormal": lambda a: (np.abs(a) < smallest) & (a != 0),
    }
    return instruction.compute(tests[instruction.choice(tests)], "pred", [kind])
