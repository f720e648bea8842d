"""Inline assembly whose instructions are arithmetic on 32-bit registers, in their plain form."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.sim.amdgcn.decoding import Instruction, decodes
from tilec.sim.amdgcn.instructions.floating import EXACT, IN_DOUBLE
from tilec.sim.machine.block import Step
from tilec.sim.machine.formats import sum_to_odd
from tilec.sim.machine.lanes import Array

# Each function takes and gives uint32.
_Function = Callable[..., Array]
_WITHOUT_EFFECT = ("s_nop", "s_setprio", "s_waitcnt_vscnt")


def _on(dtype: type, function: Callable[..., Any], wide: type | None = None) -> _Function:
    """`function` of registers that hold `dtype`, computed in the type `wide`."""
    return lambda *words: function(*(x.view(dtype).astype(wide or dtype) for x in words)).astype(dtype).view(np.uint32)


def _converting(source: type, result: type, function: Callable[[Array], Array] = np.positive) -> _Function:
    return lambda word: function(word.view(source)).astype(result).view(np.uint32)


def _to_integer(result: type) -> _Function:
    limits = np.iinfo(result)
    return _converting(np.float32, result, lambda x: np.clip(np.nan_to_num(x.astype(float)), limits.min, limits.max))


def _permuted(high: Array, low: Array, selectors: Array) -> Array:
    """A selector picks one of eight bytes; from 8 on, the sign of a 16-bit part; at 12 zeros, and beyond that ones."""
    pool = high << 32 | low
    result: Array = np.zeros((), np.uint64)
    for place in (0, 8, 16, 24):
        selector = selectors >> place & 255
        sign = (pool >> (16 * (selector & 3) + 15) & 1) * 255
        byte = np.where(selector < 8, pool >> 8 * (selector & 7) & 255, sign)
        result = result | np.where(selector < 12, byte, (selector > 12).astype(np.uint64) * 255) << place
    return result


_UNSIGNED: dict[str, _Function] = {
    "mov_b32": np.positive,
    "not_b32": np.invert,
    **{f"{name}_b32": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")},
    **dict.fromkeys(("add_u32", "add_nc_u32"), np.add),
    **dict.fromkeys(("sub_u32", "sub_nc_u32"), np.subtract),
    "add3_u32": lambda a, b, c: a + b + c,
    "mul_lo_u32": np.multiply,
    "mul_hi_u32": lambda a, b: a * b >> 32,
    "min_u32": np.minimum,
    "max_u32": np.maximum,
    "lshlrev_b32": lambda count, a: a << (count & 31),
    "lshrrev_b32": lambda count, a: a >> (count & 31),
    "lshl_or_b32": lambda a, count, b: a << (count & 31) | b,
    "lshl_add_u32": lambda a, count, b: (a << (count & 31)) + b,
    "and_or_b32": lambda a, b, c: a & b | c,
    "or3_b32": lambda a, b, c: a | b | c,
    "bfe_u32": lambda a, start, count: a >> (start & 31) & (1 << (count & 31)) - 1,
    "bfi_b32": lambda mask, a, b: mask & a | ~mask & b,
    "alignbit_b32": lambda high, low, count: (high << 32 | low) >> (count & 31),
    "perm_b32": _permuted,
}
_SIGNED: dict[str, _Function] = {
    "min_i32": np.minimum,
    "max_i32": np.maximum,
    "mul_hi_i32": lambda a, b: a * b >> 32,
    "ashrrev_i32": lambda count, a: a >> (count & 31),
}
_FLOAT: dict[str, _Function] = {
    **{"add_f32": np.add, "sub_f32": np.subtract, "mul_f32": np.multiply},
    **{f"{name}_f32": EXACT[name] for name in ("floor", "ceil", "trunc")},
    **{"rndne_f32": np.rint, "min_f32": EXACT["minnum"], "max_f32": EXACT["maxnum"]},
    **{f"{name}_f32": IN_DOUBLE[f"amdgcn.{name}"] for name in ("log", "rcp", "rsq", "sqrt")},
    "exp_f32": IN_DOUBLE["amdgcn.exp2"],
    "fma_f32": lambda a, b, c: sum_to_odd(a * b, c),
}
_OPERATIONS: dict[str, _Function] = {
    **{f"v_{name}": _on(np.uint32, function, np.uint64) for name, function in _UNSIGNED.items()},
    **{f"v_{name}": _on(np.int32, function, np.int64) for name, function in _SIGNED.items()},
    **{f"v_{name}": _on(np.float32, function, np.float64) for name, function in _FLOAT.items()},
    "v_cvt_f32_i32": _converting(np.int32, np.float32),
    "v_cvt_f32_u32": _converting(np.uint32, np.float32),
    "v_cvt_i32_f32": _to_integer(np.int32),
    "v_cvt_u32_f32": _to_integer(np.uint32),
}


def _operand(text: str) -> int | Array:
    """The number of a register, or a constant."""
    if found := re.fullmatch(r"\$\{?(\d+)\}?", text):
        return int(found[1])
    if re.fullmatch(r"-?\d+\.\d*", text):
        return np.array([[float(text)]], np.float32).view(np.uint32)
    if re.fullmatch(r"-?(0x[\da-fA-F]+|0|[1-9]\d*)", text):
        return np.array([[int(text, 0) % 2**32]], np.uint32)
    raise ValueError(f"the operand '{text}' is not modelled in inline assembly")


def _statements(text: str) -> list[tuple[_Function, int, list[int | Array]]]:
    found = []
    for line in filter(None, (line.partition(";")[0].strip() for line in text.split("\n"))):
        name, *operands = re.split(r"\s*,\s*|\s+", line)
        if name in _WITHOUT_EFFECT:
            continue
        if (function := _OPERATIONS.get(re.sub("_e(32|64)$", "", name))) is None:
            raise ValueError(f"{name} is not modelled in inline assembly")
        target, *sources = map(_operand, operands)
        if not isinstance(target, int):
            raise ValueError(f"{name} needs a register for its result")
        found.append((function, target, sources))
    return found


@decodes("asm")
def inline_assembly(instruction: Instruction) -> Step:
    text, constraints = instruction.assembly
    returns, statements = instruction.returns, _statements(text)
    types = returns.fields if returns.kind == "struct" else () if returns.kind == "void" else (returns,)
    if any(type_.bits * type_.lanes != 32 for type_ in (*types, *(each.type for each in instruction.arguments))):
        raise ValueError("only 32-bit operands are modelled in inline assembly")
    if not types:
        if statements:
            raise ValueError("inline assembly changes a register that is not its result")
        return lambda group: None
    # An input whose constraint is a number starts in the register of that result.
    places = [int(each) if each.isdigit() else n for n, each in enumerate(constraints.split(",")) if n >= len(types)]

    def function(*inputs: Array) -> Any:
        registers = dict.fromkeys(range(len(types)), np.array([[2**32 - 1]], np.uint32))
        registers |= {place: np.ascontiguousarray(value).view(np.uint32) for place, value in zip(places, inputs)}
        for operation, target, sources in statements:
            registers[target] = operation(*(registers[x] if isinstance(x, int) else x for x in sources))
        results = tuple(registers[number].view(type_.dtype) for number, type_ in enumerate(types))
        return results if returns.kind == "struct" else results[0]

    return instruction.compute(function, *instruction.arguments)
