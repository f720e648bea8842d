"""Turns calls of C++ into calls of the functions that `tile-nvvm-compile-calls` has made."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.analysis.integers import Integers
from tilec.analysis.lanes import aligned_dim
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, strings_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.foreign import CALL_OPS, Place, arguments_of
from tilec.ir.structure import Op, replace, walk
from tilec.ir.windows import window_of
from tilec.plan import ALIGNMENT
from tilec.target import Target
from tilec.transforms.builders.pointers import address_for_foreign_code, declare, pointer_type
from tilec.transforms.passes import kernel_pass


def _generic(op: Op, argument: ir.Value | Place) -> ir.Value:
    """C++ knows no address spaces. LLVM finds them again once it has inlined the function."""
    if not isinstance(argument, Place):
        return argument
    address = address_for_foreign_code(op, *argument)
    if address.type == pointer_type("local"):
        return address
    generic = llvm.addrspacecast(pointer_type("local"), address)
    # LLVM sees no alignment through the cast, and would store the bytes of a `memcpy` one by one.
    if (alignment := _alignment(*argument)) > 1:
        tags, sizes = strings_attr(["align"]), ir.DenseI32ArrayAttr.get([2])
        llvm.AssumeOp(s.constant(1, "i1"), [generic, s.constant(alignment)], sizes, op_bundle_tags=tags)
    return generic


def _alignment(buffer: ir.Value, indices: Sequence[ir.Value]) -> int:
    """The bytes of which an element's address is known to be a multiple."""
    window, integers = window_of(buffer), Integers()
    if window.scope not in ("global", "shared"):
        return 1
    dim, elements = aligned_dim(window, indices, ALIGNMENT, integers)
    elements = 1 if dim is None else math.gcd(elements, integers.bounds(indices[dim]).divisor)
    return math.gcd(max(elements * window.type.bits // 8, 1), ALIGNMENT)


def _lower(op: Op) -> list[ir.Value]:
    if (symbol := get_attr(op, "symbol")) is None:
        raise PassError(op, f"'{op.name}' has no symbol; run --tile-nvvm-compile-calls first")
    given, operands = (_generic(op, each) for each in arguments_of(op)), []
    for entry in get_attr(op, "signature")[1:]:
        operands.append(next(given))
        if entry.endswith("&") and entry != "mbarrier&":
            operands.append(s.create("llvm.mlir.zero", pointer_type("local")) if entry.endswith("&&") else next(given))
    result = op.results[0].type if len(op.results) else None
    parameters = ", ".join(str(operand.type) for operand in operands)
    declare(
        op, symbol, f"llvm.func @{symbol}({parameters}){f' -> {result}' if result else ''} attributes {{convergent}}"
    )
    return list(llvm.CallOp(result, operands, [], [], callee=symbol).results)


@kernel_pass("tile-nvvm-calls")
def lower_calls(kernel: Op, target: Target) -> None:
    """Lowers calls of C++ functions."""
    for op in walk(kernel, *CALL_OPS):
        with ir.InsertionPoint(op), op.location:
            replace(op, _lower(op))
