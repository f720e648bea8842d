"""Lowers the cancelling of clusters that have not started to `clusterlaunchcontrol`."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm, vector
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, replace, walk
from tilec.ir.types import parse_type
from tilec.ir.windows import window_of
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

from . import ptx
from .ptx import fence_proxy


def _query(op: Op) -> ir.Value:
    axis, kinds = get_attr(op, "axis"), nvvm.ClusterLaunchControlQueryType
    answer = llvm.bitcast(parse_type("i128"), vector.from_elements(parse_type("i32", 4), list(op.words)))
    kind = kinds.IS_CANCELED if axis is None else kinds[f"GET_FIRST_CTA_ID_{'XYZ'[axis]}"]
    value = nvvm.clusterlaunchcontrol_query_cancel(parse_type("i1" if axis is None else "i32"), kind, answer)
    return s.resize(value, 32, signed=False)


@kernel_pass("tile-nvvm-cancels")
def lower_cancels(kernel: Op, target: Target) -> None:
    """Lowers the cancelling of clusters that have not started."""
    for op in walk(kernel, "tile.cancel_cluster", "tile.cancelled_cluster"):
        if not target.cancels_blocks:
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
