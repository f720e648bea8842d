"""A gemm that is too narrow for two warpgroups goes to a third, with the work on its result."""

import pytest
import torch

import mla_decoding
import tilec
import tilec.language as T
from harness import assert_equal, random, run

full = pytest.mark.full


def has_lead(kernel):
    return kernel.binary.launches[0].threads == 512


@pytest.mark.parametrize("splits", [1, pytest.param(3, marks=full)])
def test_latent_attention(splits):
    def running(function, *arguments, **options):
        kernel = tilec.compile(function.get_tir(*arguments, **options), target="sm_90a")
        assert has_lead(kernel) and kernel.remarks == ()
        return run(kernel, *arguments[:5])

    mla_decoding.check(running, (150, 20), heads=50, dim=128, splits=splits, block_H=64, threads=256)


def chained(edit):
    """Y = (Q @ K.T) @ K + the sums of the rows of Q @ K.T + 3, over as many keys as each block is told."""

    @T.prim_func
    def program(
        Q: T.Tensor((128, 128), "float16"),
        K: T.Tensor((192, 128), "float16"),
        Rows: T.Tensor((192,), "int32"),
        Trips: T.Tensor((2,), "int32"),
        Y: T.Tensor((128, 128), "float32"),
    ):
        with T.Kernel(2, threads=256) as block:
            q, keys = T.alloc_shared((64, 128), "float16"), T.alloc_shared((64, 128), "float16")
            weights, staged = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 128), "float32")
            scores, sums = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 128), "float32")
            part, total = T.alloc_fragment((64,), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(Q[block * 64, 0], q)
            T.clear(sums)
            T.fill(total, 3)
            for k in T.Pipelined(Trips[block], num_stages=2):
                if edit == "gathers":
                    for i, j in T.Parallel(64, 128):
                        keys[i, j] = K[Rows[k * 64 + i], j]
                else:
                    T.copy(K[k * 64, 0], keys)
                T.gemm(q, keys, scores, transpose_B=True, clear_accum=True)
                T.reduce_sum(scores, part, dim=1)
                for i in T.Parallel(64):
                    total[i] += part[i]
                T.copy(scores, weights)
                T.gemm(weights, keys, sums)
                if edit == "feeds back":
                    T.reduce_max(sums, part, dim=1)
            for i, j in T.Parallel(64, 128):
                sums[i, j] += total[i]
            T.copy(sums, staged)
            T.copy(staged, Y[block * 64, 0])

    return tilec.compile(program, out_idx=4, target="sm_90a")


@pytest.mark.parametrize("edit", ["plain", "gathers", "feeds back"])
def test_vectors_pass_on_after_any_number_of_trips(edit):
    kernel, trips = chained(edit), torch.tensor([3, 0], dtype=torch.int32)
    assert has_lead(kernel) == (edit != "feeds back")
    assert any("gets no warpgroup of its own" in remark[2] for remark in kernel.remarks) == (edit == "feeds back")
    Q, K = (random((rows, 128), "int32").remainder(3).sub(1).float() for rows in (128, 192))
    scores = Q @ K.T * (torch.arange(128) < 64)[:, None]
    expected = scores @ K + scores.sum(1, keepdim=True) + 3
    assert_equal(run(kernel, Q.half(), K.half(), torch.randperm(192).int(), trips), expected)
