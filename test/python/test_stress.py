"""With --stress, each kernel that has a ring, roles or clusters is launched thousands of times on a full grid."""

import itertools
import runpy

import pytest
import torch

import attention
import harness
import tilec
import tilec.language as T
from checking import assert_close
from harness import assert_equal, poisoned, random
from portable import EXAMPLES, FOR_ONE_CHIP, WITHOUT_A_CHECK
from schedule.edits import phrasings
from stress import fills_the_grid, has_clusters, listed, stress, uses_rings_roles_or_clusters
from tilec.backends.nvidia.target import NvidiaTarget
from tilec.runtime.devices import choose_target
from tilec.runtime.kernel import JITKernel

PROCESSORS = torch.cuda.get_device_properties(0).multi_processor_count if harness.ON_GPU else 132
_PRODUCT = {"M": 3072, "N": 3072, "K": 512}
_HEADS = {"batch": 4, "q_len": 512, "kv_len": 512, "heads": 16, "kv_heads": 16}
# Arguments of `check` that fill the grid, and wrap the rings round. An example that needs an entry fails without one.
SIZES = {
    "attention": _HEADS,
    "attention_backward": _HEADS | {"batch": 3},
    "attention_block_sparse": {"batch": 2, "length": 768, "heads": 16},
    "attention_fp8": {"length": 1024, "heads": 32},
    "attention_gathered": {"counts": (512, 300, 130) * 96},
    "attention_varlen": {"lengths": (600, 1, 0, 377, 512), "heads": 16, "kv_heads": 4},
    "attention_window": {"length": 1024, "heads": 32, "window": 500},
    "convolution": {"batch": 16, "height": 48, "width": 48, "filters": 128},
    "flash_decoding": {"lengths": (1500, 700, 1030) * 8, "heads": 8, "splits": 4},
    "fused_moe": {"tokens": 2048, "experts": 4, "dim": 1024, "hidden": 640},
    "gemm": _PRODUCT,
    "gemm_block_scaled": _PRODUCT,
    "gemm_epilogues": _PRODUCT,
    "gemm_fp4": _PRODUCT,
    "gemm_fp8": _PRODUCT | {"K": 768},
    "gemm_fp8_blockwise": {"M": 2048, "N": 4096, "K": 1024, "block_N": 256},
    "gemm_grouped": {"sizes": (1500, 0, 1, 1280, 777), "N": 2048, "K": 512},
    "gemm_int4_weights": {"N": 8192, "K": 4096},
    "gemm_sparse": {"M": 2048, "N": 2048, "K": 1024},
    "gemm_specialized": _PRODUCT,
    "gemm_split_k": {"M": 1024, "N": 1536, "K": 1536, "workers": PROCESSORS},
    "gemm_tensor_memory": _PRODUCT,
    "linear_attention": {"batch": 4, "length": 448, "heads": 20},
    "mla_decoding": {"lengths": (768, 500) * 22, "heads": 4},
    "moe_expert_fp4": {"tokens": 128 * PROCESSORS},
    "paged_cache": {"lengths": (1500, 700, 1030) * 8, "splits": 4},
    "rms_norm": {"M": 8 * PROCESSORS},
}


@pytest.fixture
def launches(request):
    return request.config.getoption("--launches")


def _check_gpt2_layers(module, run):
    X, W, bias = (random(shape, "float16") for shape in ((1024, 768), (768, 768), 768))
    assert_close(run(module["linear"], X, W, bias, X, T.float16), X.double() @ W.double() + bias)
    tokens = random((1024, 3, 12, 64), "float16")
    expected = attention.reference(*tokens[None].unbind(2), attention.causal_mask(1024, 1024))[0]
    assert_close(run(module["causal_attention"], tokens, tokens, T.float16), expected, through=torch.float16)


def stress_example(example, launches, monkeypatch, sizes=None):
    """Gives the names of the kernels that were stressed. The example checks the result that all launches agree on."""
    stressed = []

    def run(function, *args, **options):
        try:
            kernel, is_paired = function.compile(*args, **options), False
        except tilec.CompileError:
            if example not in FOR_ONE_CHIP:
                raise
            pytest.skip("is for another chip")
        if harness.ON_GPU and kernel.target != choose_target(None):
            pytest.skip(f"is for {kernel.target.name}")
        named = function._named_arguments(args, options)
        arguments = [named[name] for name in function._runtime_parameters]
        if not uses_rings_roles_or_clusters(kernel):
            return harness.run(kernel, *arguments)
        assert sizes or fills_the_grid(kernel, arguments, PROCESSORS), f"{example} needs larger SIZES"
        results = stress(kernel, arguments, launches)
        if not sizes and not has_clusters(kernel):
            # Only problems too large to check here pair their blocks.
            with monkeypatch.context() as patches:
                patches.setattr(NvidiaTarget, "fewest_tiles_to_pair", 2)
                paired = tilec.jit(function.func, pass_configs=function.settings.pass_configs).compile(*args, **options)
            if is_paired := has_clusters(paired):
                for pair in zip(*map(listed, (stress(paired, arguments, launches), results)), strict=True):
                    harness.assert_agreement(*pair, exact=False)
        stressed.append(kernel.signature.name + " (also in pairs)" * is_paired)
        return results

    module = runpy.run_module(example)
    if example == "gpt2":
        _check_gpt2_layers(module, run)
    else:
        module["check"](run, **sizes or SIZES.get(example, {}))
    return stressed


@pytest.mark.stress
@pytest.mark.parametrize("example", sorted({*EXAMPLES} - WITHOUT_A_CHECK | {"gpt2"}))
def test_an_example_always_gives_the_same(example, launches, monkeypatch):
    if not (stressed := stress_example(example, launches, monkeypatch)):
        pytest.skip("has no ring, roles or clusters")
    print(*stressed, sep=", ")


_GROUPS = (700, 0, 1300, 2500, 90, 1024, 1578, 1000)
# What no example gets: pairs that a call decides on, a counter with pairs or ping-pong, versions of a fragment,
# and a split over K.
_PHRASINGS = [
    *(("gemm", edit, (4096, 8192, 512)) for edit in ("run-time sizes", "empty tiles", "block mask")),
    *(("gemm", edit, (4096, 4096, 512, 128, 128, 64, 128)) for edit in ("plain", "empty tiles", "rows in a fragment")),
    *(("attention", edit, (4, 16, 1024, 128, True)) for edit in ("weights in the exp", "continue", "pages")),
    *(("gemm", "plain", sizes) for sizes in ((512, 512, 16384), (2304, 4096, 4096))),
    # Short last parts, spare tiles with and without a split, and a transposed product.
    *(("gemm", "plain", sizes) for sizes in ((1408, 1728, 11648), (3344, 2944, 1208), (4100, 4104, 4104))),
    ("gemm", "plain", (1976, 1592, 3736, 200, 128)),
    ("grouped", "plain", (_GROUPS, 2048, 512)),
    ("decode", "rows gathered", ([700, 100] * 24, 8, 128)),
]


@pytest.mark.stress
@pytest.mark.parametrize(("family", "edit", "sizes"), _PHRASINGS)
def test_an_edited_kernel_always_gives_the_same(family, edit, sizes, launches):
    phrasing = getattr(phrasings, family)(edit, *sizes)
    *inputs, _ = phrasing.inputs("cpu")
    expected = phrasing.expected(*(each.cuda() for each in inputs)).cpu()
    result = stress(tilec.compile(phrasing.program, out_idx=-1), inputs, launches)
    assert_close(result, expected, through=torch.bfloat16 if expected.dim() == 4 else None)


@pytest.mark.stress
def test_a_lead_always_gives_the_same(launches, monkeypatch):
    sizes = {"lengths": (768, 500) * 22, "heads": 64, "block_H": 64, "threads": 256}
    assert stress_example("mla_decoding", launches, monkeypatch, sizes)


def ring(blocks, steps, stages, filling, use):
    """One role fills the slots, and another uses each and hands it back."""
    dtype = T.float16 if use == "gemm" else T.float32
    tiles = T.Tensor((blocks, steps, 64, 64), dtype)

    @T.prim_func
    def by_hand(X: tiles, Y: T.Tensor((blocks, steps if use == "store" else 1, 64, 64), T.float32)):
        with T.Kernel(blocks, threads=256) as b:
            slots, total = T.alloc_shared((stages, 64, 64), dtype), T.alloc_fragment((64, 64), T.float32)
            full, empty = T.alloc_barrier([128] * stages), T.alloc_barrier([128] * stages)
            with T.ws(1):
                for k in T.serial(steps):
                    T.barrier_wait(empty[k % stages], (k // stages + 1) % 2)
                    if filling == "TMA":
                        T.tma_copy(X[b, k, :, :], slots[k % stages, :, :], barrier=full[k % stages])
                    else:
                        for i, j in T.Parallel(64, 64):
                            slots[k % stages, i, j] = X[b, k, i, j]
                    T.barrier_arrive(full[k % stages])
            with T.ws(0):
                T.clear(total)
                for k in T.serial(steps):
                    T.barrier_wait(full[k % stages], k // stages % 2)
                    if use == "loads":
                        for i, j in T.Parallel(64, 64):
                            total[i, j] += slots[k % stages, j, i]
                    elif use == "gemm":
                        T.gemm(slots[k % stages, :, :], slots[k % stages, :, :], total, transpose_B=True)
                    else:
                        T.copy(slots[k % stages, :, :], Y[b, k, :, :])
                    T.barrier_arrive(empty[k % stages])
                if use != "store":
                    T.copy(total, Y[b, 0, :, :])

    return tilec.compile(by_hand, out_idx=1)


def stress_ring(blocks, launches, stages, filling, use):
    kernel = ring(blocks, steps := stages + 2, stages, filling, use)
    X = torch.randint(-9, 10, (blocks, steps, 64, 64)).float()
    expected = X if use == "store" else (X.mT if use == "loads" else X @ X.mT).sum(1, keepdim=True)
    assert uses_rings_roles_or_clusters(kernel)
    assert_equal(stress(kernel, [X.half() if use == "gemm" else X], launches), expected)


RINGS = [(1, *rest) for rest in itertools.product(("TMA", "threads"), ("loads", "gemm", "store"))]


@pytest.mark.stress
@pytest.mark.parametrize(("stages", "filling", "use"), [*RINGS, (2, "TMA", "loads")])
def test_a_ring_written_by_hand_always_gives_the_same(stages, filling, use, launches):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs mbarriers")
    # Without its proxy fence, the first of these was wrong in one launch of 1500.
    stress_ring(6 * PROCESSORS, launches * (8 if (filling, use) == ("TMA", "loads") else 2), stages, filling, use)


@pytest.mark.parametrize("case", [RINGS[0], *(pytest.param(each, marks=pytest.mark.full) for each in RINGS[1:])])
def test_a_few_launches_of_a_ring(case):
    stress_ring(1, 2, *case)


def test_a_few_launches_of_an_example(monkeypatch):
    assert stress_example("gemm_specialized", 2, monkeypatch, {"M": 64, "N": 64, "K": 64}) == ["matmul_specialized"]
    assert stress_example("rotary", 2, monkeypatch) == []


def summing(is_atomic, written=64):
    @T.prim_func
    def add(X: T.Tensor((64,), T.float32), Sum: T.Tensor((64,), T.float32), Copy: T.Tensor((64,), T.float32)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(written):
                Copy[i] = X[i]
                if is_atomic:
                    T.atomic_add(Sum[i], X[i])
                else:
                    Sum[i] += X[i]

    return tilec.compile(add, out_idx=2)


@pytest.mark.parametrize(
    ("is_atomic", "bits", "is_caught"), [(False, 1, True), (True, 1, False), (True, 1 << 12, True)]
)
def test_a_difference_in_one_launch_is_caught(is_atomic, bits, is_caught, monkeypatch):
    kernel, X, Sum, calls = summing(is_atomic), random(64), torch.ones(64), itertools.count()
    method = "__call__" if harness.ON_GPU else "simulate"
    call = getattr(JITKernel, method)

    def faulty(*arguments, **options):
        result = call(*arguments, **options)
        result.view(torch.int32)[0] ^= bits * (next(calls) == 2)
        return result

    monkeypatch.setattr(JITKernel, method, faulty)
    if is_caught:
        with pytest.raises(AssertionError, match=r"1 of 4 launches .* launches \[2\], in results \[0\]"):
            stress(kernel, [X, Sum], 4)
    else:
        assert_equal(stress(kernel, [X, Sum], 4), X)
        assert_equal(Sum, X + 1)


def test_an_element_that_no_launch_writes_is_caught():
    with pytest.raises(AssertionError, match="1 of 2 launches"):
        stress(summing(False, written=63), [random(64), poisoned(64)], 2)
