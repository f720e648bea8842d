"""Reducers, in both protocols."""

import functools

import pytest
import torch

import tilec.language as T
from harness import poisoned, random
from language.running import assert_equal, run
from language.tracing import refused


@pytest.mark.parametrize("threads", [128, pytest.param(96, marks=pytest.mark.full)])
def test_matrix_vector_product(threads):
    def body(A, X, Y):
        a, x = T.alloc_fragment((8, 64), T.int32), T.alloc_fragment((64,), T.int32)
        y = T.alloc_reducer((8,), T.int32, replication="all")
        T.clear(y)
        for k in T.Pipelined(3, num_stages=2):
            T.copy(A[0, k * 64], a)
            T.copy(X[k * 64], x)
            for i, j in T.Parallel(8, 64):
                y[i] += a[i, j] * x[j]
        T.finalize_reducer(y)
        T.copy(y, Y)

    A, X, Y = random((8, 150), "int32"), random(150, "int32"), poisoned(8, "int32")
    kernel = run(body, A, X, Y, threads=threads)
    assert_equal(Y, (A * X).sum(1))
    assert "atom" not in kernel.asm["ptx"]


def test_seeds_conditions_and_any_index():
    def body(A, Keys, Out, Count):
        top, bins = T.alloc_reducer((24,), T.int32, op="max"), T.alloc_reducer((5,), T.int32)
        ones, steps = T.alloc_reducer((1,), T.int32), T.alloc_reducer((2, 3), T.int32, op="min")
        for turn in range(2):
            T.fill(top, 60)
            T.clear(bins)
            T.reducer_init(steps)
            for i, j in T.Parallel(6, 24):
                if A[i, j] % 2 == turn:
                    top[j] = T.max(A[i, j], top[j])
                bins[Keys[j]] = bins[Keys[j]] + A[i, j] + turn
                for k in range(3):
                    T.reducer_update(steps[1, k], A[i, j] * (k - 1))
            T.finalize_reducer(top)
            T.finalize_reducer(bins)
            T.finalize_reducer(steps)
            T.copy(top, Out[turn, :24])
            T.copy(bins, Out[turn, 24:29])
            T.copy(steps[1, :], Out[turn, 29:])
        total = T.alloc_fragment((1,), T.int32)
        T.reducer_init(ones, 100)
        for _ in T.Parallel(16):
            T.reducer_update(ones[0], 1)
        T.finalize_reducer(ones, total)
        T.copy(total, Count)

    A, Keys = random((6, 24), "int32"), torch.randint(0, 5, (24,), dtype=torch.int32)
    Out, Count = poisoned((2, 32), "int32"), poisoned(1, "int32")
    run(body, A, Keys, Out, Count)
    for turn, row in enumerate(Out):
        assert_equal(row[:24], torch.where(turn == A % 2, A, 60).amax(0).clamp(min=60))
        assert_equal(row[24:29], torch.zeros(5).long().index_add(0, Keys, (A + turn).sum(0)))
        assert_equal(row[29:], [-A.max(), 0, A.min()])
    assert Count.item() == 116


@pytest.mark.full
def test_dynamic_extents_and_a_loop_too_large_for_registers():
    def body(A, N, Out):
        total = T.alloc_reducer((4, 8), T.int32)
        T.clear(total)
        for k in range(3):
            for i, j in T.Parallel(8, T.min(N[0], 50)):
                total[k, i] += A[i, j] * k
        for i, j in T.Parallel(8, 1100):
            total[3, i] += A[i, j]
        T.finalize_reducer(total)
        T.copy(total, Out)

    A, Out = random((8, 1100), "int32"), poisoned((4, 8), "int32")
    run(body, A, torch.tensor([37], dtype=torch.int32), Out, threads=32)
    assert_equal(Out, torch.stack([*(A[:, :37].sum(1) * k for k in range(3)), A.sum(1)]))


def test_finalising_in_a_loop_gives_running_totals():
    def body(A, Out):
        total = T.alloc_reducer((1,), T.int32)
        T.clear(total)
        for row in range(3):
            for j in T.Parallel(50):
                total[0] += A[row, j]
            T.finalize_reducer(total)
            Out[row] = total[0]

    A, Out = random((3, 50), "int32"), poisoned(3, "int32")
    run(body, A, Out)
    assert_equal(Out, A.sum(1).cumsum(0))


@pytest.mark.full
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype", "combine"),
    [
        ("bitand", "int32", torch.bitwise_and),
        ("bitor", "int64", torch.bitwise_or),
        ("bitxor", "int32", torch.bitwise_xor),
        ("min", "float32", torch.minimum),
        ("max", "float16", torch.maximum),
    ],
)
def test_combiners(op, dtype, combine, grouped):
    def body(A, Out):
        result = T.alloc_reducer((40,), dtype, op=op)
        T.reducer_init(result)
        for i, j in T.Parallel(120, 1) if grouped else T.Parallel(40, 3):
            T.reducer_update(result[i // 3 if grouped else i], A[i // 3, i % 3] if grouped else A[i, j])
        T.finalize_reducer(result)
        T.copy(result, Out)

    A, Out = random((40, 3), dtype), poisoned(40, dtype)
    run(body, A, Out)
    assert_equal(Out, functools.reduce(combine, A.T))


def test_refusals():
    def opened(op="sum"):
        reducer = T.alloc_reducer((64,), T.float32, op=op)
        T.clear(reducer)
        return reducer

    @refused("can be updated only as `r[i] = T.max(r[i], v)`")
    def _(A, N):
        r = opened("max")
        for i, j in T.Parallel(64, 64):
            r[i] += A[i, j]  # here

    @refused("can be updated only as `r[i] += v`")
    def _(A, N):
        r = opened()
        for i, j in T.Parallel(64, 64):
            r[i] = r[j] + A[i, j]  # here

    @refused("the reducer `r` is used before T.finalize_reducer")
    def _(A, N):
        r = opened()
        T.copy(r, A[0, :])  # here

    @refused("takes updates only between a fill and T.finalize_reducer")
    def _(A, N):
        r = opened()
        T.finalize_reducer(r)
        for i, j in T.Parallel(64, 64):
            r[i] += A[i, j]  # here

    @refused("and this is in none")
    def _(A, N):
        r = opened()
        r[0] += A[0, 0]  # here
