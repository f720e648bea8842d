"""The gemm on MFMA or WMMA. It takes any shape, layout and operand form, and pads with zeros."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import rocdl
from tilec.analysis.gemms import Gemm, GemmImplementation, Operand
from tilec.analysis.integers import Integers
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.layouts import layout_of
from tilec.ir.structure import kernel_of, walk
from tilec.ir.types import BufferType, bits_of, buffer_type
from tilec.ir.windows import scope_of
from tilec.layout import memory
from tilec.layout.layout import TileLayout
from tilec.transforms.builders.slots import clear_if, load_slot, store_slot
from tilec.transforms.math.by_lanes import from_lanes, lanes
from tilec.transforms.passes import is_enabled

from ..target import AmdTarget
from .instructions import INSTRUCTIONS, LARGE, SCALED_BLOCK, SMALL, instruction_for, multiply, wants_all_of_k
from .operands import Factor, Reader
from .tiling import WIDEST_BUNDLE, Tiling, tiling_for, whole_waves


def _obstacle_to_scaling(gemm: Gemm) -> str | None:
    if not is_enabled(gemm.op, "scaled_mfma"):
        return "'scaled_mfma' is off"
    for scales in gemm.scales:
        if scales.element != "f8E8M0FNU" or scales.window.scope != "shared":
            return "it takes only scales that are powers of two, from shared memory"
        if not all(Integers().divides(SCALED_BLOCK, each) for each in (scales.span, scales.start, gemm.k)):
            return f"its scales cover aligned blocks of {SCALED_BLOCK} along K"
    return None


class Sums(NamedTuple):
    """Where a lane keeps its sums of a gemm, by slot."""

    gemm: Gemm
    tiling: Tiling
    target: AmdTarget
    load: Callable[[s.Int], ir.Value]
    store: Callable[[ir.Value, s.Int], object]

    @classmethod
    def of_accumulator(cls, gemm: Gemm, tiling: Tiling, target: AmdTarget) -> Sums:
        result = gemm.c.buffer
        return cls(gemm, tiling, target, lambda at: load_slot(result, at), lambda v, at: store_slot(v, result, at))

    def add(self, m: s.Int, bundle: s.Int, member: int, a: Factor, b: Factor) -> None:
        """Adds a product to one tile."""
        tiling = self.tiling
        extents = [tiling.m_tiles, tiling.n_tiles // tiling.bundle, tiling.sums, tiling.bundle]
        slots = [s.linearize([m, bundle, number, member], extents) for number in range(tiling.sums)]
        sums = from_lanes(list(map(self.load, slots)))
        for left, right in zip(a.steps, b.steps):
            sums = multiply(self.gemm, tiling.instruction, self.target, left, right, sums, *a.scale, *b.scale)
        for value, slot in zip(lanes(sums), slots):
            self.store(value, slot)


class WaveGemm(GemmImplementation):
    """Each size of tile and width of bundle has its own name. `tile-rocdl-shape-gemms` picks any but the first."""

    def __init__(self, target: AmdTarget, size: int = SMALL, is_bundled: bool = True) -> None:
        self.target, self.size, self.widest_bundle = target, size, WIDEST_BUNDLE if is_bundled else 1
        unit = "mfma" if target.warp_size == 64 else "wmma"
        self.name = unit + "_32x32" * (size == LARGE) + "_unbundled" * (not is_bundled)
        self.is_variant = self.name != unit
        self.takes_scales = any(each.is_scaled and target.family in each.families for each in INSTRUCTIONS)

    def tiling(self, gemm: Gemm) -> Tiling:
        instruction = instruction_for(gemm, self.target, self.size)
        assert instruction is not None
        return tiling_for(gemm, instruction, self.target, self.widest_bundle)

    def refusal(self, gemm: Gemm) -> str | None:
        if gemm.is_sparse:
            return "it has no sparse form"
        if gemm.scales and (reason := _obstacle_to_scaling(gemm)):
            return reason
        if instruction_for(gemm, self.target, self.size) is None:
            return "it has no instruction for these types"
        if not whole_waves(gemm.threads, self.target):
            return f"the threads hold no whole wave of {self.target.warp_size}"
        return None

    def padded_shape(self, gemm: Gemm) -> tuple[int, int, int]:
        tiling = self.tiling(gemm)
        return tiling.rows * tiling.m_waves, tiling.columns * tiling.n_waves, tiling.share * tiling.groups

    def multiplied_type(self, gemm: Gemm) -> str:
        return self.tiling(gemm).instruction.takes(gemm.a.element, self.target)

    def fragment_layouts(self, gemm: Gemm) -> dict[str, TileLayout]:
        tiling = self.tiling(gemm)
        layouts = {"c": tiling.accumulator(gemm)}
        if gemm.a.in_registers:
            layouts["a"] = tiling.for_operand(gemm.a).a_operand(gemm)
        if gemm.b.in_registers:
            layouts["b"] = tiling.for_operand(gemm.b).b_operand(gemm)
        return layouts

    def panel_widths(self, gemm: Gemm, operand: Operand) -> list[int]:
        return memory.panel_widths(operand.window.type.shape, operand.bits)

    def lower(self, gemm: Gemm) -> None:
        tiling, result = self.tiling(gemm), gemm.c.buffer
        element, wide = gemm.c.type.element, tiling.instruction.result
        thread = s.sub(s.thread_id(), tiling.threads.start)
        with control.when(tiling.threads == gemm.threads or s.compare("ult", thread, len(tiling.threads))):
            clear_if(gemm.op.clear, result)
            if element == wide:
                self._multiply(thread, Sums.of_accumulator(gemm, tiling, self.target))
                return
            # A 16-bit accumulator is rounded once, at the end.
            count = tiling.m_tiles * tiling.n_tiles * tiling.sums
            sums = control.allocate(kernel_of(gemm.op), f"{gemm.c.label}.sums", BufferType((count,), wide, "local"))
            with control.unrolled(count) as slot:
                control.store(s.convert(load_slot(result, slot), element, wide), sums, [slot])
            accessors = (lambda slot: control.load(sums, [slot])), (lambda v, slot: control.store(v, sums, [slot]))
            self._multiply(thread, Sums(gemm, tiling, self.target, *accessors))
            with control.unrolled(count) as slot:
                store_slot(s.convert(control.load(sums, [slot]), wide, element), result, slot)

    def _is_crowded(self, gemm: Gemm, tiling: Tiling) -> bool:
        """Whether LLVM 22 must be kept from starting all the loads at once, which it does even if it then spills."""
        kernel, instruction = kernel_of(gemm.op), tiling.instruction
        fragments = [op for op in walk(kernel, "tile.alloc") if scope_of(op.result) == "fragment"]
        bits = sum(layout_of(op).extent * buffer_type(op.result).bits for op in fragments if "layout" in op.attributes)
        elements = (tiling.m_tiles + tiling.n_tiles) * tiling.share * (2 if wants_all_of_k(self.target) else 1)
        bits += elements * bits_of(instruction.takes(gemm.a.element, self.target))
        budget = self.target.entry_registers(kernel.threads.value, get_attr(kernel, "min_blocks_per_sm", 1))
        return bits / 32 > 0.75 * budget

    def _multiply(self, thread: s.Int, sums: Sums) -> None:
        gemm, tiling = sums.gemm, sums.tiling
        a, b = (Reader(gemm, is_b, tiling, self.target, thread) for is_b in (False, True))
        is_crowded = self._is_crowded(gemm, tiling)
        # The tiles that go with each load of A.
        strip = math.gcd(tiling.n_tiles, WIDEST_BUNDLE)
        with control.unrolled(tiling.share // tiling.piece) as trip, control.unrolled(tiling.n_tiles // strip) as part:
            if is_crowded:
                rocdl.sched_barrier(0)
            bundles = [s.add(s.mul(part, strip // tiling.bundle), each) for each in range(strip // tiling.bundle)]
            tiles = [(bundle, *each) for bundle in bundles for each in enumerate(b.factors(bundle, trip))]
            # Each strip asks for A again, and LLVM keeps what the first one loaded.
            with control.unrolled(tiling.m_tiles) as m:
                (row,) = a.factors(m, trip)
                for bundle, member, column in tiles:
                    sums.add(m, bundle, member, row, column)
