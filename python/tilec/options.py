"""The choices that a user can make about how a program is compiled."""

from __future__ import annotations

from dataclasses import dataclass

__all__: list[str] = []

# What each name in a kernel's `disabled` attribute turns off.
SWITCHES = {
    "barriers": "automatic barriers and fences",
    "bounds_guards": "bounds checks on global accesses",
    "fused_multiply_add": "a product and a sum of floats becoming one instruction, which rounds once",
    "subnormals": "float32 arithmetic keeping subnormal numbers, on NVIDIA and without fast math",
    "warp_specialization": "producer warps that run loads ahead",
    "delegated_loads": "producer warps also running the loads that TMA cannot do",
    "warp_waits": "a whole warp of such a producer waiting for the slot that one of its lanes fills by TMA",
    "shared_fences": "a release waiting for the proxy fence that follows such loads, in place of one of its own",
    "fitted_rings": "a pipeline getting as many stages as suit the shared memory, whatever `num_stages` is",
    "tma_store": "bulk stores, unless a copy demands one",
    "early_launch": "a kernel's blocks being placed while the previous kernel of the stream ends, from sm_90 on",
    "map_prefetch": "a block fetching its tensor maps as it starts",
    "line_prefetch": "the L2 cache fetching what a block, a later block or a later trip will read",
    "wgmma": "warpgroup matrix instructions",
    "swapped_operands": "wgmma computing the transposed product, where a tile's rows do not come in 64s",
    "tcgen05": "accumulators that are fragments moving to tensor memory",
    "mma_role": "a warp of its own issuing the gemms into tensor memory",
    "lead_role": "a warpgroup of its own doing a gemm that is too narrow to share, and the work on its result",
    "correction_role": "a warpgroup of its own rescaling an accumulator in tensor memory between a loop's gemms",
    "courier": "an idle warp waiting for flags and signalling, under the gemms of a persistent block",
    "block_pairs": "two blocks doing each gemm into tensor memory together",
    "shared_reuse": "shared buffers with disjoint lifetimes sharing storage",
    "wide_conversions": "a fragment changing its layout through up to a third of shared memory at a time",
    "persistence": "one resident block working through many tiles",
    "tile_counter": "persistent blocks taking tiles of unequal work from an atomic counter",
    "launch_control": "persistent blocks taking over the tiles of blocks that have not started, on Blackwell",
    "split_k": "the tiles of a last, partial wave sharing their loops over K with idle multiprocessors",
    "shared_sums": "the parts of such a tile each adding up a strip of it, where all tiles are split",
    "tile_ping_pong": "two teams of consumers taking alternate tiles, so that one's gemms hide the other's epilogue",
    "rasterization": "blocks that share operands starting together, where the program gives no order",
    "staged_loads": "scales, tiles that a loop widens, and a residual after it arriving in shared memory by TMA",
    "operand_transposition": "an operand being transposed in shared memory, so that a gemm reads it along K",
    "unrolled_transposition": "a transposition of bytes being unrolled, with all its addresses made from two",
    "spread_transposition": "three warps transposing a gemm's operand, rather than two",
    "thin_loads": "a tile with more rows than its tensor being padded with zeros only once",
    "gemm_splitting": "a gemm and the loop that consumes it running in strips, where the registers cannot hold both",
    "interleaving": "accesses to neighbouring elements, such as `x[2 * i]` and `x[2 * i + 1]`, becoming one",
    "wide_accesses": "loads and stores of 32 bytes in global memory, on Blackwell",
    "staged_stores": "narrow global stores going through shared memory",
    "warp_staging": "each warp staging its own stores, with no barrier between warps",
    "lane_exchanges": "lanes trading elements, so that a tile which is not staged goes in wider accesses",
    "matrix_moves": "warps moving 8 x 8 matrices between registers and shared memory",
    "fitted_swizzles": "shared buffers being swizzled to suit the loops that touch them",
    "arranged_lanes": "a loop getting a layout that is less coalesced, and has far fewer bank conflicts",
    "gemm_overlap": "matrix instructions left in flight across statements",
    "trip_overlap": "a trip's last gemms staying in flight until the next trip has started its first",
    "loop_rotation": "a loop's last gemm running under the next trip's elementwise work",
    "reordering": "a loop's independent statements changing places, to run under its gemms",
    "late_stores": "a tile that a trip ends by sending leaving in the next trip, once the threads' writes have ended",
    "loop_compaction": "a loop that skips trips running only the others, so that those can overlap",
    "index_forwarding": "the indices of loads being read from their tensor again, rather than from a tile",
    "variable_forwarding": "the load of an integer variable giving way to the one value that it can hold",
    "late_waits": "keeping the assembler from hoisting the wait for a gemm above independent work",
    "uniform_base": "keeping the assembler from moving the descriptors of `wgmma` out of uniform registers",
    "peeking": "a loop testing for its next trip's tiles under this trip's last gemm",
    "ping_pong": "warpgroups taking turns at the matrix unit",
    "staggering": "warpgroups finishing a tile's gemms one after another, so that one's epilogue runs under the next's",
    "mask_skipping": "masks, bounds and the conditions of stores being skipped on tiles where they are all true",
    "trip_versions": "the trips that need no mask having a loop of their own",
    "flat_branches": "short branches on registers becoming selections",
    "lazy_functions": "a long library function, such as `fmod`, running only under the condition that uses its result",
    "block_balancing": "blocks of uneven length starting longest first",
    "fast_unpacking": "small integers becoming 16-bit floats two at a time, through the mantissa",
    "field_unpacking": "packed weights becoming pairs of floats by a permutation of bytes and a mask, on NVIDIA",
    "wide_unpacking": "those weights being loaded up to 16 bytes at a time, of which each lane selects its own",
    "deferred_sums": "the cross-lane steps of a running sum waiting until after its loop",
    "warp_reductions": "the five shuffles of an integer's reduction or a float's extremum becoming one instruction",
    "multicast": "pairs of blocks sharing the loads of a common operand",
    "register_prefetch": "pipelined loads waiting in registers, where they cannot go to shared memory asynchronously",
    "direct_loads": "pipelined loads going straight to LDS, over several stages",
    "buffer_accesses": "buffer instructions, in place of branches round guarded loads and stores",
    "transposing_reads": "a gemm's operand being transposed as it is read from LDS",
    "large_mfma": "32x32 matrix instructions, where one gemm's result feeds another",
    "scaled_mfma": "the matrix unit applying the scales of a block-scaled gemm, on AMD",
    "wave_ping_pong": "the two halves of a block of eight waves taking turns at the matrix units",
    "chiplet_order": "blocks that share operands running on the same chiplet",
    "register_arrays": "small local arrays staying in registers under run-time indices",
    "unrolling": "serial loops that touch memory being unrolled, and pipelined loops of gemms with short trips",
    "unswitching": "a condition that guards all trips of a loop alike being tested once",
    "folded_sums": "a thread combining its terms of a reduction as they arise, where they would fill many registers",
    "reused_grid_counter": "the blocks clearing the counter of `T.sync_grid` themselves, in place of a further launch",
    "hoisting": "LLVM moving invariant arithmetic out of loops, which costs registers",
    "second_block": "two blocks with producers on each multiprocessor, where their registers seem to fit",
    "more_blocks": "a kernel being assembled again with a few registers fewer, where more blocks then fit",
    "register_budgets": "moving registers from producer to consumer warps",
}


@dataclass(frozen=True)
class Options:
    fast_math: bool = False
    disabled: frozenset[str] = frozenset()
    assembler_flags: tuple[str, ...] = ()
    # Every call gets the variant with 64-bit offsets.
    wide: bool = False
    # For the preprocessor of the C++ that the program calls.
    source_flags: tuple[str, ...] = ()
