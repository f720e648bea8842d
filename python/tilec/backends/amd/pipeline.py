"""The passes from traced Tile IR to ROCDL, in order."""

from __future__ import annotations

from tilec.transforms.layouts.infer_layouts import infer_layouts
from tilec.transforms.layouts.layout_shared import layout_shared
from tilec.transforms.layouts.materialize_layouts import materialize_layouts
from tilec.transforms.lower.fold_partials import fold_partials
from tilec.transforms.lower.lower_flags import lower_flags
from tilec.transforms.lower.lower_memory import lower_memory
from tilec.transforms.lower.lower_multimem import lower_multimem
from tilec.transforms.lower.lower_parallel import lower_parallel
from tilec.transforms.lower.lower_reductions import lower_reductions
from tilec.transforms.lower.pack_elements import pack_elements
from tilec.transforms.lower.select_elements import select_elements
from tilec.transforms.math.lower_narrow_floats import lower_narrow_floats
from tilec.transforms.math.lower_pairs import lower_pairs
from tilec.transforms.memory.allocate_shared import allocate_shared
from tilec.transforms.memory.guard_bounds import guard_bounds
from tilec.transforms.memory.insert_barriers import insert_barriers
from tilec.transforms.memory.mark_buffers import mark_buffers
from tilec.transforms.passes import CLEAN_UP, upstream
from tilec.transforms.prepare.admit_foreign_code import admit_foreign_code
from tilec.transforms.prepare.check_limits import check_sizes, check_unrolling
from tilec.transforms.prepare.confine_tiles import confine_tiles
from tilec.transforms.prepare.watch_flags import watch_flags
from tilec.transforms.prepare.widen_offsets import widen_offsets
from tilec.transforms.prepare.zero_registers import zero_registers
from tilec.transforms.rows.expand_rows import expand_rows
from tilec.transforms.schedule.expander.expand_schedule import expand_schedule
from tilec.transforms.schedule.expander.expand_work_loops import expand_work_loops
from tilec.transforms.schedule.policies.admit_roles import admit_roles
from tilec.transforms.schedule.policies.follow_program import follow_program
from tilec.transforms.schedule.policies.plan_work import plan_work
from tilec.transforms.schedule.policies.prefetch_tiles import prefetch_tiles
from tilec.transforms.select.expand_copies import expand_copies
from tilec.transforms.select.select_copies import select_copies
from tilec.transforms.select.select_gemms import select_gemms
from tilec.transforms.simplify.compact_loops import compact_loops
from tilec.transforms.simplify.fold_comparisons import fold_comparisons
from tilec.transforms.simplify.forward_indices import forward_indices
from tilec.transforms.simplify.fuse_clears import fuse_clears
from tilec.transforms.simplify.mask_loads import mask_loads
from tilec.transforms.simplify.narrow_threads import narrow_threads
from tilec.transforms.simplify.simplify_division import simplify_division
from tilec.transforms.simplify.split_buffers import split_buffers
from tilec.transforms.simplify.split_fills import split_fills
from tilec.transforms.simplify.trim_loops import trim_loops
from tilec.transforms.simplify.version_masks import version_masks

from .adapt_memory import adapt_memory
from .check_features import check_features
from .gemm.lower_gemms import lower_gemms
from .gemm.ping_pong import ping_pong
from .gemm.shape_gemms import shape_gemms
from .gemm.transpose_tiles import transpose_tiles
from .gemm.unpair_floats import unpair_floats
from .layout_operands import layout_operands
from .lower_asm import lower_asm
from .lower_copies import lower_copies
from .lower_messages import lower_messages
from .lower_threads import lower_threads
from .lower_warps import lower_warps
from .math.lower_math import lower_math
from .math.lower_narrow_types import lower_narrow_types
from .memory.lower_direct_loads import lower_direct_loads
from .memory.lower_guards import lower_guards
from .memory.lower_pipelines import lower_pipelines
from .memory.schedule_direct_loads import schedule_direct_loads
from .memory.store_columns import store_columns
from .memory.unroll_stages import unroll_stages
from .order_for_chiplets import order_for_chiplets
from .outline import outline_kernels

PASSES = (
    # Restructure, while ops are whole tiles.
    check_features,
    admit_foreign_code,
    widen_offsets,
    check_sizes,
    watch_flags,
    simplify_division,
    fold_comparisons,
    CLEAN_UP,
    narrow_threads,
    confine_tiles,
    zero_registers,
    admit_roles,
    forward_indices,
    trim_loops,
    compact_loops,
    split_fills,
    fuse_clears,
    mask_loads,
    split_buffers,
    # Select instructions.
    select_gemms,
    shape_gemms,
    transpose_tiles,
    layout_operands,
    layout_shared,
    select_copies,
    expand_copies,
    # Lay out.
    infer_layouts,
    expand_rows,
    materialize_layouts,
    version_masks,
    # Bounds are easier to prove before a load moves to another stage.
    guard_bounds,
    # Propose a schedule, then check and expand it.
    schedule_direct_loads,
    prefetch_tiles,
    plan_work,
    order_for_chiplets,
    follow_program,
    expand_schedule,
    expand_work_loops,
    lower_pipelines,
    store_columns,
    CLEAN_UP,
    # Place and order shared memory.
    lower_flags,
    allocate_shared,
    insert_barriers,
    # Lower tile ops to the code of one thread.
    guard_bounds,
    lower_direct_loads,
    fold_partials,
    lower_parallel,
    select_elements,
    lower_reductions,
    # Convert to ROCDL.
    unpair_floats,
    ping_pong,
    lower_gemms,
    lower_copies,
    lower_threads,
    lower_multimem,
    lower_guards,
    pack_elements,
    lower_messages,
    lower_warps,
    check_unrolling,
    mark_buffers,
    unroll_stages,
    lower_asm,
    lower_memory,
    adapt_memory,
    lower_narrow_types,
    lower_narrow_floats,
    lower_pairs,
    lower_math,
    outline_kernels,
    upstream("cse,convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts"),
)
