"""Cancelling the launch of a cluster that has not started, in order to take over its work."""

from __future__ import annotations

import numpy as np

from tilec.sim.machine.access import Access, Kind
from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.clocks import Channel
from tilec.sim.machine.lanes import Array
from tilec.sim.ptx.addressing import resolve, take_space
from tilec.sim.ptx.decoding import Instruction, Reader, decodes
from tilec.sim.ptx.instructions.mbarriers import find_barrier
from tilec.sim.ptx.instructions.tcgen05 import by_each_thread
from tilec.sim.ptx.state import RANK_SHIFT, PtxBlock, block_of

_ANSWER_BYTES = 16
# Clusters run one at a time here, so the first would otherwise take over all the others.
_MOST_TAKEN = 3


class _Requests:
    def __init__(self, block: PtxBlock) -> None:
        self.taken = 0
        self.has_failed = False


def _wide_register(instruction: Instruction, position: int) -> Reader:
    """Reads a view, by thread of the block and word, of a 128-bit register."""
    register = instruction.register(position)
    if register is None or register.width != _ANSWER_BYTES:
        raise ValueError(f"operand {position + 1} must be a 128-bit register")
    return lambda group: group.block.storage[_ANSWER_BYTES][register.row].view(np.uint32).reshape(-1, 4)


@decodes("mov", types=("b128",))
def join_halves(instruction: Instruction) -> Step:
    instruction.require("b128")
    words, read = _wide_register(instruction, 0), instruction.vector_source(1, "b64", 2)

    def run(group: Group) -> None:
        words(group)[group.index] = read(group).view(np.uint32)

    return run


@decodes("clusterlaunchcontrol.try_cancel")
def try_cancel(instruction: Instruction) -> Step:
    instruction.require("async", "mbarrier::complete_tx::bytes", "b128")
    space, multicasts, site = take_space(instruction), instruction.flag("multicast::cluster::all"), instruction.site
    readers = instruction.address(0), instruction.address(1)

    def next_answer(thread: Group) -> Array:
        block, requests = block_of(thread), thread.block.unit(_Requests)
        if requests.has_failed:
            raise thread.error(site, "a block may not ask to cancel a cluster again once it has been refused")
        requests.has_failed = requests.taken == _MOST_TAKEN or not block.grid.unstarted
        requests.taken += 1
        return np.array([-1, -1, -1, 0] if requests.has_failed else [*block.grid.unstarted.pop(), 1], np.int32)

    def issue(thread: Group) -> None:
        block, answer = block_of(thread), next_answer(thread)
        place, barrier_place = (resolve(thread, space, read(thread))[1] for read in readers)
        for rank in range(len(block.cluster)) if multicasts else [block.rank]:
            shift = rank - block.rank << RANK_SHIFT
            barrier = find_barrier(thread, site, int(barrier_place[0]) + shift, True)
            access = Access(thread, site, Kind.WRITE, place + shift, _ANSWER_BYTES, Channel.TRANSACTION, barrier.agent)
            block.spaces["shared::cluster"].locate_whole(access).store(thread, access, answer)
            barrier.update(thread, site, block.clocks.release(thread), bytes_seen=_ANSWER_BYTES)

    return by_each_thread(issue)


@decodes("clusterlaunchcontrol.query_cancel")
def query(instruction: Instruction) -> Step:
    fields = [*(f"get_first_ctaid::{axis}" for axis in "xyz"), "is_canceled"]
    word = fields.index(instruction.choice(fields))
    write = instruction.target(0, instruction.choice(("pred" if word == 3 else "b32",)))
    instruction.require("b128")
    words = _wide_register(instruction, 1)
    return lambda group: write(group, words(group)[group.index, word])
