"""An idle warp waits for flags and signals on behalf of a persistent block's threads."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal
from schedule.schedules import small_grids  # noqa: F401
from tilec import distributed

pytestmark = pytest.mark.usefixtures("small_grids")
full = pytest.mark.full
TILES, ROWS = 4, 128


def handed_on(trips, stages=2, twice=False, peeks=False, disable=(), target="sm_90a"):
    """Rank 0 stores its products on rank 1, tile by tile, and rank 1 adds its own."""

    @T.prim_func
    def program(
        A: T.Tensor((TILES * ROWS, 64 * trips), T.float16),
        B: T.Tensor((64 * trips, 256), T.float16),
        C: T.SymmetricTensor((TILES * ROWS, 256), T.float16, ranks=2),
        Flags: T.SymmetricTensor((2, TILES), T.int32, ranks=2),
    ):
        with T.Kernel(TILES, threads=256) as tile:
            a, b = T.alloc_shared((ROWS, 64), T.float16), T.alloc_shared((64, 256), T.float16)
            acc = T.alloc_fragment((ROWS, 256), T.float32)
            T.clear(acc)
            for k in T.Pipelined(trips, num_stages=stages):
                T.copy(A[tile * ROWS, k * 64], a)
                T.copy(B[k * 64, 0], b)
                T.gemm(a, b, acc)
            if T.get_rank() == 0:
                T.copy(acc, C[1, tile * ROWS, 0])
                T.signal(Flags[1, 0, tile])
            else:
                T.wait(Flags[1, 0, tile], 1)
                T.atomic_add(C[1, tile * ROWS, 0], acc, scope="device")
            if twice:
                T.signal(Flags[T.get_rank(), 1, tile])
            if peeks and T.get_thread_binding() == 0:
                Flags[T.get_rank(), 1, tile] = 7

    kernel = tilec.compile(program, target=target, pass_configs={"tilec.disable": list(disable)})
    A, B = (torch.randint(-2, 3, shape).half() for shape in ((2, TILES * ROWS, 64 * trips), (2, 64 * trips, 256)))

    def work():
        rank, Flags = distributed.get_rank(), distributed.zeros((2, TILES), torch.int32)
        kernel(A[rank], B[rank], C := distributed.empty((TILES * ROWS, 256), torch.float16), Flags)
        return C, Flags

    _, (C, Flags) = distributed.simulate(work, 2)
    assert_equal(C, (A.float() @ B.float()).sum(0))
    assert Flags.tolist() == [[1] * TILES, [7 * peeks + twice] * TILES]
    return kernel


def has_courier(kernel):
    return any("courier" in name for name, *_ in kernel.binary.launches[0].shared_ranges)


@pytest.mark.parametrize(
    ("trips", "twice", "target"),
    [
        (5, False, "sm_90a"),
        (2, True, "sm_90a"),
        pytest.param(5, True, "sm_90a", marks=full),
        pytest.param(5, True, "sm_100a", marks=full),
    ],
)
def test_every_signal_is_sent_however_short_the_next_tile(trips, twice, target):
    kernel = handed_on(trips, twice=twice, target=target)
    assert has_courier(kernel) and "cp.reduce.async.bulk" in kernel.asm["ptx"]


def test_threads_that_touch_the_flags_keep_their_signals():
    kernel = handed_on(3, peeks=True)
    assert not has_courier(kernel)
    assert any("no warp of its own sees to the flags" in remark[2] for remark in kernel.remarks)


@full
def test_the_switch():
    assert not has_courier(handed_on(3, disable=["courier"]))
