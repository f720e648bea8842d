"""Results that leave through shared memory and the copy engine, and integers that convert through the mantissa."""

import pytest
import torch

import gemm
import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run
from tilec.backends.nvidia.target import NvidiaTarget


def integers(shape):
    """Small enough to keep every product and sum exact."""
    return random(shape, "int32").remainder(7).sub(3).half()


@pytest.mark.parametrize(
    ("tile", "threads", "policy", "disable"),
    [
        ((128, 96), 256, "FullRow", []),
        ((64, 128), 256, "FullCol", []),
        pytest.param((256, 64), 256, "FullRow", [], marks=pytest.mark.full),
        pytest.param((128, 128), 512, "Square", [], marks=pytest.mark.full),
        ((128, 64), 128, "FullRow", ["warp_staging"]),
        ((64, 128), 128, "Square", ["wgmma"]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.full)])
def test_stores_and_atomic_sums_are_staged(tile, threads, policy, disable, dtype):
    (m, n), M, N, K = tile, tile[0] + 20, tile[1] + 24, 96

    @T.prim_func
    def products(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        Sum: T.Tensor((M, N), dtype),
        Last: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(2, 2, threads=threads) as (i, j):
            a, b = T.alloc_shared((m, 32), "float16"), T.alloc_shared((32, n), "float16")
            part = T.alloc_fragment(tile, "float32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[i * m, k * 32], a)
                T.copy(B[k * 32, j * n], b)
                T.gemm(a, b, part, clear_accum=True, policy=getattr(T.GemmWarpPolicy, policy))
                T.atomic_add(Sum[i * m, j * n], part)
            T.copy(part, Last[i * m, j * n])

    kernel = tilec.compile(products, target="sm_90a", pass_configs={"tilec.disable": disable})
    A, B, before, Last = integers((M, K)), integers((K, N)), integers((M, N)).float(), poisoned((M, N), dtype)
    Sum = before.to(Last.dtype, copy=True)
    run(kernel, A, B, Sum, Last)
    assert torch.equal(Sum.float(), before + A.float() @ B.float())
    assert torch.equal(Last.float(), A[:, 64:].float() @ B[64:].float())
    ptx = kernel.asm["ptx"]
    assert "cp.reduce.async.bulk" in ptx and "st.global" not in ptx and "red.relaxed" not in ptx


def test_a_sum_before_a_signal_is_not_left_in_flight():
    @T.prim_func
    def signalled(A: T.Tensor((64, 64), "float16"), Sum: T.Tensor((64, 64), "float32"), Done: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            a, part = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, part, clear_accum=True)
            T.atomic_add(Sum, part)
            T.sync_threads()
            T.atomic_add(Done[0], 1, memory_order="release")

    assert "cp.reduce" not in tilec.compile(signalled, target="sm_90a").asm["ptx"]


UNPACKINGS = {
    "nibble": (lambda x, cast: cast(x & 15), True),
    "zero point": (lambda x, cast: cast(x >> 4 & 15) - 8, True),
    "signed": (lambda x, cast: cast((x & 63) - 32) + 3, True),
    "fractional zero point": (lambda x, cast: cast(x & 15) - 7.5, True),
    "too wide": (lambda x, cast: cast(x & 4095), False),
    "rounds before the shift": (lambda x, cast: cast((x & 15) - 4099) + 4096, False),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", UNPACKINGS)
def test_small_integers_convert_exactly(name, dtype):
    unpack, is_fast = UNPACKINGS[name]

    @T.prim_func
    def convert(X: T.Tensor((1024,), "int32"), Y: T.Tensor((1024,), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(1024):
                Y[i] = unpack(X[i], lambda x: T.cast(x, dtype))

    kernel, X = tilec.compile(convert, out_idx=-1, target="sm_90a"), torch.randint(-(2**20), 2**20, (1024,)).int()
    assert torch.equal(run(kernel, X), unpack(X, lambda x: x.to(getattr(torch, dtype))))
    assert ("llvm.sitofp" not in kernel.asm["nvvm"]) == is_fast


@pytest.mark.parametrize("guarded", [True, False])
def test_rows_that_the_data_chooses_are_staged_where_the_tile_is_whole(guarded):
    starts, ends, rows = [-3, 70, 140, 210, 290], [61, 133, 204, 210, 400], 300

    @T.prim_func
    def placed(
        A: T.Tensor((5, 64, 32), "float16"),
        B: T.Tensor((32, 64), "float16"),
        Spans: T.Tensor((2, 5), "int32"),
        C: T.Tensor((rows, 64), "float16"),
    ):
        with T.Kernel(5, threads=128) as block:
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            product = T.alloc_fragment((64, 64), "float32")
            start = T.alloc_var("int32", Spans[0, block])
            T.copy(A[block, :, :], a)
            T.copy(B, b)
            T.gemm(a, b, product, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                if start + i < Spans[1, block] if guarded else True:
                    C[start + i, j] = product[i, j]

    kernel, A, B = tilec.compile(placed, target="sm_90a"), integers((5, 64, 32)), integers((32, 64))
    assert "cp.async.bulk.tensor.2d.global" in kernel.asm["ptx"]
    C = integers((rows, 64))
    expected = C.clone()
    for product, start, end in zip(A.float() @ B.float(), starts, ends):
        for row in range(max(start, 0), min(start + 64, end if guarded else rows, rows)):
            expected[row] = product[row - start]
    run(kernel, A, B, torch.tensor([starts, ends], dtype=torch.int32), C)
    assert torch.equal(C, expected)


def test_staging_leaves_room_for_a_second_block(monkeypatch):
    monkeypatch.setattr(NvidiaTarget, "multiprocessors", 3)
    kernel = tilec.compile(
        gemm.matmul.get_tir(M=256, N=256, K=512, block_N=128, stages=3, threads=128), target="sm_90a"
    )
    assert ".minnctapersm 2" in kernel.asm["ptx"] and "cp.async.bulk.tensor.2d.global" in kernel.asm["ptx"]
    A, B = integers((256, 512)), integers((512, 256))
    assert torch.equal(run(kernel, A, B), (A.float() @ B.float()).half())


def test_a_store_at_an_offset_of_64_bits_is_staged():
    @T.prim_func
    def placed(X: T.Tensor((64, 64), T.float16), Row: T.Tensor((1,), T.int64), Y: T.Tensor((192, 64), T.float32)):
        with T.Kernel(1, threads=128):
            x, acc = T.alloc_shared((64, 64), T.float16), T.alloc_fragment((64, 64), T.float32)
            T.copy(X, x)
            T.gemm(x, x, acc, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                Y[Row[0] + i, j] = acc[i, j]

    kernel, X, Y = tilec.compile(placed, target="sm_90a"), torch.randint(-4, 5, (64, 64)).half(), torch.ones(192, 64)
    assert "cp.async.bulk.tensor.2d.global" in kernel.asm["ptx"]
    run(kernel, X, torch.tensor([150]), Y)
    assert_equal(Y, torch.cat([torch.ones(150, 64), (X.float() @ X.float())[:42]]))
