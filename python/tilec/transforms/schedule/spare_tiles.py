"""Makes an extent of the grid even, so that every tile has a partner.

    grid(n) { gemms(x); epilogue(x) }  ->  grid(n + n % 2) { gemms(min(x, n - 1)); if x < n: epilogue(x) }

The spare tile repeats the loads and gemms of its partner, and leaves no trace.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.effects import accesses_in, may_publish
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.structure import Op, after, blocks_of, body_of, is_inside, move_into, statements, walk
from tilec.transforms.schedule.expander.tile_order import extents_of
from tilec.transforms.schedule.graph import Declined, Graph, describe

OUTWARD_OPS = ("tile.print", "tile.assert", *FOREIGN_OPS)


def _after_gemms(block: ir.Block) -> list[list[Op]]:
    ops = [op for op in statements(block) if op.name != "tile.alloc"]
    if (last := next((op for op in reversed(ops) if walk(op, "tile.gemm")), None)) is None:
        return [ops]
    sides = blocks_of(last) if last.name == "scf.if" and not len(last.results) else []
    return [*(run for side in sides for run in _after_gemms(side)), ops[ops.index(last) + 1 :]]


def epilogue_of(loop: Op, graph: Graph) -> list[list[Op]]:
    """The runs of statements that end a tile. Raises `Declined` unless all that comes before them can run twice."""
    runs = [run for run in _after_gemms(body_of(loop)) if run]
    changing = (
        access.op
        for access in accesses_in(loop, "global")
        if access.op not in graph.repeatable_waits and (access.storage in graph.written or may_publish(access.op))
    )
    for op in (*changing, *walk(loop, *OUTWARD_OPS)):
        if not any(is_inside(op, statement) for run in runs for statement in run):
            raise Declined(f"the tiles may be odd in number, and a spare one could not skip {describe(op)}")
    return runs


def add_spare_tiles(kernel: Op, axis: int, epilogue: list[list[Op]]) -> None:
    extent = extents_of(kernel)[axis]
    indices = [op for op in walk(kernel, "tile.block_id") if op.axis.value == axis]
    with ir.InsertionPoint(kernel):
        kernel.operands[axis] = s.value_of(s.mul(s.div(s.add(extent, 1), 2), 2))
        # The maximum changes nothing, but shows that no index is negative.
        last = s.maximum(s.sub(extent, 1), 0)
    for run in epilogue:
        with ir.InsertionPoint(run[0]), control.when(s.compare("slt", s.block_id(axis), extent)):
            move_into(ir.InsertionPoint.current.block, run)
    for op in indices:
        with after(op):
            clamped = s.value_of(s.minimum(op.result, last))
        op.result.replace_all_uses_except(clamped, clamped.owner.operation)
