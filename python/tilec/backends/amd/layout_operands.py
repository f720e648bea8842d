"""Gives each shared operand of a gemm the swizzle under which its reads meet the fewest bank conflicts.

`tile-layout-shared` follows, and lays out the other buffers.
"""

from __future__ import annotations

import numpy as np

from tilec.analysis.gemms import Gemm, choose_implementation
from tilec.analysis.lanes import vector_run
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.structure import Op, enclosing, users, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of
from tilec.layout.digits import HOLE
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

from .banks import Access, least_conflicted
from .gemm.instructions import SMALL, wants_all_of_k
from .gemm.operands import Reader
from .gemm.wave_gemm import WaveGemm
from .memory.transposing_fills import by_columns
from .target import AmdTarget


def _first_read(gemm: Gemm, is_b: bool, target: AmdTarget) -> Access:
    """A swizzle is an XOR, so the other reads conflict as this one does."""
    implementation = choose_implementation(gemm.op, target)
    assert isinstance(implementation, WaveGemm)
    tiling, operand = implementation.tiling(gemm), gemm.b if is_b else gemm.a
    readers = [
        Reader(gemm, is_b, tiling, target, lane % SMALL if wants_all_of_k(target) else lane)
        for lane in range(target.warp_size)
    ]
    width = readers[0].width
    x, k = zip(*(reader.place(0, 0, reader.group, 0, width) for reader in readers))
    rows, columns = (x, k) if operand.k_major else (k, x)
    return Access(rows, columns, max(width * operand.bits // 8, 1), transposes=readers[0].transposes)


def _first_transposing_write(alloc: Op, target: AmdTarget) -> Access | None:
    type_ = buffer_type(alloc.result)
    for loop in (enclosing(store, "tile.parallel") for store in users(alloc.result, "tile.store")):
        if loop is not None and (layout := by_columns(loop, get_attr(loop, "loop_layout"))) is not None:
            held = layout.table[:, 0]
            columns, rows = np.divmod(np.resize(held[held != HOLE], target.warp_size), layout.shape[1])
            size = min(max(vector_run(layout)[1] * type_.bits // 8, 1), target.vector_bytes)
            return Access(tuple(rows), tuple(columns), size, writes=True)
    return None


@kernel_pass("tile-rocdl-layout-operands")
def layout_operands(kernel: Op, target: Target) -> None:
    """Swizzles the shared operands of gemms to suit the banks of LDS."""
    assert isinstance(target, AmdTarget)
    reads: dict[Op, list[Access]] = {}
    viewed = {root_of(view.result) for view in walk(kernel, "tile.view")}
    for gemm in map(Gemm.of, walk(kernel, "tile.gemm")):
        for is_b, window in ((False, gemm.a.window), (True, gemm.b.window)):
            if window.scope == "shared" and window.layout is None and window.root not in viewed:
                reads.setdefault(window.root, []).append(_first_read(gemm, is_b, target))
    for alloc, accesses in reads.items():
        type_ = buffer_type(alloc.result)
        write = _first_transposing_write(alloc, target)
        layout = least_conflicted(target.name, target.warp_size, type_.shape, type_.bits, tuple(accesses), write)
        set_attr(alloc, "layout", layout)
