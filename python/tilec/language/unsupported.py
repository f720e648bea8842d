"""The names of TileLang's language that tilec does not compile."""

from __future__ import annotations

from tilec.errors import CompileError

from .positions import current_lines

_BY_FEATURE = {
    "warp and block votes": "any_sync all_sync ballot_sync ballot activemask match_any_sync match_all_sync "
    "syncthreads_count syncthreads_and syncthreads_or",
    "warp and grid barriers": "sync_warp sync_grid",
    "printing and assertions on the device": "print device_assert",
    "clusters": "ClusterKernel alloc_cluster_barrier block_rank_in_cluster cluster_sync cluster_arrive "
    "cluster_arrive_relaxed cluster_wait copy_cluster",
    "sparse and packed products": "gemm_sp wgmma_gemm_sp dp4a",
    "reducers": "alloc_reducer finalize_reducer reducer_init reducer_update",
    "Blackwell's instructions": "alloc_tmem deallocate_tmem tcgen05_gemm tcgen05_mma_arrive tcgen05_gemm_blockscaled "
    "tcgen05_cp_warpx4 tcgen05_sf_warp_transpose tcgen05_before_thread_sync tcgen05_after_thread_sync "
    "mma_gemm_blockscaled clc_try_cancel clc_try_cancel_multicast clc_is_canceled clc_get_first_ctaid_x "
    "clc_get_first_ctaid_y clc_get_first_ctaid_z float4_e2m1_unpacked",
    "raw addresses and byte counts": "access_ptr address_of ptx_cp_async cp_async_barrier_noinc mbarrier_expect_tx "
    "mbarrier_arrive_expect_tx",
    "explicit warp schedules": "annotate_ws_schedule WSSchedule WSRole WSPipeline WSScope WSSync WSID ws_op",
    "random numbers": "rng_init rng_rand rng_rand_float",
    "vector types": "extract_lane add2 sub2 mul2 fma2 max2 min2 abs2",
    "directed rounding and some C functions": "ieee_add ieee_sub ieee_mul ieee_fdiv ieee_fmaf ieee_frcp ieee_fsqrt "
    "hypot ldexp nextafter",
    "C source and TVM's intrinsics": "call_extern call_pure_extern import_source CUDASourceCodeKernel attr "
    "comm_reducer tvm_thread_allreduce tvm_warp_shuffle",
}
FEATURE_OF = {name: feature for feature, names in _BY_FEATURE.items() for name in names.split()}


class Unsupported(CompileError, AttributeError):
    """It is also an `AttributeError`, so that `hasattr` tells what is supported."""


def refuse(name: str) -> AttributeError:
    if name not in FEATURE_OF:
        return AttributeError(f"module 'tilec.language' has no attribute {name!r}")
    return Unsupported(f"T.{name} is not supported: tilec lacks {FEATURE_OF[name]}", current_lines())
