"""Parallel loops, gemms and reductions as vector code, and the scalar paths beside them."""

import functools
import re

import pytest
import torch

import tilec.language as T
from cpu.natively import run
from harness import poisoned, random
from language.running import assert_equal
from tilec.backends.cpu import gemm
from tilec.backends.cpu.gemm.vectors import VectorGemm


@pytest.mark.parametrize(("dtype", "stored"), [("float32", "float"), ("bfloat16", "i16")])
def test_a_guarded_loop_runs_on_vectors_and_stays_in_bounds(dtype, stored):
    def body(A, Out):
        for i, j in T.Parallel(4, 128):
            Out[T.get_block_binding(1) * 4 + i, T.get_block_binding(0) * 128 + j] = T.exp(
                A[T.get_block_binding(1) * 4 + i, T.get_block_binding(0) * 128 + j - 3]
            )

    A, room = random((7, 203), dtype), poisoned((9, 203), dtype)
    kernel = run(body, A, room[:7], grid=(2, 2))
    torch.testing.assert_close(room[:7], torch.nn.functional.pad(A, (3, -3)).exp())
    assert room[7:].isnan().all()
    assert re.search(rf"store <\d+ x {stored}>", kernel.asm["llir"])


def test_iterations_that_depend_on_each_other_keep_their_order():
    def body(A):
        tile = T.alloc_shared((256,), T.int32)
        T.copy(A, tile)
        for i in T.Parallel(255):
            tile[i + 1] += tile[i]
        T.copy(tile, A)

    A = random(256, "int32")
    expected = A.cumsum(0)
    run(body, A)
    assert_equal(A, expected)


def test_an_index_that_wraps_round_is_not_taken_for_a_straight_run():
    def body(A, B):
        tile, other = T.alloc_shared((8, 16), T.int32), T.alloc_fragment((64, 16), T.int32)
        T.copy(A, tile)
        T.copy(B, other)
        for i, j in T.Parallel(8, 16):
            tile[i, (j + 1) % 16] = (tile[i, (j + 1) % 16] + other[j * 2 % 64, j]) % 19
        T.copy(tile, A)

    A, B, j = random((8, 16), "int32"), random((64, 16), "int32"), torch.arange(16)
    expected = (A + B[j * 2, j].roll(1)) % 19
    run(body, A, B)
    assert_equal(A, expected)


def _product(shape, dtype, result, flip_a, flip_b):
    (m, n, k), is_float = shape, "float" in dtype

    def body(A, B, C):
        left, right = T.alloc_shared(A.shape, dtype), T.alloc_fragment(B.shape, dtype)
        acc = T.alloc_fragment((m, n), result)
        T.copy(A, left)
        T.copy(B, right)
        T.copy(C, acc)
        for trip in T.serial(3):
            T.gemm(left, right, acc, transpose_A=flip_a, transpose_B=flip_b, clear_accum=trip == 1)
        T.copy(acc, C)

    A, B, C = random((m, k), dtype), random((k, n), dtype), random((m, n), result)
    kernel = run(body, A.T.contiguous() if flip_a else A, B.T.contiguous() if flip_b else B, C)
    expected, size = 2 * A.double() @ B.double(), 2 * A.double().abs() @ B.double().abs()
    # Each of the two products is rounded to the result's dtype, after a sum in at least float32.
    error = torch.finfo(C.dtype).eps + 2 * k * (2**-53 if result == "float64" else 2**-24) if is_float else 0
    assert ((C.double() - expected).abs() <= error * size).all()
    return kernel


@pytest.mark.parametrize(
    ("shape", "dtype", "result", "flip_a", "flip_b"),
    [
        ((64, 64, 32), "float32", "float32", False, False),
        ((13, 37, 19), "float32", "float32", True, True),
        ((1, 1, 1), "float32", "float32", False, False),
        ((20, 40, 27), "bfloat16", "float32", False, True),
        ((16, 24, 16), "float16", "float16", True, False),
        ((16, 17, 32), "float8_e4m3fn", "float32", False, True),
        ((9, 48, 40), "int8", "int32", False, True),
        ((7, 9, 8), "float64", "float64", False, False),
    ],
)
@pytest.mark.parametrize("path", ["vector", "general"])
def test_gemm(shape, dtype, result, flip_a, flip_b, path, monkeypatch):
    if path == "general":
        monkeypatch.setattr(gemm, "implementations", tuple)
    kernel = _product(shape, dtype, result, flip_a, flip_b)
    assert any("no matrix instruction" in text for _, _, text in kernel.remarks) == (path == "general")


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 16), (16, 32), (64, 32)], ids=["SSE", "NEON", "AVX-512"])
def test_the_register_block_of_each_kind_of_processor(vector_bytes, registers, monkeypatch):
    implementations = (VectorGemm(vector_bytes, registers),)
    monkeypatch.setattr(gemm, "implementations", lambda: implementations)
    _product((15, 90, 12), "float32", "float32", False, True)


def test_a_loop_of_gemms_rounds_as_a_sum_of_short_sums():
    tile, trips = 64, 128

    def body(A, B, C):
        left, right = T.alloc_shared((16, tile), "float32"), T.alloc_shared((tile, 32), "float32")
        acc = T.alloc_fragment((16, 32), "float32")
        T.clear(acc)
        for k in T.serial(trips):
            T.copy(A[0, k * tile], left)
            T.copy(B[k * tile, 0], right)
            T.gemm(left, right, acc)
        T.copy(acc, C)

    A, B, C = random((16, tile * trips)), random((tile * trips, 32)), poisoned((16, 32), "float32")
    run(body, A, B, C)
    exact = A.double() @ B.double()
    # Roundings add up as a random walk, which one long sum would take for tile * trips steps.
    assert (C - exact).norm() <= (tile + trips) ** 0.5 * 2**-24 * exact.norm()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_reductions_along_each_axis(dtype, dim):
    def body(A, Sums, Largest):
        T.reduce_sum(A, Sums, dim=dim)
        T.reduce_max(A, Largest, dim=dim)

    A = random((3, 70, 301), dtype)
    Sums, Largest = (poisoned(A.sum(dim).shape, dtype) for _ in range(2))
    run(body, A, Sums, Largest)
    torch.testing.assert_close(Sums, A.sum(dim, dtype=A.dtype))
    assert_equal(Largest, A.amax(dim))


@pytest.mark.parametrize("name", ["max", "min"])
def test_an_extreme_of_a_long_row_skips_nan(name):
    def body(A, Out):
        getattr(T, f"reduce_{name}")(A, Out, dim=1)

    A, Out = random((5, 700)), poisoned(5)
    A[0, 200::3], A[1, :500], A[2], A[3] = torch.nan, torch.nan, torch.nan, -torch.inf
    run(body, A, Out)
    assert_equal(Out, functools.reduce(getattr(torch, f"f{name}"), A.T))


@pytest.mark.parametrize("shift", [0, 1])
def test_loops_are_joined_only_if_they_meet_in_place(shift):
    def body(A, Out):
        tile = T.alloc_shared((3, 257), T.float32)
        T.clear(tile)
        for i, j in T.Parallel(3, 256):
            tile[i, j] = A[i, j] * 2
        for i, j in T.Parallel(3, 256):
            Out[i, j] = tile[i, j + shift] + 1

    A, Out = random((3, 256)), poisoned((3, 256))
    run(body, A, Out)
    assert_equal(Out, torch.nn.functional.pad(A, (-shift, shift)) * 2 + 1)


@pytest.mark.parametrize(("dtype", "flip_b"), [("float32", False), ("float32", True), ("bfloat16", False)])
@pytest.mark.parametrize("overwrites", [False, True])
def test_a_gemm_that_copies_its_own_strips_sees_the_tile_as_it_was_loaded(dtype, flip_b, overwrites):
    def body(A, B, C):
        left, right = T.alloc_shared((20, 24), dtype), T.alloc_shared((40, 24) if flip_b else (24, 40), dtype)
        acc = T.alloc_fragment((20, 40), T.float32)
        T.clear(acc)
        for k in T.serial(2):
            T.copy(A[:, 1, k * 24 : k * 24 + 24], left)
            T.copy(B[0, k * 24] if flip_b else B[k * 24, 0], right)
            if overwrites:
                T.clear(A[:, 1, k * 24 : k * 24 + 24])
            T.gemm(left, right, acc, transpose_B=flip_b)
        T.copy(acc, C)

    A, B, C = random((20, 2, 43), dtype), random((43, 35), dtype), poisoned((20, 40))
    expected = torch.nn.functional.pad(A[:, 1].double() @ B.double(), (0, 5))
    kernel = run(body, A, B.T.contiguous() if flip_b else B, C)
    torch.testing.assert_close(C, expected.float())
    assert "llvm.prefetch" in kernel.asm["llir"]
