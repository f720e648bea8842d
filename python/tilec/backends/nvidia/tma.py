"""Whether, and how, TMA can move a tile. Loads, stores and reductions all ask here."""

from __future__ import annotations

import itertools
from fractions import Fraction
from typing import NamedTuple

from tilec._mlir import ir
from tilec.analysis.host_code import host_expression
from tilec.analysis.host_expressions import applied
from tilec.analysis.integers import Integers, argument_attr
from tilec.ir.scalars import known
from tilec.ir.structure import Op, definer
from tilec.ir.windows import Window, is_multimem, is_symmetric, is_zero, window_of
from tilec.layout import memory
from tilec.plan import TensorMapPlan

from .padding import padded_width_of

# `CUtensorMapDataType`. Only a reduction cares for more than the width.
_REDUCIBLE_TYPES = {"f16": 6, "bf16": 9, "f32": 7, "i32": 3, "ui32": 2, "ui64": 4}
_TYPE_BY_BITS = {4: 13, 8: 0, 16: 1, 32: 2, 64: 4}
_PADDED_TYPE = 14
# Padded 4-bit elements move in boxes of exactly this many.
_PADDED_BOX = 128
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_L2_PROMOTION_128B = 2
_LONGEST_BOX = 256
_MOST_BOXES = 64


class Inexpressible(Exception):
    """Carries the reason."""


class Transfer(NamedTuple):
    # The box's extent on each dimension of the tensor, and the swizzle's width in bytes, or 0.
    box: tuple[int, ...]
    panel: int
    # Where each box starts, relative to the tensor's window and to the shared window.
    starts: list[tuple[list[int], list[int]]]
    padded: bool


def refusal(source: ir.Value, destination: ir.Value, combiner: str | None, moves_nibbles: bool) -> str | None:
    windows = window_of(source), window_of(destination)
    element = windows[0].type.element
    if windows[0].type.bits == 4 and not moves_nibbles:
        return "it converts or unpacks its elements"
    if combiner is not None and (combiner != "add" or windows[0].scope != "shared"):
        return "it can only add a shared tile into a global tensor"
    if combiner is not None and element not in _REDUCIBLE_TYPES:
        return f"it cannot add {element}; it adds float16, bfloat16, float32, int32, uint32 and uint64"
    try:
        plan_transfer(*windows)
    except Inexpressible as reason:
        return str(reason)
    return None


def plan_transfer(source: Window, destination: Window, integers: Integers | None = None) -> Transfer:
    if {source.scope, destination.scope} != {"global", "shared"}:
        raise Inexpressible("it does not move a tile between global and shared memory")
    if source.type.element != destination.type.element or source.type.bits not in _TYPE_BY_BITS:
        raise Inexpressible("it converts or unpacks its elements")
    if source.limits or destination.limits:
        raise Inexpressible("its length is set by a slice, not by the tensor's edge")
    tensor, tile = (source, destination) if source.scope == "global" else (destination, source)
    integers = integers or Integers()
    _check_tensor(tensor, integers, stores=tensor is destination)
    paired = dict(zip(tile.long_dims, tensor.long_dims))
    if paired.get(len(tile.shape) - 1) != len(tensor.shape) - 1:
        raise Inexpressible("its rows do not run along the last dimension on both sides")
    padded_width = padded_width_of(tile.layout) if tile.type.bits == 4 and tile.layout else None
    if padded_width:
        _check_padded(tensor, padded_width, integers, stores=tensor is destination)
    steps, panel = _box_in(tile, integers, padded_width)
    starts = []
    for start in itertools.product(*(range(0, extent, step) for extent, step in zip(tile.shape, steps))):
        starts.append(([0] * len(tensor.shape), list(start)))
        for dim, other in paired.items():
            starts[-1][0][other] = start[dim]
    if len(starts) > _MOST_BOXES:
        raise Inexpressible(f"it would take {len(starts)} boxes")
    box = [1] * len(tensor.shape)
    for dim, other in paired.items():
        box[other] = steps[dim]
    return Transfer(tuple(box), panel, starts, bool(padded_width))


def _check_padded(tensor: Window, width: int, integers: Integers, stores: bool) -> None:
    root = tensor.root
    if stores or width != _PADDED_BOX:
        raise Inexpressible(f"it pads 4-bit elements only in loads of a multiple of {_PADDED_BOX} along a row")
    pitches = [stride for stride, extent in zip(list(root.strides)[:-1], tensor.type.shape) if extent != 1]
    edges = root.sizes[len(tensor.shape) - 1], tensor.origin[-1]
    if not all(integers.divides(_PADDED_BOX, edge) for edge in edges) or not all(
        integers.divides(64, p) for p in pitches
    ):
        raise Inexpressible(
            f"it pads 4-bit elements only if the rows of '{tensor.label}' are multiples of {_PADDED_BOX}"
        )


def _check_tensor(tensor: Window, integers: Integers, stores: bool) -> None:
    root, size = tensor.root, Fraction(tensor.type.bits, 8)
    if definer(root.address) is not None or None in map(host_expression, [*root.sizes, *root.strides]):
        raise Inexpressible(f"the host does not know where '{tensor.label}' is, or its shape")
    if is_multimem(root) or (is_symmetric(root) and tensor.shape[0] != 1):
        raise Inexpressible(f"it reaches several ranks' instances of '{tensor.label}'")
    if len(tensor.shape) > 5:
        raise Inexpressible(f"'{tensor.label}' has more than 5 dimensions")
    if not stores and "padding" in root.attributes:
        raise Inexpressible(f"'{tensor.label}' is not padded with zeros")
    pitches = [stride for stride, extent in zip(list(root.strides)[:-1], tensor.type.shape) if extent != 1]
    aligned = [*pitches, tensor.origin[-1], *([root.sizes[len(tensor.shape) - 1]] if stores or size < 1 else [])]
    if known(root.strides[len(tensor.shape) - 1]) != 1 or argument_attr(root.address, "tile.divisor", 1) % 16:
        raise Inexpressible(f"'{tensor.label}' is not contiguous from a 16-byte boundary")
    if not all(integers.divides(16 // size, value) for value in aligned) or any(is_zero(known(p)) for p in pitches):
        raise Inexpressible(f"the rows of '{tensor.label}' do not all start on 16-byte boundaries")
    for start, extent in zip(tensor.origin, root.sizes):
        # A call in which a run-time extent is too long gets a variant without a tensor map.
        if integers.bounds(extent).low >= 2**31:
            raise Inexpressible(f"'{tensor.label}' is too long for 32-bit coordinates")
        if stores and may_be_negative(start, integers):
            raise Inexpressible("it may start at a negative index")


def may_be_negative(value: ir.Value | int, integers: Integers) -> bool:
    """Overflow does not count, since an index of a tile inside the grid never meets it."""
    op = None if isinstance(value, int) else definer(value)
    if integers.bounds(value).low >= 0 or op is None:
        return integers.bounds(value).low < 0
    return op.name not in ("arith.addi", "arith.muli") or any(may_be_negative(each, integers) for each in op.operands)


def _box_in(tile: Window, integers: Integers, padded_width: int | None) -> tuple[list[int], int]:
    """The largest box that is dense in the shared buffer, as an extent for each of its dimensions; and the swizzle."""
    layout, shape, size = tile.layout, tile.type.shape, 1 if padded_width else Fraction(tile.type.bits, 8)
    assert layout is not None
    width = None if layout == memory.linear(shape) else memory.panel_width_of(layout, tile.type.bits)
    width = padded_width or width
    if width is None and layout != memory.linear(shape):
        raise Inexpressible(f"the layout of '{tile.label}' is neither row-major nor a hardware swizzle")
    for start, extent, whole in zip(tile.origin, tile.shape, shape):
        if isinstance(start, int) and not 0 <= start <= whole - extent:
            raise Inexpressible(f"it hangs over the edge of '{tile.label}'")
    row = width // size if width else shape[-1]
    if width and (tile.shape[-1] % row or not integers.divides(row, tile.origin[-1])):
        raise Inexpressible(f"it covers part of a {width}-byte panel of '{tile.label}'")
    # From the inside out, a box grows for as long as it spans whole dimensions.
    steps, pitch, dense = [1] * len(shape), size, True
    for dim in reversed(range(len(shape))):
        last = dim == len(shape) - 1
        extent = row if last and width else tile.shape[dim]
        if dense:
            lengths = (n for n in range(min(extent, _LONGEST_BOX), 0, -1) if extent % n == 0)
            steps[dim] = next((n for n in lengths if n == extent or n * pitch % 128 == 0), 1)
        moves = [tile.origin[dim], *([steps[dim]] if steps[dim] < tile.shape[dim] else [])]
        if not (last and width) and any(integers.bounds(move).divisor * pitch % 128 for move in moves):
            raise Inexpressible(f"a box in '{tile.label}' would not start on a 128-byte boundary")
        dense = dense and steps[dim] == (row if last else shape[dim]) and (last or row == shape[-1])
        pitch *= row if last else shape[dim] * (shape[-1] // row if dim == len(shape) - 2 else 1)
    if steps[-1] * size % 16:
        raise Inexpressible("its rows are not a multiple of 16 bytes")
    return steps, width if width and width > 16 else 0


def describe(op: Op) -> TensorMapPlan:
    """What the host encodes for a `tile.descriptor`. The driver counts dimensions from the innermost."""
    tensor = window_of(op.tensor)
    root, bits, padded = tensor.root, tensor.type.bits, "padded" in op.attributes
    in_bytes = ("mul", bits // 8) if bits >= 8 else ("floordiv", 2)
    strides = [
        16 << padded if extent == 1 else applied(in_bytes[0], host_expression(stride), in_bytes[1]) or 0
        for stride, extent in zip(list(root.strides)[:-1], tensor.type.shape)
    ]
    sizes, address = [host_expression(extent) or 0 for extent in root.sizes], root.address
    if op.peer is not None:
        sizes[0], address = 1, root.peers[op.peer.value]
    return TensorMapPlan(
        argument=address.arg_number,
        data_type=_PADDED_TYPE if padded else _REDUCIBLE_TYPES.get(tensor.type.element, _TYPE_BY_BITS[bits]),
        sizes=tuple(sizes)[::-1],
        byte_strides=tuple(strides)[::-1],
        box=tuple(op.box)[::-1],
        swizzle=_SWIZZLES[op.panel.value],
        l2_promotion=_L2_PROMOTION_128B,
    )
