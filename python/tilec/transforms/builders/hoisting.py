"""Builds a value of a loop's body again, outside the loop or for another of its iterations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilec._mlir import ir
from tilec.analysis.corners import Hardest
from tilec.analysis.effects import accesses_in, is_pure, storage_of, waits_for_others, written_storage
from tilec.analysis.integers import Integers
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.divisions import DIVISIONS, defuse
from tilec.ir.structure import Op, body_of, clone, definer, home_of, is_inside, kernel_of, parent_of, replace, walk
from tilec.ir.windows import root_of, scope_of
from tilec.transforms.passes import is_enabled


def sources_in(values: Iterable[ir.Value], loop: Op) -> set[ir.Value] | None:
    """The indices, of `loop` and of loops inside it, that `hoisted` needs for `values`. None if it needs more."""
    sources, seen, stack = set(), set(), list(values)
    while stack:
        value = stack.pop()
        if value in seen or not is_inside(op := home_of(value), loop):
            continue
        seen.add(value)
        if definer(value) is None:
            sources.add(value)
        elif is_pure(op):
            stack += op.operands
        else:
            return None
    return sources


def hoisted(value: ir.Value, loop: Op, indices: dict[ir.Value, ir.Value]) -> ir.Value | None:
    """Builds `value` at the insertion point. None unless it is pure arithmetic on `indices` and on outer values."""
    op = home_of(value)
    if value in indices or not is_inside(op, loop):
        return indices.get(value, value)
    if definer(value) is None or not is_pure(op):
        return None
    operands = {operand: hoisted(operand, loop, indices) for operand in op.operands}
    if any(operand is None for operand in operands.values()):
        return None
    twin = clone(op, operands)
    if op.name in DIVISIONS and parent_of(op) != loop and Integers().bounds(op.rhs).low < 1:
        # It has left its conditions, and LLVM would conclude from it that a test for zero among them always passes.
        defuse(twin)
    return twin.result


def at_iteration(value: ir.Value, loop: Op, place: Sequence[int]) -> ir.Value | None:
    """`hoisted`, for one iteration of a parallel loop."""
    return hoisted(value, loop, dict(zip(body_of(loop).arguments, map(s.constant, place))))


def holds_throughout(hardest: Hardest, loop: Op) -> ir.Value | None:
    """Builds a test that a comparison is true in every iteration of a parallel loop."""
    tests: list[s.Int | None] = [at_iteration(hardest.mask, loop, hardest.corner)]
    for rise in hardest.rises:
        start = at_iteration(rise.value, loop, rise.start)
        assert start is not None
        tests.append(s.compare("sle", start, s.constant(rise.limit, start.type)))
    return s.all_of(tests)


def hoist_uniform_loads(loop: Op, scopes: tuple[str, ...] = ("local", "global")) -> None:
    """Loads what all iterations share, such as a sequence's length or a variable, ahead of a parallel loop."""
    # Outside a parallel loop, a load would lose the barriers that order it against other threads' stores to a tensor.
    stores = [access for access in accesses_in(kernel_of(loop), "global") if access.writes]
    written = written_storage(loop) | {storage_of(access.root) for access in stores}
    scopes = scopes if is_enabled(loop, "bounds_guards") and not waits_for_others(loop) else ("local",)
    for op in walk(loop, "tile.load"):
        is_plain = scope_of(op.buffer) in scopes and "order" not in op.attributes
        is_safe = parent_of(op) == loop or (scope_of(op.buffer) == "local" and all(s.known(i) == 0 for i in op.indices))
        is_same = storage_of(root_of(op.buffer)) not in written and sources_in(op.operands, loop) == set()
        if is_plain and is_safe and is_same:
            with ir.InsertionPoint(loop):
                replace(op, clone(op, {operand: hoisted(operand, loop, {}) for operand in op.operands}).results)


def _terms(value: ir.Value) -> list[ir.Value]:
    """A loop's index stands for itself in a wider sum."""
    op = definer(value)
    if op is not None and op.name == "arith.extsi" and definer(op.operands[0]) is None:
        return [op.operands[0] if home_of(op.operands[0]).name == "tile.parallel" else value]
    return _terms(op.lhs) + _terms(op.rhs) if op is not None and op.name == "arith.addi" else [value]


def swept_slice(access: Op, loop: Op) -> ir.Value | None:
    """Builds the slice that `access` touches over a whole parallel loop, if it goes through one row by row."""
    remaining, origin, shape = list(zip(body_of(loop).arguments, loop.extents)), [], []
    for index in access.indices:
        terms = _terms(index)
        steps = bool(remaining) and remaining[0][0] in terms
        if steps:
            terms.remove(remaining[0][0])
        shape.append(remaining.pop(0)[1] if steps else 1)
        parts = [hoisted(term, loop, {}) for term in terms]
        if any(part is None for part in parts):
            return None
        origin.append(s.add(*parts))
    return None if remaining else control.slice_of(access.buffer, origin, shape)
