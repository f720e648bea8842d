"""What the blocks of a grid that run at one time ask of memory, as far as their sweeps show."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import numpy as np

from tilec.analysis.effects import accesses_in, by_root
from tilec.analysis.evaluation import leaves
from tilec.ir.structure import Op, home_of
from tilec.ir.types import buffer_type
from tilec.layout.digits import Table

from .sweeps import LINE_BYTES, Sweep, likely

_WAVES_LOOKED_AT = 8


class Traffic:
    """`resident` blocks fit the device. They start in order, with the first axis of the grid the fastest."""

    def __init__(self, kernel: Op, resident: int) -> None:
        sources = {leaf for extent in kernel.grid for leaf in leaves(extent)}
        given = {leaf: np.array(resident) for leaf in sources if home_of(leaf).name == "tile.resident_blocks"}
        self.kernel, self.is_static, self.is_persistent = kernel, not sources, bool(given)
        self.grid = [max(int(likely(extent, given)), 1) for extent in kernel.grid] + [1] * (3 - len(kernel.grid))
        self.blocks = math.prod(self.grid)
        self.wave = min(resident, self.blocks)
        self._places = functools.cache(self._count_places)

    def _first(self, count: int) -> tuple[Table, ...]:
        return np.unravel_index(np.arange(min(count, self.blocks)), self.grid, order="F")

    def _count_places(self, sweep: Sweep, blocks: int) -> int:
        """At how many different lines the first blocks start."""
        return max(len(sweep.first_lines(self._first(blocks))), 1)

    def _leaders(self, sweep: Sweep) -> int:
        """How many blocks of a wave are the first along each axis that makes no difference to a sweep."""
        ids = [each for axis, each in enumerate(self._first(self.wave)) if axis not in sweep.grid_axes]
        return int((sum(ids, np.zeros(self.wave)) == 0).sum())

    def sharers(self, sweep: Sweep) -> float:
        """How many of those read each line."""
        is_loaded = any(home_of(value).name != "scf.for" for value in sweep.inputs)
        return 1 if is_loaded else self._leaders(sweep) / self._places(sweep, self.wave)

    def bytes(self, sweeps: Iterable[Sweep]) -> float:
        """One block's share of what a wave fetches from memory."""
        return (
            sum(len(each.lines) * self._leaders(each) / self.sharers(each) for each in sweeps) * LINE_BYTES / self.wave
        )

    def is_streamed(self, sweep: Sweep) -> bool:
        """Whether blocks keep coming to new lines, as they do not to those of weights."""
        count = min(self.blocks, _WAVES_LOOKED_AT * self.wave)
        return bool(sweep.inputs) or self._places(sweep, count) > 1.5 * self._places(sweep, count // 4 + 1)

    def written_bytes(self) -> float:
        """One block's share of the tensors that the kernel writes."""
        tensors = by_root([each for each in accesses_in(self.kernel, "global") if each.writes])
        bits = (buffer_type(each.result).bits * math.prod(int(likely(n, {})) for n in each.sizes) for each in tensors)
        return sum(bits) / 8 / self.blocks
