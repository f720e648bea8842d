"""Points the accesses of an op at another buffer."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import accesses_in
from tilec.ir.attributes import copy_attrs
from tilec.ir.structure import Op, home_of, substitute
from tilec.ir.types import buffer_type


def rebased(value: ir.Value, buffer: ir.Value) -> ir.Value:
    """Builds the same views and slice as `value` has, over `buffer`, which may be of another scope."""
    op = home_of(value)
    if op.name in ("tile.alloc", "tile.tensor"):
        return buffer
    source = rebased(op.source, buffer)
    copy = op.operation.clone()
    copy.operands[0] = source
    copy.result.set_type(buffer_type(value)._replace(scope=buffer_type(buffer).scope).to_ir())
    return copy.result


def without_version(value: ir.Value) -> ir.Value:
    """Builds the same views as `value` has, over the first version of its buffer."""
    op = home_of(value)
    if op.name == "tile.version":
        return op.source
    source = without_version(op.source)
    copy = op.operation.clone()
    copy.operands[0] = source
    return copy.result


def redirect(op: Op, root: Op, buffer: ir.Value) -> None:
    """Makes `op`, and the ops inside it, use `buffer` wherever they use the buffer that `root` made."""
    for access in accesses_in(op):
        if access.root == root:
            with ir.InsertionPoint(access.op):
                substitute(access.op, {access.buffer: rebased(access.buffer, buffer)})


def rebuild_gemm(op: Op, **operands: ir.Value) -> Op:
    """Replaces a gemm, at the insertion point, by one with some other operands."""
    kept = {
        name: getattr(op, name) for name in ("a", "b", "c", "clear", "metadata", "scale_a", "scale_b", "scale_start")
    }
    rebuilt = tile.GemmOp(**kept | operands, loc=op.location)
    copy_attrs(op, rebuilt, [name for name in op.attributes if name != "operandSegmentSizes"])
    op.erase()
    return rebuilt
