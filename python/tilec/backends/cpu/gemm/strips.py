"""Hands a gemm its operand a few rows at a time.

Where a tile only carries a copy from a tensor to one gemm, that copy moves into the gemm and is made strip by strip.
The tile then never leaves the nearest cache, and what comes next can be prefetched between the products.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, tile
from tilec.analysis.effects import accesses_in, acquires, releases, written_storage
from tilec.analysis.gemms import Gemm
from tilec.backends.cpu.host import CACHE_LINE
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.structure import Op, holder_of, kernel_of, statements, walk
from tilec.ir.types import BufferType
from tilec.ir.windows import Window, window_of
from tilec.transforms.builders.hoisting import hoisted, sources_in
from tilec.transforms.builders.pointers import pointer_type

# The arguments of `llvm.prefetch`: to read, into the second cache, data.
_PREFETCH = (0, 2, 1)


def scratch(gemm: Gemm, label: str, shape: tuple[int, ...], element: str) -> ir.Value:
    return control.allocate(kernel_of(gemm.op), label, BufferType(shape, element, "fragment"))


def _movable_copy(gemm: Gemm, window: Window) -> Op | None:
    accesses = [access for access in accesses_in(kernel_of(gemm.op)) if access.root == window.root]
    copy, beside = accesses[0].op, statements(gemm.op.operation.block)
    if len(accesses) != 2 or copy.name != "tile.copy" or not accesses[0].writes or copy not in beside:
        return None
    source, is_matrix = window_of(copy.source), len(window.long_dims) == 2 and window.type.bits >= 8
    fills_it = window.is_whole and window_of(copy.destination) == window
    if source.scope != "global" or not is_matrix or not fills_it or {"combiner", "order"} & set(copy.attributes):
        return None
    (read,) = accesses_in(copy, "global")
    for op in beside[beside.index(copy) + 1 : beside.index(gemm.op) + 1]:
        if read.storage in written_storage(op) or any(acquires(each) or releases(each) for each in walk(op)):
            return None
    return copy


class Strips:
    """Of the rows of a matrix as it is stored. `finish` must follow the last strip."""

    def __init__(self, gemm: Gemm, window: Window) -> None:
        self._gemm, self._window, self._copy = gemm, window, _movable_copy(gemm, window)

    def take(self, first: s.Int, count: int) -> Window:
        """Builds what makes those rows ready, outside any parallel loop."""
        window, shape = self._window, (count, self._window.shape[-1])
        if self._copy is None:
            return window_of(control.slice_of(window.buffer, window.at([first, 0]), window.shape[:-2] + shape))
        source, strip = window_of(self._copy.source), scratch(self._gemm, window.label, shape, window.type.element)
        steps = [first if dim == source.long_dims[0] else 0 for dim in range(len(source.shape))]
        extents = [count if dim == source.long_dims[0] else extent for dim, extent in enumerate(source.shape)]
        with self._copy.location:
            rows = control.slice_of(source.buffer, source.at(steps), extents, list(map(s.sub, source.limits, steps)))
            tile.CopyOp(rows, strip)
        return window_of(strip)

    def prefetch_rows(self, first: s.Int, count: int, part: s.Int, parts: int) -> None:
        if self._copy is not None:
            source = window_of(self._copy.source)
            origin = source.at([first if dim == source.long_dims[0] else 0 for dim in range(len(source.shape))])
            _prefetch(source, origin, count, part, parts)

    def prefetch_next_trip(self, part: s.Int, parts: int) -> None:
        loop = holder_of(self._gemm.op)
        if self._copy is None or loop.name != "scf.for":
            return
        source, index = window_of(self._copy.source), loop.induction_variable
        starts = [start for start in source.origin if not isinstance(start, int)]
        if sources_in(starts, loop) == {index}:
            following = {index: s.value_of(s.add(index, loop.step))}
            origin = [at if isinstance(at, int) else hoisted(at, loop, following) for at in source.origin]
            _prefetch(source, origin, self._window.shape[-2], part, parts)

    def finish(self) -> None:
        if self._copy is not None:
            self._copy.erase()


def _prefetch(source: Window, origin: list[s.Int], count: int, part: s.Int, parts: int) -> None:
    """One of so many parts of `count` rows, since all at once would stall. No address can fault.

    The processor would not fetch them by itself: each row is a short run on a page of its own.
    """
    rows, columns = source.long_dims
    if not isinstance(stride := s.known(source.root.strides[columns]), int) or stride != 1:
        return
    line = CACHE_LINE * 8 // source.type.bits
    lines = -(-source.shape[columns] // line)
    share = -(-count * lines // parts)
    with control.loop(0, share) as step:
        number = s.minimum(s.add(s.mul(part, share), step), count * lines - 1)
        steps = {rows: s.div(number, lines), columns: s.mul(s.rem(number, lines), line)}
        indices = [s.value_of(s.add(start, steps.get(dim, 0))) for dim, start in enumerate(origin)]
        llvm.intr_prefetch(tile.address(pointer_type("global"), source.buffer, indices), *_PREFETCH)
