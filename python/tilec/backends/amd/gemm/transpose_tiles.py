"""Keeps a gemm's operand in LDS with K last, if the program's tile has it first and the chip has no transposing read.

    copy B[k, n] to %b;  gemm %a, %b  ->  parallel k, n { %b[n, k] = B[k, n] };  gemm %a, %b {transpose_b}

Each element is then moved between registers once, on its way in, and not by every wave that reads it. A thread takes a
block of the tile. It loads the block's rows as vectors, and stores its columns as vectors.
"""

from __future__ import annotations

import math

from tilec.analysis.gemms import Gemm
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.structure import Op, body_of, current_threads, users, walk
from tilec.ir.types import BufferType, buffer_type
from tilec.ir.windows import scope_of, window_of
from tilec.layout.digits import Digit
from tilec.layout.layout import TileLayout
from tilec.target import Target
from tilec.transforms.builders.copies import expand
from tilec.transforms.passes import is_enabled, kernel_pass

from ..target import AmdTarget

_K, _X = 0, 1
# The least that a load or a store of a block takes, and the lanes that go along a row before any goes down.
_NARROWEST_BITS, _ROW_LANES = 64, 8


def _in_blocks(type_: BufferType, threads: range, target: Target) -> TileLayout | None:
    (rows, columns), height = type_.shape, _NARROWEST_BITS // type_.bits
    for width in (8 * target.vector_bytes // type_.bits, height):
        across = math.gcd(columns // width, len(threads))
        down = len(threads) // across
        if columns % width or rows % (height * down):
            continue
        # Neighbours along K fill 16 bytes of LDS together, which is the unit of a swizzle.
        near, pair = math.gcd(across, _ROW_LANES), math.gcd(down, 2)
        thread = [
            Digit(near, width, _X),
            Digit(pair, height, _K),
            Digit(across // near, width * near, _X),
            Digit(down // pair, height * pair, _K),
        ]
        slot = [
            Digit(width, 1, _X),
            Digit(height, 1, _K),
            Digit(columns // (width * across), width * across, _X),
            Digit(rows // (height * down), height * down, _K),
        ]
        return TileLayout.distributed(type_.shape, thread, slot, threads.start)
    return None


def _loads_rows(copy: Op, alloc: Op) -> bool:
    if copy.name != "tile.copy" or copy.destination != alloc.result or set(copy.attributes) - {"eviction_policy"}:
        return False
    source = window_of(copy.source)
    stride = s.known(source.root.strides[source.long_dims[-1]]) if source.scope == "global" else None
    return isinstance(stride, int) and stride == 1


def _reads_across(op: Op, alloc: Op) -> bool:
    operands = [each for each in (Gemm.of(op).a, Gemm.of(op).b) if each.window.root == alloc]
    return bool(operands) and not any(each.k_major for each in operands)


def _transpose(alloc: Op, target: Target) -> None:
    type_, uses = buffer_type(alloc.result), list(dict.fromkeys(users(alloc.result)))
    gemms = [op for op in uses if op.name == "tile.gemm"]
    copies = [op for op in uses if op not in gemms]
    if len(type_.shape) != 2 or min(type_.shape) == 1 or type_.bits not in (8, 16) or not gemms or not copies:
        return
    if not all(_reads_across(op, alloc) for op in gemms) or not all(_loads_rows(op, alloc) for op in copies):
        return
    layouts = [_in_blocks(type_, current_threads(op), target) for op in copies]
    if any(layout is None for layout in layouts):
        return
    for loop, layout in zip(list(map(expand, copies)), layouts):
        set_attr(loop, "loop_layout", layout)
        (store,) = walk(loop, "tile.store")
        store.operands[2], store.operands[3] = reversed(list(body_of(loop).arguments))
    alloc.result.set_type(type_._replace(shape=type_.shape[::-1]).to_ir())
    for op in gemms:
        for operand, flag in ((op.a, "transpose_a"), (op.b, "transpose_b")):
            if operand == alloc.result:
                set_attr(op, flag, not get_attr(op, flag))


@kernel_pass("tile-rocdl-transpose-tiles")
def transpose_tiles(kernel: Op, target: Target) -> None:
    """Transposes a shared tile that gemms read across K, as it is loaded."""
    assert isinstance(target, AmdTarget)
    if target.has_transposing_reads or not is_enabled(kernel, "operand_transposition"):
        return
    for alloc in walk(kernel, "tile.alloc"):
        if scope_of(alloc.result) == "shared" and "layout" not in alloc.attributes:
            _transpose(alloc, target)
