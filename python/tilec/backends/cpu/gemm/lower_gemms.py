"""Replaces each gemm by the loops of its implementation."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.gemms import Gemm, choose_implementation
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, walk
from tilec.target import Target
from tilec.transforms.passes import kernel_pass


@kernel_pass("tile-cpu-gemms")
def lower_gemms(kernel: Op, target: Target) -> None:
    """Lowers each gemm to loops over blocks of vector registers."""
    for op in walk(kernel, "tile.gemm"):
        if (implementation := choose_implementation(op, target)) is None:
            raise PassError(op, "'tile.gemm' has no instruction; run --tile-select-gemms first")
        with ir.InsertionPoint(op), op.location:
            implementation.lower(Gemm.of(op))
        op.erase()
