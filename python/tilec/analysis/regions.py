"""Whether two accesses of one block can touch the same element, and whether different threads then make them.

The indices of both are linear forms. Values that the two have in common cancel; each has its own copy of the others.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from tilec._mlir import ir
from tilec.ir.attributes import get_attr
from tilec.ir.control import PERSISTENT
from tilec.ir.scalars import Int, known
from tilec.ir.structure import Op, ancestors, blocks_of, current_threads, definer, enclosing, home_of, is_inside, walk
from tilec.ir.structure import statement_in as statement_of
from tilec.ir.types import buffer_type, lanes_of
from tilec.ir.windows import is_multimem, is_symmetric, window_of

from .effects import ANY_ADDRESS, ELEMENT_OPS, FLAG_OPS, Access, is_passed_twice, start_together, storage_of
from .integers import Integers, floor_remainder
from .linear import ZERO, Linear, LinearForms, solve
from .uniformity import Uniformity

_LOOPS = ("scf.for", "scf.while")
_ANY = 1 << 63


class Meeting(enum.IntEnum):
    NEVER = 0
    # Only in the same iteration of two parallel loops, or at the same place in two windows.
    IN_PLACE = 1
    ANYWHERE = 2


class _Lane(NamedTuple):
    """The place along one of the dimensions, other than those of extent 1, of a parallel loop or of a window."""

    dim: int
    extent: int


class _Trip(NamedTuple):
    """How many trips of a loop have gone before."""

    loop: Op


class _Region(NamedTuple):
    indices: list[Linear]
    lanes: list[_Lane]


class Regions:
    """Answers for one kernel. It must not outlive a change to the ops that it has seen."""

    def __init__(self, kernel: Op) -> None:
        self._kernel = kernel
        self._integers, self._forms = Integers(), LinearForms()
        self._regions: dict[Access, _Region] = {}
        self._meetings: dict[tuple[Access, Access], Meeting] = {}

    @functools.cached_property
    def uniformity(self) -> Uniformity:
        return Uniformity(self._kernel)

    def meeting(self, earlier: Access, later: Access) -> Meeting:
        """Where `earlier` may have touched what `later` does: in a statement before it, or in an earlier trip."""
        if (earlier, later) not in self._meetings:
            found = Meeting.NEVER
            carriers = _carriers(earlier.op, later.op, lambda branch: self.uniformity.diverges(branch))
            for carrier in carriers if earlier.shares_storage(later) else ():
                found = max(found, self._meeting(earlier, later, carrier))
                if found == Meeting.ANYWHERE:
                    break
            self._meetings[earlier, later] = found
        return self._meetings[earlier, later]

    def meeting_at_once(self, first: Access, second: Access) -> Meeting:
        """Where two accesses of one statement may touch the same element."""
        return self.meeting_in(first, second, None)

    def meeting_in(self, first: Access, second: Access, carrier: Op | None) -> Meeting:
        """Where `first` may touch what `second` does in a later trip of `carrier`, or else in the same trip."""
        return self._meeting(first, second, carrier) if first.shares_storage(second) else Meeting.NEVER

    def crosses_threads(self, earlier: Access, later: Access) -> bool:
        """Whether another thread, or an engine, may have touched what a thread touches in `later`."""
        meeting = self.meeting(earlier, later)
        if meeting == Meeting.NEVER or earlier.by_engine or later.by_engine:
            return meeting != Meeting.NEVER
        threads = current_threads(earlier.op)
        if threads != current_threads(later.op):
            return True
        loops = [enclosing(access.op, "tile.parallel") for access in (earlier, later)]
        layout, other = (loop and get_attr(loop, "layout") for loop in loops)
        if len(threads) == 1 or meeting == Meeting.ANYWHERE or layout is None or other is None or layout != other:
            return len(threads) > 1
        # Each replica of an iteration reads, and one writes.
        return layout.is_replicated and not (earlier.writes and later.writes)

    def _expanded(self, index: Int, loop: Op | None) -> Linear:
        """The form of an index, in lanes of `loop`, trips of serial loops, and the values that are neither."""
        form = self._forms.of(index)
        total = Linear({}, form.constant)
        for value, factor in form.factors.items():
            home, part = home_of(value), Linear({value: 1})
            if loop is not None and home == loop and definer(value) is None:
                extents = list(home.extents)
                lane = _Lane(sum(extent > 1 for extent in extents[: value.arg_number]), extents[value.arg_number])
                part = Linear({lane: 1}) if lane.extent > 1 else ZERO
            elif (
                home.name == "scf.for"
                and value == home.induction_variable
                and isinstance(step := known(home.step), int)
            ):
                part = self._expanded(home.lowerBound, loop).plus(Linear({_Trip(home): step}))
            total = total.plus(part, factor)
        return total

    def _region(self, access: Access) -> _Region:
        if access not in self._regions:
            op, loop = access.op, enclosing(access.op, "tile.parallel")
            window = window_of(access.buffer)
            extents = [extent for extent in (window.shape if loop is None else loop.extents) if extent > 1]
            lanes = list(itertools.starmap(_Lane, enumerate(extents)))
            if op.name in ELEMENT_OPS and lanes_of(op.result if op.name == "tile.load" else op.value) == 1:
                self._regions[access] = _Region([self._expanded(i, loop) for i in op.indices], lanes if loop else [])
            elif loop is None and op.name in ("tile.copy", "tile.bulk_copy", "tile.fill", *FLAG_OPS):
                steps = dict(zip(window.long_dims, lanes))
                starts = (self._expanded(start, None) for start in window.origin)
                indices = [at.plus(Linear({steps[dim]: 1})) if dim in steps else at for dim, at in enumerate(starts)]
                self._regions[access] = _Region(indices, lanes)
            else:
                self._regions[access] = _Region([Linear({(access, dim): 1}) for dim in range(len(window.shape))], lanes)
        return self._regions[access]

    def _equal_parts(self, first: Access, second: Access) -> Iterator[tuple[Linear, Linear]]:
        """Pairs of forms that are equal where the two touch the same bits."""
        left, right = (self._region(access).indices for access in (first, second))
        one, other = first.root, second.root
        if one.name != "tile.tensor":
            if window_of(first.buffer).type == window_of(second.buffer).type:
                yield from zip(left, right)
            return
        if not start_together(one, other) or any(test(one) != test(other) for test in (is_symmetric, is_multimem)):
            return
        strides = [[known(stride) for stride in root.strides] for root in (one, other)]
        types = [buffer_type(root.result) for root in (one, other)]
        is_alike = types[0] == types[1] and all(map(_is_same, *strides))
        if is_alike and not _overlaps_itself(one, strides[0]):
            yield from zip(left, right)
            yield from self._equal_wholes(first, second)
        elif all(isinstance(stride, int) for each in strides for stride in each):
            unit = min(type_.bits for type_ in types)
            offsets = []
            for side, indices, steps, type_ in zip("ab", (left, right), strides, types):
                size = type_.bits // unit
                offset = Linear({_Lane(-1 - (side == "b"), size): 1})
                offsets.append(functools.reduce(lambda x, p: x.plus(p[0], p[1] * size), zip(indices, steps), offset))
            yield offsets[0], offsets[1]

    def _equal_wholes(self, first: Access, second: Access) -> Iterator[tuple[Linear, Linear]]:
        """Two numbers are equal if the indices are all of their digits, as in `x[n // width, n % width]`."""
        if first.op.name not in ELEMENT_OPS or second.op.name not in ELEMENT_OPS:
            return
        spans: dict[tuple[ir.Value, ir.Value], dict[Int, Int | None]] = {}
        for left, right in zip(map(_digit, first.op.indices), map(_digit, second.op.indices)):
            if _is_same(left.low, right.low) and _is_same(left.high, right.high):
                spans.setdefault((left.whole, right.whole), {})[left.low] = left.high
        for wholes, highs in spans.items():
            is_cut, reached = len(highs) > 1, highs.pop(1, 0)
            while reached in highs:
                reached = highs.pop(reached)
            if is_cut and reached is None:
                loops = (enclosing(access.op, "tile.parallel") for access in (first, second))
                left_form, right_form = map(self._expanded, wholes, loops)
                yield left_form, right_form

    def _is_common(self, unknown: Hashable, first: Op, second: Op, carrier: Op | None) -> bool:
        """Whether an unknown has one value for both accesses."""
        if not isinstance(unknown, (ir.Value, _Trip)):
            return False
        home = unknown.loop if isinstance(unknown, _Trip) else home_of(unknown)
        if home.name == "func.func":
            return True
        value = home.induction_variable if isinstance(unknown, _Trip) else unknown
        for outer in [*ancestors(home), *([home] if definer(value) is None else [])]:
            is_round_both = is_inside(first, outer) and is_inside(second, outer)
            is_carrier = carrier is not None and outer == carrier
            if is_carrier or outer.name == "tile.parallel" or (outer.name in _LOOPS and not is_round_both):
                return False
        return self.uniformity.is_uniform(value)

    def _range(self, unknown: Hashable, op: Op) -> tuple[int, int, int]:
        """The least and greatest multiple of a divisor that an unknown can be, and that divisor."""
        if isinstance(unknown, _Lane):
            return 0, unknown.extent - 1, 1
        if isinstance(unknown, _Trip):
            loop = unknown.loop
            span = self._forms.of(loop.upperBound).plus(self._forms.of(loop.lowerBound), -1)
            longest = span.constant + sum(
                max(factor * end for end in self._integers.bounds(value)[:2]) for value, factor in span.factors.items()
            )
            return 0, max(longest - 1, 0) // max(known(loop.step), 1), 1
        if not isinstance(unknown, ir.Value):
            return -_ANY, _ANY, 1
        low, high, divisor = self._integers.bounds_at(unknown, op)
        divisor = max(divisor, 1)
        return -(-low // divisor), high // divisor, divisor

    def _meeting(self, first: Access, second: Access, carrier: Op | None) -> Meeting:
        """`first` is made in an earlier trip of `carrier` than `second`, or in the same trip of all loops."""
        equations, bounds, apart = [], {}, set()
        for left, right in self._equal_parts(first, second):
            factors: dict[Hashable, int] = {}
            for unknown in {**left.factors, **right.factors}:
                a, b = left.factors.get(unknown, 0), right.factors.get(unknown, 0)
                (low, high, step), (other_low, other_high, _) = (self._range(unknown, x.op) for x in (first, second))
                if self._is_common(unknown, first.op, second.op, carrier):
                    parts = {("both", unknown): (a - b, min(low, other_low), max(high, other_high))}
                elif a == b:
                    counts_trips = (
                        carrier is not None
                        and carrier.name == "scf.for"
                        and (
                            unknown == _Trip(carrier)
                            if isinstance(unknown, _Trip)
                            else unknown == carrier.induction_variable
                        )
                    )
                    parts = {("gap", unknown): (a, low - other_high, -1 if counts_trips else high - other_low)}
                else:
                    parts = {("first", unknown): (a, low, high), ("second", unknown): (-b, other_low, other_high)}
                for key, (factor, least, greatest) in parts.items():
                    if factor:
                        factors[key], bounds[key] = factor * step, (least, greatest)
                        if isinstance(unknown, ir.Value) and key[0] != "both":
                            apart.add(key)
            equations.append(Linear(factors, left.constant - right.constant))
        if any(low > high for low, high in bounds.values()) or (fixed := solve(equations, bounds)) is None:
            return Meeting.NEVER
        lanes = self._region(first).lanes
        is_in_place = lanes == self._region(second).lanes and all(fixed.get(("gap", lane)) == 0 for lane in lanes)
        if first.op.name not in ELEMENT_OPS and "group" in first.op.attributes:
            # Each group of threads names a window of its own.
            varying = [key for key in apart if not self.uniformity.is_uniform(key[1])]
            is_in_place &= first.op == second.op and all(key[0] == "gap" and fixed.get(key) == 0 for key in varying)
        return Meeting.IN_PLACE if is_in_place and equations else Meeting.ANYWHERE


def _carriers(earlier: Op, later: Op, may_diverge: Callable[[Op], bool] = lambda _: True) -> Iterator[Op | None]:
    """The loops whose trips may part two ops, and None if one trip of each can hold both, in this order."""
    first, second = (enclosing(op, "tile.parallel") or op for op in (earlier, later))
    outer = [op for op in ancestors(first) if is_inside(second, op)]
    if first != second and _may_precede(first, second, outer[0], may_diverge):
        yield None
    # The tiles of a persistent block were blocks of their own, which nothing orders.
    yield from (op for op in outer if op.name in _LOOPS and PERSISTENT not in op.attributes)


def may_come_before(earlier: Op, later: Op) -> bool:
    """Whether one block can run `earlier` and then `later`."""
    return any(True for _ in _carriers(earlier, later))


def _may_precede(first: Op, second: Op, outer: Op, may_diverge: Callable[[Op], bool]) -> bool:
    """Whether `first` can run before `second` in one pass through `outer`, the innermost op round both."""
    blocks = blocks_of(outer)
    (place, one), (other_place, other) = (
        next((n, found) for n, block in enumerate(blocks) if (found := statement_of(block, op)) is not None)
        for op in (first, second)
    )
    if place != other_place:
        # The threads of a block may take both sides of a branch, unless they must reach a signal or a wait together.
        return not walk(outer, *FLAG_OPS) and may_diverge(outer) if outer.name == "scf.if" else place < other_place
    return bool(one.is_before_in_block(other)) or one.name == other.name == "tile.threads"


def _is_same(a: Int | None, b: Int | None) -> bool:
    return type(a) is type(b) and bool(a == b)


def _overlaps_itself(tensor: Op, strides: list[Int]) -> bool:
    """Whether the strides may give two elements one place. Run-time ones do so only in the variant for such calls."""
    if is_passed_twice(tensor) and storage_of(tensor) == ANY_ADDRESS and not all(isinstance(x, int) for x in strides):
        return True
    reach, shape = 0, buffer_type(tensor.result).shape
    steps = [(abs(stride), extent) for stride, extent in zip(strides, shape) if isinstance(stride, int) and extent != 1]
    for stride, extent in sorted(steps):
        if stride <= reach:
            return True
        reach += stride * max(extent - 1, 0)
    return False


class _Digit(NamedTuple):
    """`whole % high // low`. No `high` stands for no limit."""

    whole: ir.Value
    low: Int
    high: Int | None


def _digit(value: ir.Value) -> _Digit:
    op = definer(value)
    name = op.name.removeprefix("arith.") if op is not None else ""
    if op is None or name not in ("extsi", "floordivsi", "divui", "remui", "subi", "shrsi", "shrui", "andi"):
        return _Digit(value, 1, None)
    if name == "extsi":
        return _digit(op.operands[0])
    operands = floor_remainder(op) if name == "subi" else (op.lhs, op.rhs)
    if operands is None:
        return _Digit(value, 1, None)
    inner, divisor = _digit(operands[0]), known(operands[1])
    if name in ("shrsi", "shrui", "andi"):
        if not isinstance(divisor, int) or divisor < 0 or (name == "andi" and divisor & (divisor + 1)):
            return _Digit(value, 1, None)
        divisor = divisor + 1 if name == "andi" else 1 << divisor
    if isinstance(divisor, int) and isinstance(inner.low, int) and divisor > 0:
        divisor *= inner.low
        if not (inner.high is None or (isinstance(inner.high, int) and inner.high % divisor == 0)):
            return _Digit(value, 1, None)
    else:
        inner = _Digit(operands[0], 1, None)
    return inner._replace(high=divisor) if name in ("remui", "subi", "andi") else inner._replace(low=divisor)
