"""The bytes that a statement touches, and which touches must be ordered. `tile-insert-barriers` orders them."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import NamedTuple

from tilec.analysis.effects import ELEMENT_OPS, Access, accesses_in
from tilec.analysis.footprint import shared_range
from tilec.analysis.gemms import choose_implementation
from tilec.analysis.hazards import Hazards
from tilec.analysis.threads.exchanges import may_reach
from tilec.analysis.threads.owners import Owners, owners_in_loop, owners_of, stay_in_warps, stay_on_threads
from tilec.ir.annotations import WARP_PRIVATE
from tilec.ir.control import SCRATCH
from tilec.ir.structure import Op, current_threads, enclosing
from tilec.ir.windows import window_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled


class Touch(NamedTuple):
    """An access to some bytes of shared memory, or to global memory. `kind` is "read", "write" or "atomic"."""

    start: int
    stop: int
    kind: str
    by_engine: bool = False
    # The thread range in which it was made, if that range orders itself against the others by hand.
    role: range | None = None
    # Atomics commute only within one buffer, not with those on another that had the bytes before.
    atomic_on: Hashable = None
    # The buffer, if each warp keeps to its own part of it, and whether the warp has met since.
    private_to: int | None = None
    warp_has_met: bool = False
    owners: Owners | None = None
    # In global memory: its number, those of the touches that it must follow, and of these the ones by its own issuer.
    number: int | None = None
    follows: frozenset[int] = frozenset()
    follows_own: frozenset[int] = frozenset()
    # For a bulk store in flight: the outermost loop round it that has started another trip since.
    carrier: Op | None = None

    @property
    def is_global(self) -> bool:
        return self.number is not None

    def overlaps(self, other: Touch) -> bool:
        return self.start < other.stop and other.start < self.stop

    def stays_in_warp(self, other: Touch) -> bool:
        is_private = self.private_to is not None and self.private_to == other.private_to
        return is_private or (not self.by_engine and not other.by_engine and stay_in_warps(self.owners, other.owners))

    def conflicts(self, later: Touch) -> bool:
        if self.role is not None and later.role is not None and self.role != later.role:
            return False
        if self.is_global or later.is_global:
            return self.number in later.follows
        commute = self.kind == later.kind != "write" and self.atomic_on == later.atomic_on
        return self.overlaps(later) and not (commute or stay_on_threads(self.owners, later.owners))


def _tmem_touch(access: Access, target: Target) -> Touch:
    """A buffer in tensor memory stands for one byte beyond shared memory. The engine keeps its own work in order."""
    place, issued = 2**32 + abs(hash(access.root)), access.op.name in ("tile.gemm", "tile.scale_copy")
    touch, threads = Touch(place, place + 1, "write" if access.writes else "read"), current_threads(access.op)
    if access.op.name == "tile.tmem_copy" and (len(threads) == target.role_size or window_of(access.buffer).is_whole):
        # Such copies by the same threads give a cell to the same warp, and each waits for all its lanes.
        return touch._replace(owners=Owners(hash((place, threads)), bytes(2)))
    return touch._replace(kind="atomic") if issued else touch


def _global_touches(hazards: Hazards) -> dict[Access, Touch]:
    """Only an access that meets another is tracked."""
    pairs = [*hazards.of_others.items(), *hazards.of_issuer.items()]
    involved = dict.fromkeys(access for later, earlier in pairs if earlier for access in (later, *earlier))
    numbers, touches = {access: number for number, access in enumerate(involved)}, {}
    for access, number in numbers.items():
        others, own = (
            frozenset(map(numbers.__getitem__, kind.get(access, ()))) for kind in (hazards.of_others, hazards.of_issuer)
        )
        kind = "write" if access.writes else "read"
        touches[access] = Touch(0, 0, kind, access.by_engine, number=number, follows=others | own, follows_own=own)
    return touches


class Touches:
    """A kernel that disables `barriers` orders its own buffers, so only the compiler's are tracked there."""

    def __init__(self, kernel: Op, hazards: Hazards, target: Target) -> None:
        self.target = target
        self._touches: dict[Op, list[Touch]] = {}
        self._owners: dict[Op, Owners | None] = {}
        self._shared_range = functools.cache(shared_range)
        self._orders_all = is_enabled(kernel, "barriers")
        self._global_touches = _global_touches(hazards) if self._orders_all else {}

    @functools.cached_property
    def by_number(self) -> dict[int | None, Access]:
        return {touch.number: access for access, touch in self._global_touches.items()}

    def whole(self, root: Op, kind: str, by_engine: bool = False) -> Touch:
        taken, private_to = self._shared_range(root), hash(root) if WARP_PRIVATE in root.attributes else None
        return Touch(taken.start, taken.stop, kind, by_engine, private_to=private_to)

    def is_tracked(self, root: Op) -> bool:
        return self._orders_all or SCRATCH in root.attributes

    def of(self, op: Op) -> list[Touch]:
        if op not in self._touches:
            self._touches[op] = self.of_accesses(accesses_in(op))
        return self._touches[op]

    def _owners_of(self, access: Access) -> Owners | None:
        if access.op.name not in ELEMENT_OPS:
            return None
        if access.op not in self._owners:
            loop = enclosing(access.op, "tile.parallel")
            self._owners[access.op] = (
                owners_in_loop(access, loop, self.target.warp_size) if loop else owners_of(access, may_reach(access.op))
            )
        return self._owners[access.op]

    def of_accesses(self, accesses: list[Access]) -> list[Touch]:
        found: set[Touch] = set()
        for access in accesses:
            op = access.op
            if access.scope == "tmem":
                found.add(_tmem_touch(access, self.target))
                continue
            if access.scope != "shared":
                found.update([self._global_touches[access]] if access in self._global_touches else [])
                continue
            # These two are ordered by their mbarriers, and bring their own fences.
            is_signalled = op.name == "tile.cancel_cluster" or (
                op.name == "tile.bulk_copy" and enclosing(op, "tile.elected")
            )
            if is_signalled or not self.is_tracked(access.root):
                continue
            implementation = choose_implementation(op, self.target) if op.name == "tile.gemm" else None
            # The threads themselves load a sparse gemm's metadata.
            is_metadata = op.name == "tile.gemm" and op.metadata is not None and access.buffer == op.metadata
            is_read_by_gemm = op.name == "tile.retire" or bool(implementation and implementation.asynchronous)
            is_read_by_gemm |= "only_by_engine" in op.attributes
            by_engine = access.by_engine or (is_read_by_gemm and not is_metadata)
            kind = "atomic" if access.combiner else "write" if access.writes else "read"
            touch = self.whole(access.root, kind, by_engine)
            if "by_engine" in op.attributes:
                # Foreign code may touch a buffer both ways.
                found.add(touch._replace(by_engine=True))
            found.add(
                touch._replace(
                    owners=self._owners_of(access), atomic_on=access.combiner and (hash(access.root), access.combiner)
                )
            )
        return list(found)
