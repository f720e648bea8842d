"""Splits the loop over K of the tiles that would leave most multiprocessors idle: those of a last, partial wave.

The grid becomes one row of whole tiles, and then of parts. Each part leaves its sums in a workspace and counts itself.
The one that comes last adds all of them up, in the order of K, and runs the epilogue. So no block waits for another,
and every launch rounds alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import scf, tile
from tilec.analysis.carried import only_adds
from tilec.analysis.effects import Access, accesses_in, by_root, waits_for_others, written_storage
from tilec.analysis.evaluation import static_range
from tilec.analysis.gemms import is_warpgroup_gemm
from tilec.analysis.live_ranges import live_ranges, reads_old_value
from tilec.analysis.sequential import is_sequential
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import copy_attrs, enum_attr, get_attr, set_attr
from tilec.ir.diagnostics import remark
from tilec.ir.structure import Op, after, at_start, body_of, definer, is_inside, move_into, replace, statements, walk
from tilec.ir.types import BufferType, buffer_type, parse_type
from tilec.target import Engines, Target
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.expander.tile_order import PANEL, rasterized
from tilec.transforms.schedule.graph import Declined, describe

from .costs import cycles_of

# The bytes that one multiprocessor gets from the L2 cache in a cycle, and that all together get from memory.
_CACHE_RATE, _MEMORY_RATE = 56, 1800
# The cycles of a fence, an atomic and the barriers round them.
_HANDSHAKE = 3000
_LEAST_GAIN = 0.05
# Over more, a last wave costs less than renumbering the tiles may.
_MOST_WAVES = 7


class _Split(NamedTuple):
    whole: int
    split: int
    parts: int


def _tile_bytes(accesses: list[Access]) -> int:
    types = (buffer_type(root.result) for root in by_root(accesses))
    return sum(each.size * each.bits // 8 for each in types)


def _choose(tiles: int, loop: Op, engines: Engines, target: Target) -> _Split | None:
    trips, (waves, left) = len(static_range(loop) or ()), divmod(tiles, target.multiprocessors)
    gemms, filled = walk(loop, "tile.gemm"), [each for each in accesses_in(loop, "shared") if each.writes]
    work = sum(cycles_of(op, engines) for op in statements(loop.body) if op.name == "tile.parallel")
    trip = max(sum(cycles_of(gemm, engines) for gemm in gemms), work, _tile_bytes(filled) / _CACHE_RATE)
    sums = _tile_bytes([each for gemm in gemms for each in accesses_in(gemm) if each.writes]) / _CACHE_RATE
    tensors = [buffer_type(root.result) for root in by_root(accesses_in(loop, "global"))]
    is_known = all(isinstance(extent, int) for each in tensors for extent in each.shape)
    floor = min(
        sum(each.size * each.bits / 8 for each in tensors) if is_known else 0, tiles * trips * _tile_bytes(filled)
    )

    def cycles(parts: int) -> float:
        adding = (_HANDSHAKE + sums * (parts + 1)) * (parts > 1)
        return max((waves * trips + math.ceil(trips / parts)) * trip, floor / _MEMORY_RATE) + adding

    parts = min(range(1, min(target.multiprocessors // left, trips) + 1), key=cycles) if left and trips else 1
    return _Split(tiles - left, left, parts) if cycles(parts) < cycles(1) * (1 - _LEAST_GAIN) else None


def _is_zero_fill(op: Op, root: Op) -> bool:
    value = definer(op.value) if op.name == "tile.fill" and op.destination == root.result else None
    return value is not None and value.name == "arith.constant" and get_attr(value, "value") == 0


def _sums(loop: Op, kernel: Op) -> list[Op]:
    """The fragments to which the trips add. They must pass nothing else on."""
    top, everything, found = statements(body_of(kernel)), by_root(accesses_in(kernel)), []
    early = [access for op in top[: top.index(loop) + 1] for access in accesses_in(op, "global")]
    if not is_sequential(kernel) or waits_for_others(kernel) or len(loop.results):
        raise Declined("the kernel addresses or synchronizes threads itself")
    if any(access.storage in written_storage(kernel) for access in early):
        raise Declined("the loop, or what comes before it, touches a tensor that the kernel writes")
    for root, own in by_root(accesses_in(loop)).items():
        ranges = live_ranges(everything[root]) if any(access.writes for access in own) else []
        touched = [live for live in ranges or () if any(is_inside(a.op, loop) for a in live.filling + live.using)]
        if ranges is not None and all(live.fills[0] != loop and is_inside(live.fills[0], loop) for live in touched):
            continue
        type_, label = buffer_type(root.result), root.label.value
        by_gemms = all(a.op.name == "tile.gemm" and a.writes and a.op.clear is None and reads_old_value(a) for a in own)
        if type_.scope != "fragment" or type_.element not in ("f32", "i32") or not (by_gemms or only_adds(own)):
            raise Declined(f"'{label}' passes from trip to trip, and is no sum in 32 bits")
        if not _is_zero_fill(before := everything[root][max(everything[root].index(own[0]) - 1, 0)].op, root):
            raise Declined(f"'{label}' does not start at zero, since {describe(before)} writes it")
        if before not in top:
            raise Declined(f"'{label}' is cleared under a condition")
        found.append(root)
    return found


def _workspace(label: str, shape: Sequence[int], element: str, zeroed: bool = False) -> ir.Value:
    type_ = BufferType(tuple(shape), element, "global")
    address = tile.workspace(ir.Type.parse("!tile.ptr"), type_.size * type_.bits // 8, zeroed=zeroed)
    strides = [math.prod(type_.shape[dim + 1 :]) for dim in range(len(shape))]
    return tile.tensor(type_.to_ir(), label, address, [*map(s.constant, type_.shape)], [*map(s.constant, strides)], [])


def _renumber(kernel: Op, extents: list[int], split: _Split) -> tuple[s.Int, s.Int, s.Int]:
    """Gives whether a block has a part, of which of the split tiles, and which part. Neighbours share a range of K."""
    ids, unit = walk(kernel, "tile.block_id"), s.block_id(0)
    is_part, past = s.compare("sge", unit, split.whole) if split.whole else 1, s.maximum(s.sub(unit, split.whole), 0)
    own, part = s.digits(past, [split.split, split.parts])
    number = s.rem(s.select(is_part, s.add(own, split.whole), unit), math.prod(extents))
    if split.whole and len(extents) > 1:
        place = rasterized(number, extents, get_attr(kernel, "panel", PANEL), "panel_by_column" in kernel.attributes)
    else:
        place = s.digits(number, extents)
    for op in ids:
        replace(op, [s.value_of([*place, 0, 0][op.axis.value])])
    with ir.InsertionPoint(kernel):
        for axis in range(len(extents)):
            kernel.operands[axis] = s.constant(1 if axis else split.whole + split.split * split.parts)
    set_attr(kernel, "panel", None)
    set_attr(kernel, "panel_by_column", None)
    return is_part, own, part


def _shorten(loop: Op, is_part: s.Int, part: s.Int, parts: int) -> None:
    trips = static_range(loop) or range(0)
    each, longer = divmod(len(trips), parts)
    first = s.select(is_part, s.add(s.mul(part, each), s.minimum(part, longer) if longer else 0), 0)
    count = s.select(is_part, s.select(s.compare("slt", part, longer), each + 1, each) if longer else each, len(trips))
    with control.loop(0, count) as number:
        copy_attrs(loop, number.owner.owner, [control.NUM_STAGES])
        # The minimum changes nothing, but lets bounds checks be proved away.
        index = s.add(s.mul(s.minimum(s.add(first, number), len(trips) - 1), trips.step), trips.start)
        loop.induction_variable.replace_all_uses_with(s.value_of(index))
        move_into(ir.InsertionPoint.current.block, statements(loop.body))


def _place(at: list[ir.Value], shape: Sequence[int]) -> s.Int:
    """A warp holds squares of 8 x 8 sums, so each of those lies in one piece."""
    if len(shape) != 2 or shape[0] % 8 or shape[1] % 8:
        return s.linearize(at, shape)
    squares = [s.div(index, 8) for index in at] + [s.rem(index, 8) for index in at]
    return s.linearize(squares, [shape[0] // 8, shape[1] // 8, 8, 8])


def _add_up(kernel: Op, sums: list[Op], is_part: s.Int, own: s.Int, part: s.Int, split: _Split) -> ir.Value:
    """Gives whether this block has the tile's sums."""
    word, types = parse_type("i32"), [buffer_type(root.result) for root in sums]
    arrived, count = control.allocate(kernel, "parts arrived", BufferType((1,), "i32", "shared")), split.parts
    has_sums = control.allocate(kernel, "has sums", BufferType((1,), "i1", "local"))
    # The first word is the counter of tiles.
    counters = _workspace("part counters", [1 + split.split], "i32", zeroed=True)
    size = sum(type_.size for type_ in types)
    partial = {t.element: _workspace("partial sums", [split.split, count, size], t.element) for t in types}

    def each_element(build: Callable[[Op, BufferType, list[ir.Value], s.Int], None]) -> None:
        for number, (root, type_) in enumerate(zip(sums, types)):
            with control.parallel(type_.shape) as at:
                build(root, type_, at, s.add(_place(at, type_.shape), sum(t.size for t in types[:number])))

    def leave(root: Op, type_: BufferType, at: list[ir.Value], flat: s.Int) -> None:
        control.store(control.load(root.result, at), partial[type_.element], [own, part, flat])

    def add(root: Op, type_: BufferType, at: list[ir.Value], flat: s.Int) -> None:
        value = control.load(partial[type_.element], [own, other, flat])
        control.store(s.combine("add", type_.element, control.load(root.result, at), value), root.result, at)

    control.store(s.constant(1, "i1"), has_sums, [0])
    with control.when(is_part):
        each_element(leave)
        with control.parallel([1]):
            entry, order = [s.value_of(s.add(own, 1))], enum_attr("order", "acq_rel")
            before = tile.atomic(word, enum_attr("combiner", "add"), s.constant(1), counters, entry, order=order)
            control.store(before, arrived, [0])
            with control.when(s.compare("eq", before, count - 1)):
                tile.atomic(word, enum_attr("combiner", "exchange"), s.constant(0), counters, entry)
        control.store(is_last := s.compare("eq", control.load(arrived, [0]), count - 1), has_sums, [0])
        with control.when(is_last):
            for root, type_ in zip(sums, types):
                tile.FillOp(s.constant(0, type_.element), root.result)
            with control.loop(0, count, unroll=1) as other:
                each_element(add)
    return control.load(has_sums, [0])


@kernel_pass("tile-split-k")
def split_k(kernel: Op, target: Target) -> None:
    """Splits the loop over K of a last, partial wave of tiles among the idle multiprocessors."""
    top, extents = statements(body_of(kernel)), [s.known(extent) for extent in kernel.grid]
    loops = [op for op in top if op.name == "scf.for" and control.NUM_STAGES in op.attributes]
    static = [extent for extent in extents if isinstance(extent, int)]
    if len(loops) != 1 or static != extents or target.engines is None or not is_enabled(kernel, "split_k"):
        return
    (loop,), most = loops, _MOST_WAVES * target.multiprocessors
    gemms = walk(loop, "tile.gemm")
    if not gemms or not all(is_warpgroup_gemm(op, target) for op in gemms):
        return
    is_special = any(name in kernel.attributes for name in ("cluster", "cooperative", "dependent"))
    if is_special or walk(kernel, "tile.placed", "tile.workspace") or not is_enabled(kernel, "barriers"):
        return
    if math.prod(static) >= most or (split := _choose(math.prod(static), loop, target.engines, target)) is None:
        return
    try:
        sums = _sums(loop, kernel)
    except Declined as reason:
        remark(loop, f"the loop is not split among the multiprocessors that the last wave leaves idle: {reason}")
        return
    with at_start(body_of(kernel)):
        is_part, own, part = _renumber(kernel, static, split)
    with after(loop), loop.location:
        _shorten(loop, is_part, part, split.parts)
        branch = scf.IfOp(_add_up(kernel, sums, is_part, own, part, split))
        scf.YieldOp([], ip=ir.InsertionPoint(branch.then_block))
    move_into(branch.then_block, [op for op in top[top.index(loop) + 1 :] if op.name != "tile.alloc"])
    loop.erase()
