"""How tiles are handed to blocks."""

import itertools

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, run
from schedule.schedules import proposed_schedule, small_grids  # noqa: F401
from tilec.transforms.schedule.expander import tile_order

pytestmark = pytest.mark.usefixtures("small_grids")


def with_residual(size, cancels=False):
    square = T.Tensor((size, size), T.float16)

    @T.prim_func
    def residual(A: T.Tensor((size, 1024), T.float16), R: square, Y: square):
        with T.Kernel(size // 128, size // 128, threads=128) as (bx, by):
            a, b = (T.alloc_shared((128, 64), T.float16) for _ in range(2))
            r, acc = T.alloc_shared((128, 128), T.float16), T.alloc_fragment((128, 128), T.float32)
            if cancels and T.get_thread_binding() == 0:
                T.clc_try_cancel(T.alloc_shared((4,), T.uint32), T.alloc_barrier(1))
            T.clear(acc)
            for k in T.Pipelined(16, num_stages=2 if cancels else 4):
                T.copy(A[by * 128, k * 64], a)
                T.copy(A[bx * 128, k * 64], b)
                T.gemm(a, b, acc, transpose_B=True)
            T.copy(R[by * 128, bx * 128], r)
            for i, j in T.Parallel(128, 128):
                Y[by * 128 + i, bx * 128 + j] = acc[i, j] + r[i, j]

    return residual


def test_rings_leave_room_for_the_buffers_of_both_teams():
    kernel = tilec.compile(with_residual(256), out_idx=2, target="sm_90a")
    A, R = (torch.randint(-2, 3, (256, width)).half() for width in (1024, 256))
    assert kernel.binary.launches[0].threads == 384
    assert_equal(run(kernel, A, R), A.float() @ A.float().T + R)


@pytest.mark.parametrize("cancels", [False, True])
def test_blocks_that_cancel_others_are_not_rasterized(cancels):
    notes, _ = proposed_schedule(with_residual(4096, cancels), "sm_120a")
    assert ("rasterized" in notes) != cancels


@pytest.mark.parametrize("section", [1, 7, 12, 512])
@pytest.mark.parametrize("trend", [1, -1])
def test_longest_first_visits_every_tile_once_whatever_the_section(section, trend):
    places = [tuple(tile_order._longest_first(number, [3, 5, 2], section, 1, trend)) for number in range(30)]
    assert sorted(places) == list(itertools.product(range(3), range(5), range(2)))
    assert places[0][1] == (4 if trend > 0 else 0)
