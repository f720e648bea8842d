"""Layouts of shared buffers: row-major, and the swizzled panels that copy and matrix engines read."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from .digits import Digit
from .layout import TileLayout

# In bytes. A panel of 16 bytes is not swizzled.
PANEL_WIDTHS = (128, 64, 32, 16)
PANEL_SHIFT = 3


def _outer_digits(shape: Sequence[int], dims: int) -> list[Digit]:
    return [Digit(shape[dim], 1, dim) for dim in reversed(range(dims))]


@functools.lru_cache(maxsize=256)
def linear(shape: tuple[int, ...], row_padding: int = 0) -> TileLayout:
    """Row-major, with `row_padding` unused elements after each row."""
    row = Digit(shape[-1] + row_padding, 1, len(shape) - 1)
    return TileLayout.memory(shape, [row, *_outer_digits(shape, len(shape) - 1)])


@functools.lru_cache(maxsize=256)
def panels(shape: tuple[int, ...], bits: int, width: int) -> TileLayout:
    """Cuts the last two dimensions into panels of `width` bytes, stored one after another.

    Within a panel, bits 7 and up of a byte address are XORed into bits 4 and up, so that the same 16 bytes of eight
    neighbouring rows fall in different banks.
    """
    row, column = len(shape) - 2, len(shape) - 1
    columns = width * 8 // bits
    digits = [Digit(columns, 1, column), Digit(shape[row], 1, row), Digit(shape[column] // columns, columns, column)]
    xor = ((width - 16) * 8 // bits, PANEL_SHIFT) if width > 16 else None
    return TileLayout.memory(shape, [*digits, *_outer_digits(shape, row)], xor)


def panel_widths(shape: tuple[int, ...], bits: int) -> list[int]:
    """The panel widths that a buffer can take, widest first."""
    if len(shape) < 2 or shape[-2] % 8:
        return []
    return [width for width in PANEL_WIDTHS if shape[-1] * bits % (width * 8) == 0]


@functools.lru_cache(maxsize=256)
def panel_width_of(layout: TileLayout, bits: int) -> int | None:
    """The width at which `panels` gives this layout, if there is one."""
    return next((w for w in panel_widths(layout.shape, bits) if layout == panels(layout.shape, bits, w)), None)


@functools.lru_cache(maxsize=256)
def contiguous_run(layout: TileLayout, limit: int) -> int:
    """The largest power of two up to `limit` such that aligned runs along a row are aligned runs in memory."""
    run = 1
    while run < limit and layout.shape[-1] % (2 * run) == 0:
        starts = layout.positions[::run]
        if (starts[::2] % (2 * run)).any() or (starts[1::2] != starts[::2] + run).any():
            break
        run *= 2
    return run
