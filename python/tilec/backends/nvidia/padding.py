"""The layout in which Blackwell multiplies 4-bit floats with the instructions for bytes."""

from __future__ import annotations

import functools

from tilec.layout import memory
from tilec.layout.digits import Digit
from tilec.layout.layout import TileLayout

_GROUP = 16


@functools.lru_cache(maxsize=64)
def padded_panels(shape: tuple[int, ...], width: int) -> TileLayout:
    """As `memory.panels` for bytes, but each 16 bytes hold 16 elements of 4 bits and then a gap."""
    row, column = len(shape) - 2, len(shape) - 1
    along = [Digit(_GROUP, 1, column), Digit(2, shape[column], column), Digit(width // _GROUP, _GROUP, column)]
    outer = [Digit(shape[dim], 1, dim) for dim in reversed(range(row))]
    digits = [*along, Digit(shape[row], 1, row), Digit(shape[column] // width, width, column), *outer]
    return TileLayout.memory(shape, digits, (2 * (width - 16), 3))


def padded_widths(shape: tuple[int, ...]) -> list[int]:
    return [width for width in memory.panel_widths(shape, 8) if width > _GROUP]


def padded_width_of(layout: TileLayout) -> int | None:
    return next((w for w in padded_widths(layout.shape) if layout == padded_panels(layout.shape, w)), None)
