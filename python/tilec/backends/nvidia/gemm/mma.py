"""The warp-level gemm, `mma.sync`. It takes any shape, layout and operand form, padding with zeros where it must."""

from __future__ import annotations

from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, nvvm, tile, vector
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import enclosing
from tilec.ir.types import BufferType, parse_type, value_name
from tilec.layout import memory
from tilec.layout.layout import TileLayout
from tilec.transforms.analysis.gemms import Gemm, GemmImplementation, Operand
from tilec.transforms.analysis.integers import Integers

from .. import ptx
from .registers import as_type
from .tiling import TILE_COLUMNS, WARP_ROWS, Tiling, tilings


class Instruction(NamedTuple):
    """An m16n8 instruction. A and B may be any two of `operands`, which maps element types to their PTX names."""

    capability: int
    depth: int
    operands: dict[str, str]
    results: tuple[str, ...]


INSTRUCTIONS = (
    Instruction(80, 16, {"f16": "f16"}, ("f32", "f16")),
    Instruction(75, 8, {"f16": "f16"}, ("f32", "f16")),
    Instruction(80, 16, {"bf16": "bf16"}, ("f32",)),
    Instruction(80, 8, {"f32": "tf32"}, ("f32",)),
    Instruction(80, 32, {"i8": "s8", "ui8": "u8"}, ("i32",)),
    Instruction(89, 32, {"f8E4M3FN": "e4m3", "f8E5M2": "e5m2"}, ("f32",)),
)


def _tiling(gemm: Gemm) -> Tiling:
    def cost(tiling: Tiling) -> tuple[int, int]:
        wish = {"full_row": -tiling.m_teams, "full_col": -tiling.n_teams, "square": tiling.rows + tiling.columns}
        return tiling.rows * tiling.columns, wish[gemm.policy]

    return min(reversed(tilings(gemm, 1)), key=cost)


class Mma(GemmImplementation):
    name = "mma"

    def __init__(self, capability: int) -> None:
        self.instructions = [each for each in INSTRUCTIONS if each.capability <= capability]

    def _instruction(self, gemm: Gemm) -> Instruction | None:
        operands, result = {gemm.a.element, gemm.b.element}, gemm.c.type.element
        return next(
            (each for each in self.instructions if operands <= each.operands.keys() and result in each.results), None
        )

    def refusal(self, gemm: Gemm) -> str | None:
        if self._instruction(gemm) is None:
            return "it has no instruction for these types"
        if gemm.a.element == "f32" and get_attr(gemm.op, "exact"):
            return "it rounds float32 to TF32"
        if gemm.threads.start % ptx.WARP or len(gemm.threads) % ptx.WARP:
            return "the threads are not whole warps"
        return None

    def fragment_layouts(self, gemm: Gemm) -> dict[str, TileLayout]:
        tiling, instruction = _tiling(gemm), self._instruction(gemm)
        assert instruction is not None
        layouts = {"c": tiling.accumulator(gemm)}
        if gemm.a.in_registers:
            layouts["a"] = tiling.a_operand(gemm, instruction.depth)
        if gemm.b.in_registers:
            layouts["b"] = tiling.b_operand(gemm, instruction.depth)
        return layouts

    def panel_widths(self, gemm: Gemm, operand: Operand) -> list[int]:
        return memory.panel_widths(operand.window.type.shape, operand.bits)

    def lower(self, gemm: Gemm) -> None:
        tiling, instruction = _tiling(gemm), self._instruction(gemm)
        assert instruction is not None
        thread = s.sub(s.thread_id(), gemm.threads.start)
        lane, warp = s.rem(thread, ptx.WARP), s.div(thread, ptx.WARP)
        a = _Reader(gemm, gemm.a, gemm.m, instruction, lane, s.mul(s.rem(warp, tiling.m_teams), tiling.rows), 2)
        b = _Reader(gemm, gemm.b, gemm.n, instruction, lane, s.mul(s.div(warp, tiling.m_teams), tiling.columns), 1)
        a.overhangs, b.overhangs = tiling.rows * tiling.m_teams > gemm.m, tiling.columns * tiling.n_teams > gemm.n
        result, slots = gemm.c.buffer, tiling.accumulator(gemm).extent
        scalar = parse_type(value_name(gemm.c.type.element))
        if gemm.op.clear is not None:
            with control.when(s.known(gemm.op.clear)), control.unrolled(slots) as slot:
                tile.store_slot(s.constant(0, scalar), result, s.value_of(slot))
        # One step's B registers are loaded once, and serve every tile along M.
        held = BufferType((tiling.n_tiles, b.along_k), "i32", "local")
        held = control.allocate(enclosing(gemm.op, "tile.kernel"), "B registers", held)
        together = 2 if tiling.n_tiles % 2 == 0 else 1
        with control.unrolled(-(-gemm.k // instruction.depth)) as step:
            with control.unrolled(tiling.n_tiles // together) as group:
                for number, register in enumerate(b.registers(s.mul(group, together), together, step)):
                    control.store(
                        register, held, [s.add(s.mul(group, together), number // b.along_k), number % b.along_k]
                    )
            with control.unrolled(tiling.m_tiles) as m:
                left = a.registers(m, 1, step)
                with control.unrolled(tiling.n_tiles) as n:
                    right = [control.load(held, [n, number]) for number in range(b.along_k)]
                    places = [
                        s.add(s.mul(s.linearize([m, n], [tiling.m_tiles, tiling.n_tiles]), 4), i) for i in range(4)
                    ]
                    sums = [_slot(result, scalar, place, slots) for place in places]
                    for place, value in zip(places, _multiply(gemm, instruction, left, right, sums)):
                        with control.when(
                            None if slots == 4 * tiling.m_tiles * tiling.n_tiles else s.compare("slt", place, slots)
                        ):
                            tile.store_slot(value, result, s.value_of(place))


def _slot(fragment: ir.Value, type_: ir.Type, slot: s.Int, slots: int) -> ir.Value:
    """A slot that is a hole on every thread has no storage, and any value will do for it."""
    return tile.load_slot(type_, fragment, s.value_of(s.minimum(slot, slots - 1)))


class _Reader:
    """Builds a warp's registers of one operand. `x` stands for M in A and for N in B.

    A tile has `along_x` by `along_k` registers, each a matrix of 8 rows of 16 bytes. Those along x come first.
    """

    def __init__(
        self,
        gemm: Gemm,
        operand: Operand,
        extent: int,
        instruction: Instruction,
        lane: s.Int,
        first: s.Int,
        along_x: int,
    ) -> None:
        self.operand, self.extent, self.k, self.depth = operand, extent, gemm.k, instruction.depth
        self.lane, self.first, self.along_x = lane, first, along_x
        self.packed = 32 // operand.bits
        self.along_k = self.depth // (4 * self.packed)
        self.overhangs = False

    def registers(self, tile_number: s.Int, tiles: int, step: s.Int) -> list[ir.Value]:
        """The registers of `tiles` neighbouring tiles, for one step along K."""
        x = s.add(self.first, s.mul(tile_number, 8 * self.along_x))
        count = tiles * self.along_x * self.along_k
        if self._suits_ldmatrix():
            return self._ldmatrix(x, step, count)
        return [self._by_elements(tile_number, x, step, number) for number in range(count)]

    def _corner(self, x: s.Int, step: s.Int, register: s.Int) -> tuple[s.Int, s.Int]:
        tile_number, within = s.div(register, self.along_x * self.along_k), s.rem(register, self.along_x * self.along_k)
        x = s.add(x, s.mul(s.add(s.mul(tile_number, self.along_x), s.rem(within, self.along_x)), 8))
        return x, s.add(s.mul(step, self.depth), s.mul(s.div(within, self.along_x), 4 * self.packed))

    def _indices(self, x: s.Int, k: s.Int) -> list[s.Int]:
        return self.operand.window.at((x, k) if self.operand.k_major else (k, x))

    def _suits_ldmatrix(self) -> bool:
        window, run = self.operand.window, 4 * self.packed
        if self.operand.in_registers or window.layout is None or self.k % self.depth:
            return False
        aligned = memory.contiguous_run(window.layout, run) == run and Integers().divides(run, window.origin[-1])
        return aligned and (self.operand.k_major or (self.operand.bits == 16 and self.extent % 8 == 0))

    def _ldmatrix(self, x: s.Int, step: s.Int, count: int) -> list[ir.Value]:
        k_major, word = self.operand.k_major, parse_type("i32")
        x, k = self._corner(x, step, s.rem(s.div(self.lane, 8), count))
        x, k = (s.add(x, s.rem(self.lane, 8)), k) if k_major else (x, s.add(k, s.rem(self.lane, 8)))
        if self.overhangs:
            # Rows past the edge only reach holes of the accumulator, so any row that exists will do.
            x = s.minimum(x, self.extent - (1 if k_major else 8))
        loaded = nvvm.ldmatrix(
            word if count == 1 else llvm.StructType.get_literal([word] * count),
            ptx.address(self.operand.window.buffer, self._indices(x, k)),
            count,
            nvvm.MMALayout.row if k_major else nvvm.MMALayout.col,
            ir.Attribute.parse("#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
            ir.Attribute.parse("#nvvm.ld_st_matrix_elt_type<b16>"),
        )
        return [loaded] if count == 1 else [llvm.extractvalue(word, loaded, [number]) for number in range(count)]

    def _by_elements(self, tile_number: s.Int, x: s.Int, step: s.Int, register: int) -> ir.Value:
        window, scalar = self.operand.window, parse_type(value_name(self.operand.element))
        x, k = self._corner(x, step, register)
        x, k = s.add(x, s.div(self.lane, 4)), s.add(k, s.mul(s.rem(self.lane, 4), self.packed))
        more, within = divmod(register, self.along_x * self.along_k)
        steps = -(-self.k // self.depth)
        first = s.linearize(
            [s.add(tile_number, more), step, within, 0], [1, steps, self.along_x * self.along_k, self.packed]
        )
        elements = []
        for number in range(self.packed):
            column = s.add(k, number)
            if self.operand.in_registers:
                assert window.layout is not None
                value = _slot(window.buffer, scalar, s.add(first, number), window.layout.extent)
            else:
                inside = (
                    s.minimum(x, self.extent - 1) if self.overhangs else x,
                    s.minimum(column, self.k - 1) if self.k % self.depth else column,
                )
                value = control.load(window.buffer, self._indices(*inside))
            if self.k % self.depth:
                value = arith.select(s.compare("slt", column, self.k), value, s.constant(0, scalar))
            elements.append(value)
        packed = (
            elements[0]
            if self.packed == 1
            else vector.from_elements(ir.VectorType.get([self.packed], scalar), elements)
        )
        return as_type(packed, parse_type("i32"))


def _multiply(
    gemm: Gemm, instruction: Instruction, a: list[ir.Value], b: list[ir.Value], sums: list[ir.Value]
) -> list[ir.Value]:
    names = [instruction.operands[operand.element] for operand in (gemm.a, gemm.b)]
    pair = parse_type("f16", 2)
    if gemm.a.element == "f16":
        a, b = ([as_type(register, pair) for register in registers] for registers in (a, b))
    if gemm.c.type.element == "f16":
        sums = [vector.from_elements(pair, sums[:2]), vector.from_elements(pair, sums[2:])]
    result = llvm.StructType.get_literal([value.type for value in sums])
    if gemm.a.element.startswith("f8"):
        # MLIR's op does not take fp8.
        product = ptx.intrinsic(f"llvm.nvvm.mma.m16n8k32.row.col.f32.{names[0]}.{names[1]}.f32", result, *a, *b, *sums)
    else:
        a_type, b_type = (ir.Attribute.parse(f"#nvvm.mma_type<{name}>") for name in names)
        product = nvvm.mma_sync(
            result,
            ir.Attribute.parse(f"#nvvm.shape<m = {WARP_ROWS}, n = {TILE_COLUMNS}, k = {instruction.depth}>"),
            nvvm.MMALayout.row,
            nvvm.MMALayout.col,
            a,
            b,
            sums,
            int_overflow_behavior=nvvm.MMAIntOverflow.wrapped if gemm.c.type.element == "i32" else None,
            multiplicand_a_ptx_type=a_type,
            multiplicand_b_ptx_type=b_type,
        )
    values = [llvm.extractvalue(value.type, product, [number]) for number, value in enumerate(sums)]
    return values if len(values) == 4 else [vector.extract(value, [], [lane]) for value in values for lane in (0, 1)]
