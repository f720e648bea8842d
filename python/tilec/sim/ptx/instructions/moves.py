"""Moves, comparisons and selections."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.lanes import Array
from tilec.sim.ptx.decoding import DTYPES, INTEGER_TYPES, Instruction, Reader, decodes
from tilec.sim.ptx.instructions.floating import FLOAT_TYPES, pack, unpack

_VALUE_TYPES = INTEGER_TYPES | {"f32", "f64"}
_ORDERINGS: dict[str, Any] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_INTEGER_COMPARISONS = {**_ORDERINGS, "lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal}
_FLOAT_COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    **_ORDERINGS,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


@decodes("mov")
def move(instruction: Instruction) -> Step:
    kind = instruction.choice(_VALUE_TYPES | {"pred"})
    instruction.expect_operands(2)
    targets, sources = len(instruction.names(0)), len(instruction.names(1))
    if targets == sources == 1:
        read, write = instruction.source(1, kind), instruction.target(0, kind)
        return lambda group: write(group, read(group))
    count, whole = max(targets, sources), DTYPES[kind]
    part = f"b{8 * whole.itemsize // count}"
    if part not in DTYPES:
        raise ValueError(f".{kind} cannot be cut into {count} parts")
    if sources > 1:
        read, write = instruction.vector_source(1, part, count), instruction.target(0, kind)
        return lambda group: write(group, read(group).view(whole)[:, 0])
    read, write = instruction.source(1, kind, full=True), instruction.vector_target(0, part, count)
    return lambda group: write(group, read(group).view(DTYPES[part]).reshape(-1, count))


@decodes("selp")
def select(instruction: Instruction) -> Step:
    kind = instruction.choice(_VALUE_TYPES)
    return instruction.compute(lambda a, b, condition: np.where(condition, a, b), kind, [kind, kind, "pred"])


@decodes("slct")
def select_by_sign(instruction: Instruction) -> Step:
    kind, tested = instruction.choice(_VALUE_TYPES), instruction.choice(("s32", "f32"))
    return instruction.compute(lambda a, b, c: np.where(c >= 0, a, b), kind, [kind, kind, tested])


def _comparison(instruction: Instruction, kind: str) -> Reader:
    first, second = instruction.source(1, kind), instruction.source(2, kind)
    table = _FLOAT_COMPARISONS if kind in FLOAT_TYPES else _INTEGER_COMPARISONS
    compare = table[instruction.choice(table)]
    flushes = kind in FLOAT_TYPES and instruction.flag("ftz")
    if kind in _VALUE_TYPES and not flushes:
        return lambda group: compare(first(group), second(group))
    return lambda group: compare(unpack(first(group), kind, flushes), unpack(second(group), kind, flushes))


def _combination(instruction: Instruction) -> Callable[[Group, Array], Array]:
    name = instruction.option(("and", "or", "xor"))
    instruction.expect_operands(4 if name else 3)
    if not name:
        return lambda group, outcome: outcome
    combine, other = getattr(np, f"logical_{name}"), instruction.source(3, "pred")
    return lambda group, outcome: combine(outcome.T, other(group)).T


@decodes("setp")
def set_predicate(instruction: Instruction) -> Step:
    kind = instruction.choice(INTEGER_TYPES | FLOAT_TYPES)
    compare, combine = _comparison(instruction, kind), _combination(instruction)
    first, *others = (instruction.target(name, "pred") for name in instruction.names(0))
    if not others:
        return lambda group: first(group, combine(group, compare(group)))

    def run(group: Group) -> None:
        outcome = compare(group)
        both = combine(group, outcome if outcome.ndim == 2 else np.stack([outcome, ~outcome], axis=1))
        first(group, both[:, 0])
        others[0](group, both[:, 1])

    return run


@decodes("set")
def set_value(instruction: Instruction) -> Step:
    result, kind = (instruction.choice(INTEGER_TYPES | FLOAT_TYPES) for _ in range(2))
    compare, combine, write = _comparison(instruction, kind), _combination(instruction), instruction.target(0, result)

    def run(group: Group) -> None:
        outcome = combine(group, compare(group))
        if result in FLOAT_TYPES:
            write(group, pack(outcome.astype(np.float64), result))
        else:
            write(group, outcome @ np.array([0xFFFF, 0xFFFF0000]) if outcome.ndim == 2 else -outcome.astype(np.int64))

    return run
