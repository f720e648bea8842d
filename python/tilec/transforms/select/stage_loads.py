"""Lets the small loads beside a loop's gemms, such as scales and biases, arrive with its tiles.

    for k { copy; gemm; parallel i, j { use(S[row + i, k]) } }
    ->  for k { copy; copy S[row, k - k % 4] to s; gemm; parallel i, j { use(s[i, k % 4]) } }

The copy engine then has them several trips ahead. In registers they could be one trip ahead, which is less than a miss
in the cache takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import accesses_in, waits_for_others, written_storage
from tilec.analysis.footprint import bytes_as_asked
from tilec.analysis.gemms import choose_implementation
from tilec.analysis.integers import Integers
from tilec.analysis.linear import LinearForms
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import remark
from tilec.ir.effects import is_pure
from tilec.ir.structure import Op, clone, definer, holder_of, home_of, is_inside, replace, statements, walk
from tilec.ir.types import buffer_type, lanes_of
from tilec.ir.windows import root_of, scope_of
from tilec.layout import memory
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass
from tilec.transforms.schedule.run_ahead import specialization_refusal

_MOST_BYTES = 4096
# The copy engine's rows start and end on multiples of this many bytes.
_ROW_BYTES = 16
_DIVISIONS, _SHIFTS = ("arith.divui", "arith.floordivsi"), ("arith.shrui", "arith.shrsi")


class _Range(NamedTuple):
    """In a parallel loop an index takes `extent` values. `start` builds the least, of which `divisor` is a factor."""

    start: Callable[[], s.Int]
    divisor: int
    extent: int


def _sources(value: ir.Value, loop: Op, written: set[object]) -> set[ir.Value] | None:
    """The indices of loops from which `value` can be built again anywhere in `loop`."""
    if not is_inside(op := home_of(value), loop):
        return set()
    if definer(value) is None:
        return {value}
    reads = accesses_in(op) if op.name == "tile.load" and "order" not in op.attributes else []
    is_steady = any(each.scope in ("global", "local") and each.storage not in written for each in reads)
    parts = [_sources(each, loop, written) for each in op.operands] if is_pure(op) or is_steady else [None]
    return None if None in parts else set[ir.Value]().union(*(part or () for part in parts))


def _again(value: ir.Value, loop: Op) -> ir.Value:
    if (op := definer(value)) is None or not is_inside(op, loop):
        return value
    return clone(op, {operand: _again(operand, loop) for operand in op.operands}).result


def _range_of_term(value: ir.Value, loop: Op, written: set[object]) -> _Range | None:
    if (sources := _sources(value, loop, written)) is None:
        return None
    (low, high, divisor), op = Integers().bounds(value), home_of(value)
    if sources <= {loop.induction_variable}:
        return _Range(lambda: _again(value, loop), divisor, 1)
    if op.name in (*_DIVISIONS, *_SHIFTS) and isinstance(right := s.known(op.rhs), int) and right > 0:
        is_signed = op.name.endswith("si") or Integers().bounds(op.lhs).low >= 0
        if not is_signed or (whole := _range_of(op.lhs, loop, written)) is None:
            return None
        by = 1 << right if op.name in _SHIFTS else right
        extent = (by - math.gcd(by, whole.divisor) + whole.extent - 1) // by + 1

        def start() -> s.Int:
            # The range may start below zero, though no value in it does.
            name = "arith.shrsi" if op.name in _SHIFTS else "arith.floordivsi"
            return s.create(name, value.type, *(s.value_of(each, value.type) for each in (whole.start(), right)))

        return _Range(start, 1, extent)
    return _Range(lambda: low, abs(low), high - low + 1)


def _range_of(index: ir.Value, loop: Op, written: set[object]) -> _Range | None:
    form = LinearForms().of(index)
    terms = [(found, factor) for each, factor in form.factors.items() if (found := _range_of_term(each, loop, written))]
    if len(terms) < len(form.factors) or any(each.type.width < 32 for each in (index, *form.factors)):
        return None
    constant = form.constant + sum(min(factor, 0) * (each.extent - 1) for each, factor in terms)
    return _Range(
        lambda: s.add(*(s.mul(s.resize(each.start(), index.type.width), factor) for each, factor in terms), constant),
        math.gcd(constant, *(each.divisor * factor for each, factor in terms)),
        1 + sum(abs(factor) * (each.extent - 1) for each, factor in terms),
    )


def _stage(load: Op, indices: list[_Range], gemm: Op, kernel: Op, room: int, target: Target) -> int:
    """Gives the bytes of one stage, or 0 if the load stays as it is."""
    type_, label = buffer_type(load.buffer), root_of(load.buffer).label.value
    per_row, shape = _ROW_BYTES * 8 // type_.bits, [each.extent for each in indices]
    with ir.InsertionPoint(gemm):
        origin = [each.start() for each in indices]
        slack = per_row - math.gcd(Integers().bounds(origin[-1]).divisor, per_row)
        origin[-1] = s.mul(s.shift_right(origin[-1], per_row.bit_length() - 1), per_row) if slack else origin[-1]
        shape[-1] += slack + -(shape[-1] + slack) % per_row
        if (size := math.prod(shape) * type_.bits // 8) > _MOST_BYTES:
            return 0
        long = [dim for dim, extent in enumerate(shape) if extent > 1]
        type_ = type_._replace(shape=tuple(shape[dim] for dim in long), scope="shared")
        staged = control.allocate(kernel, f"{label}.staged", type_, layout=memory.linear(type_.shape))
        source = control.slice_of(load.buffer, origin, shape)
        if reason := "shared memory is full" if size > room else target.bulk_copy_refusal(source, staged):
            remark(load, f"'{label}' does not arrive with the loop's tiles: {reason}")
            home_of(staged).erase()
            return 0
        tile.CopyOp(source, staged)
    with ir.InsertionPoint(load):
        replace(load, [control.load(staged, [s.sub(load.indices[dim], origin[dim]) for dim in long])])
    return size


def _is_by_engine(gemm: Op, target: Target) -> bool:
    engine = choose_implementation(gemm, target) if scope_of(gemm.c) == "fragment" else None
    return engine is not None and engine.asynchronous


def _candidates(loop: Op, written: set[object], target: Target) -> list[tuple[Op, list[_Range], Op]]:
    """Each load with its indices, and the first gemm of its block."""
    found = []
    for access in accesses_in(loop, "global"):
        load, spread = access.op, holder_of(access.op)
        if load.name != "tile.load" or spread.name != "tile.parallel" or access.storage in written:
            continue
        is_plain = load.mask is None and "order" not in load.attributes and lanes_of(load.result) == 1
        if not is_plain or access.buffer != access.root.result or buffer_type(access.buffer).bits < 8:
            continue
        gemm = next((op for op in statements(spread.operation.block) if op.name == "tile.gemm"), None)
        if gemm is None or not _is_by_engine(gemm, target):
            continue
        if any(each.writes and each.scope != "fragment" for each in accesses_in(spread)):
            continue
        indices = [each for index in load.indices if (each := _range_of(index, loop, written))]
        moves = any(loop.induction_variable in (_sources(index, loop, written) or ()) for index in load.indices)
        if moves and len(indices) == len(load.indices):
            found.append((load, indices, gemm if gemm.is_before_in_block(spread) else spread))
    # The producer reads an index from its tensor, to find where the other load starts.
    indexing = {op for load, _, _ in found for op in _loads_behind(load, loop)}
    return [each for each in found if each[0] not in indexing]


def _loads_behind(op: Op, loop: Op) -> set[Op]:
    inner = [each for value in op.operands if (each := definer(value)) is not None and is_inside(each, loop)]
    return {each for each in inner if each.name == "tile.load"}.union(*(_loads_behind(each, loop) for each in inner))


@kernel_pass("tile-stage-loads")
def stage_loads(kernel: Op, target: Target) -> None:
    """Sends the small loads beside a pipelined loop's gemms through shared memory and the copy engine."""
    loops = [op for op in walk(kernel, "scf.for") if get_attr(op, control.NUM_STAGES, 0) > 1 and walk(op, "tile.copy")]
    loops = [op for op in loops if any(access.op.name == "tile.load" for access in accesses_in(op, "global"))]
    if not loops or not target.has_bulk_copies or not is_enabled(kernel, "staged_loads") or walk(kernel, "tile.placed"):
        return
    if specialization_refusal(kernel, target) or waits_for_others(kernel):
        return
    # Each buffer may be padded to where a swizzle starts.
    room = target.shared_capacity - sum(size + 1024 for size in bytes_as_asked(kernel).values())
    for loop in loops:
        tensors = {each.storage for each in accesses_in(kernel, "global") if each.writes}
        depth = get_attr(loop, control.NUM_STAGES)
        for load, indices, gemm in _candidates(loop, {*tensors, *written_storage(loop)}, target):
            if [op for op in (loop, *walk(loop, "scf.for", "scf.while")) if is_inside(load, op)][-1] == loop:
                with load.location:
                    room -= (_stage(load, indices, gemm, kernel, room // depth - 128, target) + 128) * depth
