"""Splits the loop over K of the tiles that would leave most multiprocessors idle: those of a last, partial wave.

The grid becomes one row of whole tiles, and then of parts. Each part leaves its sums in a workspace and counts itself.
The one that comes last adds all of them up, in the order of K, and runs the epilogue. So no block waits for another,
and every launch rounds alike.

Where equal parts would still leave some idle, those take a short last part of several tiles each. That fills the wave
as stream-K does, but the tiles go through K in step, and so share their operands in the cache.

The same estimate says whether an odd grid is worth a row of spare tiles, so that neighbours can share their loads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import scf, tile
from tilec.analysis.carried import only_adds
from tilec.analysis.effects import accesses_in, by_root, waits_for_others, written_storage
from tilec.analysis.evaluation import static_range
from tilec.analysis.gemms import Gemm, choose_implementation, is_warpgroup_gemm
from tilec.analysis.lanes import vector_run
from tilec.analysis.live_ranges import live_ranges, reads_old_value
from tilec.analysis.sequential import is_sequential
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import copy_attrs, enum_attr, get_attr, set_attr
from tilec.ir.diagnostics import remark
from tilec.ir.structure import Op, after, at_start, body_of, definer, is_inside, move_into, replace, statements, walk
from tilec.ir.types import BufferType, buffer_type, parse_type
from tilec.ir.windows import scope_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.expander.tile_order import PANEL, rasterized
from tilec.transforms.schedule.graph import Declined, Graph, describe
from tilec.transforms.schedule.run_ahead import specialization_refusal
from tilec.transforms.schedule.spare_tiles import add_spare_tiles, epilogue_of
from tilec.transforms.schedule.tile_dependence import TileDependence

from .costs import requests_for_a_line
from .waves import Partition, Waves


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


def _renumber(kernel: Op, split: Partition) -> tuple[s.Int, s.Int, s.Int]:
    """Gives whether a block has a part, of which of the split tiles, and which part. Neighbours share a range of K."""
    ids, unit, extents = walk(kernel, "tile.block_id"), s.block_id(0), split.extents
    is_part, past = s.compare("sge", unit, split.whole) if split.whole else 1, s.maximum(s.sub(unit, split.whole), 0)
    own, part = s.digits(past, [split.split, split.parts])
    number = s.rem(s.select(is_part, s.add(own, split.whole), unit), math.prod(extents))
    # A pair moves as a unit.
    sizes, by_column = (
        [1 + (axis == split.axis) for axis in range(len(extents))],
        "panel_by_column" in kernel.attributes,
    )
    units, counts = s.div(number, max(sizes)), [extent // size for extent, size in zip(extents, sizes)]
    if split.whole and len(extents) > 1:
        place = rasterized(units, counts, max(get_attr(kernel, "panel", PANEL) // sizes[not by_column], 1), by_column)
    else:
        place = s.digits(units, counts)
    place = [s.add(s.mul(at, size), s.rem(number, size)) for at, size in zip(place, sizes)]
    for op in ids:
        replace(op, [s.value_of([*place, 0, 0][op.axis.value])])
    with ir.InsertionPoint(kernel):
        for axis in range(len(extents)):
            kernel.operands[axis] = s.constant(1 if axis else split.whole + split.split * split.parts)
    set_attr(kernel, "panel", None)
    set_attr(kernel, "panel_by_column", None)
    return is_part, own, part


def _shorten(loop: Op, is_part: s.Int, part: s.Int, split: Partition) -> None:
    trips = static_range(loop) or range(0)
    each, longer = divmod(len(trips) - split.tail, split.equal)
    first = s.select(is_part, s.add(s.mul(part, each), s.minimum(part, longer) if longer else 0), 0)
    count = s.select(s.compare("slt", part, longer), each + 1, each) if longer else each
    count = s.select(s.compare("eq", part, split.equal), split.tail, count) if split.tail else count
    with control.loop(0, s.select(is_part, count, len(trips))) as number:
        copy_attrs(loop, number.owner.owner, [control.NUM_STAGES])
        # The minimum changes nothing, but lets bounds checks be proved away.
        index = s.add(s.mul(s.minimum(s.add(first, number), len(trips) - 1), trips.step), trips.start)
        loop.induction_variable.replace_all_uses_with(s.value_of(index))
        move_into(ir.InsertionPoint.current.block, statements(loop.body))


def _place(at: list[ir.Value], shape: Sequence[int], is_transposed: bool) -> s.Int:
    """A warp holds squares of 8 x 8 sums, so each of those lies in one piece."""
    if len(shape) != 2 or shape[0] % 8 or shape[1] % 8:
        return s.linearize(at, shape)
    at, shape = (at[::-1], shape[::-1]) if is_transposed else (at, shape)
    squares = [s.div(index, 8) for index in at] + [s.rem(index, 8) for index in at]
    return s.linearize(squares, [shape[0] // 8, shape[1] // 8, 8, 8])


def _runs_down_columns(gemm: Op, target: Target) -> bool:
    implementation = choose_implementation(gemm, target)
    return implementation is not None and vector_run(implementation.fragment_layouts(Gemm.of(gemm))["c"])[0] == 0


def _add_up(
    kernel: Op, sums: list[Op], is_part: s.Int, own: s.Int, part: s.Int, split: Partition, target: Target
) -> ir.Value:
    """Gives whether this block has the tile's sums."""
    word, types = parse_type("i32"), [buffer_type(root.result) for root in sums]
    arrived, count = control.allocate(kernel, "parts arrived", BufferType((1,), "i32", "shared")), split.parts
    has_sums = control.allocate(kernel, "has sums", BufferType((1,), "i1", "local"))
    # The first word is the counter of tiles.
    counters = _workspace("part counters", [1 + split.split], "i32", zeroed=True)
    is_transposed = _runs_down_columns(walk(kernel, "tile.gemm")[0], target)
    size = sum(type_.size for type_ in types)
    partial = {t.element: _workspace("partial sums", [split.split, count, size], t.element) for t in types}

    def each_element(build: Callable[[Op, BufferType, list[ir.Value], s.Int], None]) -> None:
        for number, (root, type_) in enumerate(zip(sums, types)):
            with control.parallel(type_.shape) as at:
                build(
                    root, type_, at, s.add(_place(at, type_.shape, is_transposed), sum(t.size for t in types[:number]))
                )

    def leave(root: Op, type_: BufferType, at: list[ir.Value], flat: s.Int) -> None:
        control.store(control.load(root.result, at), partial[type_.element], [own, part, flat])

    def add(root: Op, type_: BufferType, at: list[ir.Value], flat: s.Int) -> None:
        value = control.load(partial[type_.element], [own, other, flat])
        control.store(s.combine("add", type_.element, control.load(root.result, at), value), root.result, at)

    def is_last() -> s.Int:
        return s.compare("eq", control.load(arrived, [0]), count - 1)

    entry = [s.value_of(s.add(own, 1))]
    control.store(s.constant(1, "i1"), has_sums, [0])
    with control.when(is_part):
        # The longer of two parts expects to come last, and then has nothing to leave.
        if peeks := split.equal == 1:
            with control.parallel([1]):
                control.store(control.load(counters, entry, order=enum_attr("order", "acquire")), arrived, [0])
        with control.when(s.xor(is_last(), 1) if peeks else None):
            each_element(leave)
            with control.parallel([1]):
                adding, order = enum_attr("combiner", "add"), enum_attr("order", "acq_rel")
                control.store(tile.atomic(word, adding, s.constant(1), counters, entry, order=order), arrived, [0])
        control.store(has_all := is_last(), has_sums, [0])
        with control.when(has_all):
            with control.parallel([1]):
                tile.atomic(word, enum_attr("combiner", "exchange"), s.constant(0), counters, entry)
            if count == 2:
                # A sum of two terms has no order.
                other = s.sub(1, part)
                each_element(add)
            else:
                for root, type_ in zip(sums, types):
                    tile.FillOp(s.constant(0, type_.element), root.result)
                with control.loop(0, count, unroll=1) as other:
                    each_element(add)
    return control.load(has_sums, [0])


def _shared_by_neighbours(kernel: Op, loop: Op, extents: list[int], target: Target) -> dict[int, list[Op]]:
    """For each axis along which pairs of tiles could share loads, those copies. Only dear loads are worth a pair."""
    copies = [
        op for op in walk(loop, "tile.copy") if scope_of(op.source) == "global" and scope_of(op.destination) == "shared"
    ]
    if all(requests_for_a_line(op) == 1 for op in copies) or target.fewest_tiles_to_pair is None:
        return {}
    if not all(is_enabled(kernel, name) for name in ("multicast", "persistence")) or specialization_refusal(
        kernel, target
    ):
        return {}
    tiles = TileDependence(graph := Graph(kernel))
    try:
        has_spares = not walk(kernel, "tile.wait") and bool(epilogue_of(kernel, graph))
    except Declined:
        has_spares = False
    axes = [axis for axis, extent in enumerate(extents) if extent > 1 and (has_spares or extent % 2 == 0)]
    return {axis: [op for op in copies if axis not in tiles.varies_along([op.source])] for axis in axes}


def _split(kernel: Op, loop: Op, sums: list[Op], split: Partition, target: Target) -> None:
    with at_start(body_of(kernel)):
        is_part, own, part = _renumber(kernel, split)
    top = statements(body_of(kernel))
    with after(loop), loop.location:
        _shorten(loop, is_part, part, split)
        branch = scf.IfOp(_add_up(kernel, sums, is_part, own, part, split, target))
        scf.YieldOp([], ip=ir.InsertionPoint(branch.then_block))
    move_into(branch.then_block, [op for op in top[top.index(loop) + 1 :] if op.name != "tile.alloc"])
    loop.erase()


@kernel_pass("tile-split-k")
def split_k(kernel: Op, target: Target) -> None:
    """Splits the loop over K of a last, partial wave of tiles among the idle multiprocessors."""
    top, extents = statements(body_of(kernel)), [s.known(extent) for extent in kernel.grid]
    loops = [op for op in top if op.name == "scf.for" and control.NUM_STAGES in op.attributes]
    static = [extent for extent in extents if isinstance(extent, int)]
    if len(loops) != 1 or static != extents or target.engines is None or not static_range(loop := loops[0]):
        return
    gemms = walk(loop, "tile.gemm")
    if not gemms or not all(is_warpgroup_gemm(op, target) for op in gemms):
        return
    is_special = any(name in kernel.attributes for name in ("cluster", "cooperative", "dependent"))
    if is_special or walk(kernel, "tile.placed", "tile.workspace") or not is_enabled(kernel, "barriers"):
        return
    waves = Waves(loop, target.engines, target.multiprocessors, _shared_by_neighbours(kernel, loop, static, target))
    best, sums = waves.best(static, is_enabled(kernel, "split_k")), []
    try:
        sums = _sums(loop, kernel) if best.parts > 1 else []
    except Declined as reason:
        remark(loop, f"the loop is not split among the multiprocessors that the last wave leaves idle: {reason}")
        best = waves.best(static, may_split=False)
    if best.axis is not None and best.extents != static:
        add_spare_tiles(kernel, best.axis, epilogue_of(kernel, Graph(kernel)))
    if best.parts > 1:
        _split(kernel, loop, sums, best, target)
