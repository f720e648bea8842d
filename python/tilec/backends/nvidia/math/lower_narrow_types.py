"""Lowers the ops on bytes that the chip has a fast way for: dot products, and conversions of integers and floats."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, nvvm, vector
from tilec.ir import scalars as s
from tilec.ir.structure import Op, replace, walk
from tilec.ir.types import bits_of, lanes_of, parse_type, scalar_name
from tilec.target import Target
from tilec.transforms.math.by_lanes import from_lanes, lanes
from tilec.transforms.passes import kernel_pass

from ..target import converts

_BITS_OF_1024 = 0x6400


@kernel_pass("tile-nvvm-narrow-types")
def lower_narrow_types(kernel: Op, target: Target) -> None:
    """Lowers dot products of bytes to dp4a, and conversions of bytes to the fastest form that the chip has."""
    for op in walk(kernel, *_LOWERINGS):
        if op.name == "tile.dot" or converts(target, str(op.format.value)):
            with ir.InsertionPoint(op), op.location:
                replace(op, [from_lanes(_LOWERINGS[op.name](op)[: lanes_of(op.result)])])
    for op in walk(kernel, "arith.sitofp", "arith.uitofp"):
        if (scalar_name(op.operands[0]), scalar_name(op.result)) == ("i8", "f16") and lanes_of(op.result) > 1:
            with ir.InsertionPoint(op), op.location:
                replace(op, [_bytes_to_halves(op.operands[0], op.name == "arith.sitofp")])


def _bytes_to_halves(values: ir.Value, signed: bool) -> ir.Value:
    """`cvt` takes one integer at a time, at a quarter of the usual rate. As the mantissa of 1024, two go at once."""
    words, halves = (parse_type(name, lanes_of(values)) for name in ("i16", "f16"))
    offset = 128 * signed
    bits = arith.xori(arith.extui(words, values), s.constant(_BITS_OF_1024 | offset, words))
    return arith.subf(arith.bitcast(halves, bits), s.constant(1024 + offset, halves))


def _pairs(value: ir.Value) -> list[list[ir.Value]]:
    """`cvt` converts two values at a time, so a lone one goes in twice."""
    values = lanes(value)
    return [(values[first : first + 2] * 2)[:2] for first in range(0, len(values), 2)]


def _encode(op: Op) -> list[ir.Value]:
    if bits_of(str(op.format.value)) == 4:
        pairs = [nvvm.convert_f32x2_to_f4x2(parse_type("i8"), high, low, op.format) for low, high in _pairs(op.value)]
        return [lane for pair in pairs for lane in (s.bit_and(pair, 15), s.shift_right(pair, 4))]
    rounding = {"rnd": nvvm.FPRoundingMode.RN, "sat": nvvm.SaturationMode.SATFINITE}
    halves = [
        nvvm.convert_f32x2_to_f8x2(parse_type("i16"), high, low, op.format, **rounding)
        for low, high in _pairs(op.value)
    ]
    return [lane for half in halves for lane in lanes(llvm.bitcast(parse_type("i8", 2), half))]


def _decode(op: Op) -> list[ir.Value]:
    def widen(pair: list[ir.Value]) -> ir.Value:
        if bits_of(str(op.format.value)) == 4:
            byte = s.bit_or(s.bit_and(pair[0], 15), s.shift_left(pair[1], 4))
            return nvvm.convert_f4x2_to_f16x2(parse_type("f16", 2), byte, op.format)
        return nvvm.convert_f8x2_to_f16x2(
            parse_type("f16", 2), vector.from_elements(parse_type("i8", 2), pair), op.format
        )

    halves = map(widen, _pairs(op.value))
    return [lane for pair in halves for lane in lanes(s.convert(pair, "f16", "f32"))]


def _dot(op: Op) -> list[ir.Value]:
    signed = ir.Attribute.parse("#nvvm.dot_accumulate_type<signed>")
    a, b = (
        [vector.from_elements(parse_type("i8", 4), list(four)) for four in zip(*map(lanes, operands))]
        for operands in (op.a, op.b)
    )
    return [
        nvvm.dot_accumulate_4way(total.type, left, signed, right, signed, total)
        for left, right, total in zip(a, b, lanes(op.sum))
    ]


_LOWERINGS = {"tile.encode": _encode, "tile.decode": _decode, "tile.dot": _dot}
