"""Splits the loop over K of the tiles that would leave most multiprocessors idle: those of a last, partial wave.

The grid becomes one row of whole tiles, and then of parts. The part that comes last adds all of them up, and runs the
epilogue. If every tile has many parts, they share that work by strips of rows. Every launch rounds alike.

Where equal parts would still leave some idle, those take a short last part of several tiles each. That fills the wave
as stream-K does, but the tiles go through K in step, and so share their operands in the cache.

The same estimate says whether an odd grid is worth a row of spare tiles, so that neighbours can share their loads.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.carried import only_adds
from tilec.analysis.effects import accesses_in, by_root, waits_for_others, written_storage
from tilec.analysis.evaluation import static_range
from tilec.analysis.gemms import Gemm, choose_implementation, is_warpgroup_gemm
from tilec.analysis.lanes import vector_run
from tilec.analysis.live_ranges import live_ranges, reads_old_value
from tilec.analysis.sequential import is_sequential
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import copy_attrs, get_attr, set_attr
from tilec.ir.diagnostics import remark
from tilec.ir.structure import Op, at_end, at_start, body_of, definer, is_inside, move_into, replace, statements, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import scope_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.expander.tile_order import PANEL, rasterized
from tilec.transforms.schedule.graph import Declined, Graph, describe
from tilec.transforms.schedule.partial_sums import PartialSums
from tilec.transforms.schedule.run_ahead import specialization_refusal
from tilec.transforms.schedule.spare_tiles import add_spare_tiles, epilogue_of
from tilec.transforms.schedule.strips import Strips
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


def _runs_down_columns(gemm: Op, target: Target) -> bool:
    implementation = choose_implementation(gemm, target)
    return implementation is not None and vector_run(implementation.fragment_layouts(Gemm.of(gemm))["c"])[0] == 0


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


def _split(kernel: Op, loop: Op, sums: list[Op], split: Partition, strips: Strips | None, target: Target) -> None:
    is_transposed = not split.height and _runs_down_columns(walk(kernel, "tile.gemm")[0], target)
    with at_start(body_of(kernel)):
        is_part, own, part = _renumber(kernel, split)
    epilogue = _epilogue(loop)
    with ir.InsertionPoint(loop), loop.location:
        partial = PartialSums(kernel, sums, own, split.split, part, split.parts, is_transposed)
        if split.height:
            partial.start()
        _shorten(loop, is_part, part, split)
    with at_end(body_of(kernel)), loop.location:
        if strips and split.height:
            partial.add_together(strips, split.height)
        else:
            # The longer of two parts expects to come last.
            with control.when(partial.add_by_last(is_part, peeks=split.equal == 1)):
                move_into(ir.InsertionPoint.current.block, epilogue)
    loop.erase()


def _epilogue(loop: Op) -> list[Op]:
    top = statements(loop.operation.block)
    return [op for op in top[top.index(loop) + 1 :] if op.name != "tile.alloc"]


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
    best, sums, strips = waves.best(static, is_enabled(kernel, "split_k")), [], None
    try:
        sums = _sums(loop, kernel) if best.parts > 1 else []
    except Declined as reason:
        remark(loop, f"the loop is not split among the multiprocessors that the last wave leaves idle: {reason}")
        best = waves.best(static, may_split=False)
    if sums and is_enabled(kernel, "shared_sums"):
        try:
            shared = waves.best(static, True, buffer_type(sums[0].result).shape[0])
            best, strips = shared, Strips.of(_epilogue(loop), sums, kernel) if shared.height else None
        except Declined as reason:
            remark(loop, f"one block adds up all the parts of a split tile: {reason}")
    if best.axis is not None and list(best.extents) != static:
        add_spare_tiles(kernel, best.axis, epilogue_of(kernel, Graph(kernel)))
    if best.parts > 1:
        _split(kernel, loop, sums, best, strips, target)
