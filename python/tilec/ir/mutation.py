"""Finds the arguments through which a traced function may change memory."""

from __future__ import annotations

from tilec._mlir import ir

from .structure import Op

_VIEWS = ("tile.tensor", "tile.slice", "tile.view")
# The operands that an op may write. An op that is not listed may write any, or pass its address on.
_WRITTEN_OPERANDS = {
    "tile.load": (),
    "tile.gemm": ("c",),
    **dict.fromkeys(("tile.copy", "tile.bulk_copy", "tile.async_move", "tile.reduce"), ("destination",)),
}


def _writes(op: Op, value: ir.Value) -> bool:
    if op.name in _VIEWS:
        return is_written(op.result)
    return op.name not in _WRITTEN_OPERANDS or any(getattr(op, name) == value for name in _WRITTEN_OPERANDS[op.name])


def is_written(value: ir.Value) -> bool:
    """Whether anything may be stored through an address or a buffer."""
    return any(_writes(use.owner.opview, value) for use in value.uses)
