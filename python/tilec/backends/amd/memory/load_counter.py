"""Turns the waits for groups of loads to LDS into waits on `vmcnt`, which counts single loads.

Loads end in order, so a group has ended when no more are in flight than were issued after it. A group may be empty, as
in a loop's last trips, so scalar variables keep that number:

    tile.copy_wait 1  ->  if the loads since the last commit but one are at least 8: vmcnt(8), or else: vmcnt(0)

The constant is the number in a steady trip. The counter also counts other accesses, which only makes a wait longer.
"""

from __future__ import annotations

from collections.abc import Mapping

from tilec._mlir import ir
from tilec._mlir.dialects import rocdl
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.structure import Op, after, ancestors, blocks_of, home_of, statements, walk
from tilec.ir.types import BufferType

from ..counters import MOST_IN_FLIGHT, wait_for_global_memory


class _SteadyCounts:
    """Follows the kernel through its busiest branches, and round each loop until all its groups are in flight."""

    def __init__(self, kernel: Op, issued: Mapping[Op, int], marks: list[Op], depth: int) -> None:
        self.at: dict[Op, int] = {}
        self._issued, self._depth = issued, depth
        self._relevant = {each for op in (*issued, *marks) for each in (op, *ancestors(op))}
        self._follow(kernel, [0] * depth)

    def _follow(self, op: Op, since: list[int]) -> list[int]:
        if op in self._issued:
            return [count + self._issued[op] for count in since]
        if op.name == "tile.copy_commit":
            return [0, *since[:-1]]
        if op.name == "tile.copy_wait":
            self.at[op] = since[op.pending.value]
        elif op.name == "scf.if":
            return max(self._block(block, since) for block in blocks_of(op))
        for block in blocks_of(op) * (self._depth + 1 if op.name in ("scf.for", "scf.while") else 1):
            since = self._block(block, since)
        return since

    def _block(self, block: ir.Block, since: list[int]) -> list[int]:
        for op in filter(self._relevant.__contains__, statements(block)):
            since = self._follow(op, since)
        return since


def _wait(count: int, since: ir.Value) -> None:
    def leaving(in_flight: int) -> list[ir.Value]:
        wait_for_global_memory(in_flight)
        return []

    control.if_else(s.compare("sge", control.load(since, [0]), count), lambda: leaving(count), lambda: leaving(0))


def _variable(kernel: Op) -> ir.Value:
    variable = control.allocate(kernel, "loads", BufferType((1,), "i32", "local"))
    with after(home_of(variable)):
        control.store(s.constant(0), variable, [0])
    return variable


def lower_waits(kernel: Op, issued: Mapping[Op, int]) -> None:
    """`issued` has the ops that load to LDS, each with the number of loads that every wave is sure to make there."""
    marks = walk(kernel, "tile.copy_commit", "tile.copy_wait")
    depth = 1 + max((op.pending.value for op in marks if op.name == "tile.copy_wait"), default=0)
    counts = _SteadyCounts(kernel, issued, marks, depth).at
    # The loads since the last commit, the one before it, and so on.
    since = [_variable(kernel) for _ in range(depth * (depth > 1))]
    for op, count in issued.items():
        with after(op), op.location:
            for variable in since:
                control.store(s.add(control.load(variable, [0]), count), variable, [0])
    for op in marks:
        with ir.InsertionPoint(op), op.location:
            if op.name == "tile.copy_commit":
                # LLVM must not mix the loads of two groups.
                rocdl.sched_barrier(0)
                for variable, value in zip(since, [s.constant(0), *(control.load(each, [0]) for each in since[:-1])]):
                    control.store(value, variable, [0])
            elif op.pending.value and counts[op]:
                _wait(min(counts[op], MOST_IN_FLIGHT), since[op.pending.value])
            else:
                wait_for_global_memory(0)
    for op in marks:
        op.erase()
