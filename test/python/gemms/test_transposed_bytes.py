"""8-bit operands whose last dimension is not K reach wgmma through a transposition in shared memory."""

import pytest
import torch

import attention_fp8
import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run
from products import check_product, remarks_of
from schedule.schedules import proposed_schedule, small_grids  # noqa: F401

full = pytest.mark.full
TRANSPOSING_LOAD = "ldmatrix.sync.aligned.m8n8.x4.trans"


def product(M, N, K, tile=(64, 48, 96), stages=3, threads=128, transpose_A=False, trips=None):
    m, n, k = tile

    @T.prim_func
    def program(
        A: T.Tensor((K, M) if transpose_A else (M, K), "int8"),
        B: T.Tensor((K, N), "int8"),
        C: T.Tensor((M, N), "int32"),
    ):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), threads=threads) as (bx, by):
            a, b = T.alloc_shared((k, m) if transpose_A else (m, k), "int8"), T.alloc_shared((k, n), "int8")
            total = T.alloc_fragment((m, n), "int32")
            T.clear(total)
            for step in T.Pipelined(trips(bx) if trips else T.ceildiv(K, k), num_stages=stages):
                T.copy(A[step * k, by * m] if transpose_A else A[by * m, step * k], a)
                T.copy(B[step * k, bx * n], b)
                T.gemm(a, b, total, transpose_A=transpose_A)
            T.copy(total, C[by * m, bx * n])

    return program


def check(M, N, K, disabled=(), **options):
    kernel = tilec.compile(product(M, N, K, **options), target="sm_90a", pass_configs={"tilec.disable": disabled})
    A, B, C = random((M, K), "int8"), random((K, N), "int8"), poisoned((M, N), "int32")
    run(kernel, A.T.contiguous() if options.get("transpose_A") else A, B, C)
    assert_equal(C, A.long() @ B.long())
    assert not any(each.local_bytes for each in kernel.resources.values())
    return kernel.asm["ptx"]


@pytest.mark.usefixtures("small_grids")
@pytest.mark.parametrize(
    "options",
    [
        {"transpose_A": True, "tile": (64, 144, 96)},
        pytest.param({}, marks=full),
        pytest.param({"stages": 0}, marks=full),
        pytest.param({"stages": 1}, marks=full),
        pytest.param({"tile": (128, 256, 128), "threads": 256, "stages": 4}, marks=full),
        pytest.param({"tile": (64, 144, 32)}, marks=full),
        pytest.param({"tile": (64, 128, 192), "stages": 2}, marks=full),
        pytest.param({"disabled": ["unrolled_transposition"]}, marks=full),
        pytest.param({"disabled": ["spread_transposition"]}, marks=full),
        pytest.param({"disabled": ["warp_specialization"]}, marks=full),
    ],
    ids=str,
)
def test_a_product_with_rows_along_k(options):
    ptx = check(208, 272, 464, **options)
    assert "wgmma" in ptx
    assert TRANSPOSING_LOAD in ptx


@full
@pytest.mark.parametrize(("switch", "instruction"), [("matrix_moves", "wgmma"), ("operand_transposition", "mma.sync")])
def test_the_general_paths(switch, instruction):
    ptx = check(64, 48, 192, disabled=[switch])
    assert instruction in ptx
    assert TRANSPOSING_LOAD not in ptx


@full
def test_tiles_of_unequal_work():
    kernel = tilec.compile(product(64, 192, 384, trips=lambda bx: bx), target="sm_90a")
    A, B, C = random((64, 384), "int8"), random((384, 192), "int8"), poisoned((64, 192), "int32")
    run(kernel, A, B, C)
    assert_equal(C, A.long() @ (B.long() * (torch.arange(384)[:, None] // 96 < torch.arange(192) // 48)))


def test_a_role_of_its_own_transposes():
    assert "transposed by a role of its own" in proposed_schedule(product(64, 48, 960))[0]


@full
def test_a_transposition_that_does_not_fit_is_declined():
    kernel = check_product("sm_90a", "int8", "int32", tile=(64, 256, 320), shape=(64, 256, 640))
    assert "no room to transpose" in remarks_of(kernel)


@full
def test_an_operand_is_transposed_once_ahead_of_the_loop_that_keeps_it():
    @T.prim_func
    def program(A: T.Tensor((256, 64), "int8"), B: T.Tensor((64, 32), "int8"), C: T.Tensor((256, 32), "int32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 64), "int8"), T.alloc_shared((64, 32), "int8")
            total = T.alloc_fragment((64, 32), "int32")
            T.copy(B, b)
            for step in T.Pipelined(4, num_stages=2):
                T.copy(A[step * 64, 0], a)
                T.gemm(a, b, total, clear_accum=True)
                T.copy(total, C[step * 64, 0])

    kernel, C = tilec.compile(program, target="sm_90a"), poisoned((256, 32), "int32")
    run(kernel, A := random((256, 64), "int8"), B := random((64, 32), "int8"), C)
    assert_equal(C, A.long() @ B.long())
    assert kernel.asm["nvvm"].count("nvvm.ldmatrix") == 1


@pytest.mark.parametrize("source", ["moves", "another block"])
def test_an_operand_is_transposed_only_after_the_program_s_own_wait(source):
    @T.prim_func
    def program(A: T.Tensor((64, 128), "int8"), B: T.Tensor((2, 128, 16), "int8"), C: T.Tensor((2, 64, 16), "int32")):
        with T.ClusterKernel(2, cluster_dims=2) as block:
            a, b = T.alloc_shared((64, 128), "int8"), T.alloc_shared((128, 16), "int8")
            total, tx = T.alloc_fragment((64, 16), "int32"), T.get_thread_binding()
            T.copy(A, a)
            if source == "moves":
                T.ptx_cp_async(T.access_ptr(b[tx, 0], "w"), T.access_ptr(B[block, tx, 0]), 16)
                T.ptx_commit_group()
                T.ptx_wait_group(0)
            else:
                T.cluster_sync()
                T.copy_cluster(B[1 - block, :, :], b, dst_block=1 - block)
                T.cluster_sync()
            T.gemm(a, b, total, clear_accum=True)
            T.copy(total, C[block, :, :])

    kernel, C = tilec.compile(program, target="sm_90a"), poisoned((2, 64, 16), "int32")
    run(kernel, A := random((64, 128), "int8"), B := random((2, 128, 16), "int8"), C)
    assert_equal(C, A.long() @ B.long())
    assert "wgmma" in kernel.asm["ptx"]


@pytest.mark.parametrize("changes", [False, pytest.param(True, marks=full)])
def test_an_accumulator_becomes_an_operand_with_no_shuffle(changes):
    """If `changes`, both operands are written again between their first fill and the gemm."""
    square = T.Tensor((64, 64), "int8")

    @T.prim_func
    def program(A: square, B: square, V: square, C: T.Tensor((64, 64), "int32")):
        with T.Kernel(1):
            a, b, v = (T.alloc_shared((64, 64), "int8") for _ in range(3))
            first, second = (T.alloc_fragment((64, 64), "int32") for _ in range(2))
            weights = T.alloc_fragment((64, 64), "int8")
            for source, destination in ((A, a), (B, b), (V, v)):
                T.copy(source, destination)
            T.gemm(a, b, first, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                weights[i, j] = first[i, j] & 63
            if changes:
                for i, j in T.Parallel(64, 64):
                    weights[i, j] += 1
                    v[i, j] -= 1
            T.gemm(weights, v, second, clear_accum=True)
            T.copy(second, C)

    kernel, (A, B, V), C = (
        tilec.compile(program, target="sm_90a"),
        random((3, 64, 64), "int8"),
        poisoned((64, 64), "int32"),
    )
    run(kernel, A, B, V, C)
    assert_equal(C, ((A.long() @ B.long().T & 63) + changes) @ (V.long() - int(changes)))
    assert "mma.sync" not in kernel.asm["ptx"]
    assert not kernel.remarks
    # One finds the warp's number for each gemm and each transposition.
    assert kernel.asm["ptx"].count("shfl.sync") <= 4


@pytest.mark.parametrize("threads", [96, pytest.param(256, marks=full)])
@pytest.mark.parametrize("turned", [False, pytest.param(True, marks=full)])
def test_a_program_s_own_transposition(threads, turned):
    @T.prim_func
    def program(X: T.Tensor((96, 80), "uint8"), Y: T.Tensor((80, 96), "uint8")):
        with T.Kernel(1, threads=threads):
            x, y = T.alloc_shared((96, 80), "uint8"), T.alloc_shared((80, 96), "uint8")
            T.copy(X, x)
            if turned:
                for j, i in T.Parallel(96, 80):
                    y[i, j] = x[95 - j, i]
            else:
                for i, j in T.Parallel(80, 96):
                    y[i, j] = x[95 - j, i]
            T.copy(y, Y)

    kernel, X, Y = tilec.compile(program, target="sm_90a"), random((96, 80), "uint8"), poisoned((80, 96), "uint8")
    run(kernel, X, Y)
    assert_equal(Y, X.flip(0).T)
    assert TRANSPOSING_LOAD in kernel.asm["ptx"]


def test_the_weights_of_attention_are_packed_from_pairs():
    operand = T.Tensor((1, 4096, 1, 128), "float8_e4m3fn")
    kernel = tilec.compile(attention_fp8.attention_fp8.get_tir(operand, operand, operand), target="sm_90a")
    assert "mma.sync" not in kernel.asm["ptx"]
    assert "<2 x i8>" not in kernel.asm["llir"]
    assert not kernel.remarks
