"""Works out in 64 bits the offsets that may not fit 32, and lists what a launch must check of the others.

    %start = arith.muli %page, %width : i32  ->  %start = arith.muli (arith.extsi %page), (arith.extsi %width) : i64

A function marked `tile.wide`, or with a large tensor, widens all that it cannot prove to fit, and needs no check.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.addressing.launch_checks import require_narrow
from tilec.analysis.addressing.offsets import OFFSET_OPERANDS, UNSIGNED, is_unsigned, is_word, uses_of
from tilec.analysis.addressing.widths import WIDE, Widths
from tilec.analysis.integers import Integers
from tilec.ir import scalars as s
from tilec.ir.attributes import set_attr
from tilec.ir.structure import (
    Op,
    after,
    at_start,
    body_of,
    definer,
    home_of,
    is_unused,
    parent_of,
    replace,
    users,
    walk,
)
from tilec.ir.types import buffer_type, is_buffer, parse_type
from tilec.ir.windows import root_of, scope_of
from tilec.plan import HostExpr
from tilec.target import Target
from tilec.transforms.passes import module_pass, upstream

# A tensor is large from half of int32's range, since the sum of two of its indices is then out of that range.
_LARGE = 2**30
_SMALL_TERM = 1 << 24
_MERGE_EQUALS = upstream("cse")


class _Widener:
    """An offset that is worked out in 64 bits leaves its truncation to the ops that want 32."""

    def __init__(self, widths: Widths) -> None:
        self._widths, offsets = widths, widths.offsets
        self._steps = {value: offsets.step(value)[0] for value in offsets.values if not offsets.is_opaque(value)}
        remainders = [home_of(value) for value, step in self._steps.items() if step == "floormod"]
        self._quotients = {op: home_of(home_of(op.rhs).lhs) for op in remainders}
        self._i64 = parse_type("i64")
        self._wide: dict[ir.Value, ir.Value] = {}
        # The truncations that lose bits.
        self._lossy: set[ir.Value] = set()

    def run(self, function: Op) -> None:
        for buffer in self._widths.long_buffers:
            for each in buffer, *(op.result for op in uses_of(buffer) if op.name == "tile.slice"):
                each.set_type(buffer_type(each)._replace(element="i64").to_ir())
        for op in walk(function):
            with op.location:
                self._visit(op, self._steps.get(op.results[0], "") if len(op.results) == 1 else "")
        for op in reversed(walk(function)):
            if op.name.startswith("arith.") and is_unused(op):
                op.erase()
        types = [argument.type for argument in body_of(function).arguments]
        set_attr(function, "function_type", ir.TypeAttr.get(ir.FunctionType.get(types, [])))

    def _visit(self, op: Op, step: str) -> None:
        long, operands = self._widths.long, list(op.operands)
        takes_long = not self._lossy.isdisjoint(operands)
        if op.name == "func.func":
            for argument in long.intersection(body_of(op).arguments):
                self._retype(argument)
        elif op.name == "arith.extsi" and takes_long:
            op.result.replace_all_uses_with(self._wide[operands[0]])
        elif step and step != "trunci" and op.result.type.width == 32:
            self._rebuild(op, step)
        elif op.name == "arith.sitofp" or (op.name == "arith.cmpi" and s.COMPARISONS[op.predicate.value][0] != "u"):
            self._widen_operands(op, range(len(operands) * takes_long))
        elif op.name == "scf.for" and op.induction_variable in long:
            self._widen_operands(op, range(3))
            self._retype(op.induction_variable)
        elif op.name == "scf.yield" and (parent := parent_of(op)) is not None and parent.name == "scf.if":
            self._widen_operands(op, [n for n, result in enumerate(parent.results) if result.type == self._i64])
        elif op.name in ("tile.store", "tile.fill") and root_of(operands[1]).result in self._widths.long_buffers:
            self._widen_operands(op, [0])
        elif op.name == "tile.shuffle" and op.result in long:
            self._widen_operands(op, [0])
            self._retype(op.result)
        elif op.name in ("tile.load", "scf.if"):
            for result in op.results:
                if result in long or (op.name == "tile.load" and op.buffer in self._widths.long_buffers):
                    self._retype(result)
        if op.name in OFFSET_OPERANDS and op.name != "tile.kernel":
            self._widen_places(op)

    def _widened(self, value: ir.Value) -> ir.Value:
        if value.type.width == 64:
            return value
        if value not in self._wide:
            # A sum is extended term by term, so that later passes still find a loop's index among the terms.
            terms = list(map(self._widened, home_of(value).operands)) if self._steps.get(value) == "addi" else []
            with _after_definition(value):
                self._wide[value] = s.value_of(s.add(*terms) if terms else s.resize(s.known(value), 64), self._i64)
        return self._wide[value]

    def _widen_operands(self, op: Op, positions: range | list[int]) -> None:
        for position in positions:
            op.operands[position] = self._widened(op.operands[position])

    def _truncated(self, wide: ir.Value, is_long: bool) -> ir.Value:
        narrow = s.value_of(s.resize(wide, 32))
        self._wide[narrow] = wide
        if is_long:
            self._lossy.add(narrow)
        return narrow

    def _retype(self, value: ir.Value) -> None:
        value.set_type(self._i64)
        with _after_definition(value):
            narrow = self._truncated(value, True)
        value.replace_all_uses_except(narrow, home_of(narrow).operation)

    def _rebuild(self, op: Op, step: str) -> None:
        # The product in a remainder may have been rebuilt by now, so its divisor is read from the quotient.
        operands = list(self._quotients[op].operands if step == "floormod" else op.operands)
        is_long = op.result in self._widths.long
        if not is_long and self._lossy.isdisjoint(operands):
            return
        operands = [self._widened(operand) if is_word(operand) else operand for operand in operands]
        with ir.InsertionPoint(op):
            if step == "floormod":
                quotient = s.create("arith.floordivsi", self._i64, *operands)
                operands[1] = s.create("arith.muli", self._i64, quotient, operands[1])
            op.result.replace_all_uses_with(self._truncated(s.create(op.name, self._i64, *operands), is_long))

    def _widen_places(self, op: Op) -> None:
        """Gives an op on a tensor its long indices or extents whole."""
        # Indices follow their buffer among the operands. Those of a tile stay in 32 bits.
        is_global, is_long = op.name == "tile.tensor", False
        for position, operand in enumerate(op.operands):
            if is_buffer(operand):
                is_global = scope_of(operand) == "global"
                is_long = is_global and any(size.type == self._i64 for size in root_of(operand).sizes)
            elif is_global and operand in self._lossy:
                op.operands[position] = self._wide[operand]
            elif is_long and is_unsigned(operand):
                with ir.InsertionPoint(op):
                    op.operands[position] = s.resize(operand, 64, signed=False)


def _after_definition(value: ir.Value) -> ir.InsertionPoint:
    return at_start(value.owner) if definer(value) is None else after(home_of(value))


def _plan(function: Op) -> tuple[Widths, list[HostExpr]]:
    """The widths of a function's offsets, and the bounds that must fit int32 in a call for them to be right."""
    if WIDE in function.attributes:
        return Widths(function, wide=True), []
    widths = Widths(function, wide=False)
    spans = [widths.span(tensor) for tensor in walk(function, "tile.tensor")]
    if any(span is None or (isinstance(span, int) and span >= _LARGE) for span in spans):
        return Widths(function, wide=True), []
    checks = widths.narrow_values
    varying = [("mul", span, 2**31 // _LARGE) for span in spans if not isinstance(span, int)]
    # Large tensors get the wide variant only if they would make a difference that the other checks miss.
    if varying and (widths.has_unchecked or not Widths(function, wide=True).long <= widths.offsets.values.keys()):
        checks += varying
    return widths, checks


def _may_be_an_index(value: ir.Value) -> bool:
    """Whether it is a term of one, or of what a variable keeps."""
    seen, waiting = {value}, [value]
    while waiting:
        for op in users(term := waiting.pop()):
            is_kept = op.name == "tile.store" and scope_of(op.buffer) == "local"
            if is_kept or any(term in list(getattr(op, name)) for name in OFFSET_OPERANDS.get(op.name, ())):
                return True
            if op.name == "arith.addi" and op.result not in seen:
                seen.add(op.result)
                waiting.append(op.result)
    return False


def _may_wrap_into_bounds(addition: Op, integers: Integers) -> bool:
    """With one small term, a sum that wraps round ends far below zero."""
    total = addition.result
    if UNSIGNED not in addition.attributes or not is_word(total) or not integers.may_have_wrapped(total):
        return False
    is_small = any(integers.bounds(term).within(-_SMALL_TERM, _SMALL_TERM) for term in addition.operands)
    return not is_small and _may_be_an_index(total)


@module_pass("tile-widen-offsets")
def widen_offsets(module: Op, target: Target) -> None:
    """Works out in 64 bits the offsets that may not fit 32."""
    plans = {function: _plan(function) for function in walk(module, "func.func")}
    if any(widths.long for widths, _ in plans.values()):
        # An offset that the program spells out again, as data or in a condition, is the same number there.
        _MERGE_EQUALS.run(module, target)
        plans = {function: _plan(function) for function in plans}
    for function, (widths, _) in plans.items():
        if widths.long:
            _Widener(widths).run(function)
    require_narrow(module, (check for _, checks in plans.values() for check in checks))
    integers = Integers()
    for op in [op for op in walk(module, "arith.addi") if _may_wrap_into_bounds(op, integers)]:
        # Lowering takes the sums of an index for exact, but does not look behind a truncation. LLVM folds this one.
        with ir.InsertionPoint(op), op.location:
            replace(op, [s.value_of(s.resize(s.add(*(s.resize(each, 64) for each in op.operands)), 32))])
    for op in walk(module, "arith.addi", "arith.subi", "arith.muli", "arith.shli"):
        set_attr(op, UNSIGNED, None)
