"""Integer arithmetic, comparisons and addresses. Where LLVM's result is poison, any value will do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.sim.amdgcn.decoding import Instruction, decodes
from tilec.sim.amdgcn.symbols import Operand
from tilec.sim.amdgcn.types import Type, as_signed, to_bytes, wrapping
from tilec.sim.machine.block import Step
from tilec.sim.machine.lanes import Array


def _nonzero(divisor: Array) -> Array:
    return divisor + (divisor == 0).astype(divisor.dtype)


def _remainder(a: Array, b: Array) -> Array:
    return np.fmod(a, b) if a.dtype != object else np.sign(a) * (abs(a) % abs(_nonzero(b)))


# Each function, and whether it reads its operands as signed.
OPERATIONS: dict[str, tuple[Callable[..., Array], bool]] = {
    "add": (np.add, False),
    "sub": (np.subtract, False),
    "mul": (np.multiply, False),
    "and": (np.bitwise_and, False),
    "or": (np.bitwise_or, False),
    "xor": (np.bitwise_xor, False),
    "shl": (np.left_shift, False),
    "lshr": (np.right_shift, False),
    "ashr": (np.right_shift, True),
    "udiv": (lambda a, b: a // _nonzero(b), False),
    "urem": (lambda a, b: a % _nonzero(b), False),
    "sdiv": (lambda a, b: (a - _remainder(a, b)) // _nonzero(b), True),
    "srem": (_remainder, True),
    "umin": (np.minimum, False),
    "umax": (np.maximum, False),
    "smin": (np.minimum, True),
    "smax": (np.maximum, True),
}
_COMPARISONS = {
    **{"eq": np.equal, "ne": np.not_equal},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
}


def operation(name: str, type_: Type) -> Callable[[Array, Array], Array]:
    function, is_signed = OPERATIONS[name]
    if not is_signed and (type_.is_whole_bytes or name in ("and", "or", "xor")):
        return function
    wrap = wrapping(type_)
    if type_.bits > 64 and name in ("shl", "lshr", "ashr"):
        # Python would make a number of any length from a poisoned count.
        shift, signed = function, as_signed(type_)
        return lambda a, b: wrap(shift(signed(a) if is_signed else a, b % type_.bits))
    widen = as_signed(type_) if is_signed else (lambda x: x.view(np.uint8)) if type_.bits == 1 else (lambda x: x)
    return lambda a, b: wrap(function(widen(a), widen(b)))


@decodes(*(name for name in OPERATIONS if name[1:] not in ("min", "max")))
def binary(instruction: Instruction) -> Step:
    first = instruction.operand()
    return instruction.compute(operation(instruction.name, first.type), first, instruction.like(first))


@decodes("llvm.umin", "llvm.umax", "llvm.smin", "llvm.smax")
def extreme(instruction: Instruction) -> Step:
    return instruction.compute(operation(instruction.name.split(".")[1], instruction.returns), *instruction.arguments)


@decodes("icmp")
def compare(instruction: Instruction) -> Step:
    predicate, first = instruction.next(), instruction.operand()
    test, signed = _COMPARISONS[predicate[-2:]], as_signed(first.type)
    function = (lambda a, b: test(signed(a), signed(b))) if predicate[0] == "s" else test
    return instruction.compute(function, first, instruction.like(first))


@decodes("getelementptr")
def address(instruction: Instruction) -> Step:
    element = instruction.type()
    instruction.expect(",")
    base, *indices = instruction.operands()
    dtype, offset = base.type.dtype, 0
    varying: list[Operand] = []
    terms = []
    for index in indices:
        if index.type.lanes == 1 and instruction.known(index) is not None:
            offset += instruction.constant(index, signed=True) * element.stride
        else:
            varying.append(index)
            terms.append((as_signed(index.type), dtype.type(element.stride)))
        element = element.fields[0] if element.fields else element._replace(lanes=1)
    constant = dtype.type(offset % (1 << base.type.bits))

    def function(total: Array, *values: Array) -> Array:
        for value, (signed, stride) in zip(values, terms):
            total = total + signed(value).astype(dtype) * stride
        return total + constant if constant else total

    return instruction.compute(function, base, *varying)


def _exactly(instruction: Instruction, function: Callable[..., Any], count: int, is_signed: bool = False) -> Step:
    """Applies a function of Python's integers to the first `count` arguments."""
    arguments, wrap = instruction.arguments[:count], wrapping(instruction.returns)
    signed, each = as_signed(arguments[0].type), np.frompyfunc(function, count, 1)
    return instruction.compute(lambda *values: wrap(each(*(signed(v) if is_signed else v for v in values))), *arguments)


@decodes("llvm.abs")
def absolute(instruction: Instruction) -> Step:
    signed, wrap = as_signed(instruction.returns), wrapping(instruction.returns)
    return instruction.compute(lambda a: wrap(abs(signed(a))), instruction.arguments[0])


@decodes("llvm.ctpop", "llvm.ctlz", "llvm.cttz", "llvm.bswap", "llvm.bitreverse")
def bit_function(instruction: Instruction) -> Step:
    bits = instruction.returns.bits
    functions: dict[str, Callable[[int], int]] = {
        "ctpop": int.bit_count,
        "ctlz": lambda a: bits - a.bit_length(),
        "cttz": lambda a: (a & -a).bit_length() - 1 if a else bits,
        "bswap": lambda a: int.from_bytes(a.to_bytes(bits // 8, "little"), "big"),
        "bitreverse": lambda a: int(f"{a:0{bits}b}"[::-1], 2),
    }
    return _exactly(instruction, functions[instruction.name.split(".")[1]], 1)


@decodes("llvm.fshl", "llvm.fshr")
def funnel_shift(instruction: Instruction) -> Step:
    bits, is_left = instruction.returns.bits, "fshl" in instruction.name
    return _exactly(instruction, lambda a, b, n: (a << bits | b) >> (bits - n % bits if is_left else n % bits), 3)


@decodes("llvm.scmp", "llvm.ucmp")
def three_way_compare(instruction: Instruction) -> Step:
    return _exactly(instruction, lambda a, b: (a > b) - (a < b), 2, "scmp" in instruction.name)


@decodes(*(f"llvm.{sign}{name}.{kind}" for sign in "su" for name in ("add", "sub", "mul") for kind in ("sat", "with")))
def bounded(instruction: Instruction) -> Step:
    """Arithmetic that saturates, or says whether it overflowed."""
    type_, name = instruction.arguments[0].type, instruction.name.split(".")[1]
    low = -(1 << type_.bits - 1) if name[0] == "s" else 0
    high, signed, wrap = low + (1 << type_.bits) - 1, as_signed(type_), wrapping(type_)

    def function(*values: Array) -> Any:
        exact = OPERATIONS[name[1:]][0](*((signed(value) if low else value).astype(object) for value in values))
        nearest = np.minimum(np.maximum(exact, np.array(low, object)), np.array(high, object))
        return (wrap(exact), nearest != exact) if instruction.returns.kind == "struct" else wrap(nearest)

    return instruction.compute(function, *instruction.arguments)


@decodes("llvm.amdgcn.perm")
def permute_bytes(instruction: Instruction) -> Step:
    def function(high: int, low: int, selectors: int) -> int:
        data = (high << 32 | low).to_bytes(8, "little")
        choices = [*data, *(255 * (byte >> 7) for byte in data[1::2]), 0, 255]
        return int.from_bytes(bytes(choices[min(each, 13)] for each in selectors.to_bytes(4, "little")), "little")

    return _exactly(instruction, function, 3)


@decodes("llvm.amdgcn.sdot4", "llvm.amdgcn.udot4", "llvm.amdgcn.sudot4")
def dot_bytes(instruction: Instruction) -> Step:
    *operands, total, clamp = instruction.arguments
    if instruction.constant(clamp):
        raise ValueError("clamping is not modelled")
    signs = (
        [instruction.constant(flag) for flag in operands[::2]]
        if len(operands) == 4
        else ["sdot" in instruction.name] * 2
    )
    factors = operands[1::2] if len(operands) == 4 else operands

    def function(a: Array, b: Array, c: Array) -> Array:
        left, right = (to_bytes(x, total.type).view("i1" if sign else "u1") for x, sign in zip((a, b), signs))
        return c + (left.astype(np.int32) * right).sum(axis=1, keepdims=True).astype(np.uint32)

    return instruction.compute(function, *factors, total)
