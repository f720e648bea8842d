"""Gives a loop's narrow accesses to shared memory to `ldmatrix` and `stmatrix`, where its layout is made of matrices.

    tile.parallel { store f(load %a[%i, %j]), %b[%i, %j] }
    ->  ldmatrix %a into %x;  tile.parallel { store f(load %x[%i, %j]), %y[%i, %j] };  stmatrix %y into %b

`%x` and `%y` are fragments with the loop's layout. Barriers are in place already, and stay outside the three steps.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, tile
from tilec.analysis.effects import Access, accesses_in, orders_its_accesses
from tilec.analysis.lanes import Lanes
from tilec.analysis.uniformity import Uniformity, controls_of
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, after, ancestors, body_of, current_threads, kernel_of, parent_of, replace, walk
from tilec.ir.types import buffer_type, parse_type, value_name
from tilec.layout.layout import TileLayout
from tilec.layout.matrices import LANES_PER_ROW, ROWS, contiguous_dim
from tilec.target import Target
from tilec.transforms.builders.hoisting import hoisted, sources_in
from tilec.transforms.builders.positions import Placement
from tilec.transforms.math.by_lanes import from_lanes, lanes
from tilec.transforms.passes import is_enabled, kernel_pass

from .. import ptx

_FIRST_CHIP = {"tile.load": 75, "tile.store": 90}
_BY_HAND = ("asynchronous", "coalesced_width", "loop_layout")


class _Move(NamedTuple):
    access: Op
    layout: TileLayout
    # Elements in a register.
    packed: int
    transposed: bool

    @property
    def registers(self) -> int:
        return self.layout.extent // self.packed


@kernel_pass("tile-nvvm-move-matrices")
def move_matrices(kernel: Op, target: Target) -> None:
    """Gives narrow accesses to shared memory to ldmatrix and stmatrix."""
    for loop in walk(kernel, "tile.parallel") if is_enabled(kernel, "matrix_moves") else ():
        accesses = accesses_in(loop, "shared")
        moves = [move for access in accesses if (move := _plan(access, accesses, loop, target))]
        if not moves or orders_its_accesses(loop):
            continue
        # Both instructions need whole warps, and some threads may have returned.
        controls = [value for outer in ancestors(loop) for value in controls_of(outer)]
        if not any(map(Uniformity(kernel, controls).varies, controls)):
            for move in moves:
                with move.access.location:
                    _rewrite(move, loop)


def _plan(access: Access, beside: list[Access], loop: Op, target: Target) -> _Move | None:
    op, layout, threads = access.op, get_attr(loop, "layout"), current_threads(loop)
    type_, indices = buffer_type(access.buffer), list(body_of(loop).arguments)
    if target.capability < _FIRST_CHIP.get(op.name, math.inf) or type_.bits not in (8, 16) or type_.element == "i1":
        return None
    if parent_of(op) != loop or op.mask is not None:
        return None
    if layout is None or threads.start % ptx.WARP or any(name in loop.attributes for name in _BY_HAND):
        return None
    if any(other.op != op and other.root == access.root and (access.writes or other.writes) for other in beside):
        return None
    # An access that ignores an index repeats its elements, and ordinary loads of them are merged.
    sources = sources_in([op.buffer, *op.indices], loop)
    if sources is None or any(extent > 1 and index not in sources for index, extent in zip(indices, layout.shape)):
        return None
    packed = 32 // type_.bits
    if layout.extent % (2 * packed) or (access.writes and layout.is_replicated):
        return None
    for transposed in (False, True) if type_.bits == 16 else (False,):
        dim = contiguous_dim(layout, threads, packed, transposed)
        if dim is not None and Lanes(loop, indices, layout.shape, dim).access_width(op, 16) * type_.bits == 128:
            return _Move(op, layout, packed, transposed)
    return None


def _rewrite(move: _Move, loop: Op) -> None:
    op, indices, loads = move.access, list(body_of(loop).arguments), move.access.name == "tile.load"
    type_ = buffer_type(op.buffer)._replace(shape=move.layout.shape, scope="fragment")
    held = control.allocate(kernel_of(loop), "matrices", type_, layout=move.layout)
    count = math.gcd(move.registers, 4)
    with ir.InsertionPoint(loop) if loads else after(loop):
        _order_lanes(loop)
        with control.unrolled(move.registers // count) as group:
            first = s.mul(group, count)
            slots = [s.value_of(s.add(s.mul(first, move.packed), number)) for number in range(count * move.packed)]
            (_load if loads else _store)(move, _row_address(move, loop, first, count), held, slots)
        _order_lanes(loop)
    with ir.InsertionPoint(op):
        if not loads:
            control.store(op.value, held, indices)
        replace(op, [control.load(held, indices)] if loads else [])


def _order_lanes(loop: Op) -> None:
    """A program that places its own barriers needs none between two accesses of one thread, which are now a warp's."""
    if not is_enabled(loop, "barriers"):
        tile.WarpBarrierOp()


def _row_address(move: _Move, loop: Op, first: s.Int, count: int) -> ir.Value:
    """Lane `8m + r` gives the address of the 16 bytes that are row or column `r` of the register `first + m`."""
    thread = s.thread_id()
    run, register = s.rem(thread, ROWS), s.add(first, s.rem(s.div(thread, ROWS), count))
    lane, place = (s.div(run, 2), s.rem(run, 2)) if move.transposed else (s.mul(run, LANES_PER_ROW), 0)
    holder = s.value_of(s.add(s.bit_and(thread, -ptx.WARP), lane))
    placement = Placement(move.layout, holder, np.array(current_threads(loop)))
    coordinates, _ = placement.element(s.add(s.mul(register, move.packed), place))
    mapping = dict(zip(body_of(loop).arguments, map(s.value_of, coordinates)))
    buffer, *indices = (hoisted(value, loop, mapping) for value in (move.access.buffer, *move.access.indices))
    return ptx.address(buffer, indices)


def _element_type(move: _Move) -> ir.Type:
    return parse_type(value_name(buffer_type(move.access.buffer).element))


def _load(move: _Move, address: ir.Value, held: ir.Value, slots: list[ir.Value]) -> None:
    type_ = ir.VectorType.get([move.packed], _element_type(move))
    registers = ptx.load_matrices(address, len(slots) // move.packed, move.transposed)
    for value, slot in zip((value for word in registers for value in lanes(llvm.bitcast(type_, word))), slots):
        tile.store_slot(value, held, slot)


def _store(move: _Move, address: ir.Value, held: ir.Value, slots: list[ir.Value]) -> None:
    values = [tile.load_slot(_element_type(move), held, slot) for slot in slots]
    vectors = [from_lanes(values[n : n + move.packed]) for n in range(0, len(values), move.packed)]
    ptx.store_matrices(address, [llvm.bitcast(parse_type("i32"), each) for each in vectors], move.transposed)
