"""Lengthens the runs of elements that threads hold, by trades between the lanes that hold neighbouring runs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .digits import HOLE
from .layout import TileLayout


class Trades(NamedTuple):
    """Each trade swaps a bit of the lane's number with a bit of the run's, and undoes itself."""

    run: int
    bits: list[tuple[int, int]]
    # The layout afterwards, and the slot that it has for each of a thread's elements.
    layout: TileLayout
    slots: list[int]


def trades_for_runs(layout: TileLayout, dim: int, run: int, warp_size: int) -> Trades | None:
    """`layout` has runs of `run` elements along `dim`. None if no lanes hold their neighbours."""
    first, step = int(layout.threads[0]), int(np.prod(layout.shape[dim + 1 :]))
    table = layout.table[first:].reshape(-1, layout.extent // run, run)
    if layout.is_replicated or (table == HOLE).any() or len(table) % warp_size or layout.factors is None:
        return None
    lane_bits: list[int] = []
    while (bit := 1 << len(lane_bits)) < warp_size and table[bit, 0, 0] - table[0, 0, 0] == bit * run * step:
        lane_bits.append(bit)
    powers = [1 << n for n in range(table.shape[1].bit_length()) if table.shape[1] % (2 << n) == 0]
    by_distance = {int(table[0, bit, 0] - table[0, 0, 0]): bit for bit in powers}
    bits = [(bit, by_distance.get((bit * run * step) << len(lane_bits), 0)) for bit in lane_bits]
    if not bits or not all(run_bit for _, run_bit in bits):
        return None
    threads, runs = np.indices(table.shape[:2])
    for lane_bit, run_bit in bits:
        differs = (threads & lane_bit > 0) != (runs & run_bit > 0)
        table = table[threads ^ differs * lane_bit, runs ^ differs * run_bit]
    flat = table.reshape(len(table), -1)
    coordinates = np.unravel_index(flat[0], layout.shape)
    order = np.lexsort((coordinates[dim], coordinates[1 - dim]))
    return Trades(run, bits, TileLayout(layout.shape, flat[:, order]).shifted(first), np.argsort(order).tolist())
