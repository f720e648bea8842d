"""Lets a loop that transposes a tile into LDS both load and store vectors.

    parallel { tile[j, i] = X[i, j] }  ->  parallel { held = X[i, j] };  parallel by columns { tile[j, i] = held }

A pipelined load is in registers already.
"""

from __future__ import annotations

from tilec.analysis.effects import accesses_in
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.structure import Op, walk
from tilec.target import Target
from tilec.transforms.builders.held_tiles import hold_in_registers
from tilec.transforms.passes import kernel_pass

from .transposing_fills import by_columns


@kernel_pass("tile-rocdl-store-columns")
def store_columns(kernel: Op, target: Target) -> None:
    """Makes each thread store its block of a transposed tile by columns."""
    for loop in walk(kernel, "tile.parallel"):
        is_plain = not {"predicate", "asynchronous"} & set(loop.attributes)
        if is_plain and (layout := by_columns(loop, get_attr(loop, "layout"))) is not None:
            if accesses_in(loop, "global"):
                with loop.location:
                    hold_in_registers(loop, kernel)
            set_attr(loop, "layout", layout)
