"""The math functions, which these chips have no library for, against NumPy in extended precision."""

import math

import ml_dtypes
import numpy as np
import pytest

import tilec
import tilec.language as T
from amd.launching import full

SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -0.5, math.inf, -math.inf, math.nan, 1e-40, 1e-310, 89.0, 710.0]
NUMPY_NAMES = {name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2")}
REFERENCES = {"rsqrt": lambda x: 1 / np.sqrt(x), "erf": np.vectorize(math.erf), "pow": np.power}
UNARY = [
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "rsqrt", "erf"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
]
BINARY = ["pow", "atan2", "hypot", "fmod", "nextafter"]


def inputs(dtype):
    """Every pair of special values, then values of every size, most of them near 1."""
    generator, widest = np.random.default_rng(0), np.finfo(dtype).maxexp - 1
    exponents = np.concatenate([generator.uniform(-limit, limit, (2, 600)) for limit in (1, 4, 10, widest)], axis=1)
    drawn = generator.choice([-1, 1], exponents.shape) * 2.0**exponents
    return np.concatenate([np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)), drawn], axis=1).astype(dtype)


def apply(function, dtype, *operands, chip="gfx942", result=None, **options):
    (size,), result = operands[0].shape, result or dtype

    @T.prim_func
    def each(X: T.Tensor((size,), dtype), Y: T.Tensor((size,), dtype), Z: T.Tensor((size,), result)):
        with T.Kernel(T.ceildiv(size, 1024), threads=1024) as block:
            for i in T.Parallel(1024):
                Z[block * 1024 + i] = function(*[X[block * 1024 + i], Y[block * 1024 + i]][: len(operands)])

    return tilec.compile(each, out_idx=[2], target=chip, **options).simulate(operands[0], operands[-1].copy())


def every_function():
    for number, name in enumerate(UNARY + BINARY):
        for dtype in ("float32", "float64"):
            is_sampled = number % 4 == (dtype == "float64") * 2 + 1
            yield (name, dtype) if is_sampled else full(name, dtype)


@pytest.mark.parametrize(("name", "dtype"), list(every_function()))
def test_within_a_few_units_of_the_last_place(name, dtype):
    operands = list(inputs(dtype)[: 1 + (name in BINARY)])
    got = apply(getattr(T, name), dtype, *operands, chip="gfx942" if dtype == "float64" else "gfx1100")
    with np.errstate(all="ignore"):
        reference = REFERENCES.get(name) or getattr(np, NUMPY_NAMES.get(name, name))
        exact = reference(*(x if name == "nextafter" else x.astype(np.longdouble) for x in operands))
        expected = exact.astype(dtype)
        unit = np.abs(np.spacing(expected))
        if name in ("sin", "cos", "tan"):
            # Beyond 2^45 the error is that of the angle, within a turn.
            slope = 1 + expected**2 if name == "tan" else 1
            unit = np.where(np.abs(operands[0]) > 2.0**45, np.maximum(unit, np.finfo(np.float64).eps * slope), unit)
        is_ordinary = np.isfinite(expected) & (expected != 0)
        np.testing.assert_array_equal(got[~is_ordinary], expected[~is_ordinary])
        np.testing.assert_array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))
        allowed = 0 if name in ("fmod", "nextafter") else 16 if (name, dtype) == ("pow", "float64") else 4
        assert (np.abs(got - exact) / unit)[is_ordinary].max() <= allowed


def test_fast_math_uses_the_bare_instructions():
    x = np.linspace(0.5, 3, 256, dtype=np.float32)
    fast = {tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True}
    got = apply(lambda a: T.exp(a) / T.sqrt(a) + T.log(a) * T.rsqrt(a) + T.sin(a), "float32", x, pass_configs=fast)
    np.testing.assert_allclose(got, (np.exp(x) + np.log(x)) / np.sqrt(x) + np.sin(x), rtol=1e-6)


@pytest.mark.parametrize(
    ("chip", "dtype"),
    [
        ("gfx942", "float8_e4m3fnuz"),
        full("gfx942", "float8_e5m2fnuz"),
        full("gfx950", "float8_e4m3fn"),
        full("gfx1201", "float8_e5m2"),
    ],
)
def test_the_chips_own_8_bit_floats_saturate_and_keep_nan(chip, dtype):
    narrow, largest = getattr(ml_dtypes, dtype), float(ml_dtypes.finfo(getattr(ml_dtypes, dtype)).max)
    x = inputs("float32")[0]
    got = apply(lambda a: T.cast(a, dtype), "float32", x, chip=chip, result=dtype)
    np.testing.assert_array_equal(got.astype(np.float32), x.clip(-largest, largest).astype(narrow).astype(np.float32))
    codes = np.arange(256, dtype=np.uint8).view(narrow)
    back = apply(lambda a: T.cast(a, "float32"), dtype, codes, chip=chip, result="float32")
    np.testing.assert_array_equal(back, codes.astype(np.float32))
