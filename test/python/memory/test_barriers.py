"""Shared memory is ordered wherever threads or engines exchange data. The simulator reports any race that is left."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run

ROW = T.Tensor((128,), "float32")


def compiled(function, target="sm_90a"):
    return tilec.compile(function, target=target)


def result(kernel, *inputs, shape=(128,), dtype="float32"):
    output = poisoned(shape, dtype)
    run(kernel, *inputs, output)
    return output


def barriers(kernel):
    return kernel.asm["nvvm"].count("nvvm.barrier")


def shared_bytes(kernel):
    return kernel.binary.launches[0].shared_bytes


@pytest.mark.parametrize("trips", [1, 3])
def test_an_exchange_and_its_repetition(trips):
    @T.prim_func
    def reverse(A: ROW, B: ROW):
        with T.Kernel(1):
            tx, s, value = T.get_thread_binding(), T.alloc_shared((128,), "float32"), T.alloc_var("float32")
            value = A[tx]
            for _ in T.serial(trips):
                s[tx] = value
                value = s[127 - tx] * 2
            B[tx] = value

    A, kernel = random(128), compiled(reverse)
    assert_equal(result(kernel, A), A.flip(0) * 2**trips)
    assert barriers(kernel) == min(trips, 2)


def test_a_few_threads_write_and_all_read():
    @T.prim_func
    def spread(A: ROW, B: ROW):
        with T.Kernel(1):
            tx, s = T.get_thread_binding(), T.alloc_shared((32,), "float32")
            if tx < 32:
                s[tx] = A[tx]
            B[tx] = s[tx // 4]

    A = random(128)
    assert_equal(result(compiled(spread), A), A[:32].repeat_interleave(4))


def test_no_block_barrier_stands_between_roles():
    @T.prim_func
    def hand_over(A: T.Tensor((3, 128), "float32"), B: T.Tensor((3, 128), "float32")):
        with T.Kernel(1, threads=256):
            tx, s = T.get_thread_binding(), T.alloc_shared((128,), "float32")
            full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
            if tx < 128:
                for k in T.serial(3):
                    T.mbarrier_wait_parity(full, k % 2)
                    B[k, tx] = s[127 - tx]
                    T.mbarrier_arrive(empty)
            if tx >= 128:
                for k in T.serial(3):
                    T.mbarrier_wait_parity(empty, k % 2 ^ 1)
                    s[tx - 128] = A[k, tx - 128]
                    T.mbarrier_arrive(full)

    A = random((3, 128))
    assert_equal(result(compiled(hand_over), A, shape=(3, 128)), A.flip(1))


@pytest.mark.parametrize("signal", ["every thread", "one thread", "named barrier"])
@pytest.mark.parametrize("storers", [32, 128])
def test_a_role_that_frees_a_tile_has_finished_storing_it(signal, storers):
    tiles = T.Tensor((4, 64, 64), "float32")

    @T.prim_func
    def relay(A: tiles, B: tiles):
        with T.Kernel(1, threads=128 + storers):
            tile, tx = T.alloc_shared((64, 64), "float32"), T.get_thread_binding()
            full, free = T.alloc_barrier(128), T.alloc_barrier(1 if signal == "one thread" else storers)
            if tx < 128:
                for k in T.serial(4):
                    for i, j in T.Parallel(64, 64):
                        tile[i, j] = A[k, i, j] * 2
                    T.barrier_arrive(full)
                    if signal == "named barrier":
                        T.sync_threads(5, 128 + storers)
                    else:
                        T.barrier_wait(free, k % 2)
            else:
                for k in T.serial(4):
                    T.barrier_wait(full, k % 2)
                    T.copy(tile, B[k, :, :])
                    if signal == "named barrier":
                        T.sync_threads(5, 128 + storers)
                    elif signal == "every thread" or tx == 127 + storers:
                        T.barrier_arrive(free)

    A, kernel = random((4, 64, 64)), compiled(relay)
    assert "bulk.tensor" in kernel.asm["ptx"]
    assert_equal(result(kernel, A, shape=A.shape), A * 2)


@pytest.mark.parametrize("loaded", [False, True])
def test_an_exchange_among_some_threads(loaded):
    @T.prim_func
    def reverse(mask: T.Tensor((128,), "int32"), A: ROW, B: ROW):
        with T.Kernel(1):
            tx, s = T.get_thread_binding(), T.alloc_shared((40,), "float32")
            if mask[tx] > 0 if loaded else tx < 40:
                s[tx] = A[tx]
                B[tx] = s[39 - tx]

    A, mask = random(128), (torch.arange(128) < 40).int()
    assert_equal(result(compiled(reverse), mask, A), torch.cat([A[:40].flip(0), poisoned(88)]))


def test_writes_by_some_threads_keep_their_order():
    @T.prim_func
    def overwrite(A: ROW, B: ROW):
        with T.Kernel(1):
            tx, s = T.get_thread_binding(), T.alloc_shared((128,), "float32")
            T.clear(s)
            if tx < 80:
                s[tx] = -1
                s[79 - tx] = A[tx]
            T.copy(s, B)

    A = random(128)
    assert_equal(result(compiled(overwrite), A), torch.cat([A[:80].flip(0), torch.zeros(48)]))


def test_one_write_repeated_by_some_threads_keeps_its_order():
    @T.prim_func
    def rotate(A: ROW, B: ROW):
        with T.Kernel(1):
            tx, s = T.get_thread_binding(), T.alloc_shared((80,), "float32")
            if tx < 80:
                for k in T.serial(3):
                    s[(tx + 20 * k) % 80] = A[tx]
            T.copy(s, B[0:80])

    A = random(128)
    assert_equal(result(compiled(rotate), A), torch.cat([A[:80].roll(40), poisoned(48)]))


def test_the_two_arms_of_a_branch_run_in_order():
    @T.prim_func
    def pass_on(A: ROW, B: ROW):
        with T.Kernel(1):
            tx, s = T.get_thread_binding(), T.alloc_shared((64,), "float32")
            place = tx % 64
            if tx < 64:
                s[place] = A[tx]
            else:
                B[tx] = s[place]

    A = random(128)
    assert_equal(result(compiled(pass_on), A), torch.cat([poisoned(64), A[:64]]))


def test_an_exchange_in_a_loop_of_uneven_length_is_refused():
    @T.prim_func
    def uneven(A: ROW, B: ROW):
        with T.Kernel(1):
            tx, s = T.get_thread_binding(), T.alloc_shared((128,), "float32")
            for _ in T.serial(tx % 3):
                s[tx] = A[tx]
                B[tx] = s[127 - tx]

    with pytest.raises(tilec.CompileError, match="exchange data through 's'"):
        compiled(uneven)


def test_a_row_for_each_thread_in_a_loop_of_uneven_length_is_no_exchange():
    @T.prim_func
    def powers(A: ROW, B: ROW):
        with T.Kernel(1):
            tx, s = T.get_thread_binding(), T.alloc_shared((128, 4), "float32")
            s[tx, 0] = A[tx]
            for k in T.serial(tx % 4):
                s[tx, k + 1] = s[tx, k] * 2
            B[tx] = s[tx, tx % 4]

    A = random(128)
    assert_equal(result(compiled(powers), A), A * 2 ** (torch.arange(128) % 4))


@pytest.mark.parametrize("writer", ["fill", "atomic", "copy"])
def test_every_kind_of_write_is_ordered_before_a_read(writer):
    tile = T.Tensor((256,), "int32")

    @T.prim_func
    def write_then_read(A: tile, B: tile):
        with T.Kernel(1):
            s = T.alloc_shared((256,), "int32")
            T.fill(s, 5)
            if writer == "atomic":
                T.atomic_add(s, A)
            elif writer == "copy":
                T.copy(A, s)
            for i in T.Parallel(256):
                B[i] = s[255 - i]

    A = random(256, "int32")
    wanted = {"fill": torch.full((256,), 5), "atomic": A + 5, "copy": A}[writer]
    assert_equal(result(compiled(write_then_read), A, shape=(256,), dtype="int32"), wanted.flip(0))


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_tiles_that_share_bytes_are_ordered(target):
    tile = T.Tensor((64, 64), "float32")

    @T.prim_func
    def two_transposes(A: tile, B: tile):
        with T.Kernel(1):
            first, second = T.alloc_shared((64, 64), "float32"), T.alloc_shared((64, 64), "float32")
            f = T.alloc_fragment((64, 64), "float32")
            for i, j in T.Parallel(64, 64):
                first[i, j] = A[i, j] * 2
            T.transpose(first, f)
            T.copy(f, second)
            for i, j in T.Parallel(64, 64):
                B[i, j] = second[63 - i, j]

    A, kernel = (
        random((64, 64)),
        tilec.compile(two_transposes, target=target, pass_configs={"tl.disable_tma_lower": True}),
    )
    assert_equal(result(kernel, A, shape=(64, 64)), (A * 2).T.flip(0))
    assert shared_bytes(kernel) == 64 * 64 * 4


@pytest.mark.parametrize("by_copy", [False, True])
def test_a_tile_that_a_loop_fills_in_pieces_keeps_its_bytes_through_the_loop(by_copy):
    tile = T.Tensor((64, 64), "float32")

    @T.prim_func
    def transpose_by_quarters(A: tile, B: tile):
        with T.Kernel(1):
            piece, whole = T.alloc_shared((16, 64), "float32"), T.alloc_shared((64, 64), "float32")
            f = T.alloc_fragment((16, 64), "float32")
            for k in T.serial(4):
                for i, j in T.Parallel(16, 64):
                    piece[i, j] = A[16 * k + i, j] * 2
                for i, j in T.Parallel(16, 64):
                    f[i, j] = piece[15 - i, j]
                if by_copy:
                    T.copy(f, whole[16 * k : 16 * k + 16, :])
                else:
                    for i, j in T.Parallel(16, 64):
                        whole[16 * k + i, j] = f[i, j]
            for i, j in T.Parallel(64, 64):
                B[i, j] = whole[j, i]

    A = random((64, 64))
    wanted = (A * 2).view(4, 16, 64).flip(1).reshape(64, 64).T
    assert_equal(result(compiled(transpose_by_quarters), A, shape=(64, 64)), wanted)


def test_a_tile_is_not_rewritten_while_an_engine_reads_it():
    @T.prim_func
    def stages(A: T.Tensor((64, 64), "float16"), B: T.Tensor((3, 64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            s, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.serial(3):
                for i, j in T.Parallel(64, 64):
                    s[i, j] = A[j, i] + k
                T.gemm(s, s, total)
                T.copy(s, B[k, :, :])
            T.copy(total, C)

    A, B, kernel = torch.randint(-9, 10, (64, 64)).half(), poisoned((3, 64, 64), "float16"), compiled(stages)
    tiles = torch.stack([A.T.double() + k for k in range(3)])
    assert_equal(result(kernel, A, B, shape=(64, 64)), (tiles @ tiles).sum(0))
    assert_equal(B, tiles)
    ptx = kernel.asm["ptx"]
    assert "cp.async.bulk.tensor" in ptx
    assert ptx.index("st.shared") < ptx.index("fence.proxy.async") < ptx.index("wgmma.mma_async")


@pytest.mark.parametrize("synchronized", [False, True])
def test_an_exchange_through_global_memory_needs_the_programs_own_barrier(synchronized):
    @T.prim_func
    def reverse(A: ROW, G: ROW, B: ROW):
        with T.Kernel(1):
            tx = T.get_thread_binding()
            G[tx] = A[tx]
            if synchronized:
                T.sync_threads()
            B[tx] = G[127 - tx]

    A, kernel = random(128), compiled(reverse)
    if synchronized:
        assert_equal(result(kernel, A, poisoned(128)), A.flip(0))
    else:
        with pytest.raises(tilec.RaceError, match="'G'"):
            kernel.simulate(A, poisoned(128), poisoned(128))


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_tile_operations_that_read_and_write_one_tensor_are_ordered(target):
    @T.prim_func
    def accumulate(A: T.Tensor((4, 32), "float32"), totals: T.Tensor((4,), "float32"), B: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            f, sums = T.alloc_fragment((4, 32), "float32"), T.alloc_fragment((4,), "float32")
            T.copy(A, f)
            T.copy(totals, sums)
            T.reduce_max(f, sums, dim=1, clear=False)
            T.copy(sums, totals)
            for i in T.Parallel(4):
                B[i] = totals[3 - i]

    A, totals = random((4, 32)), random(4) + 2
    wanted = A.amax(1).maximum(totals)
    assert_equal(result(compiled(accumulate, target), A, totals, shape=(4,)), wanted.flip(0))


def test_an_element_that_all_iterations_read_is_ordered_against_its_writers():
    @T.prim_func
    def weigh(X: T.Tensor((4, 2048), "float32"), W: T.Tensor((2048,), "float32"), Y: T.Tensor((2048,), "float32")):
        with T.Kernel(1):
            sums = T.alloc_fragment((2048,), "float32")
            T.clear(sums)
            for k in T.serial(4):
                for i in T.Parallel(2048):
                    W[i] = X[k, i] * 2
                for i in T.Parallel(2048):
                    sums[i] += X[k, i] * W[2047]
            T.copy(sums, Y)

    X = random((4, 2048))
    torch.testing.assert_close(result(compiled(weigh), X, poisoned(2048), shape=(2048,)), (X * 2 * X[:, -1:]).sum(0))


def test_the_limit_of_a_store_is_ordered_against_its_writers():
    square = T.Tensor((128, 128), "float16")

    @T.prim_func
    def first_rows(A: square, lengths: T.Tensor((128,), "int32"), C: square):
        with T.Kernel(1):
            tile, product = T.alloc_shared((128, 128), "float16"), T.alloc_fragment((128, 128), "float32")
            T.copy(A, tile)
            T.gemm(tile, tile, product, clear_accum=True)
            for i in T.Parallel(128):
                lengths[i] = i - 27
            for i, j in T.Parallel(128, 128):
                if i < lengths[127]:
                    C[i, j] = product[i, j]

    A = torch.randint(-3, 4, (128, 128)).half()
    wanted = (A.float() @ A.float()).index_fill(0, torch.arange(100, 128), torch.nan)
    assert_equal(result(compiled(first_rows), A, poisoned(128, "int32"), shape=(128, 128), dtype="float16"), wanted)


@pytest.mark.parametrize("work", ["scan", "reduction", "conversion", "fragment in shared memory"])
def test_the_compilers_own_buffers_are_ordered_when_barriers_are_disabled(work):
    @T.prim_func
    def kernel(A: ROW, B: ROW):
        with T.Kernel(1, threads=128):
            held, other, total = (T.alloc_fragment((size,), "float32") for size in (128, 128, 1))
            T.copy(A, held)
            if work == "scan":
                T.cummax(held, other)
            elif work == "reduction":
                T.reduce_max(held, total, 0)
                for i in T.Parallel(128):
                    other[i] = total[0]
            elif work == "conversion":
                for i in T.Parallel(128):
                    other[i] = held[i] + held[127 - i]
            else:
                other[127 - T.get_thread_binding()] = A[T.get_thread_binding()]
            T.copy(other, B)

    A = random(128)
    wanted = {"scan": A.cummax(0).values, "reduction": A.max().expand(128), "conversion": A + A.flip(0)}
    by_hand = tilec.compile(kernel, target="sm_90a", pass_configs={"tilec.disable": ["barriers"]})
    assert_equal(result(by_hand, A), wanted.get(work, A.flip(0)))


def test_a_tile_that_a_loop_only_reads_is_ordered_in_front_of_it():
    @T.prim_func
    def doubled(
        A: T.Tensor((64, 64), "float16"), B: T.Tensor((5, 64, 64), "float16"), C: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            for i, j in T.Parallel(64, 64):
                a[i, j] = A[i, j] * 2
            T.clear(total)
            for k in T.Pipelined(5, num_stages=2):
                T.copy(B[k, :, :], b)
                T.gemm(a, b, total)
            T.copy(total, C)

    kernel = tilec.compile(doubled, out_idx=-1, target="sm_90a")
    # A barrier in the loop would end each gemm within its own trip.
    assert "wait_group.sync.aligned \t1" in kernel.asm["ptx"]
    A, B = (random(shape, "int32").remainder(5).half() for shape in ((64, 64), (5, 64, 64)))
    assert torch.equal(run(kernel, A, B), 2 * A.float() @ B.float().sum(0))


@pytest.mark.parametrize(("shift", "is_private"), [(0, True), (1, False)])
def test_threads_that_keep_to_their_own_elements_need_no_barrier(shift, is_private):
    @T.prim_func
    def running_sums(A: T.Tensor((4, 256), "int32"), Row: T.Tensor((64,), "int32"), B: T.Tensor((256,), "int32")):
        with T.Kernel(1, threads=64):
            thread, sums = T.get_thread_binding(), T.alloc_shared((5, 256), "int32")
            for j in T.vectorized(4):
                sums[0, thread * 4 + j] = 0
            for i in T.serial(4):
                for j in T.vectorized(4):
                    sums[i + 1, thread * 4 + j] = sums[i, (thread + shift) % 64 * 4 + j] + A[i, thread * 4 + j]
            for j in T.vectorized(4):
                B[thread * 4 + j] = sums[Row[thread], thread * 4 + j]

    kernel = tilec.compile(running_sums, out_idx=-1, target="sm_80")
    assert ("bar.sync" not in kernel.asm["ptx"]) == is_private
    A, Row, sums = random((4, 256), "int32"), torch.randint(5, (64,), dtype=torch.int32), [torch.zeros(256).int()]
    for row in A:
        sums.append(sums[-1].roll(-4 * shift) + row)
    assert torch.equal(run(kernel, A, Row), torch.stack(sums)[Row.repeat_interleave(4), range(256)])


@pytest.mark.parametrize(("flip", "barrier"), [(0, None), (1, "bar.warp.sync"), (4, "bar.sync")])
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_parallel_loops_wait_only_for_the_threads_whose_elements_they_touch(flip, barrier, target):
    """A thread has four elements of a row, and a warp has four rows."""
    tile = T.Tensor((16, 32), "int32")

    @T.prim_func
    def program(A: tile, B: tile):
        with T.Kernel(1, threads=128):
            held = T.alloc_shared((16, 32), "int32")
            for i, j in T.Parallel(16, 32):
                held[i, j] = A[i, j] * 3
            for i, j in T.Parallel(16, 32):
                B[i, j] = held[i ^ flip, j] + i

    kernel, A = compiled(program, target), random((16, 32), "int32")
    assert [name for name in ("bar.warp.sync", "bar.sync") if name in kernel.asm["ptx"]] == [barrier] * bool(barrier)
    rows = torch.arange(16)
    assert_equal(result(kernel, A, shape=(16, 32), dtype="int32"), A[rows ^ flip] * 3 + rows[:, None])
