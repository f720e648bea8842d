"""Buffer types as plain Python data. An element type is named as MLIR prints it: "f16", "ui8", "f8E4M3FN"."""

from __future__ import annotations

import functools
import math
import re
from typing import NamedTuple

from tilec._mlir import ir

from .context import cached_in_context

DYNAMIC = -1


@functools.cache
def bits_of(element: str) -> int:
    """The bits that an element takes in memory."""
    width = re.search(r"\d+", element)
    assert width, element
    return 8 if element == "i1" else int(width.group())


def is_float(element: str) -> bool:
    return element[0] in "fb"


def is_narrow_float(element: str) -> bool:
    return is_float(element) and bits_of(element) < 16


def is_signed(element: str) -> bool:
    return element[0] == "i" and element != "i1"


def value_name(element: str) -> str:
    """The type in which an element travels between a load and a store."""
    if element == "i1" or (is_float(element) and not is_narrow_float(element)):
        return element
    return f"i{max(bits_of(element), 8)}"


@cached_in_context
def _parsed(text: str, context: ir.Context) -> ir.Type:
    return ir.Type.parse(text, context)


def parse_type(name: str, lanes: int = 1) -> ir.Type:
    return _parsed(name if lanes == 1 else f"vector<{lanes}x{name}>", ir.Context.current)


def lanes_of(value: ir.Value) -> int:
    return int(value.type.shape[0]) if isinstance(value.type, ir.VectorType) else 1


def scalar_name(value: ir.Value) -> str:
    return str(value.type.element_type if isinstance(value.type, ir.VectorType) else value.type)


class BufferType(NamedTuple):
    shape: tuple[int, ...]
    element: str
    scope: str

    @property
    def bits(self) -> int:
        return bits_of(self.element)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def to_ir(self) -> ir.Type:
        extents = "".join("?x" if extent == DYNAMIC else f"{extent}x" for extent in self.shape)
        return parse_type(f"!tile.buffer<{extents}{self.element}, {self.scope}>")


@cached_in_context
def _as_buffer(type_: ir.Type) -> BufferType | None:
    match = re.fullmatch(r"!tile\.buffer<((?:(?:\d+|\?)x)*)(\w+), (\w+)>", str(type_))
    if not match:
        return None
    shape = tuple(DYNAMIC if extent == "?" else int(extent) for extent in match[1].split("x")[:-1])
    return BufferType(shape, match[2], match[3])


def is_buffer(value: ir.Value) -> bool:
    return _as_buffer(value.type) is not None


def buffer_type(value: ir.Value) -> BufferType:
    parsed = _as_buffer(value.type)
    assert parsed, value.type
    return parsed
