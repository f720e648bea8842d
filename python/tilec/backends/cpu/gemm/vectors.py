"""A gemm as outer products on a block of vector registers.

B is packed into panels of columns, converted and with K outermost. A strip of a few rows of A then stays in the nearest
cache while all the panels stream past it. Those rows of the product, a panel wide, stay in registers for all of K.
A parallel loop of one iteration holds each piece of code, which the block thus runs once.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, vector
from tilec.analysis.gemms import Gemm, GemmImplementation, Operand
from tilec.backends.cpu.tiles.loops import carrying, pieces, rolled
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.types import BufferType, bits_of, is_float, parse_type
from tilec.ir.windows import window_of
from tilec.layout.layout import TileLayout

from .strips import Strips, scratch

_MOST_ROWS = 12
# B is transposed in squares of this size, by shuffles.
_SQUARE = 8


def _sum_type(gemm: Gemm) -> str:
    result = gemm.c.type.element
    return "f32" if is_float(result) and bits_of(result) < 32 else result


def _moves_as_vectors(type_: BufferType) -> bool:
    return type_.bits >= 8 and type_.element != "i1"


def _transposed(rows: list[ir.Value]) -> list[ir.Value]:
    """Interleaving the first half of the rows with the second, log2(n) times, transposes a square."""
    size, half = len(rows), len(rows) // 2
    masks = [[start + lane // 2 + lane % 2 * size for lane in range(size)] for start in (0, half)]
    for _ in range(size.bit_length() - 1):
        rows = [vector.shuffle(rows[row], rows[row + half], mask) for row in range(half) for mask in masks]
    return rows


class VectorGemm(GemmImplementation):
    name = "vector"

    def __init__(self, vector_bytes: int, registers: int) -> None:
        self._vector_bytes, self._registers = vector_bytes, registers

    def refusal(self, gemm: Gemm) -> str | None:
        if gemm.is_sparse or gemm.op.scale_a is not None:
            return "it takes only dense operands with no scales"
        return None if _moves_as_vectors(gemm.c.type) else f"it cannot hold {gemm.c.type.element} in vectors"

    def fragment_layouts(self, gemm: Gemm) -> dict[str, TileLayout]:
        return {}

    def panel_widths(self, gemm: Gemm, operand: Operand) -> list[int]:
        return []

    def lower(self, gemm: Gemm) -> None:
        wide = _sum_type(gemm)
        # Two vectors for each row make the fewest loads of B. Few rows need more, to hide the latency of a sum.
        vectors = 2 if gemm.m > _MOST_ROWS // 2 else self._registers // 8
        width = min(vectors * self._vector_bytes * 8 // bits_of(wide), gemm.n)
        strips, of_b = Strips(gemm, gemm.a.window) if gemm.a.k_major else None, Strips(gemm, gemm.b.window)
        panels, across = _packed(gemm, of_b, wide, width), -(-gemm.n // width)
        # The registers hold the sums, a row of a panel, and an element of A.
        rows = min((self._registers - vectors - 1) // vectors, _MOST_ROWS)
        for row, height in pieces(gemm.m, rows):
            a = Operand(strips.take(row, height), True) if strips else gemm.a
            with control.parallel([1]):
                a = a if strips and a.element == wide else _gathered(gemm, a, 0 if strips else row, height, wide)
                for column, count in pieces(gemm.n, width):
                    panel, starts = s.div(column, width), [[s.add(row, i), column] for i in range(height)]
                    if strips and height == rows < gemm.m:
                        strips.prefetch_rows(s.add(row, rows), rows, panel, across)
                    of_b.prefetch_next_trip(s.add(s.mul(s.div(row, rows), across), panel), -(-gemm.m // rows) * across)
                    _multiply(gemm, a, panels, panel, starts, count)
        for each in filter(None, (strips, of_b)):
            each.finish()


def _element(operand: Operand, x: s.Int, k: s.Int, wide: str, lanes: int = 1) -> ir.Value:
    return s.convert(control.load(operand.window.buffer, operand.at(x, k), lanes), operand.element, wide)


def _gathered(gemm: Gemm, a: Operand, row: s.Int, height: int, wide: str) -> Operand:
    """Rows of A side by side and in the type of the sums, since each of their elements is used once for each panel."""
    shape = (height, gemm.k) if a.k_major else (gemm.k, height)
    copy = scratch(gemm, f"{a.window.label}.wide", shape, wide)
    with rolled(0, shape[0]) as i, rolled(0, shape[1]) as j:
        x, k = (i, j) if a.k_major else (j, i)
        control.store(_element(a, s.add(row, x), k, wide), copy, [i, j])
    return Operand(window_of(copy), a.k_major)


def _packed(gemm: Gemm, strips: Strips, wide: str, width: int) -> ir.Value:
    # The spare row keeps equal places of the panels out of the same cache set.
    panels = scratch(gemm, f"{gemm.b.window.label}.panels", (-(-gemm.n // width), gemm.k + 1, width), wide)
    k_major = gemm.b.k_major
    for first, count in pieces(gemm.n, width) if k_major else pieces(gemm.k, _SQUARE):
        b = Operand(strips.take(first, count), k_major)
        with control.parallel([1]):
            if k_major:
                _pack_columns(b, panels, s.div(first, width), count, wide)
                continue
            with rolled(0, count) as k:
                by_vectors = _moves_as_vectors(b.window.type)
                for column, lanes in pieces(gemm.n, width if by_vectors else 1):
                    place = [s.div(column, width), s.add(first, k), 0 if by_vectors else s.rem(column, width)]
                    control.store(_element(b, column, k, wide, lanes), panels, place)
    return panels


def _pack_columns(b: Operand, panels: ir.Value, panel: s.Int, width: int, wide: str) -> None:
    in_squares = b.k - b.k % _SQUARE if _moves_as_vectors(b.window.type) and width % _SQUARE == 0 else 0
    if in_squares:
        with rolled(0, width, _SQUARE) as j, rolled(0, in_squares, _SQUARE) as k:
            square = [_element(b, s.add(j, n), k, wide, _SQUARE) for n in range(_SQUARE)]
            for n, values in enumerate(_transposed(square)):
                control.store(values, panels, [panel, s.add(k, n), j])
    if in_squares < b.k:
        with rolled(in_squares, b.k) as k, rolled(0, width) as j:
            control.store(_element(b, j, k, wide), panels, [panel, k, j])


def _multiply(gemm: Gemm, a: Operand, panels: ir.Value, panel: s.Int, starts: list[list[s.Int]], width: int) -> None:
    """Adds the product of a strip of A and a panel to the runs of C that begin at `starts`."""
    c, result, wide = gemm.c, gemm.c.type.element, a.element
    # C joins at the end. Starting from it would chain a whole loop of gemms into one sum, whose error grows with K.
    zero = s.constant(0, parse_type(wide, width))

    def step(k: ir.Value, sums: list[ir.Value]) -> list[ir.Value]:
        right, new = control.load(panels, [panel, k, 0], width), []
        for row, total in enumerate(sums):
            left = _element(a, row, k, wide)
            left = vector.broadcast(right.type, left) if width > 1 else left
            new.append(s.combine("add", wide, total, (arith.mulf if is_float(wide) else arith.muli)(left, right)))
        return new

    for start, product in zip(starts, carrying(range(gemm.k), [zero] * len(starts), step, unroll=4)):
        before = s.convert(control.load(c.buffer, c.at(start), width), result, wide)
        if gemm.op.clear is not None:
            before = arith.select(gemm.op.clear, zero, before)
        control.store(s.convert(s.combine("add", wide, before, product), wide, result), c.buffer, c.at(start))
