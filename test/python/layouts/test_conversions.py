"""Elements reach the threads that need them, through registers, shuffles or shared memory."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run
from layouts.results import result, whole_numbers
from products import remarks_of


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
    assert kernel.asm["ptx"].count("bar.warp.sync") == 1 and "bar.sync" not in kernel.asm["ptx"]
    assert torch.equal(run(kernel, A, 5), (A[:, :5].sum(1, keepdim=True) * torch.arange(16)).int())


@pytest.mark.parametrize(
    ("dtype", "target"), [("float8_e4m3fn", "sm_90a"), pytest.param("int8", "sm_80", marks=pytest.mark.full)]
)
def test_an_accumulator_is_narrowed_before_it_crosses_lanes(dtype, target):
    square, sums = T.Tensor((64, 64), dtype), "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def chain(A: square, B: square, C: T.Tensor((64, 64), sums)):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 64), dtype), T.alloc_shared((64, 64), dtype)
            first, second = T.alloc_fragment((64, 64), sums), T.alloc_fragment((64, 64), sums)
            narrow = T.alloc_fragment((64, 64), dtype)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, first, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            T.copy(first, narrow)
            T.gemm(narrow, b, second, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            T.copy(second, C)

    # The sums of such small integers are exact.
    (A, B), type_ = torch.randint(-1, 2, (2, 64, 64)).float(), T.dtype(dtype).as_torch()
    kernel, C = tilec.compile(chain, target=target), poisoned((64, 64), sums)
    run(kernel, A.to(type_), B.to(type_), C)
    assert_equal(C, (A @ B.T).to(type_).float() @ B.T)
    # Unpacked, the 32 elements of a thread would take 64. Up to three more find the warp's number.
    assert 16 <= kernel.asm["ptx"].count("shfl.sync") <= 19


@pytest.mark.parametrize("target", ["sm_80", pytest.param("gfx942", marks=pytest.mark.full)])
@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("int16", marks=pytest.mark.full)])
def test_pairs_of_narrow_elements_cross_lanes_together(target, dtype):
    row = T.Tensor((1024,), dtype)

    @T.prim_func
    def swap(X: row, Y: row):
        with T.Kernel(1):
            x, y = T.alloc_fragment((1024,), dtype), T.alloc_fragment((1024,), dtype)
            layout = T.Fragment((1024,), forward_thread_fn=lambda i: i // 8, forward_index_fn=lambda i: i % 8)
            T.annotate_layout({x: layout, y: layout})
            T.copy(X, x)
            for i in T.Parallel(1024):
                y[i] = x[i ^ 8]
            T.copy(y, Y)

    kernel, X, Y = tilec.compile(swap, target=target), random(1024, dtype), poisoned((1024,), dtype)
    (run if target == "sm_80" else type(kernel).simulate)(kernel, X, Y)
    assert_equal(Y, X[torch.arange(1024) ^ 8])
    assert target != "sm_80" or kernel.asm["ptx"].count("shfl.sync") == 4
