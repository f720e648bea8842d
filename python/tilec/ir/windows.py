"""Resolves a buffer value, through its slice and views, to the storage that it names."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tilec._mlir import ir
from tilec.layout import memory
from tilec.layout.layout import TileLayout

from .attributes import get_attr
from .scalars import Int, add, known
from .structure import Op, definer, home_of
from .types import BufferType, buffer_type


@dataclasses.dataclass(frozen=True)
class Window:
    """A window of `shape` at `origin` in `buffer`, which is a whole buffer or a view of one."""

    # The `tile.alloc` or `tile.tensor`.
    root: Op
    buffer: ir.Value
    type: BufferType
    origin: tuple[Int, ...]
    shape: tuple[int, ...]
    limits: tuple[Int, ...]
    version: ir.Value | None

    @property
    def scope(self) -> str:
        return self.type.scope

    @property
    def label(self) -> str:
        return str(self.root.label.value)

    @property
    def is_whole(self) -> bool:
        return self.shape == self.type.shape and not self.limits and all(is_zero(start) for start in self.origin)

    @property
    def long_dims(self) -> list[int]:
        """The dimensions that count when two windows are paired."""
        return [dim for dim, extent in enumerate(self.shape) if extent != 1]

    @property
    def layout(self) -> TileLayout | None:
        """The layout of `buffer`, if it has one yet."""
        layout = get_attr(self.root, "layout")
        if layout is None:
            return None
        # Only a row-major shared buffer is viewed at another width.
        return layout.reshape(self.type.shape) if layout.size == self.type.size else memory.linear(self.type.shape)

    def at(self, indices: Sequence[Int]) -> list[Int]:
        """Indices into `buffer`, from indices along the window's last dimensions."""
        padded = [0] * (len(self.shape) - len(indices)) + list(indices)
        return [add(start, index) for start, index in zip(self.origin, padded)]


def is_zero(value: Int) -> bool:
    return isinstance(value, int) and value == 0


def window_of(value: ir.Value) -> Window:
    op, type_ = definer(value), buffer_type(value)
    shape = type_.shape
    origin: tuple[Int, ...] = (0,) * len(shape)
    limits: tuple[Int, ...] = ()
    if op is not None and op.name == "tile.slice":
        origin, limits = tuple(map(known, op.origin)), tuple(map(known, op.limits))
        value = op.source
        op, type_ = definer(value), buffer_type(value)
    version = None
    while op is not None and op.name in ("tile.view", "tile.version"):
        version = op.index if op.name == "tile.version" else version
        op = definer(op.source)
    assert op is not None, "the verifier holds a buffer to come from an op"
    return Window(op, value, type_, origin, shape, limits, version)


def root_of(value: ir.Value) -> Op:
    op = home_of(value)
    while op.name in ("tile.slice", "tile.view", "tile.version"):
        op = home_of(op.source)
    return op


def is_symmetric(root: Op) -> bool:
    """Whether a buffer has an instance on each rank."""
    return root.name == "tile.tensor" and bool(len(root.peers))


def is_multimem(root: Op) -> bool:
    """Whether an access reaches all those instances at once. Otherwise its first index picks one."""
    return root.name == "tile.tensor" and root.multicast is not None


def scope_of(value: ir.Value) -> str:
    return buffer_type(value).scope
