"""Directed rounding, C's remaining functions, vectors, random numbers and known device functions."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import tilec.language as T
from harness import poisoned, random
from language.running import arguments, assert_equal, compiled, run
from language.tracing import refused


def rounded(exact, mode, dtype):
    """The float next to a fraction, in the direction of `mode`."""
    nearest = dtype(float(exact))
    direction = {"rn": 0, "ru": 1, "rd": -1, "rz": -1 if exact > 0 else 1}[mode]
    is_past = (exact - Fraction(float(nearest))) * direction > 0
    return float(np.nextafter(nearest, dtype(direction * math.inf)) if is_past else nearest)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.full)])
def test_directed_rounding(dtype):
    modes = ("rn", "rz", "ru", "rd")

    def body(X, Out):
        for i in T.Parallel(16):
            x, y, z = X[0, i], X[1, i], X[2, i]
            for m, mode in enumerate(modes):
                for n, function in enumerate((T.ieee_add, T.ieee_sub, T.ieee_mul, T.ieee_fdiv)):
                    Out[m, n, i] = function(x, y, mode)
                Out[m, 4, i] = T.ieee_fmaf(x, y, z, mode)
                Out[m, 5, i] = T.ieee_frcp(x, mode)
                Out[m, 6, i] = T.ieee_fsqrt(abs(x), mode)
                Out[m, 7, i] = T.call_extern("float16", f"__float2half_{mode}", x)

    X, Out = random((3, 16), dtype), poisoned((4, 8, 16), dtype)
    run(body, X, Out, threads=4)
    for i, column in enumerate(X.T.tolist()):
        x, y, z = map(Fraction, column)
        root = Fraction(math.isqrt(int(abs(x) * 4**200)), 2**200)
        for m, mode in enumerate(modes):
            expected = [rounded(exact, mode, dtype) for exact in (x + y, x - y, x * y, x / y, x * y + z, 1 / x, root)]
            assert Out[m, :, i].tolist() == [*expected, rounded(Fraction(float(np.float32(x))), mode, np.float16)]


def test_library_and_extern_functions():
    def body(X, N, Out, Bits):
        for i in T.Parallel(64):
            x, y, n = X[0, i], X[1, i], N[i]
            Out[0, i] = T.hypot(x * 1e30, y * 1e30)
            Out[1, i] = T.ldexp(x, n)
            Out[2, i] = T.call_extern("float32", "tanhf", x)
            Out[3, i] = T.call_pure_extern("fmax", x, y, dtype="float32")
            Bits[0, i] = T.call_extern("int32", "__float_as_int", T.nextafter(x, y))
            Bits[1, i] = T.call_extern("int32", "__popc", n)
            Bits[2, i] = T.call_extern("int32", "__ffs", n)
            Bits[3, i] = T.call_extern("int32", "__umulhi", n, 1000)

    X, N, Out, Bits = random((2, 64)), random(64, "int32"), poisoned((4, 64)), poisoned((4, 64), "int32")
    N[0] = 0
    run(body, X, N, Out, Bits, threads=16)
    (x, y), words = X, [n % 2**32 for n in N.tolist()]
    expected = [torch.hypot(x * 1e30, y * 1e30), torch.ldexp(x, N), x.tanh(), torch.maximum(x, y)]
    torch.testing.assert_close(Out, torch.stack(expected), rtol=1e-6, atol=0)
    assert_equal(Bits[0], torch.nextafter(x, y).view(torch.int32))
    assert_equal(Bits[1:].T, [[n.bit_count(), (n & -n).bit_length(), n * 1000 >> 32] for n in words])


@pytest.mark.parametrize(
    "name", ["bfloat16", *(pytest.param(n, marks=pytest.mark.full) for n in ("float16", "float32"))]
)
def test_vectors(name):
    def body(X, Out, Top):
        pair = T.dtype(f"{name}x2")
        x, out, t = T.view(X, (3, 32), pair), T.view(Out, (5, 32), pair), T.get_thread_binding()
        top, held = T.alloc_var(pair), T.alloc_local((1,), pair)
        for k in range(3):
            top = T.max2(top, T.abs2(x[k, t]))
        Top[t] = T.max(T.extract_lane(top, 0), T.extract_lane(top, 1))
        held[0] = pair(X[0, 2 * t + 1], X[0, 2 * t])
        out[0, t] = T.shfl_xor(held[0], 1)
        out[1, t] = T.min2(T.add2(x[0, t], x[1, t]), x[2, t])
        out[2, t] = T.mul2(T.sub2(x[0, t], x[1, t]), x[2, t])
        out[3, t] = T.fma2(x[0, t], x[1, t], x[2, t])
        out[4, t] = -T.reinterpret(T.reinterpret(x[0, t], f"uint{2 * pair.bits}"), pair) * 2

    X, Out, Top = (torch.randint(-9, 10, (3, 64)) / 4).to(getattr(torch, name)), poisoned((5, 64), name), poisoned(32)
    run(body, X, Out, Top, threads=32)
    a, b, c = X
    assert_equal(Top, X.abs().view(3, 32, 2).amax((0, 2)))
    assert_equal(
        Out, torch.stack([a.view(16, 4).flip(1).flatten(), (a + b).minimum(c), (a - b) * c, a * b + c, -2 * a])
    )


def philox(seed, stream, position):
    words = [position // 4 % 2**32, position // 4 >> 32, stream % 2**32, stream >> 32]
    for step in range(10):
        keys = (seed + step * 0x9E3779B9) % 2**32, ((seed >> 32) + step * 0xBB67AE85) % 2**32
        (high0, low0), (high1, low1) = divmod(words[0] * 0xD2511F53, 2**32), divmod(words[2] * 0xCD9E8D57, 2**32)
        words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
    return words[position % 4]


def test_random_words():
    # The generator's published answer for a counter and key of zero.
    assert [philox(0, 0, n) for n in range(4)] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    seed, start = 0x123456789ABCDEF, 2**34 - 3

    def body(Out):
        t = T.get_block_binding() * 8 + T.get_thread_binding()
        T.rng_init(seed, off=start)
        for k in range(9):
            Out[t, k] = T.rng_rand()
        T.rng_init(7, 2**40 + T.int64(t))
        Out[t, 9] = T.rng_rand()

    run(body, Out := poisoned((16, 10), "int64"), threads=8, grid=(2,))
    assert_equal(Out, [[philox(seed, t, start + k) for k in range(9)] + [philox(7, 2**40 + t, 0)] for t in range(16)])


def test_dropout_draws_for_each_element_and_keeps_its_vectors():
    def body(X, Offsets, Out):
        T.rng_init(5, off=Offsets[T.get_block_binding()])
        for i in T.Parallel(256):
            draw = T.rng_rand()
            if i < 248:
                Out[T.get_block_binding(), i] = T.if_then_else(draw % 2 == 1, X[i] * 2, 0)

    X, Out = random(256, "float16"), poisoned((4, 256), "float16")
    ptx = run(body, X, torch.arange(4, 8), Out, threads=32, grid=(4,)).asm["ptx"]
    kept = torch.tensor([[philox(5, 32 * b + i // 8, 4 + b + i % 8) % 2 for i in range(248)] for b in range(4)])
    assert_equal(Out[:, :248], 2 * X[:248] * kept)
    assert Out[:, 248:].isnan().all() and "ld.global.nc.v4.b32" in ptx and "st.global.v4.b32" in ptx


@pytest.mark.parametrize("bit", [32, pytest.param(64, marks=pytest.mark.full)])
def test_random_floats(bit):
    def body(Out):
        T.rng_init(42)
        for n, dist in enumerate(("uniform", "normal")):
            for i in T.Parallel(4096):
                Out[n, i] = T.rng_rand_float(bit, dist)

    run(body, Out := poisoned((2, 4096), f"float{bit}"), threads=512)
    uniform, normal = Out.double().sort().values
    assert uniform[0] > 0 and uniform[-1] <= 1
    # Kolmogorov and Smirnov's bound at a level of 0.001.
    for quantiles in (uniform, torch.special.ndtr(normal)):
        assert (quantiles - torch.arange(4096) / 4096).abs().max() < 1.95 / 64


def test_refusals():
    @refused("an argument of a C++ function must be a scalar, a buffer or an address")
    def _(A, N):
        T.call_extern("handle", "decode_i4_to_f16", [A])  # here

    @refused("T.CUDASourceCodeKernel is not supported: make the kernel a __device__ function")
    def _(A, N):
        T.CUDASourceCodeKernel(1)  # here

    @refused("the lanes of a vector are numbers of 8 bits or more")
    def _(A, N):
        T.alloc_local((1,), T.int4x4)  # here

    @refused("the vector type float16x2 is not supported here")
    def _(A, N):
        A[0, 0] = T.isinf(T.float16x2(A[0, 0], A[0, 1]))  # here

    @refused("T.gemm needs scalar elements")
    def _(A, N):
        pairs = T.alloc_shared((64, 64), T.float16x2)
        T.gemm(pairs, pairs, T.alloc_fragment((64, 64), T.float32))  # here

    @refused("T.rng_rand needs an earlier T.rng_init")
    def _(A, N):
        N[0] = T.rng_rand()  # here


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_a_float_wraps_into_a_narrow_integer(target):
    def body(X, Out):
        for i in T.Parallel(4):
            for row, dtype in enumerate((T.int8, T.uint8, T.int16)):
                Out[row, i] = dtype(X[i])

    X, Out = torch.tensor([300.7, 70000.0, 100.9, 0.5]), poisoned((3, 4), "int64")
    compiled(body, X, Out, target=target).simulate(*arguments(X, Out))
    assert_equal(Out, [[44, 112, 100, 0], [44, 112, 100, 0], [300, 4464, 100, 0]])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_product_is_fused_or_not_as_the_program_says(dtype):
    def body(X, Out):
        for i in T.Parallel(256):
            Out[0, i] = T.fma(X[0, i], X[1, i], -T.fmul(X[0, i], X[1, i]))
            Out[1, i] = T.clamp_symmetric(X[0, i], 1)

    X, Out = random((2, 256), dtype), poisoned((2, 256), dtype)
    X[0, 0] = math.nan
    run(body, X, Out)
    assert_equal(Out, torch.stack([X.double().prod(0) - (X[0] * X[1]).double(), X[0].clamp(-1, 1)]))
    assert Out[0, 1:].any()
