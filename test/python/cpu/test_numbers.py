"""The arithmetic that the CPU backend writes out itself."""

import math
from fractions import Fraction

import pytest
import torch

import tilec.language as T
from cpu.natively import run
from harness import poisoned, random
from language.running import assert_equal


def mapped(function, dtype, *inputs):
    def body(Out, *Inputs):
        for i in T.Parallel(Out.shape[0]):
            Out[i] = function(*(each[i] for each in Inputs))

    Out = poisoned(len(inputs[0]), dtype)
    run(body, Out, *inputs)
    return Out


def random_bits(count):
    return torch.randint(-(2**31), 2**31, (count,), dtype=torch.int32).view(torch.float32)


@pytest.mark.parametrize(
    ("name", "units"),
    [("exp", 1), ("exp2", 1), ("log", 2), ("log2", 2), ("tanh", 3), ("erf", 3), ("expm1", 3), ("log1p", 3)],
)
def test_an_inline_function_is_within_a_few_units_in_the_last_place(name, units):
    special = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 1, -1, 88.72, 88.73, 127.99, 128, -149, -150])
    x = torch.cat([special, random_bits(1 << 18), torch.linspace(-160, 130, 1 << 18), torch.linspace(-3, 3, 1 << 18)])
    result, exact = mapped(getattr(T, name), "float32", x), getattr(x.double(), name)()
    finite = exact.float().isfinite()
    assert_equal(result[~finite], exact[~finite])
    unit = 2.0 ** (exact.abs().log2().floor().clamp(min=-126) - 23)
    assert ((result - exact).abs() / unit)[finite].max() <= units


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_functions_of_the_c_library(dtype):
    x = random(100, dtype).abs() + 0.1
    assert_equal(mapped(T.floor, dtype, x), x.floor())
    for name in ("log10", "sin", "erf"):
        torch.testing.assert_close(mapped(getattr(T, name), dtype, x), getattr(x, name)())


def test_bfloat16_rounds_to_even_and_keeps_subnormals():
    ties = (random_bits(4096).view(torch.int32) & ~0xFFFF | 0x8000).view(torch.float32)
    x = torch.cat([random_bits(1 << 16), ties, torch.tensor([1e-40, -1e-39, math.inf, 3.4e38])])
    assert_equal(mapped(T.bfloat16, "bfloat16", x), x.bfloat16())
    a, b = x[:4096].bfloat16(), random(4096, "bfloat16")
    assert_equal(mapped(lambda a, b: T.max(a * b + b, -b), "bfloat16", a, b), torch.fmax(a * b + b, -b))


@pytest.mark.parametrize(
    ("source", "target", "value", "expected"),
    [
        ("float64", "bfloat16", 1 + 2**-8 + 2**-40, 1 + 2**-7),
        ("float64", "float16", 1 + 2**-11 + 2**-40, 1 + 2**-10),
        ("int32", "bfloat16", 2**30 + 2**22 + 1, 2**30 + 2**23),
        ("int64", "bfloat16", -(2**60 + 2**52 + 1), -(2**60 + 2**53)),
    ],
)
def test_a_wide_number_is_rounded_once(source, target, value, expected):
    x = torch.full((9,), value, dtype=getattr(torch, source))
    assert mapped(getattr(T, target), target, x).tolist() == [expected] * 9


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_every_byte_of_a_narrow_float_survives_a_round_trip(dtype):
    codes = torch.arange(256).to(torch.uint8).view(getattr(torch, dtype))
    assert_equal(mapped(T.float32, "float32", codes), codes.float())
    finite = codes.float()[codes.float().isfinite()]
    assert_equal(mapped(getattr(T, dtype), dtype, finite).float(), finite)


def test_a_float_beyond_an_integer_saturates():
    x = torch.tensor([1e10, -1e10, math.nan, -2.9])
    assert mapped(T.int32, "int32", x).tolist() == [2**31 - 1, -(2**31), 0, -2]
    assert mapped(T.uint8, "uint8", x.neg().half()).tolist() == [0, 255, 0, 2]


def test_no_division_stops_the_process():
    a, b = torch.tensor([[7, -(2**31), -7, 7], [0, -1, 2, -2]], dtype=torch.int32)
    assert mapped(lambda a, b: a // b, "int32", a, b)[1:].tolist() == [-(2**31), -4, -4]
    assert mapped(T.truncmod, "int32", a, b)[1:].tolist() == [0, -1, 1]


def test_directed_rounding_brackets_the_exact_result_and_leaves_the_mode_alone():
    def body(A, B, Out):
        for i in T.Parallel(64):
            for row, mode in enumerate(("rd", "ru", "rz")):
                Out[row, i] = T.ieee_fdiv(A[i], B[i], mode)
            Out[3, i] = A[i] / B[i]

    A, B, Out = random(64), random(64), poisoned((4, 64))
    run(body, A, B, Out)
    for a, b, down, up in zip(*(each.tolist() for each in (A, B, Out[0], Out[1]))):
        assert down < Fraction(a) / Fraction(b) < up
    assert_equal(Out[0].nextafter(Out[1]), Out[1])
    assert_equal(Out[2], torch.where(A / B > 0, Out[0], Out[1]))
    assert_equal(Out[3], A / B)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int64"])
def test_atomics_of_blocks_on_different_threads(dtype, monkeypatch):
    def body(Sums, Largest):
        for i in T.Parallel(512):
            T.atomic_add(Sums[i], 1)
            T.atomic_max(Largest[i], T.get_block_binding(0))

    monkeypatch.setenv("TILEC_NUM_THREADS", "4")
    Sums, Largest = torch.zeros(2, 512, dtype=getattr(torch, dtype))
    run(body, Sums, Largest, grid=(256,))
    assert_equal(Sums, 256)
    assert_equal(Largest, 255)


def test_a_constant_pair_of_bfloat16():
    def body(A):
        pairs = T.view(A, (4,), T.bfloat16x2)
        for i in T.Parallel(4):
            pairs[i] = pairs[i] * T.bfloat16x2(1.5, -2)

    A = random(8, "bfloat16")
    expected = A * torch.tensor([1.5, -2] * 4).bfloat16()
    run(body, A)
    assert_equal(A, expected)
