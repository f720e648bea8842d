"""Estimates what a loop costs in a given order: the cycles of one step, and the registers that are live at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence

from tilec.analysis.effects import Access, accesses_in, by_root
from tilec.analysis.evaluation import static_range
from tilec.analysis.footprint import SPARE_REGISTERS
from tilec.analysis.gemms import Gemm
from tilec.analysis.live_ranges import is_load, reads_old_value, written_by
from tilec.ir.layouts import layout_of
from tilec.ir.scalars import known
from tilec.ir.structure import Op, blocks_of, enclosing, statements
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of, scope_of
from tilec.target import Engines
from tilec.transforms.schedule.completions import is_chained
from tilec.transforms.schedule.graph import Node

_FREE_OPS = ("arith.constant", "tile.slice", "tile.view", "tile.load", "tile.store")
_LINE_BITS = 1024
# The bytes that one multiprocessor gets from the L2 cache in a cycle.
CACHE_RATE = 56
# The cycles that sharing loads must save a block, to repay the launch and the ending of a cluster.
LEAST_SHARING_GAIN = 6000


def cycles_of(op: Op, engines: Engines) -> float:
    """For a whole multiprocessor, whose warps all run `op`."""
    if op.name == "tile.gemm":
        gemm = Gemm.of(op)
        return gemm.m * gemm.n * gemm.k * gemm.a.bits / 16 / engines.matrix
    if op.name in ("tile.reduce", "tile.tmem_copy"):
        return buffer_type(op.source).size / engines.alu
    if not len(op.regions):
        is_special = op.name.startswith("math.") or op.name == "arith.divf"
        is_counted = op.name.startswith(("math.", "arith.")) and op.name not in _FREE_OPS
        return is_counted / (engines.special_function if is_special else engines.alu)
    sides = [sum(cycles_of(each, engines) for each in statements(block)) for block in blocks_of(op)]
    if op.name == "tile.parallel":
        return math.prod(op.extents) * max(sides[0], 1 / engines.alu)
    return sum(sides) * (0.5 if op.name == "scf.if" else len(static_range(op) or [0]) if op.name == "scf.for" else 1)


def tile_bytes(accesses: list[Access]) -> int:
    types = (buffer_type(root.result) for root in by_root(accesses))
    return sum(each.size * each.bits // 8 for each in types)


def requests_for_a_line(copy: Op) -> float:
    """A row that starts inside a line of the cache takes two, where the copy loads one line's worth."""
    tensor, bits = root_of(copy.source), buffer_type(copy.source).bits
    pitches = [pitch * bits for pitch in map(known, tensor.strides) if isinstance(pitch, int)]
    return 2 - math.gcd(*(pitch for pitch in pitches if pitch > _LINE_BITS), _LINE_BITS) / _LINE_BITS


def load_cycles(loop: Op, shared: Collection[Op] = ()) -> float:
    """Those that one trip's tiles take to come from the L2 cache, if a block loads only half of the `shared` copies."""
    weights: dict[Op, float] = {}
    for access in (each for each in accesses_in(loop, "shared") if each.writes):
        if access.op.name == "tile.copy" and scope_of(access.op.source) == "global":
            weights[access.root] = requests_for_a_line(access.op) / (1 + (access.op in shared))
        elif is_load(enclosing(access.op, "tile.parallel") or access.op):
            weights[access.root] = 1
    types = {root: buffer_type(root.result) for root in weights}
    return sum(types[root].size * types[root].bits / 8 * weight for root, weight in weights.items()) / CACHE_RATE


class Costs:
    """`gemms` run on while the threads go on to the next of `nodes`. Those of `doubled` operands have a copy."""

    def __init__(
        self, nodes: Sequence[Node], gemms: Collection[Node], engines: Engines, doubled: Collection[Op] = ()
    ) -> None:
        self.gemms, self.doubled = gemms, doubled
        self._copying = sum(buffer_type(root.result).size * buffer_type(root.result).bits / 32 for root in doubled)
        self._copying /= engines.alu
        self.cycles = {node: cycles_of(node.op, engines) for node in nodes}
        # The gemms that must have ended before each node starts.
        self.awaited = {node: [gemm for gemm in gemms if self._meet(gemm, node)] for node in nodes}

    def _meet(self, gemm: Node, node: Node) -> bool:
        met = (gemm.written & node.by_storage.keys()) | (node.written & gemm.by_storage.keys() - {*self.doubled})
        return not all(node in self.gemms and is_chained(gemm, node, root) for root in met)

    def step(self, order: Sequence[Node]) -> float:
        """Each step is taken to end with a wait for its gemms."""
        now = idle_from = 0.0
        ends: dict[Node, float] = {}
        for node in (node for node in order if node in self.cycles):
            now = max([now, *(ends.get(gemm, 0) for gemm in self.awaited[node])])
            if node in self.gemms:
                ends[node] = idle_from = max(now, idle_from) + self.cycles[node]
            else:
                now += self.cycles[node]
        return max(now, idle_from) + self._copying

    @functools.cached_property
    def _fragments(self) -> dict[Op, dict[Node, bool]]:
        """For each fragment, the nodes that touch it, and whether each replaces all of it."""
        found: dict[Op, dict[Node, bool]] = {}
        for node in self.cycles:
            for accesses in (each for each in node.by_storage.values() if each[0].scope == "fragment"):
                replaces = not any(map(reads_old_value, accesses)) and bool(written_by(node.op, accesses).all())
                found.setdefault(accesses[0].root, {})[node] = replaces
        return found

    def registers(self, order: Sequence[Node]) -> float:
        """The most that are live at once."""
        return max(self.live_after(order).values())

    def live_after(self, order: Sequence[Node]) -> dict[Node, float]:
        """The registers after each node. An elementwise loop reuses those of an input that it is the last to read."""
        order = [node for node in order if node in self.cycles]
        live = [0.0] * len(order)
        for root, touching in self._fragments.items():
            size = layout_of(root).extent * buffer_type(root.result).bits / 32
            is_flying, is_filled = False, False
            for place, node in enumerate(order):
                is_flying = node in self.gemms if node in touching else is_flying
                is_filled |= touching.get(node, False)
                following = next(each for each in order[place + 1 :] + order if each in touching)
                live[place] += size * (1 + is_filled if root in self.doubled else is_flying or not touching[following])
        return {node: SPARE_REGISTERS + count for node, count in zip(order, live)}
