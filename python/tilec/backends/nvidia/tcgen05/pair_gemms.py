"""Pairs persistent blocks whose tiles have the same B, so that each holds half of it and one gemm serves both.

    tile.copy %B[%k, %n] to %b; tile.gemm %a, %b  ->  tile.copy %B[%k, %n + rank * N/2] to %half; tile.gemm ... {pair}

The `tile.work_loop` then gives such neighbours to the two blocks of a cluster. A kernel cannot choose between pairs and
single blocks as it runs, so an extent that may be odd gets a spare tile; see `spare_tiles.py`.
"""

from __future__ import annotations

import itertools

from tilec._mlir import ir
from tilec.analysis.effects import Access, accesses_in, by_root
from tilec.analysis.gemms import Gemm
from tilec.analysis.integers import Integers
from tilec.ir import control
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import remark
from tilec.ir.schedules import place_of
from tilec.ir.structure import Op, users, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of
from tilec.layout import memory
from tilec.target import Target
from tilec.transforms.builders.halves import half_of
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.graph import Declined, Graph
from tilec.transforms.schedule.spare_tiles import add_spare_tiles, epilogue_of
from tilec.transforms.schedule.tile_dependence import TileDependence

from ..padding import padded_panels, padded_width_of
from .placement import HOME

# A spare tile then adds at most an eighth to the work.
_FEWEST_ODD_TILES = 7


@kernel_pass("tile-nvvm-pair-gemms")
def pair_gemms(kernel: Op, target: Target) -> None:
    """Pairs persistent blocks that multiply by the same B."""
    gemms = [Gemm.of(op) for op in walk(kernel, "tile.gemm") if HOME in op.attributes]
    loop = next((op for op in walk(kernel, "tile.work_loop") if get_attr(op, "policy") != "one"), None)
    by_hand = accesses_in(kernel, "tmem")
    if not gemms or loop is None or by_hand or not is_enabled(kernel, "block_pairs"):
        return
    # Where threads prepare or read an operand, the blocks would wait for each other at every step.
    if any(a.op.name != "tile.gemm" and not place_of(a.op).role for a in _operand_accesses(kernel, gemms)):
        return
    try:
        loads = _loads_of_b(kernel, gemms)
        pair = _neighbours(graph := Graph(kernel), gemms, list(loads), loop)
        is_even = Integers().divides(2 * pair[1], kernel.grid[pair[0]])
        epilogue = None if is_even else epilogue_of(loop, graph)
        halves = {
            root: _half_of(root, gemm) for root, gemm in {root_of(c.destination): g for c, g in loads.items()}.items()
        }
        sources = {copy: _half_source(copy, gemm) for copy, gemm in loads.items()}
        for copy, source in sources.items():
            if reason := target.bulk_copy_refusal(source, halves[root_of(copy.destination)]):
                raise Declined(f"TMA cannot load half of B, since {reason}")
    except Declined as reason:
        remark(gemms[0].op, f"blocks do not multiply in pairs: {reason}")
        return
    for copy, source in sources.items():
        copy.operands[0] = source
    for root, half in halves.items():
        root.result.replace_all_uses_with(half)
    for gemm in gemms:
        set_attr(gemm.op, "pair", True)
    if epilogue is not None:
        add_spare_tiles(kernel, pair[0], epilogue)
    set_attr(loop, "pair", ir.DenseI64ArrayAttr.get(pair))
    set_attr(kernel, "paired", True)


def _operand_accesses(kernel: Op, gemms: list[Gemm]) -> list[Access]:
    roots = {window.root for gemm in gemms for window in (gemm.a.window, gemm.b.window)}
    return [access for access in accesses_in(kernel) if access.root in roots]


def _loads_of_b(kernel: Op, gemms: list[Gemm]) -> dict[Op, Gemm]:
    """Each load of a B, with a gemm that reads it."""
    accesses, copies = by_root(accesses_in(kernel, "shared")), _producer_copies(kernel)
    loads: dict[Op, Gemm] = {}
    for gemm in gemms:
        root = gemm.b.window.root
        if gemm.m % 128 or gemm.n % 32 or gemm.n > 256:
            raise Declined("M must be a multiple of 128, and N one of 32 up to 256")
        alike = [other.op for other in gemms if other.b == gemm.b and other.a.window.root != root]
        if users(root.result) and not all(op in copies or op in alike for op in users(root.result)):
            raise Declined(f"'{root.label.value}' is not only loaded and multiplied, as a whole")
        loads |= {access.op: gemm for access in accesses[root] if access.writes}
    return loads


def _neighbours(graph: Graph, gemms: list[Gemm], loads: list[Op], loop: Op) -> tuple[int, int]:
    """An axis, and the least distance along it at which tiles take the same steps with the same B."""
    tiles, copies = TileDependence(graph), _producer_copies(graph.kernel)
    scales = {scales.window.root for gemm in gemms for scales in gemm.scales[1:]}
    values = [
        *tiles.controls_round([*copies, *(gemm.op for gemm in gemms)]),
        *(copy.source for copy in copies if copy in loads or root_of(copy.destination) in scales),
        *(value for gemm in gemms for value in gemm.op.operands if value != gemm.op.c),
    ]
    static = {axis: extent for axis, extent in enumerate(tiles.extents) if isinstance(extent, int)}
    fast_axis = int("panel" in loop.attributes and not get_attr(loop, "panel_by_column"))
    distances = range(1, max(static.values(), default=0) // 2 + 1)
    exact = ((axis, n) for n in distances for axis, extent in static.items() if extent % (2 * n) == 0)
    spared = [
        (axis, 1) for axis in range(len(tiles.extents)) if static.get(axis, _FEWEST_ODD_TILES) >= _FEWEST_ODD_TILES
    ]
    for axis, distance in itertools.chain(exact, spared):
        are_alike = tiles.agree_in_pairs(values, axis, distance)
        if are_alike and tiles.wait_alike(copies, axis, distance, (axis, distance) == (fast_axis, 1)):
            return axis, distance
    raise Declined("the tiles do not come in twos with the same B and flags")


def _producer_copies(kernel: Op) -> list[Op]:
    return [op for op in walk(kernel, "tile.copy") if place_of(op).role]


def _half_of(root: Op, gemm: Gemm) -> ir.Value:
    type_, layout = buffer_type(root.result), get_attr(root, "layout")
    shape = list(type_.shape)
    shape[-2 if gemm.b.k_major else -1] //= 2
    type_ = type_._replace(shape=tuple(shape))
    if type_.bits == 4 and (width := padded_width_of(layout)):
        layout = padded_panels(type_.shape, width)
    else:
        layout = memory.panels(type_.shape, type_.bits, memory.panel_widths(type_.shape, type_.bits)[0])
    kernel = root.operation.parent.opview
    with root.location:
        return control.allocate(kernel, root.label.value, type_, layout=layout, versions=get_attr(root, "versions"))


def _half_source(copy: Op, gemm: Gemm) -> ir.Value:
    with ir.InsertionPoint(copy), copy.location:
        return half_of(copy.source, not gemm.b.k_major)
