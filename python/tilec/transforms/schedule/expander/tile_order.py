"""Builds a tile's place in the grid from its number in the order of a `tile.work_loop`. Any extent may be dynamic."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilec._mlir import ir
from tilec.analysis.effects import accesses_in
from tilec.analysis.integers import Integers
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.control import NUM_STAGES
from tilec.ir.structure import Op, kernel_of, walk
from tilec.ir.types import buffer_type

# Tiles go longest first within sections whose operands take about this many bytes, and so stay in the cache.
_SECTION_BYTES = 16 << 20
# The tiles of a section. With under a wave, long ones would start last.
_NARROWEST, _WIDEST = 128, 512
# The height of a band, where the program gives none.
PANEL = 16


def extents_of(kernel: Op) -> list[s.Int]:
    """Built ahead of the kernel, like all that the host must know too."""
    with ir.InsertionPoint(kernel):
        return [x if Integers().bounds(x).low >= 0 else s.maximum(x, 0) for x in map(s.known, kernel.grid)]


def product(extents: Sequence[s.Int]) -> s.Int:
    return functools.reduce(s.mul, extents, 1)


def are_paired(kernel: Op) -> ir.Value:
    """Whether the blocks of a cluster take neighbouring tiles in this call. If not, each goes its own way."""
    loop, extents = walk(kernel, "tile.work_loop")[0], extents_of(kernel)
    (axis, distance), fewest = get_attr(loop, "pair"), get_attr(loop, "fewest_to_pair")
    with ir.InsertionPoint(kernel):
        if get_attr(kernel, "paired"):
            # Their gemms need both, so the grid has been made to fit.
            return s.constant(1, "i1")
        tests = [
            s.compare("eq", s.rem(extents[axis], 2 * distance), 0),
            s.compare("sge", product(extents), fewest or 0),
        ]
        paired = s.all_of(tests)
        return s.constant(1, "i1") if paired is None else paired


def rasterized(number: s.Int, extents: Sequence[s.Int], panel: s.Int, by_column: bool) -> list[s.Int]:
    """Walks bands of `panel` values of `y`, `y` fastest, and turns back at the end of each band."""
    along, across = extents[1::-1] if by_column else extents[:2]
    number, *layer = s.digits(number, [s.mul(along, across), *extents[2:]]) if len(extents) > 2 else [number]
    band, place = s.div(number, s.mul(along, panel)), s.rem(number, s.mul(along, panel))
    is_even = isinstance(panel, int) and Integers().divides(panel, across)
    if isinstance(panel, int) and isinstance(across, int) and not is_even:
        # Two divisions by constants take less than one by a variable.
        is_last = s.compare("eq", band, across // panel)
        step, within = (s.select(is_last, f(place, across % panel), f(place, panel)) for f in (s.div, s.rem))
    else:
        width = panel if is_even else s.maximum(s.minimum(s.sub(across, s.mul(band, panel)), panel), 1)
        step, within = s.div(place, width), s.rem(place, width)
    step = s.rem(step, along)
    step = s.select(s.compare("eq", s.rem(band, 2), 0), step, s.sub(s.sub(along, 1), step))
    # The minimum changes nothing, but lets bounds checks be proved away.
    side = s.minimum(s.add(s.mul(band, panel), within), s.sub(across, 1))
    return [*((side, step) if by_column else (step, side)), *layer]


def _section(kernel: Op, tiles: s.Int) -> int:
    loops = [op for op in walk(kernel, "scf.for", "scf.while") if NUM_STAGES in op.attributes]
    roots = {each.root for loop in loops for each in accesses_in(loop, "global")}
    tensors = [buffer_type(root.result) for root in roots]
    if not isinstance(tiles, int) or not all(isinstance(extent, int) for each in tensors for extent in each.shape):
        return _WIDEST // 2
    touched = sum(each.size * each.bits // 8 for each in tensors)
    return min(max(_SECTION_BYTES * tiles // max(touched, 1), _NARROWEST), _WIDEST)


def _longest_first(number: s.Int, extents: Sequence[s.Int], section: int, axis: int, trend: int) -> list[s.Int]:
    """The axis that sets the length is walked slowest within a section of the others. The first may be narrow."""
    length, rest = extents[axis], [extent for other, extent in enumerate(extents) if other != axis]
    others = product(rest)
    width = s.minimum(s.div(s.add(length, section - 1), length), others)
    first = s.add(s.rem(s.sub(others, 1), width), 1)
    is_first = 0 if isinstance(first, int) and first == width else s.compare("slt", number, s.mul(first, length))
    # With this many tiles ahead of it, the first section would be as wide as the others.
    missing = s.select(is_first, 0, s.sub(width, first))
    number, width = s.add(number, s.mul(missing, length)), s.select(is_first, first, width)
    column, place, before = *s.digits(number, [width, length]), s.div(number, s.mul(width, length))
    digits = s.digits(s.sub(s.add(s.mul(before, width), column), missing), rest)
    digits.insert(axis, s.sub(s.sub(length, 1), place) if trend > 0 else place)
    return digits


def place_in_order(loop: Op, number: s.Int, extents: Sequence[s.Int], panel: s.Int | None) -> list[s.Int]:
    if panel is not None:
        return rasterized(number, extents, panel, bool(get_attr(loop, "panel_by_column")))
    if trend := get_attr(loop, "longest_first"):
        return _longest_first(number, extents, _section(kernel_of(loop), product(extents)), *trend)
    return s.digits(number, extents)


def place_of_tile(loop: Op, number: s.Int, extents: Sequence[s.Int], paired: s.Int) -> list[s.Int]:
    """Where they are `paired`, tiles `2n` and `2n + 1` are those of a pair, and pairs move as units."""
    panel = get_attr(loop, "panel")
    if (pair := get_attr(loop, "pair")) is None:
        return place_in_order(loop, number, extents, panel)
    (axis, distance), halving = pair, s.resize(paired, 32, signed=False)
    halved = [s.shift_right(extent, halving) if other == axis else extent for other, extent in enumerate(extents)]
    if panel is not None and axis == int(not get_attr(loop, "panel_by_column")):
        panel = s.maximum(s.shift_right(panel, halving), 1)
    place = place_in_order(loop, s.shift_right(number, halving), halved, panel)
    run, within = s.shift_left(s.div(place[axis], distance), halving), s.rem(place[axis], distance)
    place[axis] = s.add(s.mul(s.add(run, s.bit_and(number, halving)), distance), within)
    return place
