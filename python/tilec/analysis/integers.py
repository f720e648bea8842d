"""What is known of an integer at compile time: its bounds, and a number that divides it."""

from __future__ import annotations

import math
from typing import Any

from tilec._mlir import ir
from tilec.ir.attributes import get_attr
from tilec.ir.scalars import COMPARISONS, Int, known
from tilec.ir.structure import Op, ancestors, current_threads, definer, enclosing, home_of, statement_in, users
from tilec.ir.types import buffer_type, lanes_of

from .intervals import Bounds, binary_bounds, hull
from .threads.variables import is_variable, reaching_stores

_BOLDEST_GUESS = 1 << 10
# A larger buffer holds data, whose stores are many and prove nothing.
_LARGEST_FOLLOWED = 4
_MONOTONIC_OPS = ("arith.addi", "arith.subi", "arith.muli", "arith.divui", "arith.floordivsi", "arith.shrsi")


class _Cycle(Exception):
    """What a variable holds depends on what it held."""


def argument_attr(value: ir.Value, name: str, default: Any = None) -> Any:
    """An attribute of a function's argument."""
    function = home_of(value)
    if function.name != "func.func" or "arg_attrs" not in function.attributes:
        return default
    attributes = ir.DictAttr(function.attributes["arg_attrs"][value.arg_number])
    return getattr(attributes[name], "value", True) if name in attributes else default


def _any_value(value: ir.Value, divisor: int = 1) -> Bounds:
    width = value.type.width
    return Bounds(0, 1) if width == 1 else Bounds(-(1 << width - 1), (1 << width - 1) - 1, divisor)


def floor_remainder(op: Op) -> tuple[ir.Value, ir.Value] | None:
    """The operands of `a - (a // b) * b`, which is how Python's `%` is written."""
    product = definer(op.rhs) if op.name == "arith.subi" else None
    if product is None or product.name != "arith.muli":
        return None
    for quotient, divisor in ((definer(product.lhs), product.rhs), (definer(product.rhs), product.lhs)):
        if quotient is None or quotient.name != "arith.floordivsi":
            continue
        if quotient.lhs == op.lhs and _are_equal(known(quotient.rhs), known(divisor)):
            return op.lhs, divisor
    return None


def _are_equal(a: Int, b: Int) -> bool:
    return isinstance(a, int) == isinstance(b, int) and a == b


class Integers:
    """Answers for the values of one function. It must not outlive a change to the ops that it has seen."""

    def __init__(self, guesses: dict[ir.Value, int] | None = None) -> None:
        self._bounds: dict[ir.Value, Bounds] = {}
        # A divisor of each variable. With `guesses` they are not yet proved, and a new variable gets the boldest.
        self._variables, self._is_guessing = guesses or {}, bool(guesses)
        # The loads whose stores are being followed, and those that lead back to themselves.
        self._followed: list[Op] = []
        self._cyclic: set[Op] = set()

    def bounds(self, value: Int) -> Bounds:
        value = known(value)
        if isinstance(value, int):
            return Bounds(value, value, abs(value))
        if (found := self._bounds.get(value)) is None:
            op, whole = definer(value), _any_value(value)
            found = (self._of_argument(value) if op is None else self._of_result(op)) or whole
            # Wrapping keeps only the factors of two.
            fits = found.within(whole.low, whole.high + 1)
            found = found if fits else _any_value(value, found.divisor & -found.divisor)
            self._bounds[value] = found = Bounds(*found[:2], math.lcm(found.divisor, _assumed_divisor(value)))
        return found

    def may_have_wrapped(self, value: ir.Value) -> bool:
        return self.bounds(value)[:2] == _any_value(value)[:2]

    def divides(self, divisor: int, value: Int) -> bool:
        return self.bounds(value).divisor % divisor == 0

    def bounds_at(self, value: Int, op: Op) -> Bounds:
        """The bounds, narrowed by the comparisons that hold where `op` runs."""
        return self._compared(value, self.bounds(value), op)

    def _derived_at(self, value: Int, op: Op, found: dict[Int, Bounds]) -> Bounds:
        """`bounds_at`, and also for what `value` is computed from: under `i < n * m`, `i // m` is less than `n`."""
        value = known(value)
        if value not in found:
            bounds, source = self.bounds(value), None if isinstance(value, int) else definer(value)
            if source is not None and source.name in _MONOTONIC_OPS:
                operands = [self._derived_at(operand, op, found) for operand in source.operands]
                exact = binary_bounds(source.name.removeprefix("arith."), *operands)
                if exact and exact.within((whole := _any_value(source.result)).low, whole.high + 1):
                    bounds = bounds._replace(low=max(bounds.low, exact.low), high=min(bounds.high, exact.high))
            found[value] = self._compared(value, bounds, op)
        return found[value]

    def _compared(self, value: Int, bounds: Bounds, op: Op) -> Bounds:
        low, high, divisor = bounds
        for predicate, other in self._comparisons(value, op):
            limit = self.bounds(other)
            if predicate in ("slt", "sle") or (predicate == "ult" and limit.low >= 0):
                high = min(high, limit.high - (predicate != "sle"))
            if predicate in ("sgt", "sge"):
                low = max(low, limit.low + (predicate == "sgt"))
            if predicate == "ult" and limit.low >= 0:
                low = max(low, 0)
        return Bounds(low, high, divisor)

    def is_index_into(self, index: Int, extent: Int, op: Op) -> bool:
        """Whether `0 <= index < extent` where `op` runs."""
        bounds = self.bounds_at(index, op)
        if not bounds.within(0, self.bounds(extent).low) and enclosing(op, "scf.if") is not None:
            bounds = self._derived_at(index, op, {})
        if bounds.low < 0 or bounds.high < self.bounds(extent).low:
            return bounds.low >= 0
        if isinstance(index, int) or isinstance(extent, int):
            return False
        return any(p == "slt" and other == extent for p, other in self._comparisons(index, op))

    def _comparisons(self, value: Int, op: Op) -> list[tuple[str, ir.Value]]:
        if isinstance(value, int):
            return []
        found = []
        home = home_of(value)
        if definer(value) is None and home.name == "scf.for":
            found.append(("slt", home.upperBound))
        if definer(value) is not None and home.name == "tile.block_id":
            grid = _grid_round(home)
            found += [("slt", grid[home.axis.value])] if home.axis.value < len(grid) else []
        for user in users(value, "arith.cmpi"):
            if user.lhs == value and _holds_at(user.result, op):
                found.append((COMPARISONS[get_attr(user, "predicate")], user.rhs))
        return found

    def _divisor_of_variable(self, variable: ir.Value) -> int:
        """The greatest power of two that divides all that is stored, if it divides all that was."""
        if self._is_guessing:
            return self._variables.setdefault(variable, _BOLDEST_GUESS)
        guesses, before = {variable: _BOLDEST_GUESS}, dict[ir.Value, int]()
        while variable not in self._variables and guesses != before and guesses[variable] > 1:
            trial, before = Integers(guesses), dict(guesses)
            for each in before:
                for op in (op for op in users(each, "tile.store") if guesses[each] > 1):
                    guesses[each] = math.gcd(
                        guesses[each], trial.bounds(op.value).divisor if lanes_of(op.value) == 1 else 1
                    )
        return self._variables.setdefault(variable, guesses[variable])

    def _of_variable(self, load: Op) -> Bounds:
        if load in self._followed:
            self._cyclic.update(self._followed[self._followed.index(load) :])
            raise _Cycle(load)
        is_followed = load not in self._cyclic and buffer_type(load.buffer).size <= _LARGEST_FOLLOWED
        if is_followed and (reaching := reaching_stores(load)):
            self._followed.append(load)
            try:
                # What nothing has written is zero.
                return hull([self.bounds(store.value) for store in reaching[0]] + [Bounds(0, 0, 0)] * reaching[1])
            except _Cycle as cycle:
                if cycle.args != (load,):
                    raise
            finally:
                self._followed.pop()
        return _any_value(load.result, self._divisor_of_variable(load.buffer))

    def _of_argument(self, value: ir.Value) -> Bounds | None:
        owner = home_of(value)
        if owner.name == "tile.parallel":
            return Bounds(0, owner.extents[value.arg_number] - 1)
        if owner.name == "scf.for" and value.arg_number == 0:
            start, stop, step = map(self.bounds, (owner.lowerBound, owner.upperBound, owner.step))
            divisor = math.gcd(start.divisor, step.divisor)
            return Bounds(start.low, max(start.low, (stop.high - 1) // divisor * divisor), divisor)
        whole = _any_value(value, argument_attr(value, "tile.divisor", 1))
        return whole._replace(low=0) if argument_attr(value, "tile.size") else whole

    def _of_result(self, op: Op) -> Bounds | None:
        name = op.name.removeprefix("arith.")
        if name == "tile.thread_id":
            threads = current_threads(op)
            return Bounds(threads.start, threads.stop - 1)
        if name == "tile.block_id":
            grid = _grid_round(op)
            return Bounds(0, max(self.bounds(grid[op.axis.value]).high - 1, 0) if op.axis.value < len(grid) else 0)
        if name == "tile.resident_blocks":
            return Bounds(1, 1 << 16)
        if name == "tile.load" and is_variable(op.buffer):
            return self._of_variable(op)
        if name == "tile.lookup":
            return Bounds(min(op.table), max(op.table))
        if name in ("extsi", "trunci", "extui"):
            inner = self.bounds(op.operands[0])
            if name == "extsi" and op.operands[0].type.width == 1:
                return Bounds(-1, 0)
            return inner if name != "extui" or inner.low >= 0 else Bounds(0, 2 ** op.operands[0].type.width - 1)
        if name == "select":
            return hull([self.bounds(op.true_value), self.bounds(op.false_value)])
        if operands := floor_remainder(op):
            return binary_bounds("floormod", *map(self.bounds, operands))
        if op.name.startswith("arith.") and len(op.operands) == 2 and name not in ("cmpi", "cmpf"):
            return binary_bounds(name, self.bounds(op.operands[0]), self.bounds(op.operands[1]))
        return None


def _grid_round(op: Op) -> list[ir.Value]:
    return list(next(outer for outer in ancestors(op) if outer.name == "tile.kernel").grid)


def _holds_at(condition: ir.Value, op: Op) -> bool:
    """Whether `condition` is assumed before `op`, or is part of the test of an `if` round it."""
    for user in users(condition):
        if user.name == "arith.andi" and _holds_at(user.result, op):
            return True
        if user.name == "scf.if" and user in ancestors(op) and statement_in(user.regions[0].blocks[0], op):
            return True
        if user.name == "tile.assume":
            later = statement_in(user.operation.block, op)
            if later is not None and user.is_before_in_block(later):
                return True
    return False


def _assumed_divisor(value: ir.Value) -> int:
    """The `d` of a `T.assume(value % d == 0)` that holds for every use of `value` in its block."""
    for user in users(value, "arith.remui", "arith.andi"):
        if user.lhs != value:
            continue
        operand = known(user.rhs)
        if not isinstance(operand, int) or (user.name == "arith.andi" and operand & (operand + 1)):
            continue
        for test in users(user.result):
            is_zero_test = test.name == "arith.cmpi" and get_attr(test, "predicate") == 0 and known(test.rhs) == 0
            for claim in users(test.result) if is_zero_test else ():
                if claim.name == "tile.assume" and claim.operation.block == home_of(value).operation.block:
                    return operand + (user.name == "arith.andi")
    return 1
