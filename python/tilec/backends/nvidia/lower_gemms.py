"""Lowers each gemm by the implementation that was selected for it."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, statements, walk
from tilec.target import Target
from tilec.transforms.analysis.gemms import Gemm, choose_implementation
from tilec.transforms.passes import is_enabled, kernel_pass

from .gemm.wgmma import lower_wait


def _follows_other_work(wait: Op) -> bool:
    """Whether the wait was sunk below a loop, which is to run while the gemm does."""
    beside = statements(wait.operation.block)
    for op in reversed(beside[: beside.index(wait)]):
        if walk(op, "tile.gemm", "tile.gemm_wait"):
            return False
        if walk(op, "scf.for"):
            return True
    return False


@kernel_pass("tile-nvvm-gemms")
def lower_gemms(kernel: Op, target: Target) -> None:
    """Lowers gemms to mma.sync and wgmma."""
    late = {
        wait
        for wait in walk(kernel, "tile.gemm_wait")
        if _follows_other_work(wait) and is_enabled(kernel, "late_waits")
    }
    for op in walk(kernel, "tile.gemm", "tile.gemm_wait"):
        with ir.InsertionPoint(op), op.location:
            if op.name == "tile.gemm_wait":
                if op in late:
                    # ptxas 12.9 would hoist the wait above that work, but moves nothing across this cheap instruction.
                    nvvm.pmevent(event_id=0)
                lower_wait(op.pending.value, list(op.fragments))
            elif (implementation := choose_implementation(op, target)) is not None:
                implementation.lower(Gemm.of(op))
            else:
                raise PassError(op, "'tile.gemm' has no instruction; run --tile-select-gemms first")
        op.erase()
