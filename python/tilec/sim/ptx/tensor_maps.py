"""Tensor maps: the driver's rules for them, and the addresses that a box covers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilec.errors import MemoryAccessError, SimulationError
from tilec.sim.launch import TensorMap
from tilec.sim.machine.lanes import Array
from tilec.sim.ptx.parser import TYPE_SIZES

SIZE = 128
ALIGNMENT = 64
# By the driver's number. Type 10 is float32 with subnormals flushed in reductions.
ELEMENT_TYPES = (
    "u8",
    "u16",
    "u32",
    "s32",
    "u64",
    "s64",
    "f16",
    "f32",
    "f64",
    "bf16",
    "f32",
    "tf32",
    "tf32",
    "b4",
    "b4",
)
FLUSHING_TYPE = 10
# Its 4-bit elements fill the first half of each 16 bytes of shared memory.
PADDED_TYPE = 14
SWIZZLE_WIDTHS = (16, 32, 64, 128)
_FIRST_FLOAT_TYPE, _FIRST_PACKED_TYPE, _LAST_TYPE, _LAST_SWIZZLE = 6, 13, 15, 6
_TAG = b"tensor map ".ljust(SIZE - 8, b".")


def encode(position: int) -> bytes:
    """The bytes of a map are opaque, so here they only say which parameter it is."""
    return _TAG + position.to_bytes(8, "little")


def decode(data: bytes) -> int | None:
    return int.from_bytes(data[-8:], "little") if data.startswith(_TAG) else None


def swizzle(addresses: Array, width: int) -> Array:
    """Permutes the 16-byte pieces of absolute shared addresses. A width of 16 leaves them as they are."""
    return addresses ^ (addresses >> 3 & width - 16)


def _bits(tensor_map: TensorMap) -> int:
    return 4 if tensor_map.data_type >= _FIRST_PACKED_TYPE else 8 * TYPE_SIZES[ELEMENT_TYPES[tensor_map.data_type]]


def _rejection(tensor_map: TensorMap) -> str | None:
    rank = len(tensor_map.global_dim)
    if not 1 <= rank <= 5:
        return f"its rank is {rank}, not 1 to 5"
    if (len(tensor_map.global_strides) + 1, len(tensor_map.box_dim), len(tensor_map.element_strides)) != (rank,) * 3:
        return f"its strides and box do not have rank {rank}"
    if tensor_map.address % 16 or not tensor_map.address:
        return f"its address {tensor_map.address:#x} is not a positive multiple of 16"
    if not all(1 <= extent <= 2**32 for extent in tensor_map.global_dim):
        return f"its extents {tensor_map.global_dim} are not all from 1 to 2^32"
    if not all(0 <= stride < 2**40 and stride % 16 == 0 for stride in tensor_map.global_strides):
        return f"its strides {tensor_map.global_strides} are not all multiples of 16 below 2^40"
    if not all(1 <= extent <= 256 for extent in tensor_map.box_dim):
        return f"its box {tensor_map.box_dim} has an extent outside 1 to 256"
    if not all(1 <= stride <= 8 for stride in tensor_map.element_strides):
        return f"its element strides {tensor_map.element_strides} are not all from 1 to 8"
    for field, last in (
        ("data_type", _LAST_TYPE),
        ("interleave", 2),
        ("swizzle", _LAST_SWIZZLE),
        ("l2_promotion", 3),
        ("oob_fill", 1),
    ):
        if not 0 <= getattr(tensor_map, field) <= last:
            return f"its {field} is {getattr(tensor_map, field)}, not 0 to {last}"
    if tensor_map.oob_fill and not _FIRST_FLOAT_TYPE <= tensor_map.data_type < _FIRST_PACKED_TYPE:
        return "only floats can be filled with NaN"
    if tensor_map.data_type == _FIRST_PACKED_TYPE and tensor_map.global_dim[0] % 2:
        return "its rows have an odd number of 4-bit elements"
    if tensor_map.data_type == PADDED_TYPE:
        if tensor_map.box_dim[0] != 128 or tensor_map.global_dim[0] % 128 or tensor_map.swizzle not in (0, 3, 4):
            return "padded 4-bit elements need a box of 128, rows that are a multiple of it, and a 128-byte swizzle"
        if any(number % 32 for number in (tensor_map.address, *tensor_map.global_strides)):
            return "padded 4-bit elements need an address and strides that are multiples of 32"
    return None


def validate(tensor_map: TensorMap, name: str) -> None:
    reason = _rejection(tensor_map)
    if reason is None:
        if tensor_map.interleave or tensor_map.data_type in (11, 12, 15) or tensor_map.swizzle > 3:
            raise SimulationError(f"the interleave, element type or swizzle of the tensor map {name} is not modelled")
        row = tensor_map.box_dim[0] * _bits(tensor_map) // (4 if tensor_map.data_type == PADDED_TYPE else 8)
        width = SWIZZLE_WIDTHS[tensor_map.swizzle]
        if row % 16:
            reason = f"a row of its box has {row} bytes, which is not a multiple of 16"
        elif tensor_map.swizzle and row > width:
            reason = f"a row of its box has {row} bytes, more than its swizzle of {width}"
        elif tensor_map.swizzle and row < width:
            raise SimulationError(
                f"the box of the tensor map {name} is narrower than its swizzle, which is not modelled"
            )
    if reason is not None:
        raise MemoryAccessError(f"the driver would reject the tensor map {name}: {reason}")


class Box(NamedTuple):
    """A box in pieces of `piece` bytes, in the order in which shared memory holds them before the swizzle."""

    piece: int
    addresses: Array
    inside: Array


def box_at(tensor_map: TensorMap, corner: Sequence[int]) -> Box:
    edges = corner[0], corner[0] + tensor_map.box_dim[0], tensor_map.global_dim[0]
    start, end, limit = (edge * _bits(tensor_map) // 8 for edge in edges)
    piece = 8 if tensor_map.data_type == PADDED_TYPE else math.gcd(16, limit) if start < limit < end else 16
    columns = np.arange(start, end, piece)
    addresses, inside = tensor_map.address + columns, (columns >= 0) & (columns < limit)
    for axis in range(1, len(corner)):
        rows = corner[axis] + np.arange(0, tensor_map.box_dim[axis], tensor_map.element_strides[axis])[:, None]
        addresses = (rows * tensor_map.global_strides[axis - 1] + addresses).ravel()
        inside = ((rows >= 0) & (rows < tensor_map.global_dim[axis]) & inside).ravel()
    return Box(piece, addresses, inside)
