"""The portable examples and random programs, on each chip."""

import os
import runpy
import sys
from pathlib import Path

import pytest
import torch

from amd.launching import CHIPS, full, needs_llvm, sampled
from fuzz.campaign import describe, try_seed
from test_examples import CASES

EXAMPLES = Path(__file__).parents[3] / "examples"
NVIDIA_ONLY = ("gemm_specialized",)
FOUR_BIT_CASES = [("gemm_fp4", {}), ("moe_expert_fp4", {})]
# The default tiles of these functions need more than 64 KiB of shared memory.
SMALLER_TILES = {
    "matmul_sparse": {"block_K": 64},
    "mla_decoding": {"block_N": 32},
    "attention_backward": {"block_N": 64, "block_M": 32},
}
BY_DEFAULT = {("attention", "gfx942"), ("gemm_int4_weights", "gfx1201"), ("softmax", "gfx90a"), ("top_k", "gfx1100")}


@pytest.fixture
def load(monkeypatch):
    """A jitted function remembers its kernels, so each chip needs fresh copies of the examples."""
    names = [path.stem for path in EXAMPLES.glob("*.py")]

    def load_for(chip, example):
        monkeypatch.setenv("TILEC_TARGET", chip)
        for name in names:
            monkeypatch.delitem(sys.modules, name, raising=False)
        return runpy.run_module(example)

    yield load_for
    for name in names:
        sys.modules.pop(name, None)


def every_run():
    """Each case goes to one chip, in turn. `TILEC_TEST_EVERY_CHIP=1` sends it to all."""
    cases = [case for case in CASES if case[0] not in NVIDIA_ONLY] + FOUR_BIT_CASES
    for example, chip in sorted(BY_DEFAULT):
        yield pytest.param(example, {}, chip, id=f"{example}-{chip}")
    for number, (example, options) in enumerate(cases):
        for chip in CHIPS if os.environ.get("TILEC_TEST_EVERY_CHIP") else [CHIPS[number % len(CHIPS)]]:
            yield pytest.param(example, options, chip, id=f"{example}-{number}-{chip}", marks=pytest.mark.full)


@pytest.mark.parametrize(("example", "options", "chip"), list(every_run()))
def test_example_matches_pytorch(example, options, chip, load):
    def simulate(function, *args, **kwargs):
        kwargs |= SMALLER_TILES.get(function.__name__, {}) if chip != "gfx950" else {}
        assert function.compile(*args, **kwargs).target.name == chip
        return function.simulate(*args, **kwargs)

    load(chip, example)["check"](simulate, **options)


@needs_llvm
@pytest.mark.parametrize("chip", sampled("gfx1100"))
def test_gemm_and_attention_use_no_scratch_memory(chip, load):
    A, Q = torch.empty(4096, 4096, dtype=torch.float16), torch.empty(2, 4096, 8, 64, dtype=torch.bfloat16)
    for kernel in (
        load(chip, "gemm")["matmul"].compile(A, A),
        load(chip, "attention")["attention"].compile(Q, Q, Q, True),
    ):
        assert [(each.local_bytes, each.spilled_bytes) for each in kernel.resources.values()] == [(0, 0)]
        assert not kernel.remarks


@pytest.mark.parametrize("seeds", [range(2), full(range(2, 12))], ids=["few", "more"])
@pytest.mark.parametrize("chip", CHIPS)
def test_random_programs_give_their_sequential_reading(chip, seeds):
    for seed in (100 * CHIPS.index(chip) + seed for seed in seeds):
        program, _, failure = try_seed(seed, chip)
        assert failure is None, describe(seed, program, failure)
