"""Ordering through memory: release and acquire on atomics, and fences beside relaxed ones.

The threads of one instruction release together and acquire together.
"""

from __future__ import annotations

from typing import NamedTuple

from tilec.sim.machine.access import Access
from tilec.sim.machine.block import Block, Group
from tilec.sim.machine.clocks import NOTHING, Knowledge, join, join_all
from tilec.sim.machine.lanes import Array
from tilec.sim.machine.memory import Memory


class Ordering(NamedTuple):
    acquires: bool
    releases: bool
    # Whether the scope is no wider than the block.
    block_only: bool


class Message(NamedTuple):
    """What a location passes on: to any thread, and to the threads of single blocks."""

    wide: Knowledge
    narrow: dict[object, Knowledge]

    def merge(self, other: Message) -> Message:
        narrow = {block: join(self.narrow.get(block, NOTHING), known) for block, known in other.narrow.items()}
        return Message(join(self.wide, other.wide), {**self.narrow, **narrow})


def _locations(access: Access) -> set[int]:
    """Each word of a vector carries a message of its own."""
    return {address + word for address in access.addresses.tolist() for word in range(0, access.size, 4)}


class Signals:
    def __init__(self, block: Block) -> None:
        self.block = block
        # What threads had done at their latest fence, which a relaxed write then passes on.
        self.fenced: list[tuple[int, Message]] = []
        # What relaxed reads have picked up, by set of threads, which the next fence acquires.
        self.observed: dict[int, Message] = {}
        self.latest_polls: dict[int, int] = {}

    def _release(self, group: Group, block_only: bool) -> Message:
        known = self.block.clocks.release(group)
        return Message(NOTHING if block_only else known, {self.block.identity: known})

    def _acquire(self, bits: int, message: Message, block_only: bool) -> None:
        nearby = message.narrow.get(self.block.identity, NOTHING)
        self.block.clocks.acquire(bits, nearby if block_only else join(nearby, message.wide))

    def fence(self, group: Group, ordering: Ordering) -> None:
        if ordering.acquires:
            for bits, message in list(self.observed.items()):
                if bits & group.bits:
                    self._acquire(bits & group.bits, message, ordering.block_only)
                    if not bits & ~group.bits and not ordering.block_only:
                        del self.observed[bits]
        if ordering.releases:
            message = self._release(group, ordering.block_only)
            if ordering.block_only:
                wide = join_all(earlier.wide for bits, earlier in self.fenced if bits & group.bits)
                message = message._replace(wide=wide)
            self.fenced = [(bits & ~group.bits, earlier) for bits, earlier in self.fenced if bits & ~group.bits]
            self.fenced.append((group.bits, message))

    def fenced_by(self, group: Group) -> Knowledge:
        """What a relaxed arrival at a barrier passes on."""
        return join_all(message.narrow[self.block.identity] for bits, message in self.fenced if bits & group.bits)

    def read(self, group: Group, memory: Memory, access: Access, ordering: Ordering) -> None:
        if not memory.messages:
            return
        found = (memory.messages.get(address) for address in _locations(access))
        for message in {id(message): message for message in found if message is not None}.values():
            if ordering.acquires:
                self._acquire(group.bits, message, ordering.block_only)
            else:
                self._keep_for_fence(group, message)

    def observe(self, group: Group, known: Knowledge) -> None:
        """Notes what a relaxed wait on a barrier has picked up."""
        self._keep_for_fence(group, Message(NOTHING, {self.block.identity: known}))

    def _keep_for_fence(self, group: Group, message: Message) -> None:
        earlier = self.observed.get(group.bits)
        self.observed[group.bits] = message if earlier is None else earlier.merge(message)

    def write(self, group: Group, memory: Memory, access: Access, ordering: Ordering, keeps_earlier: bool) -> None:
        """A read-modify-write passes on the earlier message too, where a store replaces it."""
        sent = [message for bits, message in self.fenced if bits & group.bits]
        if ordering.releases:
            sent.append(self._release(group, ordering.block_only))
        if not sent:
            if memory.messages and not keeps_earlier:
                for address in _locations(access):
                    memory.messages.pop(address, None)
            return
        message = sent[0]
        for other in sent[1:]:
            message = message.merge(other)
        # Many locations hold the same message, and the originals are kept so that their identities stay unique.
        merged: dict[int, tuple[Message, Message]] = {}
        for address in _locations(access):
            earlier = memory.messages.get(address) if keeps_earlier else None
            if earlier is not None and id(earlier) not in merged:
                merged[id(earlier)] = (earlier, earlier.merge(message))
            memory.messages[address] = message if earlier is None else merged[id(earlier)][1]

    def poll(self, group: Group, step: int, memory: Memory, access: Access, values: Array) -> None:
        """Treats a read that gives the same as last time as a turn of a spin loop."""
        place, seen = hash((step, group.bits, access.addresses.tobytes())), hash(values.tobytes())
        if self.latest_polls.get(place) != seen:
            self.latest_polls[place] = seen
            self.block.machine.changes += 1
            self.block.polling &= ~group.bits
        else:
            address = int(access.addresses[0])
            self.block.poll_failed(group, step, lambda: f"{memory.describe(address)}, which stays {values[0]}")
