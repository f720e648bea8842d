"""Each thread's asynchronous copies from global to shared memory.

Like all asynchronous work here, a copy moves its bytes when it is issued. The race check treats them as its own
until it has been waited for.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec.errors import MemoryAccessError
from tilec.sim.machine.access import Access, Kind
from tilec.sim.machine.block import Block, Group, Step
from tilec.sim.machine.clocks import Channel, CommitGroups, join
from tilec.sim.machine.lanes import Array
from tilec.sim.machine.memory import Memory
from tilec.sim.machine.transaction_barrier import TransactionBarrier
from tilec.sim.ptx.addressing import accessing, take_cache_hints
from tilec.sim.ptx.decoding import Instruction, Reader, decodes
from tilec.sim.ptx.instructions.mbarriers import on_barriers
from tilec.sim.ptx.state import block_of


class CopyGroups(CommitGroups):
    def __init__(self, block: Block) -> None:
        super().__init__(block.size)


def take_pending_groups(instruction: Instruction) -> int:
    pending = instruction.constant(0)
    if not 0 <= pending < CommitGroups.DEPTH:
        raise ValueError(f"at most {CommitGroups.DEPTH - 1} groups can stay pending")
    return pending


def _source_size(instruction: Instruction, size: int) -> Reader:
    if len(instruction.operands) - take_cache_hints(instruction) == 3:
        return instruction.source(str(size), "u32", full=True)
    register = instruction.register(instruction.names(3)[0].lstrip("!"))
    if register is None or register.width:
        return instruction.source(3, "u32", full=True)
    read_ignored = instruction.source(3, "pred")
    return lambda group: np.where(read_ignored(group), 0, size)


@decodes("cp.async")
def copy(instruction: Instruction) -> Step:
    size, site = instruction.constant(2), instruction.site
    if size not in ((4, 8, 16) if instruction.choice(("ca", "cg")) == "ca" else (16,)):
        raise ValueError(f"it cannot copy {size} bytes")
    instruction.choice(("shared", "shared::cta"))
    instruction.require("global")
    read_size, read_source = _source_size(instruction, size), instruction.address(1)

    def fetch(group: Group, length: int, into: Array) -> None:
        """Reads the first `length` bytes of each source, in the fewest aligned pieces."""
        space, sources = block_of(group).grid.global_space, read_source(group)
        if length > size:
            raise group.error(site, f"a copy of {size} bytes is given a source of {length}", MemoryAccessError)
        done = 0
        while done < length:
            piece = 1 << (length - done).bit_length() - 1
            access = Access(group, site, Kind.READ, sources + done, piece, Channel.COPY)
            if piece < size and (sources % size).any():
                raise space.misaligned(access, int((sources % size).argmax()), size)
            memory = space.locate(access)
            if memory is None:
                for thread in group.by_span(1):
                    fetch(thread, length, into)
                return
            into[group.index, done : done + piece] = memory.load(group, access).view(np.uint8).reshape(-1, piece)
            done += piece

    def perform(group: Group, memory: Memory, access: Access) -> None:
        data = np.zeros((group.block.size, size), np.uint8)
        for part, length in group.by_value(read_size(group)):
            fetch(part, length, data)
        memory.store(group, access, data[group.index])

    return accessing(instruction, 0, "shared", Kind.WRITE, size, perform, Channel.COPY)


@decodes("cp.async.commit_group")
def commit(instruction: Instruction) -> Step:
    return lambda group: group.block.unit(CopyGroups).commit(group)


def _waiting(pending: int) -> Callable[[Group], None]:
    return lambda group: group.block.unit(CopyGroups).wait(group, pending, group.block.clocks.own[Channel.COPY])


@decodes("cp.async.wait_group")
def wait(instruction: Instruction) -> Step:
    return _waiting(take_pending_groups(instruction))


@decodes("cp.async.wait_all")
def wait_for_all(instruction: Instruction) -> Step:
    finish = _waiting(0)

    def run(group: Group) -> None:
        group.block.unit(CopyGroups).commit(group)
        finish(group)

    return run


@decodes("cp.async.mbarrier.arrive")
def arrive_when_done(instruction: Instruction) -> Step:
    instruction.require("b64")
    # Otherwise the instruction adds the arrival that it makes.
    counts = instruction.flag("noinc")

    def perform(group: Group, barrier: TransactionBarrier) -> None:
        clocks = group.block.clocks
        released = join(clocks.release(group), clocks.fact(Channel.COPY, group.agents, group.block.machine.now))
        barrier.update(group, instruction.site, released, group.count if counts else 0)

    return on_barriers(instruction, 0, perform, local=True)
