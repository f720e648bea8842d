"""Lowers thread ranges, and the barriers between their threads, to ROCDL.

The hardware has one barrier, for the whole block. Any other that joins several waves is a counter in LDS: a thread
adds one, and waits until the count reaches the next multiple of the number of threads that take part.
"""

from __future__ import annotations

from collections.abc import Hashable
from itertools import takewhile

from tilec._mlir import ir
from tilec._mlir.dialects import rocdl, scf, tile
from tilec.analysis.effects import accesses_in, storage_of
from tilec.analysis.footprint import alignment_of
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import enum_attr, get_attr, set_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, ancestors, body_of, current_threads, move_into, replace, statements, walk
from tilec.ir.types import BufferType
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

from .barriers import barrier_past_loads, block_barrier, wave_barrier
from .counters import DIRECT_LOADS
from .target import AmdTarget

_COUNTER = BufferType((1,), "i64", "shared")


def _before_global_hazards(kernel: Op) -> set[Op]:
    """The ops that no global write can precede, nor a read of anything that the kernel writes."""
    accesses = accesses_in(kernel, "global")
    written = {storage_of(access.root) for access in accesses if access.writes}
    touching = {
        access.op for access in accesses if storage_of(access.root) in written or "order" in access.op.attributes
    }
    # A loop brings its later statements round to its start, and thread ranges run in no particular order.
    spans = {
        outer for op in touching for outer in ancestors(op) if outer.name in ("scf.for", "scf.while", "tile.threads")
    }
    return set(takewhile(lambda op: op not in touching and op not in spans, walk(kernel)))


class _Threads:
    def __init__(self, kernel: Op, target: AmdTarget) -> None:
        self.kernel, self.target = kernel, target
        self.counters: dict[Hashable, ir.Value] = {}
        self.for_lds_alone = _before_global_hazards(kernel)
        self.has_direct_loads = bool(walk(kernel, *DIRECT_LOADS))
        self.ranges_by_key: dict[int, set[range]] = {}
        for op in walk(kernel, "tile.barrier"):
            self.ranges_by_key.setdefault(get_attr(op, "key"), set()).add(current_threads(op))

    def _counter(self, key: Hashable, op: Op) -> ir.Value:
        """A word of LDS after the kernel's buffers."""
        if key not in self.counters:
            counter = self.counters[key] = control.allocate(self.kernel, "barrier", _COUNTER)
            offset = get_attr(self.kernel, "shared_bytes", 0)
            offset += -offset % (_COUNTER.bits // 8)
            end = offset + alignment_of(counter.owner.opview)
            if end > self.target.shared_capacity:
                raise PassError(
                    op,
                    f"with this barrier the kernel needs {end} bytes of shared memory, and {self.target.name} has "
                    f"{self.target.shared_capacity}; use smaller tiles",
                )
            set_attr(counter.owner.opview, "offset", offset)
            set_attr(self.kernel, "shared_bytes", end)
        return self.counters[key]

    def clear_counters(self) -> None:
        with ir.InsertionPoint(statements(body_of(self.kernel))[len(self.counters)]):
            with control.when(s.compare("eq", s.thread_id(), 0)):
                for counter in self.counters.values():
                    control.store(s.constant(0, "i64"), counter, [0])
            block_barrier(orders_global_memory=False)

    def _count_to(self, op: Op, key: Hashable, count: int, waits: bool = True) -> None:
        counter, one = self._counter(key, op), s.constant(1, "i64")
        # Without a convergent op, LLVM may give each side of a branch its own copy, and a wave runs those in turn.
        wave_barrier()
        ticket = _add(one, counter, "release")
        if not waits:
            return
        end = s.mul(s.add(s.div(ticket, count), 1), count)
        loop = scf.WhileOp([], [])
        with ir.InsertionPoint(loop.before.blocks.append()):
            scf.ConditionOp(s.compare("ult", control.load(counter, [0], order=enum_attr("order", "acquire")), end), [])
        with ir.InsertionPoint(loop.after.blocks.append()):
            rocdl.s_sleep(1)
            scf.YieldOp([])

    def _join(self, op: Op) -> None:
        threads, width = current_threads(op), self.target.warp_size
        if len(threads) == self.kernel.threads.value and self.has_direct_loads:
            barrier_past_loads(self.target)
        elif len(threads) == self.kernel.threads.value:
            block_barrier(op not in self.for_lds_alone)
        elif threads.start // width == threads[-1] // width:
            wave_barrier()
        else:
            self._count_to(op, threads, len(threads))

    def barrier(self, op: Op) -> None:
        threads, key, width = current_threads(op), get_attr(op, "key"), self.target.warp_size
        count, waits = get_attr(op, "count", len(threads)), not get_attr(op, "arrive_only")
        if key is None:
            self._join(op)
        elif count % width == threads.start % width == threads.stop % width == 0 or (
            count == len(threads) and self.ranges_by_key[key] == {threads}
        ):
            self._count_to(op, key, count, waits)
        else:
            raise PassError(
                op,
                f"on {self.target.name} a named barrier needs whole waves of {width} threads, "
                f"and this one joins {count} threads from thread {threads.start}",
            )

    def block_count(self, op: Op) -> list[ir.Value]:
        """The total only grows, so the count is its growth between two barriers."""
        total = self._counter(("votes", current_threads(op)), op)
        before = control.load(total, [0])
        self._join(op)
        _add(s.resize(op.condition, 64, signed=False), total, "relaxed")
        self._join(op)
        return [s.resize(s.sub(control.load(total, [0]), before), 32)]

    def elected(self, op: Op) -> None:
        _move_under(op, s.compare("eq", s.thread_id(), current_threads(op).start))

    def threads(self, op: Op) -> None:
        first, end, width = op.first.value, op.end.value, self.target.warp_size
        thread = s.thread_id()
        if first % width == end % width == 0:
            # Whole waves branch on a scalar register.
            thread = rocdl.readfirstlane(thread.type, thread)
        _move_under(op, s.compare("ult", s.sub(thread, first), end - first))


def _add(value: ir.Value, counter: ir.Value, order: str) -> ir.Value:
    options = {"order": enum_attr("order", order)}
    return tile.AtomicOp(value.type, enum_attr("combiner", "add"), value, counter, [s.constant(0)], **options).result


def _move_under(op: Op, condition: ir.Value) -> None:
    branch = scf.IfOp(condition)
    scf.YieldOp([], ip=ir.InsertionPoint(branch.then_block))
    move_into(branch.then_block, statements(body_of(op)))


@kernel_pass("tile-rocdl-threads")
def lower_threads(kernel: Op, target: Target) -> None:
    """Lowers thread ranges and barriers."""
    assert isinstance(target, AmdTarget)
    lowering = _Threads(kernel, target)
    for name in ("barrier", "block_count", "elected", "threads"):
        for op in walk(kernel, f"tile.{name}"):
            with ir.InsertionPoint(op), op.location:
                replace(op, getattr(lowering, name)(op) or ())
    if lowering.counters:
        lowering.clear_counters()
