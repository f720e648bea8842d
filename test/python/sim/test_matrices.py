"""Matrix units and tensor copies. Operands are laid out here element by element, from the ISA's tables."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from sim.launching import poisoned, run, tensor_map
from tilec.errors import RaceError

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    **{"s8": np.int8, "u8": np.uint8, "s4": np.int8, "u4": np.uint8, "s32": np.int32},
}
SWIZZLE_FIELDS = {16: 0, 128: 1, 64: 2, 32: 3}
MBARRIER = "mbarrier::complete_tx::bytes"


def bits(kind):
    return 4 if kind in ("s4", "u4") else 8 * np.dtype(DTYPES[kind]).itemsize


def matrix(shape, kind, seed):
    """Small integers, so that every order of summation gives the same sum."""
    low, high = (0, 8) if kind[0] == "u" else (-4, 5)
    return np.random.default_rng(seed).integers(low, high, shape).astype(DTYPES[kind])


def fragment(values, kind, position, threads=32):
    """Each thread's registers, where `position(thread, element)` is the element's place in `values`."""
    held = np.array([[values[position(t, i)] for i in range(values.size // threads)] for t in range(threads)])
    if bits(kind) == 4:
        held = held.view(np.uint8)[:, ::2] & 15 | held.view(np.uint8)[:, 1::2] << 4
    return held.view(np.uint64 if kind == "f64" else np.uint32)


def a_position(kind, m=16):
    packed = max(32 // bits(kind), 1)

    def position(thread, i):
        register, (warp, lane) = i // packed, divmod(thread, 32)
        lower, right = (register % 2, register // 2) if m > 8 else (0, register)
        return 16 * warp + lane // 4 + 8 * lower, packed * (lane % 4) + i % packed + 4 * packed * right

    return position


def b_position(kind):
    packed = max(32 // bits(kind), 1)
    return lambda lane, i: (packed * (lane % 4) + i % packed + 4 * packed * (i // packed), lane // 4)


def d_position(thread, i):
    return 16 * (thread // 32) + thread % 32 // 4 + 8 * (i // 2 % 2), 8 * (i // 4) + 2 * (thread % 4) + i % 2


def run_on_registers(body, operands, result, **options):
    """Loads each operand into registers, which `body` names as {name}, and stores the registers of `d` afterwards."""
    lines, stores, lists = [], [], {}
    for name, held in operands.items():
        size, count = held.itemsize, held.shape[1]
        lines.append(f".reg .b{8 * size} %{name}_<{count}>; mad.wide.u32 %rd1, %t, {size * count}, %{name};")
        lines += [f"ld.global.b{8 * size} %{name}_{i}, [%rd1+{size * i}];" for i in range(count)]
        lists[name] = "{" + ", ".join(f"%{name}_{i}" for i in range(count)) + "}"
    size, count = result.itemsize, result.shape[1]
    stores.append(f"mad.wide.u32 %rd1, %t, {size * count}, %out;")
    stores += [f"st.global.b{8 * size} [%rd1+{size * i}], %d_{i};" for i in range(count)]
    out = poisoned(result.shape, result.dtype)
    arguments = {**operands, "out": out, **options.pop("arguments", {})}
    run("\n".join([*lines, body.format(**lists), *stores]), arguments, threads=len(result), **options)
    np.testing.assert_array_equal(out, result)


def product(a, b, c, sign=1):
    return (sign * a.astype(np.float64) @ b.astype(np.float64) + c.astype(np.float64) + 0.0).astype(c.dtype)


@pytest.mark.parametrize(
    ("m", "k", "types"),
    [
        *[(16, k, types) for k in (8, 16) for types in ("f32.f16.f16", "f16.f16.f16", "f32.bf16.bf16")],
        *[(16, k, "f32.tf32.tf32") for k in (4, 8)],
        *[(m, k, "f64.f64.f64") for m, k in ((8, 4), (16, 4), (16, 8), (16, 16))],
        *[(m, k, "s32.s8.u8") for m, k in ((8, 16), (16, 16), (16, 32))],
        *[(m, k, "s32.u4.s4") for m, k in ((8, 32), (16, 32), (16, 64))],
        (16, 32, "f32.e4m3.e5m2"),
    ],
)
def test_mma(m, k, types):
    d_type, a_type, b_type = types.split(".")
    a, b, c = matrix((m, k), a_type, 0), matrix((k, 8), b_type, 1), matrix((m, 8), d_type, 2)
    expected = fragment(product(a, b, c), d_type, d_position)
    operands = {"a": fragment(a, a_type, a_position(a_type, m)), "b": fragment(b, b_type, b_position(b_type))}
    operands["d"] = fragment(c, d_type, d_position)
    if a_type == "tf32":
        operands["a"] |= 0x1FFF
    run_on_registers(
        f"mma.sync.aligned.m{m}n8k{k}.row.col.{types}.{d_type} {{d}}, {{a}}, {{b}}, {{d}};", operands, expected
    )


@pytest.mark.parametrize(("a_layout", "b_layout"), list(itertools.product(("row", "col"), repeat=2)))
@pytest.mark.parametrize("d_type", ["f16", "f32"])
def test_volta_mma(a_layout, b_layout, d_type):
    a, b, c = matrix((4, 8, 4), "f16", 0), matrix((4, 4, 8), "f16", 1), matrix((4, 8, 8), d_type, 2)

    def along_k(lane, j):
        return lane // 4 % 4, lane % 4 + lane // 16 * 4, j

    def across_k(lane, j):
        return lane // 4 % 4, j + lane // 16 * 4, lane % 4

    def wide(lane, i):
        return lane // 4 % 4, (lane & 1) + (i & 2) + lane // 16 * 4, (i & 4) + (lane & 2) + (i & 1)

    accumulator = along_k if d_type == "f16" else wide
    operands = {
        "a": fragment(a, "f16", along_k if a_layout == "row" else across_k),
        "b": fragment(b.transpose(0, 2, 1), "f16", along_k if b_layout == "col" else across_k),
        "d": fragment(c, d_type, accumulator),
    }
    body = f"mma.sync.aligned.m8n8k4.{a_layout}.{b_layout}.{d_type}.f16.f16.{d_type} {{d}}, {{a}}, {{b}}, {{d}};"
    run_on_registers(body, operands, fragment(product(a, b, c), d_type, accumulator))


@pytest.mark.parametrize(("k", "kind", "selector"), [(32, "f16", 1), (16, "f16", 2), (64, "s8", 0), (32, "s8", 1)])
def test_sparse_mma(k, kind, selector):
    d_type, rng = "f32" if kind == "f16" else "s32", np.random.default_rng(3)
    kept, b, c = matrix((16, k // 2), kind, 0), matrix((k, 8), kind, 1), matrix((16, 8), d_type, 2)
    dense, metadata = np.zeros((16, k)), np.zeros((32, 1), np.uint32)
    for row, chunk in itertools.product(range(16), range(k // 4)):
        first, second = sorted(rng.choice(4, 2, replace=False).tolist())
        dense[row, [4 * chunk + first, 4 * chunk + second]] = kept[row, 2 * chunk : 2 * chunk + 2]
        if kind == "f16":
            lane, nibble = selector * k // 16 + chunk // 4, row // 8 * 4 + chunk % 4
        else:
            lane, nibble = 2 * selector + chunk // 8 * 2 + row // 8, chunk % 8
        metadata[row % 8 * 4 + lane] |= (second << 2 | first) << 4 * nibble
    operands = {"a": fragment(kept, kind, a_position(kind)), "b": fragment(b, kind, b_position(kind))}
    operands |= {"d": fragment(c, d_type, d_position), "e": metadata}
    name = f"mma.sp::ordered_metadata.sync.aligned.m16n8k{k}.row.col.{d_type}.{kind}.{kind}.{d_type}"
    expected = fragment(product(dense, b, c), d_type, d_position)
    run_on_registers(f"{name} {{d}}, {{a}}, {{b}}, {{d}}, %e_0, {selector};", operands, expected)


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize(("store", "load"), [("", ".trans"), (".trans", "")])
def test_stmatrix_then_ldmatrix_transposes(count, store, load):
    tiles = np.random.default_rng(0).standard_normal((count, 8, 8)).astype(np.float16)

    def position(lane, i):
        return i // 2, lane // 4, lane % 4 * 2 + i % 2

    body = f"""xor.b32 %r1, %t, 21; mad.lo.u32 %r1, %r1, 16, %smem;
        stmatrix.sync.aligned.m8n8.x{count}{store}.shared.b16 [%r1], {{d}}; bar.warp.sync -1;
        ldmatrix.sync.aligned.m8n8.x{count}{load}.shared.b16 {{d}}, [%r1];"""
    expected = fragment(tiles.transpose(0, 2, 1), "f16", position)
    run_on_registers(body, {"d": fragment(tiles, "f16", position)}, expected, shared=512)


def lay_out(image, start, values, width, k_major):
    """Puts `values`, by x and k, into slabs of `width` bytes, and returns the descriptor without its start."""
    rows = np.ascontiguousarray(values if k_major else values.T).view(np.uint8)
    slab = len(rows) * width
    for row, byte in np.ndindex(rows.shape):
        address = start + byte // width * slab + row * width + byte % width
        image[address ^ (address >> 3 & width - 16)] = rows[row, byte]
    leading, stride = (128, slab) if width == 16 and not k_major else (slab, 8 * width)
    return SWIZZLE_FIELDS[width] << 62 | stride >> 4 << 32 | leading >> 4 << 16


WGMMA = """
    mov.b32 %r1, 0;
    FILL: mad.lo.u32 %r2, %t, 4, %r1; cvt.u64.u32 %rd2, %r2; add.u64 %rd2, %rd2, %image; ld.global.b32 %r3, [%rd2];
    add.u32 %r2, %r2, %smem; st.shared.b32 [%r2], %r3; add.u32 %r1, %r1, 512;
    setp.lt.u32 %p1, %r1, 24576; @%p1 bra FILL;
    fence.proxy.async; bar.sync 0;
    bfe.u32 %r4, %smem, 4, 14; cvt.u64.u32 %rd3, %r4; add.u64 %rd4, %rd3, A_FIELDS; add.u64 %rd5, %rd3, B_FIELDS;
    setp.eq.u32 %p2, %t, %t;
    wgmma.fence.sync.aligned; BEFORE PRODUCT; wgmma.commit_group.sync.aligned;
    DURING wgmma.wait_group.sync.aligned 0;"""


def run_wgmma(types, width, a_source, b_k_major, n=96, before="", during=""):
    d_type, a_type, b_type = types.split(".")
    k, image = 256 // bits(a_type), poisoned(24576, np.uint8)
    a, b, c = matrix((64, k), a_type, 0), matrix((k, n), b_type, 1), matrix((64, n), d_type, 2)
    a_fields, b_fields = lay_out(image, 0, a, width, a_source != "m"), lay_out(image, 8192, b.T, width, b_k_major)
    sign, immediates = (1, "") if d_type == "s32" else (-1, ", 1, -1")
    if bits(a_type) == 16:
        immediates += {"k": ", 0", "m": ", 1", "registers": ""}[a_source] + f", {int(not b_k_major)}"
    first = "{a}" if a_source == "registers" else "%rd4"
    body = WGMMA.replace("A_FIELDS", hex(a_fields)).replace("B_FIELDS", hex(b_fields + (8192 >> 4)))
    body = body.replace(
        "PRODUCT", f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{types} {{d}}, {first}, %rd5, %p2{immediates}"
    )
    operands = {"a": fragment(a, a_type, a_position(a_type), 128), "d": fragment(c, d_type, d_position, 128)}
    expected = fragment(product(a, b, c, sign), d_type, d_position, 128)
    body = body.replace("BEFORE", before).replace("DURING", during)
    run_on_registers(body, operands, expected, shared=24576, arguments={"image": image})


@pytest.mark.parametrize("width", SWIZZLE_FIELDS)
@pytest.mark.parametrize(("a_source", "b_k_major"), [("k", False), ("m", True), ("registers", False)])
def test_wgmma_layouts(width, a_source, b_k_major):
    run_wgmma("f32.f16.f16", width, a_source, b_k_major)


@pytest.mark.parametrize("types", ["f16.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32", "f32.e5m2.e4m3", "s32.u8.s8"])
@pytest.mark.parametrize("a_source", ["k", "registers"])
def test_wgmma_types(types, a_source):
    run_wgmma(types, 32, a_source, True, n=24)


def test_moves_of_an_accumulator_in_flight_are_no_access():
    run_wgmma("f32.f16.f16", 32, "registers", True, 8, during="mov.b32 %r9, %d_1; mov.b32 %d_1, %r9;")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"during": "add.f32 %r9, %d_1, %d_1;"}, "register %d_1: an asynchronous wgmma owns it"),
        ({"during": "mov.b32 %r9, %d_1; add.f32 %r8, %r9, %r9;"}, "register %r9: an asynchronous wgmma owns it"),
        ({"during": "add.u32 %a_2, %t, 1;"}, "register %a_2: an asynchronous wgmma owns it"),
        ({"before": "add.f32 %d_3, %d_3, %d_3;"}, "register %d_3: a wgmma.fence is missing"),
        (
            {"during": "bar.sync 0; st.shared.b32 [%smem+8192], 0;"},
            r"'smem' \(byte 8192\).*asynchronous operation owns",
        ),
    ],
)
def test_wgmma_owns_its_operands(options, message):
    with pytest.raises(RaceError, match=message):
        run_wgmma("f32.f16.f16", 32, "registers", True, 8, **options)


WAIT = "WAIT: mbarrier.try_wait.parity.shared.b64 %p2, [%smem+4096], 0; @!%p2 bra WAIT;"


def dump_shared(size):
    return f"""mad.wide.u32 %rd1, %block, {size}, %out;
        cp.async.bulk.global.shared::cta.bulk_group [%rd1], [%smem], {size};
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""


@pytest.mark.parametrize(("swizzle", "width"), [(0, 48), (1, 32), (2, 64), (3, 128)])
@pytest.mark.parametrize("fill", [0, 1])
def test_tensor_load(swizzle, width, fill):
    storage = np.random.default_rng(0).standard_normal((3, 12, 24)).astype(np.float16)
    source, out = storage[:, :, :21], poisoned(16 * width, np.uint8)
    body = f"""mbarrier.init.shared.b64 [%smem+4096], 1; fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], {out.size};
        cp.async.bulk.tensor.3d.shared::cluster.global.{MBARRIER} [%smem], [%tiles, {{8, -3, 1}}], [%smem+4096];
        {WAIT} {dump_shared(out.size)}"""
    tiles = tensor_map(source, (2, 8, width // 2), swizzle=swizzle, oob_fill=fill)
    run(body, {"tiles": tiles, "out": out}, threads=1, shared=4104, memory={"source": storage})
    padded = np.pad(source, ((0, 0), (3, 0), (0, 64)), constant_values=np.nan if fill else 0)
    places = np.arange(out.size)
    dense = out[places ^ (places >> 3 & width - 16) if swizzle else places].view(np.float16)
    np.testing.assert_array_equal(dense.reshape(2, 8, -1), padded[1:3, :8, 8 : 8 + width // 2])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_tensor_reduce_skips_what_is_outside(dtype):
    rng = np.random.default_rng(0)
    total, tile = rng.integers(-99, 99, (10, 24)).astype(dtype), rng.integers(-99, 99, (8, 16)).astype(dtype)
    expected = total.copy()
    expected[4:, 16:] += 3 * tile[:6, :8]
    body = f"""mbarrier.init.shared.b64 [%smem+4096], 1; fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], {tile.nbytes};
        cp.async.bulk.shared::cluster.global.{MBARRIER} [%smem], [%tile], {tile.nbytes}, [%smem+4096]; {WAIT}
        cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%tiles, {{16, 4}}], [%smem];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"""
    arguments = {"tiles": tensor_map(total, tile.shape), "tile": tile}
    run(body, arguments, grid=3, threads=1, shared=4104, memory={"total": total})
    np.testing.assert_array_equal(total, expected)


def test_multicast_gives_each_block_both_halves():
    source, out = np.random.default_rng(0).standard_normal((8, 32)).astype(np.float32), poisoned((2, 8, 32), np.float32)
    body = f"""mbarrier.init.shared.b64 [%smem+4096], 1; fence.mbarrier_init.release.cluster;
        barrier.cluster.arrive.relaxed; barrier.cluster.wait;
        mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], 1024;
        mad.lo.u32 %r1, %block, 512, %smem; mul.lo.u32 %r2, %block, 4; mov.b16 %h1, 3;
        cp.async.bulk.tensor.2d.shared::cluster.global.{MBARRIER}.multicast::cluster
            [%r1], [%tiles, {{0, %r2}}], [%smem+4096], %h1;
        {WAIT} {dump_shared(1024)} barrier.cluster.arrive; barrier.cluster.wait;"""
    arguments = {"tiles": tensor_map(source, (4, 32)), "out": out}
    run(body, arguments, grid=2, cluster=2, threads=1, shared=4104, memory={"source": source})
    np.testing.assert_array_equal(out, [source, source])
