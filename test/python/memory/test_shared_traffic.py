"""Tiles that pass between registers and shared memory as matrices, and swizzles that are fitted to their loops."""

import io
import re

import pytest
import torch

import tilec
import tilec.language as T
from harness import poisoned, random, run

M, N, K = 64, 96, 32


def integers(shape, dtype="float16"):
    """Small enough to keep every product and sum exact."""
    return random(shape, "int32").remainder(3).sub(1).to(T.dtype(dtype).as_torch())


def matrix_moves(kernel):
    return set(re.findall(r"(ld|st)matrix\S*?(\.trans)?\.shared", kernel.asm["ptx"]))


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("sm_80", marks=pytest.mark.full)])
@pytest.mark.parametrize(("threads", "policy"), [(128, "FullRow"), pytest.param(256, "Square", marks=pytest.mark.full)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("column", [8, 2])
def test_an_accumulator_meets_shared_tiles(target, threads, policy, transposed, column):
    """The tiles are parts of a stage that is chosen at run time. Only aligned parts are matrices."""
    shape = (2, N, M + 16) if transposed else (2, M, N + 16)

    def at(stage, i, j):
        return (stage, j, i + column) if transposed else (stage, i, j + column)

    @T.prim_func
    def program(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        X: T.Tensor(shape, "bfloat16"),
        stage: T.int32,
        Y: T.Tensor(shape, "bfloat16"),
    ):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((M, K), "float16"), T.alloc_shared((K, N), "float16")
            x, y = T.alloc_shared(shape, "bfloat16"), T.alloc_shared(shape, "bfloat16")
            acc = T.alloc_fragment((M, N), "float32")
            for source, destination in ((A, a), (B, b), (X, x), (X, y)):
                T.copy(source, destination)
            T.gemm(a, b, acc, clear_accum=True, policy=getattr(T.GemmWarpPolicy, policy))
            for i, j in T.Parallel(M, N):
                y[at(1 - stage, i, j)] = acc[i, j] + x[at(stage, i, j)]
            T.copy(y, Y)

    kernel = tilec.compile(program, target=target)
    if target == "sm_90a":
        form = ".trans" * transposed
        assert matrix_moves(kernel) == ({("ld", form), ("st", form)} if column == 8 else set())
    A, B, Y = integers((M, K)), integers((K, N)), poisoned(shape, "bfloat16")
    X = random(shape, "int32").bfloat16()
    run(kernel, A, B, X, 1, Y)
    product, expected = (A.float() @ B.float()).T if transposed else A.float() @ B.float(), X.clone()
    part = slice(column, column + product.shape[1])
    expected[0, :, part] = product + X[1, :, part]
    assert torch.equal(Y, expected)


def test_an_operand_of_bytes_is_loaded_and_stored_as_matrices():
    @T.prim_func
    def program(
        A: T.Tensor((64, 64), "int8"),
        B: T.Tensor((32, 64), "int8"),
        C: T.Tensor((64, 32), "int32"),
        Negated: T.Tensor((64, 64), "int8"),
    ):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 64), "int8"), T.alloc_shared((32, 64), "int8")
            left, acc = T.alloc_fragment((64, 64), "int8"), T.alloc_fragment((64, 32), "int32")
            T.copy(A, a)
            T.copy(B, b)
            T.copy(a, left)
            T.gemm(left, b, acc, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                a[i, j] = -left[i, j]
            T.copy(acc, C)
            T.copy(a, Negated)

    kernel = tilec.compile(program, out_idx=[2, 3], target="sm_90a")
    assert matrix_moves(kernel) == {("ld", ""), ("st", "")}
    A, B = random((64, 64), "int8"), random((32, 64), "int8")
    C, Negated = run(kernel, A, B)
    assert torch.equal(C, A.int() @ B.int().T) and torch.equal(Negated, -A)


def test_a_thread_reads_back_its_own_elements_with_no_barrier():
    @T.prim_func
    def program(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            a, kept = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.fence_proxy_async()
            T.sync_threads()
            T.gemm(a, a, acc, clear_accum=True)
            T.copy(acc, kept)
            for i, j in T.Parallel(64, 64):
                if i > j:
                    acc[i, j] += kept[i, j]
            T.copy(acc, C)

    configs = {tilec.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
    kernel, A = tilec.compile(program, out_idx=1, target="sm_90a", pass_configs=configs), integers((64, 64))
    assert ("st", "") in matrix_moves(kernel)
    product = A.float() @ A.float()
    assert torch.equal(run(kernel, A), product + product.tril(-1))


@pytest.mark.parametrize(("dtype", "tile"), [("float16", (64, 64)), ("float32", (32, 32)), ("int8", (64, 128))])
def test_a_transposition_has_no_bank_conflicts(dtype, tile, capsys):
    (m, n), shape = tile, (2 * tile[0] + 16, 2 * tile[1] - 16)

    @T.prim_func
    def program(X: T.Tensor(shape, dtype), Y: T.Tensor(shape[::-1], dtype)):
        with T.Kernel(3, 2) as (row, column):
            x = T.alloc_shared(tile, dtype)
            T.copy(X[row * m, column * n], x)
            for j, i in T.Parallel(n, m):
                Y[column * n + j, row * m + i] = x[i, j]

    for disabled in (["fitted_swizzles"], []):
        kernel = tilec.compile(program, out_idx=1, target="sm_90a", pass_configs={"tilec.disable": disabled})
        kernel.explain()
        assert ("-way conflict" in capsys.readouterr().out) == bool(disabled)
    X = random(shape, dtype)
    assert torch.equal(run(kernel, X), X.T)


def worst_conflict(kernel):
    kernel.explain(text := io.StringIO())
    return max(map(int, re.findall(r"(\d+)-way conflict", text.getvalue())), default=1)


@T.prim_func
def transposed_operand(A: T.Tensor((64, 64), T.float16), B: T.Tensor((64, 64)), C: T.Tensor((64, 64))):
    with T.Kernel(1, threads=128):
        a, b = T.alloc_shared((64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
        c = T.alloc_fragment((64, 64), T.float32)
        T.copy(A, a)
        for j, k in T.Parallel(64, 64):
            b[k, j] = B[j, k]
        T.gemm(a, b, c, clear_accum=True)
        T.copy(c, C)


@T.prim_func
def summed_in_a_variable(A: T.Tensor((4, 4)), B: T.Tensor((256, 4)), C: T.Tensor((4, 256), T.float16)):
    with T.Kernel(1, threads=128):
        b = T.alloc_shared((4, 256), T.float32)
        for k, j in T.Parallel(4, 256):
            b[k, j] = B[j, k]
        for i, j in T.Parallel(4, 256):
            total = T.alloc_var(T.float32, init=0)
            for k in T.serial(4):
                total += A[i, k] * b[k, j]
            C[i, j] = total


@pytest.mark.parametrize(
    ("program", "m", "n", "types"), [(transposed_operand, 64, 64, "hf"), (summed_in_a_variable, 4, 256, "fh")]
)
def test_lanes_are_laid_out_again_where_they_meet_in_banks(program, m, n, types):
    first, last = ({"h": torch.float16, "f": torch.float32}[each] for each in types)
    A, B, C = torch.randint(-8, 9, (m, m)).to(first), torch.randint(-8, 9, (n, m)).float(), poisoned((m, n), last)
    kernel, plain = (
        tilec.compile(program, target="sm_90a", pass_configs={"tilec.disable": off}) for off in ("", "arranged_lanes")
    )
    run(kernel, A, B, C)
    assert torch.equal(C.float(), A.float() @ B.T)
    assert worst_conflict(kernel) <= 2 and worst_conflict(plain) >= 8
