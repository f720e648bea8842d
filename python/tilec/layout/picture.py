"""Draws layouts with matplotlib, which is imported only then."""

from __future__ import annotations

import importlib.util
import io
import math
import os
from typing import Any

import numpy as np

from tilec import dtypes

from .digits import HOLE
from .layout import TileLayout

# Beyond these many rows or columns the labels could not be read, and colours alone are drawn.
_MOST_LABELLED = (64, 32)
_CELL_INCHES = (0.42, 0.32)
_UNLABELLED_INCHES = 9
_WARP = 32
# Shared memory serves this many groups of banks at once, each of 16 bytes.
_BANK_GROUPS = 8


class Drawable:
    """A layout that draws itself, in a notebook too. `table` is what it draws."""

    table: TileLayout

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        rows: slice = slice(None),
        columns: slice = slice(None),
        dtype: Any = None,
    ) -> Any:
        """Gives a matplotlib figure, and saves it to `path` in the format of its suffix, such as .png or .svg.

        A fragment's cell shows the thread and the slot that hold it. A shared buffer's shows its offset, and is
        coloured by the banks that it would lie in as `dtype`. `rows` and `columns` pick a part of a large tile.
        Leading axes are drawn as rows.
        """
        name, own_dtype = self._identity()
        figure = _draw(self.table, name, dtypes.dtype(dtype or own_dtype), rows, columns)
        if path is not None:
            figure.savefig(path, dpi=130)
        return figure

    def _identity(self) -> tuple[str, str]:
        """The name in the title, and the dtype unless one is given."""
        return type(self).__name__, "float16"

    def _repr_png_(self) -> bytes | None:
        if not importlib.util.find_spec("matplotlib"):
            return None
        self.plot().savefig(buffer := io.BytesIO(), format="png", dpi=90)
        return buffer.getvalue()


def _draw(layout: TileLayout, name: str, element: dtypes.dtype, rows: slice, columns: slice) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("drawing a layout needs matplotlib: pip install matplotlib") from None

    numbers = np.arange(layout.size).reshape(-1, layout.shape[-1])
    row_numbers, column_numbers = range(len(numbers))[rows], range(layout.shape[-1])[columns]
    numbers = numbers[rows, columns]
    if not numbers.size:
        raise ValueError(f"rows and columns select nothing of a tile of shape {layout.shape}")
    is_labelled = all(extent <= most for extent, most in zip(numbers.shape, _MOST_LABELLED))
    paint = _paint_fragment if layout.is_distributed else _paint_memory
    colours, labels, legend = paint(layout, numbers, element, is_labelled)
    colours[layout.positions[numbers] == HOLE] = 1

    height, width = numbers.shape
    cell = _CELL_INCHES if is_labelled else [_UNLABELLED_INCHES / max(height, width)] * 2
    figure = Figure((max(width * cell[0] + 0.8, 6), max(height * cell[1], 0.4) + 1.1), layout="constrained")
    axes = figure.subplots()
    axes.imshow(colours, aspect=cell[1] / cell[0] if is_labelled or height > 1 else "auto", interpolation="nearest")
    axes.set_title(f"{name}, {' x '.join(map(str, layout.shape))}\n{legend}", fontsize=10)
    for axis, ticks in ((axes.xaxis, column_numbers), (axes.yaxis, row_numbers)):
        step = 1 if is_labelled else 1 << max(math.ceil(math.log2(len(ticks) / 16)), 0)
        axis.set_ticks(range(0, len(ticks), step), map(str, ticks[::step]), fontsize=7)
        if is_labelled:
            axis.set_ticks(np.arange(len(ticks) + 1) - 0.5, minor=True)
    axes.grid(which="minor", color="white", linewidth=0.8)
    axes.tick_params(which="minor", length=0)
    for (row, column), label in np.ndenumerate(labels) if is_labelled else ():
        axes.text(column, row, label, ha="center", va="center", fontsize=6.5, linespacing=1)
    return figure


def _pastel(hue: Any, strength: Any = 0.45) -> Any:
    from matplotlib.colors import hsv_to_rgb

    return hsv_to_rgb(np.stack(np.broadcast_arrays(hue % 1, strength, 0.97), axis=-1))


def _paint_fragment(layout: TileLayout, numbers: Any, element: dtypes.dtype, is_labelled: bool) -> tuple[Any, Any, str]:
    threads, slots = np.divmod(layout.positions[numbers], layout.extent)
    copies = f", the first of {layout.replicas.max()} that hold it" if layout.is_replicated else ""
    if is_labelled:
        # The golden ratio keeps neighbouring threads far apart in hue.
        labels = np.vectorize("T{}\n[{}]".format)(threads, slots)
        return _pastel(threads * 0.618), labels, f"thread{copies}, and [slot]"
    warps = threads // _WARP
    colours = _pastel(warps / (warps.max() + 1), 0.15 + 0.75 * (threads % _WARP) / _WARP)
    return colours, None, f"hue: each {_WARP} threads{copies}; depth: the lane among them"


def _paint_memory(layout: TileLayout, numbers: Any, element: dtypes.dtype, is_labelled: bool) -> tuple[Any, Any, str]:
    from matplotlib import colormaps

    offsets = layout.positions[numbers]
    groups = offsets * element.bits * element.lanes // 128 % _BANK_GROUPS
    legend = f"colour: which 16 of the 128 bytes of banks, as {element}"
    return colormaps["Set3"](groups)[..., :3], offsets.astype(str), f"offset; {legend}" if is_labelled else legend
