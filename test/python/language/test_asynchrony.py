"""Kernels that synchronize themselves, with automatic barriers left on."""

import pytest
import torch

import harness
import tilec
import tilec.language as T
from harness import poisoned, random
from language.running import arguments, assert_equal, compiled, run
from language.tracing import refused

STEPS = 5


def operands(rows=64):
    """Small integers, whose products and sums are exact."""
    a, b = (torch.randint(-4, 5, shape).half() for shape in ((rows, 64 * STEPS), (64 * STEPS, 64)))
    return a, b, poisoned((rows, 64))


def remarks_of(kernel):
    return "\n".join(message for _, _, message in kernel.remarks)


def test_producer_and_consumer_by_warp_group():
    def body(A, B, C):
        a, b = T.alloc_shared((2, 64, 64), T.float16), T.alloc_shared((2, 64, 64), T.float16)
        c, staged = T.alloc_fragment((64, 64), T.float32), T.alloc_shared((64, 64), T.float32)
        full, empty = T.alloc_barrier([128, 128]), T.alloc_barrier([128, 128])
        with T.ws(0):
            T.clear(c)
        for k in range(STEPS):
            with T.ws(1):
                T.barrier_wait(empty[k % 2], (k // 2 + 1) % 2)
                T.tma_copy(A[0, k * 64], a[k % 2, :, :], barrier=full[k % 2])
                T.tma_copy(B[k * 64, 0], b[k % 2, :, :], barrier=full[k % 2])
                T.barrier_arrive(full[k % 2])
            with T.ws(0):
                T.barrier_wait(full[k % 2], k // 2 % 2)
                T.wgmma_gemm(a[k % 2, :, :], b[k % 2, :, :], c)
                T.wait_wgmma(0)
                T.barrier_arrive(empty[k % 2])
        with T.ws(0):
            T.copy(c, staged)
            T.tma_copy(staged, C)
            T.tma_store_wait()

    A, B, C = operands()
    run(body, A, B, C, threads=256)
    assert_equal(C, A.float() @ B.float())


def test_ordinary_stores_are_fenced_for_another_roles_gemm():
    def body(A, B, C):
        a, b = T.alloc_shared((64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
        c, full, empty = T.alloc_fragment((64, 64), T.float32), T.alloc_barrier(128), T.alloc_barrier(128)
        with T.ws(1):
            for k in range(STEPS):
                T.barrier_wait(empty, k % 2 ^ 1)
                T.copy(A[0, k * 64], a)
                T.copy(B[k * 64, 0], b)
                T.barrier_arrive(full)
        with T.ws(0):
            for k in range(STEPS):
                T.barrier_wait(full, k % 2)
                T.gemm(a, b, c, clear_accum=k == 0)
                T.barrier_arrive(empty)
            T.copy(c, C)

    A, B, C = operands()
    run(body, A, B, C, threads=256)
    assert_equal(C, A.float() @ B.float())


def three_roles(consumer_registers):
    def body(A, B, C):
        a, b = T.alloc_shared((2, 128, 64), T.float16), T.alloc_shared((2, 64, 64), T.float16)
        top, bottom = T.alloc_fragment((64, 64), T.float32), T.alloc_fragment((64, 64), T.float32)
        full, empty = T.alloc_barrier([1, 1]), T.alloc_barrier([256, 256])

        def consume(c, row):
            T.set_max_nreg(consumer_registers, 1)
            for k in range(STEPS):
                T.mbarrier_wait_parity(full[k % 2], k // 2 % 2)
                T.gemm(a[k % 2, row : row + 64, :], b[k % 2, :, :], c, clear_accum=k == 0)
                T.mbarrier_arrive(empty[k % 2])
            T.copy(c, C[row, 0])

        tx = T.get_thread_binding()
        if tx < 128:
            consume(top, 0)
        elif tx < 256:
            consume(bottom, 64)
        else:
            T.dec_max_nreg(40)
            if tx < 288:
                for k in range(STEPS):
                    T.mbarrier_wait_parity(empty[k % 2], k // 2 % 2 ^ 1)
                    T.tma_copy(A[0, k * 64], a[k % 2, :, :], barrier=full[k % 2])
                    T.tma_copy(B[k * 64, 0], b[k % 2, :, :], barrier=full[k % 2])
                    T.sync_warp()
                    if T.shuffle_elect(128):
                        T.mbarrier_arrive_expect_tx(full[k % 2], 0)

    return body


@pytest.mark.parametrize("registers", [232, pytest.param(240, marks=pytest.mark.full)])
def test_register_budgets_are_honoured_only_if_they_fit(registers):
    A, B, C = operands(128)
    kernel = run(three_roles(registers), A, B, C, threads=384)
    assert_equal(C, A.float() @ B.float())
    assert kernel.asm["ptx"].count("setmaxnreg") == (3 if registers == 232 else 0)
    assert ("would hold 240 + 240 + 40" in remarks_of(kernel)) == (registers == 240)
    assert "setmaxnreg" not in remarks_of(kernel)


def test_a_budget_that_is_given_up_too_late_is_dropped():
    def body(Out):
        with T.ws(0):
            T.inc_max_nreg(240)
        T.sync_threads()
        with T.ws(1, 2):
            T.dec_max_nreg(24)
        Out[T.get_thread_binding()] = 1

    kernel = run(body, Out := poisoned(384), threads=384)
    assert_equal(Out, 1)
    assert "may wait for another before it gives up its registers" in remarks_of(kernel)


def test_named_barriers_hand_a_tile_back_and_forth():
    def body(A, Out):
        shared, tx = T.alloc_shared((128,), T.float32), T.get_thread_binding()
        if tx < 128:
            for k in range(3):
                T.sync_threads(100, 256)
                shared[tx] = A[k, tx]
                T.named_barrier_arrive(116, 256)
        else:
            for k in range(3):
                T.named_barrier_arrive(100, 256)
                T.sync_threads(116, 256)
                Out[k, tx - 128] = shared[255 - tx]

    A, Out = random((3, 128)), poisoned((3, 128))
    run(body, A, Out, threads=256)
    assert_equal(Out, A.flip(1))


def test_each_warp_group_computes_the_id_of_its_barrier():
    def body(A, Out):
        shared, tx = T.alloc_shared((256,), T.float32), T.get_thread_binding()
        shared[tx] = A[tx]
        T.sync_threads(100 + tx // 128, 128)
        Out[tx] = shared[tx ^ 127]

    unsynchronized = {tilec.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
    run(body, A := random(256), Out := poisoned(256), threads=256, pass_configs=unsynchronized)
    assert_equal(Out, A.view(2, 128).flip(1).flatten())


@pytest.mark.parametrize("target", [None, pytest.param("sm_80", marks=pytest.mark.full)])
def test_gathering_rows_with_asynchronous_moves(target):
    def body(A, Rows, Out):
        tiles, plain = T.alloc_shared((2, 16, 32), T.float32), T.alloc_shared((16, 32), T.float32)
        tx = T.get_thread_binding()

        def gather(k):
            row = Rows[k * 16 + tx // 8]
            source, target = (
                T.access_ptr(A[row, tx % 8 * 4], "r", 4),
                T.access_ptr(tiles[k % 2, tx // 8, tx % 8 * 4], "w"),
            )
            T.ptx_cp_async(target, source, 4, row != 7)
            T.ptx_commit_group()

        T.async_copy(A[0, 0], plain)
        gather(0)
        for k in range(3):
            gather(k + 1)
            T.ptx_wait_group(1)
            for i, j in T.Parallel(16, 32):
                Out[k * 16 + i, j] = tiles[k % 2, 15 - i, j] + plain[15 - i, j]
        T.ptx_wait_group(0)

    A, Rows, Out = random((20, 32)), torch.randint(0, 24, (64,), dtype=torch.int32), poisoned((48, 32))
    Rows[3] = 7
    run(body, A, Rows, Out, target=target)
    gathered = torch.cat([A, torch.zeros(4, 32)])[Rows] * (Rows != 7)[:, None]
    assert_equal(Out, (gathered[:48].view(3, 16, 32) + A[:16]).flip(1).view(48, 32))


def test_moves_leave_the_rest_of_a_tile_as_it_was():
    def body(A, Out):
        tile, tx = T.alloc_shared((128, 8), T.float32), T.get_thread_binding()
        T.fill(tile, 3)
        T.ptx_cp_async(T.access_ptr(tile[tx, 0], "w"), T.access_ptr(A[tx, 0]), 4)
        T.ptx_commit_group()
        T.ptx_wait_group(0)
        for i, j in T.Parallel(128, 8):
            Out[i, j] = tile[i, j]

    A, Out = random((128, 4)), poisoned((128, 8))
    run(body, A, Out)
    assert_equal(Out, torch.nn.functional.pad(A, (0, 4), value=3))


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_tile_fetched_past_the_last_trip_lands_before_its_bytes_are_reused(target):
    def body(A, Out):
        tiles, staged = T.alloc_shared((2, 128, 8), T.int32), T.alloc_shared((256, 8), T.int32)
        total = T.alloc_fragment((128, 8), T.int32)
        T.clear(total)
        T.async_copy(A[0, :, :], tiles[0, :, :])
        for k in range(3):
            T.async_copy(A[k + 1, :, :], tiles[(k + 1) % 2, :, :])
            T.ptx_wait_group(1)
            for i, j in T.Parallel(128, 8):
                total[i, j] += tiles[k % 2, i, j]
        T.copy(total, staged[128:, :])
        for i, j in T.Parallel(128, 8):
            Out[i, j] = staged[255 - i, j]
        T.ptx_wait_group(0)

    A, Out = random((4, 128, 8), "int32"), poisoned((128, 8), "int32")
    kernel = compiled(body, A, Out, target=target)
    kernel.simulate(*arguments(A, Out))
    assert_equal(Out, A[:3].sum(0).flip(0))


def test_moves_signal_an_mbarrier():
    def body(A, Out):
        tile, landed, tx = T.alloc_shared((512,), T.float32), T.alloc_barrier(128), T.get_thread_binding()
        with T.ws(1):
            T.ptx_cp_async(T.access_ptr(tile, "w", offset=tx % 128 * 4), T.address_of(A[tx % 128 * 4]), 4)
            T.cp_async_barrier_noinc(landed)
        with T.ws(0):
            T.barrier_wait(landed, 0)
            for i in T.Parallel(512):
                Out[i] = tile[511 - i]

    A, Out = random(512), poisoned(512)
    run(body, A, Out, threads=256)
    assert_equal(Out, A.flip(0))


def test_a_role_gathers_the_operand_of_gemms_that_stay_in_flight():
    def body(A, Rows, B, C):
        a, b = T.alloc_shared((2, 64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
        c, tx = T.alloc_fragment((64, 64), T.float32), T.get_thread_binding()
        full, empty = T.alloc_barrier([128, 128]), T.alloc_barrier([128, 128])
        T.copy(B, b)
        if tx < 128:
            T.clear(c)
            for k in range(4):
                T.barrier_wait(full[k % 2], k // 2)
                T.wgmma_gemm(a[k % 2, :, :], b, c, transpose_B=True)
                T.wait_wgmma(1)
                if k > 0:
                    T.barrier_arrive(empty[(k - 1) % 2])
            T.wait_wgmma(0)
            T.copy(c, C)
        else:
            for k in range(4):
                T.barrier_wait(empty[k % 2], k // 2 ^ 1)
                for i, j in T.Parallel(64, 8):
                    T.ptx_cp_async(T.access_ptr(a[k % 2, i, j * 8]), T.access_ptr(A[Rows[k * 64 + i], j * 8]), 8)
                T.cp_async_barrier_noinc(full[k % 2])

    A, B = (torch.randint(-3, 4, (rows, 64)).half() for rows in (90, 64))
    Rows, C = torch.randint(0, 90, (256,), dtype=torch.int32), poisoned((64, 64))
    run(body, A, Rows, B, C, threads=256)
    assert_equal(C, A[Rows].float().view(4, 64, 64).sum(0) @ B.float().T)


def test_each_warp_issues_its_own_copy():
    def body(A, Out):
        tile, landed, warp = T.alloc_shared((4, 8, 32), T.float32), T.alloc_barrier(128), T.get_warp_idx()
        T.tma_copy(A[(3 - warp) * 8, 0], tile[warp, :, :], barrier=landed, leader_scope_threads=32)
        T.barrier_arrive(landed)
        T.barrier_wait(landed, 0)
        T.copy(tile, Out)

    A, Out = random((32, 32)), poisoned((4, 8, 32))
    run(body, A, Out)
    assert_equal(Out, A.view(4, 8, 32).flip(0))


def test_a_wrong_protocol_is_reported():
    def body(A):
        barrier = T.alloc_barrier(256)
        T.barrier_arrive(barrier)
        T.barrier_wait(barrier, 0)

    with pytest.raises(tilec.DeadlockError, match=r"T\.barrier_wait\(barrier, 0\)"):
        compiled(body, A := random(1)).simulate(*arguments(A))


def test_blocks_exchange_data_across_grid_barriers():
    @tilec.jit
    def rotate(X, turns):
        X: T.Tensor((4, 64), T.float32)
        Out, other = T.empty((4, 64), T.float32), T.alloc_global((4, 64), T.float32)
        with T.Kernel(2, 2, threads=64) as (x, y):
            block, tx = y * 2 + x, T.get_thread_binding()
            Out[block, tx] = X[block, tx]
            for _ in range(turns):
                T.sync_grid()
                other[block, tx] = Out[(block + 1) % 4, 63 - tx]
                T.sync_grid()
                Out[block, tx] = other[block, tx]
        return Out

    X = random((4, 64))
    assert_equal(harness.run(rotate, X, 3), X.roll(-3, 0).flip(1))
    assert [launch.cooperative for launch in rotate.compile(X, 3).binary.launches] == [True]


@pytest.mark.full
def test_no_load_runs_ahead_of_a_grid_barrier():
    def body(A, Published, Out):
        a, c, block = T.alloc_shared((64, 64), T.float16), T.alloc_fragment((64, 64), T.float32), T.get_block_binding()
        T.copy(A[block * 64, 0], a)
        T.copy(a, Published[block * 64, 0])
        T.sync_grid()
        for k in T.Pipelined(3, num_stages=2):
            T.copy(Published[k * 64, 0], a)
            T.gemm(a, a, c, clear_accum=k == 0)
        T.copy(c, Out[block, :, :])

    A, Out = torch.randint(-3, 4, (192, 64)).half(), poisoned((3, 64, 64))
    run(body, A, poisoned((192, 64), "float16"), Out, grid=(3,))
    tiles = A.float().view(3, 64, 64)
    assert_equal(Out, (tiles @ tiles).sum(0))


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("sm_80", marks=pytest.mark.full)])
def test_dependent_launches_and_the_cache_hint(target):
    @T.prim_func
    def chain(
        A: T.Tensor((64, 64 * STEPS), T.float16), B: T.Tensor((64 * STEPS, 64), T.float16), C: T.Tensor((64, 64))
    ):
        doubled = T.alloc_global((64, 64 * STEPS), T.float16)
        with T.Kernel(STEPS) as k:
            T.annotate_l2_hit_ratio({A: 0.75})
            T.pdl_trigger()
            for i, j in T.Parallel(64, 64):
                doubled[i, k * 64 + j] = A[i, k * 64 + j] * 2
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            T.clear(c)
            T.pdl_sync()
            for k in T.Pipelined(STEPS, num_stages=2):
                T.copy(doubled[0, k * 64], a)
                T.copy(B[k * 64, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C)

    kernel, (A, B, C), overlaps = tilec.compile(chain, target=target), operands(), target == "sm_90a"
    harness.run(kernel, A, B, C)
    assert_equal(C, 2 * A.float() @ B.float())
    ptx = kernel.asm["ptx"]
    assert [launch.dependent for launch in kernel.binary.launches] == [overlaps, overlaps]
    # The first kernel waits as it starts, and the second in both its roles.
    assert (ptx.count("griddepcontrol.wait"), ptx.count("launch_dependents")) == ((3, 1) if overlaps else (0, 0))
    assert "evict_last.b64" in ptx and ", 0.75;" in ptx


def test_a_warp_schedule_leaves_the_result_alone():
    def body(A, Out):
        tile = T.alloc_shared((64,), T.float32)
        roles = [T.WSRole("load", warps_lo=0, warps_hi=4), T.WSRole("use", warps_lo=4, warps_hi=8, max_nreg=240)]
        steps = {
            "load": [T.WSSync.producer_acquire("p"), "in", T.WSSync.producer_commit("p")],
            "use": [T.WSSync.consumer_wait("p"), "out", T.WSSync.consumer_release("p")],
        }
        scopes = [T.WSScope("rows", steps), T.WSScope(T.WSScope.ROOT, {"load": ["rows"], "use": ["rows"]})]
        T.annotate_ws_schedule(T.WSSchedule(8, roles, [T.WSPipeline("p", [tile], 2)], scopes))
        for k in T.serial(3, annotations={T.WSID: "rows"}):
            T.copy(A[k, :], tile, annotations={T.WSID: "in"})
            with T.ws_op("out"):
                T.copy(tile, Out[k, :])

    run(body, A := random((3, 64)), Out := poisoned((3, 64)))
    assert_equal(Out, A)


def test_refusals():
    @refused("the hit ratio of `A` must be a constant from 0 to 1, not `1.5`")
    def _(A, N):
        T.annotate_l2_hit_ratio({A: 1.5})  # here

    @refused("moves 4, 8 or 16 bytes, not 3 elements of int32")
    def _(A, N):
        T.ptx_cp_async(T.access_ptr(T.alloc_shared((64,), T.int32)), T.access_ptr(N), 3)  # here

    @refused("`cta_id` needs a T.ClusterKernel")
    def _(A, N):
        T.mbarrier_arrive(T.alloc_barrier(1), 1)  # here
