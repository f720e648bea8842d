"""Conversions between number types."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec.sim.machine import formats
from tilec.sim.machine.block import Step
from tilec.sim.machine.formats import FORMATS, TO_INTEGRAL
from tilec.sim.machine.lanes import Array
from tilec.sim.ptx.decoding import DTYPES, INTEGER_TYPES, Instruction, decodes
from tilec.sim.ptx.instructions.floating import FLOAT_TYPES, ROUNDING_MODES, clamp_to_unit, pack, rectify, unpack
from tilec.sim.ptx.narrow_floats import E2M1_VALUES, encode_e2m1, nibbles_of

_BYTE_PAIRS = frozenset(("e4m3x2", "e5m2x2"))
_TYPES = INTEGER_TYPES | FLOAT_TYPES | _BYTE_PAIRS | {"tf32"}
_INTEGRAL_MODES = tuple(f"{mode}i" for mode in ROUNDING_MODES)


def _between_integers(instruction: Instruction, result: str, source: str) -> Callable[[Array], Array]:
    dtype = DTYPES[result]
    if not instruction.flag("sat"):
        return lambda values: values.astype(dtype)
    wanted, given = np.iinfo(dtype), np.iinfo(DTYPES[source])
    low, high = (DTYPES[source].type(limit) for limit in (max(wanted.min, given.min), min(wanted.max, given.max)))
    return lambda values: np.clip(values, low, high).astype(dtype)


def _to_integer(instruction: Instruction, result: str, source: str) -> Callable[[Array], Array]:
    to_integral, flushes = TO_INTEGRAL[instruction.choice(_INTEGRAL_MODES)[:-1]], instruction.flag("ftz")
    # These conversions always saturate.
    instruction.flag("sat")
    dtype, limits = DTYPES[result], np.iinfo(DTYPES[result])
    from_nan = 1 << limits.bits - 1 if source == "f64" or limits.bits == 64 else 0
    from_nan_value = np.array(from_nan, f"u{dtype.itemsize}").view(dtype)

    def convert(values: Array) -> Array:
        whole = to_integral(unpack(values, source, flushes))
        converted = np.maximum(whole, float(limits.min)).astype(dtype)
        converted[whole >= float(limits.max)] = limits.max
        converted[np.isnan(whole)] = from_nan_value
        return converted

    return convert


def _to_float(instruction: Instruction, result: str, source: str) -> Callable[..., Array]:
    number_format = FORMATS[result.removesuffix("x2")]
    mode, integral_mode = instruction.option((*ROUNDING_MODES, "rna"), "rn"), instruction.option(_INTEGRAL_MODES)
    flushes, saturates = instruction.flag("ftz"), instruction.flag("sat")
    rectifies, stays_finite = instruction.flag("relu"), instruction.flag("satfinite")
    if result in _BYTE_PAIRS and not stays_finite:
        raise ValueError("expected .satfinite")

    def read(values: Array) -> Array:
        if source not in INTEGER_TYPES:
            return unpack(values, source, flushes and source == "f32")
        return formats.integer_to_double(values, mode) if result == "f64" else formats.integer_to_odd(values)

    def convert(*operands: Array) -> Array:
        values = read(operands[0])
        if len(operands) == 2:
            # The first operand goes into the upper half.
            values = np.stack(np.broadcast_arrays(read(operands[1]), values), axis=1)
        if integral_mode:
            values = TO_INTEGRAL[integral_mode[:-1]](values)
        values = number_format.round(values, mode, stays_finite)
        if flushes and result == "f32":
            values = number_format.flush(values)
        if saturates:
            values = clamp_to_unit(values)
        return pack(rectify(values) if rectifies else values, result)

    return convert


def _nibble_pair(instruction: Instruction) -> Step:
    instruction.require("rn", "e2m1x2")
    if instruction.flag("f16x2"):
        return instruction.compute(lambda pair: pack(E2M1_VALUES[nibbles_of(pair[:, None])], "f16x2"), "f16x2", ["b8"])
    instruction.require("satfinite", "f32")
    return instruction.compute(
        lambda high, low: encode_e2m1(unpack(high, "f32", False)) << 4 | encode_e2m1(unpack(low, "f32", False)),
        "b8",
        ["f32"] * 2,
    )


@decodes("cvt")
def convert(instruction: Instruction) -> Step:
    if "e2m1x2" in instruction.modifiers:
        return _nibble_pair(instruction)
    result, source = instruction.choice(_TYPES), instruction.choice(_TYPES)
    function: Callable[..., Array]
    if result not in INTEGER_TYPES:
        function = _to_float(instruction, result, source)
    else:
        function = (_between_integers if source in INTEGER_TYPES else _to_integer)(instruction, result, source)
    held_result, held_source = ("b16" if kind in _BYTE_PAIRS else kind for kind in (result, source))
    if result.endswith("x2") and not source.endswith("x2"):
        return instruction.compute(function, held_result, [held_source] * 2)
    instruction.expect_operands(2)
    read = instruction.source(1, held_source, may_be_wider=True)
    write = instruction.target(0, held_result, may_be_wider=True)
    return lambda group: write(group, function(read(group)))


@decodes("cvt.pack")
def pack_integers(instruction: Instruction) -> Step:
    instruction.require("sat")
    kind = instruction.choice([f"{sign}{bits}" for sign in "us" for bits in (2, 4, 8, 16)])
    instruction.require("s32")
    bits = int(kind[1:])
    low = -(1 << bits - 1) if kind[0] == "s" else 0

    def function(upper: Array, lower: Array, rest: Array | int = 0) -> Array:
        upper, lower = (np.clip(part, low, low + (1 << bits) - 1) & (1 << bits) - 1 for part in (upper, lower))
        return (rest << bits | upper) << bits | lower

    return instruction.compute(function, "s32", ["s32"] * (3 if instruction.flag("b32") else 2))
