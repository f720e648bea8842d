"""Matrix multiplication."""

from __future__ import annotations

import enum
from typing import Any

from tilec._mlir.dialects import tile
from tilec.ir.attributes import enum_attr, set_attr

from .arithmetic import as_constant, truth
from .buffers import Region, as_region
from .emission import emit
from .expr import Const, Scalar
from .options import Annotations, merged
from .positions import error
from .trace import collective, in_kernel
from .windows import Window


class GemmWarpPolicy(enum.IntEnum):
    """How warps share an accumulator: in blocks that are nearly square, in bands of rows, or in bands of columns."""

    Square = 0
    FullRow = 1
    FullCol = 2


def _matrix(operand: Any, role: str, spaces: tuple[str, ...], what: str) -> tuple[Region, Window]:
    region = as_region(operand, f"{role} of {what}")
    if region.buffer.space not in spaces:
        raise error(f"{role} of {what} must be a {' or '.join(spaces)} buffer, but {region} is {region.buffer.space}")
    window = Window.of(region, what)
    if region.is_point or len(window.shape) < 2 or any(extent != 1 for extent in window.shape[:-2]):
        raise error(f"{role} of {what} must be a matrix in the last two axes of its buffer, not {region}")
    return region, window


def _build_gemm(what: str, operands: tuple[Any, Any, Any], policy: Any, clear: Scalar, **attributes: Any) -> Region:
    trace = collective(what)
    a, left = _matrix(operands[0], "A", ("shared", "fragment"), what)
    b, right = _matrix(operands[1], "B", ("shared", "fragment"), what)
    c, result = _matrix(operands[2], "C", ("fragment",), what)
    m, k = left.shape[:-3:-1] if attributes["transpose_a"] else left.shape[-2:]
    depth, n = right.shape[:-3:-1] if attributes["transpose_b"] else right.shape[-2:]
    if k != depth or (m, n) != result.shape[-2:]:
        first, second = (f"{x}{' transposed' * attributes[f'transpose_{name}']}" for name, x in (("a", a), ("b", b)))
        raise error(f"{what} cannot multiply {first} by {second} into {c}")
    if a.dtype.element != b.dtype.element:
        raise error(f"{what} needs operands of one dtype, but {a} is {a.dtype} and {b} is {b.dtype}")
    if a.dtype.is_float != c.dtype.is_float:
        raise error(f"{what} cannot accumulate products of {a.dtype} in {c}, which is {c.dtype}")
    if policy not in list(GemmWarpPolicy):
        raise error(f"`policy` must be a T.GemmWarpPolicy, not {policy!r}")
    condition = truth(clear)
    with trace.building():
        handles = left.handle(), right.handle(), result.handle()
        op = tile.GemmOp(*handles, clear=None if isinstance(condition, Const) and not condition else emit(condition))
    if policy != GemmWarpPolicy.Square:
        set_attr(op, "policy", enum_attr("policy", "full_row" if policy == GemmWarpPolicy.FullRow else "full_col"))
    for name, value in attributes.items():
        set_attr(op, name, value)
    c.buffer.root.writes += 1
    return c


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Scalar = False,
    k_pack: int = 1,
    mbar: None = None,
    annotations: Annotations = None,
    *,
    allow_tf32: bool = True,
) -> None:
    """Adds the product of A and B to C or, where `clear_accum` holds, replaces C with it."""
    in_kernel("T.gemm")
    exact = not merged("T.gemm", annotations, allow_tf32=allow_tf32)["allow_tf32"]
    if mbar is not None:
        raise error("`mbar` is for accumulators in tensor memory, which are not supported")
    if as_constant(k_pack, "`k_pack`") not in (1, 2):
        raise error(f"`k_pack` must be 1 or 2, not {k_pack}")
    flags = {"transpose_a": bool(transpose_A), "transpose_b": bool(transpose_B), "exact": exact}
    _build_gemm("T.gemm", (A, B, C), policy, clear_accum, **flags)


def wgmma_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Scalar = False,
    annotations: Annotations = None,
) -> None:
    """Starts a gemm. Its operands may not be touched before the `T.wait_wgmma` that covers it."""
    _, launch = in_kernel("T.wgmma_gemm")
    merged("T.wgmma_gemm", annotations)
    flags = {"transpose_a": bool(transpose_A), "transpose_b": bool(transpose_B), "asynchronous": True}
    accumulator = _build_gemm("T.wgmma_gemm", (A, B, C), policy, clear_accum, **flags)
    launch.in_flight.setdefault("tile.gemm_wait", []).append(accumulator.buffer.root)
