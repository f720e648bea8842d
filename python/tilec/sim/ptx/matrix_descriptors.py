"""The addresses that a descriptor of a matrix in shared memory stands for."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from tilec.sim.machine.lanes import Array

CHUNK = 16


@lru_cache(maxsize=1024)
def chunk_addresses(descriptor: int, width: int, extent: int, k: int, element: int, k_major: bool) -> Array:
    """The 16-byte chunks of an operand with `extent` rows or columns, with its major axis varying fastest.

    `width` is that of the swizzle, which each generation numbers in its own way, and `element` counts bytes.
    """
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    base_offset = descriptor >> 49 & 7
    rows = np.arange(extent if k_major else k)[:, None]
    columns = np.arange(0, (k if k_major else extent) * element, CHUNK)
    if width == CHUNK:
        row_step, column_step = (stride, leading) if k_major else (leading, stride)
        return (start + rows // 8 * row_step + rows % 8 * CHUNK + columns // CHUNK * column_step).ravel()
    across = columns if k_major else columns // width * leading + columns % width
    dense = (start + rows // 8 * stride + rows % 8 * width + across).ravel()
    return dense ^ ((dense >> 7) - base_offset << 4 & width - CHUNK)
