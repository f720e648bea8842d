"""The layouts that a program's buffers were given."""

from __future__ import annotations

from dataclasses import dataclass

from tilec.dtypes import ELEMENTS
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, walk
from tilec.ir.types import buffer_type
from tilec.layout.layout import TileLayout
from tilec.layout.picture import Drawable
from tilec.plan import Binary
from tilec.target import Target

from .replay import replay


@dataclass(frozen=True)
class BufferLayout(Drawable):
    """Where the elements of a fragment or of a shared buffer are."""

    name: str
    dtype: str
    table: TileLayout

    def _identity(self) -> tuple[str, str]:
        return self.name, self.dtype


def dtype_name(element: str) -> str:
    return next((name for name, each in ELEMENTS.items() if each == element), element)


def layouts_of(binary: Binary, target: Target) -> dict[str, BufferLayout]:
    """By name. A second buffer called `x` is `x#2`."""
    found: dict[str, BufferLayout] = {}

    def collect(kernel: Op) -> None:
        for alloc in walk(kernel, "tile.alloc"):
            if (layout := get_attr(alloc, "layout")) is not None:
                label = alloc.label.value
                count = sum(name.partition("#")[0] == label for name in found)
                name = f"{label}#{count + 1}" if count else label
                found[name] = BufferLayout(name, dtype_name(buffer_type(alloc.result).element), layout)

    replay(binary, target, {"tile-materialize-layouts": collect})
    return found
