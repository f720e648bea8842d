"""Lowers the cancelling of clusters that have not started to `clusterlaunchcontrol`."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, replace, walk
from tilec.ir.types import parse_type
from tilec.ir.windows import window_of
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

from . import ptx
from .lower_mbarriers import fence_proxy


def _query(op: Op) -> ir.Value:
    # MLIR's op takes a 128-bit integer, which LLVM builds anew for each query. Inline PTX keeps that inside a scope.
    axis, start = get_attr(op, "axis"), "{ .reg .b128 answer; .reg .pred p; mov.b128 answer, {$1, $2};"
    if axis is None:
        text = "is_canceled.pred.b128 p, answer; selp.b32 $0, 1, 0, p;"
    else:
        text = f"get_first_ctaid::{'xyz'[axis]}.b32.b128 $0, answer;"
    words = [s.resize(word, 64, signed=False) for word in op.words]
    halves = [s.value_of(s.bit_or(low, s.shift_left(high, 32))) for low, high in (words[:2], words[2:])]
    return ptx.inline(f"{start} clusterlaunchcontrol.query_cancel.{text} }}", "=r,l,l", halves, parse_type("i32"))


@kernel_pass("tile-nvvm-cancels")
def lower_cancels(kernel: Op, target: Target) -> None:
    """Lowers the cancelling of clusters that have not started."""
    for op in walk(kernel, "tile.cancel_cluster", "tile.cancelled_cluster"):
        if target.capability < 100:
            raise PassError(
                op, f"{target.name} cannot cancel clusters; use T.Persistent, or take tiles with T.atomic_add"
            )
        with ir.InsertionPoint(op), op.location:
            if op.name == "tile.cancelled_cluster":
                replace(op, [_query(op)])
                continue
            answer = window_of(op.answer)
            # Threads have read the previous answer from the same bytes.
            fence_proxy()
            addresses = ptx.address(answer.buffer, answer.origin), ptx.address(op.barriers, [op.index])
            nvvm.clusterlaunchcontrol_try_cancel(*addresses, multicast=get_attr(op, "multicast"))
            op.erase()
