"""A warp's matrix products, and the loads and stores of their fragments. Products are summed in float64."""

from __future__ import annotations

import re

import numpy as np

from tilec.sim.machine.access import Access, Kind
from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.clocks import Channel
from tilec.sim.machine.formats import fma_double
from tilec.sim.machine.lanes import Array
from tilec.sim.machine.memory import Memory
from tilec.sim.ptx import fragments
from tilec.sim.ptx.addressing import resolve, take_space
from tilec.sim.ptx.decoding import Instruction, Reader, decodes
from tilec.sim.ptx.fragments import ELEMENT_BITS, LANES, matrix_source, matrix_target
from tilec.sim.ptx.instructions.warp import aligned
from tilec.sim.ptx.narrow_floats import SCALES, nibbles_of
from tilec.sim.ptx.state import WARP_SIZE

# For inputs that may be mixed: the accumulator types, and the dense shapes as (m, k).
_FORMS = {
    ("f16",): (("f16", "f32"), ((8, 4), (16, 8), (16, 16))),
    ("bf16",): (("f32",), ((16, 8), (16, 16))),
    ("tf32",): (("f32",), ((16, 4), (16, 8))),
    ("f64",): (("f64",), ((8, 4), (16, 4), (16, 8), (16, 16))),
    ("e4m3", "e5m2"): (("f16", "f32"), ((16, 16), (16, 32))),
    ("s8", "u8"): (("s32",), ((8, 16), (16, 16), (16, 32))),
    ("s4", "u4"): (("s32",), ((8, 32), (16, 32), (16, 64))),
}
# The K of each.
_NARROW_KINDS = {"kind::f8f6f4": 32, "kind::mxf8f6f4": 32, "kind::mxf4": 64, "kind::mxf4nvf4": 64}
_ROW_BYTES = 16
# Which 16-bit element of an 8x8 matrix each lane holds once it is transposed. Transposing twice restores it.
_TRANSPOSED = np.arange(64).reshape(8, 8).T.ravel()


def take_shape(instruction: Instruction) -> tuple[int, int, int]:
    for modifier in instruction.modifiers:
        if match := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", modifier):
            instruction.require(modifier)
            return int(match[1]), int(match[2]), int(match[3])
    raise ValueError("expected a shape")


def require_form(a: str, b: str, accumulators: set[str]) -> tuple[tuple[int, int], ...]:
    for inputs, (allowed, shapes) in _FORMS.items():
        if a in inputs and b in inputs and accumulators <= set(allowed):
            return shapes
    raise ValueError("these types do not go together")


def _quad_pair_product(instruction: Instruction, a_layout: str, b_layout: str, d: str, c: str) -> Step:
    """Volta's form, in which each warp works out four 8x8x4 products."""
    product, own_row = LANES >> 2 & 3, (LANES & 3) + 4 * (LANES >> 4)
    quarter, eighth = np.arange(4), np.arange(8)
    spread_row = quarter + 4 * (LANES >> 4)
    a_places = 32 * product + (4 * own_row + quarter if a_layout == "row" else 4 * spread_row + (LANES & 3))
    b_places = 32 * product + (8 * quarter + own_row if b_layout == "col" else 8 * (LANES & 3) + spread_row)
    wide_rows = (LANES & 1) + (eighth & 2) + 4 * (LANES >> 4)
    places = {
        "f16": 64 * product + 8 * own_row + eighth,
        "f32": 64 * product + 8 * wide_rows + (eighth & 5) + (LANES & 2),
    }
    read_a, read_b = (
        matrix_source(instruction, 1, "f16", a_places, 4),
        matrix_source(instruction, 2, "f16", b_places, 8),
    )
    read_c, write = matrix_source(instruction, 3, c, places[c], 8), matrix_target(instruction, d, places[d], False)
    return lambda group: write(
        group, read_a(group).reshape(-1, 8, 4) @ read_b(group).reshape(-1, 4, 8) + read_c(group).reshape(-1, 8, 8)
    )


def _scales(instruction: Instruction, position: int, rows: int, count: int, values: Array) -> Reader:
    """Reads an array by warp, row of A or column of B, and block of K. The selectors follow `position`."""
    read_words, row = instruction.source(position, "b32", full=True), np.arange(rows)
    read_selectors = instruction.vector_source(position + 1, "u16", 2)

    def read(group: Group) -> Array:
        selectors = read_selectors(group)
        byte, thread = selectors[0].tolist()
        if (selectors != selectors[0]).any() or byte not in range(0, 4, count) or thread >= 32 // rows:
            raise group.error(instruction.site, f"the scales cannot be selected by byte {byte} and thread {thread}")
        words = read_words(group).reshape(-1, WARP_SIZE)[:, 4 * (row % 8) + thread * rows // 8 + row // 8]
        return values[words[..., None] >> 8 * (byte + np.arange(count)) & 255]

    return read


def _narrow_product(instruction: Instruction, kind: str, types: tuple[str, str], d: str) -> Step:
    """The forms that take 4-bit floats, with or without scales."""
    k, scaled = _NARROW_KINDS[kind], "mx" in kind
    instruction.expect_operands(8 if scaled else 4)
    if not set(types) <= ({"e2m1"} if k == 64 else {"e2m1", "e4m3", "e5m2"}) or d not in ("f32", "f16")[: 2 - scaled]:
        raise ValueError("these types do not go together")
    a, b = ("e2m1 in a byte" if (name, k) == ("e2m1", 32) else name for name in types)
    accumulator = fragments.place_accumulator(16, 8)
    read_a = matrix_source(instruction, 1, a, fragments.place_a(16, k, a), k)
    read_b = matrix_source(instruction, 2, b, fragments.place_b(k, b), 8)
    read_c, write = matrix_source(instruction, 3, d, accumulator, 8), matrix_target(instruction, d, accumulator, False)
    if not scaled:
        return lambda group: write(group, read_a(group) @ read_b(group) + read_c(group))
    instruction.require("block_scale")
    count = int(instruction.option([f"scale_vec::{n}X" for n in (1, 2, 4)], f"{k // 32}X")[-2])
    scale_type = instruction.choice(SCALES)
    if (k // count, scale_type) != (32, "ue8m0") and (kind, count, scale_type) != ("kind::mxf4nvf4", 4, "ue4m3"):
        raise ValueError("this kind has no such scales")
    a_scales, b_scales = (_scales(instruction, *place, count, SCALES[scale_type]) for place in ((4, 16), (6, 8)))

    def run(group: Group) -> None:
        left = read_a(group) * a_scales(group).repeat(k // count, axis=2)
        right = read_b(group) * b_scales(group).repeat(k // count, axis=2).transpose(0, 2, 1)
        write(group, left @ right + read_c(group))

    return run


@decodes("mma", "mma.sp", "mma.sp::ordered_metadata")
def multiply(instruction: Instruction) -> Step:
    (m, n, k), sparse = take_shape(instruction), instruction.name != "mma"
    layouts = instruction.choice(("row", "col")), instruction.choice(("row", "col"))
    d, a, b, c = (instruction.choice(ELEMENT_BITS) for _ in range(4))
    if kind := instruction.option(_NARROW_KINDS):
        if (m, n, k, *layouts) != (16, 8, _NARROW_KINDS[kind], "row", "col") or sparse or c != d:
            raise ValueError("there is no such form of this kind, or it is not modelled")
        return aligned(instruction, _narrow_product(instruction, kind, (a, b), d))
    held_k = k // 2 if sparse else k
    instruction.expect_operands(6 if sparse else 4)
    if n != 8 or (m, held_k) not in require_form(a, b, {c, d}) or (sparse and (m == 8 or a == "f64")):
        raise ValueError("there is no such shape for these types")
    if (m, a) == (8, "f16"):
        return aligned(instruction, _quad_pair_product(instruction, *layouts, d, c))
    if layouts != ("row", "col"):
        raise ValueError("expected .row.col")
    accumulator = fragments.place_accumulator(m, n)
    read_a = matrix_source(instruction, 1, a, fragments.place_a(m, held_k, a), held_k)
    read_b = matrix_source(instruction, 2, b, fragments.place_b(k, b), n)
    read_c = matrix_source(instruction, 3, c, accumulator, n)
    write = matrix_target(instruction, d, accumulator, d == "s32" and instruction.flag("satfinite"))
    expand = fragments.expander(instruction, 4, a, k) if sparse else None
    mode = instruction.option(("rn", "rz", "rm", "rp"), "rn") if d == "f64" else "rn"

    def run(group: Group) -> None:
        left, right, total = read_a(group), read_b(group), read_c(group)
        if d != "f64":
            write(group, (expand(group, left) if expand else left) @ right + total)
            return
        for inner in range(k):
            total = fma_double(left[:, :, inner, None], right[:, None, inner], total, mode)
        write(group, total)

    return aligned(instruction, run)


def _transpose(halves: Array) -> Array:
    return halves.reshape(-1, 64).take(_TRANSPOSED, axis=1)


@decodes("ldmatrix", "stmatrix")
def move_fragments(instruction: Instruction) -> Step:
    loads = instruction.name == "ldmatrix"
    # This form gives each 4-bit element of a row's first 8 bytes a byte.
    unpacks = loads and instruction.flag("b4x16_p64")
    instruction.require(*(("m8n16", "b8x16") if unpacks else ("m8n8", "b16")))
    transposes = not unpacks and instruction.flag("trans")
    count, space, site = int(instruction.choice(("x1", "x2", "x4"))[1]), take_space(instruction), instruction.site
    read_address = instruction.address(int(loads))

    def rows(group: Group, kind: int, channel: int) -> tuple[Group, Memory, Access]:
        givers = group if count == 4 else group.where(group.threads % WARP_SIZE < 8 * count)
        address_space, addresses = resolve(givers, space, read_address(givers))
        access = Access(givers, site, kind, addresses, _ROW_BYTES >> unpacks, channel)
        if unpacks and (addresses % _ROW_BYTES).any():
            raise address_space.misaligned(access, int((addresses % _ROW_BYTES).argmax()), _ROW_BYTES)
        return givers, address_space.locate_whole(access), access

    if loads:
        write = instruction.vector_target(0, "b32", count)

        def load(group: Group) -> None:
            # No lane has its result before every row is read, so any of them can vouch for the whole warp.
            givers, memory, access = rows(group, Kind.READ, Channel.WARP)
            data = nibbles_of(memory.load(givers, access)) if unpacks else memory.load(givers, access)
            words = (_transpose(data.view(np.uint16)) if transposes else data).view(np.uint32)
            write(group, words.reshape(-1, count, WARP_SIZE).transpose(0, 2, 1).reshape(-1, count))

        return aligned(instruction, load)

    read = instruction.vector_source(1, "b32", count)

    def store(group: Group) -> None:
        givers, memory, access = rows(group, Kind.WRITE, Channel.PROGRAM)
        words = np.ascontiguousarray(read(group).reshape(-1, WARP_SIZE, count).transpose(0, 2, 1))
        memory.store(givers, access, _transpose(words.view(np.uint16)) if transposes else words)

    return aligned(instruction, store)


@decodes("movmatrix")
def transpose_fragment(instruction: Instruction) -> Step:
    instruction.require("m8n8", "trans", "b16")
    read, write = instruction.source(1, "b32", full=True), instruction.target(0, "b32")
    return aligned(
        instruction, lambda group: write(group, _transpose(read(group).view(np.uint16)).view(np.uint32).ravel())
    )
