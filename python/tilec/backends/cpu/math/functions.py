"""Which math functions are inline arithmetic, and which call the C library."""

from __future__ import annotations

from tilec.ir.structure import Op
from tilec.ir.types import scalar_name
from tilec.transforms.math import elementary

from . import exponentials

LIBRARY = {
    **{f"math.{name}": name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{f"math.{name}": name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc", "atan2")},
    **{f"math.{name}": name for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "math.powf": "pow",
}
# A call would keep a loop scalar, so the functions that networks use are inline. The first are made of the second.
DERIVED = {f"math.{name}": getattr(elementary, name) for name in ("tanh", "erf", "expm1", "log1p")}
PRIMARY = {f"math.{name}": getattr(exponentials, name) for name in ("exp", "exp2", "log", "log2")}


def is_inlined(op: Op) -> bool:
    """Whether an op becomes a polynomial. Narrower floats are widened to float32 first."""
    return op.name in DERIVED | PRIMARY and scalar_name(op.result) != "f64"


def calls_library(op: Op) -> bool:
    return op.name in (*LIBRARY, "tile.math") and not is_inlined(op)
