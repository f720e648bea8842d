"""Checks the registers that an asynchronous matrix product goes on using after it is issued.

ptxas coalesces the moves that LLVM puts around such registers, so a move passes their state on and is not an access.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilec.errors import RaceError
from tilec.sim.machine.block import Block, Group, Step
from tilec.sim.machine.clocks import CommitGroups
from tilec.sim.machine.lanes import Array
from tilec.sim.machine.reports import describe_action
from tilec.sim.ptx.decoding import Instruction
from tilec.sim.ptx.symbols import Register

# What is kept for each register and thread: the times at which a product last took it as accumulator or as any
# operand, the times at which other code last wrote it or touched it at all, and the steps that did so.
_ACCUMULATING, _LENT, _LENDER, _WRITTEN, _TOUCHED, _TOUCHER = range(6)


class MatrixQueue(CommitGroups):
    def __init__(self, block: Block) -> None:
        super().__init__(block.size)
        self.finished = np.zeros(block.size, np.int32)
        self.fenced = np.zeros(block.size, np.int32)
        self.history: Array | None = None

    def fence(self, group: Group) -> None:
        self.fenced[group.index] = group.block.machine.now


class _Watcher:
    def __init__(self, listing: Sequence[Instruction]) -> None:
        copies: dict[Register, list[Register]] = {}
        for instruction in filter(_is_copy, listing):
            copies.setdefault(instruction.reads[0], []).append(instruction.writes[0])
            copies.setdefault(instruction.writes[0], []).append(instruction.reads[0])
        self.slots: dict[Register, int] = {}
        pending = [register for instruction in listing for register in instruction.lent]
        while pending:
            register = pending.pop()
            if register not in self.slots:
                self.slots[register] = len(self.slots)
                pending += copies.get(register, ())
        self.names = [listing[0].symbols.register_names[register] for register in self.slots]

    def _state(self, group: Group) -> tuple[MatrixQueue, Array]:
        queue = group.block.unit(MatrixQueue)
        if queue.history is None:
            queue.history = np.zeros((6, len(self.slots), group.block.size), np.int32)
        return queue, queue.history

    def _slots(self, registers: Sequence[Register]) -> Array:
        return np.array([self.slots[register] for register in registers if register in self.slots], np.int64)

    def _race(
        self, group: Group, instruction: Instruction, slots: Array, found: Array, other: int, reason: str
    ) -> RaceError:
        row, lane = np.argwhere(found)[0]
        block, slot, thread = group.block, slots[row], group.threads[lane]
        earlier = block.machine.sites[self._state(group)[1][other, slot, thread]]
        return RaceError(
            f"race on the register {self.names[slot]}: {reason}\n"
            f"{describe_action('used', block.identity, thread, earlier)}\n"
            f"{describe_action('used', block.identity, thread, instruction.site)}"
        )

    def _require_free(self, group: Group, instruction: Instruction, slots: Array, use: int) -> None:
        queue, history = self._state(group)
        busy = history[use][group.rows(slots)] > queue.finished[group.index]
        if busy.any():
            reason = "an asynchronous wgmma owns it until a wgmma.wait_group covers that wgmma"
            raise self._race(group, instruction, slots, busy, _LENDER, reason)

    def product(self, instruction: Instruction, step: Step) -> Step:
        lent, accumulators = self._slots(instruction.lent), self._slots(instruction.writes)
        inputs = np.setdiff1d(lent, accumulators)

        def run(group: Group) -> bool | None:
            queue, history = self._state(group)
            fenced, machine = queue.fenced[group.index], group.block.machine
            if not fenced.all():
                raise group.error(instruction.site, "a wgmma.fence is missing before the first wgmma", RaceError)
            for slots, use in ((accumulators, _TOUCHED), (inputs, _WRITTEN)):
                unfenced = history[use][group.rows(slots)] > fenced
                if unfenced.any():
                    reason = "a wgmma.fence is missing between this access and the wgmma"
                    raise self._race(group, instruction, slots, unfenced, _TOUCHER, reason)
            self._require_free(group, instruction, inputs, _ACCUMULATING)
            machine.now += 1
            history[_ACCUMULATING][group.rows(accumulators)] = history[_LENT][group.rows(lent)] = machine.now
            history[_LENDER][group.rows(lent)] = instruction.number
            return step(group)

        return run

    def copy(self, instruction: Instruction, step: Step) -> Step:
        source, target = self.slots[instruction.reads[0]], self.slots[instruction.writes[0]]

        def run(group: Group) -> bool | None:
            history = self._state(group)[1]
            history[:, target, group.index] = history[:, source, group.index]
            # A value that is copied to many places may be read for reasons that have nothing to do with this copy.
            history[_TOUCHED, target, group.index] = history[_WRITTEN, source, group.index]
            return step(group)

        return run

    def access(self, instruction: Instruction, step: Step) -> Step:
        reads, writes = self._slots(instruction.reads), self._slots(instruction.writes)
        # LLVM is free to sink constants and the packing of halves below a fence, and ptxas lifts them out again.
        touched = np.union1d(reads, writes) if instruction.name != "mov" else reads[:0]

        def run(group: Group) -> bool | None:
            history, machine = self._state(group)[1], group.block.machine
            if len(reads):
                self._require_free(group, instruction, reads, _ACCUMULATING)
            if len(writes):
                self._require_free(group, instruction, writes, _LENT)
            if len(touched):
                machine.now += 1
                history[_TOUCHED][group.rows(touched)] = machine.now
                history[_TOUCHER][group.rows(touched)] = instruction.number
                if len(writes):
                    history[_WRITTEN][group.rows(writes)] = machine.now
            return step(group)

        return run

    def watch(self, instruction: Instruction, step: Step) -> Step:
        if instruction.lent:
            return self.product(instruction, step)
        if not any(register in self.slots for register in (*instruction.reads, *instruction.writes)):
            return step
        return self.copy(instruction, step) if _is_copy(instruction) else self.access(instruction, step)


def _is_copy(instruction: Instruction) -> bool:
    reads, writes = instruction.reads, instruction.writes
    return instruction.name == "mov" and len(reads) == len(writes) == 1 and reads[0].width == writes[0].width


def watch_lent_registers(listing: Sequence[Instruction], steps: list[Step]) -> list[Step]:
    if not any(instruction.lent for instruction in listing):
        return steps
    watcher = _Watcher(listing)
    return [watcher.watch(instruction, step) for instruction, step in zip(listing, steps)]
