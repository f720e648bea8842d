"""Which signed arithmetic works out offsets, and so must be exact where other arithmetic wraps round.

An offset is an index, an extent, a stride, a grid, a loop's bound, or a step on the way to one. So is what a program
divides, converts or compares of these. Unsigned arithmetic and hashes are not.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable

from tilec._mlir import ir
from tilec.analysis.integers import Integers, argument_attr, floor_remainder
from tilec.ir.attributes import get_attr
from tilec.ir.scalars import COMPARISONS, known
from tilec.ir.structure import Op, blocks_of, definer, home_of, users, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of

# Marks a sum, product or shift of uint32, whose op is also int32's.
UNSIGNED = "tile.unsigned"
SUMS_AND_PRODUCTS = ("addi", "subi", "muli", "shli")
# Their results show whether an operand has wrapped round.
_NOT_MODULAR = ("floordivsi", "floormod", "divsi", "remsi", "shrsi", "minsi", "maxsi")
_SIGNED = (*SUMS_AND_PRODUCTS, *_NOT_MODULAR, "andi", "ori", "xori", "select", "extsi", "trunci")
_PLACES = ("tile.block_id", "tile.thread_id", "tile.cluster_rank", "tile.parallel", "scf.for", "func.func")
# The operands of each op that are offsets.
OFFSET_OPERANDS = {
    **dict.fromkeys(("tile.load", "tile.store", "tile.atomic", "tile.address", "tile.remote_store"), ("indices",)),
    **dict.fromkeys(("tile.asm", "tile.call"), ("indices",)),
    "tile.async_move": ("source_indices", "destination_indices"),
    "tile.slice": ("origin", "limits"),
    "tile.tensor": ("sizes", "strides"),
    "tile.kernel": ("grid",),
}
# An odd factor above this is a hash's, unless it is an extent or a stride.
_LARGEST_ODD_FACTOR = 1 << 16


def is_word(value: ir.Value) -> bool:
    """Whether `value` is a scalar integer of 32 or 64 bits."""
    return isinstance(type_ := value.type, ir.IntegerType) and type_.width >= 32


@functools.cache
def _short_name(name: str) -> str:
    return name.removeprefix("arith.") if name.startswith("arith.") else ""


def signed_step(value: ir.Value) -> tuple[str, list[ir.Value]]:
    """The name and the integer operands of the signed arithmetic that gives `value`, or no name."""
    op = definer(value)
    name = "" if op is None else _short_name(op.name)
    if op is None or name not in _SIGNED or UNSIGNED in op.attributes:
        return "", []
    if pair := floor_remainder(op):
        return "floormod", list(pair)
    operands = list(op.operands)[name == "select" :]
    return (name, operands) if is_word(operands[0]) else ("", [])


def choices_of(value: ir.Value) -> list[ir.Value]:
    """What the branches of an `scf.if` give for its result."""
    return [block.operations[-1].operands[value.result_number] for block in blocks_of(home_of(value))]


def is_size(value: ir.Value) -> bool:
    return definer(value) is None and bool(argument_attr(value, "tile.size"))


def is_unsigned(value: ir.Value) -> bool:
    """Whether the op that gives `value` shows it to be a uint32."""
    op = home_of(value)
    if op.name == "tile.load":
        return buffer_type(op.buffer).element == "ui32"
    return UNSIGNED in op.attributes or op.name in ("arith.divui", "arith.remui", "arith.minui", "arith.maxui")


def _is_power_of_two(number: ir.Value | int) -> bool:
    return isinstance(number, int) and number > 0 and number.bit_count() == 1


class Offsets:
    """`values` holds the offsets of a function.

    `x % 2**n` and `x & mask` are how a hash ends. Only where tensors are `large` is such an `x` taken for an offset,
    and then so is any arithmetic on block, thread and loop indices, unless it has the marks of a hash. Only then,
    too, are offsets followed through copies and shuffles.
    """

    def __init__(self, function: Op, large: bool) -> None:
        self.values: dict[ir.Value, None] = {}
        # For each buffer that holds offsets, the values that are stored in it.
        self.stored: dict[ir.Value, list[ir.Value]] = {}
        self._large, self._integers = large, Integers()
        self._steps: dict[ir.Value, tuple[str, list[ir.Value]]] = {}
        self._is_hash = functools.cache(self._find_hash)
        self._is_place = functools.cache(self._find_place)
        self._is_of_sizes = functools.cache(self._find_sizes)
        self._follows_offset = functools.cache(self._find_offset)
        self._formulas: dict[Hashable, int] = {}
        self._formula = functools.cache(self._find_formula)
        tensors = walk(function, "tile.tensor")
        self._extents = {number for op in tensors for value in op.operands if isinstance(number := known(value), int)}
        for op in walk(function, *OFFSET_OPERANDS):
            self._add(value for name in OFFSET_OPERANDS[op.name] for value in getattr(op, name))
        self._add(op.address for op in tensors if is_word(op.address))
        # The offsets that lead to an element, and not only to a loop's bound or a comparison.
        self.indices = set(self.values)
        # An index of a large tensor is traced in 64 bits, so no equal op in 32 merges with it.
        self._index_formulas = {self._formula(value) for value in self.indices} if large else set()
        self._add(value for op in walk(function, "scf.for") for value in list(op.operands)[:3])
        names = ("cmpi", "sitofp", "extsi", *(name for name in _NOT_MODULAR if name != "floormod"))
        for op in walk(function, *(f"arith.{name}" for name in names)):
            self._add_reader(op)

    def step(self, value: ir.Value) -> tuple[str, list[ir.Value]]:
        if value not in self._steps:
            self._steps[value] = signed_step(value)
        return self._steps[value]

    def is_opaque(self, value: ir.Value) -> bool:
        """Whether the operands of an offset keep wrapping round."""
        name, operands = self.step(value)
        if self._mixes(value):
            return True
        masks = name == "andi" and any(isinstance(number := known(each), int) and number >= 0 for each in operands)
        ends_hash = masks or (name == "floormod" and _is_power_of_two(known(operands[1])))
        return ends_hash and not (self._large and not self._is_hash(value))

    def _mixes(self, value: ir.Value) -> bool:
        """Whether `value` is the XOR of two numbers that may be large. A swizzle's has a small one."""
        name, operands = self.step(value)
        limit = _LARGEST_ODD_FACTOR
        return name == "xori" and not any(self._integers.bounds(each).within(-limit, limit) for each in operands)

    def _add(self, values: Iterable[ir.Value]) -> None:
        waiting = list(values)
        while waiting:
            if (value := waiting.pop()) not in self.values:
                self.values[value] = None
                waiting += self._sources(value)

    def _sources(self, value: ir.Value) -> list[ir.Value]:
        name, operands = self.step(value)
        if name:
            return [] if self.is_opaque(value) else operands
        op = home_of(value)
        if op.name == "scf.if":
            return choices_of(value)
        if op.name == "tile.shuffle" and self._large:
            return [op.value]
        return self._add_buffer(op.buffer) if op.name == "tile.load" and op.buffer not in self.stored else []

    def _add_buffer(self, buffer: ir.Value) -> list[ir.Value]:
        """The values that are stored in a buffer, or in those that are copied to it."""
        feeders = self._feeders(buffer)
        values = [op.value for each in feeders for op in uses_of(each) if op.name in ("tile.store", "tile.fill")]
        if values:
            self.stored[buffer] = values
            for each in feeders:
                if each not in self.stored:
                    self._add_buffer(each)
        return values

    def _feeders(self, buffer: ir.Value) -> list[ir.Value]:
        found = [buffer] if self._can_widen(buffer) else []
        for each in found:
            for op in uses_of(each):
                if op.name == "tile.copy" and root_of(op.destination) == definer(each):
                    source = root_of(op.source).result
                    found += [source] if source not in found and self._can_widen(source) else []
        return found

    def _can_widen(self, buffer: ir.Value) -> bool:
        """Whether `buffer` is an allocation of int32 whose users all work as well on int64."""
        op = definer(buffer)
        if op is None or op.name != "tile.alloc" or buffer_type(buffer).element != "i32":
            return False
        takers = ("tile.load", "tile.store", "tile.fill", *(("tile.slice", "tile.copy") if self._large else ()))
        # A copy that demands an instruction cannot convert.
        return all(user.name in takers and "prefer_instruction" not in user.attributes for user in uses_of(buffer))

    def _add_reader(self, op: Op) -> None:
        is_comparison = op.name == "arith.cmpi"
        if not is_word(op.operands[0]) or (is_comparison and COMPARISONS[get_attr(op, "predicate")][0] == "u"):
            return
        operands = list(op.operands)
        follows = any(map(self._follows_offset, operands))
        exact = [
            each for each in operands if (follows or (self._large and self._is_place(each))) and not self._is_hash(each)
        ]
        if is_comparison or op.name == "arith.sitofp":
            self._add(exact)
        elif exact == operands:
            # A quotient stands for the remainder that is made of it, too.
            products = (user for user in users(op.result) if user.name == "arith.muli")
            remainders = [last.result for each in products for last in users(each.result) if floor_remainder(last)]
            self._add([op.result, *remainders])

    def _find_hash(self, value: ir.Value) -> bool:
        name, operands = self.step(value)
        numbers = [number for operand in operands if isinstance(number := known(operand), int)]
        if name == "muli" and any(n % 2 and abs(n) > _LARGEST_ODD_FACTOR and n not in self._extents for n in numbers):
            return True
        return self._mixes(value) or any(map(self._is_hash, operands))

    def _find_place(self, value: ir.Value) -> bool:
        """Whether `value` is made of constants, arguments and the indices of blocks, threads and loops."""
        name, operands = self.step(value)
        if name:
            return all(map(self._is_place, operands)) and not self._is_hash(value)
        return isinstance(known(value), int) or home_of(value).name in _PLACES

    def _find_sizes(self, value: ir.Value) -> bool:
        """Whether `value` is made of sizes, and perhaps constants."""
        varying = [operand for operand in self.step(value)[1] if not isinstance(known(operand), int)]
        return all(map(self._is_of_sizes, varying)) if varying else is_size(value)

    def _find_formula(self, value: ir.Value) -> int:
        """A number that is equal for values that the program spells alike, in whichever width."""
        (name, operands), op = self.step(value), home_of(value)
        if name == "extsi":
            return self._formula(operands[0])
        key: Hashable = number if isinstance(number := known(value), int) else (value,)
        if name:
            key = name, *map(self._formula, operands)
        elif op.name == "tile.load":
            key = "load", op.buffer, *map(self._formula, op.indices)
        return self._formulas.setdefault(key, len(self._formulas))

    def _find_offset(self, value: ir.Value) -> bool:
        """Whether `value` is an offset that was worked out, or lies a few terms from one."""
        name, operands = self.step(value)
        if self._is_of_sizes(value):
            return True
        op = home_of(value)
        if op.name == "tile.load":
            return op.buffer in self.stored
        if value in self.values:
            return bool(name) or op.name in ("scf.if", "tile.shuffle")
        if name and name != "extsi" and self._index_formulas and self._formula(value) in self._index_formulas:
            return True
        if name == "muli":
            return any(map(self._is_of_sizes, operands)) and not self._is_hash(value)
        return name not in ("shli", "xori") and any(map(self._follows_offset, operands))


def uses_of(buffer: ir.Value) -> list[Op]:
    """The ops that take a buffer, or a slice of it."""
    return [op for user in users(buffer) for op in (user, *(uses_of(user.result) if user.name == "tile.slice" else ()))]
