"""Floats of 8 bits or fewer, and elements that share a byte."""

import re

import ml_dtypes
import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from harness import poisoned, random, run

full = pytest.mark.full
FP8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
# sm_80 converts by integer arithmetic, and sm_90a has an instruction for the first two.
FORMATS = [*((name, "sm_80") for name in [*FP8, "float4_e2m1fn"]), *((name, "sm_90a") for name in FP8[:2])]


def pack(nibbles):
    nibbles = nibbles.to(torch.uint8) & 15
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).view(torch.int8)


def unpack(packed):
    packed = packed.view(torch.uint8)
    return torch.stack([packed & 15, packed >> 4], dim=-1).flatten(-2)


def stored(codes, dtype):
    return pack(codes) if T.dtype(dtype).bits == 4 else codes.to(torch.uint8).view(T.dtype(dtype).as_torch())


def values_of(dtype):
    codes = np.arange(1 << T.dtype(dtype).bits, dtype=np.uint8)
    return codes.view(getattr(ml_dtypes, dtype)).astype(np.float32)


def convert(given, source, result, target, width, **options):
    """Casts a tensor, `width` elements at a time. Narrow results come back as their codes."""
    count = len(given) * (2 if T.dtype(source).bits == 4 else 1)

    @T.prim_func
    def cast(X: T.Tensor((count,), source), Y: T.Tensor((count,), result)):
        with T.Kernel(T.ceildiv(count, 1024)) as block:
            for i in T.Parallel(1024, coalesced_width=width):
                Y[block * 1024 + i] = X[block * 1024 + i]

    kernel, bits = tilec.compile(cast, target=target, **options), T.dtype(result).bits
    output = poisoned(count // 2, "int8") if bits == 4 else poisoned(count, result)
    run(kernel, given, output)
    assert bool(re.search(r"cvt\S*e\dm\dx2", kernel.asm["ptx"])) == (target == "sm_90a")
    return unpack(output) if bits == 4 else output.view(torch.uint8) if bits == 8 else output


def assert_same_floats(got, expected):
    assert torch.equal(got.isnan(), expected.isnan())
    numbers = ~expected.isnan()
    assert torch.equal(got[numbers], expected[numbers])
    assert torch.equal(got[numbers].signbit(), expected[numbers].signbit())


@pytest.mark.parametrize(
    ("wide", "width"),
    [("float32", 1), ("float16", 8), *(pytest.param(*case, marks=full) for case in [("float32", 4), ("bfloat16", 8)])],
)
@pytest.mark.parametrize(("dtype", "target"), [*FORMATS, ("float8_e8m0fnu", "sm_80")])
def test_every_pattern_decodes(dtype, target, wide, width):
    values = torch.from_numpy(values_of(dtype))
    got = convert(stored(torch.arange(len(values)), dtype), dtype, wide, target, width)
    assert_same_floats(got, values.to(got.dtype))


@pytest.mark.parametrize("wide", ["float32", "float16", pytest.param("bfloat16", marks=full)])
@pytest.mark.parametrize("dtype", ["float4_e2m1fn", *(pytest.param(name, marks=full) for name in FP8)])
def test_subnormals_decode_under_fast_math(dtype, wide):
    values, fast = torch.from_numpy(values_of(dtype)), {"tl.enable_fast_math": True}
    got = convert(stored(torch.arange(len(values)), dtype), dtype, wide, "sm_80", 2, pass_configs=fast)
    assert_same_floats(got, values.to(got.dtype))


def probes(dtype):
    """Each value, each midpoint between two, their neighbours in float32, and what overflows."""
    exact = np.unique(values_of(dtype)[np.isfinite(values_of(dtype))]).astype(np.float64)
    points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, [0, 1e-45, 465, 500, 70000, 3.4e38, np.inf, np.nan]])
    points = points.astype(np.float32)
    with np.errstate(over="ignore"):
        points = np.concatenate([points, *(np.nextafter(points, np.float32(way)) for way in (-np.inf, np.inf))])
    points = np.concatenate([points, -points, random(500).numpy() * 8])
    return np.pad(points, (0, -len(points) % 32))


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize(("dtype", "target"), FORMATS)
def test_casts_round_to_even_and_saturate(dtype, target, width):
    given, number_type = probes(dtype), getattr(ml_dtypes, dtype)
    largest = float(ml_dtypes.finfo(number_type).max)
    expected = np.clip(given, -largest, largest).astype(number_type).view(np.uint8)
    expected[np.isnan(given)] = 0x80 if dtype.endswith("uz") else 0x7 if dtype.startswith("float4") else 0x7F
    np.testing.assert_array_equal(convert(torch.from_numpy(given), "float32", dtype, target, width), expected)


@pytest.mark.parametrize("width", [1, 8])
def test_a_scale_rounds_up_to_a_power_of_two(width):
    given = probes("float8_e8m0fnu")
    expected = np.minimum(np.searchsorted(values_of("float8_e8m0fnu")[:-1], np.abs(given)), 254)
    expected[np.isnan(given)] = 255
    got = convert(torch.from_numpy(given), "float32", "float8_e8m0fnu", "sm_80", width)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("target", ["sm_70", "sm_90a"])
def test_special_values_survive_rounding_to_bfloat16(target):
    given = torch.tensor([0x7F800001, 0x7FFFFFFF, -1, -(2**31), 0x00010000, 0x7F800000, 0x3F808000, 0x3F818000])
    given = given.to(torch.int32).view(torch.float32)

    @T.prim_func
    def cast(X: T.Tensor((8,), "float32"), Y: T.Tensor((8,), "bfloat16")):
        with T.Kernel(1):
            T.copy(X, Y)

    assert_same_floats(run(tilec.compile(cast, out_idx=[1], target=target), given), given.bfloat16())


@pytest.mark.parametrize("count", [pytest.param(7, marks=full), 8])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", *FP8, "float4_e2m1fn"])
def test_max_abs_and_round_at_each_width(dtype, count):
    @T.prim_func
    def functions(X: T.Tensor((2, count), "float32"), Y: T.Tensor((3, count), "float32")):
        with T.Kernel(1, threads=32):
            given, results = T.alloc_shared((2, count), dtype), T.alloc_shared((3, count), dtype)
            T.copy(X, given)
            for i in T.Parallel(count, coalesced_width=count):
                results[0, i] = T.max(given[0, i], given[1, i])
                results[1, i] = T.abs(given[0, i])
                results[2, i] = T.nearbyint(given[0, i])
            T.copy(results, Y)

    X = torch.tensor([[-1.5, 0.5, 3, -6, 1.5, -0.5, 2, 1], [1, -4, 4, -3, 0.5, -1, 1.5, 6]])[:, :count].contiguous()
    got = run(tilec.compile(functions, out_idx=[1], target="sm_90a"), X)
    assert torch.equal(got, torch.stack([X.amax(0), X[0].abs(), X[0].round()]))


def test_a_look_alike_format_is_refused():
    @T.prim_func
    def cast(X: T.Tensor((16,), "float8_e4m3fn"), Y: T.Tensor((16,), "float32")):
        with T.Kernel(1):
            T.copy(X, Y)

    with pytest.raises((TypeError, ValueError), match="float8_e4m3fnuz"):
        run(tilec.compile(cast, out_idx=[1], target="sm_90a"), random(16, "float8_e4m3fnuz"))


def test_padding_is_encoded():
    @T.prim_func
    def padded(X: T.Tensor((6,), "float4_e2m1fn"), Z: T.Tensor((6,), "float8_e5m2"), Y: T.Tensor((2, 16), "float32")):
        with T.Kernel(1):
            T.annotate_safe_value({X: -3.0, Z: 1.25})
            for i in T.Parallel(16):
                Y[0, i] = X[i]
                Y[1, i] = Z[i]

    Z = random(6, "float8_e5m2")
    got = run(tilec.compile(padded, out_idx=[2], target="sm_80"), pack(torch.arange(6)), Z)
    assert got.tolist() == [[0, 0.5, 1, 1.5, 2, 3] + [-3] * 10, Z.float().tolist() + [1.25] * 10]


@pytest.mark.parametrize("width", [1, 2, 4, 8, 32])
@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_nibbles_unpack_with_their_sign(dtype, width):
    numbers = torch.cat([torch.arange(16), torch.randint(16, (112,))]) - 8 * (dtype == "int4")
    assert convert(pack(numbers), dtype, "int32", "sm_80", width).tolist() == numbers.tolist()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int4"])
def test_small_integers_become_halves_in_pairs(dtype):
    bits = T.dtype(dtype).bits
    numbers = torch.arange(256) % 2**bits - 2 ** (bits - 1) * T.dtype(dtype).is_signed
    assert_same_floats(convert(stored(numbers, dtype), dtype, "float16", "sm_70", 8), numbers.half())


@pytest.mark.parametrize("width", [None, 1, 32])
@pytest.mark.parametrize("dtype", ["int4", pytest.param("float4_e2m1fn", marks=full)])
def test_a_copy_through_every_scope_loses_no_nibble(dtype, width):
    @T.prim_func
    def through(X: T.Tensor((128,), dtype), Y: T.Tensor((128,), dtype)):
        with T.Kernel(1):
            tile, held = T.alloc_shared((128,), dtype), T.alloc_fragment((128,), dtype)
            T.copy(X, tile, coalesced_width=width)
            T.copy(tile, held, coalesced_width=width)
            T.copy(held, Y, coalesced_width=width)

    kernel, X, Y = tilec.compile(through, target="sm_90a"), random(64, "int8"), poisoned(64, "int8")
    run(kernel, X, Y)
    assert torch.equal(X, Y)
    assert bool(re.search(r"\b(atom|red)\.", kernel.asm["ptx"])) == (width == 1)


@pytest.mark.parametrize("target", ["sm_70", "sm_80", "sm_90a"])
def test_a_pipeline_moves_packed_tiles_in_whole_words(target):
    @T.prim_func
    def total(X: T.Tensor((30, 512), "int4"), Y: T.Tensor((32, 128), "int32")):
        with T.Kernel(1):
            tile, sums = T.alloc_shared((32, 128), "int4"), T.alloc_fragment((32, 128), "int32")
            T.clear(sums)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(X[0, k * 128], tile, eviction_policy="evict_first")
                for i, j in T.Parallel(32, 128):
                    sums[i, j] += tile[i, j]
            T.copy(sums, Y)

    kernel, numbers = tilec.compile(total, out_idx=[1], target=target), torch.randint(-8, 8, (30, 512))
    expected = torch.nn.functional.pad(numbers.view(30, 4, 128).sum(1), (0, 0, 0, 2))
    assert torch.equal(run(kernel, pack(numbers)), expected.int())
    assert "ld.global.b8" not in kernel.asm["ptx"] and "ld.shared.b8" not in kernel.asm["ptx"]
    assert "cache_hint" not in kernel.asm["ptx"], "ptxas turns a hinted cp.async into an illegal instruction"


def test_a_slice_from_an_odd_element_is_addressed_in_nibbles():
    @T.prim_func
    def shift(X: T.Tensor((4, 6), "float4_e2m1fn"), Y: T.Tensor((4, 6), "float4_e2m1fn")):
        with T.Kernel(1):
            T.copy(X[:, 3:6], Y[:, 1:4])

    given, before = torch.randint(16, (2, 4, 6))
    Y = pack(before)
    run(tilec.compile(shift, target="sm_90a"), pack(given), Y)
    before[:, 1:4] = given[:, 3:6]
    assert unpack(Y).tolist() == before.tolist()


def test_neighbouring_threads_update_one_byte_in_place():
    @T.prim_func
    def increment(X: T.Tensor((128,), "int4")):
        with T.Kernel(1):
            X[T.get_thread_binding()] += 1

    numbers = torch.randint(16, (128,))
    X = pack(numbers)
    run(tilec.compile(increment, target="sm_90a"), X)
    assert torch.equal(X, pack(numbers + 1))


def test_bytes_can_be_viewed_as_nibbles():
    @T.prim_func
    def viewed(X: T.Tensor((32, 4), "int8"), Y: T.Tensor((2, 32, 8), "int32")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            tile, own = T.alloc_shared((32, 4), "int8"), T.alloc_local((4,), "int8")
            T.copy(X, tile)
            T.copy(X[thread, :], own)
            T.copy(T.view(tile, (32, 8), "int4"), Y[0, :, :])
            nibbles = T.view(own, (8,), "int4")
            nibbles[3] = -nibbles[2]
            T.copy(nibbles, Y[1, thread, :])

    numbers = torch.randint(-7, 8, (32, 8))
    got = run(tilec.compile(viewed, out_idx=[1], target="sm_80"), pack(numbers))
    assert got[0].tolist() == numbers.tolist()
    numbers[:, 3] = -numbers[:, 2]
    assert got[1].tolist() == numbers.tolist()


def test_float64_is_rounded_once():
    @T.prim_func
    def narrow(A: T.Tensor((4,), "float64"), B: T.Tensor((4,), "float8_e4m3fn")):
        with T.Kernel(1):
            T.copy(A, B)

    # 1.0625 and 1.1875 are ties, and float32 cannot tell these values from them.
    A = torch.tensor([1.0625 + 2**-40, -1.1875 + 2**-40, 1.0625, 1e300], dtype=torch.float64)
    assert run(tilec.compile(narrow, out_idx=-1, target="sm_89"), A).float().tolist() == [1.125, -1.125, 1.0, 448.0]


@pytest.mark.parametrize("fast", [False, True])
def test_the_upper_bfloat16_of_a_word_is_widened_by_a_mask(fast):
    @T.prim_func
    def program(A: T.Tensor((2, 1024), "bfloat16"), B: T.Tensor((1024,), "float32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(1024):
                B[i] = T.float32(A[0, i]) * 3 + T.float32(A[1, i])

    kernel = tilec.compile(program, out_idx=1, target="sm_90a", pass_configs={"tl.enable_fast_math": fast})
    A = random((2, 1024), "bfloat16")
    assert torch.equal(run(kernel, A), A[0].float() * 3 + A[1].float())
    assert kernel.asm["ptx"].count("-65536") == 8 and "cvt.ftz.f32.bf16" not in kernel.asm["ptx"]
