"""Calls intrinsics that no dialect has an op for. Apart from `scalars`, so that tracing loads no LLVM dialect."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm


def intrinsic(name: str, result: ir.Type | None, *operands: ir.Value) -> ir.Value:
    op = llvm.CallIntrinsicOp(result, name, list(operands), [], ir.DenseI32ArrayAttr.get([]))
    return None if result is None else op.result
