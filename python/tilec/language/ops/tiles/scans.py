"""Running sums and maxima along one axis of a tile: a large one in shared memory, a small one by shuffles."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from tilec.language.introspection.positions import error
from tilec.language.ops.allocation import allocate, new_variable
from tilec.language.ops.control.flow import when
from tilec.language.ops.control.loops import parallel_nest
from tilec.language.ops.options import Annotations, merged
from tilec.language.values.arithmetic import if_then_else
from tilec.language.values.buffers import Buffer, as_region
from tilec.language.values.expr import Expr, Index
from tilec.language.values.trace import collective

from .combiners import scan_with
from .copies import build_copy, needs_loop
from .reductions import combined
from .rows import Dims, axes_of

_CHUNK = 8
# A tile of this many elements has a chunk for every thread of a small block.
_LARGE = 1024


def _is_scanned_in_chunks(shape: tuple[int, ...], axis: int) -> bool:
    return math.prod(shape) >= _LARGE and shape[axis] > 1


def _in_chunks(what: str, tile: Buffer, combiner: str, axis: int, reverse: bool) -> None:
    """Scans the totals of short chunks, and then each chunk in place, from the total before it."""
    length = tile.shape[axis]
    shape = [-(-extent // _CHUNK) if dim == axis else extent for dim, extent in enumerate(tile.shape)]

    def at(indices: list[Expr], position: Index) -> list[Index]:
        return [*indices[:axis], position, *indices[axis + 1 :]]

    def places(indices: list[Expr]) -> Iterator[list[Index]]:
        for step in range(min(_CHUNK, length)):
            position = indices[axis] * _CHUNK + step
            with when(step < (length % _CHUNK or _CHUNK) or position < length):
                yield at(indices, length - 1 - position if reverse else position)

    totals = allocate(shape, tile.dtype, "shared", f"{tile.name}_totals")
    # Neighbouring chunks go to neighbouring threads, or all would use the same banks.
    with parallel_nest(shape, coalesced_width=1) as indices:
        total = new_variable(tile.dtype, "total")
        for step, place in enumerate(places(indices)):
            total.store((0,), combined(combiner, total.load((0,)), tile.load(place)) if step else tile.load(place))
        totals.store(indices, total.load((0,)))
    _scan(what, combiner, totals, None, axis, reverse=False)
    with parallel_nest(shape, coalesced_width=1) as indices:
        total = new_variable(tile.dtype, "total")
        for step, place in enumerate(places(indices)):
            own, before = tile.load(place), total.load((0,)) if step else totals.load(at(indices, indices[axis] - 1))
            joined = combined(combiner, before, own)
            total.store((0,), joined if step else if_then_else(indices[axis] > 0, joined, own))
            tile.store(place, total.load((0,)))


def _scan(what: str, combiner: str, src: Any, dst: Any, dim: Dims, reverse: bool) -> None:
    collective(what)
    source = as_region(src, f"the input of {what}").evaluated()
    target = source if dst is None else as_region(dst, f"`dst` of {what}").evaluated()
    source.static_extents(what)
    target.static_extents(what)
    if source.shape != target.shape:
        raise error(f"{what} from {source} to {target}: the shapes do not match")
    if needs_loop(source, target):
        raise error(f"{what} needs shared or fragment tiles, not {source} and {target}")
    axis, *others = axes_of(source, dim, what)
    if others or not _is_scanned_in_chunks(source.shape, axis):
        scan_with(what, source, target, functools.partial(combined, combiner), dim, reverse)
    elif dst is None and source.is_whole and source.buffer.space == "shared" and source.buffer.shape == source.shape:
        _in_chunks(what, source.buffer, combiner, axis, reverse)
    else:
        tile = allocate(source.shape, target.dtype, "shared", f"{source.buffer.name}_scan")
        build_copy(source, tile.whole(), what, {})
        _in_chunks(what, tile, combiner, axis, reverse)
        build_copy(tile.whole(), target, what, {})


def cumsum(src: Any, dst: Any = None, dim: Dims = 0, reverse: bool = False, annotations: Annotations = None) -> None:
    """The inclusive running sum along `dim`, in place unless `dst` is given."""
    merged("T.cumsum", annotations)
    _scan("T.cumsum", "add", src, dst, dim, reverse)


def cummax(src: Any, dst: Any = None, dim: Dims = 0, reverse: bool = False, annotations: Annotations = None) -> None:
    """The inclusive running maximum along `dim`, in place unless `dst` is given."""
    merged("T.cummax", annotations)
    _scan("T.cummax", "max", src, dst, dim, reverse)
