"""Chooses an implementation for each gemm, and names it in the `instruction` attribute.

A gemm that no matrix instruction can do becomes a parallel loop of multiply-adds, with a remark.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, scf, tile
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import PassError, remark
from tilec.ir.structure import Op, walk
from tilec.ir.types import bits_of, buffer_type, is_float
from tilec.ir.windows import window_of
from tilec.target import Target

from .analysis.gemms import Gemm, Operand, choose_implementation
from .analysis.integers import Integers
from .passes import kernel_pass


@kernel_pass("tile-select-gemms")
def select_gemms(kernel: Op, target: Target) -> None:
    """Chooses an implementation for each gemm."""
    for op in walk(kernel, "tile.gemm"):
        with ir.InsertionPoint(op), op.location:
            _stage_operands(kernel, op)
            chosen, gemm = choose_implementation(op, target), Gemm.of(op)
            if chosen is not None and (reason := chosen.refusal(gemm)):
                raise PassError(op, f"'{chosen.name}' cannot do this {gemm}: {reason}")
            better = []
            for each in target.gemm_implementations():
                if chosen is not None and each.name == chosen.name:
                    break
                better.append(f"not '{each.name}', since {each.refusal(gemm)}")
            if better and get_attr(op, "instruction") is None:
                remark(
                    op,
                    f"this {gemm} uses {repr(chosen.name) if chosen else 'no matrix instruction'}: {'; '.join(better)}",
                )
            if chosen is not None:
                set_attr(op, "instruction", chosen.name)
                continue
            _multiply_by_elements(gemm)
        op.erase()


def _stage_operands(kernel: Op, op: Op) -> None:
    """Copies an operand that implementations could not read in place to shared memory."""
    integers = Integers()
    for position, value in enumerate((op.a, op.b)):
        window = window_of(value)
        overhangs = any(
            integers.bounds(start).low + extent > size
            for start, extent, size in zip(window.origin, window.shape, window.type.shape)
        )
        aliases_result = window.root == window_of(op.c).root
        if window.scope not in ("shared", "fragment") or window.limits or overhangs or aliases_result:
            staged = control.allocate(kernel, f"{window.label}.staged", buffer_type(value)._replace(scope="shared"))
            tile.CopyOp(value, staged)
            op.operands[position] = staged


def _multiply_by_elements(gemm: Gemm) -> None:
    result = gemm.c.type.element
    wide = "f32" if is_float(result) and bits_of(result) < 32 else result

    def element(operand: Operand, index: ir.Value, k: ir.Value) -> ir.Value:
        indices = operand.window.at((index, k) if operand.k_major else (k, index))
        return s.convert(control.load(operand.window.buffer, indices), operand.element, wide)

    with control.parallel([gemm.m, gemm.n]) as (i, j):
        place = gemm.c.at((i, j))
        start = s.convert(control.load(gemm.c.buffer, place), result, wide)
        if gemm.op.clear is not None:
            start = arith.select(gemm.op.clear, s.constant(0, wide), start)
        loop = scf.ForOp(s.constant(0), s.constant(gemm.k), s.constant(1), [start])
        with ir.InsertionPoint(loop.body):
            a, b = element(gemm.a, i, loop.induction_variable), element(gemm.b, j, loop.induction_variable)
            product = arith.mulf(a, b) if is_float(wide) else arith.muli(a, b)
            scf.YieldOp([s.combine("add", wide, loop.inner_iter_args[0], product)])
        control.store(s.convert(loop.results[0], wide, result), gemm.c.buffer, place)
