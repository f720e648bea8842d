"""The one account of what an op touches. Barriers, fences, pipelining, hoisting and buffer reuse all ask it.

An access has a storage, a kind, a proxy and a completion; `regions.py` says which part of the storage it touches. Two
accesses that conflict need a barrier if their threads differ, a wait if the first is asynchronous, and a proxy fence if
threads make the first and an engine the second. An op that *acquires* orders every later access, and one that
*releases* every earlier one, whichever role comes to make it.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from tilec._mlir import ir
from tilec.ir.attributes import get_attr
from tilec.ir.effects import (
    ACQUIRING_OPS,
    COLLECTIVE_OPS,
    ENGINE_OPS,
    EXPLICIT_SYNC_OPS,
    RELEASING_OPS,
    is_pure,
    operand_effects,
)
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.structure import Op, definer, enclosing, has_uses, kernel_of, walk
from tilec.ir.types import buffer_type, is_float
from tilec.ir.windows import root_of, scope_of
from tilec.plan import WORKSPACE_ALIGNMENT

from .integers import Integers, argument_attr

__all__ = ["COLLECTIVE_OPS", "EXPLICIT_SYNC_OPS", "is_pure"]

ELEMENT_OPS = ("tile.load", "tile.store", "tile.atomic")
# Effects that, like a store, happen once for an iteration however many threads run it.
ONCE_OPS = ("tile.print", "tile.remote_store", "tile.async_move")
# The storage of every tensor that may overlap another.
ANY_ADDRESS = "any address"
FLAG_OPS = ("tile.signal", "tile.wait")
# A slot is no element, and only lowered code has them.
_SLOT_OPS = ("tile.load_slot", "tile.store_slot")


class Access(NamedTuple):
    op: Op
    # The operand as the op names it, and the `tile.alloc` or `tile.tensor` behind it.
    buffer: ir.Value
    root: Op
    scope: str
    reads: bool
    writes: bool

    @property
    def storage(self) -> Hashable:
        return storage_of(self.root)

    @property
    def combiner(self) -> str | None:
        """How an atomic update combines. Updates with the same combiner commute."""
        combiner = get_attr(self.op, "combiner") if self.writes and self.op.name != "tile.reduce" else None
        return None if combiner == "exchange" else combiner

    @property
    def by_engine(self) -> bool:
        """Whether it goes through the asynchronous proxy. For a gemm that is up to its implementation."""
        return self.op.name in ENGINE_OPS

    @property
    def is_asynchronous_move(self) -> bool:
        """Whether it is a thread's write that ends only at a `tile.copy_wait`."""
        if not self.writes:
            return False
        loop = enclosing(self.op, "tile.parallel")
        return self.op.name == "tile.async_move" or (loop is not None and "asynchronous" in loop.attributes)

    def shares_storage(self, other: Access) -> bool:
        return bool(self.root == other.root or (self.scope == other.scope and self.storage == other.storage))

    def conflicts_in_kind(self, other: Access) -> bool:
        return (self.writes or other.writes) and (self.combiner is None or self.combiner != other.combiner)


def accesses_in(root: Op, *scopes: str) -> list[Access]:
    """The accesses of `root` and of the ops inside it, in program order, to buffers of `scopes` or of any scope."""
    found = []
    places: dict[ir.Value, tuple[Op, str] | None] = {}
    for op, buffer, reads, writes in operand_effects(root):
        if buffer not in places:
            scope = scope_of(buffer)
            places[buffer] = (root_of(buffer), scope) if not scopes or scope in scopes else None
        if (place := places[buffer]) and op.name not in _SLOT_OPS:
            found.append(Access(op, buffer, *place, reads or "combiner" in op.attributes, writes))
    return found


def by_root(accesses: list[Access]) -> dict[Op, list[Access]]:
    grouped: dict[Op, list[Access]] = {}
    for access in accesses:
        grouped.setdefault(access.root, []).append(access)
    return grouped


def by_storage(accesses: list[Access]) -> dict[Hashable, list[Access]]:
    storages = {root: storage_of(root) for root in by_root(accesses)}
    grouped: dict[Hashable, list[Access]] = {}
    for access in accesses:
        grouped.setdefault(storages[access.root], []).append(access)
    return grouped


def _workspace_at(address: ir.Value) -> str | None:
    op = definer(address)
    if op is None or op.name != "tile.workspace":
        return None
    return "zeroed workspace" if "zeroed" in op.attributes else "workspace"


def start_together(first: Op, second: Op) -> bool:
    """Whether two tensors are known to have one address."""
    workspace = _workspace_at(first.address)
    return workspace == _workspace_at(second.address) if workspace else bool(first.address == second.address)


def address_divisor(address: ir.Value) -> int:
    """The bytes to which a `!tile.ptr` is aligned."""
    return WORKSPACE_ALIGNMENT if _workspace_at(address) else int(argument_attr(address, "tile.divisor", 1))


def storage_of(root: Op) -> Hashable:
    """Equal for two buffers that may overlap."""
    if root.name != "tile.tensor":
        return root
    address = root.address
    if definer(address) is not None:
        return _workspace_at(address) or ANY_ADDRESS
    return address if argument_attr(address, "tile.restrict") else ANY_ADDRESS


def are_shifted(first: Op, second: Op) -> bool:
    """Whether two tensors are arguments that are known to overlap, by an amount that is not."""
    if first.name != "tile.tensor" or second.name != "tile.tensor" or first.address == second.address:
        return False
    return is_passed_twice(first) and is_passed_twice(second) and storage_of(first) == storage_of(second)


def is_passed_twice(tensor: Op) -> bool:
    """Whether the call, and not the program, has made some of a tensor's memory that of two parameters."""
    return definer(tensor.address) is None and bool(argument_attr(tensor.address, "tile.overlaps"))


def written_storage(root: Op) -> set[Hashable]:
    return {access.storage for access in accesses_in(root) if access.writes}


def may_read_anyway(load: Op) -> bool:
    """Whether a load from a tensor is harmless where the program makes none, given the check of its bounds."""
    # A raw address has no size but the program's word, and a further read of what the kernel writes could race.
    unsafe = {ANY_ADDRESS, *written_storage(kernel_of(load))}
    return "order" not in load.attributes and storage_of(root_of(load.buffer)) not in unsafe


def acquires(op: Op) -> bool:
    """Whether what others wrote may have to be seen from `op` on. A loop that only polls is taken to mean that."""
    if op.name in FOREIGN_OPS:
        return get_attr(op, "order", "release") != "release"
    if op.name not in ("tile.load", "tile.atomic"):
        return op.name in ACQUIRING_OPS or (op.name == "tile.barrier" and "key" in op.attributes)
    order = get_attr(op, "order")
    if order in ("acquire", "acq_rel", "seq_cst"):
        return True
    loop = enclosing(op, "scf.while") if order or (op.name == "tile.atomic" and has_uses(op.result)) else None
    return loop is not None and not walk(loop, *COLLECTIVE_OPS)


def releases(op: Op) -> bool:
    """Whether others may take `op` as a signal that all before it is done."""
    if op.name not in ("tile.store", "tile.atomic", "tile.copy", *FOREIGN_OPS):
        return op.name in RELEASING_OPS or (op.name == "tile.barrier" and "key" in op.attributes)
    return get_attr(op, "order") in ("release", "acq_rel", "seq_cst")


def orders_its_accesses(loop: Op) -> bool:
    """Whether the loop waits or signals, so that no access may leave it."""
    has_order = any("order" in access.op.attributes for access in accesses_in(loop))
    fences = ("tile.copy_wait", "tile.fence", "tile.proxy_fence", "tile.warp_barrier")
    return has_order or bool(walk(loop, *EXPLICIT_SYNC_OPS, *fences))


def runs_once(op: Op) -> bool:
    """Whether `op` is foreign code that the threads which share an iteration must not all run."""
    return op.name in FOREIGN_OPS and "repeatable" not in op.attributes


def may_publish(access: Op) -> bool:
    """Whether another block could take an access as a signal. A floating-point sum that nothing reads is just data."""
    if get_attr(access, "order", "relaxed") != "relaxed" or access.name != "tile.atomic":
        return "order" in access.attributes or access.name == "tile.signal"
    is_sum = get_attr(access, "combiner") == "add" and is_float(buffer_type(access.buffer).element)
    return not is_sum or has_uses(access.result) or enclosing(access, "tile.parallel") is None


def waits_for_others(root: Op) -> list[Op]:
    """The ops in `root` after which global memory may hold what another block, launch or device has written."""
    flags = [op for op in walk(root, "tile.load", "tile.atomic", *FOREIGN_OPS) if acquires(op)]
    return [*flags, *walk(root, "tile.await_previous", "tile.cluster_wait", "tile.fence", "tile.wait")]


def repeatable_waits(kernel: Op) -> list[Op]:
    """The waits that each role may make for itself, however late, since the kernel only ever raises their flags."""
    if not (waits := walk(kernel, "tile.wait")):
        return []

    def raises(write: Access) -> bool:
        value = getattr(write.op, "value", None)
        is_integer = value is not None and isinstance(value.type, ir.IntegerType)
        return write.combiner == "add" and is_integer and Integers().bounds(value).low >= 0

    lowered = {access.storage for access in accesses_in(kernel, "global") if access.writes and not raises(access)}
    return [op for op in waits if storage_of(root_of(op.flags)) not in lowered]
