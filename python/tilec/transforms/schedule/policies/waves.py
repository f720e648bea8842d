"""Estimates the cycles of a static grid of gemms, and finds the partition of its work that takes the fewest."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilec.analysis.effects import accesses_in, by_root
from tilec.analysis.evaluation import static_range
from tilec.ir.structure import Op, statements, walk
from tilec.ir.types import buffer_type
from tilec.target import Engines
from tilec.transforms.schedule.partial_sums import MOST_WAITING

from .costs import CACHE_RATE, LEAST_SHARING_GAIN, cycles_of, load_cycles, tile_bytes

# The bytes that all multiprocessors together get from memory in a cycle.
_MEMORY_RATE = 1800
# The cycles of a fence, an atomic and the barriers round them, and how many times longer a store takes than a load.
_HANDSHAKE, _WRITING = 3000, 2
# The cycles until a waiting part has seen the last arrive, less what a strip's epilogue saves.
_WAKING = 1700
_LEAST_GAIN = 0.05
# Over more, a last wave costs less than renumbering the tiles may.
_MOST_WAVES = 7


class Partition(NamedTuple):
    """The first `whole` tiles stay so. Each other has `equal` parts, and then a short one of `tail` trips, if any."""

    extents: tuple[int, ...]
    # Neighbours along this axis share loads, so its extent is even.
    axis: int | None
    whole: int
    equal: int = 1
    tail: int = 0
    # The rows that each part adds up, or 0 if the last adds up all.
    height: int = 0

    @property
    def split(self) -> int:
        return math.prod(self.extents) - self.whole

    @property
    def parts(self) -> int:
        return self.equal + (self.tail > 0)


class Waves:
    """`shared` has, for each axis along which tiles could pair, the copies that neighbours have in common."""

    def __init__(self, loop: Op, engines: Engines, multiprocessors: int, shared: dict[int, list[Op]]) -> None:
        self.width, self.trips, gemms = multiprocessors, len(static_range(loop) or ()), walk(loop, "tile.gemm")
        work = sum(cycles_of(op, engines) for op in statements(loop.body) if op.name == "tile.parallel")
        busy = max(sum(cycles_of(gemm, engines) for gemm in gemms), work)
        self.trip = {axis: max(busy, load_cycles(loop, copies)) for axis, copies in [(None, []), *shared.items()]}
        self.sums = tile_bytes([each for gemm in gemms for each in accesses_in(gemm) if each.writes]) / CACHE_RATE
        self.leaving = _HANDSHAKE + self.sums * _WRITING
        tensors = [buffer_type(root.result) for root in by_root(accesses_in(loop, "global"))]
        is_known = all(isinstance(extent, int) for each in tensors for extent in each.shape)
        self.tensor_bytes = sum(each.size * each.bits / 8 for each in tensors) if is_known else 0
        self.loaded = self.trips * tile_bytes([each for each in accesses_in(loop, "shared") if each.writes])

    def _in_a_row(self, each: Partition) -> int:
        """How many tails each of the multiprocessors without an equal part takes."""
        return math.ceil(each.split / (self.width - each.split * each.equal))

    def _cycles(self, each: Partition, rows: int = 0) -> float:
        trip, parts = self.trip[each.axis], each.parts
        own = math.ceil((self.trips - each.tail) / each.equal) * trip + self.leaving * (each.equal > 1)
        tails = self._in_a_row(each) * (each.tail * trip + self.leaving) if each.tail else 0
        ending = max(own, tails) if each.split else 0
        streaming = min(self.tensor_bytes, math.prod(each.extents) * self.loaded) / _MEMORY_RATE
        adding = 0 if parts == 1 else self.sums + _HANDSHAKE / 3 if parts == 2 else self.sums * parts
        if each.height:
            adding = self.sums * parts / math.ceil(rows / each.height) + _WAKING
        # Tails in a row wait for the counter of tiles, and seldom end just in time.
        adding += _HANDSHAKE * (each.split * parts > self.width)
        busy = max(each.whole // self.width * self.trips * trip + ending, streaming + self.leaving * (parts > 1))
        return busy + adding + LEAST_SHARING_GAIN * (each.axis is not None)

    def _splits(self, plain: Partition, rows: int) -> Iterator[Partition]:
        if not plain.split or plain.whole >= _MOST_WAVES * self.width:
            return
        trip = self.trip[plain.axis]
        for equal in range(1, min(self.width // plain.split, self.trips) + 1):
            yield (even := plain._replace(equal=equal))
            # Blocks that wait for one another are not persistent, and so have no pairs.
            if rows and not plain.whole and plain.axis is None and 1 < equal <= MOST_WAITING:
                yield even._replace(height=min(math.ceil(rows / equal / 8) * 8, rows))
            if plain.split * equal < self.width:
                # The tails in a row are to be ready when the equal parts are.
                count, own = self._in_a_row(even), self.trips * trip / equal + self.leaving * (equal > 1)
                tail = math.floor((own - count * self.leaving) / (trip * (count + 1 / equal)))
                yield even._replace(tail=max(min(tail, self.trips - equal), 0))

    def best(self, extents: list[int], may_split: bool, rows: int = 0) -> Partition:
        """With the `rows` of a tile, its parts may share the work of adding up."""
        plain = []
        for axis in self.trip:
            padded = tuple(extent + extent % 2 * (each == axis) for each, extent in enumerate(extents))
            plain.append(Partition(padded, axis, math.prod(padded) // self.width * self.width))
        best = min(plain, key=self._cycles)
        splits = {split: self._cycles(split, rows) for each in plain if may_split for split in self._splits(each, rows)}
        gaining = [split for split, cycles in splits.items() if cycles < self._cycles(best) * (1 - _LEAST_GAIN)]
        return min(gaining, key=splits.__getitem__, default=best)
