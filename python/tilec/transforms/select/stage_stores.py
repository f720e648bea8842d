"""Sends a tile that would leave in narrow pieces, as an accumulator does, through shared memory and the copy engine.

    tile.parallel (%i, %j) in [128, 256] { tile.store %v, %C[%y + %i, %x + %j] }

becomes, for each piece, a loop that stores into a small shared buffer, and a bulk copy of that buffer. Atomic additions
go the same way. Two buffers take turns, so that the stages of a pipeline keep their memory. Where that would take many
barriers, a warp that holds whole rectangles sends its own, and waits for no other warp. A store under a condition, or
at a loaded offset, goes this way on the tiles that it writes whole.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import accesses_in, may_publish
from tilec.analysis.footprint import bytes_of, bytes_without_reuse, shared_allocations
from tilec.analysis.integers import Integers
from tilec.analysis.lanes import vector_run
from tilec.analysis.uniformity import terminator_of
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.annotations import WARP_PRIVATE
from tilec.ir.attributes import copy_attrs, enum_attr, get_attr, to_attr
from tilec.ir.layouts import annotate_loop
from tilec.ir.schedules import roles_of
from tilec.ir.structure import (
    Op,
    ancestors,
    body_of,
    clone,
    current_threads,
    has_uses,
    holder_of,
    kernel_of,
    parent_of,
    statements,
    walk,
)
from tilec.ir.windows import Window, window_of
from tilec.layout import memory
from tilec.layout.pieces import Cut, Piece, cut
from tilec.target import Target
from tilec.transforms.builders.hoisting import swept_slice
from tilec.transforms.builders.memory_order import reach_in, reach_of
from tilec.transforms.builders.positions import Placement
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.expander.turns import may_take_turns
from tilec.transforms.schedule.occupancy import bytes_for_all_teams, resident_blocks, shared_bytes_for_each, teams_of

from .bulk_stores import BULK, store_refusal
from .whole_tiles import split_off_whole_tiles

# Below this many elements on each thread, the barriers cost more than the narrow stores.
_FEWEST_SLOTS = 16
_MOST_PIECES = 16
# TMA's boxes have no more rows.
_HIGHEST = 256
_LINE_BITS = 1024


def _room(kernel: Op, loop: Op, target: Target) -> int:
    """The shared memory that is sure to be free while `loop` runs."""
    # A second block hides all of an epilogue, so staging must not crowd it out.
    has_producer, teams = len(roles_of(kernel)) > 1, teams_of(kernel)
    blocks = resident_blocks(kernel, target) if has_producer else 1
    free = shared_bytes_for_each(blocks, target) - bytes_without_reuse(kernel)
    rings = {op for op in shared_allocations(kernel) if "versions" in op.attributes and has_producer}
    if teams > 1:
        return (shared_bytes_for_each(blocks, target) - bytes_for_all_teams(kernel)) // teams
    outer = holder_of(loop)
    is_last_tile = outer == kernel or (outer.name == "tile.work_loop" and get_attr(outer, "policy") == "one")
    if blocks > 1 or not is_enabled(kernel, "shared_reuse") or not is_last_tile:
        return free
    rest = statements(body_of(outer))
    live = {access.root for op in rest[rest.index(loop) :] for access in accesses_in(op, "shared")}
    # A buffer in the bytes of a dead ring needs no more than that ring had.
    return max(free, *(bytes_of(ring) for ring in rings - live), 0) if free >= 0 else 0


def _is_staged_kind(op: Op) -> bool:
    if op.name == "tile.atomic":
        # The copy engine's sums are atomic only within one GPU.
        is_near = reach_of(op, reach_in(kernel_of(op))) != "system"
        return get_attr(op, "combiner") == "add" and is_near and not has_uses(op.result) and not may_publish(op)
    return op.name == "tile.store"


def _is_scattered(loop: Op, store: Op, target: Target) -> bool:
    """Whether a warp's stores are narrow. Those of 8 bytes will do if they fill whole lines of the cache."""
    layout, bits = get_attr(loop, "layout"), window_of(store.buffer).type.bits
    (dim, run), lanes = vector_run(layout), _LINE_BITS // 64
    if run * bits != 64 or dim != 1 or store.name != "tile.store":
        return run * bits < 8 * target.vector_bytes
    return bool((np.diff(layout.table[layout.threads[0] :][:lanes, 0]) != run).any())


@kernel_pass("tile-stage-stores")
def stage_stores(kernel: Op, target: Target) -> None:
    """Sends tiles that would leave in narrow pieces through shared memory and the copy engine."""
    if not target.has_bulk_copies or not is_enabled(kernel, "staged_stores"):
        return
    stager = _Stager(kernel, target)
    for loop in walk(kernel, "tile.parallel"):
        layout, writes = get_attr(loop, "layout"), [access for access in accesses_in(loop) if access.writes]
        hand_tuned = any(name in loop.attributes for name in ("disable_tma", "coalesced_width", "loop_layout"))
        if hand_tuned or layout is None or len(layout.shape) != 2 or layout.extent < _FEWEST_SLOTS or len(writes) != 1:
            continue
        store = writes[0].op
        if writes[0].scope != "global" or not _is_staged_kind(store):
            continue
        if _is_scattered(loop, store, target) and store.mask is None and not store_refusal(kernel, store):
            with ir.InsertionPoint(loop), loop.location:
                if not (staged := parent_of(store) == loop and stager.stage(loop, store)):
                    _stage_where_whole(stager, loop, store)
            if staged:
                loop.erase()


def _repeats(loop: Op) -> bool:
    return any(op.name in ("scf.for", "scf.while") for op in ancestors(loop))


def _stage_where_whole(stager: _Stager, loop: Op, store: Op) -> None:
    """Stages a store on those tiles that it writes whole, if only running the program tells which they are."""
    # Nothing would order one trip's bulk store against the next trip's plain one.
    if _repeats(loop) or not is_enabled(loop, "mask_skipping") or not (split := split_off_whole_tiles(loop, store)):
        return
    branch, twin, twin_store = split
    with ir.InsertionPoint(twin):
        staged = stager.stage(twin, twin_store, starts_inside=True)
    if staged:
        twin.erase()
        loop.move_before(terminator_of(branch.else_block))
    else:
        branch.erase()


def _corner(parts: Cut, team: s.Int) -> list[s.Int]:
    teams = np.arange(len(parts.corners.table))
    return [0, 0] if len(teams) == 1 else Placement(parts.corners, s.value_of(team), teams).element(0)[0]


def _rectangle(window: Window, start: tuple[s.Int, s.Int], extents: tuple[int, int]) -> ir.Value:
    origin, shape = list(window.origin), list(window.shape)
    for dim, offset, extent in zip(window.long_dims, start, extents):
        origin[dim], shape[dim] = s.add(origin[dim], offset), extent
    return control.slice_of(window.buffer, origin, shape)


class _Stager:
    def __init__(self, kernel: Op, target: Target) -> None:
        self.kernel, self.target = kernel, target
        # Loops whose pieces are alike use the same buffers.
        self._buffers: dict[Hashable, list[ir.Value]] = {}

    def _cuts(self, loop: Op, bits: int) -> Iterator[tuple[Cut, int]]:
        """The ways to cut a loop, best first, each with its width in bytes."""
        layout, threads, warp = get_attr(loop, "layout"), current_threads(loop), self.target.warp_size
        by_warps = list(layout.threads) == list(threads) and threads.start % warp == 0
        widths = [width for width in memory.panel_widths(layout.shape, bits) if width > 16]
        if by_warps and vector_run(layout)[0] == 0 and is_enabled(loop, "warp_staging"):
            # Each warp of a transposed product holds a few whole columns.
            heights = [height for height in range(_HIGHEST, 0, -8) if layout.shape[0] % height == 0]
            for width, height in itertools.product(widths, heights):
                parts = cut(layout, width * 8 // bits, warp, height)
                if parts and parts.corners.factors and len(parts.pieces) <= 2 * _MOST_PIECES:
                    yield parts, width
        for width in widths:
            # A barrier or two at the end of a tile cost less than warpgroups that drift apart, unless they take turns.
            has_many_barriers = _repeats(loop) or layout.shape[1] * bits > 2 * 8 * width
            is_worth = has_many_barriers or may_take_turns(self.kernel, self.target)
            for team_size in [warp] * (by_warps and is_worth and is_enabled(loop, "warp_staging")) + [None]:
                parts = cut(layout, width * 8 // bits, team_size)
                if parts and parts.height % 8 == 0 and parts.corners.factors and len(parts.pieces) <= _MOST_PIECES:
                    yield parts, width

    def _plan(self, loop: Op, tensor: Window) -> tuple[Cut, list[ir.Value]] | None:
        room = _room(self.kernel, loop, self.target)
        for parts, width in self._cuts(loop, tensor.type.bits):
            type_ = tensor.type._replace(shape=parts.pieces[0].layout.shape, scope="shared")
            count = min(len(parts.pieces), 2)
            # A program's own schedule may put two loops in different stages or roles.
            key = type_, count, parts.height, current_threads(loop), loop if walk(self.kernel, "tile.placed") else None
            if key not in self._buffers and count * type_.shape[0] * width <= room:
                options = {
                    "layout": memory.panels(type_.shape, type_.bits, width),
                    "purpose": "staging",
                    WARP_PRIVATE: len(parts.corners.table) > 1,
                }
                label = f"{tensor.label}.staging"
                self._buffers[key] = [control.allocate(self.kernel, label, type_, **options) for _ in range(count)]
            if key in self._buffers:
                return parts, self._buffers[key]
        return None

    def _warp(self, loop: Op, count: int) -> s.Int:
        if count == 1:
            return 0
        size = self.target.warp_size
        warp = s.value_of(s.div(s.sub(s.thread_id(), current_threads(loop).start), size))
        # The shuffle and the remainder change nothing, but show that the number is uniform, and its range.
        return s.rem(tile.shuffle(warp.type, enum_attr("shuffle", "index"), warp, s.constant(0), size), count)

    def stage(self, loop: Op, store: Op, starts_inside: bool = False) -> bool:
        whole = swept_slice(store, loop)
        if whole is None or window_of(whole).shape[-1] != loop.extents[1]:
            return False
        if (plan := self._plan(loop, window_of(store.buffer))) is None:
            return False
        (parts, buffers), destination, combiner = plan, window_of(whole), get_attr(store, "combiner")
        if starts_inside:
            # This changes nothing, but shows that the copy engine gets no negative index.
            origin = [at if Integers().bounds(at).low >= 0 else s.maximum(at, 0) for at in destination.origin]
            destination = window_of(control.slice_of(destination.buffer, origin, destination.shape))
        height, width = parts.height, parts.pieces[0].layout.shape[1]
        team = self._warp(loop, len(parts.corners.table))
        row, column = _corner(parts, team)
        sources = [control.slice_of(buffer, [s.mul(team, height), 0], (height, width)) for buffer in buffers]
        targets = [
            _rectangle(destination, (s.add(row, piece.row), s.add(column, piece.column)), (height, width))
            for piece in parts.pieces
        ]
        if self.target.bulk_copy_refusal(sources[0], targets[0], combiner):
            return False
        # Pieces that all have a buffer leave together, behind one fence. Read from tensor memory, they might spill.
        numbers = range(len(parts.pieces))
        together = len(numbers) <= len(buffers) and not walk(self.kernel, "tile.tmem_copy")
        for batch in [numbers] if together else [[number] for number in numbers]:
            for number in batch:
                _fill(buffers[number % 2], parts, parts.pieces[number], loop, store)
            for number in batch:
                copy = tile.CopyOp(sources[number % 2], targets[number], instruction=to_attr(BULK))
                copy_attrs(loop, copy, ["eviction_policy"])
                copy_attrs(store, copy, ["combiner"])
        return True


def _fill(buffer: ir.Value, parts: Cut, piece: Piece, loop: Op, store: Op) -> None:
    """Builds the iterations of `loop` that lie in a piece, with `store` going to `buffer`."""
    part = control.new_parallel(piece.layout.shape)
    annotate_loop(part, piece.layout)
    with ir.InsertionPoint(body_of(part)):
        i, j = body_of(part).arguments
        row, column = _corner(parts, s.div(i, parts.height))
        indices = s.add(row, s.rem(i, parts.height), piece.row), s.add(column, j, piece.column)
        mapping = dict(zip(body_of(loop).arguments, indices))
        for op in statements(body_of(loop)):
            if op == store:
                control.store(mapping.get(store.value, store.value), buffer, (i, j))
            else:
                clone(op, mapping)
