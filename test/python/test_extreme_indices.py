"""Indices and conditions at the ends of their ranges, where a fast path could answer otherwise than the plain one."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import poisoned, random, run
from runtime.programs import needs_cpu_backend

INT_MAX = 2**31 - 1
TILE = T.Tensor((128, 128), "float16")


def assert_equal(got, wanted):
    torch.testing.assert_close(got, wanted.to(got.dtype), rtol=0, atol=0, equal_nan=True)


def square_and_product():
    A = torch.randint(-3, 4, (128, 128)).half()
    return A, A.float() @ A.float()


@T.macro
def squared(A):
    tile, product = T.alloc_shared((128, 128), "float16"), T.alloc_fragment((128, 128), "float32")
    T.copy(A, tile)
    T.gemm(tile, tile, product, clear_accum=True)
    return product


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("cpu", marks=needs_cpu_backend)])
def test_a_division_in_a_mask_stays_under_its_condition(target):
    @T.prim_func
    def sum_heads(X: T.Tensor((4, 4096), "float32"), Y: T.Tensor((4096,), "float32"), total: T.int32, parts: T.int32):
        with T.Kernel(1):
            sums = T.alloc_fragment((4096,), "float32")
            T.clear(sums)
            for k in T.serial(4):
                for i in T.Parallel(4096):
                    if parts != 0:
                        if i >= (total + k) // parts:
                            sums[i] += X[k, i]
            T.copy(sums, Y)

    kernel, X = tilec.compile(sum_heads, target=target), random((4, 4096), "int32").float()
    for total, parts in (5000, 0), (5000, 3), (9000, 2), (-5000, -2):
        Y = poisoned(4096)
        kernel(X, Y, total, parts) if target == "cpu" else run(kernel, X, Y, total, parts)
        limits = torch.tensor([(total + k) // parts if parts else 4096 for k in range(4)])
        assert_equal(Y, (X * (torch.arange(4096) >= limits[:, None])).sum(0))


def test_a_shift_in_a_mask_stays_under_its_condition():
    @T.prim_func
    def sum_heads(X: T.Tensor((4, 4096), "float32"), Y: T.Tensor((4096,), "float32")):
        with T.Kernel(1):
            sums = T.alloc_fragment((4096,), "float32")
            T.clear(sums)
            for k in T.unroll(4):
                for i in T.Parallel(4096):
                    if (k * 11) * (k * 11) != 33 * 33:
                        if i < 1 << k * 11:
                            sums[i] += X[k, i]
            T.copy(sums, Y)

    X, Y = random((4, 4096), "int32").float(), poisoned(4096)
    run(tilec.compile(sum_heads, target="sm_90a"), X, Y)
    assert_equal(Y, (X * (torch.arange(4096) < torch.tensor([[1], [2048], [4096], [0]]))).sum(0))


def test_a_division_in_the_index_of_a_store_stays_under_its_condition():
    @T.prim_func
    def place(A: TILE, C: T.Tensor((256, 128), "float16"), total: T.int32, parts: T.int32):
        with T.Kernel(1):
            product = squared(A)
            for i, j in T.Parallel(128, 128):
                if parts != 0:
                    C[total // parts + i, j] = product[i, j]

    kernel, (A, product) = tilec.compile(place, target="sm_90a"), square_and_product()
    for parts in 0, 5:
        C, wanted = poisoned((256, 128), "float16"), poisoned((256, 128))
        run(kernel, A, C, 50, parts)
        if parts:
            wanted[10:138] = product
        assert_equal(C, wanted)


@pytest.mark.parametrize("row", [0, 2**31, 2**32, 2**63 - 1, -(2**32), -(2**63)])
def test_tma_takes_a_wide_index_whole(row):
    @T.prim_func
    def move(A: TILE, Row: T.Tensor((1,), "int64"), Loaded: TILE, Stored: TILE):
        with T.Kernel(1):
            tile, ones = T.alloc_shared((128, 128), "float16"), T.alloc_shared((128, 128), "float16")
            for _ in T.Pipelined(2, num_stages=2):
                T.copy(A[Row[0], 0], tile)
                T.copy(tile, Loaded, disable_tma=True)
            T.fill(ones, 1)
            T.copy(ones, Stored[Row[0], 0])

    kernel, A = tilec.compile(move, target="sm_90a"), random((128, 128), "float16")
    assert "bulk.tensor.2d.shared" in kernel.asm["ptx"] and "bulk.tensor.2d.global" in kernel.asm["ptx"]
    loaded, stored = poisoned((128, 128), "float16"), poisoned((128, 128), "float16")
    run(kernel, A, torch.tensor([row]), loaded, stored)
    assert_equal(loaded, torch.zeros(128, 128) if row else A)
    assert_equal(stored, poisoned((128, 128)) if row else torch.ones(128, 128))


@pytest.mark.parametrize("row", [0, INT_MAX - 40, INT_MAX])
def test_a_staged_store_whose_rows_wrap_round_is_dropped(row):
    @T.prim_func
    def place(A: TILE, Row: T.Tensor((1,), "int32"), C: T.Tensor((128, 128), "float32")):
        with T.Kernel(1):
            T.copy(squared(A), C[Row[0], 0])

    kernel, (A, product), C = tilec.compile(place, target="sm_90a"), square_and_product(), poisoned((128, 128))
    assert "bulk.tensor.2d.global" in kernel.asm["ptx"]
    run(kernel, A, torch.tensor([row], dtype=torch.int32), C)
    assert_equal(C, poisoned((128, 128)) if row else product)
