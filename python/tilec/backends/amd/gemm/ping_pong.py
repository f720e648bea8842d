"""Runs a loop's eight waves in ping-pong: of the two on a SIMD, one multiplies while the other moves data.

The later four waves take one barrier more ahead of the loop, and the earlier four one after it, so the teams run a
phase apart. Each barrier of the loop becomes two, with a slice of the gemm's instructions between them. Those touch no
memory, so the pair orders all that the one barrier did, for both teams.

    for k { barrier; store; barrier; gemm }  ->  for k { [slice 0 of k - 1]; store; [slice 1 of k - 1]; read operands }

The operands of these slices wait in registers. They are zeros in the first trip, and the last trip's slices follow the
loop. If the registers cannot hold all operands, further slices run between the reads, in their own trip.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import rocdl, tile
from tilec.analysis.effects import EXPLICIT_SYNC_OPS, acquires
from tilec.analysis.evaluation import static_range
from tilec.analysis.gemms import Gemm, choose_implementation
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import remark
from tilec.ir.effects import operand_effects
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, after, current_threads, enclosing, parent_of, walk
from tilec.ir.types import BufferType, bits_of, buffer_type, lanes_of, parse_type, scalar_name
from tilec.ir.windows import root_of, scope_of
from tilec.target import Target
from tilec.transforms.builders.slots import as_type, clear_if
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on
from tilec.transforms.schedule.graph import Declined

from ..target import Cdna
from .operands import Factor, Reader
from .wave_gemm import Sums, WaveGemm

_WAVES = 8
_SLICES = (2, 4, 8)
# The first trip multiplies zeros, which fewer trips would not repay.
_FEWEST_TRIPS = 4
# For addresses.
_SPARE_REGISTERS = 24
_SYNCHRONIZING = (*EXPLICIT_SYNC_OPS, *FOREIGN_OPS, "tile.barrier", "tile.block_count", "tile.threads", "scf.while")


class _Part(NamedTuple):
    """What one read gives: a tile of A, or a bundle of tiles of B, for one trip along K."""

    is_b: bool
    trip: int
    number: int


# Each tile of A in a slice meets all of B.
_Slice = list[_Part]
_Held = dict[_Part, list[Factor]]


def _barriers(loop: Op, gemm: Gemm) -> list[Op]:
    """The loop's own, if it is fit for ping-pong."""
    barriers = [op for op in walk(loop, "tile.barrier") if not len(op.attributes)]
    trips, threads = static_range(loop), current_threads(loop)
    if len(walk(loop, "tile.gemm")) > 1 or parent_of(gemm.op) != loop:
        raise Declined("each trip must have just one gemm, under no condition")
    if gemm.a.in_registers or gemm.b.in_registers:
        raise Declined("an operand is in registers")
    if any(op != gemm.op and root_of(buffer) == gemm.c.root for op, buffer, _, _ in operand_effects(loop)):
        raise Declined(f"another statement of the loop uses '{gemm.c.label}'")
    if trips is not None and len(trips) < _FEWEST_TRIPS:
        raise Declined(f"it has only {len(trips)} trips")
    others = walk(loop, *_SYNCHRONIZING)
    is_plain = all(parent_of(op) == loop and op.is_before_in_block(gemm.op) for op in barriers)
    if not is_plain or len(barriers) not in (1, 2) or set(others) - set(barriers) or any(map(acquires, walk(loop))):
        raise Declined("its threads synchronize in other ways than by one or two barriers ahead of the gemm")
    if threads != gemm.threads or enclosing(loop, "tile.threads") is not None:
        raise Declined("only some of the threads run it")
    return barriers


def _cut(rows: list[_Part], count: int) -> list[_Slice]:
    return [rows[number * len(rows) // count : (number + 1) * len(rows) // count] for number in range(count)]


def _words(value: ir.Value) -> int:
    return lanes_of(value) * bits_of(scalar_name(value)) // 32


class _PingPong:
    def __init__(self, loop: Op, gemm: Gemm, kernel: Op, target: Cdna) -> None:
        self.loop, self.gemm, self.kernel, self.target = loop, gemm, kernel, target
        self.barriers = _barriers(loop, gemm)
        implementation = choose_implementation(gemm.op, target)
        assert isinstance(implementation, WaveGemm)
        self.tiling = tiling = implementation.tiling(gemm)
        if gemm.c.type.element != tiling.instruction.result:
            raise Declined(f"its accumulator is {gemm.c.type.element}")
        self.sums = Sums.of_accumulator(gemm, tiling, target)
        rows = [_Part(False, trip, m) for trip in range(tiling.share // tiling.piece) for m in range(tiling.m_tiles)]
        if not (cuts := [_cut(rows, count) for count in _SLICES if count <= len(rows)]):
            raise Declined("a wave's part of the gemm is too small to cut")
        if (slices := next(filter(self._fits, cuts), None)) is None:
            raise Declined("a thread has no room for the operands that would wait; try smaller tiles")
        self.early, self.late = slices[: -len(self.barriers)], slices[-len(self.barriers) :]

    def _parts(self, slices: list[_Slice]) -> list[_Part]:
        rows, bundles = [row for each in slices for row in each], range(self.tiling.n_tiles // self.tiling.bundle)
        return list(dict.fromkeys(p for row in rows for p in (*(_Part(True, row.trip, n) for n in bundles), row)))

    def _fits(self, slices: list[_Slice]) -> bool:
        tiling, late = self.tiling, len(self.barriers)
        roots = {root_of(buffer) for _, buffer, _, _ in operand_effects(self.loop) if scope_of(buffer) == "fragment"}
        bits = sum(layout_of(root).extent * buffer_type(root.result).bits for root in roots)

        def bits_in(part: _Part) -> int:
            element = tiling.instruction.takes((self.gemm.b if part.is_b else self.gemm.a).element, self.target)
            return (tiling.piece * bits_of(element) + 32 * bool(self.gemm.scales)) * (tiling.bundle if part.is_b else 1)

        bits += max(sum(map(bits_in, self._parts(each))) for each in (slices[-late:], slices[:1]))
        budget = self.target.entry_registers(self.kernel.threads.value, get_attr(self.kernel, "min_blocks_per_sm", 1))
        return bits / 32 + _SPARE_REGISTERS <= budget

    def _multiply(self, rows: _Slice, held: _Held) -> None:
        for row in rows:
            for part in self._parts([[row]])[:-1]:
                for member, column in enumerate(held[part]):
                    self.sums.add(row.number, part.number, member, held[row][0], column)

    def _read(self) -> _Held:
        """In place of the gemm. Gives the operands of the late slices."""
        readers = [Reader(self.gemm, is_b, self.tiling, self.target, s.thread_id()) for is_b in (False, True)]
        held: _Held = {}
        for slices in [*([each] for each in self.early), self.late]:
            for part in self._parts(slices):
                if part not in held:
                    held[part] = readers[part.is_b].factors(part.number, part.trip)
            if slices is not self.late:
                with _matrix_phase():
                    self._multiply(slices[0], held)
        return {part: held[part] for part in self._parts(self.late)}

    def _carry(self, value: ir.Value) -> ir.Value:
        """A variable that starts the loop at zero, and takes `value` here."""
        words = parse_type("i32", count := _words(value))
        variable = control.allocate(self.kernel, "operand", BufferType((count,), "i32", "local"))
        with ir.InsertionPoint(self.loop):
            control.store(s.constant(0, words), variable, [0])
        control.store(as_type(value, words), variable, [0])
        return variable

    def _extra_barrier(self, predicate: str) -> None:
        thread = rocdl.readfirstlane(parse_type("i32"), s.thread_id())
        with control.when(s.compare(predicate, thread, self.kernel.threads.value // 2)):
            tile.BarrierOp()

    def build(self) -> None:
        with ir.InsertionPoint(self.gemm.op):
            clear_if(self.gemm.op.clear, self.gemm.c.buffer)
            held = self._read()
            values = [value for factors in held.values() for factor in factors for each in factor for value in each]
            variables = {value: self._carry(value) for value in values}

        def carried(value: ir.Value) -> ir.Value:
            return as_type(control.load(variables[value], [0], _words(value)), value.type)

        def multiply_late(rows: _Slice) -> None:
            parts = self._parts([rows])
            self._multiply(rows, {p: [Factor(*([*map(carried, x)] for x in f)) for f in held[p]] for p in parts})

        with ir.InsertionPoint(self.loop):
            self._extra_barrier("uge")
        for barrier, rows in zip(self.barriers, self.late):
            with ir.InsertionPoint(barrier), _matrix_phase():
                multiply_late(rows)
        with after(self.loop):
            self._extra_barrier("ult")
            for rows in self.late:
                multiply_late(rows)
        for op in (*self.barriers, self.gemm.op):
            op.erase()


@contextmanager
def _matrix_phase() -> Iterator[None]:
    """Its wave goes first, so that the other's address arithmetic cannot hold up the matrix unit."""
    rocdl.sched_barrier(0)
    tile.BarrierOp()
    rocdl.s_setprio(1)
    rocdl.sched_barrier(0)
    yield
    rocdl.sched_barrier(0)
    rocdl.s_setprio(0)
    tile.BarrierOp()
    rocdl.sched_barrier(0)


@kernel_pass("tile-rocdl-ping-pong")
def ping_pong(kernel: Op, target: Target) -> None:
    """Lets the two halves of a block of eight waves take turns at the matrix units."""
    has_pairs = isinstance(target, Cdna) and kernel.threads.value == _WAVES * target.warp_size
    if not has_pairs or not is_enabled(kernel, "wave_ping_pong"):
        return
    assert isinstance(target, Cdna)
    loops = {enclosing(op, "scf.for"): op for op in walk(kernel, "tile.gemm")}
    for loop, op in loops.items():
        if loop is None or control.NUM_STAGES not in loop.attributes:
            continue
        try:
            plan = _PingPong(loop, Gemm.of(op), kernel, target)
        except Declined as reason:
            remark(loop, f"the waves of this loop do not run in ping-pong: {reason}")
            continue
        rely_on("wave_ping_pong")
        with op.location:
            plan.build()
