"""Warpgroups and teams that take turns at the matrix unit neither hang nor change a result."""

import pytest

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run
from schedule.schedules import small_grids  # noqa: F401

full = pytest.mark.full


def integers(*shape):
    """Small enough to keep every product and sum exact."""
    return random(shape, "int32").remainder(5).sub(2).half()


def counted(groups, stages, fills=1, transposes=False):
    """Each tile has its own number of trips, and a trip may fill the same buffers several times."""
    rows = 64 * groups

    @T.prim_func
    def program(
        A: T.Tensor((8 * rows, 448 * fills), "float16"),
        B: T.Tensor((64, 448 * fills), "float16"),
        Trips: T.Tensor((8,), "int32"),
        C: T.Tensor((64, 8 * rows) if transposes else (8 * rows, 64), "float16"),
    ):
        with T.Kernel(8, threads=128 * groups) as block:
            a, b = T.alloc_shared((rows, 64), "float16"), T.alloc_shared((64, 64), "float16")
            sums = T.alloc_fragment((rows, 64), "float32")
            T.clear(sums)
            for k in T.Pipelined(Trips[block], num_stages=stages):
                for fill in tuple(range(fills)):
                    T.copy(A[block * rows, (k * fills + fill) * 64], a)
                    T.copy(B[0, (k * fills + fill) * 64], b)
                    T.gemm(a, b, sums, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(rows, 64):
                C[(j, block * rows + i) if transposes else (block * rows + i, j)] = sums[i, j]

    disable = ["tile_ping_pong", "fitted_rings"]
    return tilec.compile(program, out_idx=3, target="sm_90a", pass_configs={"tilec.disable": disable})


@pytest.mark.parametrize(
    ("groups", "stages", "fills"),
    [(2, 4, 1), (2, 4, 2), pytest.param(3, 3, 1, marks=full), pytest.param(2, 2, 1, marks=full)],
)
def test_warpgroups_finish_one_after_another_for_any_number_of_trips(groups, stages, fills):
    kernel, A, B = counted(groups, stages, fills), integers(512 * groups, 448 * fills), integers(64, 448 * fills)
    trips = random(8, "int32").argsort().int()
    assert "bar.arrive" in kernel.asm["ptx"]
    taken = A.new_ones(A.shape[1]).cumsum(0) <= 64 * fills * trips.repeat_interleave(64 * groups)[:, None]
    assert_equal(run(kernel, A, B, trips), ((A * taken).float() @ B.float().T).half())


def test_sums_that_are_converted_one_by_one_leave_the_gemms_in_flight():
    (resources,) = counted(2, 4, transposes=True).resources.values()
    assert not resources.serializes_gemms


@pytest.mark.usefixtures("small_grids")
def test_teams_lend_their_producer_one_at_a_time():
    @T.prim_func
    def program(X: T.Tensor((1024, 128), "float16"), Y: T.Tensor((1024, 128), "float16"), C: T.Tensor((1024, 64))):
        with T.Kernel(16, threads=128) as block:
            a, sums = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            for i, j in T.Parallel(64, 128):
                Y[block * 64 + i, j] = X[block * 64 + i, j] * 2
            T.clear(sums)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(Y[block * 64, k * 64], a)
                T.gemm(a, a, sums, transpose_B=True)
            T.copy(sums, C[block * 64, 0])

    kernel, X = tilec.compile(program, out_idx=2, target="sm_90a"), integers(1024, 128)
    assert kernel.binary.launches[0].threads == 384
    doubled = 2 * X.float().view(16, 64, 128)
    assert_equal(run(kernel, X, poisoned(X.shape, "float16")), (doubled @ doubled.mT).view(1024, 64))
