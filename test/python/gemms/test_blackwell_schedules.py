"""What plain programs get on Blackwell: pairs, cluster launch control, the correction role, and sums in pairs."""

import re
import runpy

import pytest
import torch

import tilec
import tilec.language as T
from gemms.test_blackwell import assert_no_spills, products_in, run_anywhere, scaled_operand
from harness import assert_equal, poisoned
from products import assert_product, remarks_of
from schedule.schedules import proposed_schedule
from tilec.quantize import FORMATS, chunk_scales

full = pytest.mark.full
PAIRED, SINGLE = ({(f"cta_group::{n}", "f16", "SS")} for n in (2, 1))


def integers(*shape, dtype=torch.float16):
    """Their sums are exact."""
    return torch.randint(-3, 4, shape).to(dtype)


def compiled(program, target="sm_100a", off=""):
    kernel = tilec.compile(program, target=target, pass_configs={"tilec.disable": off})
    assert_no_spills(kernel)
    return kernel


def product(n=32, k=16, ending="store", rows=None, threads=128):
    M, N, K = rows or T.dynamic("M"), T.dynamic("N"), T.dynamic("K")

    @T.prim_func
    def product(A: T.Tensor((M, K), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, 128), threads=threads) as (j, i):
            a, b = T.alloc_shared((128, k), "float16"), T.alloc_shared((n, k), "float16")
            total, old = T.alloc_fragment((128, n), "float32"), T.alloc_shared((128, n), "float32")
            if ending == "continue":
                T.copy(C[i * 128, j * n], total)
            else:
                T.clear(total)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=2):
                T.copy(A[i * 128, step * k], a)
                T.copy(B[j * n, step * k], b)
                T.gemm(a, b, total, transpose_B=True)
            if ending == "atomic":
                T.atomic_add(C[i * 128, j * n], total)
            elif ending == "residual":
                T.copy(C[i * 128, j * n], old)
                for x, y in T.Parallel(128, n):
                    C[i * 128 + x, j * n + y] = old[x, y] + total[x, y]
            else:
                T.copy(total, C[i * 128, j * n])

    return product


def check_product(kernel, M, N, K, adds=False, target="sm_100a"):
    A, B = integers(M, K), integers(N, K)
    C = integers(M, N, dtype=torch.float32) if adds else poisoned((M, N))
    expected = A.float() @ B.float().T + (C if adds else 0)
    run_anywhere(kernel, A, B, C, target=target)
    assert_equal(C, expected)


def cancels(kernel):
    return "clusterlaunchcontrol.try_cancel" in kernel.asm["ptx"]


@pytest.mark.parametrize("off", ["", pytest.param("launch_control", marks=full)])
def test_one_paired_kernel_serves_even_and_odd_counts_of_tiles(off):
    kernel = compiled(product(), off=off)
    assert products_in(kernel) == PAIRED and cancels(kernel) == (not off)
    for M, N, K in ((600, 56, 40), (256, 32, 16), (5, 8, 8)):
        check_product(kernel, M, N, K)


@full
def test_pairs_of_the_widest_tiles_keep_two_accumulators():
    kernel = compiled(product(256, 64, threads=256))
    assert products_in(kernel) == PAIRED and cancels(kernel)
    notes, _ = proposed_schedule(product(256, 64, threads=256), "sm_100a")
    assert "total has 2 versions in tensor memory" in notes
    check_product(kernel, 300, 520, 136)


@pytest.mark.parametrize("ending", ["atomic", pytest.param("residual", marks=full)])
def test_a_spare_tile_adds_nothing(ending):
    kernel = compiled(product(ending=ending))
    assert products_in(kernel) == PAIRED
    check_product(kernel, 300, 40, 24, adds=True)


@full
def test_a_long_odd_extent_gets_a_spare_tile():
    kernel = compiled(product(rows=7 * 128))
    assert products_in(kernel) == PAIRED
    check_product(kernel, 7 * 128, 32, 24)


@full
def test_a_tile_that_starts_from_what_it_overwrites_has_no_spare():
    kernel = compiled(product(ending="continue"))
    assert products_in(kernel) == SINGLE and "a spare one could not skip" in remarks_of(kernel)
    check_product(kernel, 300, 40, 24, adds=True)


@full
@pytest.mark.parametrize("target", ["sm_120a", "sm_100f"])
def test_the_other_chips_cancel_blocks_too(target):
    kernel = compiled(product(), target)
    assert cancels(kernel)
    check_product(kernel, 600, 56, 40, target=target)


def triangle(dependent=False):
    @T.prim_func
    def triangle(A: T.Tensor((1024, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((1024, 64))):
        with T.Kernel(2, 8, threads=128) as (j, i):
            a, b = T.alloc_shared((128, 16), "float16"), T.alloc_shared((32, 16), "float16")
            total = T.alloc_fragment((128, 32), "float32")
            if dependent:
                T.pdl_sync()
            T.clear(total)
            for step in T.Pipelined(i // 2, num_stages=2):
                T.copy(A[i * 128, step * 16], a)
                T.copy(B[j * 32, step * 16], b)
                T.gemm(a, b, total, transpose_B=True)
            T.copy(total, C[i * 128, j * 32])

    return triangle


@pytest.mark.parametrize(
    ("off", "dependent"),
    [("", True), *(pytest.param(off, False, marks=full) for off in ("block_pairs", "launch_control", "mma_role"))],
)
def test_tiles_of_unequal_work_need_no_counter(off, dependent):
    """The first tiles have no trips at all."""
    kernel, A, B, C = compiled(triangle(dependent), off=off), integers(1024, 64), integers(64, 64), poisoned((1024, 64))
    assert cancels(kernel) == (off != "launch_control") == ("atom." not in kernel.asm["ptx"])
    run_anywhere(kernel, A, B, C, target="sm_100a")
    is_reached = torch.arange(64) < torch.arange(1024)[:, None] // 256 * 16
    assert_equal(C, (A * is_reached).float() @ B.float().T)


def chain(rows=128, width=96, threads=256, update="vectors"):
    """Each trip makes weights from one gemm, changes the sums, and adds a second gemm to them."""

    @T.prim_func
    def chain(
        trips: T.int32,
        Q: T.Tensor((4 * rows, 16), "float16"),
        K: T.Tensor((256, 16), "float16"),
        V: T.Tensor((256, width), "float16"),
        Out: T.Tensor((4 * rows, width)),
    ):
        with T.Kernel(4, threads=threads) as block:
            T.annotate_min_blocks_per_sm(1)
            q, k = T.alloc_shared((rows, 16), "float16"), T.alloc_shared((32, 16), "float16")
            v, weights = T.alloc_shared((32, width), "float16"), T.alloc_fragment((rows, 32), "float16")
            scores, total = T.alloc_fragment((rows, 32), "float32"), T.alloc_fragment((rows, width), "float32")
            top, signs = T.alloc_fragment((rows,), "float32"), T.alloc_fragment((width,), "float32")
            T.copy(Q[block * rows, 0], q)
            T.fill(total, 5)
            for step in T.Pipelined(T.min(trips, 2 * block), num_stages=2):
                T.copy(K[step * 32, 0], k)
                T.copy(V[step * 32, 0], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                T.reduce_max(scores, top, dim=1)
                T.copy(scores, weights)
                for j in T.Parallel(width):
                    signs[j] = (j + step) % 3 - 1
                for i, j in T.Parallel(rows, width):
                    other = v[0, j] if update == "shared" else j
                    total[i, j] = total[i, j] * signs[j] + top[i] + other * step
                T.gemm(weights, v, total)
                if update == "twice":
                    for i, j in T.Parallel(rows, width):
                        total[i, j] -= top[i]
            T.copy(total, Out[block * rows, 0])

    return chain


def check_chain(off="", rows=128, width=96, threads=256, update="vectors"):
    kernel, Out = compiled(chain(rows, width, threads, update), off=off), poisoned((4 * rows, width))
    Q, K, V = integers(4 * rows, 16), integers(256, 16), integers(256, width)
    run_anywhere(kernel, 5, Q, K, V, Out, target="sm_100a")
    for block, (q, got) in enumerate(zip(Q.float().chunk(4), Out.chunk(4))):
        total, columns = torch.full((rows, width), 5.0), torch.arange(width)
        for step, k, v in zip(range(min(5, 2 * block)), K.float().split(32), V.float().split(32)):
            top, other = (q @ k.T).amax(1, keepdim=True), v[0] if update == "shared" else columns
            total = total * ((columns + step) % 3 - 1) + top * (update != "twice") + other * step + q @ k.T @ v
        assert_equal(got, total)
    return kernel


def has_correction(kernel, threads=256):
    return kernel.binary.launches[0].threads == threads + 256


@pytest.mark.parametrize(
    "options",
    [
        {"width": 64},
        *(
            pytest.param(each, marks=full)
            for each in (
                {"update": "twice"},
                {"rows": 64, "threads": 128},
                {"rows": 256, "width": 48},
                {"off": "loop_rotation"},
                {"off": "persistence"},
            )
        ),
    ],
    ids=str,
)
def test_a_role_of_its_own_updates_the_sums(options):
    """The first block has no trips, and the others go round every ring."""
    assert has_correction(check_chain(**options), options.get("threads", 256))


@full
def test_the_threads_keep_an_update_that_reads_a_tile():
    kernel = check_chain(update="shared")
    assert not has_correction(kernel) and "no correction role updates 'total'" in remarks_of(kernel)


@full
def test_the_correction_role_can_be_switched_off():
    assert not has_correction(check_chain("correction_role"))


@full
def test_attention_has_four_roles_and_its_gradients_tensor_memory(monkeypatch):
    def run_checked(function, *args, **options):
        kernel = function.compile(*args, **options)
        assert_no_spills(kernel)
        assert {form for _, _, form in products_in(kernel)} == {"SS", "TS"} and "mma.sync" not in kernel.asm["ptx"]
        assert has_correction(kernel) == (function.__name__ == "attention") and cancels(kernel)
        return run_anywhere(function, *args, target="sm_100a", **options)

    monkeypatch.setenv("TILEC_TARGET", "sm_100a")
    runpy.run_module("attention_backward")["check"](run_checked, heads=2, kv_heads=1, dim=128)


@full
@pytest.mark.parametrize(("example", "options"), [("gemm_grouped", {}), ("gemm_fp8_blockwise", {"K": 1024})])
def test_grouped_and_blockwise_examples_use_tensor_memory(example, options, monkeypatch):
    def run_checked(function, *args, **keywords):
        kernel = function.compile(*args, **keywords)
        assert_no_spills(kernel)
        assert products_in(kernel) and "mma.sync" not in kernel.asm["ptx"]
        # The scales arrive with the tiles.
        assert ("ld.global" in kernel.asm["ptx"]) == (example == "gemm_grouped")
        return run_anywhere(function, *args, target="sm_100a", **keywords)

    monkeypatch.setenv("TILEC_TARGET", "sm_100a")
    runpy.run_module(example)["check"](run_checked, **options)


@full
@pytest.mark.parametrize("format", ["mxfp8", "nvfp4"])
def test_groups_with_block_scales_multiply_in_pairs(format):
    """Each 256 rows belong to one group, or to none."""
    (dtype, scale_dtype, span), M, groups, K = FORMATS[format], T.dynamic("M"), (1, -1, 0), 256
    words, count = 128 // (4 * span), T.dynamic("count")

    @T.prim_func
    def grouped(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((256, K), dtype),
        SFA: T.Tensor((count, 2 * words, 128), "uint32"),
        SFB: T.Tensor((2, 2 * words, 128), "uint32"),
        Groups: T.Tensor((len(groups),), "int32"),
        C: T.Tensor((M, 128)),
    ):
        with T.Kernel(T.ceildiv(M, 128), threads=128) as i:
            a, b = T.alloc_shared((128, 128), dtype), T.alloc_shared((128, 128), dtype)
            a_scales, b_scales = T.alloc_shared((1, words, 128), "uint32"), T.alloc_shared((1, words, 128), "uint32")
            total, group = T.alloc_fragment((128, 128), "float32"), Groups[i // 2]
            if group >= 0:
                T.clear(total)
                for step in T.Pipelined(2, num_stages=2):
                    T.copy(A[i * 128, step * 128], a)
                    T.copy(B[group * 128, step * 128], b)
                    T.copy(SFA[i, step * words, 0], a_scales)
                    T.copy(SFB[group, step * words, 0], b_scales)
                    T.gemm_blockscaled(a, b, total, a_scales, b_scales, transpose_B=True, scale_dtype=scale_dtype)
                T.copy(total, C[i * 128, 0])

    kernel, C = compiled(grouped), poisoned((640, 128))
    assert "tcgen05.cp.cta_group::2" in kernel.asm["ptx"] and cancels(kernel)
    (A, SFA, left), (B, SFB, right) = scaled_operand(640, K, format), scaled_operand(256, K, format)
    numbers = torch.tensor(groups, dtype=torch.int32)
    run_anywhere(kernel, A, B, chunk_scales(SFA), chunk_scales(SFB), numbers, C, target="sm_100a")
    for group, got, rows in zip(groups, C.split(256), left.split(256)):
        if group < 0:
            assert got.isnan().all()
        else:
            assert_product(got, rows, right.chunk(2)[group].T, "bfloat16")


@pytest.mark.parametrize("shape", [(6, 1000), pytest.param((64, 128), marks=full)], ids=str)
def test_a_sum_adds_two_elements_at_once(shape):
    """The first shape leaves holes among a thread's slots."""

    @T.prim_func
    def sums(X: T.Tensor(shape), Y: T.Tensor(shape[:1])):
        with T.Kernel(1, threads=32):
            held, total = T.alloc_fragment(shape, "float32"), T.alloc_fragment(shape[:1], "float32")
            T.copy(X, held)
            T.reduce_sum(held, total, dim=1)
            T.copy(total, Y)

    kernel, X, Y = tilec.compile(sums, target="sm_100a"), integers(*shape, dtype=torch.float32), poisoned(shape[:1])
    assert re.search(r"add\S*\.f32x2", kernel.asm["ptx"])
    run_anywhere(kernel, X, Y, target="sm_100a")
    assert_equal(Y, X.sum(1))
