"""A tile operation under a condition runs on the threads that meet it, or is refused."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random
from layouts.results import result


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
