"""A tile whose rows do not come in 64s still gets wgmma, which computes its transpose."""

import pytest
import torch

import gemm
import tilec
from checking import assert_close
from gemms.test_gemm import check_gemm
from harness import random, run

full = pytest.mark.full


@pytest.mark.parametrize("transpose", ["", "b", pytest.param("a", marks=full), pytest.param("ab", marks=full)])
@pytest.mark.parametrize(
    ("tile", "threads"),
    [((16, 64, 64), 128), ((96, 128, 32), 256), pytest.param((32, 256, 32), 256, marks=full)],
)
def test_any_order_of_the_operands(tile, threads, transpose):
    ptx = check_gemm(tile[0] + 8, tile[1] + 24, 136, tile, threads=threads, transpose=transpose)
    assert f"wgmma.mma_async.sync.aligned.m64n{tile[0]}k16" in ptx


def test_it_can_be_switched_off():
    assert "wgmma" not in check_gemm(16, 64, 64, (16, 64, 64), disable=["swapped_operands"])


@pytest.mark.parametrize("rows", [72, pytest.param(184, marks=full), pytest.param(200, marks=full)])
def test_each_warp_stages_its_own_columns(rows):
    A, B = random((rows + 30, 72), torch.float16), random((72, 168), torch.float16)
    kernel = tilec.compile(gemm.matmul.get_tir(A, B, block_M=rows, block_N=128, threads=256), target="sm_90a")
    assert "stmatrix.sync.aligned.m8n8" in kernel.asm["ptx"]
    assert "st.global" not in kernel.asm["ptx"]
    assert_close(run(kernel, A, B), A.double() @ B.double())
