"""Lowers the `math` dialect to libdevice calls, or to approximate instructions where the program allows them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.intrinsics import intrinsic
from tilec.ir.structure import Op, definer, replace, walk
from tilec.ir.types import is_float, parse_type, scalar_name
from tilec.target import Target
from tilec.transforms.builders.pointers import declare
from tilec.transforms.math.by_lanes import by_lanes, widened
from tilec.transforms.passes import is_enabled, kernel_pass

_LIBRARY = {
    **{f"math.{name}": name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "rsqrt", "cbrt")},
    **{f"math.{name}": name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc", "atan2")},
    **{f"math.{name}": name for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "math.powf": "pow",
    "arith.remf": "fmod",
}
_FIRST_WITH_TANH = 75
_ROUNDINGS = {"rn": "rn", "rz": "rz", "ru": "rp", "rd": "rm"}


def _instruction(name: str) -> Callable[..., ir.Value]:
    return lambda *operands: intrinsic(f"llvm.nvvm.{name}", operands[0].type, *operands)


def _scaled(value: ir.Value, factor: float) -> ir.Value:
    return arith.mulf(value, s.constant(factor, value.type))


_exp2, _log2, _divide = (
    _instruction("ex2.approx.ftz.f32"),
    _instruction("lg2.approx.ftz.f"),
    _instruction("div.approx.ftz.f"),
)
_sin, _cos = _instruction("sin.approx.ftz.f"), _instruction("cos.approx.ftz.f")


def _quotient(x: ir.Value, y: ir.Value) -> ir.Value:
    """ptxas would still multiply the reciprocal by 1, to flush it."""
    is_one = (op := definer(x)) is not None and op.name == "arith.constant" and op.value.value == 1
    return _instruction("rcp.approx.ftz.f")(y) if is_one else _divide(x, y)


def _with_sign(x: ir.Value, sign: ir.Value) -> ir.Value:
    """LLVM would move a narrowing of the result ahead of it, and then select between two halves for each element."""
    return llvm.InlineAsmOp(x.type, [sign, x], "copysign.f32 $0, $1, $2;", "=f,f,f").result


_APPROXIMATE: dict[str, Callable[..., ir.Value]] = {
    "math.exp2": _exp2,
    "math.exp": lambda x: _exp2(_scaled(x, math.log2(math.e))),
    "math.log2": _log2,
    "math.log": lambda x: _scaled(_log2(x), math.log(2)),
    "math.log10": lambda x: _scaled(_log2(x), math.log10(2)),
    "math.sin": _sin,
    "math.cos": _cos,
    "math.tan": lambda x: _divide(_sin(x), _cos(x)),
    "math.tanh": lambda x: llvm.InlineAsmOp(x.type, [x], "tanh.approx.f32 $0, $1;", "=f,f").result,
    "math.sqrt": _instruction("sqrt.approx.ftz.f"),
    "math.rsqrt": _instruction("rsqrt.approx.ftz.f"),
    "math.powf": lambda x, y: _exp2(arith.mulf(y, _log2(x))),
    "arith.divf": _quotient,
}


def library_call(op: Op, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    """Calls a function of libdevice from where `op` is."""
    declare(op, name, f"llvm.func @{name}({', '.join(str(operand.type) for operand in operands)}) -> {result}")
    return llvm.CallOp(result, list(operands), [], [], callee=name).result


@kernel_pass("tile-nvvm-math")
def lower_math(kernel: Op, target: Target) -> None:
    """Lowers math functions to libdevice or to approximate instructions."""
    fast, fusable = get_attr(kernel, "fast_math"), ir.Attribute.parse("#arith.fastmath<contract>")
    if is_enabled(kernel, "fused_multiply_add"):
        for op in walk(kernel, "arith.addf", "arith.subf", "arith.mulf"):
            op.attributes["fastmath"] = fusable
    for op in walk(kernel, *_LIBRARY, *_APPROXIMATE):
        element = scalar_name(op.result)
        asked = "afn" in str(op.attributes["fastmath"]) or (fast and op.name != "math.powf")
        approximate = bool(asked) and element != "f64" and op.name in _APPROXIMATE
        approximate &= op.name != "math.tanh" or target.capability >= _FIRST_WITH_TANH
        if is_float(element) and (approximate or op.name in _LIBRARY):
            with ir.InsertionPoint(op), op.location:
                exact = functools.partial(_from_library, op, _LIBRARY.get(op.name, ""))
                replace(op, [widened(op, _APPROXIMATE[op.name] if approximate else exact)])
    for op in (each for each in walk(kernel, "math.copysign") if scalar_name(each.result) == "f32"):
        with ir.InsertionPoint(op), op.location:
            replace(op, [by_lanes(list(op.operands), _with_sign)])
    for op in walk(kernel, "tile.math"):
        with ir.InsertionPoint(op), op.location:
            replace(op, [_named_function(op)])


def _from_library(op: Op, name: str, *operands: ir.Value) -> ir.Value:
    return library_call(op, f"__nv_{name}{'f' * (operands[0].type.width == 32)}", operands[0].type, *operands)


def _rounded(function: str, rounding: str, *operands: ir.Value) -> ir.Value:
    if function == "narrow":
        # NVVM converts to float16 only to nearest and towards zero.
        text = f"cvt.{rounding}.f16.f32 $0, $1;"
        return llvm.InlineAsmOp(parse_type("f16"), list(operands), text, "=h,f").result
    if function == "sub":
        return _rounded("add", rounding, operands[0], arith.negf(operands[1]))
    return _instruction(f"{function}.{rounding}.{'f' if operands[0].type.width == 32 else 'd'}")(*operands)


def _named_function(op: Op) -> ir.Value:
    function, rounding = op.function.value, get_attr(op, "rounding")
    if rounding is None:
        return widened(op, functools.partial(_from_library, op, function))
    return by_lanes(list(op.operands), functools.partial(_rounded, function, _ROUNDINGS[rounding]))
