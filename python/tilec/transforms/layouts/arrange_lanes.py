"""Lays a loop out again where its coalesced layout makes a warp's lanes meet in a few banks of shared memory.

That layout suits the tensors. It does not suit a loop that goes down the columns of a tile whose swizzle is fixed, nor
one in which each lane reads its run of a tile element by element. A squarer patch, or shorter runs, then cost the
tensors less than they save.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tilec.analysis.addressing.sweeps import LINE_BYTES, likely
from tilec.analysis.effects import Access, accesses_in
from tilec.analysis.evaluation import leaves, static_range
from tilec.analysis.lanes import Lanes, keeps_to_its_thread, vector_run
from tilec.analysis.threads.recurrences import accesses_beside_recurrence
from tilec.analysis.threads.variables import is_variable
from tilec.analysis.transposition import transposition_in
from tilec.analysis.uniformity import Uniformity
from tilec.ir.attributes import set_attr
from tilec.ir.layouts import annotate_loop, layout_of
from tilec.ir.structure import (
    Op,
    ancestors,
    body_of,
    captured_by,
    current_threads,
    definer,
    home_of,
    is_inside,
    kernel_of,
    users,
    walk,
)
from tilec.ir.types import is_buffer
from tilec.ir.windows import window_of
from tilec.layout import spread
from tilec.layout.banks import BANKS, turns
from tilec.layout.digits import Digit, Table
from tilec.layout.layout import TileLayout
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass

_SECTOR_BYTES = 32
_SAMPLE = _TRIPS_GUESSED = 8
_LEAST_GAIN = 1.3


def _addresses(access: Access, loop: Op, layout: TileLayout, width: int) -> Table:
    """The byte that each lane of the first warp touches, in a few of its instructions."""
    iterations = layout.table[layout.threads[0] :][:BANKS, ::width].T[:_SAMPLE]
    given = dict(zip(body_of(loop).arguments, np.unravel_index(iterations, layout.shape)))
    indices, window = [likely(index, given) + 0 * iterations for index in access.op.indices], window_of(access.buffer)
    if access.scope == "global":
        offsets = sum(index * likely(stride, {}) for index, stride in zip(indices, window.root.strides))
    else:
        assert window.layout is not None
        offsets = window.layout.positions[np.ravel_multi_index(indices, window.type.shape, mode="wrap")]
    return np.asarray(offsets) * window.type.bits // 8


def _pieces(addresses: Table, size: int) -> float:
    """How many an instruction touches, on average."""
    return 1 + float((np.diff(np.sort(addresses // size)) != 0).sum(1).mean())


def _cost(accesses: list[Access], loop: Op, layout: TileLayout, target: Target) -> tuple[float, float, float]:
    """For each iteration of a thread: the turns of the memory pipeline, those lost to banks, and the sectors."""
    (dim, run), variables = vector_run(layout), {each.root for each in accesses_in(loop, "local") if each.writes}
    lanes = Lanes(loop, body_of(loop).arguments, layout.shape, dim, variables=variables)
    together = accesses_beside_recurrence(body_of(loop), lanes, run) if variables else [each.op for each in accesses]
    total = lost = sectors = 0.0
    for access in accesses:
        width = min(run, lanes.access_width(access.op, target.vector_bytes)) if access.op in together else 1
        serial = (op for op in ancestors(access.op) if op.name == "scf.for" and is_inside(op, loop))
        repeats = math.prod(len(static_range(op) or range(_TRIPS_GUESSED)) for op in serial) / width
        addresses = _addresses(access, loop, layout, width)
        if access.scope == "global":
            total += repeats * _pieces(addresses, LINE_BYTES)
            sectors += repeats * _pieces(addresses, _SECTOR_BYTES)
        else:
            taken = turns(addresses, max(width * window_of(access.buffer).type.bits // 8, 1))
            total += repeats * taken.sum() / len(addresses)
            lost += (taken - 1).sum()
    return total, lost, sectors


def _patches(shape: tuple[int, ...], threads: range, dim: int, run: int) -> Iterator[TileLayout]:
    """Layouts in which a warp has some lanes along `dim`, and the rest along one other dimension."""
    warps, others = len(threads) // BANKS, [other for other in range(len(shape)) if other != dim]
    for other, along in itertools.product(others, (16, 8, 4, 2)):
        down, beside = BANKS // along, math.gcd(warps, shape[dim] // (run * along))
        steps = [1] * len(shape)
        steps[dim], steps[other] = run * along * beside, down * warps // beside
        if not any(extent % step for extent, step in zip(shape, steps)):
            thread = [Digit(along, run, dim), Digit(down, 1, other)]
            thread += [Digit(beside, run * along, dim), Digit(warps // beside, down, other)]
            slots = [Digit(shape[each] // steps[each], steps[each], each) for each in (dim, *others)]
            yield TileLayout.distributed(shape, thread, [Digit(run, 1, dim), *slots], threads.start)


def _candidates(layout: TileLayout, threads: range) -> Iterator[TileLayout]:
    dim, run = vector_run(layout)
    yield from _patches(layout.shape, threads, dim, run)
    for width in (width for width in (8, 4, 2) if width < run):
        yield spread.coalesced(layout.shape, threads, BANKS, dim, width)
    for each in (each for each, extent in enumerate(layout.shape) if extent > 1):
        yield spread.coalesced(layout.shape, threads, BANKS, each, 1)


def _fills(layout: TileLayout, threads: range) -> bool:
    return len(layout.threads) == len(threads) and layout.extent * len(threads) == layout.size


def _belongs_to(access: Op, loop: Op) -> bool:
    """Whether an access to a variable leaves its values to the loop alone."""
    source = definer(access.value) if access.name == "tile.store" else None
    return is_inside(access, loop) or (source is not None and source.name == "arith.constant")


def _is_free(loop: Op, target: Target) -> bool:
    """Whether nothing but its speed depends on the loop's layout, and its indices show that."""
    threads, accesses = current_threads(loop), accesses_in(loop)
    is_chosen = any(name in loop.attributes for name in ("loop_layout", "coalesced_width", "asynchronous"))
    if is_chosen or threads.start % BANKS or len(threads) % BANKS or not _fills(layout_of(loop), threads):
        return False
    if not keeps_to_its_thread(loop) or (target.has_bulk_copies and transposition_in(loop)):
        return False
    for access in accesses:
        is_own = is_variable(access.buffer) and all(_belongs_to(op, loop) for op in users(access.buffer))
        sources = (home_of(leaf) for index in access.op.indices for leaf in leaves(index))
        is_by_data = any(is_inside(op, loop) and not len(op.regions) for op in sources)
        if not is_own and (access.scope not in ("global", "shared") or is_by_data):
            return False
    return True


def _is_same_on_all_threads(loop: Op) -> bool:
    values = [value for value in captured_by(loop) if not is_buffer(value)]
    return not walk(loop, "tile.thread_id") and all(map(Uniformity(kernel_of(loop), values).is_uniform, values))


@kernel_pass("tile-arrange-lanes")
def arrange_lanes(kernel: Op, target: Target) -> None:
    """Gives each warp a squarer patch or shorter runs of a loop, where that spares many bank conflicts."""
    # A program that places its own barriers may count on two loops being laid out alike.
    if not is_enabled(kernel, "arranged_lanes") or not is_enabled(kernel, "barriers"):
        return
    for loop in walk(kernel, "tile.parallel"):
        if not accesses_in(loop, "shared") or not _is_free(loop, target):
            continue
        accesses, threads = accesses_in(loop, "global", "shared"), current_threads(loop)
        least, lost, sectors = _cost(accesses, loop, layout_of(loop), target)
        if not lost or not _is_same_on_all_threads(loop):
            continue
        least, run = least / _LEAST_GAIN, vector_run(layout_of(loop))[1]
        for layout in (each for each in _candidates(layout_of(loop), threads) if _fills(each, threads)):
            total, _, needed = _cost(accesses, loop, layout, target)
            if total < least and needed <= sectors:
                least = total
                annotate_loop(loop, layout)
        # Its stores still fill their sectors, so later passes need not stage them.
        if (shorter := vector_run(layout_of(loop))[1]) < run:
            set_attr(loop, "coalesced_width", shorter)
