"""Joins neighbouring parallel loops over the same extents, so that arithmetic runs while memory is waited for.

    parallel i { t[i] /= total };  parallel i { Y[i] = t[i] }  ->  parallel i { t[i] /= total; Y[i] = t[i] }

Only loops that stream along rows are joined, since one that stays scalar would slow down the other.
"""

from __future__ import annotations

import itertools

from tilec._mlir import ir
from tilec.analysis.effects import Access, accesses_in, is_pure
from tilec.analysis.linear import Slopes
from tilec.analysis.regions import Meeting, Regions
from tilec.backends.cpu.math.functions import calls_library
from tilec.ir import scalars as s
from tilec.ir.structure import Op, body_of, move_into, statements, substitute, walk
from tilec.ir.types import buffer_type, lanes_of
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

# A longer body runs out of registers, and of the streams that the processor prefetches.
_MOST_ACCESSES = 12


def _indices(loop: Op) -> dict[ir.Value, int]:
    """Those that count, with their extents."""
    return {index: extent for index, extent in zip(body_of(loop).arguments, loop.extents) if extent > 1}


def _is_streaming(loop: Op) -> bool:
    """Whether it only computes, and touches single elements along the rows of buffers, or ones that stay the same."""
    indices = list(_indices(loop))
    slopes = Slopes(loop, lambda op: op.name in ("arith.addi", "arith.subi", "arith.extsi"))

    def streams(op: Op) -> bool:
        if op.name not in ("tile.load", "tile.store"):
            return is_pure(op) and not len(op.regions) and not calls_library(op)
        *outer, last = (slopes.along(indices[-1], index) for index in op.indices)
        # What follows the ragged end of a row is scalar code.
        is_even = op.mask is None or slopes.along(indices[-1], op.mask) == 0
        is_plain = is_even and "order" not in op.attributes and buffer_type(op.buffer).bits >= 8
        is_single = lanes_of(op.result if op.name == "tile.load" else op.value) == 1
        return is_plain and is_single and set(outer) <= {0} and (last == 1 or (last, op.name) == (0, "tile.load"))

    return bool(indices) and all(map(streams, statements(body_of(loop))))


def _may_join(first: Op, second: Op, kernel: Op) -> bool:
    are_alike = list(_indices(first).values()) == list(_indices(second).values())
    if not (are_alike and _is_streaming(first) and _is_streaming(second)):
        return False
    earlier, later, regions = accesses_in(first), accesses_in(second), Regions(kernel)

    def is_kept(a: Access, b: Access) -> bool:
        return not (a.writes or b.writes) or regions.meeting_in(a, b, None) != Meeting.ANYWHERE

    return len(earlier + later) <= _MOST_ACCESSES and all(itertools.starmap(is_kept, itertools.product(earlier, later)))


def _join(first: Op, second: Op) -> None:
    """In the place of the second, which may use values that are computed between the two."""
    body, rest = body_of(second), statements(body_of(second))
    with ir.InsertionPoint(first), first.location:
        zeros = dict.fromkeys(body_of(first).arguments, s.constant(0))
    substitute(first, zeros | dict(zip(_indices(first), _indices(second))))
    move_into(body, statements(body_of(first)) + rest)
    first.erase()


@kernel_pass("tile-cpu-fuse-loops")
def fuse_loops(kernel: Op, target: Target) -> None:
    """Joins neighbouring elementwise loops."""
    blocks: list[ir.Block] = list(dict.fromkeys(loop.operation.block for loop in walk(kernel, "tile.parallel")))
    for block in blocks:
        steps = [op for op in statements(block) if not is_pure(op)]
        for first, second in itertools.pairwise(steps):
            if first.name == second.name == "tile.parallel" and _may_join(first, second, kernel):
                _join(first, second)
