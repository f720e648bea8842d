"""Which buffers an op reads and writes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from tilec._mlir import ir
from tilec.ir.structure import Op, definer, walk
from tilec.ir.windows import root_of, scope_of

from .integers import argument_attr

# The buffer operands of each op, and whether each is read and written.
_OPERANDS = {
    "tile.load": (("buffer", True, False),),
    "tile.store": (("buffer", False, True),),
    "tile.atomic": (("buffer", True, True),),
    "tile.remote_store": (("buffer", False, True),),
    "tile.async_move": (("source", True, False), ("destination", False, True)),
    "tile.fill": (("destination", False, True),),
    "tile.gemm": tuple((name, True, name == "c") for name in ("a", "b", "c", "metadata", "scale_a", "scale_b")),
    "tile.tmem_release": (("buffer", False, True),),
    **dict.fromkeys(
        ("tile.copy", "tile.bulk_copy", "tile.reduce", "tile.tmem_copy", "tile.scale_copy"),
        (("source", True, False), ("destination", False, True)),
    ),
}
ELEMENT_OPS = ("tile.load", "tile.store", "tile.atomic")
COLLECTIVE_OPS = tuple(
    f"tile.{name}"
    for name in ("parallel", "copy", "fill", "gemm", "reduce", "bulk_copy", "tmem_copy", "scale_copy", "gemm_commit")
)
# Ops by which a program orders its threads itself.
EXPLICIT_SYNC_OPS = tuple(
    f"tile.{name}"
    for name in (
        "barrier",
        "mbarrier_arrive",
        "mbarrier_expect",
        "mbarrier_wait",
        "cluster_arrive",
        "cluster_wait",
        "gemm_commit",
    )
)
# Effects that, like a store, happen once for an iteration however many threads run it.
ONCE_OPS = ("tile.print", "tile.remote_store", "tile.async_move")
_PURE_OPS = frozenset(
    f"tile.{name}"
    for name in ("tensor", "slice", "view", "version", "block_id", "thread_id", "encode", "decode", "dot", "lookup")
) | {"tile.resident_blocks", "tile.cluster_rank", "tile.math"}
# The storage of every tensor that may overlap another.
ANY_ADDRESS = "any address"


class Access(NamedTuple):
    op: Op
    # The operand as the op names it, and the `tile.alloc` or `tile.tensor` behind it.
    buffer: ir.Value
    root: Op
    scope: str
    reads: bool
    writes: bool


def is_pure(op: Op) -> bool:
    name = op.name
    return name.startswith(("arith.", "math.", "vector.", "ub.")) or name in _PURE_OPS


def accesses_in(root: Op, *scopes: str) -> list[Access]:
    """The accesses of `root` and of the ops inside it, in program order, to buffers of `scopes` or of any scope."""
    found = []
    places: dict[ir.Value, tuple[Op, str]] = {}
    for op in walk(root, *_OPERANDS):
        for operand, reads, writes in _OPERANDS[op.name]:
            if (buffer := getattr(op, operand)) is None:
                continue
            if buffer not in places:
                places[buffer] = root_of(buffer), scope_of(buffer)
            storage, scope = places[buffer]
            if not scopes or scope in scopes:
                found.append(Access(op, buffer, storage, scope, reads or "combiner" in op.attributes, writes))
    return found


def by_root(accesses: list[Access]) -> dict[Op, list[Access]]:
    grouped: dict[Op, list[Access]] = {}
    for access in accesses:
        grouped.setdefault(access.root, []).append(access)
    return grouped


def storage_of(root: Op) -> Hashable:
    """Equal for two buffers that may overlap."""
    if root.name != "tile.tensor":
        return root
    restricted = definer(root.address) is None and argument_attr(root.address, "tile.restrict")
    return root.address if restricted else ANY_ADDRESS


def written_storage(root: Op) -> set[Hashable]:
    return {storage_of(access.root) for access in accesses_in(root) if access.writes}
