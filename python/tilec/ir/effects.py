"""The effects and traits that ODS declares for each op."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir._mlir_libs import _tilec, _tilec_ir

from .structure import Op

_OPS = {trait: tuple(names) for trait, names in _tilec.ops_by_trait().items()}
# dialects/TileBase.td says what each trait means.
COLLECTIVE_OPS, EXPLICIT_SYNC_OPS = _OPS["Collective"], _OPS["Synchronizes"]
ACQUIRING_OPS, RELEASING_OPS, ENGINE_OPS = _OPS["Acquires"], _OPS["Releases"], _OPS["ByEngine"]
# These two belong to the instruction that they feed, whose accesses ODS cannot see.
_PURE_OPS = frozenset(_OPS["Pure"]) - {"tile.address", "tile.descriptor"}
_VIEWS = ("tile.tensor", "tile.slice", "tile.view")


def is_pure(op: Op) -> bool:
    name = op.name
    return name.startswith(("arith.", "math.", "vector.", "ub.")) or name in _PURE_OPS


def operand_effects(root: Op) -> list[tuple[Op, ir.Value, bool, bool]]:
    """Each op in `root` with a buffer that it touches, and whether it reads and writes that, in program order."""
    return _tilec_ir.operand_effects(root)


def _may_write(op: Op, value: ir.Value) -> bool:
    if op.name in _VIEWS:
        return is_written(op.result)
    writing = [writes for _, buffer, _, writes in operand_effects(op) if buffer == value]
    # An op that declares no effect on an address may pass it on.
    return not writing or any(writing)


def is_written(value: ir.Value) -> bool:
    """Whether anything may be stored through an address or a buffer."""
    return any(_may_write(use.owner.opview, value) for use in value.uses)
