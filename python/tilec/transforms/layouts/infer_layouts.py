"""Gives every fragment, shared buffer and parallel loop a layout. It only annotates, and refuses nothing.

Layouts start from annotations and matrix instructions, hottest first, and spread: a loop runs where the elements that
it touches are, and a fragment lives where the loops that touch it run. What is left gets a coalesced layout, largest
first. Where two uses disagree, the one reached first wins, and `tile-materialize-layouts` converts at the other.

If a free choice led to such a conversion, the fragments concerned get a second try, with all threads along their
longest dimension. Each thread then holds whole columns, which serves a loop that walks down them.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from tilec.analysis.effects import ELEMENT_OPS, accesses_in, by_root
from tilec.analysis.elements import touched_by
from tilec.analysis.gemms import Gemm, choose_implementation
from tilec.analysis.interleaving import interleaved_groups
from tilec.analysis.lanes import Lanes, unproved_addresses
from tilec.analysis.limits import check_tile
from tilec.analysis.rows import ROW_OPS, results_of, rows_of
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.layouts import annotate_loop
from tilec.ir.structure import Op, ancestors, body_of, current_threads, enclosing, kernel_of, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of, window_of
from tilec.layout import ownership, spread
from tilec.layout.digits import Table
from tilec.layout.layout import TileLayout
from tilec.layout.ownership import lies_within
from tilec.layout.reduction import can_reduce, digits_fit, plan_reduction
from tilec.target import Target
from tilec.transforms.builders.shared_layouts import assign_shared_layouts
from tilec.transforms.builders.wide_accesses import widest_bytes
from tilec.transforms.passes import kernel_pass

# A fragment up to this size that per-thread code indexes is kept whole on every thread.
_LARGEST_REPLICATED = 64
# A second try at layouts may take this many slots of a thread, or as many as the first.
_MOST_SLOTS = 160
# So many lanes' vectors fill a cache line.
_FEWEST_LANES = 8
# A guess at the length of a serial loop.
_TRIPS = 8


def _coalesced_bytes(access: Op, loop: Op, target: Target) -> int:
    """Runs that are wider than a vector would conflict in shared memory, and must not leave threads idle."""
    widest, bits = widest_bytes(access, target), math.prod(loop.extents) * buffer_type(access.buffer).bits
    is_wide = widest > target.vector_bytes and bits % (8 * widest * len(current_threads(loop))) == 0
    return widest if is_wide and not accesses_in(kernel_of(loop), "shared") else target.vector_bytes


def coalesced_layout(loops: list[Op], target: Target, in_rows: bool = False) -> TileLayout:
    """The layout under which loops of one shape reach memory best: global memory first, and in the widest vectors.

    If work along the last axis follows, `in_rows` shares each row among as few lanes as still coalesce.
    """
    extents, threads = tuple(loops[0].extents), current_threads(loops[0])
    long_dims = _long_dims(loops[0])
    # Whether an access touches a new element in each iteration, whether it is global, its width and its dimension.
    found = [(False, False, 1, max(long_dims, default=0))]
    for loop in loops:
        accesses = [access for access in accesses_in(loop, "global", "shared") if access.op.name in ELEMENT_OPS]
        counters, hoped = body_of(loop).arguments, unproved_addresses(loop)
        along = [Lanes(loop, counters, _shape_of(loop), dim, hoped) for dim in _long_dims(loop) if accesses]
        has_vectors = not any(access.writes for access in accesses_in(loop, "local"))
        groups = interleaved_groups(loop) if len(accesses) > 1 else {}
        for access in accesses:
            indices = list(access.op.indices)
            members = groups[access.op].members if access.op in groups else ()
            is_full = all(any(map(lanes.changes, indices)) for lanes in along)
            for dim, lanes in zip(long_dims, along):
                # In `x[i // n, i % n]` the row changes too, but only after a run.
                rows = [index for index in indices[:-1] if lanes.changes(index)]
                if lanes.changes(indices[-1]) and all(has_vectors and lanes.run(row) > 1 for row in rows):
                    limit = _coalesced_bytes(access.op, loop, target)
                    width = lanes.access_width(access.op, limit)
                    if members:
                        width = max(width, lanes.group_width(members[0], len(members), limit))
                    found.append((is_full, access.scope == "global", width, dim))
    # A scale or an index for each row must not turn the loop sideways.
    dim = max(found)[-1]
    _, width, _ = max(each[1:] for each in found if each[-1] == dim)
    if (asked := get_attr(loops[0], "coalesced_width")) is not None:
        if asked < 1 or extents[dim] % asked:
            raise PassError(loops[0], f"coalesced_width={asked} does not divide the extent {extents[dim]}")
        width = asked
    else:
        # Keep every thread busy, but never so narrow that threads share a word.
        stored = [each for loop in loops for each in accesses_in(loop, "global", "shared") if each.writes]
        narrowest = 1 if stored and all(buffer_type(each.buffer).bits >= 32 for each in stored) else 2
        while width > narrowest and width * len(threads) > math.prod(extents):
            width //= 2
    across = _FEWEST_LANES if in_rows and dim == len(extents) - 1 else target.warp_size
    only_moves = max(found)[1] and not any(accesses_in(loop, "fragment") for loop in loops)
    return spread.coalesced(extents, threads, across, dim, width, may_idle=only_moves)


def _heat(op: Op) -> int:
    return sum(ancestor.name in ("scf.for", "scf.while") for ancestor in ancestors(op))


@dataclass
class _Use:
    fragment: Op
    writes: bool
    elements: Table


class _Inference:
    def __init__(self, kernel: Op, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.fragments = [op for op in walk(kernel, "tile.alloc") if buffer_type(op.result).scope == "fragment"]
        self.accesses = by_root(accesses_in(kernel, "fragment"))
        self.reductions = walk(kernel, "tile.reduce")
        self.row_ops = walk(kernel, *ROW_OPS)
        loops = walk(kernel, "tile.parallel")
        for op in self.fragments + loops:
            check_tile(op, _shape_of(op))
        # A big loop decides where a small fragment is needed, not the other way round.
        self.loops = sorted(loops, key=lambda loop: (-math.prod(loop.extents), -_heat(loop)))
        self.uses = {loop: _uses_in(loop) for loop in loops}
        self.layouts: dict[Op, TileLayout] = {}
        # The fragments that a free choice placed, and those to place in whole columns.
        self._free: set[Op] = set()
        self._in_columns: set[Op] = set()

    def run(self) -> dict[Op, TileLayout]:
        first = self._attempt()
        if not self._free or not (costs := self._conversions()):
            return first
        self._in_columns = self._connected(set(costs)) & self._free
        if not self._in_columns:
            return first
        second = self._attempt()
        before, after = (sum(each[fragment].extent for fragment in self._in_columns) for each in (first, second))
        is_better = sum(self._conversions().values()) < sum(costs.values()) and after <= max(before, _MOST_SLOTS)
        return second if is_better else first

    def _conversions(self) -> Counter[Op]:
        """How many of each fragment's elements pass between threads, counting those in serial loops many times."""
        costs = Counter[Op]()
        for loop, uses in self.uses.items():
            for use in uses:
                layout = self.layouts[use.fragment]
                if ownership.slots_for(self.layouts[loop], layout, use.elements) is None:
                    costs[use.fragment] += layout.size * _TRIPS ** _heat(loop)
        return costs

    def _connected(self, fragments: set[Op]) -> set[Op]:
        """`fragments`, and those that loops and reductions tie to them."""
        groups = [{use.fragment for use in uses} for uses in self.uses.values()]
        groups += [{window_of(op.source).root, window_of(op.destination).root} for op in self.reductions]
        groups += [set(map(root_of, op.operands)) for op in self.row_ops]
        while (more := fragments.union(*(group for group in groups if group & fragments))) != fragments:
            fragments = more
        return fragments

    def _free_layout(self, loop: Op) -> TileLayout:
        extents, threads = tuple(loop.extents), current_threads(loop)
        if not self._wants_columns(loop) or max(extents) % len(threads) or "coalesced_width" in loop.attributes:
            sources = {root_of(op.sources[0]) for op in self.row_ops if buffer_type(op.sources[0]).shape == extents}
            in_rows = bool(sources) and not self._connected(sources).isdisjoint(use.fragment for use in self.uses[loop])
            return coalesced_layout(self._twins(loop), self.target, in_rows)
        related = [each for each in self.loops if self._wants_columns(each)]
        bits = [buffer_type(a.buffer).bits for each in related for a in accesses_in(each, "global", "shared")]
        width = math.gcd(max(extents) // len(threads), 8 * self.target.vector_bytes // min(bits, default=32))
        dim = max(range(len(extents)), key=lambda dim: (extents[dim], dim))
        return spread.coalesced(extents, threads, len(threads), dim, width)

    def _wants_columns(self, loop: Op) -> bool:
        return any(use.fragment in self._in_columns for use in self.uses[loop])

    def _attempt(self) -> dict[Op, TileLayout]:
        self.layouts = {}
        self._seed()
        self._propagate()
        bound = set(self.layouts)
        derived = {window_of(op.destination).root for op in self.reductions}
        derived |= {root_of(each) for op in self.row_ops for each in op.destinations}
        for loop in sorted(self.loops, key=lambda loop: any(use.fragment in derived for use in self.uses[loop])):
            if loop not in self.layouts:
                self._settle_loop(loop, self._free_layout(loop))
                self._propagate()
        for fragment in sorted(self.fragments, key=lambda fragment: fragment in derived):
            if fragment not in self.layouts:
                shape = _shape_of(fragment)
                users = self._users(fragment)
                threads = current_threads(users[0] if users else fragment)
                self.layouts[fragment] = spread.coalesced(shape, threads, self.target.warp_size, len(shape) - 1, 1)
                self._propagate()
        self._free = set(self.fragments) - bound
        return self.layouts

    def _users(self, fragment: Op) -> list[Op]:
        return [access.op for access in self.accesses.get(fragment, ())]

    def _seed(self) -> None:
        for op in self.fragments + self.loops:
            if (layout := get_attr(op, "layout") or get_attr(op, "loop_layout")) is not None:
                self.layouts[op] = _placed(op, layout, self._users(op) or [op])
        for op in sorted(walk(self.kernel, "tile.gemm"), key=lambda op: -_heat(op)):
            if (implementation := choose_implementation(op, self.target)) is not None:
                for name, layout in implementation.fragment_layouts(Gemm.of(op)).items():
                    window = window_of(getattr(op, name))
                    if window.scope == "fragment" and window.is_whole:
                        self._offer(window.root, layout)
        for access in accesses_in(self.kernel, "fragment"):
            per_thread = access.op.name in ELEMENT_OPS and enclosing(access.op, "tile.parallel") is None
            if per_thread and math.prod(shape := _shape_of(access.root)) <= _LARGEST_REPLICATED:
                self._offer(access.root, spread.replicated(shape, current_threads(access.op)))
        for loop in self.loops:
            if loop in self.layouts:
                self._settle_loop(loop, self.layouts[loop])

    def _offer(self, fragment: Op, layout: TileLayout | None) -> bool:
        # A view at another width has another size, and its fragment is bound for shared memory.
        if fragment in self.layouts or layout is None or layout.size != math.prod(_shape_of(fragment)):
            return False
        self.layouts[fragment] = layout.reshape(_shape_of(fragment))
        return True

    def _propagate(self) -> None:
        while self._derive_reduction() or self._derive_rows() or self._derive_loop():
            pass

    def _derive_reduction(self) -> bool:
        for op in self.reductions:
            source, destination = window_of(op.source), window_of(op.destination)
            layout, axis = self.layouts.get(source.root), op.axis.value
            if layout is not None and destination.root not in self.layouts and layout.size == math.prod(source.shape):
                layout = layout.reshape(source.shape)
                if can_reduce(layout, axis) and digits_fit(layout, current_threads(op)):
                    plan = plan_reduction(layout, axis, current_threads(op), self.target.warp_size)
                    if self._offer(destination.root, plan.total):
                        return True
        return False

    def _derive_rows(self) -> bool:
        for op in self.row_ops:
            unplaced = [root for root in map(root_of, op.destinations) if root not in self.layouts]
            if unplaced and (source := self.layouts.get(root_of(op.sources[0]))) is not None:
                self.layouts |= dict.fromkeys(unplaced, results_of(op, rows_of(op, source, self.target)).layout)
                return True
        return False

    def _derive_loop(self) -> bool:
        for loop in self.loops:
            if loop in self.layouts:
                continue
            placed = [use for use in self.uses[loop] if use.fragment in self.layouts]
            for use in sorted(placed, key=lambda use: not use.writes):
                if use.writes or ownership.is_injective(use.elements):
                    layout = ownership.loop_for(self.layouts[use.fragment], use.elements, _shape_of(loop))
                    if layout is not None and lies_within(layout, current_threads(loop)):
                        # An irregular layout costs a look-up in memory for each iteration.
                        mends = layout.factors is None and _in_row_order(layout).factors is not None
                        self._settle_loop(loop, _in_row_order(layout) if mends or self._wants_columns(loop) else layout)
                        return True
        return False

    def _settle_loop(self, loop: Op, layout: TileLayout) -> None:
        self.layouts[loop] = layout
        for use in self.uses[loop]:
            if use.fragment in self.layouts:
                continue
            placed = ownership.fragment_for(layout, use.elements, _shape_of(use.fragment))
            # Iterations that write one element must run on its thread. Unless they do, the loop cannot place it.
            if not use.writes or ownership.is_injective(use.elements) or (placed and not placed.is_replicated):
                self._offer(use.fragment, placed)

    def _twins(self, loop: Op) -> list[Op]:
        """`loop`, and the open loops of its shape that will take its layout through a fragment."""
        twins, fragments = [loop], {use.fragment for use in self.uses[loop]}
        for _ in range(2):
            for other in self.loops:
                touched = {use.fragment for use in self.uses[other]}
                alike = other not in self.layouts and _long_extents(other) == _long_extents(loop)
                if alike and other not in twins and touched & fragments:
                    twins.append(other)
                    fragments |= touched
        return twins


def _in_row_order(layout: TileLayout) -> TileLayout:
    """The same iterations on the same threads, with neighbours in a row next to each other, as vectors need."""
    return TileLayout(layout.shape, layout.table[:, layout.table[layout.threads[0]].argsort(kind="stable")])


def _shape_of(op: Op) -> tuple[int, ...]:
    return tuple(op.extents) if op.name == "tile.parallel" else buffer_type(op.result).shape


def _long_dims(loop: Op) -> list[int]:
    return [dim for dim, extent in enumerate(loop.extents) if extent > 1]


def _long_extents(loop: Op) -> list[int]:
    return [extent for extent in loop.extents if extent > 1]


def _uses_in(loop: Op) -> list[_Use]:
    uses = []
    for access in accesses_in(loop, "fragment"):
        touched = touched_by(access.op, loop)
        if touched is not None and buffer_type(access.buffer).size == math.prod(_shape_of(access.root)):
            uses.append(_Use(access.root, access.writes, touched.elements))
    return uses


def _placed(op: Op, layout: TileLayout, users: list[Op]) -> TileLayout:
    """Checks a layout that the user gave. Its threads count from the start of the range in which it is used."""
    threads = min(map(current_threads, users), key=len)
    if not lies_within(layout, threads) and len(layout.table) <= len(threads):
        layout = layout.shifted(threads.start)
    widest = max(map(current_threads, users), key=len)
    if not lies_within(layout, widest if op.name == "tile.parallel" else current_threads(op)):
        raise PassError(op, f"the layout needs {len(layout.table)} threads, and only {len(widest)} run here")
    if not layout.is_complete or ownership.holds_twice(layout.table):
        raise PassError(op, "the layout must place every element, and no element twice on one thread")
    return layout


@kernel_pass("tile-infer-layouts")
def infer_layouts(kernel: Op, target: Target) -> None:
    """Gives every fragment, shared buffer and parallel loop a layout."""
    assign_shared_layouts(kernel, target)
    for op, layout in _Inference(kernel, target).run().items():
        if op.name == "tile.parallel":
            annotate_loop(op, layout)
        else:
            set_attr(op, "layout", layout)
