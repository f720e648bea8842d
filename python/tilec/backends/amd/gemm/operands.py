"""Builds a lane's registers of A or B, from shared memory or from a fragment."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, tile, vector
from tilec.analysis.gemms import Gemm
from tilec.analysis.integers import Integers
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.types import bits_of, lanes_of, parse_type, value_name
from tilec.layout import memory
from tilec.transforms.builders.nibbles import pack
from tilec.transforms.builders.pointers import pointer_type
from tilec.transforms.builders.slots import as_type, load_slot
from tilec.transforms.math.by_lanes import from_lanes, lanes
from tilec.transforms.passes import is_enabled

from ..lanes import from_lane_xor
from ..target import AmdTarget
from .instructions import SCALED_BLOCK, SMALL, wants_all_of_k
from .tiling import Tiling

# So many lanes take part in a transposing read, each with so many bits.
_TRANSPOSED_LANES, _TRANSPOSED_BITS = 16, 64


class Factor(NamedTuple):
    """A tile's operand of each instruction of one trip along K, and its scale if it has one."""

    steps: list[ir.Value]
    scale: list[ir.Value]


class Reader:
    """`x` stands for M in A and for N in B. `thread` counts from the tiling's first, and may be a plain number."""

    def __init__(self, gemm: Gemm, is_b: bool, tiling: Tiling, target: AmdTarget, thread: s.Int) -> None:
        self.target, self.operand = target, gemm.b if is_b else gemm.a
        self.tiling, self.scales = tiling.for_operand(self.operand), gemm.scales[is_b] if gemm.scales else None
        self.element = tiling.instruction.takes(self.operand.element, target)
        lane, wave = s.rem(thread, tiling.size), s.div(thread, target.warp_size)
        self.group = s.rem(s.div(thread, tiling.size), tiling.groups)
        if is_b:
            self.extent, self.reach, self.bundle = gemm.n, tiling.columns * tiling.n_waves, tiling.bundle
            self.first = s.add(s.mul(s.div(wave, tiling.m_waves), tiling.columns), tiling.column_of(lane))
        else:
            self.extent, self.reach, self.bundle = gemm.m, tiling.rows * tiling.m_waves, 1
            self.first = s.add(s.mul(s.rem(wave, tiling.m_waves), tiling.rows), lane)
        self.is_padded = tiling.share * tiling.groups > self.operand.k
        self._lane, self._may_transpose = s.rem(thread, _TRANSPOSED_LANES), is_enabled(gemm.op, "transposing_reads")

    @property
    def could_transpose(self) -> bool:
        """Whether the chip has a transposing read for this operand, which needs one."""
        operand, is_offered = self.operand, self._may_transpose and self.target.has_transposing_reads
        return is_offered and operand.window.scope == "shared" and not operand.k_major and operand.bits in (8, 16)

    @property
    def obstacle_to_transposing(self) -> str | None:
        window, count = self.operand.window, _TRANSPOSED_BITS // self.operand.bits
        if self.is_padded or self.tiling.piece % count:
            return "K does not fill the instructions"
        is_aligned = self.extent % count == 0 and Integers().divides(count, window.origin[-1])
        if not is_aligned or memory.contiguous_run(window.layout or memory.linear(window.type.shape), count) < count:
            return "its rows are not aligned runs of 8 bytes"
        return None

    @functools.cached_property
    def transposes(self) -> bool:
        return self.could_transpose and self.bundle == 1 and not self.obstacle_to_transposing

    @property
    def width(self) -> int:
        """How many neighbours one load from shared memory takes."""
        window, operand, tiling = self.operand.window, self.operand, self.tiling
        if self.transposes:
            return _TRANSPOSED_BITS // operand.bits
        wanted = (
            math.gcd(tiling.piece, tiling.run, operand.k) if operand.k_major else math.gcd(self.bundle, self.extent)
        )
        width = min(wanted, 8 * self.target.vector_bytes // operand.bits)
        width = width if window.layout is None else memory.contiguous_run(window.layout, width)
        return math.gcd(width, Integers().bounds(window.origin[-1]).divisor)

    def _x(self, bundle: s.Int, member: int) -> s.Int:
        return s.add(self.first, s.mul(bundle, self.tiling.size * self.bundle), member)

    def place(self, bundle: s.Int, member: int, group: s.Int, number: s.Int, width: int) -> tuple[s.Int, s.Int]:
        """`x` and `k` of a load. What lies past the edge only reaches holes of the accumulator, so any `x` will do."""
        x, k = self._x(bundle, member), self.tiling.k_of(group, number)
        if self.transposes:
            # The lanes address the pieces of a few rows along K, one row after another, and each gets a column.
            piece, row = s.digits(self._lane, [_TRANSPOSED_LANES // width, width])
            x, k = s.add(s.sub(x, self._lane), s.mul(piece, width)), s.add(k, self.tiling.k_of(0, row))
        if self.reach > self.extent:
            x = s.minimum(x, self.extent - (1 if self.operand.k_major else width))
        return x, k

    def _scale(self, bundle: s.Int, member: int, trip: s.Int) -> list[ir.Value]:
        """The scale that this lane gives a tile's instruction, if any. Each group gives that of one block of K."""
        if (scales := self.scales) is None:
            return []
        x = self._x(bundle, member)
        x = s.minimum(x, self.extent - 1) if self.reach > self.extent else x
        k = s.add(s.mul(trip, self.tiling.instruction.depth), s.mul(self.group, SCALED_BLOCK))
        word = control.load(scales.window.buffer, scales.word_at(x, k))
        # What lies past K may be a NaN.
        return [self._zero_past_k(s.value_of(s.shift_right(word, s.mul(s.rem(scales.number_at(k), 4), 8))), k)]

    def factors(self, bundle: s.Int, trip: s.Int) -> list[Factor]:
        """One for each tile of a bundle."""
        tiles = enumerate(self._registers(bundle, trip))
        return [Factor(steps, self._scale(bundle, member, trip)) for member, steps in tiles]

    def _registers(self, bundle: s.Int, trip: s.Int) -> list[list[ir.Value]]:
        start, register = s.mul(trip, self.tiling.piece), parse_type(self.tiling.instruction.register_for(self.element))
        if bits_of(self.element) == 4 and self.element[0] == "f" and self._is_one_load():
            return [[self._packed(bundle, member, start, register)] for member in range(self.bundle)]
        from_shared = self._transposed if self.transposes else self._from_shared
        read = self._from_fragment if self.operand.in_registers else from_shared
        if not wants_all_of_k(self.target):
            tiles = [self._steps(elements) for elements in read(bundle, self.group, start)]
        elif self.operand.in_registers:
            tiles = [list(map(self._with_other_group, self._steps(each))) for each in read(bundle, self.group, start)]
        else:
            halves = zip(*(map(self._steps, read(bundle, group, start)) for group in (0, 1)))
            tiles = [list(map(_joined, low, high)) for low, high in halves]
        return [[as_type(step, register) for step in steps] for steps in tiles]

    def _steps(self, elements: list[ir.Value]) -> list[ir.Value]:
        count = self.tiling.instruction.depth // self.tiling.groups
        steps = [from_lanes(elements[first : first + count]) for first in range(0, len(elements), count)]
        steps = [s.convert(step, self.operand.element, self.element) for step in steps]
        return list(map(pack, steps)) if self.element == "f4E2M1FN" else steps

    def _with_other_group(self, own: ir.Value) -> ir.Value:
        words = as_type(own, parse_type("i32", lanes_of(own) * own.type.element_type.width // 32))
        other = from_lanes([from_lane_xor(word, SMALL, self.target) for word in lanes(words)])
        is_first = s.compare("eq", self.group, 0)
        return _joined(arith.select(is_first, words, other), arith.select(is_first, other, words))

    def _zero_past_k(self, value: ir.Value, k: s.Int) -> ir.Value:
        if not self.is_padded:
            return value
        return arith.select(s.value_of(s.compare("slt", k, self.operand.k), "i1"), value, s.constant(0, value.type))

    def _from_fragment(self, bundle: s.Int, group: s.Int, start: s.Int) -> list[list[ir.Value]]:
        def element(member: int, number: s.Int) -> ir.Value:
            slot = s.linearize([bundle, member, number], [1, self.bundle, self.tiling.share])
            value = load_slot(self.operand.window.buffer, slot)
            return self._zero_past_k(value, self.tiling.k_of(group, number)) if self.is_padded else value

        numbers = [s.add(start, number) for number in range(self.tiling.piece)]
        return [[element(member, number) for number in numbers] for member in range(self.bundle)]

    def _from_shared(self, bundle: s.Int, group: s.Int, start: s.Int) -> list[list[ir.Value]]:
        operand, width = self.operand, self.width
        along_x, along_k = (1, width) if operand.k_major else (width, 1)
        tiles: list[list[ir.Value]] = [[] for _ in range(self.bundle)]
        for number in range(0, self.tiling.piece, along_k):
            for member in range(0, self.bundle, along_x):
                x, k = self.place(bundle, member, group, s.add(start, number), width)
                inside = s.minimum(k, operand.k - along_k) if self.is_padded else k
                loaded = self._zero_past_k(control.load(operand.window.buffer, operand.at(x, inside), width), k)
                for lane, value in enumerate(lanes(loaded)):
                    tiles[member + lane % along_x].append(value)
        return tiles

    def _transposed(self, bundle: s.Int, group: s.Int, start: s.Int) -> list[list[ir.Value]]:
        operand, width, elements = self.operand, self.width, []
        # LLVM has the 8-bit form for words only.
        loaded_as = parse_type("i16", 4) if operand.bits == 16 else parse_type("i32", 2)
        for number in range(0, self.tiling.piece, width):
            indices = operand.at(*self.place(bundle, 0, group, s.add(start, number), width))
            address = tile.address(pointer_type("shared"), operand.window.buffer, list(map(s.value_of, indices)))
            loaded = s.create(f"rocdl.ds.read.tr{operand.bits}.b64", loaded_as, address)
            elements += lanes(as_type(loaded, parse_type(value_name(operand.element), width)))
        return [elements]

    def _is_one_load(self) -> bool:
        return not self.operand.in_registers and self.operand.k_major and self.width == self.tiling.piece

    def _packed(self, bundle: s.Int, member: int, start: s.Int, register: ir.Type) -> ir.Value:
        """4-bit floats lie in memory as the instruction takes them."""
        x, k = self.place(bundle, member, self.group, start, self.width)
        indices = self.operand.at(x, s.minimum(k, self.operand.k - self.width) if self.is_padded else k)
        address = tile.address(pointer_type("shared"), self.operand.window.buffer, list(map(s.value_of, indices)))
        return self._zero_past_k(llvm.load(register, address, alignment=self.target.vector_bytes), k)


def _joined(low: ir.Value, high: ir.Value) -> ir.Value:
    return vector.shuffle(low, high, list(range(2 * lanes_of(low))))
