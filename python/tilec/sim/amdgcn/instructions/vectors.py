"""Moves between values, the lanes of vectors and the fields of structs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilec.sim.amdgcn.decoding import Instruction, decodes
from tilec.sim.amdgcn.instructions.integer import OPERATIONS, operation
from tilec.sim.amdgcn.types import poison
from tilec.sim.machine.block import Step
from tilec.sim.machine.lanes import Array


@decodes("freeze")
def freeze(instruction: Instruction) -> Step:
    return instruction.compute(lambda value: value, instruction.operand())


def _choose(condition: Array, a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return tuple(_choose(condition, *pair) for pair in zip(a, b))
    return np.where(condition, a, b)


@decodes("select")
def select(instruction: Instruction) -> Step:
    return instruction.compute(_choose, *instruction.operands())


@decodes("extractelement")
def extract(instruction: Instruction) -> Step:
    vector, index = instruction.operands()
    lanes = vector.type.lanes
    if instruction.known(index) is not None:
        first = instruction.constant(index) % lanes
        return instruction.compute(lambda values: values[:, first : first + 1], vector)
    return instruction.compute(lambda v, i: np.take_along_axis(v, i.astype(np.intp) % lanes, axis=1), vector, index)


@decodes("insertelement")
def insert(instruction: Instruction) -> Step:
    vector, element, index = instruction.operands()
    lanes = np.arange(vector.type.lanes)
    if instruction.known(index) is None:
        return instruction.compute(lambda v, x, i: np.where(lanes == i, x, v), vector, element, index)
    lane = instruction.constant(index) % len(lanes)

    def function(values: Array, value: Array) -> Array:
        new = values.repeat(len(value), axis=0) if len(values) < len(value) else values.copy()
        new[:, lane] = value[:, 0]
        return new

    return instruction.compute(function, vector, element)


@decodes("shufflevector")
def shuffle(instruction: Instruction) -> Step:
    first, second, mask = instruction.operands()
    lanes, filler = first.type.lanes, poison(first.type._replace(lanes=1))
    # A poisoned index is all ones, and picks the filler.
    picks = np.minimum(instruction.known(mask)[0], 2 * lanes).astype(np.intp)
    if picks.max() < lanes:
        return instruction.compute(lambda values: values.take(picks, axis=1), first)

    def function(a: Array, b: Array) -> Array:
        both = np.empty((max(len(a), len(b)), 2 * lanes + 1), a.dtype)
        both[:, :lanes], both[:, lanes:-1], both[:, -1:] = a, b, filler
        return both.take(picks, axis=1)

    return instruction.compute(function, first, second)


@decodes("extractvalue")
def extract_field(instruction: Instruction) -> Step:
    struct = instruction.operand()
    instruction.expect(",")
    field = int(instruction.next())
    return instruction.compute(lambda fields: fields[field], struct)


@decodes(*(f"llvm.vector.reduce.{name}" for name in OPERATIONS))
def reduce(instruction: Instruction) -> Step:
    combine = operation(instruction.name.split(".")[3], instruction.returns)
    return instruction.compute(lambda v: functools.reduce(combine, np.hsplit(v, v.shape[1])), *instruction.arguments)
