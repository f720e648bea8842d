"""Integer arithmetic and bit manipulation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.lanes import Array
from tilec.sim.ptx.decoding import DTYPES, Instruction, decodes
from tilec.sim.ptx.state import block_of

_NUMBERS = frozenset(f"{sign}{bits}" for sign in "us" for bits in (16, 32, 64))
_PAIRS = frozenset(("u16x2", "s16x2"))
_BITS = frozenset(("b16", "b32", "b64"))
_WORDS = frozenset(("u32", "s32", "u64", "s64"))
_LOW_WORD, _WORD_BITS, _ONE = np.uint64(0xFFFFFFFF), np.uint64(32), np.uint64(1)

# The source byte of each result byte, as a selector for the default mode, by the low two bits of the operand.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
_BYTE_BITS = (np.arange(256)[:, None] >> np.arange(8)) & 1
_BYTE_POPULATIONS = _BYTE_BITS.sum(axis=1)
_REVERSED_BYTES = (_BYTE_BITS << np.arange(7, -1, -1)).sum(axis=1).astype(np.uint8)


def _width(kind: str) -> int:
    return 8 * DTYPES[kind].itemsize


def _doubled(kind: str) -> str:
    if _width(kind) == 64:
        raise ValueError("there is no type twice as wide")
    return f"{kind[0]}{2 * _width(kind)}"


def _saturate(values: Array) -> Array:
    return np.clip(values, -(2**31), 2**31 - 1)


def _parts(values: Array, dtype: str) -> Array:
    return np.ascontiguousarray(values).view(dtype).reshape(len(values), -1)


def _on_pairs(instruction: Instruction, function: Callable[[Array, Array], Array], kind: str) -> Step:
    half = "i2" if kind[0] == "s" else "u2"
    return instruction.compute(
        lambda a, b: function(_parts(a, half), _parts(b, half)).view(np.uint32)[:, 0], "b32", ["b32"] * 2
    )


def _with_carry(instruction: Instruction, kind: str, terms: Callable[..., tuple[Array, Array]], count: int) -> Step:
    """Adds or subtracts two terms, with the carry flag going in for `addc` and its like, and out for `.cc`."""
    subtracts, uses_carry = instruction.name.startswith("sub"), instruction.name.endswith("c")
    sets_carry, unsigned = instruction.flag("cc"), f"u{_width(kind)}"
    readers = [instruction.source(position + 1, kind, full=True) for position in range(count)]
    write = instruction.target(0, unsigned)

    def run(group: Group) -> None:
        flags = block_of(group).carry
        a, b = (term.astype(DTYPES[unsigned]) for term in terms(*[read(group) for read in readers]))
        carry = flags[group.index] & uses_carry
        result = a - b - carry if subtracts else a + b + carry
        if sets_carry:
            flags[group.index] = (a < b) | (carry & (a == b)) if subtracts else (result < a) | (carry & (result == a))
        write(group, result)

    return run


@decodes("add", "sub", "addc", "subc", types=_NUMBERS | _PAIRS)
def add(instruction: Instruction) -> Step:
    kind = instruction.choice(_NUMBERS | _PAIRS)
    function = np.add if instruction.name.startswith("add") else np.subtract
    if kind in _PAIRS:
        return _on_pairs(instruction, function, kind)
    if instruction.name.endswith("c") or "cc" in instruction.modifiers:
        return _with_carry(instruction, kind, lambda a, b: (a, b), 2)
    if kind == "s32" and instruction.flag("sat"):
        return instruction.compute(lambda a, b: _saturate(function(a, b, dtype=np.int64)), kind, [kind] * 2)
    return instruction.compute(function, kind, [kind] * 2)


def _high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (np.multiply(a, b, dtype=f"{a.dtype.kind}8") >> 8 * a.itemsize).astype(a.dtype)
    x, y = a.astype(np.uint64), b.astype(np.uint64)
    x_low, x_high, y_low, y_high = x & _LOW_WORD, x >> _WORD_BITS, y & _LOW_WORD, y >> _WORD_BITS
    middle = x_high * y_low + (x_low * y_low >> _WORD_BITS)
    high = x_high * y_high + (middle >> _WORD_BITS) + (x_low * y_high + (middle & _LOW_WORD) >> _WORD_BITS)
    return (high - y * (a < 0) - x * (b < 0)).astype(a.dtype)


def _product(instruction: Instruction, kind: str) -> tuple[Callable[[Array, Array], Array], str]:
    """The multiplication that the modifiers ask for, and the type of its result."""
    if instruction.name.endswith("24"):
        shift = 16 if instruction.choice(("lo", "hi")) == "hi" else 0
        return lambda a, b: (np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64) >> shift).astype(a.dtype), kind
    part = instruction.choice(("lo", "hi", "wide"))
    if part == "wide":
        wide = DTYPES[_doubled(kind)]
        return lambda a, b: np.multiply(a, b, dtype=wide), _doubled(kind)
    return (np.multiply if part == "lo" else _high_product), kind


@decodes("mul", "mul24", types=_NUMBERS)
def multiply(instruction: Instruction) -> Step:
    kind = instruction.choice(_NUMBERS)
    product, result = _product(instruction, kind)
    return instruction.compute(product, result, [kind] * 2)


@decodes("mad", "mad24", "madc", types=_NUMBERS)
def multiply_add(instruction: Instruction) -> Step:
    kind = instruction.choice(_NUMBERS)
    product, result = _product(instruction, kind)
    if instruction.name == "madc" or "cc" in instruction.modifiers:
        return _with_carry(instruction, kind, lambda a, b, c: (product(a, b), c), 3)
    if kind == "s32" and instruction.flag("sat"):
        return instruction.compute(lambda a, b, c: _saturate(product(a, b).astype(np.int64) + c), kind, [kind] * 3)
    return instruction.compute(lambda a, b, c: product(a, b) + c, result, [kind, kind, result])


@decodes("div", "rem", types=_NUMBERS)
def divide(instruction: Instruction) -> Step:
    kind = instruction.choice(_NUMBERS)
    wants_remainder = instruction.name == "rem"

    def function(a: Array, b: Array) -> Array:
        remainder = np.fmod(a, b)
        # The result for a zero divisor is unspecified, so it is poison.
        return np.where(b == 0, ~b, remainder if wants_remainder else (a - remainder) // b)

    return instruction.compute(function, kind, [kind] * 2)


@decodes("abs", "neg", types=_NUMBERS)
def change_sign(instruction: Instruction) -> Step:
    kind = instruction.choice(("s16", "s32", "s64"))
    return instruction.compute(np.abs if instruction.name == "abs" else np.negative, kind, [kind])


@decodes("min", "max", types=_NUMBERS | _PAIRS)
def extreme(instruction: Instruction) -> Step:
    kind = instruction.choice(_NUMBERS | _PAIRS)
    pick: Any = np.minimum if instruction.name == "min" else np.maximum
    function = (lambda a, b: np.maximum(pick(a, b), 0)) if instruction.flag("relu") else pick
    return _on_pairs(instruction, function, kind) if kind in _PAIRS else instruction.compute(function, kind, [kind] * 2)


@decodes("sad")
def absolute_difference(instruction: Instruction) -> Step:
    kind = instruction.choice(_NUMBERS)
    return instruction.compute(lambda a, b, c: c + np.where(a < b, b - a, a - b), kind, [kind] * 3)


@decodes("and", "or", "xor")
def logic(instruction: Instruction) -> Step:
    kind = instruction.choice(_BITS | {"pred"})
    return instruction.compute(getattr(np, f"bitwise_{instruction.name}"), kind, [kind] * 2)


@decodes("not", "cnot")
def complement(instruction: Instruction) -> Step:
    kind = instruction.choice(_BITS | {"pred"})
    return instruction.compute(np.invert if instruction.name == "not" else np.logical_not, kind, [kind])


@decodes("lop3")
def lookup_logic(instruction: Instruction) -> Step:
    kind = instruction.choice(("b32",))

    def function(a: Array, b: Array, c: Array, table: Array) -> Array:
        result = np.zeros(1, np.uint32)
        for row in range(8):
            if int(table[0]) >> row & 1:
                result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return instruction.compute(function, kind, [kind] * 4)


@decodes("shl", "shr")
def shift(instruction: Instruction) -> Step:
    kind = instruction.choice(_BITS if instruction.name == "shl" else _BITS | _NUMBERS)
    function: Any = np.left_shift if instruction.name == "shl" else np.right_shift
    dtype, width = DTYPES[kind], _width(kind)
    # Like PTX, NumPy shifts every bit out when the amount is the width.
    if instruction.names(2)[0].isdigit():
        amount = np.array([min(instruction.constant(2), width)], dtype)
        return instruction.compute(lambda a, _: function(a, amount), kind, [kind, "u32"])
    return instruction.compute(lambda a, b: function(a, np.minimum(b, width).astype(dtype)), kind, [kind, "u32"])


@decodes("shf")
def funnel_shift(instruction: Instruction) -> Step:
    left, clamps = instruction.choice(("l", "r")) == "l", instruction.choice(("clamp", "wrap")) == "clamp"

    def function(low: Array, high: Array, amount: Array) -> Array:
        amount = np.minimum(amount, 32) if clamps else amount & 31
        both = high.astype(np.uint64) << _WORD_BITS | low
        return both << amount >> _WORD_BITS if left else both >> amount

    return instruction.compute(function, instruction.choice(("b32",)), ["b32"] * 3)


def _population(values: Array) -> Array:
    return _BYTE_POPULATIONS[_parts(values, "u1")].sum(axis=1)


def _bit_length(values: Array) -> Array:
    wide = values.astype(np.uint64)
    high = wide >> _WORD_BITS
    return np.where(high > 0, np.frexp(high.astype(np.float64))[1] + 32, np.frexp(wide.astype(np.float64))[1])


@decodes("popc", "clz")
def count_bits(instruction: Instruction) -> Step:
    kind = instruction.choice(("b32", "b64"))
    if instruction.name == "popc":
        return instruction.compute(_population, "u32", [kind])
    return instruction.compute(lambda a: _width(kind) - _bit_length(a), "u32", [kind])


@decodes("bfind")
def find_bit(instruction: Instruction) -> Step:
    kind, as_shift = instruction.choice(_WORDS), instruction.flag("shiftamt")

    def function(a: Array) -> Array:
        length = _bit_length(np.where(a < 0, ~a, a))
        return np.where(length == 0, -1, _width(kind) - length if as_shift else length - 1)

    return instruction.compute(function, "u32", [kind])


@decodes("brev")
def reverse_bits(instruction: Instruction) -> Step:
    kind = instruction.choice(("b32", "b64"))
    return instruction.compute(
        lambda a: np.ascontiguousarray(_REVERSED_BYTES[_parts(a, "u1")[:, ::-1]]).view(a.dtype)[:, 0], kind, [kind]
    )


def _low_bits(count: Array) -> Array:
    return (_ONE << count.astype(np.uint64)) - _ONE


@decodes("bfe")
def extract_field(instruction: Instruction) -> Step:
    kind = instruction.choice(_WORDS)

    def function(a: Array, start: Array, length: Array) -> Array:
        # An arithmetic shift repeats the sign, as a field that runs past the top must.
        shifted = (a >> np.minimum(start & 255, _width(kind)).astype(a.dtype)).astype(np.uint64)
        length = np.minimum(length & 255, 64)
        mask = _low_bits(length)
        if kind[0] == "u":
            return shifted & mask
        return np.where(shifted & (mask ^ mask >> _ONE), shifted | ~mask, shifted & mask)

    return instruction.compute(function, kind, [kind, "u32", "u32"])


@decodes("bfi")
def insert_field(instruction: Instruction) -> Step:
    kind = instruction.choice(("b32", "b64"))

    def function(field: Array, base: Array, start: Array, length: Array) -> Array:
        mask = _low_bits(length & 255) << (start & 255)
        return base & ~mask | field.astype(np.uint64) << (start & 255) & mask

    return instruction.compute(function, kind, [kind, kind, "u32", "u32"])


@decodes("bmsk")
def bit_mask(instruction: Instruction) -> Step:
    clamps = instruction.choice(("clamp", "wrap")) == "clamp"

    def function(start: Array, length: Array) -> Array:
        start, length = (np.minimum(value, 32) if clamps else value & 31 for value in (start, length))
        return _low_bits(length) << start

    return instruction.compute(function, instruction.choice(("b32",)), ["b32"] * 2)


@decodes("szext")
def extend_field(instruction: Instruction) -> Step:
    clamps, kind = instruction.choice(("clamp", "wrap")) == "clamp", instruction.choice(("u32", "s32"))

    def function(a: Array, length: Array) -> Array:
        unused = (32 - (np.minimum(length, 32) if clamps else length & 31)).astype(a.dtype)
        return a << unused >> unused

    return instruction.compute(function, kind, [kind, "u32"])


@decodes("prmt")
def permute_bytes(instruction: Instruction) -> Step:
    mode = instruction.option(_PERMUTE_MODES)

    def function(low: Array, high: Array, selector: Array) -> Array:
        if mode:
            selector = np.array(_PERMUTE_MODES[mode], np.uint32)[selector & 3]
        nibbles = selector[:, None] >> np.array([0, 4, 8, 12], np.uint32)
        both = high.astype(np.uint64) << _WORD_BITS | low
        picked = (both[:, None] >> (nibbles & 7) * 8).astype(np.int8)
        return np.where(nibbles & 8, picked >> 7, picked).view(np.uint32)[:, 0]

    return instruction.compute(function, instruction.choice(("b32",)), ["b32"] * 3)


@decodes("dp4a", "dp2a")
def dot_product(instruction: Instruction) -> Step:
    first, second = (DTYPES[instruction.choice(("u32", "s32"))].kind for _ in range(2))
    size, chosen = 1, slice(4)
    if instruction.name == "dp2a":
        size, chosen = 2, slice(2) if instruction.choice(("lo", "hi")) == "lo" else slice(2, 4)

    def function(a: Array, b: Array, c: Array) -> Array:
        return c + (_parts(a, f"{first}{size}").astype(np.int64) * _parts(b, f"{second}1")[:, chosen]).sum(axis=1)

    return instruction.compute(function, "b32", ["b32"] * 3)
