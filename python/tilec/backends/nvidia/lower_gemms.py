"""Lowers each gemm by the implementation that was selected for it."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, walk
from tilec.target import Target
from tilec.transforms.analysis.gemms import Gemm, choose_implementation
from tilec.transforms.passes import kernel_pass

from .gemm.wgmma import lower_wait


@kernel_pass("tile-nvvm-gemms")
def lower_gemms(kernel: Op, target: Target) -> None:
    """Lowers gemms to mma.sync and wgmma."""
    for op in walk(kernel, "tile.gemm", "tile.gemm_wait"):
        with ir.InsertionPoint(op), op.location:
            if op.name == "tile.gemm_wait":
                lower_wait(op.pending.value, list(op.fragments))
            elif (implementation := choose_implementation(op, target)) is not None:
                implementation.lower(Gemm.of(op))
            else:
                raise PassError(op, "'tile.gemm' has no instruction; run --tile-select-gemms first")
        op.erase()
