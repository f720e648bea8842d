"""Calls the intrinsics of AMDGPU that the ROCDL dialect has no op for."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm


def intrinsic(name: str, result: ir.Type | None, *operands: ir.Value) -> ir.Value:
    op = llvm.CallIntrinsicOp(result, name, list(operands), [], ir.DenseI32ArrayAttr.get([]))
    return None if result is None else op.result
