"""The passes from traced Tile IR to the LLVM dialect, in order."""

from __future__ import annotations

from tilec.transforms.lower.lower_memory import lower_memory
from tilec.transforms.lower.pack_elements import pack_elements
from tilec.transforms.math.lower_narrow_floats import lower_narrow_floats
from tilec.transforms.math.lower_pairs import lower_pairs
from tilec.transforms.memory.guard_bounds import guard_bounds
from tilec.transforms.passes import CLEAN_UP, upstream
from tilec.transforms.prepare.check_limits import check_sizes, check_unrolling
from tilec.transforms.prepare.confine_tiles import confine_tiles
from tilec.transforms.prepare.watch_flags import watch_flags
from tilec.transforms.prepare.widen_offsets import widen_offsets
from tilec.transforms.prepare.zero_registers import zero_registers
from tilec.transforms.rows.expand_rows import expand_rows
from tilec.transforms.schedule.expander.expand_work_loops import expand_work_loops
from tilec.transforms.schedule.policies.admit_roles import admit_roles
from tilec.transforms.schedule.policies.plan_work import plan_work
from tilec.transforms.select.expand_copies import expand_copies
from tilec.transforms.select.select_gemms import select_gemms
from tilec.transforms.simplify.fuse_clears import fuse_clears
from tilec.transforms.simplify.mask_loads import mask_loads
from tilec.transforms.simplify.narrow_threads import narrow_threads
from tilec.transforms.simplify.simplify_division import simplify_division

from .build_entries import build_entries
from .gemm.lower_gemms import lower_gemms
from .lower_messages import lower_messages
from .math.lower_halves import lower_halves
from .math.lower_integers import lower_integers
from .math.lower_math import lower_math
from .outline import outline_kernels
from .threads.drop_gpu_features import drop_gpu_features
from .threads.loop_threads import loop_threads
from .threads.privatize import privatize
from .threads.simplify_control import simplify_control
from .tiles.fuse_loops import fuse_loops
from .tiles.guard_tiles import guard_tiles
from .tiles.localize_tiles import localize_tiles
from .tiles.lower_parallel import lower_parallel
from .tiles.lower_reductions import lower_reductions
from .tiles.shape_addresses import shape_addresses

# Canonicalization may give a loop results, which the passes over threads do not take.
_MERGE_EQUALS = upstream("cse")

PASSES = (
    # Restructure, while ops are whole tiles.
    widen_offsets,
    check_sizes,
    watch_flags,
    simplify_division,
    _MERGE_EQUALS,
    narrow_threads,
    admit_roles,
    drop_gpu_features,
    confine_tiles,
    zero_registers,
    plan_work,
    expand_work_loops,
    fuse_clears,
    mask_loads,
    # Turn every tile op into a parallel loop.
    select_gemms,
    lower_gemms,
    lower_reductions,
    expand_rows,
    expand_copies,
    _MERGE_EQUALS,
    # Turn the code of many threads into the code of one.
    simplify_control,
    privatize,
    loop_threads,
    localize_tiles,
    CLEAN_UP,
    guard_bounds,
    guard_tiles,
    fuse_loops,
    lower_parallel,
    # Convert to LLVM.
    lower_messages,
    pack_elements,
    check_unrolling,
    lower_memory,
    shape_addresses,
    lower_narrow_floats,
    lower_pairs,
    outline_kernels,
    lower_halves,
    lower_integers,
    lower_math,
    upstream("cse,convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts"),
    build_entries,
)
