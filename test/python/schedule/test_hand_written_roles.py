"""A producer and two consumers that keep their places in variables, as libraries write them."""

import re

import pytest
import torch

import tilec
import tilec.language as T
from foreign.test_engines import needs_clang
from harness import random, run

HELPER = r"""
__device__ void multiply(float *sums, half_t *a, half_t *b, int adds) {
  constexpr auto F16 = tl::DataType::kFloat16, F32 = tl::DataType::kFloat32;
  tl::GmmaDescriptor left, right;
  tl::initialize_wgmma_descriptor<1, 1, 64>(left, a);
  tl::initialize_wgmma_descriptor<1, 1, 64>(right, b);
  tl::warpgroup_fence_operand(sums, 32);
  tl::warpgroup_arrive();
  for (int k = 0; k < 4; ++k)
    tl::wgmma_ss<F16, F16, F32, 64, 64, 16, false, false>(left + 2 * k, right + 2 * k, (uint32_t *)sums, k || adds);
  tl::warpgroup_commit_batch();
  tl::warpgroup_fence_operand(sums, 32);
}
"""
STEPS = 16


def roles(width, parts=1, has_helper=False):
    """Each consumer stores `parts` products of its rows of A and B, at the column of C that `Start` gives."""

    @T.prim_func
    def program(
        A: T.Tensor((128, 64 * STEPS), T.float16),
        B: T.Tensor((width, 64 * STEPS), T.float16),
        Start: T.Tensor((1,), T.int32),
        C: T.Tensor((parts, 128, width + 8), T.float16),
    ):
        with T.Kernel(1, threads=384, prelude=HELPER if has_helper else None):
            a, b = T.alloc_shared((3, 2, 64, 64), T.float16), T.alloc_shared((3, width, 64), T.float16)
            full, empty = T.alloc_barrier([128] * 3), T.alloc_barrier([256] * 3)
            T.annotate_layout({each: tilec.layout.make_swizzled_layout(each) for each in (a, b)})

            def consumer(number):
                T.inc_max_nreg(240)
                sums = [T.alloc_fragment((64, width), T.float32) for _ in [0] * parts]
                staged, previous = T.alloc_shared((64, width), T.float16), T.alloc_local((1,), T.int32)
                steps = T.alloc_var(T.int32, init=0)
                if has_helper:
                    T.gemm(T.alloc_shared((64, 16), T.float16), T.alloc_shared((16, 64), T.float16), sums[0])
                for k in T.serial(STEPS):
                    slot = steps % 3
                    T.barrier_wait(full[slot], steps // 3 % 2)
                    for each in sums:
                        if has_helper:
                            places = T.address_of(a[slot, number, 0, 0]), T.address_of(b[slot, 0, 0])
                            T.call_extern("handle", "multiply", each.data, *places, k)
                        else:
                            T.wgmma_gemm(a[slot, number, :, :], b[slot, :, :], each, False, True, clear_accum=k == 0)
                    if k > 0:
                        T.wait_wgmma(parts)
                        T.barrier_arrive(empty[previous[0]])
                    previous[0] = slot
                    steps += 1
                T.wait_wgmma(0)
                for part, each in enumerate(sums):
                    T.warpgroup_fence_operand(each)
                    T.copy(each, staged)
                    T.tma_copy(staged, C[part, 64 * number, Start[0]])
                    T.tma_store_wait(0)

            if T.get_thread_binding() < 128:
                T.dec_max_nreg(24)
                for k in T.serial(STEPS):
                    T.barrier_wait(empty[k % 3], k // 3 % 2 ^ 1)
                    T.tma_copy(A[0, 64 * k], a[k % 3, 0, :, :], barrier=full[k % 3])
                    T.tma_copy(A[64, 64 * k], a[k % 3, 1, :, :], barrier=full[k % 3])
                    T.tma_copy(B[0, 64 * k], b[k % 3, :, :], barrier=full[k % 3])
                    T.barrier_arrive(full[k % 3])
            elif T.get_thread_binding() < 256:
                consumer(0)
            else:
                consumer(1)

    return tilec.compile(program, out_idx=3, target="sm_90a")


@pytest.mark.parametrize("has_helper", [False, pytest.param(True, marks=[needs_clang, pytest.mark.full])])
def test_the_previous_slot_and_a_start_from_data(has_helper):
    kernel, A, B = roles(64, has_helper=has_helper), random((128, 1024), "float16"), random((64, 1024), "float16")
    C = run(kernel, A, B, torch.tensor([8], dtype=torch.int32))
    torch.testing.assert_close(C[0, :, 8:].float(), A.float() @ B.float().T, rtol=2e-3, atol=2e-2)
    assert C[0, :, :8].isnan().all()
    # Nothing but the ring orders a step.
    for step in re.findall(r"(?s)mbarrier\.try_wait(?:(?!try_wait).)*?wgmma\.fence", kernel.asm["ptx"]):
        assert "fence.proxy" not in step and "bar." not in step
    for start in (4, -8):
        with pytest.raises(tilec.SimulationError, match=r"(?s)trapped.*T\.tma_copy\(staged"):
            kernel.simulate(A, B, torch.tensor([start], dtype=torch.int32))


def test_a_checked_start_costs_a_role_no_registers():
    kernel = roles(176, parts=2)
    (resources,) = kernel.resources.values()
    assert "setmaxnreg" in kernel.asm["ptx"] and (resources.spilled_bytes, resources.serializes_gemms) == (0, False)


def test_what_is_stored_in_variables_proves_a_start():
    @T.prim_func
    def program(A: T.Tensor((8, 256), T.float32), B: T.Tensor((8, 256), T.float32)):
        with T.Kernel(1, threads=32):
            tile, place = T.alloc_shared((8, 32), T.float32), T.alloc_local((2,), T.int32)
            for n in T.serial(8):
                place[0], place[1] = n, n - 9
                if n % 2 == 0:
                    place[0] = place[0] * 32 + 32
                else:
                    place[0] = (7 - n) * 32
                T.copy(A[:, 32 * n : 32 * n + 32], tile)
                T.tma_copy(tile, B[0, place[0]])
                T.tma_store_wait(0)

    kernel, A = tilec.compile(program, out_idx=1, target="sm_90a"), random((8, 256))
    assert torch.equal(run(kernel, A).view(8, 8, 32)[:, [1, 6, 3, 4, 5, 2, 7, 0]], A.view(8, 8, 32))
    assert "assertfail" not in kernel.asm["ptx"]


def test_a_variable_may_hold_what_an_earlier_trip_or_no_store_left():
    @T.prim_func
    def program(Flags: T.Tensor((6,), T.int32), B: T.Tensor((6, 4), T.int32)):
        with T.Kernel(1, threads=1):
            late, maybe, chain = (T.alloc_local((size,), T.int32) for size in (1, 1, 2))
            late[0], chain[0], chain[1] = 1, 0, 0
            for n in T.serial(6):
                if Flags[n] > 0:
                    maybe[0] = 7
                for column, test in enumerate([late[0] < 5, maybe[0] > 3, chain[0] < 4, chain[1] < 1]):
                    B[n, column] = T.cast(test, T.int32)
                late[0] = 9
                chain[0] = chain[1] + 1
                chain[1] = chain[0] + 1

    B = run(tilec.compile(program, out_idx=1, target="sm_90a"), torch.tensor([0, 0, 1, 0, 0, 0], dtype=torch.int32))
    assert B.T.tolist() == [[1, 0, 0, 0, 0, 0], [0, 0, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize("acquires", [False, pytest.param(True, marks=[needs_clang, pytest.mark.full])])
def test_the_fence_for_one_lanes_release_stands_outside_its_branch(acquires):
    @T.prim_func
    def program(X: T.Tensor((4, 32), T.float32), Y: T.Tensor((32,), T.float32)):
        with T.Kernel(1, threads=64):
            if acquires:
                T.import_source("__device__ void clear(float *at) { *at = 0; __threadfence(); }")
            tile, full, empty = T.alloc_shared((32,), T.float32), T.alloc_barrier(32), T.alloc_barrier(1)
            t, total = T.get_thread_binding(), T.alloc_var(T.float32, 0)
            if t >= 32:
                for k in T.serial(4):
                    T.mbarrier_wait_parity(empty, k % 2 ^ 1)
                    T.tma_copy(X[k, :], tile, barrier=full)
                    T.mbarrier_arrive(full)
            else:
                if acquires:
                    T.call_extern("handle", "clear", T.address_of(Y[t]))
                for k in T.serial(4):
                    T.mbarrier_wait_parity(full, k % 2)
                    total += tile[31 - t]
                    T.sync_warp()
                    if t == 0:
                        T.mbarrier_arrive(empty)
                Y[t] = total

    kernel, X = tilec.compile(program, out_idx=1, target="sm_90a"), random((4, 32), "int32").float()
    assert torch.equal(run(kernel, X), X.sum(0).flip(0))
    assert re.search(r"bar\.warp\.sync(?:(?!bra)[\s\S])*fence\.proxy\.async", kernel.asm["ptx"])
    # The fence for global memory follows the call, and is in no trip.
    assert kernel.asm["ptx"].count("fence.proxy.async.global;") == acquires
    assert not re.search(r"bar\.warp\.sync(?:(?!bra)[\s\S])*fence\.proxy\.async;", kernel.asm["ptx"])
