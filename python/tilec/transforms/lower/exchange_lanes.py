"""Widens the accesses to a tensor that would fill only part of each sector, as those of a 16-bit accumulator do.

    tile.parallel { tile.store f(...), %C[%i, %j] }
    ->  tile.parallel { tile.store f(...), %x[%i, %j] };  shuffle %x into %y;  tile.parallel { copy %y to %C }

Neighbouring lanes trade their short runs, so that each has a long one in `%y`. A load goes the other way. This needs no
shared memory, so it serves the tiles that find no room to be staged, or that the copy engine cannot describe.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, tile
from tilec.analysis.effects import Access, accesses_in, is_pure, orders_its_accesses, written_storage
from tilec.analysis.lanes import Lanes, keeps_to_its_thread, vector_run
from tilec.analysis.locality import is_local
from tilec.analysis.uniformity import Uniformity
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import enum_attr, get_attr
from tilec.ir.divisions import DIVISIONS
from tilec.ir.layouts import annotate_loop
from tilec.ir.structure import (
    Op,
    after,
    ancestors,
    body_of,
    clone,
    current_threads,
    home_of,
    is_inside,
    is_unused,
    kernel_of,
    parent_of,
    replace,
    statement_in,
    walk,
)
from tilec.ir.types import buffer_type, lanes_of, parse_type, value_name
from tilec.ir.windows import root_of, scope_of
from tilec.layout.layout import TileLayout
from tilec.layout.trades import Trades, trades_for_runs
from tilec.target import Target
from tilec.transforms.math.by_lanes import from_lanes, lanes
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on

_SECTOR_BITS = 256
# Fewer narrow accesses are over before the shuffles would be.
_FEWEST_SLOTS = 32
_BY_HAND = ("asynchronous", "coalesced_width", "loop_layout", "instruction")


def _trades(access: Access, loop: Op, target: Target) -> Trades | None:
    op, layout, type_ = access.op, get_attr(loop, "layout"), buffer_type(access.buffer)
    if op.name not in ("tile.load", "tile.store") or type_.bits not in (8, 16) or type_.element == "i1":
        return None
    if lanes_of(op.value if access.writes else op.result) > 1:
        return None
    dim, run = vector_run(layout)
    trades = trades_for_runs(layout, dim, run, target.warp_size) if 1 < run <= 32 // type_.bits else None
    if trades is None or (length := run << len(trades.bits)) * type_.bits >= _SECTOR_BITS:
        return None
    seen = Lanes(loop, list(body_of(loop).arguments), layout.shape, dim)
    others = Lanes(loop, list(body_of(loop).arguments), layout.shape, 1 - dim)
    conditions = [each.condition for each in ancestors(op) if each.name == "scf.if" and loop in ancestors(each)]
    # An access that ignores an index repeats its elements, and is merged into few.
    is_tile = any(map(others.changes, op.indices)) and all(seen.run(each) >= length for each in conditions)
    return trades if is_tile and seen.access_width(op, target.vector_bytes) >= length else None


def _alone(op: Op, loop: Op, layout: TileLayout, wide: ir.Value) -> Op | None:
    """Builds a loop under `layout` that does only `op`, between the tensor and `wide`."""
    twin = loop.operation.clone().opview
    own, at = dict(zip(walk(loop), walk(twin)))[op], list(body_of(twin).arguments)
    for other in (each for each in walk(twin, "tile.store", "tile.atomic") if each != own):
        other.erase()
    with ir.InsertionPoint(own) if op.name == "tile.store" else after(own):
        if op.name == "tile.store":
            own.operands[0] = control.load(wide, at)
        else:
            control.store(own.result, wide, at)
    for each in reversed(walk(twin)):
        is_idle = each.name == "scf.if" and not any(access.writes for access in accesses_in(each))
        if len(each.results) + is_idle and is_unused(each) and (is_idle or is_pure(each) or each.name == "tile.load"):
            each.erase()
    annotate_loop(twin, layout)
    # What the address depends on must not change while the loop runs, and must be at hand under the new layout.
    written = {access.storage for access in accesses_in(loop) if access.writes}
    reads = [access for access in accesses_in(twin) if access.reads and access.root.result != wide]
    if any(a.storage in written or (a.scope == "fragment" and not is_local(twin, layout, [a])) for a in reads):
        twin.erase()
        return None
    return twin


def _trade(narrow: ir.Value, wide: ir.Value, trades: Trades, stores: bool, target: Target) -> None:
    element, run = parse_type(value_name(buffer_type(narrow).element)), trades.run
    unit, size = ir.IntegerType.get_signless(run * element.width), target.warp_size
    ends = [(narrow, list(range(len(trades.slots)))), (wide, trades.slots)]
    (source, taken), (destination, given) = ends if stores else ends[::-1]
    values = [tile.load_slot(element, source, s.constant(slot)) for slot in taken]
    runs = [llvm.bitcast(unit, from_lanes(values[n : n + run])) for n in range(0, len(values), run)]
    for lane_bit, run_bit in trades.bits:
        is_upper = s.compare("ne", s.bit_and(s.thread_id(), lane_bit), 0)
        for low in (number for number in range(len(runs)) if not number & run_bit):
            lower, upper = runs[low], runs[low | run_bit]
            offer = arith.select(is_upper, lower, upper)
            got = tile.shuffle(unit, enum_attr("shuffle", "xor"), offer, s.constant(lane_bit), size)
            runs[low], runs[low | run_bit] = arith.select(is_upper, got, lower), arith.select(is_upper, upper, got)
    values = [value for each in runs for value in lanes(llvm.bitcast(ir.VectorType.get([run], element), each))]
    for value, slot in zip(values, given):
        tile.store_slot(value, destination, s.constant(slot))


def _regardless(value: ir.Value, loop: Op) -> ir.Value | None:
    """Builds, at the top of a loop's body, a value that it computes from fragments under a condition."""
    if not is_inside(op := home_of(value), loop) or op == loop or parent_of(op) == loop:
        return value
    is_held = op.name == "tile.load" and scope_of(op.buffer) == "fragment"
    if is_held and (root_of(op.buffer) in written_storage(loop) or not {*op.indices} <= {*body_of(loop).arguments}):
        return None
    if not (is_held or is_pure(op)) or op.name in DIVISIONS or len(op.results) != 1:
        return None
    operands = {operand: _regardless(operand, loop) for operand in op.operands}
    return None if any(each is None for each in operands.values()) else clone(op, operands).result


def _widen(access: Access, loop: Op, trades: Trades, target: Target) -> None:
    op, kernel, layout, at = access.op, kernel_of(loop), get_attr(loop, "layout"), list(body_of(loop).arguments)
    type_ = buffer_type(access.buffer)._replace(shape=layout.shape, scope="fragment")
    statement = statement_in(body_of(loop), op)
    with ir.InsertionPoint(statement):
        if access.writes and (value := _regardless(op.value, loop)) is None:
            return
    wide = control.allocate(kernel, f"{access.root.label.value}.wide", type_, layout=trades.layout)
    with after(loop) if access.writes else ir.InsertionPoint(loop):
        twin = _alone(op, loop, trades.layout, wide)
    if twin is None:
        wide.owner.erase()
        return
    rely_on("lane_exchanges")
    narrow = control.allocate(kernel, f"{access.root.label.value}.narrow", type_, layout=layout)
    if statement != op and not access.writes:
        # Or the elements that a condition skips would stay live from one run of the loop to the next.
        with ir.InsertionPoint(twin), control.unrolled(layout.extent) as slot:
            tile.store_slot(s.constant(0, op.result.type), wide, s.value_of(slot))
    with ir.InsertionPoint(twin if access.writes else loop):
        _trade(narrow, wide, trades, access.writes, target)
    with ir.InsertionPoint(statement):
        if access.writes:
            control.store(value, narrow, at)
        replace(op, [] if access.writes else [control.load(narrow, at)])


def _suits(loop: Op, target: Target) -> bool:
    layout, threads = get_attr(loop, "layout"), current_threads(loop)
    if layout is None or len(layout.shape) != 2 or layout.extent < _FEWEST_SLOTS or threads.start % target.warp_size:
        return False
    if any(name in loop.attributes for name in _BY_HAND) or walk(loop, "scf.for", "scf.while"):
        return False
    return list(layout.threads) == list(threads) and keeps_to_its_thread(loop) and not orders_its_accesses(loop)


@kernel_pass("tile-exchange-lanes")
def exchange_lanes(kernel: Op, target: Target) -> None:
    """Widens narrow accesses to tensors, by shuffles between neighbouring lanes."""
    # A program that places its own barriers may count on which thread touches an element.
    if not is_enabled(kernel, "lane_exchanges") or not is_enabled(kernel, "barriers"):
        return
    uniformity = None
    for loop in walk(kernel, "tile.parallel"):
        for access in accesses_in(loop, "global") if _suits(loop, target) else ():
            rivals = [each for each in accesses_in(loop, "global") if each.shares_storage(access)]
            is_apart = len(rivals) == 1 or not any(each.writes for each in rivals)
            if is_apart and (trades := _trades(access, loop, target)):
                uniformity = uniformity or Uniformity(kernel)
                if not any(map(uniformity.diverges, ancestors(loop))):
                    with access.op.location:
                        _widen(access, loop, trades, target)
