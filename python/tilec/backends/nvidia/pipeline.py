"""The passes from traced Tile IR to NVVM, in order."""

from __future__ import annotations

from tilec.transforms.layouts.arrange_lanes import arrange_lanes
from tilec.transforms.layouts.infer_layouts import infer_layouts
from tilec.transforms.layouts.layout_shared import layout_shared
from tilec.transforms.layouts.materialize_layouts import materialize_layouts
from tilec.transforms.layouts.split_gemms import split_gemms
from tilec.transforms.layouts.swizzle_shared import swizzle_shared
from tilec.transforms.lower.exchange_lanes import exchange_lanes
from tilec.transforms.lower.fold_partials import fold_partials
from tilec.transforms.lower.lower_flags import lower_flags
from tilec.transforms.lower.lower_memory import lower_memory
from tilec.transforms.lower.lower_multimem import lower_multimem
from tilec.transforms.lower.lower_parallel import lower_parallel
from tilec.transforms.lower.lower_reductions import lower_reductions
from tilec.transforms.lower.pack_elements import pack_elements
from tilec.transforms.lower.select_elements import select_elements
from tilec.transforms.lower.version_bounds import version_bounds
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
from tilec.transforms.prepare.reuse_grid_counters import reuse_grid_counters
from tilec.transforms.prepare.watch_flags import watch_flags
from tilec.transforms.prepare.widen_offsets import widen_offsets
from tilec.transforms.prepare.zero_registers import zero_registers
from tilec.transforms.rows.expand_rows import expand_rows
from tilec.transforms.schedule.expander.expand_schedule import expand_schedule
from tilec.transforms.schedule.expander.expand_work_loops import expand_work_loops
from tilec.transforms.schedule.policies.admit_roles import admit_roles
from tilec.transforms.schedule.policies.assign_courier import assign_courier
from tilec.transforms.schedule.policies.assign_roles import assign_roles
from tilec.transforms.schedule.policies.deepen_stages import deepen_stages
from tilec.transforms.schedule.policies.fit_depths import fit_depths
from tilec.transforms.schedule.policies.follow_program import follow_program
from tilec.transforms.schedule.policies.overlap_gemms import overlap_gemms
from tilec.transforms.schedule.policies.plan_work import plan_work
from tilec.transforms.schedule.policies.prefetch_small_loads import prefetch_small_loads
from tilec.transforms.schedule.policies.split_k import split_k
from tilec.transforms.select.expand_copies import expand_copies
from tilec.transforms.select.select_copies import select_copies
from tilec.transforms.select.select_gemms import select_gemms
from tilec.transforms.select.stage_addends import stage_addends
from tilec.transforms.select.stage_conversions import stage_conversions
from tilec.transforms.select.stage_loads import stage_loads
from tilec.transforms.select.stage_stores import stage_stores
from tilec.transforms.select.start_bulk_stores import start_bulk_stores
from tilec.transforms.select.transpose_operands import transpose_operands
from tilec.transforms.simplify.branch_round_functions import branch_round_functions
from tilec.transforms.simplify.compact_loops import compact_loops
from tilec.transforms.simplify.defer_sums import defer_sums
from tilec.transforms.simplify.drop_barriers import drop_barriers
from tilec.transforms.simplify.drop_guards import drop_guards
from tilec.transforms.simplify.flatten_branches import flatten_branches
from tilec.transforms.simplify.fold_comparisons import fold_comparisons
from tilec.transforms.simplify.forward_indices import forward_indices
from tilec.transforms.simplify.forward_variables import forward_variables
from tilec.transforms.simplify.fuse_clears import fuse_clears
from tilec.transforms.simplify.mask_loads import mask_loads
from tilec.transforms.simplify.merge_vector_loops import merge_vector_loops
from tilec.transforms.simplify.narrow_threads import narrow_threads
from tilec.transforms.simplify.raise_copies import raise_copies
from tilec.transforms.simplify.simplify_division import simplify_division
from tilec.transforms.simplify.split_buffers import split_buffers
from tilec.transforms.simplify.split_fills import split_fills
from tilec.transforms.simplify.trim_loops import trim_loops
from tilec.transforms.simplify.unroll_loops import unroll_loops
from tilec.transforms.simplify.unswitch_loops import unswitch_loops
from tilec.transforms.simplify.version_masks import version_masks

from .budget_registers import budget_registers
from .foreign.compile_calls import compile_calls
from .foreign.lower_asm import lower_asm
from .foreign.lower_calls import lower_calls
from .gemm.assign_lead import assign_lead, pick_lead_gemms
from .gemm.lower_gemms import lower_gemms
from .gemm.peek_rings import peek_rings
from .gemm.settle_gemms import settle_gemms
from .gemm.transpose_bytes import transpose_bytes
from .gemm.version_trips import version_trips
from .join_shuffles import join_shuffles
from .lower_cancels import lower_cancels
from .lower_mbarriers import lower_mbarriers
from .lower_messages import lower_messages
from .lower_pipelines import lower_pipelines
from .lower_threads import lower_threads
from .lower_warps import lower_warps
from .math.lower_math import lower_math
from .math.lower_narrow_types import lower_narrow_types
from .math.unpack_fields import unpack_fields
from .memory.lower_atomics import lower_atomics
from .memory.lower_copies import lower_copies
from .memory.move_matrices import move_matrices
from .memory.prefetch_lines import prefetch_lines
from .memory.select_multimem import select_multimem
from .outline import outline_kernels
from .tcgen05.allocate import allocate_tmem
from .tcgen05.assign_correction import assign_correction
from .tcgen05.assign_issuer import assign_issuer
from .tcgen05.lower import lower_tmem
from .tcgen05.move_operands import move_operands
from .tcgen05.pair_gemms import pair_gemms
from .tcgen05.prepare import prepare_tmem
from .tcgen05.unswitch_leader import unswitch_leader

PASSES = (
    # Restructure, while ops are whole tiles.
    compile_calls,
    admit_foreign_code,
    widen_offsets,
    check_sizes,
    watch_flags,
    reuse_grid_counters,
    simplify_division,
    fold_comparisons,
    CLEAN_UP,
    narrow_threads,
    confine_tiles,
    zero_registers,
    drop_barriers,
    admit_roles,
    forward_indices,
    trim_loops,
    compact_loops,
    merge_vector_loops,
    split_fills,
    fuse_clears,
    mask_loads,
    drop_guards,
    raise_copies,
    stage_loads,
    stage_conversions,
    split_buffers,
    split_k,
    stage_addends,
    pick_lead_gemms,
    # Select instructions.
    prepare_tmem,
    transpose_operands,
    select_gemms,
    settle_gemms,
    layout_shared,
    select_copies,
    expand_copies,
    # Lay out.
    infer_layouts,
    expand_rows,
    materialize_layouts,
    split_gemms,
    swizzle_shared,
    arrange_lanes,
    defer_sums,
    version_masks,
    flatten_branches,
    # Propose a schedule.
    deepen_stages,
    assign_roles,
    plan_work,
    assign_lead,
    pair_gemms,
    move_operands,
    stage_stores,
    overlap_gemms,
    assign_issuer,
    assign_correction,
    assign_courier,
    fit_depths,
    prefetch_small_loads,
    follow_program,
    # Check and expand it.
    expand_schedule,
    start_bulk_stores,
    expand_work_loops,
    lower_pipelines,
    CLEAN_UP,
    # Place and order shared memory.
    lower_flags,
    exchange_lanes,
    allocate_shared,
    insert_barriers,
    allocate_tmem,
    forward_variables,
    prefetch_lines,
    transpose_bytes,
    move_matrices,
    unpack_fields,
    # Lower tile ops to the code of one thread.
    branch_round_functions,
    guard_bounds,
    fold_partials,
    version_bounds,
    lower_parallel,
    select_elements,
    lower_reductions,
    unswitch_loops,
    unroll_loops,
    # Convert to NVVM.
    unswitch_leader,
    lower_gemms,
    peek_rings,
    version_trips,
    select_multimem,
    lower_multimem,
    pack_elements,
    lower_atomics,
    lower_copies,
    budget_registers,
    lower_tmem,
    lower_messages,
    join_shuffles,
    lower_warps,
    lower_cancels,
    lower_threads,
    lower_mbarriers,
    check_unrolling,
    mark_buffers,
    lower_asm,
    lower_calls,
    lower_memory,
    lower_narrow_types,
    lower_narrow_floats,
    lower_pairs,
    lower_math,
    outline_kernels,
    upstream("cse,convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts"),
)
