"""The bytes that a statement touches, and which touches must be ordered. `tile-insert-barriers` orders them."""

from __future__ import annotations

from typing import NamedTuple

from tilec.ir.control import SCRATCH
from tilec.ir.structure import Op, current_threads, enclosing
from tilec.target import Target

from .analysis.effects import ELEMENT_OPS, Access, accesses_in, by_root
from .analysis.exchanges import may_reach
from .analysis.footprint import shared_range
from .analysis.gemms import choose_implementation
from .analysis.owners import Owners, owners_of, stay_on_threads
from .passes import is_enabled
from .select_copies import WARP_PRIVATE


class Touch(NamedTuple):
    """An access to some bytes. `kind` is "read", "write" or "atomic", or "store" for a write to a global tensor."""

    start: int
    stop: int
    kind: str
    by_engine: bool = False
    # The thread range in which it was made, if that range orders itself against the others by hand.
    role: range | None = None
    # Atomics commute only within one buffer, not with those on another that had the bytes before.
    atomic_on: int | None = None
    # The parallel loop that touches a global tensor. It is taken to touch new elements, or its own, each time it runs.
    loop: int | None = None
    # The buffer, if each warp keeps to its own part of it, and whether the warp has met since.
    private_to: int | None = None
    warp_has_met: bool = False
    owners: Owners | None = None

    def overlaps(self, other: Touch) -> bool:
        return self.start < other.stop and other.start < self.stop

    def stays_in_warp(self, other: Touch) -> bool:
        return self.private_to is not None and self.private_to == other.private_to

    def conflicts(self, other: Touch) -> bool:
        by_hand = self.role is not None and other.role is not None and self.role != other.role
        commute = self.kind == other.kind != "write" and self.atomic_on == other.atomic_on
        own = self.loop is not None and self.loop == other.loop
        return self.overlaps(other) and not (by_hand or commute or own or stay_on_threads(self.owners, other.owners))


def whole_touch(root: Op, kind: str, by_engine: bool = False) -> Touch:
    taken = shared_range(root)
    atomic_on, private_to = (hash(root) if it else None for it in (kind == "atomic", WARP_PRIVATE in root.attributes))
    return Touch(taken.start, taken.stop, kind, by_engine, atomic_on=atomic_on, private_to=private_to)


def _tmem_touch(access: Access) -> Touch:
    """A buffer in tensor memory stands for one byte beyond shared memory. The engine keeps its own work in order."""
    place, issued = 2**32 + abs(hash(access.root)), access.op.name in ("tile.gemm", "tile.scale_copy")
    return Touch(place, place + 1, "atomic" if issued else "write" if access.writes else "read")


def _global_touches(kernel: Op, target: Target) -> dict[Op, list[Touch]]:
    """Each tensor stands for one byte below shared memory."""
    touches: dict[Op, list[Touch]] = {}
    for number, accesses in enumerate(by_root(accesses_in(kernel, "global")).values()):
        found: list[tuple[Op, Touch]] = []
        for access in accesses:
            loop, threads = enclosing(access.op, "tile.parallel"), current_threads(access.op)
            whole_warps = threads.start % target.barrier_unit == threads.stop % target.barrier_unit == 0
            if loop is not None and (whole_warps or len(threads) == kernel.threads.value):
                kind = "atomic" if access.op.name == "tile.atomic" else "store" if access.writes else "read"
                found.append((access.op, Touch(-number - 1, -number, kind, loop=hash(loop))))
        if len({touch.kind for _, touch in found}) > 1:
            for op, touch in found:
                touches.setdefault(op, []).append(touch)
    return touches


class Touches:
    """A kernel that disables `barriers` orders its own buffers, so only the compiler's are tracked there."""

    def __init__(self, kernel: Op, target: Target) -> None:
        self.target = target
        self._touches: dict[Op, list[Touch]] = {}
        self._owners: dict[Op, Owners | None] = {}
        self._orders_all = is_enabled(kernel, "barriers")
        self._global_touches = _global_touches(kernel, target) if self._orders_all else {}

    def is_tracked(self, root: Op) -> bool:
        return self._orders_all or SCRATCH in root.attributes

    def of(self, op: Op) -> list[Touch]:
        if op not in self._touches:
            self._touches[op] = self.of_accesses(accesses_in(op))
        return self._touches[op]

    def _owners_of(self, access: Access) -> Owners | None:
        if access.op.name not in ELEMENT_OPS or enclosing(access.op, "tile.parallel"):
            return None
        if access.op not in self._owners:
            self._owners[access.op] = owners_of(access, may_reach(access.op))
        return self._owners[access.op]

    def of_accesses(self, accesses: list[Access]) -> list[Touch]:
        found: set[Touch] = set()
        for access in accesses:
            op = access.op
            if access.scope == "tmem":
                found.add(_tmem_touch(access))
                continue
            if access.scope != "shared":
                found.update(self._global_touches.get(op, ()))
                continue
            if not self.is_tracked(access.root) or (op.name == "tile.bulk_copy" and enclosing(op, "tile.elected")):
                continue
            implementation = choose_implementation(op, self.target) if op.name == "tile.gemm" else None
            by_engine = op.name in ("tile.bulk_copy", "tile.scale_copy") or bool(
                implementation and implementation.asynchronous
            )
            kind = "atomic" if op.name == "tile.atomic" else "write" if access.writes else "read"
            found.add(whole_touch(access.root, kind, by_engine)._replace(owners=self._owners_of(access)))
        return list(found)
