"""Gives a loop that transposes bytes in shared memory to `ldmatrix`, `prmt` and `stmatrix`.

`ldmatrix.trans` transposes pairs of bytes, so each register holds two rows of two neighbouring columns. One `prmt` of
two such registers gives four rows of the even column, and another those of the odd one.

Lanes 2 and 3 of each four swap the two registers, and the upper 16 lanes swap even and odd. The eight rows of every
matrix then differ modulo 8, so that under a swizzle no two share a bank.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.analysis.footprint import shared_range, version_bytes
from tilec.analysis.lanes import Lanes
from tilec.analysis.transposition import ROW_BYTES, Transposition, transposition_in
from tilec.analysis.uniformity import Uniformity
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.structure import Op, ancestors, body_of, current_threads, walk
from tilec.ir.types import parse_type
from tilec.ir.windows import root_of, window_of
from tilec.layout import memory
from tilec.layout.digits import HOLE, Table
from tilec.target import Target
from tilec.transforms.builders.hoisting import hoisted, sources_in
from tilec.transforms.builders.pointers import advance
from tilec.transforms.passes import is_enabled, kernel_pass

from .. import ptx

_FIRST_CHIP = 90
# Bytes 0 and 2 of each operand; what swaps the operands; and what picks bytes 1 and 3.
_EVEN, _SWAPPED, _ODD = 0x6420, 0x4444, 0x1111
# A warp loads this many blocks before it stores one, since no load may pass a store that could overlap it.
_AT_ONCE = 4
_LINE = 128
_BLOCK_ROWS = 2 * ROW_BYTES


class _Lane(NamedTuple):
    """Lane `8m + row` gives the address of a row of matrix `m`. Both are (across, along), from a block's corner."""

    read: tuple[s.Int, s.Int]
    written: tuple[s.Int, s.Int]
    selectors: tuple[s.Int, s.Int]

    @staticmethod
    def of(thread: s.Int) -> _Lane:
        row, half = s.rem(thread, 8), s.rem(s.div(thread, 16), 2)
        second = s.xor(s.rem(s.div(thread, 8), 2), s.div(row, 4))
        read = s.add(s.mul(half, ROW_BYTES), s.mul(s.div(row, 2), 4), s.mul(second, 2), s.rem(row, 2))
        even = s.xor(s.xor(s.mul(s.rem(s.div(thread, 2), 2), _SWAPPED), s.mul(half, _ODD)), _EVEN)
        return _Lane((0, read), (s.add(s.mul(row, 2), second), s.mul(half, ROW_BYTES)), (even, s.xor(even, _ODD)))


def _address(access: Op, found: Transposition, loop: Op, corner: Sequence[s.Int], within: Sequence[s.Int]) -> ir.Value:
    place = [s.value_of(s.add(*each)) for each in zip(corner, within)]
    mapping = dict(zip(body_of(loop).arguments, place[::-1] if found.across else place))
    buffer, *indices = (hoisted(value, loop, mapping) for value in (access.buffer, *access.indices))
    return ptx.address(buffer, indices)


def _move(sources: list[ir.Value], destinations: list[ir.Value], lane: _Lane) -> None:
    for words, address in zip([ptx.load_matrices(each, 4, True) for each in sources], destinations):
        rows = [ptx.permute(words[n], words[n + 1], selector) for n in (0, 2) for selector in lane.selectors]
        ptx.store_matrices(address, rows, False)


def _blocks(found: Transposition, loop: Op) -> tuple[int, int]:
    return loop.extents[found.across] // ROW_BYTES, loop.extents[1 - found.across] // _BLOCK_ROWS


def _build_rolled(found: Transposition, loop: Op, warp: s.Int, warps: int) -> None:
    lane, (columns, blocks) = _Lane.of(s.thread_id()), _blocks(found, loop)
    count = max(n for n in range(1, _AT_ONCE + 1) if blocks % n == 0)
    with control.loop(warp, columns * blocks // count, warps, unroll=1) as number:
        x = s.mul(s.rem(number, columns), ROW_BYTES)
        first = 0 if count == blocks else s.mul(s.div(number, columns), count * _BLOCK_ROWS)
        corners = [(x, s.add(first, n * _BLOCK_ROWS)) for n in range(count)]
        sources = [_address(found.load, found, loop, corner, lane.read) for corner in corners]
        _move(sources, [_address(found.store, found, loop, corner, lane.written) for corner in corners], lane)


def _offsets(access: Op, found: Transposition, loop: Op) -> Table | None:
    """The byte that `access` touches at each (across, along), if nothing else moves it."""
    extents, window = tuple(loop.extents), window_of(access.buffer)
    tables = map(Lanes(loop, body_of(loop).arguments, extents, 0).table, access.indices)
    indices = [np.broadcast_to(table, extents) for table in tables if table is not None]
    if len(indices) < len(access.indices):
        return None
    elements = np.ravel_multi_index(np.stack(indices), window.type.shape, "clip")
    offsets = (window.layout or memory.linear(window.type.shape)).positions[elements]
    return offsets.T if found.across else offsets


def _line_alignment(access: Op) -> int:
    """A XOR below this moves an address as it does an offset in the buffer."""
    root = root_of(access.buffer)
    return math.gcd(shared_range(root).start, version_bytes(root), _LINE) if "offset" in root.attributes else 1


def _build_unrolled(found: Transposition, loop: Op, warp: s.Int, warps: int, offsets: Sequence[Table]) -> None:
    """Each warp takes a rectangle of blocks. An address is another's plus a constant, after any XOR for the swizzle.

    Left to itself, LLVM would hoist each address into one of the few registers that a transposing role has.
    """
    lane, lanes = _Lane.of(s.thread_id()), list(map(_Lane.of, range(ptx.WARP)))
    counts, unit = np.array(_blocks(found, loop)), np.array([ROW_BYTES, _BLOCK_ROWS])
    grids = [(n, warps // n) for n in range(warps, 0, -1) if warps % n == 0]
    grid = min(grids, key=lambda each: (-(-counts // each)).prod())
    share = -(-counts // grid)
    first = [s.mul(digit, int(size)) for digit, size in zip(s.digits(warp, grid), share)]
    firsts = np.array([s.digits(each, grid) for each in range(warps)]) * share
    # For each side, the addresses that are built, each with its offsets on the warps that use it.
    bases: tuple[list[tuple[ir.Value, Table]], ...] = [], []

    def address(side: int, step: tuple[int, ...], active: Table) -> ir.Value:
        places = ((firsts[active] + step) * unit)[:, None] + [each[side] for each in lanes]
        own = np.full((warps, ptx.WARP), HOLE)
        own[active] = offsets[side][places[..., 0], places[..., 1]]
        for base, other in bases[side]:
            flips = int((own ^ other)[active][0, 0]) % _line_alignment(found[side])
            if (other[active] != HOLE).all() and not np.ptp(apart := (own - (other ^ flips))[active]):
                flipped = llvm.inttoptr(base.type, s.xor(llvm.ptrtoint(parse_type("i32"), base), flips))
                return advance(flipped if flips else base, int(apart[0, 0]))
        corner = [s.mul(s.add(start, n), int(size)) for start, n, size in zip(first, step, unit)]
        bases[side].append((_address(found[side], found, loop, corner, lane[side]), own))
        return bases[side][-1][0]

    by_warps: dict[tuple[bool, ...], list[tuple[int, ...]]] = {}
    for step in np.ndindex(*share):
        by_warps.setdefault(tuple((firsts + step < counts).all(axis=1)), []).append(step)
    for active, steps in by_warps.items():
        sources, destinations = ([address(side, step, np.array(active)) for step in steps] for side in (0, 1))
        inside = [s.compare("slt", start, int(end)) for start, end in zip(first, counts - np.max(steps, axis=0))]
        with control.when(None if all(active) else s.all_of(inside)):
            for n in range(0, len(steps), _AT_ONCE):
                _move(sources[n : n + _AT_ONCE], destinations[n : n + _AT_ONCE], lane)


def _rewrite(found: Transposition, loop: Op) -> None:
    threads = current_threads(loop)
    warp, warps = s.sub(ptx.warp_index(loop), threads.start // ptx.WARP), len(threads) // ptx.WARP
    read, written = (_offsets(access, found, loop) for access in (found.load, found.store))
    if read is None or written is None or not is_enabled(loop, "unrolled_transposition"):
        _build_rolled(found, loop, warp, warps)
    else:
        _build_unrolled(found, loop, warp, warps, (read, written))


@kernel_pass("tile-nvvm-transpose-bytes")
def transpose_bytes(kernel: Op, target: Target) -> None:
    """Gives the loops that transpose bytes in shared memory to ldmatrix and stmatrix."""
    # Without automatic barriers a program may count on which thread touches an element.
    if target.capability < _FIRST_CHIP or not all(is_enabled(kernel, each) for each in ("matrix_moves", "barriers")):
        return
    loops = {}
    for loop in walk(kernel, "tile.parallel"):
        if (found := transposition_in(loop)) and "loop_layout" not in loop.attributes:
            threads, operands = current_threads(loop), [*found.load.operands, *list(found.store.operands)[1:]]
            if not threads.start % ptx.WARP and not threads.stop % ptx.WARP and sources_in(operands, loop) is not None:
                loops[loop] = found
    # Both instructions need whole warps, and some threads may have returned.
    uniformity = Uniformity(kernel) if loops else None
    for loop in [loop for loop in loops if uniformity and not any(map(uniformity.diverges, ancestors(loop)))]:
        with ir.InsertionPoint(loop), loop.location:
            _rewrite(loops[loop], loop)
        loop.erase()
