"""The kernel language, imported as `T`. docs/language.md is its reference."""

# ruff: noqa: I001, RUF022
# fmt: off
from tilec import dtypes
from tilec.dtypes import dtype

from . import fp8, unsupported
from .allocation import (
    alloc_buffer, alloc_fragment, alloc_global, alloc_local, alloc_shared, alloc_var, empty, make_tensor, reshape,
    view,
)
from .parameters import Ref, StridedTensor, Tensor, const, dynamic, ptr, OnChipBuffer
from .arithmetic import ceildiv, if_then_else, invert as bitwise_not, power as pow
from .atomics import (
    atomic_add, atomic_addx2, atomic_addx4, atomic_load, atomic_max, atomic_min, atomic_or, atomic_store,
)
from .copies import async_copy, clear, copy, fill, im2col, transpose
from .flow import thread_return
from .frame import macro
from .functions import (
    And, Cast, Not, Or, Select, all_of, any_of, __cos, __exp, __exp10, __log, __log2, __log10, __sin, __tan, abs,
    acos, acosh, align_up, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_or, bitwise_xor, cast, ceil, clamp,
    clz, copysign, cos, cosh, erf, exp, exp2, exp10, expm1, fast_rcp, floor, floordiv, floormod, fmod, infinity,
    isfinite, isinf, isnan, log, log1p, log2, log10, max, max_value, min, min_value, nearbyint, popcount,
    reinterpret, round, rsqrt, shift_left, shift_right, sigmoid, sin, sinh, sqrt, tan, tanh, trunc, truncdiv,
    truncmod,
)
from .launches import (
    Kernel, annotate_compile_flags, annotate_consumer_reg_alloc, annotate_l2_hit_ratio, annotate_layout,
    annotate_min_blocks_per_sm, annotate_pass_configs, annotate_producer_reg_dealloc, annotate_restrict_buffers,
    annotate_safe_value, assume, disable_warp_group_reg_alloc, evaluate, get_block_binding, get_block_bindings,
    get_block_extent, get_block_extents, get_thread_binding, get_thread_bindings, get_thread_extent,
    get_thread_extents, thread_binding, use_swizzle, ws,
)
from .layouts import Fragment, Layout
from .loops import Parallel, Persistent, Pipelined, grid, index_to_coordinates, serial, unroll, vectorized
from .matrices import GemmWarpPolicy, gemm, wgmma_gemm
from .program import PrimFunc, prim_func
from .reductions import (
    cummax, cumsum, reduce_absmax, reduce_abssum, reduce_bitand, reduce_bitor, reduce_bitxor, reduce_max,
    reduce_min, reduce_sum,
)
from .scheduler import PersistentTileScheduler
from .synchronization import (
    alloc_barrier, dec_max_nreg, fence_proxy_async, inc_max_nreg, mbarrier_arrive, mbarrier_wait_parity,
    named_barrier_arrive, pdl_sync, pdl_trigger, ptx_commit_group, ptx_wait_group, set_max_nreg, sync_threads,
    tma_copy, tma_store_wait, wait_wgmma,
)
from .warps import (
    get_lane_idx, get_warp_group_idx, get_warp_idx, shfl_down, shfl_sync, shfl_up, shfl_xor, shuffle_elect,
    warp_reduce_bitand, warp_reduce_bitor, warp_reduce_max, warp_reduce_min, warp_reduce_sum,
)

int4, int8, int16, int32, int64 = map(dtype, ("int4", "int8", "int16", "int32", "int64"))
uint4, uint8, uint16, uint32, uint64 = map(dtype, ("uint4", "uint8", "uint16", "uint32", "uint64"))
float16, float32, float64 = map(dtype, ("float16", "float32", "float64"))
bfloat16, tfloat32, bool = map(dtype, ("bfloat16", "tfloat32", "bool"))
float8_e4m3, float8_e4m3fn = map(dtype, ("float8_e4m3", "float8_e4m3fn"))
float8_e4m3fnuz, float8_e5m2fnuz = map(dtype, ("float8_e4m3fnuz", "float8_e5m2fnuz"))
float8_e5m2, float8_e8m0fnu = map(dtype, ("float8_e5m2", "float8_e8m0fnu"))
float4_e2m1fn = dtype("float4_e2m1fn")
short, int, uint, long = map(dtype, ("short", "int", "uint", "long"))
half, float, double = map(dtype, ("half", "float", "double"))

# Other spellings.
SharedBuffer = FragmentBuffer = LocalBuffer = OnChipBuffer
Buffer = Tensor
Var = Ref
symbolic = dynamic
cdiv = ceildiv
Serial = serial
Unroll = unroll
Vectorized = vectorized
parallel = Parallel
WarpSpecialize = ws
no_set_max_nreg = disable_warp_group_reg_alloc
c2d_im2col = im2col
barrier_arrive = mbarrier_arrive
barrier_wait = mbarrier_wait_parity
get_warp_idx_sync = get_warp_idx

__all__ = [
    "dtype", "dtypes", "fp8", "int4", "int8", "int16", "int32", "int64", "uint4", "uint8", "uint16", "uint32",
    "uint64", "float16", "float32", "float64", "bfloat16", "tfloat32", "bool", "float8_e4m3", "float8_e4m3fn",
    "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn", "short", "int", "uint",
    "long", "half", "float", "double", "alloc_buffer", "alloc_fragment", "alloc_global", "alloc_local",
    "alloc_shared", "alloc_var", "empty", "make_tensor", "reshape", "view", "Ref", "StridedTensor", "Tensor",
    "const", "dynamic", "ptr", "ceildiv", "if_then_else", "atomic_add", "atomic_addx2", "atomic_addx4",
    "atomic_load", "atomic_max", "atomic_min", "atomic_or", "atomic_store", "async_copy", "clear", "copy", "fill",
    "im2col", "transpose", "thread_return", "macro", "And", "Cast", "Not", "Or", "Select", "__cos", "__exp",
    "__exp10", "__log", "__log2", "__log10", "__sin", "__tan", "abs", "acos", "acosh", "align_up", "asin", "asinh",
    "atan", "atan2", "atanh", "bitwise_and", "bitwise_or", "bitwise_xor", "cast", "ceil", "clamp", "clz",
    "copysign", "cos", "cosh", "erf", "exp", "exp2", "exp10", "expm1", "fast_rcp", "floor", "floordiv", "floormod",
    "fmod", "infinity", "isfinite", "isinf", "isnan", "log", "log1p", "log2", "log10", "max", "max_value", "min",
    "min_value", "nearbyint", "popcount", "reinterpret", "round", "rsqrt", "shift_left", "shift_right", "sigmoid",
    "sin", "sinh", "sqrt", "tan", "tanh", "trunc", "truncdiv", "truncmod", "Kernel", "annotate_compile_flags",
    "annotate_consumer_reg_alloc", "annotate_l2_hit_ratio", "annotate_layout", "annotate_min_blocks_per_sm",
    "annotate_pass_configs", "annotate_producer_reg_dealloc", "annotate_restrict_buffers", "annotate_safe_value",
    "assume", "disable_warp_group_reg_alloc", "evaluate", "get_block_binding", "get_block_bindings",
    "get_block_extent", "get_block_extents", "get_thread_binding", "get_thread_bindings", "get_thread_extent",
    "get_thread_extents", "thread_binding", "use_swizzle", "ws", "Fragment", "Layout", "Parallel", "Persistent",
    "Pipelined", "grid", "index_to_coordinates", "serial", "unroll", "vectorized", "GemmWarpPolicy", "gemm",
    "wgmma_gemm", "PrimFunc", "prim_func", "cummax", "cumsum", "reduce_absmax", "reduce_abssum", "reduce_bitand",
    "reduce_bitor", "reduce_bitxor", "reduce_max", "reduce_min", "reduce_sum", "alloc_barrier", "dec_max_nreg",
    "fence_proxy_async", "inc_max_nreg", "mbarrier_arrive", "mbarrier_wait_parity", "named_barrier_arrive",
    "pdl_sync", "pdl_trigger", "ptx_commit_group", "ptx_wait_group", "set_max_nreg", "sync_threads", "tma_copy",
    "tma_store_wait", "wait_wgmma", "get_lane_idx", "get_warp_group_idx", "get_warp_idx", "shfl_down", "shfl_sync",
    "shfl_up", "shfl_xor", "shuffle_elect", "warp_reduce_bitand", "warp_reduce_bitor", "warp_reduce_max",
    "warp_reduce_min", "warp_reduce_sum", "bitwise_not", "pow", "SharedBuffer", "FragmentBuffer", "LocalBuffer",
    "Buffer", "Var", "symbolic", "cdiv", "Serial", "Unroll", "Vectorized", "PersistentTileScheduler", "all_of",
    "any_of", "parallel", "WarpSpecialize", "no_set_max_nreg", "c2d_im2col", "barrier_arrive", "barrier_wait",
    "get_warp_idx_sync",
]
# fmt: on


def __getattr__(name: str) -> object:
    raise unsupported.refuse(name)
