"""Merges a vector loop into the parallel loop round it that loads a gemm's tile, so that a producer can run that.

parallel i, j < 8 { vectorized v < 8 { a[i, 8 * j + v] = ... } }  ->  parallel i, c < 64 { j, v = c // 8, c % 8; ... }
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.effects import accesses_in, is_pure
from tilec.analysis.evaluation import static_range
from tilec.analysis.gemms import is_warpgroup_gemm
from tilec.analysis.lanes import Lanes
from tilec.analysis.live_ranges import pipelined_loop_round
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.structure import Op, body_of, clone, statements, walk
from tilec.target import Target
from tilec.transforms.lower.vectorize import find_moves
from tilec.transforms.passes import kernel_pass

_BY_HAND = ("coalesced_width", "loop_layout", "prefer_instruction", "asynchronous")


def _vector_loop(fill: Op) -> Op | None:
    """The one loop in `fill`, if all that it does is to move distinct elements from a tensor to shared memory."""
    *before, inner = [op for op in statements(body_of(fill)) if not is_pure(op)] or [fill]
    if inner.name != "scf.for" or control.VECTORIZE not in inner.attributes or len(inner.results):
        return None
    accesses, trips = accesses_in(fill), static_range(inner)
    stores = [each.op for each in accesses if each.writes and each.scope == "shared" and each.op.name == "tile.store"]
    others = [op for op in (*before, *statements(inner.body)) if not is_pure(op) and op not in stores]
    if len(stores) != 1 or not find_moves(stores) or not trips or trips != range(len(trips)):
        return None
    if any(op.name != "tile.load" or "order" in op.attributes for op in others):
        return None
    if any(each.scope != "global" for each in accesses if not each.writes) or inner.induction_variable.type.width != 32:
        return None
    lanes = Lanes(inner, [inner.induction_variable], [len(trips)], 0)
    return inner if lanes.distinct_run(stores[0].indices[-1]) == len(trips) else None


def _merge(fill: Op, inner: Op) -> None:
    (*rows, columns), count = fill.extents, len(static_range(inner) or ())
    with control.parallel([*rows, columns * count]) as (*indices, column):
        mapping = dict(zip(body_of(fill).arguments, [*indices, s.value_of(s.div(column, count))]))
        mapping[inner.induction_variable] = s.value_of(s.rem(column, count))
        for op in statements(body_of(fill)):
            for each in statements(inner.body) if op == inner else [op]:
                clone(each, mapping)


@kernel_pass("tile-merge-vector-loops")
def merge_vector_loops(kernel: Op, target: Target) -> None:
    """Merges a vector loop into the parallel loop round it, where that loads a tile for a warpgroup's gemm."""
    for fill in walk(kernel, "tile.parallel"):
        loop = pipelined_loop_round(fill)
        if loop is None or any(name in fill.attributes for name in _BY_HAND) or not (inner := _vector_loop(fill)):
            continue
        if any(is_warpgroup_gemm(op, target) for op in walk(loop, "tile.gemm")):
            with ir.InsertionPoint(fill), fill.location:
                _merge(fill, inner)
            fill.erase()
