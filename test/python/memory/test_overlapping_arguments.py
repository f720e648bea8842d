"""Calls whose tensors share memory give the answer of the sequential reading."""

import numpy as np
import pytest

import tilec
import tilec.language as T
from runtime.programs import needs_cpu_backend
from tilec.plan import Variant
from tilec.runtime.arguments.overlap import variant_for_overlap

CPU = pytest.param("cpu", marks=needs_cpu_backend)
rng = np.random.default_rng(0)


def noise(*shape):
    return rng.integers(-99, 99, shape).astype(np.float32)


def variant_of(kernel, *arguments):
    return variant_for_overlap(kernel.signature, kernel._binder.bind(arguments))


@T.prim_func
def step(src: T.Tensor((5, 32, 32), T.float32), dst: T.Tensor((5, 32, 32), T.float32)):
    with T.Kernel(1):
        tile = T.alloc_shared((32, 32), T.float32)
        for k in T.Pipelined(4, num_stages=3):
            T.copy(src[k, :, :], tile)
            for i, j in T.Parallel(32, 32):
                dst[k + 1, i, j] = tile[i, j] + 1


@T.prim_func
def running_sum(src: T.Tensor((64,), T.float32), dst: T.Tensor((64,), T.float32)):
    with T.Kernel(1, threads=32):
        if T.get_thread_binding() == 0:
            for k in T.serial(64):
                dst[k] = dst[k] + src[k]


m, n, p, q, r = T.dynamic("m, n, p, q, r")


@T.prim_func
def add(
    a: T.StridedTensor((m, 128), (p, 1), T.float32),
    b: T.StridedTensor((m, 128), (q, 1), T.float32),
    out: T.StridedTensor((n, 128), (r, 1), T.float32),
):
    with T.Kernel(m, threads=32) as row:
        for j in T.Parallel(128):
            out[row, j] = a[row, j] + b[row, j]


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "gfx942", CPU])
def test_a_pipeline_does_not_run_ahead_of_stores_to_its_own_source(target):
    state = noise(5, 32, 32)
    expected = state[0] + np.arange(5)[:, None, None]
    tilec.compile(step, target=target).simulate(state, state, checks=False)
    np.testing.assert_array_equal(state, expected)


@pytest.mark.parametrize("target", ["sm_90a", "gfx942", CPU])
def test_shifted_views_are_one_memory(target):
    kernel, data = tilec.compile(running_sum, target=target), noise(68)
    expected = data.reshape(-1, 4).cumsum(0).ravel()
    kernel.simulate(data[:64], data[4:])
    np.testing.assert_array_equal(data, expected)


@needs_cpu_backend
def test_one_kernel_serves_separate_and_overlapping_calls_in_any_order():
    kernel = tilec.compile(running_sum, target="cpu")
    for start in (64, 4, 0, 8, 64, 4):
        data = noise(128)
        expected = data.copy()
        for k in range(64):
            expected[start + k] += expected[k]
        kernel(data[:64], data[start : start + 64])
        np.testing.assert_array_equal(data, expected)


def test_an_elementwise_call_in_place_keeps_its_wide_accesses():
    kernel, x, y = tilec.compile(add, target="sm_90a"), noise(3, 128), noise(3, 128)
    expected = x + y
    kernel.simulate(x, y, x)
    np.testing.assert_array_equal(x, expected)
    ptx = kernel._variants.binary(kernel.target, variant_of(kernel, x, y, x)).asm["ptx"]
    accesses = [line.split()[0] for line in ptx.splitlines() if line.lstrip().startswith(("ld.global", "st.global"))]
    assert len(accesses) == 3 and all(".v" in access for access in accesses), accesses


def test_only_memory_that_is_shared_and_written_changes_the_variant():
    kernel, fused, x = tilec.compile(add, target="sm_90a"), noise(4, 3 * 128), noise(5, 128)
    assert variant_of(kernel, *np.split(fused, 3, axis=1)) == Variant()
    assert variant_of(kernel, x[0:4:2], x[0:4:2], x[1::2]) == Variant()
    assert variant_of(kernel, x[:4], x[1:], fused[:, :128]) == Variant()
    assert variant_of(kernel, x[:0], x[:0], x[:0]) == Variant()
    assert variant_of(kernel, x, x, x).same == ((1, 0), (2, 0))
    assert variant_of(kernel, x[:4], fused[:, :128], x[1:]) == Variant(overlapping=(0, 2))
    assert variant_of(kernel, x[:4], x[1:], x[1:]).overlapping == (0, 1, 2)
    expanded = np.lib.stride_tricks.as_strided(noise(128), (5, 128), (0, 4))
    assert variant_of(kernel, x, x, expanded) == Variant(overlapping=(2,))
    assert variant_of(kernel, expanded, expanded, x) == Variant()


@needs_cpu_backend
@pytest.mark.parametrize("how", ["tensor", "address", "table"])
def test_a_pointer_may_reach_a_tensor(how):
    def body(src, address):
        dst = T.make_tensor(address, (64,))
        for k in T.serial(64):
            dst[k] = dst[k] + src[k]

    chain = T.macro(body)

    @T.prim_func
    def by_pointer(src: T.Tensor((64,), T.float32), pointer: T.ptr):
        with T.Kernel(1, threads=1):
            chain(src, pointer)

    @T.prim_func
    def by_table(src: T.Tensor((64,), T.float32), table: T.Tensor((1,), T.int64)):
        with T.Kernel(1, threads=1):
            chain(src, table[0])

    data = noise(65)
    expected, address = data.cumsum(), data[1:].ctypes.data
    pointer = {"tensor": data[1:], "address": address, "table": np.array([address])}[how]
    tilec.compile(by_table if how == "table" else by_pointer, target="cpu")(data[:64], pointer)
    np.testing.assert_array_equal(data, expected)


@needs_cpu_backend
def test_an_export_serves_overlapping_calls(tmp_path):
    tilec.export(tilec.compile(running_sum, target="cpu"), tmp_path / "kernel.tilec")
    loaded = tilec.load(tmp_path / "kernel.tilec", "cpu")
    for start in (64, 0, 4, 1):
        data = noise(128)
        expected = data.copy()
        for k in range(64):
            expected[start + k] += expected[k]
        loaded(data[:64], data[start : start + 64])
        np.testing.assert_array_equal(data, expected)


@pytest.mark.parametrize("target", ["sm_90a", CPU])
@pytest.mark.parametrize("is_exported", [False, True])
def test_a_gather_in_place_follows_the_order_of_its_iterations(is_exported, target, tmp_path):
    @T.prim_func
    def gather(src: T.Tensor((64,), T.float32), dst: T.Tensor((64,), T.float32), order: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                dst[i] = src[order[i]]

    kernel = tilec.compile(gather, target=target)
    if is_exported:
        tilec.export(kernel, tmp_path / "kernel.tilec")
        kernel = tilec.load(tmp_path / "kernel.tilec", target)
    for start in (0, 4):
        data, order = noise(68), rng.permutation(64).astype(np.int32)
        expected = data.copy()
        for i in range(64):
            expected[start + i] = expected[order[i]]
        kernel.simulate(data[:64], data[start : start + 64], order)
        np.testing.assert_array_equal(data, expected)


def test_two_tensors_that_are_each_passed_twice_stay_apart():
    tensor = T.Tensor((512,), T.float32)

    @T.prim_func
    def shift(a: tensor, b: tensor, new_a: tensor, new_b: tensor):
        with T.Kernel(1):
            T.copy(b, new_a)
            T.fill(new_b, a[0])

    kernel, x, y = tilec.compile(shift, target="sm_80"), noise(512), noise(512)
    expected = [y.copy(), np.full(512, y[0])]
    kernel.simulate(x, y, x, y)
    np.testing.assert_array_equal([x, y], expected)
    binary = kernel._variants.binary(kernel.target, variant_of(kernel, x, y, x, y))
    assert not binary.remarks and ".v4" in binary.asm["ptx"]
