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
from tilec.sim.ptx.decoding import Instruction, decodes
from tilec.sim.ptx.fragments import ELEMENT_BITS, LANES, matrix_source, matrix_target
from tilec.sim.ptx.instructions.warp import aligned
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


@decodes("mma", "mma.sp", "mma.sp::ordered_metadata")
def multiply(instruction: Instruction) -> Step:
    (m, n, k), sparse = take_shape(instruction), instruction.name != "mma"
    layouts = instruction.choice(("row", "col")), instruction.choice(("row", "col"))
    d, a, b, c = (instruction.choice(ELEMENT_BITS) for _ in range(4))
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
    instruction.require("m8n8", "b16")
    loads, transposes = instruction.name == "ldmatrix", instruction.flag("trans")
    count, space, site = int(instruction.choice(("x1", "x2", "x4"))[1]), take_space(instruction), instruction.site
    read_address = instruction.address(int(loads))

    def rows(group: Group, kind: int, channel: int) -> tuple[Group, Memory, Access]:
        givers = group if count == 4 else group.where(group.threads % WARP_SIZE < 8 * count)
        address_space, addresses = resolve(givers, space, read_address(givers))
        access = Access(givers, site, kind, addresses, _ROW_BYTES, channel)
        return givers, address_space.locate_whole(access), access

    if loads:
        write = instruction.vector_target(0, "b32", count)

        def load(group: Group) -> None:
            # No lane has its result before every row is read, so any of them can vouch for the whole warp.
            givers, memory, access = rows(group, Kind.READ, Channel.WARP)
            data = memory.load(givers, access)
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
