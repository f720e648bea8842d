"""Lets each resident block work through many tiles, so that its producer loads the next tile under this one's epilogue.

tile.kernel grid(%x, %y) { body }  ->  tile.kernel grid(min(%x * %y, resident)) { scf.for %tile ... { body } }
"""

from __future__ import annotations

import functools

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.structure import Op, ancestors, body_of, home_of, is_inside, move_into, replace, statements, walk
from tilec.ir.types import parse_type
from tilec.target import Target

from .analysis.evaluation import leaves
from .analysis.footprint import bytes_without_reuse
from .analysis.uniformity import controls_of
from .passes import is_enabled, kernel_pass

# Marks the loop over tiles. Its iterations were separate blocks, so nothing orders them in global memory.
PERSISTENT = "tile.persistent"


def producer_copies(kernel: Op) -> list[Op]:
    return [copy for copy in walk(kernel, "tile.copy") if "stages" in copy.attributes]


def _has_even_work(kernel: Op, copies: list[Op]) -> bool:
    """The hardware hands out uneven blocks better than a fixed round robin would."""
    controls = [value for copy in copies for op in ancestors(copy) for value in controls_of(op)]
    homes = [home_of(leaf) for value in controls for leaf in leaves(value)]
    return not any(is_inside(home, kernel) and home.name != "scf.for" for home in homes)


@kernel_pass("tile-persist-blocks")
def persist_blocks(kernel: Op, target: Target) -> None:
    """Lets each resident block work through many tiles."""
    copies = producer_copies(kernel)
    if not copies or not is_enabled(kernel, "persistence") or get_attr(kernel, "cluster") or walk(kernel, "scf.while"):
        return
    # Rings never fall idle in a persistent block, so nothing can reuse their bytes.
    if not _has_even_work(kernel, copies) or bytes_without_reuse(kernel) > target.shared_capacity:
        return
    extents = [s.known(extent) for extent in kernel.grid]
    if all(isinstance(extent, int) and extent == 1 for extent in extents):
        return
    with ir.InsertionPoint(kernel):
        tiles = functools.reduce(s.mul, extents)
        grid = [s.minimum(tiles, tile.resident_blocks(parse_type("i32"), kernel.label))] + [s.constant(1)] * (
            len(extents) - 1
        )
    body = [op for op in statements(body_of(kernel)) if op.name != "tile.alloc"]
    block_ids = walk(kernel, "tile.block_id")
    with (
        ir.InsertionPoint(body_of(kernel)),
        control.loop(s.block_id(0), tiles, tile.resident_blocks(parse_type("i32"), kernel.label)) as number,
    ):
        loop, indices = home_of(number), []
        for extent in extents:
            indices.append(s.value_of(s.rem(number, extent)))
            number = s.div(number, extent)
        indices += [s.constant(0)] * (3 - len(indices))
    set_attr(loop, PERSISTENT, True)
    move_into(loop.body, body)
    for op in block_ids:
        replace(op, [indices[op.axis.value]])
    for position, extent in enumerate(grid):
        kernel.operands[position] = extent
