"""Counts bank conflicts in LDS, and lists the layouts among which to find the fewest. It imports no MLIR.

A wave's access is served in phases. Lanes of one phase conflict if they touch different words of one bank.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilec.layout.banks import best_swizzle, busiest_bank
from tilec.layout.digits import Digit, Table
from tilec.layout.layout import TileLayout

_WORD, _VECTOR = 4, 16
_PANEL_BYTES = (128, 256, 64, 32, 16)
# The order in which 16-byte reads go, as AMD measured them. The upper half of a wave of 64 follows in the same way.
_PAIRED_QUADS = [0, 5, 1, 4, 2, 7, 3, 6]
# By the start of a chip's name. The other chips of RDNA4 are taken to be like gfx1201.
_QUADS = {"gfx95": [0, 3, 5, 6, 1, 2, 4, 7], "gfx12": list(range(8))}

# The extent and stride of each digit of a row's number, in the order of memory.
_Rows = list[tuple[int, int]]


class Access(NamedTuple):
    """Lane `l` touches `size` bytes, from element `(rows[l], columns[l])` of a matrix."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    size: int
    writes: bool = False
    transposes: bool = False


def phases(chip: str, lanes: int, size: int, writes: bool = False) -> Table:
    """The lanes of each phase."""
    order = np.arange(lanes)
    if size == _VECTOR and not writes:
        order = order // 32 * 32 + np.array(_QUADS.get(chip[:5], _PAIRED_QUADS))[order // 4 % 8] * 4 + order % 4
    served = (32 if writes else _banks(chip)) * _WORD // max(size, _WORD)
    return order.reshape(-1, min(served, lanes))


def _banks(chip: str) -> int:
    return 64 if chip == "gfx950" else 32


def conflicts(chip: str, addresses: Table, size: int, writes: bool = False) -> int:
    """How many cycles an access takes beyond one for each phase. `addresses` has one aligned byte for each lane."""
    unit = max(size, _WORD)
    pieces = addresses[phases(chip, len(addresses), size, writes)] // unit
    return int((busiest_bank(pieces, _banks(chip) * _WORD // unit) - 1).sum())


def _swizzles() -> Iterator[tuple[int, int] | None]:
    """Masks and shifts on byte offsets, simplest first. None of them parts the bytes of a vector."""
    yield None
    for count in range(1, 5):
        for lowest in range(4, 9 - count):
            yield from (((1 << count) - 1 << lowest, shift) for shift in range(count, 14 - lowest))


def _row_orders(count: int, reads: Sequence[Access], is_transposed: bool) -> Iterator[_Rows]:
    """Orders in which the rows that are touched together are neighbours, so that one swizzle can part them all."""
    yield [(count, 1)]
    # A transposing read may take rows 0 to 3 together with 8 to 11.
    if count % 16 == 0 and any(access.transposes for access in reads):
        yield [(4, 1), (2, 8), (2, 4), (count // 16, 16)]
    # The lanes that write a transposed tile are several rows apart, as are those that read a bundle.
    for gap in (4, 2, 8) if is_transposed else ():
        if count % gap == 0:
            yield [(count // gap, gap), (gap, 1)]


def _panels(shape: tuple[int, ...], columns: int, rows: _Rows) -> TileLayout:
    """With no swizzle."""
    row, column = len(shape) - 2, len(shape) - 1
    digits = [Digit(columns, 1, column), *(Digit(*each, row) for each in rows)]
    outer = [Digit(shape[dim], 1, dim) for dim in reversed(range(row))]
    return TileLayout.memory(shape, [*digits, Digit(shape[column] // columns, columns, column), *outer])


@functools.lru_cache(maxsize=256)
def least_conflicted(
    chip: str, lanes: int, shape: tuple[int, ...], bits: int, reads: tuple[Access, ...], write: Access | None = None
) -> TileLayout | None:
    """The best layout for `reads`, and for `write` or else a plain copy. None if its rows are not whole vectors."""
    rows, row_bytes = shape[-2], shape[-1] * bits // 8
    if shape[-1] * bits % (8 * _VECTOR):
        return None
    copied = np.divmod(np.arange(lanes) * 8 * _VECTOR // bits % (rows * shape[-1]), shape[-1])
    accesses = [*reads, write or Access(tuple(copied[0]), tuple(copied[1]), _VECTOR, writes=True)]

    def in_panels(width: int, order: _Rows) -> tuple[TileLayout, list[Table]]:
        layout = _panels(shape, width * 8 // bits, order)
        places = (np.ravel_multi_index((each.rows, each.columns), shape[-2:], mode="wrap") for each in accesses)
        return layout, [layout.positions[elements] * bits // 8 for elements in places]

    def cost(offsets: Sequence[Table]) -> int:
        return sum(conflicts(chip, at, access.size, access.writes) for at, access in zip(offsets, accesses))

    widths = [width for width in dict.fromkeys((row_bytes, *_PANEL_BYTES)) if row_bytes % width == 0]
    swizzles = [xor for xor in _swizzles() if not xor or rows * row_bytes % (1 << xor[0].bit_length()) == 0]
    orders = (in_panels(width, order) for width in widths for order in _row_orders(rows, reads, write is not None))
    return best_swizzle(orders, swizzles, bits, cost)
