"""The descriptors of matrices in shared memory, as tcgen05 reads them."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.analysis.footprint import version_bytes
from tilec.analysis.gemms import Operand
from tilec.ir import scalars as s
from tilec.ir.types import parse_type
from tilec.ir.windows import window_of
from tilec.layout import memory
from tilec.layout.layout import TileLayout
from tilec.transforms.builders.redirect import without_version

from .. import ptx
from ..padding import padded_width_of
from .addresses import kept_in_place

K_BYTES = 32
_SWIZZLE_MODES = {16: 0, 128: 2, 64: 4, 32: 6}
_VERSION = 1 << 46


def panel_width(layout: TileLayout, bits: int, padded: bool) -> int | None:
    return padded_width_of(layout) if padded else memory.panel_width_of(layout, bits)


class Descriptor:
    """A descriptor of what starts at one element of a buffer, from which those further on follow by adding."""

    def __init__(self, buffer: ir.Value, indices: Sequence[s.Int], width: int, leading: int, stride: int) -> None:
        # What does not depend on the ring's slot stays ahead of the loop.
        window = window_of(buffer)
        unversioned = buffer if window.version is None else without_version(buffer)
        start = llvm.ptrtoint(parse_type("i32"), ptx.address(unversioned, indices, unswizzled=True))
        low = s.add(s.shift_right(s.bit_and(start, 0x3FFFF), 4), leading >> 4 << 16)
        if window.version is not None:
            low = llvm.InlineAsmOp(parse_type("i32"), [low], "mov.b32 $0, $1;", "=r,r").result
            low = s.add(low, s.mul(s.known(window.version), version_bytes(window.root) >> 4))
        self._low = kept_in_place(low)
        self._high = s.constant(_SWIZZLE_MODES[width] << 61 | _VERSION | stride >> 4 << 32, "i64")

    def moved(self, distance: s.Int) -> ir.Value:
        """`distance` counts bytes."""
        return s.bit_or(s.resize(s.add(self._low, s.shift_right(distance, 4)), 64, signed=False), self._high)


class SharedMatrix:
    """An operand in panels. `bits` is what an element takes there, padding included."""

    def __init__(self, operand: Operand, bits: int) -> None:
        window, self._k_major, self._bits = operand.window, operand.k_major, bits
        assert window.layout is not None
        self._width = width = panel_width(window.layout, operand.bits, bits != operand.bits) or 16
        self._panel = panel = window.type.shape[-2] * width
        *outer, column = window.origin
        # A K that starts inside a panel is counted from the buffer's edge.
        self._skipped = column if isinstance(column, int) else 0
        if width == 16:
            leading, stride = (panel, 128) if self._k_major else (128, panel)
        else:
            leading, stride = 16 if self._k_major else panel, 8 * width
        self._start = Descriptor(window.buffer, [*outer, s.sub(column, self._skipped)], width, leading, stride)

    def at(self, x: int, k: s.Int) -> ir.Value:
        row, column = (x, k) if self._k_major else (k, x)
        along = s.div(s.mul(s.add(column, self._skipped), self._bits), 8)
        panels, within = s.div(along, self._width), s.rem(along, self._width)
        return self._start.moved(s.add(s.mul(panels, self._panel), within, s.mul(row, self._width)))
