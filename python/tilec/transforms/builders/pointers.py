"""Builds LLVM's pointers, the offsets of elements, and the globals that pointers start from."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, tile
from tilec.analysis.evaluation import leaves
from tilec.analysis.integers import Integers
from tilec.ir import scalars as s
from tilec.ir.control import SCRATCH, UNROLL
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, at_start, body_of, definer, enclosing, home_of
from tilec.ir.types import parse_type
from tilec.ir.windows import Window, window_of
from tilec.layout import memory

from .positions import offset_in

SHARED_SYMBOL = "shared_memory"
_ADDRESS_SPACES = {"global": 1, "shared": 3, "mbarrier": 3, "fragment": 0, "local": 0}
_DYNAMIC_INDEX = -(2**31)


def pointer_type(scope: str) -> ir.Type:
    return llvm.PointerType.get(_ADDRESS_SPACES[scope])


def advance(pointer: ir.Value, count: s.Int, element: str = "i8") -> ir.Value:
    if isinstance(count, int) and count == 0:
        return pointer
    index = s.value_of(count, "i64" if isinstance(count, int) and abs(count) >= 2**31 else "i32")
    indices, type_ = ir.DenseI32ArrayAttr.get([_DYNAMIC_INDEX]), ir.TypeAttr.get(parse_type(element))
    return s.create("llvm.getelementptr", pointer.type, pointer, index, rawConstantIndices=indices, elem_type=type_)


def global_pointer(address: ir.Value) -> ir.Value:
    name = "llvm.inttoptr" if isinstance(address.type, ir.IntegerType) else "builtin.unrealized_conversion_cast"
    return s.create(name, pointer_type("global"), address)


def pointer_of_rank(rank: s.Int, ranks: int, pointer_of: Callable[[int], ir.Value]) -> ir.Value:
    """A rank that does not exist gets the first, since its access is masked."""
    if isinstance(rank := s.known(rank), int):
        return pointer_of(rank if 0 <= rank < ranks else 0)
    pointer = pointer_of(0)
    for other in range(1, ranks):
        pointer = llvm.select(s.compare("eq", rank, other), pointer_of(other), pointer)
    return pointer


def address_for_foreign_code(op: Op, buffer: ir.Value, indices: Sequence[ir.Value]) -> ir.Value:
    """The address of an element. In a fragment it is that of the element's slot, among this thread's own registers."""
    window = window_of(buffer)
    if window.scope == "shared" and SCRATCH in window.root.attributes:
        raise PassError(
            op,
            f"this needs the fragment '{window.label}' in registers, but other uses move it to shared memory; "
            "reach its elements in parallel loops only, or make it a local buffer",
        )
    if window.scope == "fragment":
        assert window.layout is not None
        element = np.ravel_multi_index([s.known(index) for index in indices], window.type.shape)
        indices = [s.constant(int(np.argwhere(window.layout.table == element)[0, 1]))]
    return tile.address(pointer_type(window.scope), buffer, list(indices))


def declare(inside: Op, symbol: str, text: str) -> None:
    """Adds a global or a function, given as text, to the module unless it is there already."""
    module = enclosing(inside, "builtin.module")
    if symbol not in ir.SymbolTable(module):
        with at_start(body_of(module)):
            ir.Operation.parse(text).clone()


def _unwrapping(name: str, a: s.Int, b: s.Int) -> s.Int:
    """A sum or product that is said not to overflow, which lets LLVM fold its constant part into the instruction."""
    value = {"arith.addi": s.add, "arith.subi": s.sub, "arith.muli": s.mul}[name](a, b)
    if not isinstance(value, int) and all(isinstance(x, int) or value != x for x in (a, b)):
        value.owner.attributes["overflowFlags"] = ir.Attribute.parse("#arith.overflow<nsw>")
    return value


def _index_in_bounds(index: s.Int, depth: int = 8) -> s.Int:
    """Builds the outer sums of an index again, without overflow: an access that happens is in bounds."""
    index = s.known(index)
    op = None if isinstance(index, int) else definer(index)
    if op is None or op.name != "arith.addi" or not depth:
        return index
    return _unwrapping(op.name, _index_in_bounds(op.lhs, depth - 1), _index_in_bounds(op.rhs, depth - 1))


def _is_unrolled_index(value: ir.Value) -> bool:
    loop = home_of(value)
    return loop.name == "scf.for" and value == loop.induction_variable and UNROLL in loop.attributes


def _split_steps(index: s.Int) -> tuple[s.Int, s.Int]:
    """Builds `index` as two terms, of which the second depends only on the indices of unrolled loops."""
    index = s.known(index)
    if isinstance(index, int) or not any(map(_is_unrolled_index, leaves(index))):
        return index, 0
    if all(map(_is_unrolled_index, leaves(index))):
        return 0, index
    op = home_of(index)
    if op.name == "arith.addi":
        (a, a_steps), (b, b_steps) = map(_split_steps, op.operands)
        return s.add(a, b), s.add(a_steps, b_steps)
    if op.name == "arith.muli" and isinstance(factor := s.known(op.rhs), int):
        rest, steps = _split_steps(op.lhs)
        return s.mul(rest, factor), s.mul(steps, factor)
    return index, 0


def without_steps(window: Window, indices: Sequence[s.Int], integers: Integers) -> tuple[list[s.Int], list[s.Int]]:
    """Splits a tensor's indices into what all trips of the unrolled loops round them share, and each trip's step.

    A step lies within the tensor, as the whole index does. So their difference does not wrap round.
    """
    parts = []
    for index, size in zip(indices, window.root.sizes):
        rest, steps = _split_steps(index)
        parts.append((rest, steps) if integers.bounds(steps).within(0, integers.bounds(size).high) else (index, 0))
    return [rest for rest, _ in parts], [steps for _, steps in parts]


def element_offset(window: Window, indices: Sequence[s.Int], integers: Integers, swizzled: bool = True) -> s.Int:
    """How many elements from the start of its buffer an element lies. A fragment's one index is a slot."""
    if window.scope == "fragment":
        return indices[0]
    if window.scope != "global":
        indices = [s.resize(s.known(index), 32) for index in indices]
        return offset_in(window.layout or memory.linear(window.type.shape), indices, swizzled)
    sizes, strides = (list(map(s.known, values)) for values in (window.root.sizes, window.root.strides))
    spans = [(integers.bounds(size).high, integers.bounds(stride)) for size, stride in zip(sizes, strides)]
    small = sum(size * max(stride.high, -stride.low) for size, stride in spans) < 2**31
    offset: s.Int = 0
    for index, stride in zip(indices, strides):
        index = s.resize(_index_in_bounds(index), 32 if small else 64)
        stride = stride if small else s.resize(stride, 64)
        offset = _unwrapping("arith.addi", offset, _unwrapping("arith.muli", index, stride))
    return offset
