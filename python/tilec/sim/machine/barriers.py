"""Barriers that block: those of a warp, the numbered ones of a block, and the one of a cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tilec.sim.machine.block import Block, Group
from tilec.sim.machine.clocks import NOTHING, Knowledge, join
from tilec.sim.machine.lanes import spans_of, widen
from tilec.sim.machine.scheduler import describe_wait


class Waiter(NamedTuple):
    bits: int
    step: int
    # Given the waiting threads, the number of votes in favour, and the number of voters.
    deliver: Callable[[Group, int, int], None] | None = None


@dataclass
class _Round:
    expected: int | None
    arrived: int = 0
    votes: int = 0
    known: Knowledge = field(default_factory=dict)
    waiters: list[Waiter] = field(default_factory=list)


class BlockBarriers:
    """Numbered barriers. They count whole warps, and a warp arrives when all its live threads have."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.rounds: dict[int, _Round] = {}

    def arrive(
        self, group: Group, number: int, expected: int | None, step: int, waiter: Waiter | None, votes: int = 0
    ) -> None:
        """`expected` is None for the whole block. `votes` is the set of threads whose predicate is true."""
        block, warp_size = self.block, self.block.machine.warp_size
        current = self.rounds.setdefault(number, _Round(expected))
        if (current.expected or block.size) != (expected or block.size):
            counts = f"{current.expected or block.size} and {expected or block.size}"
            raise group.error(block.machine.sites[step], f"barrier {number} is given thread counts of both {counts}")
        if expected and group.bits & (group.bits - 1):
            warps = list(group.by_span(warp_size))
            if len(warps) > 1 and self._count(current) + len(warps) * warp_size > expected:
                for warp in warps:
                    self.arrive(warp, number, expected, step, waiter, votes)
                return
        if current.arrived & group.bits:
            raise group.error(block.machine.sites[step], f"a warp arrives twice at one round of barrier {number}")
        current.arrived |= group.bits
        current.votes += (votes & group.bits).bit_count()
        current.known = join(current.known, block.clocks.release(group))
        if waiter is not None:
            current.waiters.append(waiter._replace(bits=group.bits))
        self._complete(number)

    def _count(self, current: _Round) -> int:
        warp_size, missing = self.block.machine.warp_size, self.block.live & ~current.arrived
        return (widen(current.arrived, warp_size) & ~widen(missing, warp_size)).bit_count()

    def _complete(self, number: int) -> None:
        block, current = self.block, self.rounds[number]
        if self._count(current) < current.expected if current.expected else block.live & ~current.arrived:
            return
        del self.rounds[number]
        # The barrier could not have opened before these threads exited, so it orders what they did.
        members = widen(current.arrived, block.machine.warp_size) if current.expected else block.everyone
        if exited := members & block.everyone & ~block.live:
            current.known = join(current.known, block.clocks.release(block.group(exited)))
        for waiter in current.waiters:
            if waiter.deliver is not None:
                waiter.deliver(block.group(waiter.bits), current.votes, current.arrived.bit_count())
            block.resume(waiter.bits, waiter.step + 1)
        if current.waiters:
            block.clocks.adopt(sum(waiter.bits for waiter in current.waiters), current.known)

    def threads_exited(self) -> None:
        for number in list(self.rounds):
            self._complete(number)

    def describe_waits(self) -> list[str]:
        block, waits = self.block, []
        for number, current in self.rounds.items():
            expected = current.expected or block.live.bit_count()
            what = f"waiting on barrier {number}, which has seen {current.arrived.bit_count()} of {expected} threads"
            steps: dict[int, int] = {}
            for waiter in current.waiters:
                steps[waiter.step] = steps.get(waiter.step, 0) | waiter.bits
            waits += [describe_wait(block, bits, what, block.machine.sites[step]) for step, bits in steps.items()]
        return waits


class WarpBarriers:
    """Lanes meet by naming the same members, even from different instructions."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.waiting: dict[int, list[Waiter]] = {}

    def arrive(self, group: Group, lanes: int, step: int) -> None:
        for span in spans_of(group.bits, self.block.machine.warp_size):
            members = lanes * (span & -span)
            if group.bits & span & ~members:
                raise group.error(self.block.machine.sites[step], "a thread is missing from its own member mask")
            self.waiting.setdefault(members, []).append(Waiter(group.bits & span, step))
            self._complete(members)

    def _complete(self, members: int) -> None:
        block = self.block
        arrived = sum(waiter.bits for waiter in self.waiting[members])
        if not members & block.live & ~arrived:
            block.clocks.adopt(arrived, block.clocks.release(block.group(members & block.everyone)))
            for waiter in self.waiting.pop(members):
                block.resume(waiter.bits, waiter.step + 1)

    def threads_exited(self) -> None:
        for members in list(self.waiting):
            self._complete(members)

    def describe_waits(self) -> list[str]:
        return [
            describe_wait(self.block, bits, "waiting for the rest of the warp", self.block.machine.sites[step])
            for waiters in self.waiting.values()
            for bits, step, _ in waiters
        ]


class ClusterBarrier:
    """One block's share of the barrier of its cluster, where arriving and waiting are separate."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.arrived = 0
        self.may_pass = 0
        self.released: Knowledge = NOTHING
        self.published: Knowledge = NOTHING
        self.waiters: list[Waiter] = []

    def arrive(self, group: Group, step: int, released: Knowledge) -> None:
        # Every block needs its share from now on, since a block that exits may be the one to open the barrier.
        for block in self.block.cluster:
            block.unit(ClusterBarrier)
        if group.bits & (self.arrived | self.may_pass):
            raise group.error(self.block.machine.sites[step], "a thread arrives at the cluster barrier twice")
        self.arrived |= group.bits
        self.released = join(self.released, released)
        self.threads_exited()

    def wait(self, group: Group, step: int) -> None:
        passing = group.bits & self.may_pass
        if passing:
            self.may_pass &= ~passing
            self.block.clocks.acquire(passing, self.published)
            self.block.resume(passing, step + 1)
        if group.bits & ~passing:
            self.waiters.append(Waiter(group.bits & ~passing, step))

    def threads_exited(self) -> None:
        shares = [block.unit(ClusterBarrier) for block in self.block.cluster]
        if any(share.block.live & ~share.arrived for share in shares) or not any(share.arrived for share in shares):
            return
        known = NOTHING
        for share in shares:
            known = join(known, share.released)
        self.block.machine.changes += 1
        for share in shares:
            share.may_pass, share.arrived, share.published, share.released = share.arrived, 0, known, NOTHING
            waiters, share.waiters = share.waiters, []
            for waiter in waiters:
                share.wait(share.block.group(waiter.bits), waiter.step)

    def describe_waits(self) -> list[str]:
        block = self.block
        seen = sum(other.unit(ClusterBarrier).arrived.bit_count() for other in block.cluster)
        expected = sum(other.live.bit_count() for other in block.cluster)
        what = f"waiting on the cluster barrier, which has seen {seen} of {expected} threads"
        return [describe_wait(block, bits, what, block.machine.sites[step]) for bits, step, _ in self.waiters]
