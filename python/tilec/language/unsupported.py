"""The names of TileLang's language that tilec does not compile."""

from __future__ import annotations

from tilec.errors import CompileError

from .positions import current_lines

# Some names, and what to use instead.
_ADVICE = {
    "alloc_tmem deallocate_tmem tcgen05_gemm tcgen05_mma_arrive tcgen05_gemm_blockscaled tcgen05_cp_warpx4 "
    "tcgen05_sf_warp_transpose tcgen05_before_thread_sync tcgen05_after_thread_sync mma_gemm_blockscaled "
    "float4_e2m1_unpacked": "it needs a Blackwell target; use T.gemm with a fragment as its accumulator",
    "clc_try_cancel clc_try_cancel_multicast clc_is_canceled clc_get_first_ctaid_x clc_get_first_ctaid_y "
    "clc_get_first_ctaid_z": "it needs a Blackwell target; use T.Persistent, or take tiles with T.atomic_add",
    "import_source CUDASourceCodeKernel": "tilec does not compile C++; write the function as a @T.macro",
    "ptx_mma ptx_mma_sp ptx_ldmatrix ptx_wgmma_ss ptx_wgmma_rs tvm_mfma": "use T.gemm, which also takes fragments",
    "call_intrin call_llvm_intrin": "use the function of `T`, or T.call_extern of a known device function",
}
ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


class Unsupported(CompileError, AttributeError):
    """It is also an `AttributeError`, so that `hasattr` tells what is supported."""


def refuse(name: str) -> AttributeError:
    if name not in ADVICE:
        return AttributeError(f"module 'tilec.language' has no attribute {name!r}")
    return Unsupported(f"T.{name} is not supported: {ADVICE[name]}", current_lines())
