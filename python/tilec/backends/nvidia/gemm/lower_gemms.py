"""Lowers each gemm by the implementation that was selected for it."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.analysis.gemms import Gemm, choose_implementation
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, walk
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

from .overlap import (
    earlier_place,
    ends_a_loop,
    made_from_old_result,
    needs_scheduling_fence,
    results_of_overlapped_work,
    stays_late,
)
from .wgmma import pin


def _lower_wait(op: Op, results: list[ir.Value] | None, earlier: tuple[Op, list[ir.Value]] | None) -> None:
    """With `results`, a fence keeps the work that makes them ahead of the wait, unless that stands `earlier`."""
    pin(results or [])
    place, factors = earlier or (op, [])
    with ir.InsertionPoint(place):
        pin(factors)
        if results is not None:
            nvvm.pmevent(event_id=0)
        nvvm.wgmma_wait_group_sync_aligned(op.pending.value)
    pin(list(op.fragments))


@kernel_pass("tile-nvvm-gemms")
def lower_gemms(kernel: Op, target: Target) -> None:
    """Lowers gemms to mma.sync and wgmma."""
    waits, engines = walk(kernel, "tile.gemm_wait"), target.engines
    held = {op: stays_late(op, engines) for op in waits}
    late = {
        op: results_of_overlapped_work(op) if held[op] else [] for op in waits if needs_scheduling_fence(op, held[op])
    }
    earlier = {op: earlier_place(op, engines) for op in late if engines and held[op]}
    last = {op for op in waits if ends_a_loop(op)}
    early = {op: made_from_old_result(op) for op in walk(kernel, "tile.gemm")}
    for op in (op for op in walk(kernel, "tile.call") if "by_engine" in op.attributes):
        with ir.InsertionPoint(op), op.location:
            pin(made_from_old_result(op))
    # How one gemm is lowered may depend on the others, so all stay until the end.
    for op in (ops := walk(kernel, "tile.gemm", "tile.gemm_wait")):
        with ir.InsertionPoint(op), op.location:
            if op.name == "tile.gemm_wait":
                _lower_wait(op, late.get(op), earlier.get(op))
                if op in last:
                    nvvm.pmevent(event_id=0)
            elif (implementation := choose_implementation(op, target)) is not None:
                pin(early[op])
                implementation.lower(Gemm.of(op))
            else:
                raise PassError(op, "'tile.gemm' has no instruction; run --tile-select-gemms first")
    for op in ops:
        op.erase()
