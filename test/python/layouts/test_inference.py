"""Layout inference and replication give the sequential answer for any shape on any threads."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run
from layouts.results import result, whole_numbers
from products import remarks_of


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
