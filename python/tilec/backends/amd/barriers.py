"""The barriers of the hardware, with the fences that make them order memory."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, rocdl
from tilec.ir.intrinsics import intrinsic

from .counters import wait_for_lds
from .target import AmdTarget

_LDS_ONLY = '#llvm.mmra_tag<"amdgpu-synchronize-as":"local">'


def block_barrier(orders_global_memory: bool = True) -> None:
    """The instruction itself orders no memory. A fence on LDS alone leaves loads from global memory in flight."""
    fences = [llvm.FenceOp(llvm.AtomicOrdering.release, syncscope="workgroup")]
    rocdl.s_barrier()
    fences.append(llvm.FenceOp(llvm.AtomicOrdering.acquire, syncscope="workgroup"))
    for fence in () if orders_global_memory else fences:
        fence.attributes["llvm.mmra"] = ir.Attribute.parse(_LDS_ONLY)


def barrier_past_loads(target: AmdTarget) -> None:
    """For CDNA with loads to LDS in flight, for all of which any fence would wait. That is all that this leaves out:
    a block's waves share their cache, so its fences are no other instructions."""
    wait_for_lds(target)
    rocdl.s_barrier()


def wave_barrier() -> None:
    """A wave's accesses happen in order, so this only keeps LLVM from moving them."""
    llvm.FenceOp(llvm.AtomicOrdering.release, syncscope="wavefront")
    intrinsic("llvm.amdgcn.wave.barrier", None)
    llvm.FenceOp(llvm.AtomicOrdering.acquire, syncscope="wavefront")
