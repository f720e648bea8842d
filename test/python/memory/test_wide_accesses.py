"""Blackwell's loads and stores of 32 bytes, and the calls whose addresses do not allow them."""

import re

import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random
from sim.launching import run as run_ptx
from tilec.errors import SimulationError

full = pytest.mark.full


def doubling(dtype="float16", result="float32", pitch=1024, start=0):
    @T.prim_func
    def doubling(X: T.Tensor((7, pitch), dtype), Y: T.Tensor((7, 512), result)):
        with T.Kernel(1, threads=128):
            held = T.alloc_fragment((8, 512), dtype)
            T.copy(X[0, start], held)
            for i, j in T.Parallel(8, 512):
                Y[i, j] = held[i, j] + held[i, j]

    return doubling


def wide_accesses(kernel):
    return set(re.findall(r"\b(ld|st)\.global\S*\.(?:v8\.\w32|v4\.\w64)", kernel.asm["ptx"]))


def check(kernel, X, Y, start=0):
    kernel.simulate(X, Y)
    assert_equal(Y, (X + X)[:, start : start + 512])


def shifted(tensor, by):
    """A copy that starts `by` bytes after an aligned address."""
    storage = torch.empty(tensor.numel() + 32, dtype=tensor.dtype)
    return storage[by // tensor.itemsize :][: tensor.numel()].view(tensor.shape).copy_(tensor)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("sm_100a", "float16"), *(pytest.param("sm_120a", each, marks=full) for each in ("int8", "float32", "float64"))],
)
def test_aligned_rows_go_32_bytes_at_a_time(target, dtype):
    kernel = tilec.compile(doubling(dtype, dtype), target=target)
    assert wide_accesses(kernel) == {"ld", "st"}
    check(kernel, random((7, 1024), dtype), poisoned((7, 512), dtype))


@pytest.mark.parametrize("options", [{"pitch": 520}, pytest.param({"start": 8}, marks=full)], ids=str)
def test_rows_that_start_between_do_not(options):
    kernel = tilec.compile(doubling(**options), target="sm_100a")
    assert wide_accesses(kernel) == {"st"} and kernel.binary.widely_accessed == {1}
    check(kernel, random((7, options.get("pitch", 1024)), "float16"), poisoned((7, 512)), options.get("start", 0))


@pytest.mark.parametrize("is_exported", [False, pytest.param(True, marks=full)])
def test_an_address_that_is_aligned_to_less_gets_a_variant(is_exported, tmp_path):
    kernel = tilec.compile(doubling(), target="sm_100a")
    if is_exported:
        kernel.export_library(tmp_path / "doubling.tilec")
        kernel = tilec.load(tmp_path / "doubling.tilec")
    for x, y in ((16, 0), (0, 16), (2, 16)):
        check(kernel, shifted(random((7, 1024), "float16"), x), shifted(poisoned((7, 512)), y))


@full
@pytest.mark.parametrize(("target", "off"), [("sm_90a", ""), ("sm_100a", "wide_accesses")])
def test_older_chips_and_the_switch_keep_to_16_bytes(target, off):
    kernel = tilec.compile(doubling(), target=target, pass_configs={"tilec.disable": off})
    assert not wide_accesses(kernel) and not kernel.binary.widely_accessed


@pytest.mark.parametrize(
    ("access", "cause"),
    [
        ("ld.global.v8.b32 {0}, [%x+16];", "align"),
        ("ld.shared.v8.b32 {0}, [%smem];", "only global memory"),
        ("st.global.v8.b16 [%x], {1};", "a type of 32 bits"),
    ],
)
def test_the_simulator_refuses_what_the_isa_does(access, cause):
    words, halves = ("{" + ", ".join(f"%{kind}{n}" for n in range(8)) + "}" for kind in "rh")
    with pytest.raises(SimulationError, match=cause):
        run_ptx(access.format(words, halves), {"x": np.asarray(torch.zeros(64))}, shared=64)
