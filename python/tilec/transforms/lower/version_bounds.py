"""Keeps a loop's vectors where a bound, such as an odd length, would cut through one of them in the last tile only.

tile.parallel (%i) { tile.load %A[%x + %i] if %x + %i < n }
->  if the first and last iterations pass { the loop, with the test true } else { the loop }
"""

from __future__ import annotations

from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.corners import extreme_iterations, hardest_iteration
from tilec.analysis.effects import accesses_in
from tilec.analysis.evaluation import static_range
from tilec.analysis.lanes import Lanes, keeps_to_its_thread, unproved_addresses, vector_run
from tilec.analysis.locality import is_local
from tilec.analysis.threads.exchanges import terms_of
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, ancestors, body_of, definer, is_inside, statement_in, walk
from tilec.target import Target
from tilec.transforms.builders.hoisting import at_iteration, holds_throughout, sources_in
from tilec.transforms.passes import is_enabled, kernel_pass

# Builds a condition, ahead of the loop.
_Test = Callable[[], "ir.Value | None"]


def _test_throughout(term: ir.Value, loop: Op, extents: list[int]) -> _Test | None:
    """A test that `term` holds in every iteration."""
    comparison = definer(term)
    if comparison is None or comparison.name != "arith.cmpi":
        return None
    if not (sources := sources_in([term], loop)) or not sources <= set(body_of(loop).arguments):
        return None
    if s.COMPARISONS[get_attr(comparison, "predicate")] == "ult":
        ends = extreme_iterations(comparison, loop, extents)
        return None if ends is None else lambda: s.all_of(at_iteration(term, loop, end) for end in ends)
    hardest = hardest_iteration(comparison, loop) if loop.name == "tile.parallel" else None
    return None if hardest is None else lambda: holds_throughout(hardest, loop)


def _conditions_of(access: Op, loop: Op) -> list[ir.Value]:
    branches = [op for op in ancestors(access) if op.name == "scf.if" and is_inside(op, loop)]
    conditions = [op.condition for op in branches if statement_in(body_of(op), access) is not None]
    return [term for each in (*conditions, access.mask) if each is not None for term in terms_of(each)]


def _cutting_terms(loop: Op, extents: list[int], dim: int, run: int, target: Target) -> dict[ir.Value, _Test]:
    """The comparisons that alone keep some access to a tensor narrower than it could be."""
    found: dict[ir.Value, _Test] = {}
    accesses = [each.op for each in accesses_in(loop, "global") if each.op.name in ("tile.load", "tile.store")]
    conditions = {op: terms for op in accesses if (terms := _conditions_of(op, loop))}
    lanes = Lanes(loop, body_of(loop).arguments, extents, dim, unproved_addresses(loop)) if conditions else None
    for op, terms in conditions.items():
        assert lanes is not None
        width = min(lanes.group_width(op, 1, target.vector_bytes, is_masked=False), run)
        tests = {term: _test_throughout(term, loop, extents) for term in terms if lanes.run(term) < width}
        if all(tests.values()):
            found |= {term: test for term, test in tests.items() if test}
    return found


def _version(loop: Op, tests: dict[ir.Value, _Test]) -> None:
    true, passes = s.constant(1, "i1"), s.all_of(test() for test in tests.values())
    branch = scf.IfOp(passes, has_else=True)
    with ir.InsertionPoint(branch.then_block):
        unbounded = loop.operation.clone()
        scf.YieldOp([])
    for twin, comparison in zip(walk(unbounded, "arith.cmpi"), walk(loop, "arith.cmpi")):
        if comparison.result in tests:
            twin.result.replace_all_uses_with(true)
    with ir.InsertionPoint(branch.else_block):
        loop.move_before(scf.YieldOp([]))


def _may_diverge(loop: Op) -> bool:
    """The test may differ between threads, which then cannot shuffle a fragment's elements."""
    fragments = accesses_in(loop, "fragment")
    in_place = not fragments or (
        loop.name == "tile.parallel" and all(is_local(loop, layout_of(loop), [each]) for each in fragments)
    )
    return in_place and keeps_to_its_thread(loop)


@kernel_pass("tile-version-bounds")
def version_bounds(kernel: Op, target: Target) -> None:
    """Gives a loop a version without the bounds that cut through its vectors, for the tiles that are inside them."""
    for loop in reversed(walk(kernel, "tile.parallel", "scf.for")) if is_enabled(kernel, "mask_skipping") else ():
        if loop.name == "tile.parallel":
            extents, (dim, run) = list(loop.extents), vector_run(layout_of(loop))
        elif control.VECTORIZE in loop.attributes and (trips := static_range(loop)) and trips == range(len(trips)):
            extents, dim, run = [len(trips)], 0, len(trips)
        else:
            continue
        tests = _cutting_terms(loop, extents, dim, run, target) if run > 1 and not len(loop.results) else {}
        if tests and _may_diverge(loop):
            with ir.InsertionPoint(loop), loop.location:
                _version(loop, tests)
