"""Each scalar instruction against Python's exact integers and fractions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from sim.launching import poisoned, run

THREADS = 256
REGISTERS = {2: "%h", 4: "%r", 8: "%rd"}
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def apply(text, result_type, *inputs):
    """Runs `text` on one element for each thread, with {0} as the result and {1} and up as the inputs."""
    arrays = [poisoned(len(inputs[0]), result_type), *inputs]
    names = [f"{REGISTERS[array.itemsize]}{index}" for index, array in enumerate(arrays)]
    places = [f"mad.wide.u32 %rd20, %t, {array.itemsize}, %v{index};" for index, array in enumerate(arrays)]
    loads = [f"{places[i]} ld.global.b{8 * arrays[i].itemsize} {names[i]}, [%rd20];" for i in range(1, len(arrays))]
    store = f"{places[0]} st.global.b{8 * arrays[0].itemsize} [%rd20], {names[0]};"
    body = "\n".join([*loads, text.format(*names) + ";", store])
    run(body, {f"v{index}": array for index, array in enumerate(arrays)}, threads=len(inputs[0]))
    return arrays[0]


def integers(code, seed):
    rng = np.random.default_rng(seed)
    if code == "small":
        return rng.integers(0, 70, THREADS).astype(np.uint32)
    limits = np.iinfo(code)
    values = rng.integers(limits.min, limits.max, THREADS, code, endpoint=True)
    values[64:128] >>= rng.integers(0, limits.bits, 64).astype(code)
    values[:64] = rng.choice(np.array([0, 1, limits.max, limits.min, limits.max - 1], code), 64)
    return values


def signed(value, bits):
    value %= 1 << bits
    return value - (value >> bits - 1 << bits)


def quotient(a, b):
    return int(Fraction(a, b))


def permuted(a, b, selector):
    picked = [signed((b << 32 | a) >> 8 * (selector >> 4 * i & 7), 8) for i in range(4)]
    return sum(((byte >> 7 if selector >> 4 * i & 8 else byte) & 255) << 8 * i for i, byte in enumerate(picked))


INTEGER_CASES = [
    ("add.s16", "i2 i2 i2", lambda a, b: a + b),
    ("sub.sat.s32", "i4 i4 i4", lambda a, b: max(min(a - b, 2**31 - 1), -(2**31))),
    ("mul.lo.s64", "i8 i8 i8", lambda a, b: a * b),
    ("mul.hi.s32", "i4 i4 i4", lambda a, b: a * b >> 32),
    ("mul.hi.u32", "u4 u4 u4", lambda a, b: a * b >> 32),
    ("mul.hi.s64", "i8 i8 i8", lambda a, b: a * b >> 64),
    ("mul.hi.u64", "u8 u8 u8", lambda a, b: a * b >> 64),
    ("mul.wide.u16", "u4 u2 u2", lambda a, b: a * b),
    ("mad.wide.s32", "i8 i4 i4 i8", lambda a, b, c: a * b + c),
    ("mul24.hi.s32", "i4 i4 i4", lambda a, b: signed(a, 24) * signed(b, 24) >> 16),
    ("div.s32", "i4 i4 i4", lambda a, b: quotient(a, b) if b else None),
    ("rem.s64", "i8 i8 i8", lambda a, b: a - b * quotient(a, b) if b else None),
    ("div.u64", "u8 u8 u8", lambda a, b: a // b if b else None),
    ("abs.s32", "i4 i4", abs),
    ("min.u16", "u2 u2 u2", min),
    ("max.relu.s32", "i4 i4 i4", lambda a, b: max(a, b, 0)),
    (
        "max.s16x2",
        "u4 u4 u4",
        lambda a, b: sum(max(signed(a >> s, 16), signed(b >> s, 16)) % 65536 << s for s in (0, 16)),
    ),
    ("sad.s32", "i4 i4 i4 i4", lambda a, b, c: abs(a - b) + c),
    ("shl.b16", "u2 u2 small", lambda a, b: a << b),
    ("shr.s32", "i4 i4 small", lambda a, b: a >> b),
    ("shr.u64", "u8 u8 small", lambda a, b: a >> b),
    ("shl.b64 {0}, {1}, 37", "u8 u8", lambda a: a << 37),
    ("shf.l.wrap.b32", "u4 u4 u4 small", lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
    ("shf.r.clamp.b32", "u4 u4 u4 small", lambda a, b, c: (b << 32 | a) >> min(c, 32)),
    ("lop3.b32 {0}, {1}, {2}, {3}, 0x6A", "u4 u4 u4 u4", lambda a, b, c: a & b ^ c),
    ("cnot.b32", "u4 u4", lambda a: a == 0),
    ("popc.b64", "u4 u8", int.bit_count),
    ("clz.b64", "u4 u8", lambda a: 64 - a.bit_length()),
    ("bfind.s32", "u4 i4", lambda a: max(a, ~a).bit_length() - 1),
    ("brev.b32", "u4 u4", lambda a: int(f"{a:032b}"[::-1], 2)),
    ("bfe.u32", "u4 u4 small small", lambda a, b, c: a >> b & (1 << c) - 1),
    ("bfe.s32", "i4 i4 small small", lambda a, b, c: signed(a >> b, c) if c else 0),
    ("bfe.s64", "i8 i8 small small", lambda a, b, c: signed(a >> b, c) if c else 0),
    ("bfi.b32", "u4 u4 u4 small small", lambda a, b, c, d: b & ~((1 << d) - 1 << c) | a % (1 << d) << c),
    ("bmsk.clamp.b32", "u4 small small", lambda a, b: (1 << b) - 1 << a),
    ("szext.wrap.s32", "i4 i4 small", lambda a, b: signed(a, b % 32) if b % 32 else 0),
    ("prmt.b32", "u4 u4 u4 u4", permuted),
    ("prmt.b32 {0}, {1}, 0, 0x9180U", "u4 u4", lambda a: permuted(a, 0, 0x9180)),
    ("prmt.b32.f4e", "u4 u4 u4 u4", lambda a, b, c: (b << 32 | a) >> 8 * (c & 3)),
    (
        "dp4a.s32.u32",
        "i4 u4 u4 i4",
        lambda a, b, c: c + sum(signed(a >> s, 8) * (b >> s & 255) for s in range(0, 32, 8)),
    ),
    ("add.cc.u64 {0}, {1}, {2}; addc.u64 {0}, {3}, 0", "u8 u8 u8 u8", lambda a, b, c: c + (a + b >> 64)),
    ("sub.cc.u32 {0}, {1}, {2}; subc.u32 {0}, {3}, 0", "u4 u4 u4 u4", lambda a, b, c: c - (a < b)),
    ("mad.lo.cc.u32 {0}, {1}, {2}, {3}; madc.hi.u32 {0}, {1}, {2}, 0", "u4 u4 u4 u4", lambda a, b, c: a * b + c >> 32),
    ("setp.lt.s32 %p1|%p2, {1}, {2}; selp.b32 {0}, {1}, {2}, %p2", "i4 i4 i4", max),
    ("set.hi.u32.u64", "u4 u8 u8", lambda a, b: -(a > b)),
    ("mov.b64 {0}, {{{1}, {2}}}", "u8 u4 u4", lambda a, b: b << 32 | a),
    ("mov.b32 {{_, {0}}}, {1}", "u2 u4", lambda a: a >> 16),
    ("cvt.s64.s8", "i8 u4", lambda a: signed(a, 8)),
    ("cvt.s8.s32", "i4 i4", lambda a: signed(a, 8)),
    ("cvt.sat.u16.s64", "u2 i8", lambda a: max(min(a, 65535), 0)),
    (
        "cvt.pack.sat.u8.s32.b32",
        "u4 i4 i4 u4",
        lambda a, b, c: c << 16 | min(max(a, 0), 255) << 8 | min(max(b, 0), 255),
    ),
]


def with_operands(text, count):
    return text if "{" in text else text + " " + ", ".join(f"{{{index}}}" for index in range(count))


@pytest.mark.parametrize(("text", "types", "reference"), INTEGER_CASES, ids=[case[0] for case in INTEGER_CASES])
def test_integer(text, types, reference):
    result_type, *input_types = types.split()
    inputs = [integers(code, seed) for seed, code in enumerate(input_types)]
    result = apply(with_operands(text, len(inputs) + 1), result_type, *inputs)
    for got, *operands in zip(result.tolist(), *(values.tolist() for values in inputs)):
        expected = reference(*operands)
        assert expected is None or (got - expected) % (1 << 8 * result.itemsize) == 0, operands


def floats(kind, seed):
    """Finite values: half of them close together, so that sums cancel, and half over the whole range."""
    rng, dtype = np.random.default_rng(seed), np.dtype(DTYPES[kind])
    values = integers(f"u{dtype.itemsize}", seed).view(dtype)
    with np.errstate(invalid="ignore"):
        values[~np.isfinite(values) | (values == 0)] = 1.5
    values[::2] = rng.standard_normal(THREADS // 2)
    return values


def rounded(exact, dtype, mode, saturate=False):
    if exact == 0:
        return 0.0
    limits = ml_dtypes.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    quantum = Fraction(2) ** (max(exponent, int(limits.minexp)) - int(limits.nmant))
    result = {"rn": round, "rz": int, "rm": math.floor, "rp": math.ceil}[mode](exact / quantum) * quantum
    if abs(result) <= float(limits.max):
        return float(result)
    stays_finite = saturate or mode in ("rz", "rm" if exact > 0 else "rp")
    return (float(limits.max) if stays_finite else math.inf) * (1 if exact > 0 else -1)


def fractions(values):
    return [Fraction(value) for value in (values if values.dtype.kind in "iu" else values.astype(np.float64)).tolist()]


EXACT = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "rcp": lambda a: 1 / a,
    "fma": lambda a, b, c: a * b + c,
}
MODES = ("rn", "rz", "rm", "rp")


@pytest.mark.parametrize(
    ("name", "mode", "kind"),
    [(name, mode, kind) for name in EXACT for mode in MODES for kind in ("f32", "f64")]
    + [(name, "rn", kind) for name in ("add", "mul", "fma") for kind in ("f16", "bf16")],
)
def test_rounding(name, mode, kind):
    inputs = [floats(kind, seed) for seed in range(EXACT[name].__code__.co_argcount)]
    if name == "fma":
        inputs[2][::4] = -(inputs[0][::4] * inputs[1][::4])
    result = apply(with_operands(f"{name}.{mode}.{kind}", len(inputs) + 1), DTYPES[kind], *inputs)
    expected = [rounded(EXACT[name](*row), DTYPES[kind], mode) for row in zip(*map(fractions, inputs))]
    assert result.astype(np.float64).tolist() == expected


def test_fma_rounds_once():
    # The exact result lies just above a tie, by less than float64 can hold.
    a, b, c = (np.array([value], np.float32) for value in (1 + 2**-12, 1 + 2**-12, 2**-80))
    assert apply("fma.rn.f32 {0}, {1}, {2}, {3}", np.float32, a, b, c)[0] == np.float32(1 + 2**-11 + 2**-23)


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_square_root_brackets_the_exact_one(kind):
    values = np.abs(floats(kind, 0))
    low, high = (apply(f"sqrt.{mode}.{kind} {{0}}, {{1}}", DTYPES[kind], values) for mode in ("rm", "rp"))
    assert all(a * a <= x <= b * b for a, x, b in zip(*map(fractions, (low, values, high))))
    assert (high <= np.nextafter(low, DTYPES[kind](np.inf))).all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("result", "source"),
    [("f16", "f32"), ("bf16", "f32"), ("f32", "f64"), ("bf16", "f64"), ("f32", "s64"), ("f64", "u64"), ("f16", "s32")],
)
def test_conversion_to_float(mode, result, source):
    values = floats(source, 0) if source in DTYPES else integers({"s64": "i8", "u64": "u8", "s32": "i4"}[source], 0)
    converted = apply(f"cvt.{mode}.{result}.{source} {{0}}, {{1}}", DTYPES[result], values)
    assert converted.astype(np.float64).tolist() == [rounded(x, DTYPES[result], mode) for x in fractions(values)]


@pytest.mark.parametrize(("mode", "whole"), [("rni", round), ("rzi", int), ("rmi", math.floor), ("rpi", math.ceil)])
@pytest.mark.parametrize(
    ("result", "code", "source"), [("s32", "i4", "f32"), ("u64", "u8", "f64"), ("s16", "i2", "f16")]
)
def test_conversion_to_integer(mode, whole, result, code, source):
    values, limits = floats(source, 0), np.iinfo(code)
    converted = apply(f"cvt.{mode}.{result}.{source} {{0}}, {{1}}", code, values)
    assert converted.tolist() == [max(min(whole(x), limits.max), limits.min) for x in fractions(values)]


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("rn.satfinite.e4m3x2", ml_dtypes.float8_e4m3fn),
        ("rn.satfinite.e5m2x2", ml_dtypes.float8_e5m2),
        ("rn.f16x2", np.float16),
        ("rn.bf16x2", ml_dtypes.bfloat16),
    ],
)
def test_packed_conversion(text, dtype):
    upper, lower = floats("f32", 0), floats("f32", 1)
    packed = apply(f"cvt.{text}.f32 {{0}}, {{1}}, {{2}}", f"u{2 * np.dtype(dtype).itemsize}", upper, lower)
    expected = [rounded(x, dtype, "rn", "satfinite" in text) for x in fractions(np.stack([lower, upper], 1).ravel())]
    assert packed.view(dtype).astype(np.float64).tolist() == expected
    if packed.itemsize == 2:
        widened = apply(f"cvt.rn.f16x2.{text[-6:]} {{0}}, {{1}}", np.uint32, packed)
        assert widened.view(np.float16).tolist() == expected


def test_packed_arithmetic_works_on_each_half():
    a, b = floats("f16", 0), floats("f16", 1)
    result = apply("mul.rn.f16x2 {0}, {1}, {2}", np.uint32, a.view(np.uint32), b.view(np.uint32))
    assert result.view(np.float16).tolist() == [
        rounded(x * y, np.float16, "rn") for x, y in zip(*map(fractions, (a, b)))
    ]


NAN, INF, TINY = math.nan, math.inf, 2.0**-140


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("min.f32", [[NAN, 1, 0.0, -0.0], [2, NAN, -0.0, 0.0]], [2, 1, -0.0, -0.0]),
        ("max.f32", [[NAN, 1, 0.0, -0.0], [2, NAN, -0.0, 0.0]], [2, 1, 0.0, 0.0]),
        ("max.NaN.f32", [[NAN, 1, 3], [2, NAN, 4]], [NAN, NAN, 4]),
        ("add.ftz.f32", [[TINY, -TINY], [TINY, -TINY]], [0.0, -0.0]),
        ("add.rm.f32", [[1, 0.0], [-1, 0.0]], [-0.0, 0.0]),
        ("mul.sat.f32", [[3, -3, NAN, 0.5], [1, 1, 1, 1]], [1, 0.0, 0.0, 0.5]),
        ("copysign.f32", [[-1, 1], [2, -3]], [-2, 3]),
        ("ex2.approx.ftz.f32", [[-INF, -140, 3]], [0.0, 0.0, 8]),
        ("cvt.rna.tf32.f32", [[1 + 2**-11, -1 - 2**-11, 1 + 2**-12]], [1 + 2**-10, -1 - 2**-10, 1]),
        ("cvt.rni.f32.f32", [[2.5, -0.5, 3.5]], [2, -0.0, 4]),
        ("set.ltu.f32.f32", [[NAN, 1, 2], [1, 2, 1]], [1, 1, 0.0]),
        ("set.ne.f32.f32", [[NAN, 1, 2], [1, 2, 2]], [0.0, 1, 0.0]),
        ("testp.subnormal.f32 %p1, {1}; selp.f32 {0}, 0f3F800000, 0f00000000, %p1", [[TINY, 0.0, 1]], [1, 0.0, 0.0]),
    ],
)
def test_special_values(text, inputs, expected):
    result = apply(with_operands(text, len(inputs) + 1), np.float32, *(np.array(row, np.float32) for row in inputs))
    assert list(map(repr, result.tolist())) == [repr(float(value)) for value in expected]


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("sin", np.sin),
        ("cos", np.cos),
        ("lg2", np.log2),
        ("ex2", np.exp2),
        ("tanh", np.tanh),
        ("rsqrt", lambda x: x**-0.5),
    ],
)
def test_approximate(name, reference):
    values = np.random.default_rng(0).uniform(0.1, 3, THREADS).astype(np.float32)
    result = apply(f"{name}.approx.f32 {{0}}, {{1}}", np.float32, values)
    # The bounds that the ISA gives for the hardware.
    np.testing.assert_allclose(
        result, reference(values.astype(np.float64)), 2**-11 if name == "tanh" else 2**-22, 2**-20
    )
