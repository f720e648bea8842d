"""The factored form of a layout: mixed-radix digits plus an XOR. It is what the IR holds and code is made from."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

HOLE = -1
Table = npt.NDArray[Any]


class Digit(NamedTuple):
    """Takes `extent` values, and each step adds `stride` to coordinate `dim`. A stride of 0 replicates."""

    extent: int
    stride: int
    dim: int = 0


class Factors(NamedTuple):
    """The digits of each hardware axis, least significant first. `xor` is a mask and a shift on the offset."""

    axes: tuple[tuple[Digit, ...], ...]
    first: int = 0
    xor: tuple[int, int] | None = None

    @classmethod
    def of(cls, axes: Iterable[Iterable[Digit]], first: int = 0, xor: tuple[int, int] | None = None) -> Factors:
        return cls(tuple(_merged(digits) for digits in axes), first, xor)


def _merged(digits: Iterable[Digit]) -> tuple[Digit, ...]:
    merged: list[Digit] = []
    for extent, stride, dim in digits:
        digit = Digit(int(extent), int(stride), int(dim) if stride else 0)
        if merged and (merged[-1].stride * merged[-1].extent, merged[-1].dim) == (digit.stride, digit.dim):
            merged[-1] = merged[-1]._replace(extent=merged[-1].extent * digit.extent)
        elif digit.extent > 1:
            merged.append(digit)
    return tuple(merged)


def weighted(digits: Iterable[Digit]) -> Iterator[tuple[int, Digit]]:
    """Each digit with its place value."""
    weight = 1
    for digit in digits:
        yield weight, digit
        weight *= digit.extent


@functools.lru_cache(maxsize=64)
def axis_coordinates(digits: tuple[Digit, ...], rank: int) -> Table:
    """What each position along one hardware axis adds to each coordinate, as a [rank, positions] array."""
    positions = np.arange(math.prod(digit.extent for digit in digits))
    coordinates = np.zeros((rank, len(positions)), dtype=np.int64)
    for weight, digit in weighted(digits):
        coordinates[digit.dim] += positions // weight % digit.extent * digit.stride
    coordinates.flags.writeable = False
    return coordinates


def expand(shape: tuple[int, ...], factors: Factors) -> Table:
    """The table that `factors` stands for."""
    parts = [axis_coordinates(digits, len(shape)) for digits in factors.axes]
    pitches = np.array([math.prod(shape[dim + 1 :]) for dim in range(len(shape))], dtype=np.int64)
    table = functools.reduce(np.add.outer, [pitches @ part for part in parts])
    for dim, extent in enumerate(shape):
        if sum(part[dim].max() for part in parts) >= extent:
            table[functools.reduce(np.add.outer, [part[dim] for part in parts]) >= extent] = HOLE
    if factors.xor:
        return _permuted(table, *factors.xor)
    return _padded(table, factors.first, 0)


def _padded(table: Table, before: int, after: int) -> Table:
    holes = [np.full((count, *table.shape[1:]), HOLE, dtype=table.dtype) for count in (before, after)]
    return np.concatenate([holes[0], table, holes[1]]) if before or after else table


def _permuted(table: Table, mask: int, shift: int) -> Table:
    table = _padded(table, 0, -len(table) % (1 << mask.bit_length()))
    offsets = np.arange(len(table))
    return table[offsets ^ ((offsets >> shift) & mask)]


def distinct(table: Table) -> Table:
    """The entries in order, each once. `np.unique` is slower, and its first call imports `numpy.ma`."""
    ordered = np.sort(table, axis=None)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def trim(table: Table) -> Table:
    """Drops the holes at the end of each axis, so that equal layouts have equal tables."""
    if table.size and table.flat[-1] != HOLE:
        return np.array(table, order="C")
    held = table != HOLE
    ends = [np.flatnonzero(held.any(axis=1 - axis) if held.ndim == 2 else held) for axis in range(held.ndim)]
    return np.ascontiguousarray(table[tuple(slice(end[-1] + 1 if len(end) else 1) for end in ends)])


def factor(shape: tuple[int, ...], table: Table) -> Factors | None:
    """Guesses digits from the table's edges, and keeps a guess only if it gives the whole table back."""
    for factors in _guesses(shape, table):
        if np.array_equal(trim(expand(shape, factors)), table):
            return factors
    return None


def _guesses(shape: tuple[int, ...], table: Table) -> Iterator[Factors]:
    if table.ndim == 2:
        first = int(np.argmax((table != HOLE).any(axis=1)))
        thread, slot = _line_digits(shape, table[first:, 0]), _line_digits(shape, table[first])
        if thread is not None and slot is not None:
            yield Factors.of([thread, slot], first)
        return
    swizzles = [(((1 << bits) - 1) << base, 3) for bits in (3, 2, 1) for base in range(6)]
    for xor in (None, *swizzles):
        digits = _line_digits(shape, _permuted(table, *xor) if xor else table)
        if digits is not None:
            yield Factors.of([digits], xor=xor)


def _line_digits(shape: tuple[int, ...], line: Table) -> list[Digit] | None:
    if line[0] != 0:
        return None
    digits = []
    while len(line) > 1:
        if line[1] == HOLE:
            # Only the digit's first value holds anything: a stride that leaves the shape says so.
            dim, stride = 0, shape[0]
        else:
            step = np.unravel_index(line[1], shape)
            if np.count_nonzero(step) > 1:
                return None
            dim = int(np.argmax(step))
            stride = int(step[dim])
        coordinate = np.arange(len(line)) * stride
        expected = np.where(coordinate < shape[dim], coordinate * math.prod(shape[dim + 1 :]), HOLE)
        wrong = np.flatnonzero(line != expected)
        extent = int(wrong[0]) if len(wrong) else len(line)
        digits.append(Digit(extent, stride, dim))
        line = line[::extent]
    return digits
