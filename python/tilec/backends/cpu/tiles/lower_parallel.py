"""Turns each parallel loop into a nest of serial ones, whose innermost LLVM makes a vector loop.

Iterations keep their order, so a loop whose iterations depend on each other stays right, and stays scalar.
A guard would keep most loops scalar too, so the innermost is cut where the guards stop being true:

    for j in 0 to 128 { A[x + j] if x + j < n }  ->  for j in 0 to m { A[x + j] };  for j in m to 128 { ... if ... }
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tilec._mlir import ir
from tilec.analysis.effects import ELEMENT_OPS
from tilec.analysis.linear import Slopes
from tilec.analysis.threads.exchanges import terms_of
from tilec.backends.cpu.host import processor
from tilec.backends.cpu.math.functions import calls_library, is_inlined
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.structure import Op, blocks_of, body_of, clone, definer, home_of, statements, walk
from tilec.target import Target
from tilec.transforms.builders.hoisting import hoisted
from tilec.transforms.passes import kernel_pass

from .loops import rolled

# A shorter loop fills no vector, and is better unrolled.
_FEWEST_TO_VECTORIZE = 4
_STAY_SCALAR = "#llvm.loop_annotation<vectorize = <disable = true>, unroll = <disable = true>>"
_INTERLEAVED = "#llvm.loop_annotation<interleave = <count = {} : i32>, unroll = <disable = true>>"
_MOST_CHAINS = 4


class _Trends:
    """How conditions change along the innermost index of a loop."""

    def __init__(self, loop: Op, index: ir.Value) -> None:
        def follows(op: Op) -> bool:
            is_widened_index = op.name in ("arith.extsi", "arith.extui") and op.operands[0] == index
            return is_widened_index or op.name in ("arith.addi", "arith.subi")

        self.slope = functools.partial(Slopes(loop, follows).along, index)

    def ends_once(self, condition: ir.Value) -> bool:
        """Whether a condition has the form `start + index < limit`."""
        op = definer(condition)
        if op is None or op.name != "arith.cmpi" or s.COMPARISONS[get_attr(op, "predicate")] not in ("slt", "ult"):
            return False
        return (self.slope(op.lhs), self.slope(op.rhs)) == (1, 0)


def _guards(loop: Op, trends: _Trends) -> tuple[list[ir.Value], bool]:
    """The conditions that are true for a first stretch of a row, and whether all are bounds checks."""
    masks = [op.mask for op in walk(loop, *ELEMENT_OPS) if op.mask is not None]
    tests = [op.condition for op in walk(loop, "scf.if") if not any(map(statements, blocks_of(op)[1:]))]
    of_masks = [term for mask in masks for term in terms_of(mask) if trends.ends_once(term) or trends.slope(term) == 0]
    of_tests = [term for test in tests for term in terms_of(test) if trends.ends_once(term)]
    return list(dict.fromkeys(of_masks + of_tests)), not of_tests


def _stretch(loop: Op, guards: list[ir.Value], trends: _Trends, row: dict[ir.Value, ir.Value], extent: int) -> s.Int:
    """For how many iterations all the guards hold, from the first of a row."""
    count: s.Int = extent
    for guard in guards:
        if trends.ends_once(guard):
            start, limit = (hoisted(operand, loop, row) for operand in home_of(guard).operands)
            room = s.resize(s.sub(limit, start), 64, signed=False)
            count = s.minimum(count, s.resize(s.select(s.compare("ult", room, extent), room, extent), 32))
        count = s.select(hoisted(guard, loop, row), count, 0)
    return count


def _copy_body(loop: Op, mapping: dict[ir.Value, ir.Value], guards: list[ir.Value]) -> None:
    """Clones the body at the insertion point, with the guards taken to be true."""
    true = s.constant(1, "i1") if guards else None
    for op in statements(body_of(loop)):
        mapping.update(dict.fromkeys(guards, true))
        copy = clone(op, mapping)
        for old, new in zip(walk(op)[1:], walk(copy)[1:]) if guards else ():
            if len(old.results) == 1 and old.result in guards:
                new.result.replace_all_uses_with(true)


@contextmanager
def _along_row(loop: Op, count: s.Int, extent: int) -> Iterator[ir.Value]:
    """Several vectors in a trip hide the latency of a polynomial, and the counting of a plain move."""
    chains = min(_MOST_CHAINS, extent * 4 // processor().vector_bytes)
    ops = walk(loop)
    gains = any(map(is_inlined, ops)) or len(walk(loop, *ELEMENT_OPS)) <= 2
    if chains < 2 or not gains or any(map(calls_library, ops)):
        with rolled(0, count) as index:
            yield index
        return
    with control.loop(0, count) as index:
        annotation = _INTERLEAVED.format(1 << chains.bit_length() - 1)
        set_attr(home_of(index), "loop_annotation", ir.Attribute.parse(annotation))
        yield index


def _lower(loop: Op) -> None:
    extents = dict(zip(body_of(loop).arguments, loop.extents))
    row = dict.fromkeys(extents, s.constant(0))
    *outer, inner = [index for index, extent in extents.items() if extent > 1] or list(extents)[:1]
    with ExitStack() as nest:
        row |= {index: nest.enter_context(rolled(0, extents[index])) for index in outer}
        extent = extents[inner]
        if extent < _FEWEST_TO_VECTORIZE:
            with control.loop(0, extent) as index:
                _copy_body(loop, row | {inner: index}, [])
            return
        trends = _Trends(loop, inner)
        guards, are_bounds = _guards(loop, trends)
        count = _stretch(loop, guards, trends, row, extent)
        with _along_row(loop, count, extent) as index:
            _copy_body(loop, row | {inner: index}, guards)
        if guards:
            with control.loop(count, extent) as index:
                # Vectorizing the little work that lies outside a tensor would only cost compile time.
                set_attr(home_of(index), "loop_annotation", are_bounds and ir.Attribute.parse(_STAY_SCALAR))
                _copy_body(loop, row | {inner: index}, [])


@kernel_pass("tile-cpu-parallel")
def lower_parallel(kernel: Op, target: Target) -> None:
    """Lowers parallel loops to serial ones, with an innermost loop that has no guards."""
    for loop in walk(kernel, "tile.parallel"):
        with ir.InsertionPoint(loop), loop.location:
            _lower(loop)
        loop.erase()
