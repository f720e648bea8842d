"""Votes, warp barriers, and the stand-ins for TVM's and CUDA's names for them."""

import pytest
import torch

import tilec.language as T
from harness import poisoned, random
from language.running import assert_equal, run
from language.tracing import refused


def lanes_where(flags):
    """For each thread, the lanes of its warp whose flag is set."""
    return (flags.view(-1, 32).long() << torch.arange(32)).sum(1).repeat_interleave(32)


@pytest.mark.parametrize("target", [None, pytest.param("sm_70", marks=pytest.mark.full)])
def test_votes(target):
    def body(X, Out):
        t = T.get_thread_binding()
        x = X[t]
        Out[0, t] = T.ballot(x > 1)
        Out[1, t] = T.any_sync(x > 3)
        Out[2, t] = T.all_sync(x)
        Out[3, t] = T.match_any_sync(x)
        Out[4, t] = T.match_all_sync(T.float64(x))
        Out[5, t] = T.activemask()
        Out[6, t] = T.syncthreads_count(x == 2)
        Out[7, t] = T.syncthreads_and(x < 5) * 2 + T.syncthreads_and(x < 4)
        Out[8, t] = T.syncthreads_or(x == 4) * 2 + T.syncthreads_or(x == 5)
        Out[9, t] = T.call_extern("uint32", "__match_any_sync", 0xFFFFFFFF, x)
        if t % 32 < 8:
            Out[10, t] = T.ballot_sync(x > 1, 0xFF)
        if t >= 64:
            Out[11, t] = T.syncthreads_count(x == 2)

    X, Out = torch.randint(0, 4, (128,), dtype=torch.int32), poisoned((12, 128), "int64")
    X[32:64] = 4
    run(body, X, Out, target=target)
    thread, warps = torch.arange(128), X.view(4, 32)
    is_second = thread // 32 == 1
    same = ((warps[:, :, None] == warps[:, None, :]).long() << torch.arange(32)).sum(2).flatten()
    expected = [
        lanes_where(X > 1),
        is_second,
        is_second,
        same,
        is_second * (2**32 - 1),
        2**32 - 1,
        (X == 2).sum(),
        2,
        2,
    ]
    expected += [same, torch.where(thread % 32 < 8, lanes_where(X > 1) & 0xFF, -1)]
    expected += [torch.where(thread >= 64, (X[64:] == 2).sum(), -1)]
    for row, values in zip(Out, expected, strict=True):
        assert_equal(row, values)


def test_warps_that_loop_unequally_exchange_data_behind_a_warp_barrier():
    def body(X, Trips, Out):
        t, shared = T.get_thread_binding(), T.alloc_shared((128,), T.float32)
        value = T.alloc_var(T.float32, X[t])
        for _ in range(Trips[t // 32]):
            shared[t] = value
            T.sync_warp()
            value = shared[t // 32 * 32 + (t + 1) % 32]
            T.sync_warp()
        Out[t] = value

    X, Trips, Out = random(128), torch.tensor([3, 0, 1, 5], dtype=torch.int32), poisoned(128)
    run(body, X, Trips, Out)
    assert_equal(Out, torch.cat([warp.roll(-int(trips)) for warp, trips in zip(X.view(4, 32), Trips)]))


@pytest.mark.parametrize(
    ("threads", "dim"), [((4, 8, 2), 1), ((24, 4, 1), 0), ((32, 3, 1), 1), ((8, 16, 2), 1), ((64, 2, 1), 0)]
)
def test_allreduce_along_a_thread_axis(threads, dim):
    def body(X, Out):
        x, y, z = T.get_thread_bindings()
        total = T.alloc_local((1,), T.int32)
        adder = T.comm_reducer(lambda a, b: a + b, [T.Cast(T.int32, 0)])
        with T.attr(adder, "reduce_scope", T.reinterpret(T.uint64(0), dtype="handle")):
            T.evaluate(T.tvm_thread_allreduce(T.uint32(1), X[z, y, x], True, total[0], (x, y)[dim], dtype="handle"))
        Out[z, y, x] = total[0] + T.tvm_warp_shuffle(0xFFFFFFFF, X[z, y, x], 3, 32, 32) * 10000

    X, Out = random(threads[::-1], "int32"), poisoned(threads[::-1], "int32")
    run(body, X, Out, threads=threads)
    assert_equal(Out, X.sum(2 - dim, keepdim=True) + X.view(-1, 32)[:, 3].repeat_interleave(32).view(X.shape) * 10000)


def test_refusals():
    @refused("a vote needs a bool or an integer")
    def _(A, N):
        N[0] = T.any_sync(A[0, 0])  # here

    @refused("T.attr takes the key")
    def _(A, N):
        with T.attr(A, "pragma_unroll", 1):  # here
            pass
