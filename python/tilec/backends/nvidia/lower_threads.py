"""Lowers thread ranges, the barriers between their threads, and indices to NVVM."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable
from itertools import takewhile

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm, scf, tile
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.effects import is_pure
from tilec.ir.foreign import BLOCK_BARRIER, foreign_text
from tilec.ir.schedules import in_producer
from tilec.ir.structure import Op, body_of, current_threads, move_into, replace, statements, walk
from tilec.ir.types import parse_type
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass

from . import ptx
from .ptx import WARP
from .registers import drop_overdrawn_budgets, set_registers

_NAMED_BARRIERS = 16
_NUMBERED_BARRIER = re.compile(r"\bbar(?:rier)?\.[\w.]+(?: +|\(i32 (?:noundef )?)(\d+)")


def _lanes_of(threads: range) -> ir.Value | None:
    """The member mask of a range that lies within one warp."""
    within_warp = threads.start // WARP == threads[-1] // WARP
    return s.constant((1 << len(threads)) - 1 << threads.start % WARP) if within_warp else None


def _is_whole_warps(threads: range) -> bool:
    return threads.start % WARP == 0 == threads.stop % WARP


def _leading_waits(elected: Op) -> list[Op]:
    """The waits with which an elected thread starts, and what they need. Its whole warp can make them.

    If one lane spins alone, ptxas takes the warp to be divergent from then on, and keeps nothing in uniform registers.
    No lane can miss a phase, since the election holds the elected one back until all have passed.
    """
    ops = list(takewhile(lambda op: is_pure(op) or op.name == "tile.mbarrier_wait", statements(body_of(elected))))
    return ops[: max((count for count, op in enumerate(ops, 1) if not is_pure(op)), default=0)]


class _Threads:
    def __init__(self, kernel: Op) -> None:
        self.kernel = kernel
        self._barrier_ids: dict[Hashable, int] = {range(kernel.threads.value): 0}
        self._free = list(range(1, _NAMED_BARRIERS))
        if BLOCK_BARRIER.search(text := foreign_text(kernel)):
            # Foreign code knows the program's barriers by their keys, and is least likely to use the last numbers.
            keys = {get_attr(op, "key") for op in walk(kernel, "tile.barrier")}.intersection(range(_NAMED_BARRIERS))
            self._barrier_ids.update({key: key for key in keys})
            taken = keys.union(map(int, _NUMBERED_BARRIER.findall(text)))
            self._free = [number for number in reversed(self._free) if number not in taken]

    def _number_of(self, op: Op, user: Hashable) -> int:
        if user not in self._barrier_ids:
            if not self._free:
                raise PassError(op, f"the kernel needs more than the {_NAMED_BARRIERS} named barriers that a block has")
            self._barrier_ids[user] = self._free.pop(0)
        return self._barrier_ids[user]

    @functools.cached_property
    def warp(self) -> ir.Value:
        return ptx.warp_index(self.kernel)

    def is_in(self, threads: range) -> ir.Value:
        if _is_whole_warps(threads):
            return s.compare("ult", s.sub(self.warp, threads.start // WARP), len(threads) // WARP)
        return s.compare("ult", s.sub(s.thread_id(), threads.start), len(threads))

    def _named_barrier(self, op: Op) -> tuple[ir.Value, ir.Value]:
        """The number of the hardware barrier that `op` uses, and its count of threads."""
        threads, key = current_threads(op), get_attr(op, "key")
        count = get_attr(op, "count", len(threads))
        if count % WARP or (key is None and not _is_whole_warps(threads)):
            raise PassError(
                op, f"a barrier needs whole warps, and this one joins {count} threads from thread {threads.start}"
            )
        number = self._number_of(op, threads if key is None else key)
        if threads == range(get_attr(self.kernel, "team_threads", 0)):
            self._number_of(op, "the second team")
            return s.value_of(s.add(tile.team_id(parse_type("i32")), number)), s.constant(count)
        return s.constant(number), s.constant(count)

    def barrier(self, op: Op) -> None:
        threads, is_named = current_threads(op), "key" in op.attributes
        if not is_named and len(threads) == self.kernel.threads.value:
            nvvm.barrier0()
        elif not is_named and (lanes := _lanes_of(threads)) is not None:
            nvvm.bar_warp_sync(lanes)
        else:
            number, count = self._named_barrier(op)
            if get_attr(op, "arrive_only"):
                nvvm.barrier_arrive(count, barrier_id=number)
            else:
                nvvm.BarrierOp(None, barrierId=number, numberOfThreads=count)

    def block_count(self, op: Op) -> list[ir.Value]:
        threads, word = current_threads(op), parse_type("i32")
        if (lanes := _lanes_of(threads)) is not None:
            return [s.create("math.ctpop", word, nvvm.vote_sync(word, lanes, op.condition, nvvm.VoteSyncKind.ballot))]
        # MLIR 22's `nvvm.barrier` reduces only on barrier 0.
        if len(threads) == self.kernel.threads.value:
            return [ptx.inline("barrier.red.popc.u32 $0, 0, $1;", "=r,b,~{memory}", [op.condition], word)]
        operands = [*self._named_barrier(op), op.condition]
        return [ptx.inline("barrier.red.popc.u32 $0, $1, $2, $3;", "=r,n,n,b,~{memory}", operands, word)]

    def launch_next(self, op: Op) -> None:
        nvvm.griddepcontrol(nvvm.GridDepActionKind.launch_dependents)

    def await_previous(self, op: Op) -> None:
        nvvm.griddepcontrol(nvvm.GridDepActionKind.wait)

    def elected(self, op: Op) -> None:
        threads = current_threads(op)
        whole = _is_whole_warps(threads)
        # ptxas knows that `elect.sync` leaves one lane, and then issues copies from uniform registers.
        with control.when(self.is_in(threads[:WARP] if whole else threads[:1])):
            if whole and len(threads) > WARP and in_producer(op) and is_enabled(op, "warp_waits"):
                move_into(ir.InsertionPoint.current.block, _leading_waits(op))
            branch = scf.IfOp(nvvm.elect_sync(parse_type("i1")) if whole else s.constant(1, "i1"))
            scf.YieldOp([], ip=ir.InsertionPoint(branch.then_block))
        move_into(branch.then_block, statements(body_of(op)))

    def ranges(self, ops: list[Op], remaining: int) -> None:
        """Lowers disjoint ranges, for `remaining` threads, as one chain of if and else, which `setmaxnreg` needs."""
        op, threads = ops[0], range(ops[0].first.value, ops[0].end.value)
        branch = scf.IfOp(
            s.constant(1, "i1") if remaining == len(threads) else self.is_in(threads), has_else=len(ops) > 1
        )
        with ir.InsertionPoint(branch.then_block):
            if (registers := get_attr(op, "registers")) is not None:
                set_registers(self.kernel, registers)
            scf.YieldOp([])
        move_into(branch.then_block, statements(body_of(op)))
        if len(ops) > 1:
            with ir.InsertionPoint(branch.else_block):
                self.ranges(ops[1:], remaining - len(threads))
                scf.YieldOp([])


def _disjoint_runs(kernel: Op) -> list[list[Op]]:
    """Each run of `tile.threads` ops that stand side by side and share no thread, inner ones first."""
    runs: list[list[Op]] = []
    by_last: dict[Op, list[Op]] = {}
    for op in walk(kernel, "tile.threads"):
        beside = statements(op.operation.block)
        run = by_last.get(beside[beside.index(op) - 1], []) if beside[0] != op else []
        if not run or any(op.first.value < other.end.value and other.first.value < op.end.value for other in run):
            runs.append(run := [])
        run.append(op)
        by_last[op] = run
    return runs[::-1]


def _drop_launch_order(kernel: Op, target: Target) -> None:
    if target.capability < 90:
        # Launches do not overlap there, so the previous one has already ended.
        set_attr(kernel, "dependent", None)
        for op in walk(kernel, "tile.launch_next", "tile.await_previous"):
            op.erase()


@kernel_pass("tile-nvvm-threads")
def lower_threads(kernel: Op, target: Target) -> None:
    """Lowers thread ranges, barriers and the order between launches."""
    threads = _Threads(kernel)
    _drop_launch_order(kernel, target)
    drop_overdrawn_budgets(kernel)
    for name in ("barrier", "block_count", "launch_next", "await_previous", "elected"):
        for op in walk(kernel, f"tile.{name}"):
            with ir.InsertionPoint(op), op.location:
                replace(op, getattr(threads, name)(op) or ())
    for run in _disjoint_runs(kernel):
        with ir.InsertionPoint(run[0]), run[0].location:
            threads.ranges(run, len(current_threads(run[0])))
        for op in run:
            op.erase()
