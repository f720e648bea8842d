"""Finds the 8 x 8 matrices in a loop's layout, which a warp can move to or from shared memory in one instruction.

A matrix is one 32-bit register on each lane of a warp. Lanes `4r` to `4r + 3` hold row `r`, which has 16 bytes.
"""

from __future__ import annotations

import math

import numpy as np

from .digits import HOLE
from .layout import TileLayout

ROWS, LANES_PER_ROW = 8, 4


def contiguous_dim(layout: TileLayout, threads: range, packed: int, transposed: bool) -> int | None:
    """The dimension along which each row, or if `transposed` each column, is an aligned run of elements.

    A register holds `packed` neighbouring slots.
    """
    table, warp = layout.table[threads.start :], ROWS * LANES_PER_ROW
    if len(table) != len(threads) or len(table) % warp or layout.extent % packed or (table == HOLE).any():
        return None
    # The axes become warp, register, row, lane of the row, and place in the register.
    matrices = table.reshape(-1, ROWS, LANES_PER_ROW, layout.extent // packed, packed).transpose(0, 3, 1, 2, 4)
    matrices = matrices.reshape(-1, ROWS, LANES_PER_ROW * packed)
    runs = matrices.swapaxes(1, 2) if transposed else matrices
    length = runs.shape[-1]
    for dim, extent in enumerate(layout.shape):
        place = math.prod(layout.shape[dim + 1 :])
        aligned = extent % length == 0 and not (runs[..., 0] // place % length).any()
        if aligned and (runs == runs[..., :1] + place * np.arange(length)).all():
            return dim
    return None
