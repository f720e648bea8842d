"""Builds scalar arithmetic at the insertion point, folding what is known at compile time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import TypeAlias

from tilec._mlir import ir
from tilec._mlir._mlir_libs import _tilec_ir
from tilec._mlir.dialects import arith, tile

from .attributes import int_attr
from .context import cached_in_context
from .types import bits_of, is_float, is_narrow_float, is_signed, lanes_of, parse_type, value_name

# An integer that is known now, or only at run time.
Int: TypeAlias = int | ir.Value

COMPARISONS = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_FOLD_COMPARISON = {name: getattr(operator, name[-2:]) for name in COMPARISONS}


def create(name: str, result: ir.Type, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Value:
    """Any op with one result. It is several times as quick as a generated builder."""
    return _tilec_ir.create(name, result, operands, attributes)


def _constant_attr(value: float, type_: ir.Type) -> ir.Attribute:
    element = type_.element_type if (is_vector := isinstance(type_, ir.VectorType)) else type_
    if isinstance(element, ir.IntegerType):
        half = 1 << (element.width - 1)
        attr = ir.IntegerAttr.get(element, (int(value) + half) % (2 * half) - half)
    else:
        attr = ir.FloatAttr.get(element, float(value))
    return ir.DenseElementsAttr.get_splat(type_, attr) if is_vector else attr


# Not for floats, since a cache takes -0.0 for 0.0.
_integer_attr = cached_in_context(_constant_attr)


def constant(value: float, type_: ir.Type | str = "i32") -> ir.Value:
    """A scalar constant, or a vector of equal ones."""
    type_ = parse_type(type_) if isinstance(type_, str) else type_
    return create(
        "arith.constant", type_, value=(_integer_attr if type(value) is int else _constant_attr)(value, type_)
    )


def thread_id() -> ir.Value:
    return tile.thread_id(parse_type("i32"))


def block_id(axis: int) -> ir.Value:
    return tile.block_id(parse_type("i32"), axis)


def known(value: Int) -> Int:
    """`value` as a Python int if it is an integer constant."""
    return value if isinstance(value, int) else _tilec_ir.known(value)


def value_of(value: Int, type_: ir.Type | str = "i32") -> ir.Value:
    return constant(value, type_) if isinstance(value, int) else value


def resize(value: Int, width: int, signed: bool = True) -> Int:
    """Extends or truncates an integer to `width` bits."""
    if isinstance(value, int) or value.type.width == width:
        return value
    name = "arith.trunci" if value.type.width > width else "arith.extsi" if signed else "arith.extui"
    return create(name, ir.IntegerType.get_signless(width), value)


def _unified(a: Int, b: Int) -> tuple[ir.Value, ir.Value]:
    if not isinstance(a, int):
        if isinstance(b, int) and abs(b) < 2**31:
            return a, constant(b, a.type)
        if not isinstance(b, int) and a.type == b.type:
            return a, b
    width = max(x.type.width if not isinstance(x, int) else 1 if abs(x) < 2**31 else 64 for x in (a, b))
    type_ = ir.IntegerType.get_signless(width if width > 1 or not isinstance(a, int) or not isinstance(b, int) else 32)
    return value_of(resize(a, type_.width), type_), value_of(resize(b, type_.width), type_)


def _binary(name: str, fold: Callable[[int, int], int], identity: int | None = None) -> Callable[[Int, Int], Int]:
    def build(a: Int, b: Int) -> Int:
        if isinstance(b, int):
            if isinstance(a, int):
                return fold(a, b)
            if b == identity:
                return a
        x, y = _unified(a, b)
        return create(name, x.type, x, y)

    return build


_add = _binary("arith.addi", operator.add, 0)
_mul = _binary("arith.muli", operator.mul, 1)
_rem = _binary("arith.remui", operator.mod)
sub = _binary("arith.subi", operator.sub, 0)
xor = _binary("arith.xori", operator.xor, 0)
bit_and = _binary("arith.andi", operator.and_)
bit_or = _binary("arith.ori", operator.or_, 0)
shift_left = _binary("arith.shli", operator.lshift, 0)
shift_right = _binary("arith.shrui", operator.rshift, 0)
minimum = _binary("arith.minsi", min)
maximum = _binary("arith.maxsi", max)
# Division and remainder are for operands that are not negative.
div = _binary("arith.divui", operator.floordiv, 1)


def rem(a: Int, b: Int) -> Int:
    return 0 if isinstance(b, int) and b == 1 else _rem(a, b)


def add(*terms: Int) -> Int:
    total: Int = 0
    for term in terms:
        if not isinstance(term, int):
            total = _add(term, total) if isinstance(total, int) else _add(total, term)
    return _add(total, sum(term for term in terms if isinstance(term, int)))


def mul(a: Int, b: Int) -> Int:
    if isinstance(a, int):
        a, b = b, a
    return 0 if isinstance(b, int) and b == 0 else _mul(a, b)


def compare(predicate: str, a: Int, b: Int) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return int(_FOLD_COMPARISON[predicate](*((a % 2**64, b % 2**64) if predicate[0] == "u" else (a, b))))
    return create("arith.cmpi", parse_type("i1"), *_unified(a, b), predicate=int_attr(COMPARISONS.index(predicate)))


def all_of(conditions: Iterable[Int | None]) -> ir.Value | None:
    """The conjunction of the conditions. None stands for true."""
    result = None
    for condition in conditions:
        if isinstance(condition, int) and not condition:
            return constant(0, "i1")
        if not isinstance(condition, int) and condition is not None:
            result = condition if result is None else arith.andi(result, condition)
    return result


def select(condition: Int, a: Int, b: Int) -> Int:
    if isinstance(condition, int):
        return a if condition else b
    return arith.select(condition, *_unified(a, b))


def linearize(indices: Iterable[Int], shape: Iterable[int]) -> Int:
    flat: Int = 0
    for index, extent in zip(indices, shape):
        flat = add(mul(flat, extent), index)
    return flat


def digits(number: Int, extents: Iterable[int | ir.Value]) -> list[Int]:
    """Cuts a number into mixed-radix digits, least significant first."""
    found = []
    for extent in extents:
        found.append(rem(number, extent))
        number = div(number, extent)
    return found


def rounded_to_odd(value: ir.Value) -> ir.Value:
    """Narrows float64 to float32 such that rounding it once more gives what rounding it directly would."""
    single, word = parse_type("f32", lanes_of(value)), parse_type("i32", lanes_of(value))
    nearest = arith.truncf(single, value)
    size, exact_size = (create("math.absf", value.type, each) for each in (arith.extf(value.type, nearest), value))
    too_large, inexact = (
        arith.extui(word, arith.cmpf(test, size, exact_size))
        for test in (arith.CmpFPredicate.OGT, arith.CmpFPredicate.ONE)
    )
    return arith.bitcast(single, arith.ori(arith.subi(arith.bitcast(word, nearest), too_large), inexact))


def convert(value: ir.Value, source: str, target: str) -> ir.Value:
    """Casts a scalar or vector from one element type to another, as `T.cast` does."""
    if source == target:
        return value
    lanes = lanes_of(value)
    result = parse_type(value_name(target), lanes)
    if is_narrow_float(source):
        wide = tile.decode(parse_type("f32", lanes), value, ir.TypeAttr.get(parse_type(source)))
        return convert(wide, "f32", target)
    if is_narrow_float(target):
        single = rounded_to_odd(value) if source == "f64" else convert(value, source, "f32")
        return tile.encode(result, single, ir.TypeAttr.get(parse_type(target)))
    if target == "i1":
        zero = constant(0, value.type)
        return arith.cmpf(arith.CmpFPredicate.UNE, value, zero) if is_float(source) else arith.cmpi(1, value, zero)
    if is_float(source) and is_float(target):
        if bits_of(source) == bits_of(target):
            return convert(convert(value, source, "f32"), "f32", target)
        return create("arith.extf" if bits_of(source) < bits_of(target) else "arith.truncf", result, value)
    if is_float(target):
        return create("arith.sitofp" if is_signed(source) else "arith.uitofp", result, value)
    if is_float(source):
        # A narrow result wraps from 32 bits. LLVM would leave one that is out of range undefined, even in its width.
        wide = parse_type(f"i{max(bits_of(target), 32)}", lanes)
        value = create("arith.fptosi" if is_signed(target) else "arith.fptoui", wide, value)
        value = value if wide == result else arith.trunci(result, value)
    elif value.type != result:
        widens = source == "i1" or bits_of(source) < bits_of(target)
        value = create(
            ("arith.extsi" if is_signed(source) else "arith.extui") if widens else "arith.trunci", result, value
        )
    if bits_of(target) < 8:
        spare = constant(8 - bits_of(target), result)
        value = create("arith.shrsi" if is_signed(target) else "arith.shrui", result, arith.shli(value, spare), spare)
    return value


def identity_of(combiner: str, element: str) -> ir.Value:
    """The value that changes nothing when combined with another."""
    if combiner in ("max", "min") and is_float(element) and not is_narrow_float(element):
        # These skip NaN, and so give NaN only where there is nothing else.
        return constant(math.nan, element)
    if is_float(element):
        return convert(constant({"add": -0.0, "max": -math.inf, "min": math.inf}[combiner[:3]], "f32"), "f32", element)
    bits = 1 if element == "i1" else bits_of(element)
    lowest = -(1 << bits - 1) if is_signed(element) else 0
    return constant(
        {"max": lowest, "min": lowest + (1 << bits) - 1, "and": -1}.get(combiner[:3], 0), value_name(element)
    )


def combine(combiner: str, element: str, a: ir.Value, b: ir.Value) -> ir.Value:
    """Applies a `#tile.combiner` to two values of an element type."""
    if combiner == "exchange":
        return b
    if is_narrow_float(element):
        wide = combine(combiner, "f32", convert(a, element, "f32"), convert(b, element, "f32"))
        return convert(wide, "f32", element)
    if is_float(element):
        names = {"add": "addf", "max": "maxnumf", "min": "minnumf", "max_nan": "maximumf", "min_nan": "minimumf"}
        return create(f"arith.{names[combiner]}", a.type, a, b)
    if combiner[0] == "m":
        return create(f"arith.{combiner[:3]}{'si' if is_signed(element) else 'ui'}", a.type, a, b)
    return create("arith.ori" if (combiner, element) == ("add", "i1") else f"arith.{combiner}i", a.type, a, b)
