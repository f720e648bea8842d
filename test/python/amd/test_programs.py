"""The portable examples and random programs, on each chip."""

import re
import runpy
import sys

import pytest
import torch

import tilec
from amd.launching import CHIPS, WAVE_SIZES, disassembly, full, needs_llvm, sampled
from fuzz.checking import describe, try_seed
from portable import DEFAULTS, EXAMPLES, VARIANTS, name_of
from products import remarks_of
from test_gpt2 import assert_as_accurate, small_model
from tilec.backends.amd.target import AmdTarget
from tilec.backends.amd.toolchain import find_toolchain

BY_DEFAULT = {
    ("attention", "gfx942"),
    ("gemm_fp4", "gfx950"),
    ("gemm_int4_weights", "gfx1201"),
    ("softmax", "gfx90a"),
    ("top_k", "gfx1100"),
}
# The default tiles of these functions need more than the 256 registers that a thread has on RDNA.
FEWER_REGISTERS = {
    "matmul_fp8": {"block_N": 128},
    "matmul_blockwise": {"block_M": 32, "threads": 512},
    "linear_attention": {"chunk": 32},
    "attention_fp8": {"block_N": 64},
    "linear_gelu": {"block_N": 128},
    "linear_cross_entropy": {"block_N": 128},
}
FOR_HEADS_OF_128 = {
    "attention": {"block_N": 64},
    "attention_varlen": {"block_N": 64},
    "attention_backward": {"block_N": 16, "block_M": 32},
}


@pytest.fixture
def load(monkeypatch):
    """A jitted function remembers its kernels, so each chip needs fresh copies of the examples."""

    def load_for(chip, example):
        monkeypatch.setenv("TILEC_TARGET", chip)
        for name in EXAMPLES:
            monkeypatch.delitem(sys.modules, name, raising=False)
        return runpy.run_module(example)

    yield load_for
    for name in EXAMPLES:
        sys.modules.pop(name, None)


def every_run():
    """Each example goes to every chip, as do the largest heads. Other variants go to one chip each, in turn."""
    runs = [(*case, chip) for case in DEFAULTS for chip in CHIPS]
    for number, (example, options) in enumerate(VARIANTS):
        chips = CHIPS if options.get("dim") == 128 else [CHIPS[number % len(CHIPS)]]
        runs += [(example, options, chip) for chip in chips]
    for example, options, chip in runs:
        marks = () if (example, chip) in BY_DEFAULT and not options else pytest.mark.full
        yield pytest.param(example, options, chip, id=f"{name_of(example, options)}-{chip}", marks=marks)


def assert_gemms_use_the_matrix_unit(kernel, chip, folder):
    unit = "mfma" if WAVE_SIZES[chip] == 64 else "wmma"
    assert set(re.findall(r"v_(mfma|wmma)", disassembly(kernel, folder))) == (
        {unit} if "tile.gemm" in kernel.asm["tile"] else set()
    )
    assert "no matrix instruction" not in remarks_of(kernel)


def scratch_bytes(kernel):
    return sum(each.local_bytes for each in kernel.resources.values())


@pytest.mark.parametrize(("example", "options", "chip"), list(every_run()))
def test_example_matches_pytorch_with_no_scratch_memory(example, options, chip, load, tmp_path):
    kernels = []

    def simulate(function, *args, **kwargs):
        if WAVE_SIZES[chip] == 32:
            kwargs |= (FOR_HEADS_OF_128 if options.get("dim") == 128 else FEWER_REGISTERS).get(function.__name__, {})
        kernels.append(function.compile(*args, **kwargs))
        return function.simulate(*args, **kwargs)

    load(chip, example)["check"](simulate, **options)
    assert {kernel.target.name for kernel in kernels} == {chip}
    for kernel in kernels if find_toolchain() else ():
        assert_gemms_use_the_matrix_unit(kernel, chip, tmp_path)
        assert not scratch_bytes(kernel)


@pytest.mark.full
@pytest.mark.parametrize("chip", CHIPS)
def test_gpt2_matches_transformers(chip, load, monkeypatch):
    transformers = pytest.importorskip("transformers", reason="needs the transformers package")
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    model, tokens = small_model(transformers, "cpu", layers=1).half(), torch.randint(203, (38,)).tolist()
    assert_as_accurate(load(chip, "gpt2")["GPT2"](model).logits(tokens), model, tokens)


@needs_llvm
@pytest.mark.parametrize("chip", sampled("gfx1100"))
def test_a_large_gemm_and_attention_miss_no_fast_path(chip, load, tmp_path):
    A, Q = torch.empty(4096, 4096, dtype=torch.float16), torch.empty(2, 4096, 8, 64, dtype=torch.bfloat16)
    for kernel in (
        load(chip, "gemm")["matmul"].compile(A, A, block_N=128 if chip == "gfx1100" else 256, stages=3),
        load(chip, "attention")["attention"].compile(Q, Q, Q, True),
    ):
        assert_gemms_use_the_matrix_unit(kernel, chip, tmp_path)
        assert not scratch_bytes(kernel) and not kernel.remarks


@needs_llvm
@pytest.mark.full
def test_loads_stop_running_ahead_where_that_would_spill(load, monkeypatch):
    A, B = torch.empty(200, 136, dtype=torch.float16), torch.empty(136, 264, dtype=torch.float16)
    program = load("gfx1100", "gemm")["matmul"].get_tir(A, B, block_N=128, block_K=96, threads=128)
    remarks = remarks_of(tilec.compile(program))
    assert "the kernel spills with it" in remarks and "scratch memory" not in remarks
    monkeypatch.setattr(AmdTarget, "costly_switches", frozenset())
    assert "scratch memory" in remarks_of(tilec.compile(program))


@pytest.mark.parametrize("seeds", [range(2), full(range(2, 12))], ids=["few", "more"])
@pytest.mark.parametrize("chip", CHIPS)
def test_random_programs_give_their_sequential_reading(chip, seeds):
    for seed in (100 * CHIPS.index(chip) + seed for seed in seeds):
        program, _, failure = try_seed(seed, chip)
        assert failure is None, describe(seed, program, failure)
