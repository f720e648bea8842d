"""Layout inference, conversions and replication give the sequential answer for any shape on any threads."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import poisoned, random, run


def result(function, *inputs, shape, dtype="float32", target="sm_90a"):
    """Runs a kernel whose last parameter is its output."""
    output = poisoned(shape, dtype)
    run(tilec.compile(function, target=target), *inputs, output)
    return output


def assert_equal(got, wanted):
    torch.testing.assert_close(got, wanted.to(got.dtype), rtol=0, atol=0, equal_nan=True)


def whole_numbers(shape, dtype="float32"):
    return torch.randint(-9, 10, shape).to(getattr(torch, dtype))


def remarks_of(kernel):
    return " ".join(remark[-1] for remark in kernel.remarks)


@pytest.mark.parametrize(("shape", "threads"), [((1, 200), 128), ((7, 33), 96), ((3, 1000), 192), ((5, 3), 384)])
def test_any_shape_on_any_threads(shape, threads):
    @T.prim_func
    def increment(A: T.Tensor(shape, "float32"), B: T.Tensor(shape, "float32")):
        with T.Kernel(1, threads=threads):
            f = T.alloc_fragment(shape, "float32")
            T.copy(A, f)
            for i, j in T.Parallel(*shape):
                f[i, j] += 1
            T.copy(f, B)

    A = random(shape)
    assert_equal(result(increment, A, shape=shape), A + 1)


def test_a_short_first_loop_does_not_fix_the_layout():
    @T.prim_func
    def short_then_long(A: T.Tensor((160,), "float32"), B: T.Tensor((160,), "float32")):
        with T.Kernel(1):
            f = T.alloc_fragment((160,), "float32")
            for i in T.Parallel(40):
                f[i] = A[i] * 2
            for i in T.Parallel(160):
                f[i] = f[i] if i < 40 else A[i]
            T.copy(f, B)

    A = random(160)
    assert_equal(result(short_then_long, A, shape=(160,)), torch.cat([A[:40] * 2, A[40:]]))


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
@pytest.mark.parametrize(("first", "second"), [("Square", "Square"), ("FullCol", "FullRow"), ("FullRow", "FullCol")])
def test_an_accumulator_feeds_the_next_gemm(first, second, target):
    tile = T.Tensor((64, 64), "float16")

    @T.prim_func
    def chain(A: tile, B: tile, C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            product, total = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            cast = T.alloc_fragment((64, 64), "float16")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, product, clear_accum=True, policy=T.GemmWarpPolicy[first])
            T.copy(product, cast)
            T.gemm(cast, b, total, clear_accum=True, policy=T.GemmWarpPolicy[second])
            T.copy(total, C)

    A, B, C = whole_numbers((64, 64), "float16"), whole_numbers((64, 64), "float16"), poisoned((64, 64))
    kernel = tilec.compile(chain, target=target)
    run(kernel, A, B, C)
    assert_equal(C, (A.double() @ B.double()).half().double() @ B.double())
    if first == "FullCol":
        assert "goes through shared memory" in remarks_of(kernel)


def test_a_neighbour_held_by_another_thread():
    @T.prim_func
    def add_next(A: T.Tensor((64,), "float32"), B: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            f, g = T.alloc_fragment((64,), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(A, f)
            for i in T.Parallel(64):
                g[i] = f[i] + f[(i + 1) % 64]
            T.copy(g, B)

    A = random(64)
    assert_equal(result(add_next, A, shape=(64,)), A + A.roll(-1))


def test_a_fragment_plus_its_transpose():
    @T.prim_func
    def symmetrize(A: T.Tensor((32, 32), "float32"), B: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            f = T.alloc_fragment((32, 32), "float32")
            T.copy(A, f)
            for i, j in T.Parallel(32, 32):
                B[i, j] = f[i, j] - f[j, i]

    A = random((32, 32))
    assert_equal(result(symmetrize, A, shape=(32, 32)), A - A.T)


def test_grouped_broadcast():
    @T.prim_func
    def scale(A: T.Tensor((8, 96), "float32"), S: T.Tensor((8, 3), "float32"), B: T.Tensor((8, 96), "float32")):
        with T.Kernel(1):
            f, scales = T.alloc_fragment((8, 96), "float32"), T.alloc_fragment((8, 3), "float32")
            T.copy(A, f)
            T.copy(S, scales)
            for i, j in T.Parallel(8, 96):
                f[i, j] *= scales[i, j // 32]
            T.copy(f, B)

    A, S = random((8, 96)), random((8, 3))
    assert_equal(result(scale, A, S, shape=(8, 96)), A * S.repeat_interleave(32, dim=1))


def test_a_copy_into_some_rows_keeps_the_others():
    @T.prim_func
    def patch(A: T.Tensor((16, 32), "float32"), P: T.Tensor((8, 32), "float32"), B: T.Tensor((16, 32), "float32")):
        with T.Kernel(1):
            f = T.alloc_fragment((16, 32), "float32")
            T.copy(A, f)
            T.copy(P, f[5:13, :])
            T.copy(f, B)

    A, P = random((16, 32)), random((8, 32))
    assert_equal(result(patch, A, P, shape=(16, 32)), torch.cat([A[:5], P, A[13:]]))


def test_a_serial_walk_along_the_rows_of_an_accumulator():
    @T.prim_func
    def row_sums(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            a, product = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            sums = T.alloc_fragment((64,), "float32")
            T.copy(A, a)
            T.gemm(a, a, product, clear_accum=True)
            T.clear(sums)
            for i in T.Parallel(64):
                for j in T.serial(64):
                    sums[i] += product[i, j]
            T.copy(sums, B)

    A = whole_numbers((64, 64), "float16")
    assert_equal(result(row_sums, A, shape=(64,)), (A.double() @ A.double()).sum(1))


def test_a_layout_that_collides_is_refused():
    with pytest.raises(tilec.CompileError, match=r"\(0,?\).*\(1,?\)|\[0\].*\[1\]"):

        @T.prim_func
        def collide(A: T.Tensor((64,), "float32")):
            with T.Kernel(1):
                s = T.alloc_shared((64,), "float32")
                T.annotate_layout({s: T.Layout((64,), lambda i: i // 2)})
                T.copy(A, s)


@pytest.mark.parametrize("atomic", [False, True])
def test_an_effect_happens_once_however_many_threads_hold_the_element(atomic):
    @T.prim_func
    def accumulate(A: T.Tensor((8, 64), "float32"), B: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            f, sums = T.alloc_fragment((8, 64), "float32"), T.alloc_fragment((8,), "float32")
            T.copy(A, f)
            T.reduce_sum(f, sums, dim=1)
            for i in T.Parallel(8):
                if atomic:
                    T.atomic_add(B[i], sums[i])
                else:
                    B[i] += sums[i]

    A, B = whole_numbers((8, 64)), whole_numbers((8,))
    wanted = B + A.sum(1)
    run(tilec.compile(accumulate, target="sm_90a"), A, B)
    assert_equal(B, wanted)


def test_a_loop_updates_every_replica_and_stores_once():
    @T.prim_func
    def both(A: T.Tensor((4,), "float32"), count: T.Tensor((4,), "int32"), B: T.Tensor((4, 128), "float32")):
        with T.Kernel(1):
            f = T.alloc_fragment((4,), "float32")
            T.annotate_layout({f: tilec.layout.make_fully_replicated_layout_fragment(f, 128)})
            for i in T.Parallel(4):
                f[i] = A[i]
                count[i] += 1
            for i, j in T.Parallel(4, 128):
                B[i, j] = f[i]

    A, count = random(4), torch.zeros(4, dtype=torch.int32)
    assert_equal(result(both, A, count, shape=(4, 128)), A[:, None].expand(4, 128))
    assert count.tolist() == [1] * 4


@pytest.mark.parametrize("threads", [32, 96, 128])
def test_replicas_count_once_in_a_sum(threads):
    @T.prim_func
    def total(A: T.Tensor((16,), "float32"), B: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=threads):
            f, out = T.alloc_fragment((16,), "float32"), T.alloc_fragment((1,), "float32")
            copies = T.Fragment((16,), forward_thread_fn=lambda i, r: r * 16 + i, replicate=threads // 16)
            T.annotate_layout({f: copies})
            T.copy(A, f)
            T.reduce_sum(f, out, dim=0)
            T.copy(out, B)

    A = whole_numbers((16,))
    assert_equal(result(total, A, shape=(1,)), A.sum(0, keepdim=True))


def test_spare_threads_do_nothing():
    @T.prim_func
    def twenty(count: T.Tensor((1,), "int32"), B: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(20):
                B[i] = i
                T.atomic_add(count[0], 1)

    count = torch.zeros(1, dtype=torch.int32)
    assert_equal(result(twenty, count, shape=(128,)), torch.cat([torch.arange(20.0), poisoned(108)]))
    assert count.item() == 20


def test_the_arm_not_taken_is_not_loaded():
    @T.prim_func
    def pad(A: T.Tensor((10,), "float32"), B: T.Tensor((32,), "float32")):
        with T.Kernel(1):
            s = T.alloc_shared((10,), "float32")
            T.copy(A, s)
            for i in T.Parallel(32):
                B[i] = A[i] + s[i] if i < 10 else 0

    A = random(10)
    assert_equal(result(pad, A, shape=(32,)), torch.cat([A * 2, torch.zeros(22)]))


@pytest.mark.parametrize("allocate", [T.alloc_shared, T.alloc_fragment])
def test_a_condition_that_its_body_changes_is_tested_afresh(allocate):
    @T.prim_func
    def once(B: T.Tensor((2, 128), "float32")):
        with T.Kernel(1):
            flag = allocate((1,), "int32")
            T.fill(flag, 1)
            if flag[0] > 0:
                T.clear(flag)
                T.fill(B[0, :], 1)
            if flag[0] > 0:
                T.fill(B[1, :], 2)

    assert_equal(result(once, shape=(2, 128)), torch.stack([torch.ones(128), poisoned(128)]))


def test_what_one_thread_stores_in_a_fragment_reaches_the_others():
    @T.prim_func
    def broadcast(A: T.Tensor((128,), "float32"), B: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            tx, f = T.get_thread_binding(), T.alloc_fragment((1,), "float32")
            T.clear(f)
            if tx == 37:
                f[0] = A[tx]
            for i in T.Parallel(128):
                B[i] = f[0]

    A = random(128)
    assert_equal(result(broadcast, A, shape=(128,)), A[37].expand(128))


def test_a_fragment_that_every_thread_stores_to_is_its_own():
    @T.prim_func
    def column_sums(A: T.Tensor((4, 128), "float32"), B: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            tx, total = T.get_thread_binding(), T.alloc_fragment((1,), "float32")
            T.clear(total)
            for k in T.serial(4):
                if A[k, tx] > 0:
                    total[0] += A[k, tx]
            B[tx] = total[0]

    A = whole_numbers((4, 128))
    assert_equal(result(column_sums, A, shape=(128,)), A.relu().sum(0))


def test_the_maximum_of_nothing_but_nan_is_nan():
    @T.prim_func
    def row_max(A: T.Tensor((3, 200), "float32"), B: T.Tensor((3,), "float32")):
        with T.Kernel(1):
            f, out = T.alloc_fragment((3, 200), "float32"), T.alloc_fragment((3,), "float32")
            T.copy(A, f)
            T.reduce_max(f, out, dim=1)
            T.copy(out, B)

    A = random((3, 200))
    A[0], A[1, 7], A[2] = torch.nan, torch.nan, -torch.inf
    wanted = torch.tensor([torch.nan, A[1].nan_to_num(-torch.inf).max(), -torch.inf])
    assert_equal(result(row_max, A, shape=(3,)), wanted)


@pytest.mark.parametrize("flag", [0, 1])
def test_a_range_of_threads_under_a_loaded_condition(flag):
    @T.prim_func
    def upper_half(go: T.Tensor((1,), "int32"), A: T.Tensor((256,), "float32"), B: T.Tensor((256,), "float32")):
        with T.Kernel(1):
            if T.get_thread_binding() >= 64 and go[0] > 0:
                T.copy(A, B)

    A, go = random(256), torch.tensor([flag], dtype=torch.int32)
    assert_equal(result(upper_half, go, A, shape=(256,)), A if flag else poisoned(256))


@pytest.mark.parametrize("form", ["if", "loaded", "for"])
def test_a_tile_operation_on_threads_chosen_at_run_time_is_refused(form):
    @T.prim_func
    def some(n: T.int32, A: T.Tensor((256,), "float32"), B: T.Tensor((256,), "float32")):
        with T.Kernel(1):
            tx = T.get_thread_binding()
            if form == "if":
                if tx < n:
                    T.copy(A, B)
            elif form == "loaded":
                if A[tx] > 0:
                    T.copy(A, B)
            else:
                for _ in T.serial(tx % 2):
                    T.copy(A, B)

    with pytest.raises(tilec.CompileError, match="one range of constant size"):
        tilec.compile(some, target="sm_90a")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
@pytest.mark.parametrize(
    "column", [lambda j: j ^ 5, lambda j: (j + 4) % 128, lambda j: 127 - j, lambda j: j // 8, lambda j: j * 3 % 128]
)
def test_elements_within_a_warp_move_by_shuffles(column, dtype):
    @T.prim_func
    def permute(A: T.Tensor((4, 128), dtype), B: T.Tensor((4, 128), dtype)):
        with T.Kernel(1):
            f, g = T.alloc_fragment((4, 128), dtype), T.alloc_fragment((4, 128), dtype)
            rows_in_warps = T.Fragment((4, 128), lambda i, j: (i * 32 + j // 4, j % 4))
            T.annotate_layout({f: rows_in_warps, g: rows_in_warps})
            T.copy(A, f)
            for i, j in T.Parallel(4, 128):
                g[i, j] = f[i, column(j)]
            T.copy(g, B)

    A, B, kernel = random((4, 128), dtype), poisoned((4, 128), dtype), tilec.compile(permute, target="sm_80")
    run(kernel, A, B)
    assert_equal(B, A[:, column(torch.arange(128))])
    assert "shfl.sync" in kernel.asm["ptx"] and ".shared" not in kernel.asm["ptx"]


def test_elements_in_different_slots_of_their_thread_move_in_registers():
    @T.prim_func
    def diagonal(A: T.Tensor((128, 4), "float32"), B: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            f = T.alloc_fragment((128, 4), "float32")
            T.annotate_layout({f: T.Fragment((128, 4), lambda i, j: (i, j))})
            T.copy(A, f)
            for i in T.Parallel(128):
                B[i] = f[i, i % 4]

    A, B, kernel = random((128, 4)), poisoned(128), tilec.compile(diagonal, target="sm_80")
    run(kernel, A, B)
    assert_equal(B, A[torch.arange(128), torch.arange(128) % 4])
    assert "shfl.sync" not in kernel.asm["ptx"] and ".shared" not in kernel.asm["ptx"]


@pytest.mark.parametrize("changes", [False, True])
def test_a_conversion_leaves_a_loop_that_does_not_change_its_source(changes):
    @T.prim_func
    def repeat(n: T.int32, A: T.Tensor((32, 32), "float32"), B: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            f, total = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((32, 32), "float32")
            by_rows = T.Fragment((32, 32), lambda i, j: (i % 4 * 32 + j, i // 4))
            T.annotate_layout({f: by_rows, total: by_rows})
            T.copy(A, f)
            T.copy(f, total)
            for _ in T.serial(n):
                for i, j in T.Parallel(32, 32):
                    total[i, j] = total[i, j] * 2 + f[j, i]
                if changes:
                    T.copy(total, f)
            T.copy(total, B)

    A, B, kernel = whole_numbers((32, 32)), poisoned((32, 32)), tilec.compile(repeat, target="sm_80")
    run(kernel, 3, A, B)
    total = A
    for _ in range(3):
        total = total * 2 + (total if changes else A).T
    assert_equal(B, total)
    # In a loop, a second barrier keeps the next trip's stores behind this trip's loads.
    assert kernel.asm["nvvm"].count("nvvm.barrier") == 1 + changes


def test_a_gemm_operand_is_converted_once_for_a_whole_loop():
    @T.prim_func
    def repeat(n: T.int32, A: T.Tensor((64, 32), "float16"), B: T.Tensor((64, 32), "float32")):
        with T.Kernel(1):
            a, b = T.alloc_fragment((64, 32), "float16"), T.alloc_shared((32, 32), "float16")
            total = T.alloc_fragment((64, 32), "float32")
            T.annotate_layout({a: T.Fragment((64, 32), lambda i, j: (j * 4 + i % 4, i // 4))})
            T.copy(A, a)
            T.copy(A[0:32, :], b)
            T.clear(total)
            for _ in T.serial(n):
                T.gemm(a, b, total)
            T.copy(total, B)

    A, B, kernel = whole_numbers((64, 32), "float16"), poisoned((64, 32)), tilec.compile(repeat, target="sm_80")
    run(kernel, 3, A, B)
    assert_equal(B, 3 * A.double() @ A[:32].double())
    assert kernel.asm["nvvm"].count("nvvm.barrier") == 1


@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_shared])
def test_iterations_that_update_one_element_run_in_order(allocate):
    @T.prim_func
    def horner(A: T.Tensor((8, 16), "int32"), B: T.Tensor((8,), "int32")):
        with T.Kernel(1):
            f, total = T.alloc_fragment((8, 16), "int32"), allocate((8,), "int32")
            T.copy(A, f)
            T.clear(total)
            for i, j in T.Parallel(8, 16):
                total[i] = total[i] * 2 + f[i, j]
            T.copy(total, B)

    A, B, kernel = random((8, 16), "int32"), poisoned(8, "int32"), tilec.compile(horner, target="sm_80")
    run(kernel, A, B)
    assert_equal(B, (A * 2 ** torch.arange(15, -1, -1)).sum(1))
    assert "one thread runs them all" in remarks_of(kernel)


def test_iterations_that_a_condition_keeps_apart_stay_parallel():
    @T.prim_func
    def tree(A: T.Tensor((256,), "float32"), B: T.Tensor((1,), "float32")):
        with T.Kernel(1):
            s = T.alloc_shared((256,), "float32")
            T.copy(A, s)
            for step in T.serial(8):
                for i in T.Parallel(128):
                    if i < 128 >> step:
                        s[i] += s[i + (128 >> step)]
            T.copy(s[0:1], B)

    A, B, kernel = whole_numbers((256,)), poisoned(1), tilec.compile(tree, target="sm_80")
    run(kernel, A, B)
    assert_equal(B, A.sum(0, keepdim=True))
    assert not kernel.remarks


def test_a_variable_counts_iterations_and_not_their_replicas():
    @T.prim_func
    def count_positive(A: T.Tensor((16,), "float32"), count: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            f, seen = T.alloc_fragment((16,), "float32"), T.alloc_var("int32", 0)
            T.annotate_layout({f: tilec.layout.make_fully_replicated_layout_fragment(f, 128)})
            T.copy(A, f)
            for i in T.Parallel(16):
                seen += T.int32(f[i] > 0)
            T.atomic_add(count[0], seen)

    A, count = random(16), torch.zeros(1, dtype=torch.int32)
    run(tilec.compile(count_positive, target="sm_80"), A, count)
    assert count.item() == (A > 0).sum()


def test_a_fragment_larger_than_shared_memory_is_converted_in_bands():
    @T.prim_func
    def mirror(A: T.Tensor((100, 192), "float32"), B: T.Tensor((100, 192), "float32")):
        with T.Kernel(1, threads=384):
            f = T.alloc_fragment((100, 192), "float32")
            T.copy(A, f)
            for i, j in T.Parallel(100, 192):
                B[i, j] = f[i, j] - f[99 - i, j]

    A = random((100, 192))
    assert_equal(result(mirror, A, shape=(100, 192), target="sm_75"), A - A.flip(0))


@pytest.mark.parametrize("how", ["return", "variable", "shuffle"])
def test_a_range_of_threads_that_is_chosen_indirectly(how):
    @T.prim_func
    def second_warp(A: T.Tensor((256,), "float32"), B: T.Tensor((256,), "float32")):
        with T.Kernel(1):
            tx, warp = T.get_thread_binding(), T.alloc_var("int32")
            warp = T.shfl_sync(tx // 32, 0) if how == "shuffle" else tx // 32
            if how == "return" and tx // 32 != 1:
                T.thread_return()
            if how == "return" or warp == 1:
                T.copy(A, B)

    A = random(256)
    assert_equal(result(second_warp, A, shape=(256,)), A)


def test_a_condition_that_threads_have_agreed_on_is_accepted():
    @T.prim_func
    def if_any(A: T.Tensor((32,), "float32"), B: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            largest = T.alloc_var("float32")
            largest = A[T.get_thread_binding()]
            largest = T.warp_reduce_max(largest)
            if largest > 0:
                T.copy(A, B)

    A = random(32)
    assert_equal(result(if_any, A, shape=(32,)), A)


def test_a_tile_operation_on_a_different_part_for_each_thread_is_refused():
    @T.prim_func
    def rows(A: T.Tensor((128, 8), "float32"), B: T.Tensor((128, 8), "float32")):
        with T.Kernel(1):
            tx = T.get_thread_binding()
            T.copy(A[tx, :], B[tx, :])

    with pytest.raises(tilec.CompileError, match="each names another part of 'A'"):
        tilec.compile(rows, target="sm_80")


def test_a_histogram_in_a_fragment():
    @T.prim_func
    def histogram(A: T.Tensor((256,), "int32"), B: T.Tensor((5,), "int32")):
        with T.Kernel(1):
            counts = T.alloc_fragment((5,), "int32")
            T.clear(counts)
            for i in T.Parallel(256):
                counts[A[i] % 5] += 1
            T.copy(counts, B)

    A = random(256, "int32")
    assert_equal(result(histogram, A, shape=(5,), dtype="int32"), torch.bincount(A % 5))


def test_a_fragment_far_larger_than_the_registers_is_not_unrolled():
    @T.prim_func
    def row_sums(A: T.Tensor((96, 1024), "float32"), B: T.Tensor((96,), "float32")):
        with T.Kernel(1, threads=32):
            f, sums = T.alloc_fragment((96, 1024), "float32"), T.alloc_fragment((96,), "float32")
            T.copy(A, f)
            T.reduce_sum(f, sums, dim=1)
            T.copy(sums, B)

    A, B, kernel = whole_numbers((96, 1024)), poisoned(96), tilec.compile(row_sums, target="sm_80")
    assert kernel.asm["ptx"].count("ld.global") < 100
    run(kernel, A, B)
    assert_equal(B, A.sum(1))


@pytest.mark.parametrize(("rows", "columns"), [((10, 16), (15, 16)), ((5, 16), (3, 14)), ((9, 16), (0, 16))])
@pytest.mark.parametrize("dim", [0, 1])
def test_a_reduction_of_a_part_that_the_last_threads_hold(rows, columns, dim):
    kept = (columns if dim == 0 else rows)[1] - (columns if dim == 0 else rows)[0]

    @T.prim_func
    def corner(A: T.Tensor((16, 16), "float32"), B: T.Tensor((kept,), "float32")):
        with T.Kernel(1):
            f, sums = T.alloc_fragment((16, 16), "float32"), T.alloc_fragment((kept,), "float32")
            T.copy(A, f)
            T.reduce_sum(f[rows[0] : rows[1], columns[0] : columns[1]], sums, dim=dim)
            T.copy(sums, B)

    A = whole_numbers((16, 16))
    assert_equal(result(corner, A, shape=(kept,)), A[slice(*rows), slice(*columns)].sum(dim))


@pytest.mark.parametrize("width", [128, 256, pytest.param(1024, marks=pytest.mark.full)])
def test_loops_that_walk_down_columns_get_whole_columns(width):
    @T.prim_func
    def mix(
        X: T.Tensor((4, 3 * width), "int16"),
        Mixes: T.Tensor((4, 4), "int32"),
        Y: T.Tensor((4, 3 * width), "int32"),
        Gram: T.Tensor((4, 4), "int32"),
    ):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_fragment((4, width), "int32"), T.alloc_fragment((4, width), "int32")
            mixes, gram = T.alloc_fragment((4, 4), "int32"), T.alloc_reducer((4, 4), "int32")
            T.copy(Mixes, mixes)
            T.clear(gram)
            for k in T.serial(3):
                T.copy(X[0, k * width], x)
                T.clear(y)
                for a in T.serial(4):
                    for b in T.serial(4):
                        for j in T.Parallel(width):
                            y[a, j] += mixes[a, b] * x[b, j]
                            if width <= 256:
                                gram[a, b] += x[a, j] * x[b, j]
                T.copy(y, Y[0, k * width])
            T.finalize_reducer(gram)
            T.copy(gram, Gram)

    kernel = tilec.compile(mix, out_idx=[2, 3], target="sm_80")
    assert kernel.remarks == ()
    X, Mixes = random((4, 3 * width), "int16"), random((4, 4), "int32")
    Y, Gram = run(kernel, X, Mixes)
    assert torch.equal(Y, Mixes @ X.int()) and torch.equal(Gram, X.int() @ X.int().T * (width <= 256))


def test_a_fragment_goes_to_shared_memory_once_for_a_loop_that_only_reads_it():
    @T.prim_func
    def prefix(A: T.Tensor((64, 16), "int32"), count: T.int32, B: T.Tensor((64, 16), "int32")):
        with T.Kernel(1, threads=128):
            rows, sums = T.alloc_fragment((64, 16), "int32"), T.alloc_fragment((64, 16), "int32")
            T.copy(A, rows)
            T.clear(sums)
            for k in T.serial(count):
                for i, j in T.Parallel(64, 16):
                    sums[i, j] += rows[i, k] * j
            T.copy(sums, B)

    kernel, A = tilec.compile(prefix, out_idx=-1, target="sm_80"), random((64, 16), "int32")
    assert kernel.asm["ptx"].count("bar.sync") == 1
    assert torch.equal(run(kernel, A, 5), (A[:, :5].sum(1, keepdim=True) * torch.arange(16)).int())
