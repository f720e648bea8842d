"""Lowers math functions to inline arithmetic, or else to the C library. Approximate ones get the exact function."""

from __future__ import annotations

from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm
from tilec.backends.cpu.functions import UNFUSED
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, at_start, body_of, enclosing, replace, walk
from tilec.ir.types import lanes_of, parse_type, scalar_name
from tilec.target import Target
from tilec.transforms.builders.pointers import declare
from tilec.transforms.math.by_lanes import by_lanes, from_lanes, lanes
from tilec.transforms.math.reals import Real
from tilec.transforms.passes import module_pass

from .functions import DERIVED, LIBRARY, PRIMARY

# The numbers of `llvm.set.rounding`.
_ROUNDINGS = {"rz": 0, "rn": 1, "ru": 2, "rd": 3}
_BASIC: dict[str, Callable[..., ir.Value]] = {
    "add": arith.addf,
    "sub": arith.subf,
    "mul": arith.mulf,
    "div": arith.divf,
    "fma": lambda a, b, c: s.create("math.fma", a.type, a, b, c),
    "rcp": lambda x: arith.divf(s.constant(1, x.type), x),
    "sqrt": lambda x: s.create("math.sqrt", x.type, x),
    "narrow": lambda x: arith.truncf(parse_type("f16", lanes_of(x)), x),
}


def _from_library(op: Op, name: str) -> ir.Value:
    element = scalar_name(op.result)
    symbol = name + "f" * (element == "f32")
    declare(op, symbol, f"llvm.func @{symbol}({', '.join(map(scalar_name, op.operands))}) -> {element}")
    return by_lanes(op.operands, lambda *x: llvm.CallOp(parse_type(element), list(x), [], [], callee=symbol).result)


def _inline(module: Op, functions: dict[str, Callable[[Real], Real]]) -> None:
    for op in walk(module, *functions):
        if scalar_name(op.result) == "f32":
            with ir.InsertionPoint(op), op.location:
                replace(op, [from_lanes([functions[op.name](Real(x)).value for x in lanes(op.operands[0])])])


def _pinned(op: Op, value: ir.Value) -> ir.Value:
    """`value` through volatile memory, which keeps LLVM from moving what makes or uses it past a change of mode."""
    with at_start(body_of(enclosing(op, "llvm.func"))):
        slot = llvm.alloca(llvm.PointerType.get(), s.constant(1), value.type)
    llvm.store(value, slot, volatile_=True)
    return llvm.load(value.type, slot, volatile_=True)


def _rounded(op: Op, function: Callable[..., ir.Value], rounding: str) -> ir.Value:
    if rounding == "rn":
        return function(*op.operands)
    llvm.call_intrinsic(None, "llvm.set.rounding", [s.constant(_ROUNDINGS[rounding])], [], [])
    result = _pinned(op, function(*(_pinned(op, operand) for operand in op.operands)))
    llvm.call_intrinsic(None, "llvm.set.rounding", [s.constant(_ROUNDINGS["rn"])], [], [])
    return result


def _lower(op: Op) -> ir.Value:
    if op.name == "tile.math":
        function, rounding = op.function.value, get_attr(op, "rounding")
        return _from_library(op, function) if rounding is None else _rounded(op, _BASIC[function], rounding)
    return _from_library(op, LIBRARY[op.name])


@module_pass("tile-cpu-math")
def lower_math(module: Op, target: Target) -> None:
    """Lowers math functions to inline arithmetic or to the C library."""
    fusable = ir.Attribute.parse("#arith.fastmath<contract>")
    for op in walk(module, "arith.addf", "arith.subf", "arith.mulf"):
        if (function := enclosing(op, "llvm.func")) is None or UNFUSED not in function.attributes:
            op.attributes["fastmath"] = fusable
    _inline(module, DERIVED)
    _inline(module, PRIMARY)
    for op in walk(module, *LIBRARY, "tile.math"):
        with ir.InsertionPoint(op), op.location:
            replace(op, [_lower(op)])
