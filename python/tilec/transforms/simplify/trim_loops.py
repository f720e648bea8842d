"""Gives a pipelined loop of gemms the bounds that its conditions imply, so that it is scheduled like any other.

for k < n { if 128 * k < end { body } }        ->  for k < min(n, ceil(end / 128)) { body }
for k < n { if List[k] < 0 { break }; body }   ->  find the first such k;  for the k before it { body }
"""

from __future__ import annotations

from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.corners import exact_slope
from tilec.analysis.effects import accesses_in, waits_for_others, written_storage
from tilec.analysis.evaluation import can_run_anyway
from tilec.analysis.uniformity import Uniformity, terminator_of
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import copy_attrs, get_attr
from tilec.ir.structure import (
    Op,
    blocks_of,
    body_of,
    captured_by,
    clone,
    definer,
    holder_of,
    home_of,
    inline,
    is_inside,
    move_into,
    statements,
    substitute,
    users,
    walk,
)
from tilec.ir.types import BufferType
from tilec.target import Target
from tilec.transforms.builders.hoisting import hoist_uniform_loads, hoisted
from tilec.transforms.passes import is_enabled, kernel_pass

# Each comparison is `sign * (lhs - rhs) - slack < 0`.
_SIGN_AND_SLACK = {"slt": (1, 0), "sle": (1, 1), "sgt": (-1, 0), "sge": (-1, 1)}


class _Breaking(NamedTuple):
    """The `scf.while` of a loop whose one `break` comes ahead of all its effects, or after them all."""

    index: ir.Value
    start: ir.Value
    stop: ir.Value
    step: ir.Value
    tests: list[Op]
    ends: ir.Value
    body: list[Op]
    finishes_trip: bool


def _only_reads(ops: list[Op], loop: Op) -> bool:
    """Whether `ops` give the same values ahead of the loop as in it."""
    inner = [each for op in ops for each in walk(op) if each.name not in ("scf.if", "scf.yield")]
    inner = [op for op in inner if not can_run_anyway(op)]
    if any(op.name != "tile.load" or "order" in op.attributes for op in inner):
        return False
    written = written_storage(loop)
    return not any(each.storage in written or each.scope == "fragment" for op in inner for each in accesses_in(op))


def _is_guard(op: Op) -> bool:
    return op.name == "scf.if" and len(blocks_of(op)) == 1


def _behind(value: ir.Value, ops: list[Op]) -> list[Op]:
    """Those of a block's `ops` from which `value` is computed."""
    needed = {home_of(value)}
    for op in reversed(ops):
        needed |= set(map(home_of, captured_by(op))) if op in needed else set()
    return [op for op in ops if op in needed]


def _breaking(loop: Op) -> _Breaking | None:
    """Only the tracer makes a `scf.while` with stages, so the names of the ops settle their meaning."""
    before, body = (statements(block) for block in blocks_of(loop))
    names = [
        "tile.load",
        "arith.cmpi",
        "tile.load",
        "arith.xori",
        "arith.andi",
        "tile.load",
        "arith.addi",
        "tile.store",
    ]
    if [op.name for op in before + body[:3]] != names:
        return None
    (counter, more, flag, *_), (index, following, advance, *rest) = before, body
    sets = [op for op in users(flag.buffer, "tile.store") if is_inside(op, loop)]
    starts = [op for op in users(counter.buffer, "tile.store") if op != advance]
    if (
        len(sets) != 1
        or len(starts) != 1
        or advance.buffer != counter.buffer
        or is_inside(home_of(following.rhs), loop)
    ):
        return None
    if (leave := holder_of(sets[0])) not in rest or not _is_guard(leave) or statements(body_of(leave)) != sets:
        return None
    # The body may use the next index too.
    ahead, later = [following, *rest[: rest.index(leave)]], rest[rest.index(leave) + 1 :]
    # A flag that is read anywhere else is that of a return.
    if set(users(flag.buffer, "tile.load")) != {flag, *later[:1]}:
        return None
    if later and ([op.name for op in later[1:]] != ["arith.xori", "scf.if"] or not _is_guard(later[-1])):
        return None
    tests = ahead if later else _behind(leave.condition, ahead)
    if not _only_reads(tests, loop):
        return None
    trip = [*ahead, *(statements(body_of(later[-1])) if later else [])]
    return _Breaking(index.result, starts[0].value, more.rhs, following.rhs, tests, leave.condition, trip, not later)


def _terms(condition: ir.Value) -> list[ir.Value]:
    op = definer(condition)
    if op is not None and op.name == "arith.andi":
        return _terms(op.lhs) + _terms(op.rhs)
    if op is not None and op.name == "scf.if" and len(op.results) == 1:
        then, otherwise = (terminator_of(block).operands[0] for block in blocks_of(op))
        if isinstance(known := s.known(otherwise), int) and not known:
            return _terms(op.condition) + _terms(then)
    return [condition]


def _trim(loop: Op, term: ir.Value, is_exit: bool = False) -> bool:
    """Drops the trips in which a linear comparison fails, or all from the first in which an exit's holds."""
    op, step, type_ = definer(term), s.known(loop.step), loop.induction_variable.type
    if op is None or op.name != "arith.cmpi" or not isinstance(step, int) or not (slope := exact_slope(op, loop)):
        return False
    sign, slack = _SIGN_AND_SLACK[s.COMPARISONS[get_attr(op, "predicate")]]
    sign, slack = (-sign, 1 - slack) if is_exit else (sign, slack)
    if (rise := sign * slope * step) < 0 and is_exit:
        return False
    with ir.InsertionPoint(loop):
        sides = [hoisted(side, loop, {loop.induction_variable: loop.lowerBound}) for side in op.operands]
        if any(side is None for side in sides):
            return False
        start, stop, lhs, rhs = (s.resize(s.known(each), 64) for each in (loop.lowerBound, loop.upperBound, *sides))
        first = s.sub(s.sub(lhs, rhs) if sign > 0 else s.sub(rhs, lhs), slack)
        distance = s.sub(rise - 1, first) if rise > 0 else s.sub(first, rise)
        place = s.add(start, s.mul(s.div(s.maximum(distance, 0), abs(rise)), step))
        bound = s.minimum(place, stop) if rise > 0 else s.maximum(s.minimum(place, stop), start)
        loop.operands[int(rise > 0)] = s.value_of(s.resize(bound, type_.width), type_)
        term.replace_all_uses_with(s.constant(int(not is_exit), "i1"))
    return True


def _first_exit(found: _Breaking, kernel: Op) -> ir.Value:
    cursor = control.allocate(kernel, "trip", BufferType((1,), str(found.index.type), "local"))
    control.store(found.start, cursor, [0])

    def goes_on() -> ir.Value:
        mapping = {found.index: control.load(cursor, [0])}
        for op in found.tests:
            clone(op, mapping)
        return s.value_of(s.xor(mapping.get(found.ends, found.ends), 1))

    search = scf.WhileOp([], [])
    with ir.InsertionPoint(search.before.blocks.append()):
        more = s.value_of(s.compare("slt", control.load(cursor, [0]), found.stop))
        scf.ConditionOp(control.either(more, goes_on, lambda: s.constant(0, "i1"), more.type), [])
    with ir.InsertionPoint(search.after.blocks.append()):
        control.store(s.add(control.load(cursor, [0]), found.step), cursor, [0])
        scf.YieldOp([])
    return s.value_of(s.minimum(control.load(cursor, [0]), found.stop))


def _count(loop: Op, found: _Breaking, kernel: Op) -> Op | None:
    """Replaces `loop` by a counted one, if that gains."""
    with ir.InsertionPoint(loop), control.loop(found.start, found.stop, found.step) as index:
        counted, mapping = home_of(index), {found.index: index}
        for op in found.tests:
            clone(op, mapping)
    exit_ = scf.IfOp(mapping.get(found.ends, found.ends), ip=ir.InsertionPoint(terminator_of(counted.body)))
    scf.YieldOp([], ip=ir.InsertionPoint(exit_.then_block))
    hoist_uniform_loads(counted)
    is_trimmed = _trim(counted, exit_.condition, is_exit=True)
    exit_.erase()
    # A lone gemm overlaps with nothing, and would only wait for the search.
    if not is_trimmed and len(walk(loop, "tile.gemm")) < 2:
        counted.erase()
        return None
    if not is_trimmed:
        with ir.InsertionPoint(counted):
            counted.operands[1] = _first_exit(found, kernel)
    if found.finishes_trip:
        with ir.InsertionPoint(counted):
            counted.operands[1] = s.value_of(s.add(s.minimum(counted.upperBound, s.sub(found.stop, 1)), 1))
    copy_attrs(loop, counted, [control.NUM_STAGES])
    move_into(counted.body, found.body)
    substitute(counted, {found.index: index})
    loop.erase()
    return counted


def _trim_by_guard(loop: Op) -> bool:
    """Says whether the guard that ends the trip is gone."""
    guard = statements(loop.body)[-1]
    if not _is_guard(guard) or not _only_reads(statements(loop.body)[:-1], loop):
        return False
    hoist_uniform_loads(loop)
    if [term for term in dict.fromkeys(_terms(guard.condition)) if not _trim(loop, term)]:
        return False
    inline(guard)
    return True


@kernel_pass("tile-trim-loops")
def trim_loops(kernel: Op, target: Target) -> None:
    """Turns a `break`, or a linear condition round a whole trip, into the bounds of a pipelined loop of gemms."""
    loops = [op for op in walk(kernel, "scf.for", "scf.while") if control.NUM_STAGES in op.attributes]
    for loop in reversed(loops) if is_enabled(kernel, "loop_compaction") else ():
        if len(loop.results) or not walk(loop, "tile.gemm") or statements(blocks_of(loop)[-1])[-1].name != "scf.if":
            continue
        if walk(kernel, "tile.placed", "tile.threads") or waits_for_others(kernel):
            return
        last = statements(blocks_of(loop)[-1])[-1]
        if Uniformity(kernel, [last.condition]).diverges(last):
            continue
        with loop.location:
            counted = loop if loop.name == "scf.for" else (found := _breaking(loop)) and _count(loop, found, kernel)
            while counted and _trim_by_guard(counted):
                pass
