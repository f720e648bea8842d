"""Plain tile GEMMs, through every path that the backend has for them."""

import pytest
import torch

import tilec
import tilec.language as T
from gemm import linear_relu, matmul
from harness import poisoned, random, run


def gemm_kernel(
    M, N, K, tile=(64, 64, 32), *, dtype="float16", stages=3, threads=128, transpose="", target="sm_90a", disable=()
):
    block_M, block_N, block_K = tile
    flip_a, flip_b = "a" in transpose, "b" in transpose

    def pair(x, y, flip):
        return (y, x) if flip else (x, y)

    @T.prim_func
    def product(
        A: T.Tensor(pair(M, K, flip_a), dtype), B: T.Tensor(pair(K, N, flip_b), dtype), C: T.Tensor((M, N), "float32")
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
            A_tile = T.alloc_shared(pair(block_M, block_K, flip_a), dtype)
            B_tile = T.alloc_shared(pair(block_K, block_N, flip_b), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")
            T.use_swizzle(4)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(A[pair(by * block_M, k * block_K, flip_a)], A_tile)
                T.copy(B[pair(k * block_K, bx * block_N, flip_b)], B_tile)
                T.gemm(A_tile, B_tile, acc, transpose_A=flip_a, transpose_B=flip_b)
            T.copy(acc, C[by * block_M, bx * block_N])

    return tilec.compile(product, target=target, pass_configs={"tilec.disable": list(disable)})


def check(kernel, M, N, K, dtype="float16", transpose=""):
    A, B, C = random((M, K), dtype), random((K, N), dtype), poisoned((M, N))
    run(kernel, A.T.contiguous() if "a" in transpose else A, B.T.contiguous() if "b" in transpose else B, C)
    torch.testing.assert_close(C.double(), A.double() @ B.double(), rtol=1e-4, atol=1e-3)


def check_gemm(M, N, K, tile=(64, 64, 32), **options):
    kernel = gemm_kernel(M, N, K, tile, **options)
    check(kernel, M, N, K, options.get("dtype", "float16"), options.get("transpose", ""))
    return kernel.asm["ptx"]


@pytest.mark.parametrize("transpose", ["", "a", "b", "ab"])
@pytest.mark.parametrize("dtype", [pytest.param("float16", marks=pytest.mark.full), "bfloat16"])
@pytest.mark.parametrize(("target", "instruction"), [("sm_90a", "wgmma.mma_async"), ("sm_80", "mma.sync")])
def test_every_transpose_uses_the_matrix_instruction(target, instruction, dtype, transpose):
    assert instruction in check_gemm(128, 192, 160, dtype=dtype, transpose=transpose, target=target)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80", "sm_75"])
@pytest.mark.parametrize("shape", [(200, 136, 72), (65, 70, 33), (1, 8, 8)])
def test_ragged_edges(shape, target):
    check_gemm(*shape, target=target)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("K", [8, 32, 64])
def test_k_shorter_than_the_pipeline(K, target):
    check_gemm(192, 128, K, stages=4, target=target)


def test_a_pitch_that_tma_cannot_take_falls_back_with_a_remark():
    kernel = gemm_kernel(100, 50, 100)
    assert "cp.async.bulk" not in kernel.asm["ptx"]
    assert any("16-byte boundaries" in remark[-1] for remark in kernel.remarks)
    check(kernel, 100, 50, 100)


def test_one_operand_by_tma_and_the_other_by_threads():
    ptx = check_gemm(128, 100, 192)
    assert "cp.async.bulk.tensor" in ptx and "cp.async.ca" in ptx


@pytest.mark.parametrize("transpose", ["", "b"])
@pytest.mark.parametrize("width", [24, 40, 96])
def test_unusual_tile_widths_use_one_instruction(width, transpose):
    assert f"m64n{width}k16" in check_gemm(128, 2 * width + 8, 96, (64, width, 32), transpose=transpose)


@pytest.mark.parametrize(
    ("tile", "threads"),
    [((128, 256, 64), 256), ((256, 64, 32), 256), ((64, 128, 16), 256), ((192, 96, 48), 384), ((128, 128, 128), 128)],
)
def test_several_warpgroups_and_bands(tile, threads):
    assert "wgmma" in check_gemm(2 * tile[0] + 8, 2 * tile[1], 3 * tile[2], tile, threads=threads, stages=2)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
@pytest.mark.parametrize(("tile", "threads"), [((16, 88, 32), 256), ((4, 32, 16), 128), ((32, 32, 8), 96)])
def test_tiles_that_the_instruction_overhangs(tile, threads, target):
    assert "mma.sync" in check_gemm(2 * tile[0], 2 * tile[1], 3 * tile[2], tile, threads=threads, target=target)


@pytest.mark.parametrize("stages", [0, 1, 2, 5])
@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_stage_count_changes_nothing(stages, target):
    check_gemm(320, 128, 160, stages=stages, target=target)


@pytest.mark.parametrize(
    ("switch", "sign"),
    [
        ("warp_specialization", "mbarrier"),
        pytest.param("wgmma", "wgmma", marks=pytest.mark.full),
        pytest.param("tma_store", "global.shared::cta", marks=pytest.mark.full),
        ("staged_stores", "global.shared::cta"),
        ("persistence", "nctaid"),
        pytest.param("gemm_overlap", "wait_group.sync.aligned \t1", marks=pytest.mark.full),
        pytest.param("register_budgets", "setmaxnreg", marks=pytest.mark.full),
    ],
)
def test_each_fast_path_has_a_general_one(switch, sign):
    assert sign in gemm_kernel(768, 768, 96).asm["ptx"]
    assert sign not in check_gemm(768, 768, 96, disable=[switch])


def test_a_chip_with_no_instruction_for_the_type_multiplies_by_elements():
    assert "mma" not in check_gemm(64, 64, 64, (32, 32, 16), dtype="bfloat16", target="sm_75")


def test_the_tuned_gemm_stays_in_registers():
    kernel = matmul.compile(M=4096, N=4096, K=4096)
    (resources,) = kernel.resources.values()
    assert (resources.spilled_bytes, resources.local_bytes, kernel.remarks) == (0, 0, ())


def test_the_llvm_ir_spells_out_the_type_of_an_accumulator_once():
    assert matmul.compile(M=256, N=256, K=256).asm["llir"].count("{ float, float, float") == 1


def test_two_blocks_share_a_multiprocessor_only_if_an_instruction_fits_their_registers():
    assert ".minnctapersm 1" in gemm_kernel(1536, 1536, 128, (128, 128, 32), threads=256, stages=2).asm["ptx"]
    assert ".minnctapersm 2" in check_gemm(768, 768, 128, (64, 64, 32), threads=128, stages=2)


def test_a_grid_of_one_wave_leaves_each_block_all_the_registers():
    assert ".minnctapersm 1" in check_gemm(128, 128, 128, (64, 64, 32), threads=128, stages=2)


def test_fused_bias_and_relu():
    X, W, bias = random((300, 200), "float16"), random((264, 200), "float16"), random((264,), "float16")
    expected = torch.relu(X.double() @ W.double().T + bias.double())
    torch.testing.assert_close(run(linear_relu, X, W, bias).double(), expected, rtol=1e-3, atol=1e-3)


def test_dynamic_shapes_with_any_pitch():
    M, N, K = T.dynamic("M, N, K")
    kernel = gemm_kernel(M, N, K)
    assert "cp.async.bulk.tensor" in kernel.asm["ptx"]
    for shape in [(130, 72, 96), (70, 65, 33), (64, 64, 0)]:
        check(kernel, *shape)


def test_too_much_shared_memory_names_the_buffer_and_its_line():
    with pytest.raises(tilec.CompileError, match=r"needs 39\d+ bytes of shared memory, and sm_90a has 232448") as error:
        gemm_kernel(512, 512, 512, (128, 256, 512), stages=8, threads=256)
    assert "B_tile = T.alloc_shared" in str(error.value)
    assert error.value.__cause__ is None and not any("transforms" in str(entry.path) for entry in error.traceback)


def test_mismatched_tiles_name_both_shapes_and_the_line():
    with pytest.raises(tilec.CompileError) as error:

        @T.prim_func
        def product(A: T.Tensor((64, 32), "float16")):
            with T.Kernel(1):
                left, right = T.alloc_shared((64, 32), "float16"), T.alloc_shared((48, 64), "float16")
                acc = T.alloc_fragment((64, 64), "float32")
                T.gemm(left, right, acc)

    assert all(text in str(error.value) for text in ("32", "48", "T.gemm(left, right, acc)"))


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(tilec.CompileError, match=r"unknown target 'sm_91'.*sm_90a"):
        gemm_kernel(64, 64, 64, target="sm_91")
