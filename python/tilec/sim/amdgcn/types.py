"""LLVM's types, and how their values are held.

A value is an array with a row for each thread, or a single row if all threads agree, and a column for each lane of a
vector. Integers are unsigned, in the narrowest type that fits, or Python's beyond 64 bits. A struct is a tuple.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tilec.sim.machine.lanes import Array
from tilec.sim.machine.memory import POISON

LOCAL_DATA_SHARE, PRIVATE, BUFFER_RESOURCE = 3, 5, 8
_FLOATS = {"half": np.float16, "bfloat": ml_dtypes.bfloat16, "float": np.float32, "double": np.float64}


class Type(NamedTuple):
    """`kind` is "int", "ptr", the name of a float, "array", "struct", or a type with no values such as "void"."""

    kind: str
    bits: int = 0
    lanes: int = 1
    space: int = 0
    # Of an array, its one element type; `lanes` is then its length.
    fields: tuple[Type, ...] = ()

    @property
    def is_float(self) -> bool:
        return self.kind in _FLOATS

    @property
    def is_whole_bytes(self) -> bool:
        """Whether the array that holds a value is also its image in memory."""
        return self.bits in (8, 16, 32, 64)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtype(self.kind, self.bits)

    @property
    def stored_bytes(self) -> int:
        if self.kind == "struct":
            raise ValueError("structs in memory are not modelled")
        return self.lanes * self.fields[0].stride if self.kind == "array" else -(-self.bits * self.lanes // 8)

    @property
    def stride(self) -> int:
        """The distance between neighbours in an array."""
        return self.stored_bytes if self.kind == "array" else 1 << (self.stored_bytes - 1).bit_length()


NAMED_TYPES = {
    **{name: Type(name, 8 * np.dtype(dtype).itemsize) for name, dtype in _FLOATS.items()},
    **{name: Type(name) for name in ("void", "label", "metadata")},
}


def pointer(space: int) -> Type:
    return Type("ptr", {LOCAL_DATA_SHARE: 32, PRIVATE: 32, BUFFER_RESOURCE: 128}.get(space, 64), space=space)


@functools.cache
def _dtype(kind: str, bits: int) -> np.dtype[Any]:
    if kind in _FLOATS:
        return np.dtype(_FLOATS[kind])
    return np.dtype("?" if bits == 1 else "O" if bits > 64 else f"u{1 << (-(-bits // 8) - 1).bit_length()}")


def poison(type_: Type) -> Any:
    if type_.kind == "struct":
        return tuple(map(poison, type_.fields))
    return from_bytes(np.full((1, type_.stored_bytes), POISON, np.uint8), type_)


def as_signed(type_: Type) -> Callable[[Array], Array]:
    """Reads integers as two's complement."""
    if type_.is_whole_bytes:
        signed = np.dtype(f"i{type_.bits // 8}")
        return lambda values: values.view(signed)
    sign, wide = 1 << type_.bits - 1, np.dtype("O" if type_.bits > 62 else "i8")
    return lambda values: (values.astype(wide) ^ sign) - sign


def wrapping(type_: Type) -> Callable[[Array], Array]:
    """Brings integers of any NumPy type back to the range and the form of `type_`."""
    dtype, mask = type_.dtype, (1 << type_.bits) - 1

    def wrap(values: Array) -> Array:
        if type_.bits > 64 or values.dtype == object:
            values = (values.astype(np.uint8) if values.dtype == np.bool_ else values).astype(object) & mask
        elif not type_.is_whole_bytes:
            values = values.astype(np.uint64) & np.uint64(mask)
        return values.astype(dtype, copy=False)

    return wrap


def to_bytes(values: Array, type_: Type) -> Array:
    """A row of bytes for each row of values, as they lie in memory."""
    if type_.is_whole_bytes:
        return np.ascontiguousarray(values).view(np.uint8)
    places = np.arange(type_.bits).astype(object if type_.bits > 64 else np.uint64)
    bits = (values.astype(places.dtype)[:, :, None] >> places & 1).astype(np.uint8)
    return np.packbits(bits.reshape(len(values), -1), axis=1, bitorder="little")


def from_bytes(data: Array, type_: Type) -> Array:
    if type_.is_whole_bytes:
        return data.view(type_.dtype)
    places = np.arange(type_.bits).astype(object if type_.bits > 64 else np.uint64)
    bits = np.unpackbits(data, axis=1, count=type_.bits * type_.lanes, bitorder="little")
    return (bits.reshape(len(data), type_.lanes, -1).astype(places.dtype) << places).sum(axis=2).astype(type_.dtype)
