"""Triton's PTX gives right answers and raises no alarm, until one of its waits or fences is taken away."""

import re
from functools import cache

import ml_dtypes
import numpy as np
import pytest

from sim.launching import launch, poisoned, tensor_map
from tilec.errors import DeadlockError, RaceError

pytest.importorskip("triton")
from sim import triton_kernels

TYPES = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "i8": np.int8,
    "i32": np.int32,
}


def random(shape, dtype, seed):
    values = np.random.default_rng(seed).standard_normal(shape)
    return (values * 30).clip(-128, 127).astype(dtype) if dtype == np.int8 else values.astype(dtype)


def launch_compiled(compiled, arguments, grid, edit=None, **options):
    ptx = compiled.asm["ptx"]
    if edit is not None:
        ptx, count = re.subn(*edit, ptx)
        assert count
    arguments = {**arguments, "scratch": np.uint64(0), "profile": np.uint64(0)}
    metadata = compiled.metadata
    launch(ptx, metadata.name, arguments, grid, 32 * metadata.num_warps, metadata.shared, **options)


def assert_product(result, a, b, precision):
    a, b = a.astype(np.float64), b.astype(np.float64)
    error = np.abs(result.astype(np.float64) - a @ b)
    assert (error <= precision * (np.abs(a) @ np.abs(b))).all()


@cache
def compiled_gemm(capability, kind, b_is_nk):
    signature = {"a": f"*{kind}", "b": f"*{kind}", "c": "*i32" if kind == "i8" else "*fp32"}
    signature |= {"m": "i32", "n": "i32", "k": "i32"}
    constants = {"BM": 64, "BN": 64, "BK": 32, "B_IS_NK": b_is_nk}
    return triton_kernels.compile_kernel(triton_kernels.gemm, capability, signature, constants, num_stages=3)


def run_gemm(capability, kind="fp16", b_is_nk=False, edit=None):
    m, n, k = 112, 80, 176
    a, b = random((m, k), TYPES[kind], 1), random((k, n), TYPES[kind], 2)
    c = poisoned((m, n), np.int32 if kind == "i8" else np.float32)
    arguments = {"a": a, "b": b.T.copy() if b_is_nk else b, "c": c}
    arguments |= {"m": np.int32(m), "n": np.int32(n), "k": np.int32(k)}
    compiled = compiled_gemm(capability, kind, b_is_nk)
    assert ("wgmma" if capability == 90 else "mma.sync") in compiled.asm["ptx"]
    launch_compiled(compiled, arguments, (2, 2), edit)
    assert_product(c, a, b, {"i8": 0, "fp32": 2**-9}.get(kind, 2**-20))


@pytest.mark.parametrize(
    ("capability", "kind", "b_is_nk"),
    [
        (80, "fp16", False),
        (90, "fp16", False),
        (90, "bf16", True),
        pytest.param(80, "bf16", True, marks=pytest.mark.full),
        pytest.param(80, "fp32", False, marks=pytest.mark.full),
        pytest.param(90, "fp32", True, marks=pytest.mark.full),
        pytest.param(80, "i8", True, marks=pytest.mark.full),
        pytest.param(90, "i8", True, marks=pytest.mark.full),
        pytest.param(89, "fp8e4nv", True, marks=pytest.mark.full),
        pytest.param(90, "fp8e4nv", True, marks=pytest.mark.full),
        pytest.param(90, "fp8e4nv", False, marks=pytest.mark.full),
    ],
)
def test_gemm(capability, kind, b_is_nk):
    run_gemm(capability, kind, b_is_nk)


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("edit", [(r"bar\.sync\s+0;", ""), (r"cp\.async\.wait_group\s+\d+;", "")])
def test_gemm_without_its_synchronization(capability, edit):
    with pytest.raises(RaceError, match=r"triton_kernels\.py:\d+"):
        run_gemm(capability, edit=edit)


@cache
def compiled_tma_gemm():
    signature = {"a": "tensordesc<fp16[128,64]>", "b": "tensordesc<fp16[64,128]>", "c": "tensordesc<fp16[128,128]>"}
    constants = {"BM": 128, "BN": 128, "BK": 64}
    return triton_kernels.compile_kernel(
        triton_kernels.tma_gemm, 90, {**signature, "k": "i32"}, constants, num_stages=3
    )


def run_tma_gemm(edit=None):
    m, n, k = 200, 248, 328
    arrays = {"a": random((m, k), np.float16, 1), "b": random((k, n), np.float16, 2), "c": poisoned((m, n), np.float16)}
    compiled, arguments = compiled_tma_gemm(), {}
    for (name, array), meta in zip(arrays.items(), compiled.metadata.tensordesc_meta):
        arguments[f"{name}_map"] = tensor_map(array, meta["block_size"], swizzle=meta["swizzle"])
        arguments |= {f"{name}_extent{axis}": np.int32(extent) for axis, extent in enumerate(array.shape)}
        arguments |= {f"{name}_stride{axis}": np.int64(stride // 2) for axis, stride in enumerate(array.strides)}
    launch_compiled(compiled, {**arguments, "k": np.int32(k)}, (2, 2), edit, memory=arrays)
    exact = arrays["a"].astype(np.float64) @ arrays["b"].astype(np.float64)
    np.testing.assert_allclose(arrays["c"], exact, rtol=2**-11, atol=1e-4)


def test_tma_gemm():
    assert "stmatrix" in compiled_tma_gemm().asm["ptx"]
    run_tma_gemm()


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        ((r"fence\.proxy\.async[^;]*;", ""), RaceError, "proxy fence"),
        ((r"wgmma\.fence[^;]*;", ""), RaceError, "wgmma.fence is missing"),
        ((r"wgmma\.wait_group\.sync\.aligned 1;", ""), RaceError, "asynchronous operation owns"),
        ((r"wgmma\.wait_group\.sync\.aligned 0;", ""), RaceError, "race on the register"),
        ((r"cp\.async\.bulk\.wait_group[^;]*;", ""), RaceError, "exits while a bulk store"),
        ((r"mbarrier\.try_wait[^;]*;", "mov.pred complete, 1;"), RaceError, "asynchronous operation owns"),
        ((r"(expect_tx[^;]*), 32768;", r"\1, 32784;"), DeadlockError, "32768 of 32784 bytes"),
    ],
)
def test_tma_gemm_without_its_synchronization(edit, error, message):
    with pytest.raises(error, match=message):
        run_tma_gemm(edit)


@pytest.mark.parametrize("capability", [80, 90])
def test_softmax(capability):
    x, y = random((5, 784), np.float32, 1), poisoned((5, 784), np.float32)
    signature = {"x": "*fp32", "y": "*fp32", "n": "i32"}
    compiled = triton_kernels.compile_kernel(triton_kernels.softmax, capability, signature, {"WIDTH": 1024})
    launch_compiled(compiled, {"x": x, "y": y, "n": np.int32(784)}, 5)
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, powers / powers.sum(axis=1, keepdims=True), rtol=2e-6)


@pytest.mark.parametrize("capability", [pytest.param(80, marks=pytest.mark.full), 90])
def test_attention(capability):
    q, k, v = (random((192, 32), np.float16, seed) * np.float16(0.5) for seed in range(3))
    out = poisoned((192, 32), np.float32)
    signature = {"q": "*fp16", "k": "*fp16", "v": "*fp16", "out": "*fp32", "length": "i32"}
    compiled = triton_kernels.compile_kernel(
        triton_kernels.attention, capability, signature, {"BM": 64, "BN": 32, "D": 32}
    )
    launch_compiled(compiled, {"q": q, "k": k, "v": v, "out": out, "length": np.int32(192)}, 3)
    powers = np.exp(q.astype(np.float64) @ k.astype(np.float64).T)
    # The weights are rounded to float16 on the way.
    assert_product(out, powers / powers.sum(axis=1, keepdims=True), v, 2**-11)
