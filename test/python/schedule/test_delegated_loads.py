"""Loads that TMA cannot do run on the producer's threads, and give the answer of the serial loop."""

import functools

import pytest
import torch

import attention_gathered
import tilec
import tilec.language as T
from harness import random, run
from tilec.backends.nvidia.target import NvidiaTarget

ROWS, DEPTH, TABLE = 64, 32, 50
PRODUCER_MOVES = "cp.async.mbarrier.arrive.noinc"


def small(*shape):
    """Small integers keep every product and sum exact."""
    return random(shape, "int32").remainder(5).sub(2).half()


def gathered(blocks, steps, stages=2, threads=128, width=DEPTH, skips=False, **options):
    """Out[b] = sum over k of A[Rows[b, k]][:, :DEPTH] @ B[k], where a row outside A reads as zeros."""

    @T.prim_func
    def program(
        A: T.Tensor((TABLE, width), "float16"),
        B: T.Tensor((steps, DEPTH, ROWS), "float16"),
        Rows: T.Tensor((blocks, steps, ROWS), "int32"),
        count: T.int32,
        Out: T.Tensor((blocks, ROWS, ROWS), "float32"),
    ):
        with T.Kernel(blocks, threads=threads) as b:
            left, right = T.alloc_shared((ROWS, DEPTH), "float16"), T.alloc_shared((DEPTH, ROWS), "float16")
            total = T.alloc_fragment((ROWS, ROWS), "float32")
            T.clear(total)
            for k in T.Pipelined(count, num_stages=stages):
                if not skips or Rows[b, k, 0] % 2 == 0:
                    for i, j in T.Parallel(ROWS, DEPTH):
                        left[i, j] = A[Rows[b, k, i], j]
                    T.copy(B[k, :, :], right)
                    T.gemm(left, right, total)
            T.copy(total, Out[b, :, :])

    kernel = tilec.compile(program, out_idx=-1, target="sm_90a", **options)
    A, B = small(TABLE, width), small(steps, DEPTH, ROWS)
    Rows = torch.randint(-5, TABLE + 5, (blocks, steps, ROWS), dtype=torch.int32)
    kept = (Rows >= 0) & (Rows < TABLE) & (Rows[..., :1] % 2 == 0 if skips else True)
    products = (A[Rows.clamp(0, TABLE - 1), :DEPTH] * kept[..., None]).float() @ B.float()
    for count in (0, 1, steps):
        assert torch.equal(run(kernel, A, B, Rows, count), products[:, :count].sum(1))
    return kernel.asm["ptx"]


SHALLOW = {"pass_configs": {"tilec.disable": ["fitted_rings"]}}


@pytest.mark.parametrize("stages", [1, 2, pytest.param(3, marks=pytest.mark.full)])
def test_a_gather_shares_a_ring_with_a_bulk_copy(stages):
    ptx = gathered(7, 5, stages, **SHALLOW)
    assert PRODUCER_MOVES in ptx and "cp.async.bulk.tensor" in ptx


def test_a_ring_of_unknown_length_is_deepened():
    assert gathered(2, 11).count("mbarrier.init") == 2 * 8


def test_trips_that_a_loaded_value_skips():
    assert PRODUCER_MOVES in gathered(3, 9, skips=True, threads=256, **SHALLOW)


def test_paired_blocks_gather_apart_and_share_the_rest(monkeypatch):
    monkeypatch.setattr(NvidiaTarget, "fewest_tiles_to_pair", 2)
    ptx = gathered(10, 4, **SHALLOW)
    assert PRODUCER_MOVES in ptx and "multicast" in ptx


@pytest.mark.parametrize(("width", "size"), [(DEPTH + 4, 8), (DEPTH + 2, 4), (DEPTH + 1, None)])
def test_moves_are_as_wide_as_the_rows_are_aligned(width, size):
    ptx = gathered(2, 4, width=width, **SHALLOW)
    assert (PRODUCER_MOVES in ptx) == (size is not None)
    assert size is None or f"], {size}, " in ptx


def test_the_switch_leaves_the_gather_with_its_users():
    ptx = gathered(2, 4, pass_configs={"tilec.disable": ["delegated_loads"]})
    assert PRODUCER_MOVES not in ptx and "cp.async.cg" in ptx


def test_a_gather_beside_a_bulk_ring_of_its_own_in_a_rotated_loop():
    steps, blocks = 5, 5

    @T.prim_func
    def program(
        X: T.Tensor((blocks, ROWS, DEPTH), "float16"),
        W: T.Tensor((steps, ROWS, DEPTH), "float16"),
        V: T.Tensor((TABLE, DEPTH), "float16"),
        Rows: T.Tensor((steps, ROWS), "int32"),
        Out: T.Tensor((blocks, ROWS, DEPTH), "float32"),
    ):
        with T.Kernel(blocks, threads=128) as b:
            x, w, v = (T.alloc_shared((ROWS, DEPTH), "float16") for _ in range(3))
            hidden, packed = T.alloc_fragment((ROWS, ROWS), "float32"), T.alloc_fragment((ROWS, ROWS), "float16")
            total = T.alloc_fragment((ROWS, DEPTH), "float32")
            T.copy(X[b, :, :], x)
            T.clear(total)
            for k in T.Pipelined(steps, num_stages=2):
                T.copy(W[k, :, :], w)
                for i, j in T.Parallel(ROWS, DEPTH):
                    v[i, j] = V[Rows[k, i], j]
                T.gemm(x, w, hidden, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(ROWS, ROWS):
                    hidden[i, j] = T.max(hidden[i, j], 0)
                T.copy(hidden, packed)
                T.gemm(packed, v, total)
            T.copy(total, Out[b, :, :])

    kernel = tilec.compile(program, out_idx=-1, target="sm_90a")
    unrotated = tilec.compile(program, target="sm_90a", pass_configs={"tilec.disable": ["loop_rotation"]})
    assert PRODUCER_MOVES in kernel.asm["ptx"] and kernel.asm["ptx"].count("wgmma") > unrotated.asm["ptx"].count(
        "wgmma"
    )
    X, W, V = small(blocks, ROWS, DEPTH), small(steps, ROWS, DEPTH), small(TABLE, DEPTH)
    Rows = torch.randint(TABLE, (steps, ROWS), dtype=torch.int32)
    expected = (X.float() @ W.flatten(0, 1).float().T).relu() @ V[Rows.flatten()].float()
    assert torch.equal(run(kernel, X, W, V, Rows), expected)


@pytest.mark.full
def test_one_fence_serves_a_release_of_indices_and_the_wait_for_a_gather():
    fences = []

    def launch(function, *args, disabled):
        configs = {**function.settings.pass_configs, "tilec.disable": disabled}
        kernel = tilec.compile(function.get_tir(*args), target="sm_90a", pass_configs=configs)
        fences.append(kernel.asm["ptx"].count("fence.proxy.async"))
        return run(kernel, *args)

    for disabled in ([], ["shared_fences", "warp_waits"]):
        attention_gathered.check(functools.partial(launch, disabled=disabled), counts=(512, 1, 130))
    assert fences[0] < fences[1]
