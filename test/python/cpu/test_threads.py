"""Code that names its thread means on the CPU what it would if all the threads ran in step."""

import pytest
import torch

import tilec
import tilec.language as T
from cpu.natively import run
from harness import poisoned, random
from language.running import assert_equal, compiled

THREADS = torch.arange(128)


def test_a_value_outlives_a_barrier():
    def body(A, Out):
        tx, tile = T.get_thread_binding(), T.alloc_shared((128,), T.int32)
        mine = A[tx]
        tile[tx] = mine
        tile[tx ^ 1] = tile[tx] * 2
        Out[tx] = tile[tx] + tile[127 - tx] + mine

    A, Out = random(128, "int32"), poisoned(128, "int32")
    run(body, A, Out)
    doubled = 2 * A[THREADS ^ 1]
    assert_equal(Out, doubled + doubled.flip(0) + A)


def test_a_tree_of_sums():
    def body(A, Out):
        tx, tile = T.get_thread_binding(), T.alloc_shared((128,), T.int32)
        tile[tx] = A[tx]
        for step in T.serial(7):
            T.sync_threads()
            if tx < 64 >> step:
                tile[tx] += tile[tx + (64 >> step)]
        if T.shuffle_elect(0):
            Out[0] = tile[0]

    A, Out = random(128, "int32"), poisoned(1, "int32")
    run(body, A, Out)
    assert_equal(Out, A.sum())


def test_each_thread_has_its_own_locals_and_views():
    def body(A, Out):
        tx, row = T.get_thread_binding(), T.alloc_local((4,), T.int32)
        halves, steps = T.view(row, (8,), T.int16), T.alloc_var(T.int32, 0)
        for k in T.serial(4):
            row[k] = A[tx, k]
            steps += 1
        T.sync_threads()
        Out[tx] = halves[2 * (tx % 4)] + steps

    A, Out = random((128, 4), "int32"), poisoned(128, "int32")
    run(body, A, Out)
    assert_equal(Out, A[THREADS, THREADS % 4] + 4)


def test_threads_leave_a_loop_at_different_trips():
    def body(A, Out):
        tx, total = T.get_thread_binding(), T.alloc_var(T.int32, 0)
        for k in T.serial(tx % 9):
            if A[tx, k] < 0:
                break
            total += A[tx, k]
        Out[tx] = total

    A, Out = random((128, 8), "int32") + 50, poisoned(128, "int32")
    run(body, A, Out)
    counted = (torch.arange(8) < THREADS[:, None] % 9) & (A >= 0).cumprod(1).bool()
    assert_equal(Out, (A * counted).sum(1))


@pytest.mark.parametrize("as_while", [False, True])
def test_threads_exchange_in_a_loop_of_unequal_trips(as_while):
    def body(A, Out):
        tx, tile, trip = T.get_thread_binding(), T.alloc_shared((128,), T.int32), T.alloc_var(T.int32, 0)
        tile[tx] = A[tx]
        if as_while:
            while trip < tx % 5:
                tile[tx] += tile[(tx + 1) % 128]
                trip += 1
        else:
            for _ in T.serial(tx % 5):
                tile[tx] += tile[(tx + 1) % 128]
        Out[tx] = tile[tx]

    A, Out = random(128, "int32"), poisoned(128, "int32")
    run(body, A, Out)
    for trip in range(4):
        A = A + A.roll(-1) * (trip < THREADS % 5)
    assert_equal(Out, A)


def test_threads_that_returned_miss_what_follows_a_barrier():
    def body(A, Out):
        tx, tile = T.get_thread_binding(), T.alloc_shared((128,), T.int32)
        tile[tx] = -1
        if A[tx] < 0:
            T.thread_return()
        tile[tx] = A[tx]
        T.sync_threads()
        Out[tx] = tile[127 - tx]

    A, Out = random(128, "int32"), torch.full((128,), 777, dtype=torch.int32)
    run(body, A, Out)
    assert_equal(Out, torch.where(A < 0, 777, A.flip(0).clamp(min=-1)))


def test_an_atomic_happens_on_each_thread_and_a_tile_op_once():
    def body(Counts, Tickets):
        tx, partial = T.get_thread_binding(), T.alloc_var(T.int32, 0)
        Tickets[tx] = T.atomic_add(Counts[0], 1, return_prev=True)
        for i in T.Parallel(1000):
            partial += i
        T.atomic_add(Counts[1], partial)
        if tx >= 96:
            T.atomic_add(Counts[2], 1)
            for _ in T.Parallel(7):
                T.atomic_add(Counts[3], 1)

    Counts, Tickets = torch.zeros(4, dtype=torch.int32), poisoned(128, "int32")
    run(body, Counts, Tickets)
    assert_equal(Counts, [128, sum(range(1000)), 32, 7])
    assert_equal(Tickets.sort().values, THREADS)


def test_a_fragment_that_threads_fill_differently_is_each_thread_s_own():
    def body(A, Out):
        tx, total = T.get_thread_binding(), T.alloc_fragment((1,), T.int32)
        T.fill(total, 3)
        for k in T.serial(4):
            total[0] += A[tx, k]
        Out[tx] = total[0]

    A, Out = random((128, 4), "int32"), poisoned(128, "int32")
    run(body, A, Out)
    assert_equal(Out, A.sum(1) + 3)


def test_a_count_over_the_block_and_a_barrier_with_a_name():
    def body(A, Out):
        tx = T.get_thread_binding()
        for k in T.serial(2):
            Out[k, tx] = T.syncthreads_count(A[k, tx] > 0)
            T.sync_threads(1, 128)

    A, Out = random((2, 128), "int32"), poisoned((2, 128), "int32")
    run(body, A, Out)
    assert_equal(Out, (A > 0).sum(1, keepdim=True))


def test_layouts_and_asynchrony_change_nothing():
    def body(A, Out):
        tile, held = T.alloc_shared((32, 32), T.float16), T.alloc_fragment((32, 32), T.float16)
        if hinted:
            T.annotate_layout({tile: tilec.layout.make_swizzled_layout(tile)})
            T.annotate_layout({held: tilec.layout.make_fully_replicated_layout_fragment(held, 128)})
            T.async_copy(A, tile)
            T.ptx_wait_group(0)
        else:
            T.copy(A, tile)
        T.copy(tile, held)
        T.copy(held, Out)

    code = set()
    for hinted in (False, True):  # noqa: B007  (the body reads it)
        A, Out = random((32, 32), "float16"), poisoned((32, 32), "float16")
        code.add(run(body, A, Out).asm["object"])
        assert_equal(Out, A)
    assert len(code) == 1


def _shuffle(A):
    A[0] = T.shfl_xor(A[1], 1)


def _vote(A):
    A[0] = T.ballot(A[1] > 0)


def _mbarrier(A):
    T.mbarrier_arrive(T.alloc_barrier(128))


def _grid(A):
    T.sync_grid()


def _between_ranges(A):
    if T.get_thread_binding() < 64:
        T.sync_threads(1, 128)
    else:
        T.sync_threads(1, 128)


def _between_odd_and_even_warps(A):
    if T.get_warp_idx() % 2 == 0:
        T.sync_threads(1, 128)
    else:
        T.sync_threads(1, 128)


@pytest.mark.parametrize("body", [_shuffle, _vote, _mbarrier, _grid, _between_ranges, _between_odd_and_even_warps])
def test_what_needs_a_gpu_is_refused_with_a_way_forward(body):
    with pytest.raises(tilec.CompileError, match=r"needs the threads of a GPU.*simulate") as caught:
        compiled(body, random(2, "int32"), target="cpu")
    assert caught.value.lines
