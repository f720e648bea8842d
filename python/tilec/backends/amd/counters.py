"""A wave's waits for its own accesses. Before RDNA4 one instruction takes all its counts in one field of bits."""

from __future__ import annotations

from tilec._mlir.dialects import llvm, rocdl

from .target import AmdTarget

# One more would ask for no wait.
MOST_IN_FLIGHT = 62
DIRECT_LOADS = ("rocdl.raw.ptr.buffer.load.lds", "rocdl.load.to.lds")


def wait_for_global_memory(in_flight: int) -> None:
    """On CDNA."""
    rocdl.s_waitcnt(0x0F70 | in_flight & 15 | in_flight >> 4 << 14)


def wait_for_lds(target: AmdTarget) -> None:
    if target.family == "RDNA4":
        rocdl.s_wait_dscnt(0)
    else:
        rocdl.s_waitcnt(0xFC07 if target.family == "RDNA3" else 0xC07F)


def drain_global_memory(target: AmdTarget) -> None:
    if target.family == "RDNA4":
        rocdl.s_wait_loadcnt(0)
        rocdl.s_wait_storecnt(0)
    elif target.family == "RDNA3":
        rocdl.s_waitcnt(0x03F7)
        # LLVM has no intrinsic for the counter of stores.
        llvm.InlineAsmOp(None, [], "s_waitcnt_vscnt null, 0x0", "", has_side_effects=True)
    else:
        wait_for_global_memory(0)
