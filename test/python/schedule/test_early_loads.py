"""Loads of a pipelined loop that are not written as copies run ahead too: through registers, or by the copy engine."""

import contextlib
import io
import re

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run

STEPS = 5


def integers(shape, dtype=torch.float16):
    """Small enough to keep every product and sum exact."""
    return random(shape, "int32").remainder(5).sub(2).to(dtype)


def held_in_registers(kernel):
    with contextlib.redirect_stdout(io.StringIO()) as report:
        kernel.explain()
    return set(re.findall(r"(\w+) is loaded one iteration ahead", report.getvalue()))


@pytest.mark.parametrize(
    "target", ["sm_90a", "sm_80", *(pytest.param(name, marks=pytest.mark.full) for name in ("sm_75", "sm_100a"))]
)
def test_scales_masks_and_indices(target):
    """Without bounds checks, a load past the last iteration or outside its condition would be reported."""

    @T.prim_func
    def program(
        A: T.Tensor((64, STEPS * 32), "float16"),
        B: T.Tensor((100, 64), "float16"),
        Rows: T.Tensor((STEPS * 32,), "int32"),
        Wanted: T.Tensor((STEPS,), "bool"),
        Scales: T.Tensor((50, STEPS, 2), "float32"),
        Odd: T.Tensor((STEPS // 2,), "int8"),
        first: T.int32,
        end: T.int32,
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            part, total = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.Pipelined(first, end, num_stages=3):
                T.copy(A[0, k * 32], a)
                for i, j in T.Parallel(32, 64):
                    b[i, j] = B[Rows[k * 32 + i], j]
                T.gemm(a, b, part, clear_accum=True)
                wanted = Wanted[k]
                for i, j in T.Parallel(64, 64):
                    if i < 50:
                        total[i, j] += part[i, j] * Scales[i, k, j // 32] * wanted
                    elif k % 2 == 1:
                        total[i, j] += Odd[k // 2]
            T.copy(total, C)

    kernel = tilec.compile(program, target=target, pass_configs={"tilec.disable": ["bounds_guards"]})
    assert held_in_registers(kernel) >= {"Rows", "Scales", "Odd"}
    A, B, Scales = integers((64, STEPS * 32)), integers((100, 64)), integers((50, STEPS, 2), torch.float32)
    Rows, Odd = torch.randint(100, (STEPS * 32,), dtype=torch.int32), torch.tensor([3, 50], dtype=torch.int8)
    Wanted = torch.tensor([True, True, False, True, True])
    for first, end in ((0, STEPS), (3, 4), (STEPS, STEPS)):
        C, expected = poisoned((64, 64)), torch.zeros(64, 64)
        for k in range(first, end):
            part = A[:50, k * 32 : k * 32 + 32].float() @ B[Rows[k * 32 : k * 32 + 32]].float()
            expected[:50] += part * Scales[:, k].repeat_interleave(32, 1) * Wanted[k]
            expected[50:] += Odd[k // 2] if k % 2 else 0
        call = kernel.simulate if target == "sm_100a" else lambda *arguments: run(kernel, *arguments)
        call(A, B, Rows, Wanted, Scales, Odd, first, end, C)
        assert torch.equal(C, expected)


@pytest.mark.parametrize("dtype", ["int4", "float4_e2m1fn", "float8_e4m3fn", "float64"])
def test_every_width_waits_in_registers(dtype):
    @T.prim_func
    def program(X: T.Tensor((STEPS, 256), dtype), Y: T.Tensor((STEPS, 256), "float32")):
        with T.Kernel(1):
            for k in T.Pipelined(STEPS, num_stages=2):
                first = T.float32(X[k, 1])
                for i in T.Parallel(256):
                    Y[k, i] = T.float32(X[k, i]) + first

    early, late = (
        tilec.compile(program, out_idx=1, target="sm_80", pass_configs={"tilec.disable": disabled})
        for disabled in (["unrolling"], ["register_prefetch"])
    )
    assert (held_in_registers(early), held_in_registers(late)) == ({"X"}, set())
    X = random((STEPS, 128), "int8") if T.dtype(dtype).bits == 4 else random((STEPS, 256), dtype)
    assert torch.equal(run(early, X), run(late, X))


def test_llvm_leaves_the_load_after_the_work_of_its_iteration():
    @T.prim_func
    def program(X: T.Tensor((4096, 128), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            total = T.alloc_fragment((128,), "float32")
            T.clear(total)
            for k in T.Pipelined(4096, num_stages=2):
                for i in T.Parallel(128):
                    total[i] = total[i] * X[k, i] + 1
            T.copy(total, Y)

    # One value that is carried round the loop is the total, and the other the element that waits.
    kernel = tilec.compile(program, target="sm_80", pass_configs={"tilec.disable": ["unrolling"]})
    assert re.search(r"phi float.*\n.*phi float", kernel.asm["llir"])


@pytest.mark.parametrize(("ahead", "is_early"), [(0, True), (1, False)])
def test_a_serial_loop_that_reduces_loads_its_next_row_early(ahead, is_early):
    """A scale that an earlier trip may replace is not read early."""
    rows = T.dynamic("rows")

    @T.prim_func
    def program(
        X: T.Tensor((rows, 256), "int32"), Scale: T.Tensor((rows + 1,), "int32"), Y: T.Tensor((rows,), "int32")
    ):
        with T.Kernel(1, threads=64):
            row, total = T.alloc_fragment((256,), "int32"), T.alloc_fragment((1,), "int32")
            for k in T.serial(rows):
                scale = Scale[k]
                for i in T.Parallel(256):
                    row[i] = X[k, i] * scale
                T.reduce_max(row, total, dim=0)
                for _ in T.Parallel(1):
                    Y[k], Scale[k + ahead] = total[0], total[0] % 3

    kernel = tilec.compile(program, out_idx=2, target="sm_90a")
    assert "X" in held_in_registers(kernel)
    assert (kernel.asm["ptx"].count("ld.global.b32") == 2) == is_early
    for count in (1, 5):
        X, Scale = random((count, 256), "int32"), random(count + 1, "int32")
        scales, expected = Scale.clone(), []
        for k in range(count):
            expected.append((X[k] * scales[k]).max())
            scales[k + ahead] = expected[-1] % 3
        assert torch.equal(run(kernel, X, Scale), torch.stack(expected)) and torch.equal(Scale, scales)


def test_a_gemm_written_with_loops_and_guards_uses_tma_throughout():
    M, N, K = T.dynamic("M"), 72, 80

    @T.prim_func
    def program(A: T.Tensor((2, M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, 64), 2) as (row, column):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for step in T.Pipelined(3, num_stages=2):
                for i, k in T.Parallel(64, 32):
                    a[i, k] = A[1, row * 64 + i, step * 32 + k]
                for k, j in T.Parallel(32, 64):
                    b[k, j] = B[k + step * 32, column * 64 + j]
                T.gemm(a, b, acc)
            for i, j in T.Parallel(64, 64):
                if row * 64 + i < M and column * 64 + j < N:
                    C[row * 64 + i, column * 64 + j] = acc[i, j] / 4

    kernel = tilec.compile(program, target="sm_90a")
    assert "ld.global" not in kernel.asm["ptx"] and "st.global" not in kernel.asm["ptx"]
    assert "cp.async.cg" not in kernel.asm["ptx"]
    A, B, C = integers((2, 100, K)), integers((K, N)), poisoned((101, N))
    run(kernel, A, B, C[:100])
    assert torch.equal(C[:100], A[1].float() @ B.float() / 4) and C[100].isnan().all()


def test_a_converting_load_runs_ahead_of_assembly_that_keeps_its_place():
    x, out = random((4, 128)), poisoned((4, 128))

    @T.prim_func
    def main(X: T.Tensor((4, 128), T.float32), Y: T.Tensor((4, 128), T.float32)):
        with T.Kernel(1, threads=128):
            i, row = T.get_thread_binding(), T.alloc_shared((128,), T.float64)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(X[k, :], row)
                Y[k, i] = T.asm("neg.f64 %0, %1;", row[127 - i], results=T.float64)

    run(tilec.compile(main, target="cuda"), x, out)
    assert_equal(out, -x.flip(1))
