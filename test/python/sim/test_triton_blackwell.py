"""Triton's PTX for sm_100a and sm_120a gives right answers, and its misuse of tensor memory is reported."""

from functools import cache

import ml_dtypes
import numpy as np
import pytest

from sim.launching import poisoned
from tilec.errors import MemoryAccessError, RaceError

pytest.importorskip("triton")
from sim import triton_kernels
from sim.test_triton import TYPES, assert_product, launch_compiled, random
from sim.triton_scaled import scaled_gemm

full = pytest.mark.full


@cache
def compiled_gemm(kind, sums, rows, b_is_nk):
    signature = {"a": f"*{kind}", "b": f"*{kind}", "c": f"*{sums}", "m": "i32", "n": "i32", "k": "i32"}
    constants = {"BM": rows, "BN": 64, "BK": 64, "B_IS_NK": b_is_nk}
    return triton_kernels.compile_kernel(triton_kernels.gemm, 100, signature, constants, num_stages=3)


def run_gemm(kind="fp16", sums="fp32", rows=128, b_is_nk=False, edit=None):
    m, n, k = 2 * rows - 16, 80, 336
    a, b, c = random((m, k), TYPES[kind], 1), random((k, n), TYPES[kind], 2), poisoned((m, n), TYPES[sums])
    arguments = {"a": a, "b": b.T.copy() if b_is_nk else b, "c": c}
    compiled = compiled_gemm(kind, sums, rows, b_is_nk)
    assert "tcgen05.mma" in compiled.asm["ptx"]
    launch_compiled(compiled, arguments | {"m": np.int32(m), "n": np.int32(n), "k": np.int32(k)}, (2, 2), edit)
    assert_product(c, a, b, 2**-9 if kind == "fp32" or sums == "fp16" else 2**-20)


@pytest.mark.parametrize(
    "form",
    [
        ("fp16", "fp32", 128, False),
        pytest.param(("bf16", "fp32", 64, True), marks=full),
        pytest.param(("fp16", "fp16", 128, True), marks=full),
        pytest.param(("fp16", "fp16", 64, True), marks=full),
        pytest.param(("fp32", "fp32", 128, True), marks=full),
        pytest.param(("fp8e4nv", "fp32", 128, False), marks=full),
    ],
    ids=str,
)
def test_gemm(form):
    run_gemm(*form)


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        ((r"mbarrier\.try_wait[^;]*;", "mov.pred complete, 1;"), RaceError, "no wait for it|no tcgen05.commit"),
        ((r"tcgen05\.wait::st[^;]*;", ""), RaceError, "no tcgen05.wait::st"),
        ((r"tcgen05\.wait::ld[^;]*;", ""), RaceError, "no tcgen05.wait::ld"),
        ((r"(@%p\d+ )?tcgen05\.dealloc[^;]*;", ""), MemoryAccessError, "exits without releasing 64 columns"),
        ((r"(tcgen05\.ld[^;]*\+ )0\]", r"\g<1>2097152]"), MemoryAccessError, "warp 0 can reach lanes 0 to 31"),
    ],
)
def test_gemm_that_misuses_tensor_memory(edit, error, message):
    with pytest.raises(error, match=message):
        run_gemm(edit=edit)


@full
def test_attention_with_a_in_tensor_memory():
    q, k, v = (random((256, 64), np.float16, seed) * np.float16(0.5) for seed in range(3))
    out = poisoned((256, 64), np.float32)
    signature = {"q": "*fp16", "k": "*fp16", "v": "*fp16", "out": "*fp32", "length": "i32"}
    compiled = triton_kernels.compile_kernel(triton_kernels.attention, 100, signature, {"BM": 128, "BN": 64, "D": 64})
    assert any(line.count("[") == 2 for line in compiled.asm["ptx"].splitlines() if "tcgen05.mma" in line)
    launch_compiled(compiled, {"q": q, "k": k, "v": v, "out": out, "length": np.int32(256)}, 2)
    powers = np.exp(q.astype(np.float64) @ k.astype(np.float64).T)
    assert_product(out, powers / powers.sum(axis=1, keepdims=True), v, 2**-11)


def scaled_operand(rows, k, kind, span, seed):
    """The bytes of an operand and of its scales, and the values that they stand for."""
    values = random((rows, k), ml_dtypes.float4_e2m1fn if kind == "e2m1" else ml_dtypes.float8_e4m3fn, seed)
    scales = 2 ** random((rows, k // span), np.float32, seed + 1)
    scales = scales.astype(ml_dtypes.float8_e4m3fn if span == 16 else ml_dtypes.float8_e8m0fnu)
    codes = values.view(np.uint8)
    exact = values.astype(np.float64) * scales.astype(np.float64).repeat(span, axis=1)
    return codes[:, ::2] | codes[:, 1::2] << 4 if kind == "e2m1" else codes, scales, exact


@pytest.mark.parametrize(
    ("capability", "a_type", "span", "kind"),
    [
        (100, "e2m1", 16, "mxf4nvf4"),
        (120, "e2m1", 16, "mxf4nvf4"),
        pytest.param(100, "e2m1", 32, "mxf4", marks=full),
        pytest.param(120, "e2m1", 32, "mxf4", marks=full),
        pytest.param(100, "e4m3", 32, "mxf8f6f4", marks=full),
    ],
)
def test_block_scaled_gemm(capability, a_type, span, kind):
    m, n, k = 256, 128, 384
    (a, a_scales, left), (b, b_scales, right) = (
        scaled_operand(m, k, a_type, span, 1),
        scaled_operand(n, k, "e2m1", span, 3),
    )
    scale, c = "*fp8e4nv" if span == 16 else "*u8", poisoned((m, n), np.float32)
    signature = {"a": "*u8" if a_type == "e2m1" else "*fp8e4nv", "b": "*u8", "a_scales": scale, "b_scales": scale}
    constants = {"A_TYPE": a_type, "SPAN": span, "TILE": 128}
    compiled = triton_kernels.compile_kernel(
        scaled_gemm, capability, signature | {"c": "*fp32", "k": "i32"}, constants, num_stages=2
    )
    assert f"kind::{kind}" in compiled.asm["ptx"]
    arguments = {"a": a, "b": b, "a_scales": a_scales, "b_scales": b_scales, "c": c, "k": np.int32(k)}
    launch_compiled(compiled, arguments, (2, 1))
    assert_product(c, left, right.T, 2**-20)
