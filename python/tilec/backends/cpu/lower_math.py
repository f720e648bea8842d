"""Lowers math functions to inline arithmetic, or else to the C library. Approximate ones get the exact function."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, vector
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, at_start, body_of, enclosing, replace, walk
from tilec.ir.types import lanes_of, parse_type, scalar_name
from tilec.target import Target
from tilec.transforms.lower_memory import declare
from tilec.transforms.passes import module_pass

from . import exponentials

_LIBRARY = {
    **{f"math.{name}": name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{f"math.{name}": name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc", "atan2")},
    **{f"math.{name}": name for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "math.powf": "pow",
}
_INLINE = {"math.exp": exponentials.exp, "math.exp2": exponentials.exp2}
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
    """Calls the function on each lane."""
    element, lanes = scalar_name(op.result), lanes_of(op.result)
    symbol = name + "f" * (element == "f32")
    declare(op, symbol, f"llvm.func @{symbol}({', '.join(map(scalar_name, op.operands))}) -> {element}")
    call = functools.partial(llvm.CallOp, parse_type(element), op_bundle_operands=[], op_bundle_sizes=[], callee=symbol)
    if lanes == 1:
        return call(list(op.operands)).result
    results = [call([vector.extract(each, [], [lane]) for each in op.operands]).result for lane in range(lanes)]
    return vector.from_elements(op.result.type, results)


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
    if op.name in _INLINE and scalar_name(op.result) == "f32":
        return _INLINE[op.name](op.operands[0])
    return _from_library(op, _LIBRARY[op.name])


@module_pass("tile-cpu-math")
def lower_math(module: Op, target: Target) -> None:
    """Lowers math functions to inline arithmetic or to the C library."""
    fusable = ir.Attribute.parse("#arith.fastmath<contract>")
    for op in walk(module, "arith.addf", "arith.subf", "arith.mulf"):
        op.attributes["fastmath"] = fusable
    for op in walk(module, *_LIBRARY, "tile.math"):
        with ir.InsertionPoint(op), op.location:
            replace(op, [_lower(op)])
