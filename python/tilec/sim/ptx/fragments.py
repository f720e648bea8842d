"""Where the elements of a matrix lie in a warp's registers, and how their bits are read.

A placement is an array by lane and element, in register order, of each element's row-major position in the matrix.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec.sim.machine.block import Group
from tilec.sim.machine.formats import FORMATS
from tilec.sim.machine.lanes import Array
from tilec.sim.ptx.decoding import Instruction, Reader, Writer
from tilec.sim.ptx.narrow_floats import E2M1_IN_BYTE, E2M1_VALUES, nibbles_of
from tilec.sim.ptx.state import WARP_SIZE

ELEMENT_BITS = {
    **{"s4": 4, "u4": 4, "s8": 8, "u8": 8, "e2m1": 4, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16},
    **{"tf32": 32, "f32": 32, "s32": 32, "f64": 64, "e2m1 in a byte": 8},
}
LANES = np.arange(WARP_SIZE)[:, None]
_ROW, _COLUMN = LANES >> 2, LANES & 3


def register_type(kind: str) -> str:
    return "b64" if kind == "f64" else "b32"


def per_register(kind: str) -> int:
    return max(32 // ELEMENT_BITS[kind], 1)


def place_a(m: int, k: int, kind: str) -> Array:
    packed = per_register(kind)
    register, element = np.divmod(np.arange(m * k // WARP_SIZE), packed)
    column_half, row_half = np.divmod(register, m // 8)
    return (_ROW + 8 * row_half) * k + packed * (_COLUMN + 4 * column_half) + element


def place_b(k: int, kind: str) -> Array:
    packed = per_register(kind)
    register, element = np.divmod(np.arange(k // 4), packed)
    return (packed * (_COLUMN + 4 * register) + element) * 8 + _ROW


def place_accumulator(m: int, n: int) -> Array:
    element = np.arange(m * n // WARP_SIZE)
    return (_ROW + 8 * (element >> 1 & 1)) * n + 8 * (element >> 2) + 2 * _COLUMN + (element & 1)


def decode(packed: Array, kind: str) -> Array:
    """Unpacks the last axis into float64, which holds every integer sum here exactly too."""
    if kind in ("s4", "u4"):
        nibbles = nibbles_of(packed).astype(np.int8)
        return ((nibbles ^ 8) - 8 if kind == "s4" else nibbles).astype(np.float64)
    if kind.startswith("e2m1"):
        return E2M1_VALUES[nibbles_of(packed)] if kind == "e2m1" else E2M1_IN_BYTE[packed.view(np.uint8)]
    if kind not in FORMATS:
        return packed.view({"s8": "i1", "u8": "u1", "s32": "i4"}[kind]).astype(np.float64)
    bits = packed.view(FORMATS[kind].bits)
    return FORMATS[kind].decode(bits & np.uint32(0xFFFFE000) if kind == "tf32" else bits)


def encode(values: Array, kind: str, saturates: bool) -> Array:
    if kind != "s32":
        return FORMATS[kind].encode(values).view(np.uint64 if kind == "f64" else np.uint32)
    return (np.clip(values, -(2**31), 2**31 - 1) if saturates else values).astype(np.int64).astype(np.uint32)


def matrix_source(instruction: Instruction, position: int, kind: str, placement: Array, columns: int) -> Reader:
    """Reads an array by warp, row and column."""
    read = instruction.vector_source(position, register_type(kind), placement.shape[1] // per_register(kind))
    order = np.argsort(placement.ravel()).reshape(-1, columns)
    return lambda group: decode(read(group), kind).reshape(-1, order.size).take(order, axis=1)


def matrix_target(instruction: Instruction, kind: str, placement: Array, saturates: bool) -> Writer:
    count = placement.shape[1] // per_register(kind)
    write = instruction.vector_target(0, register_type(kind), count)

    def write_matrices(group: Group, matrices: Array) -> None:
        elements = matrices.reshape(-1, placement.size).take(placement.ravel(), axis=1)
        write(group, encode(elements, kind, saturates).reshape(-1, count))

    return write_matrices


def expander(instruction: Instruction, position: int, kind: str, k: int) -> Callable[[Group, Array], Array]:
    """Spreads a compressed 16 x k/2 matrix out by the metadata at `position`, which a selector follows."""
    read_metadata, selector = instruction.source(position, "b32", full=True), instruction.constant(position + 1)
    # Positions count 16-bit units for tf32, and pairs for 4-bit types. Each nibble picks two of four.
    unit_bits = min(max(ELEMENT_BITS[kind], 8), 16)
    chunks = k * ELEMENT_BITS[kind] // unit_bits // 4
    if not 0 <= selector < 16 // chunks:
        raise ValueError(f"the sparsity selector must be below {16 // chunks}")
    row, chunk = np.arange(16)[:, None], np.arange(chunks)
    if unit_bits == 16:
        lanes, nibbles = chunk >> 2, 4 * (row >> 3) + (chunk & 3)
    else:
        lanes, nibbles = 2 * (chunk >> 3) + (row >> 3), chunk & 7
    lanes = 4 * (row & 7) + lanes + selector * chunks // 4
    allowed: tuple[int, ...] = (0x4, 0xE) if kind == "tf32" else (0x4, 0x8, 0x9, 0xC, 0xD, 0xE)
    if kind != "tf32" and "sp::ordered_metadata" not in instruction.name:
        allowed += (0x1, 0x2, 0x3, 0x6, 0x7, 0xB)

    def expand(group: Group, kept: Array) -> Array:
        codes = read_metadata(group).reshape(-1, WARP_SIZE)[:, lanes] >> 4 * nibbles & 15
        invalid = codes[~np.isin(codes, allowed)]
        if len(invalid):
            raise group.error(instruction.site, f"the sparsity metadata holds the invalid nibble {invalid[0]:#x}")
        places = (codes >> 3)[..., None] if kind == "tf32" else np.stack([codes & 3, codes >> 2], axis=-1)
        kept = kept.reshape(*places.shape, -1)
        dense = np.zeros((*codes.shape, 2 * places.shape[-1], kept.shape[-1]))
        np.put_along_axis(dense, places[..., None], kept, axis=-2)
        return dense.reshape(-1, 16, k)

    return expand
