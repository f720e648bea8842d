"""The one layout type, which serves fragments, loops and shared buffers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

import numpy as np

from .digits import HOLE, Digit, Factors, Table, expand, factor, trim


class TileLayout:
    """A table from hardware position to row-major element number, with `HOLE` where a position holds nothing.

    A *distributed* layout is indexed by thread and slot, and a *memory* layout by offset. Replication is a repeated
    entry. For example, a 2x4 tile on four threads, two neighbouring elements to each, is

        [[0, 1], [2, 3], [4, 5], [6, 7]]

    or, in factored form, `thread = [2:2*d1, 2:1*d0], slot = [2:1*d1]`.
    """

    def __init__(self, shape: Sequence[int], table: Table) -> None:
        self.shape = tuple(int(extent) for extent in shape)
        self.table = trim(np.asarray(table, dtype=np.int32))
        self.table.flags.writeable = False

    @classmethod
    def from_factors(cls, shape: Sequence[int], factors: Factors) -> TileLayout:
        return _expanded(tuple(shape), factors)

    @classmethod
    def distributed(
        cls, shape: Sequence[int], thread: Iterable[Digit], slot: Iterable[Digit], first: int = 0
    ) -> TileLayout:
        return cls.from_factors(shape, Factors.of([thread, slot], first))

    @classmethod
    def memory(cls, shape: Sequence[int], offset: Iterable[Digit], xor: tuple[int, int] | None = None) -> TileLayout:
        return cls.from_factors(shape, Factors.of([offset], xor=xor))

    @cached_property
    def factors(self) -> Factors | None:
        """The same layout as mixed-radix digits, or None if it is irregular."""
        return _factored(self)

    @property
    def is_distributed(self) -> bool:
        return self.table.ndim == 2

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        """The slots that each thread needs, or the elements of storage that a memory layout spans."""
        return int(self.table.shape[-1])

    @cached_property
    def replicas(self) -> Table:
        """How many positions hold each element."""
        return np.bincount(self.table[self.table != HOLE], minlength=self.size)

    @cached_property
    def is_replicated(self) -> bool:
        return bool(self.replicas.max() > 1)

    @property
    def is_complete(self) -> bool:
        return bool(self.replicas.min() > 0)

    @cached_property
    def threads(self) -> Table:
        """The threads that hold anything."""
        return np.flatnonzero((self.table != HOLE).any(axis=1))

    @cached_property
    def positions(self) -> Table:
        """The first position of each element, counted in the flattened table."""
        held = np.flatnonzero(self.table.ravel() != HOLE)[::-1]
        positions = np.full(self.size, HOLE, dtype=np.int64)
        positions[self.table.ravel()[held]] = held
        return positions

    def without_replicas(self) -> TileLayout:
        """Keeps each element only on the lowest thread that holds it."""
        if not self.is_replicated:
            return self
        table = np.full(self.table.size, HOLE)
        table[self.positions] = np.arange(self.size)
        return TileLayout(self.shape, table.reshape(self.table.shape))

    def shifted(self, threads: int) -> TileLayout:
        """The same layout, starting that many threads later."""
        return TileLayout(self.shape, np.pad(self.table, ((threads, 0), (0, 0)), constant_values=HOLE))

    def transposed(self) -> TileLayout:
        """Of a matrix. Each position keeps its element, whose row and column change places."""
        rows, columns = np.divmod(self.table, self.shape[1])
        return TileLayout(self.shape[::-1], np.where(self.table == HOLE, HOLE, columns * self.shape[0] + rows))

    def reshape(self, shape: Sequence[int]) -> TileLayout:
        return self if tuple(shape) == self.shape else TileLayout(shape, self.table)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TileLayout):
            return NotImplemented
        return self is other or (self.shape == other.shape and np.array_equal(self.table, other.table))

    def __hash__(self) -> int:
        return hash((self.shape, self.table.shape))

    def __repr__(self) -> str:
        return f"TileLayout({self.shape}, {self.factors or self.table.tolist()})"


# A kernel has few different layouts, which its passes derive again and again.
@lru_cache(maxsize=32)
def _expanded(shape: tuple[int, ...], factors: Factors) -> TileLayout:
    layout = TileLayout(shape, expand(shape, factors))
    layout.factors = factors
    return layout


@lru_cache(maxsize=32)
def _factored(layout: TileLayout) -> Factors | None:
    return factor(layout.shape, layout.table)
