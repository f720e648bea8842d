"""Copies, gemms, reductions, atomics, synchronisation and layouts."""

import numpy as np
import pytest

import tilec.language as T
from language.tracing import line_with, lines_with, ops, refused, traced
from tilec import layout
from tilec.errors import CompileError
from tilec.language.values.buffers import Buffer
from tilec.layout.memory import linear, panels


def test_a_point_takes_the_other_sides_extents():
    @traced
    def program(A, N):
        ring = T.alloc_shared((2, 16, 32), T.float16)
        T.copy(A[8, 16], ring[1, :, :], eviction_policy="evict_last", annotations={"coalesced_width": 4})

    assert "[8, 16] :" in line_with(program, "tile.slice", "to !tile.buffer<16x32xf32, global>")
    assert "[1, 0, 0] :" in line_with(program, "tile.slice", "to !tile.buffer<1x16x32xf16, shared>")
    assert line_with(program, "tile.copy", "coalesced_width = 4", "evict_last")


def test_a_copy_stays_within_its_slices():
    @traced
    def program(A, N):
        tile = T.alloc_shared((64,), T.float32)
        T.copy(A[0, 0:5], tile)
        T.copy(tile[0 : N[0]], A[1, :])

    short, source, destination = lines_with(program, "tile.slice")
    assert "limits [1, 5]" in short and "limits [%" in source and "limits [1, %" in destination


def test_an_unbounded_copy_goes_in_chunks():
    n = T.dynamic("n")

    @T.prim_func
    def program(A: T.Tensor((n,), T.float32), B: T.Tensor((n,), T.float32)):
        with T.Kernel(1):
            T.copy(A, B)

    assert line_with(program, "scf.for", "to %arg2 step 1024") and len(lines_with(program, "limits", "1024xf32")) == 2


def test_local_copies_are_per_thread():
    @traced
    def program(A, N):
        mine = T.alloc_local((4,), T.float16)
        T.copy(A[T.get_thread_binding(), 0], mine)
        A[0, 0:4] = mine[0:4]
        T.copy(N[0], N[1])
        T.clear(mine)

    assert ops(program, "vectorize", "tile.copy", "tile.fill", "parallel", "scf.if") == ["vectorize"] * 3


def test_refused_copies():
    @refused("T.copy from `a` (16, 32) to `b` (16, 24): the shapes do not match")
    def _(A, N):
        a, b = T.alloc_shared((16, 32), T.float32), T.alloc_fragment((16, 24), T.float32)
        T.copy(a, b)  # here

    @refused("T.copy from `A` (32, 8) to `b` (16, 8)")
    def _(A, N):
        b = T.alloc_shared((16, 8), T.float32)
        T.copy(A[0:32, 0:8], b)  # here

    @refused("T.copy has no annotation 'width'")
    def _(A, N):
        T.copy(A, A, annotations={"width": 4})  # here

    @refused("cannot be inside T.Parallel")
    def _(A, N):
        for i in T.Parallel(4):
            T.copy(A[i, :], A[i + 4, :])  # here

    @refused("must be known at compile time")
    def _(A, N):
        T.alloc_fragment((N[0],), T.float32)  # here


def test_gemm():
    @traced
    def program(A, N):
        a, b, c = (
            T.alloc_shared((64, 32), "float32"),
            T.alloc_shared((16, 32), "float32"),
            T.alloc_fragment((64, 16), "float32"),
        )
        for k in range(4):
            T.gemm(a, b, c, transpose_B=True, policy=T.GemmWarpPolicy.FullRow, clear_accum=k == 0, allow_tf32=False)
            T.wait_wgmma(0)
            T.wgmma_gemm(a, b, c, False, True)

    first, second = lines_with(program, "tile.gemm ")
    assert all(word in first for word in (" clear %", "exact", "full_row", "transpose_b"))
    assert "clear" not in second and "{asynchronous, transpose_b}" in second
    assert "64x16xf32" in line_with(program, "tile.gemm_wait 0 for")

    @refused("T.gemm cannot multiply `a` (64, 32) by `a` (64, 32) into `c` (64, 64)")
    def _(A, N):
        a, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
        T.gemm(a, a, c)  # here

    @refused("C of T.gemm must be a fragment or tmem buffer, but `a` (64, 64) is shared")
    def _(A, N):
        a = T.alloc_shared((64, 64), T.float16)
        T.gemm(a, a, a)  # here


def test_reductions():
    @traced
    def program(A, N):
        x, out = T.alloc_fragment((8, 32), T.float32), T.alloc_fragment((8,), T.float32)
        half = T.alloc_shared((32, 8), T.float16)
        T.reduce_sum(x, out)
        T.reduce_absmax(half, out, dim=0, clear=False, nan_propagate=True)

    assert "8x1xf32" in line_with(program, "tile.reduce<add>", "along 1")
    assert "1x8xf32" in line_with(program, "tile.reduce<max_nan>", "along 0")
    assert ops(program, "reduce", "absf", "addf", "maximumf") == ["reduce", "absf", "reduce", "maximumf"]

    @refused("T.reduce_max of `x` (8, 32) along axis 1 gives (8,), but `out` is `out` (32,)")
    def _(A, N):
        x, out = T.alloc_fragment((8, 32), T.float32), T.alloc_fragment((32,), T.float32)
        T.reduce_max(x, out)  # here


def test_local_reductions_and_scans():
    @traced
    def program(A, N):
        mine, total, tile = T.alloc_local(4, T.int32), T.alloc_var(T.int32), T.alloc_fragment((4, 40), T.float32)
        T.reduce_sum(mine, total)
        T.cumsum(tile[:, 8:24], dim=1, reverse=True)

    assert ops(program, "tile.reduce", "tile.scan", "parallel") == ["parallel", "tile.scan", "parallel"]


def test_atomics():
    @traced
    def program(A, N):
        tile = T.alloc_shared((8, 64), T.float32)
        old = T.atomic_add(N[0], 1, memory_order="release", return_prev=True)
        T.atomic_store(N[1], old + old + T.atomic_load(N[2], "acquire"))
        T.atomic_add(A[0, 0], tile, use_tma=True)
        T.atomic_max(A[0, :], 2)

    assert line_with(program, "tile.atomic<add> 1", "release") and line_with(program, "tile.load", "acquire")
    assert line_with(program, "tile.copy", "combiner<add>", 'prefer_instruction = "tma"')
    assert line_with(program, "tile.parallel", "in [64]") and line_with(program, "tile.atomic<max> 2.0")

    @refused("`memory_order` must be one of")
    def _(A, N):
        T.atomic_load(N[0], "release")  # here


def test_explicit_asynchrony():
    def body(A, N):
        tile, full = T.alloc_shared((8, 64), T.float32), T.alloc_barrier([128, 1])
        with T.ws(1):
            T.tma_copy(A[0, 0], tile, barrier=full[1])
            T.mbarrier_arrive(full)
        T.barrier_wait(full[1], 0)
        T.async_copy(A[8, 0], tile)
        T.ptx_wait_group(0)
        T.sync_threads(3, 128)
        T.tma_copy(tile, A[0, 0])
        T.tma_store_wait()
        N[0] = T.warp_reduce_max(N[T.get_lane_idx()])

    program = traced(body, threads=256)
    assert line_with(program, "arrivals = array<i64: 128, 1>") and line_with(program, "tile.threads 128 to 256")
    assert line_with(program, "bulk_copy", "signals", "[1]") and line_with(program, "copy_wait 0 for", "8x64xf32")
    assert line_with(program, "tile.barrier {count = 128 : i64, key = 3") and len(ops(program, "shuffle")) == 5


def test_views_transposes_and_patches():
    @T.prim_func
    def program(image: T.Tensor((2, 8, 8, 16), T.float16)):
        with T.Kernel(1):
            tile, flipped = T.alloc_shared((32, 16), T.float16), T.alloc_shared((16, 32), T.float16)
            T.im2col(image, tile, 0, 0, 3, 1, 1, 1)
            T.transpose(tile, flipped)
            words = T.view(T.reshape(image, (2048,)), (1024,), T.int32)
            T.copy(T.view(flipped, (256,), T.int32), words[0])

    assert line_with(program, 'tile.tensor "words" %arg0 sizes [1024]') and line_with(program, "tile.view", "256xi32")
    assert line_with(program, "tile.load", "[%arg2, %arg1]", "32x16xf16, shared")


@pytest.mark.parametrize(
    "make, width",
    [
        (layout.make_swizzled_layout, 128),
        (layout.make_half_bank_swizzled_layout, 64),
        (layout.make_quarter_bank_swizzled_layout, 32),
    ],
)
def test_swizzles_are_those_of_the_hardware(make, width):
    assert make(Buffer((2, 16, 128), T.float16, "shared")).table == panels((2, 16, 128), 16, width)


def test_layout_tables():
    assert layout.make_swizzled_layout(Buffer((3, 16), T.float16, "shared")).table == linear((3, 16), 8)
    assert T.Layout((2, 3), lambda i, j: [j, i]).table.table.tolist() == [0, 3, 1, 4, 2, 5]
    pairs = T.Fragment((2, 4), forward_thread_fn=lambda i, j: i * 2 + j // 2)
    assert pairs.table.table.tolist() == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert pairs.repeat((2, 1)).table.table[0].tolist() == [0, 1, 8, 9] and pairs.replicate(2).get_thread_size() == 8
    copies = T.Fragment((2,), forward_fn=lambda i, copy: (copy, i), replicate=3)
    assert np.array_equal(copies.table.table, [[0, 1]] * 3)
    with pytest.raises(CompileError, match=r"elements \[0\] and \[1\] in the same place"):
        T.Fragment((4,), forward_fn=lambda i: (i // 2, 0))


def test_annotations():
    @traced
    def program(A, N):
        tile, mine = T.alloc_shared((8, 64), T.float16), T.alloc_fragment((128,), T.int32)
        spread = T.Fragment((128,), forward_thread_fn=lambda i: i)
        T.annotate_layout({tile: layout.make_swizzled_layout(tile), mine: spread, A: lambda i, j: [j // 2, i, j % 2]})
        T.annotate_safe_value({N: -1})
        T.use_swizzle(8, order="column")
        T.disable_warp_group_reg_alloc()
        T.copy(tile, A[0, 0])
        T.copy(N[0], mine, loop_layout=spread)

    assert "xor = [56, 3]" in line_with(program, 'alloc "tile"') and "thread = [128:1*d0]" in line_with(
        program, '"mine"'
    )
    assert "sizes [32, 64, 2]" in line_with(program, 'tensor "A"') and "padding = -1" in line_with(
        program, 'tensor "N"'
    )
    assert line_with(program, 'disabled = ["register_budgets"], panel = 8 : i64, panel_by_column')
    assert line_with(program, "tile.parallel", "[8, 64]") and line_with(program, "tile.copy", "loop_layout")

    @refused("the layout puts elements [0] and [1] in the same place")
    def _(A, N):
        tile = T.alloc_shared((64,), T.float32)
        T.annotate_layout({tile: lambda i: i // 2})  # here


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda i, j: [i % 1024, j], "2097152 elements in 1048576 places"),
        (lambda i, j: [i // 2 * 2 + i // 2047, j], "in the same place"),
    ],
)
def test_a_colliding_layout_of_a_large_tensor_is_refused(forward, cause):
    with pytest.raises(CompileError, match=cause):

        @T.prim_func
        def program(A: T.Tensor((2048, 1024), T.float16)):
            with T.Kernel(1):
                T.annotate_layout({A: forward})


@pytest.mark.parametrize("column_major", [True, False])
def test_the_scheduler_visits_each_tile_once(column_major):
    visits = []

    @traced
    def program(A, N):
        scheduler = T.PersistentTileScheduler(5, 7, swizzle_size=4, column_major=column_major)
        visits.extend(scheduler.coord(tile) for tile in range(35))
        scheduler.init(T.get_block_binding())
        while scheduler.valid():
            A[scheduler.m_idx, scheduler.n_idx[0]] = 0
            scheduler.next_tile()
        for i, j in T.Persistent([5, 7], 4, T.get_block_binding(), group_size=4):
            A[i, j] = 0

    assert sorted(visits) == [(m, n) for m in range(5) for n in range(7)]
    assert visits[1] == ((0, 1) if column_major else (1, 0))
    assert line_with(program, "scf.for", "to 40 step 4") and line_with(program, "cmpi slt", ", 7 :")
