"""The forms of `mma.sync` and `mma.sp` from sm_75 on. They all place elements in registers by one rule."""

from __future__ import annotations

from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm, vector
from tilec.ir import scalars as s
from tilec.ir.types import is_narrow_float, parse_type
from tilec.transforms.analysis.gemms import Gemm

from .. import ptx
from .registers import as_type
from .tiling import TILE_COLUMNS, WARP_ROWS


class Instruction(NamedTuple):
    """Its shape is `rows` x 8 x `depth`. A and B may be any two of `operands`, which maps types to their PTX names."""

    capability: int
    rows: int
    depth: int
    operands: dict[str, str]
    results: tuple[str, ...]
    sparse: bool = False

    def takes(self, element: str) -> str:
        """The type that an operand's elements have in the instruction's registers."""
        return element if element in self.operands else "f16"


_F16, _BF16, _TF32, _F64 = {"f16": "f16"}, {"bf16": "bf16"}, {"f32": "tf32"}, {"f64": "f64"}
_FP8, _INT8, _INT4 = {"f8E4M3FN": "e4m3", "f8E5M2": "e5m2"}, {"i8": "s8", "ui8": "u8"}, {"i4": "s4", "ui4": "u4"}

# For each type, the largest shape comes first.
INSTRUCTIONS = (
    Instruction(80, 16, 16, _F16, ("f32", "f16")),
    Instruction(75, 16, 8, _F16, ("f32", "f16")),
    Instruction(80, 16, 16, _BF16, ("f32",)),
    Instruction(80, 16, 8, _BF16, ("f32",)),
    Instruction(80, 16, 8, _TF32, ("f32",)),
    Instruction(90, 16, 8, _F64, ("f64",)),
    Instruction(80, 8, 4, _F64, ("f64",)),
    Instruction(89, 16, 32, _FP8, ("f32", "f16")),
    Instruction(80, 16, 32, _INT8, ("i32",)),
    Instruction(75, 8, 16, _INT8, ("i32",)),
    Instruction(80, 16, 64, _INT4, ("i32",)),
    Instruction(75, 8, 32, _INT4, ("i32",)),
    Instruction(80, 16, 32, _F16, ("f32", "f16"), sparse=True),
    Instruction(80, 16, 32, _BF16, ("f32",), sparse=True),
    Instruction(80, 16, 16, _TF32, ("f32",), sparse=True),
    Instruction(89, 16, 64, _FP8, ("f32",), sparse=True),
    Instruction(80, 16, 64, _INT8, ("i32",), sparse=True),
)


def exact_in_float16(element: str) -> bool:
    return element == "f16" or (is_narrow_float(element) and element != "f8E8M0FNU")


def instruction_for(gemm: Gemm, capability: int) -> Instruction | None:
    """The largest instruction whose depth divides K, or else the smallest. Narrow floats may borrow that of float16."""
    operands, result = {gemm.a.element, gemm.b.element}, gemm.c.type.element
    offered = [
        each
        for each in INSTRUCTIONS
        if each.capability <= capability and each.sparse == gemm.is_sparse and result in each.results
    ]
    fitting = [each for each in offered if operands <= each.operands.keys()]
    if not fitting and not gemm.is_sparse and all(map(exact_in_float16, operands)):
        fitting = [each for each in offered if each.operands == _F16]
    return next((each for each in fitting if gemm.k % each.depth == 0), fitting[-1] if fitting else None)


def multiply(
    gemm: Gemm,
    instruction: Instruction,
    a: list[ir.Value],
    b: list[ir.Value],
    sums: list[ir.Value],
    metadata: ir.Value | None,
) -> list[ir.Value]:
    """Adds one step's product to a thread's four sums of a 16x8 tile."""
    if instruction.rows < WARP_ROWS:
        upper, lower = (_issue(gemm, instruction, [a[n]], b, sums[2 * n : 2 * n + 2], None) for n in (0, 1))
        return upper + lower
    pair = parse_type("f16", 2)
    if instruction.operands == _F16:
        a, b = ([as_type(register, pair) for register in registers] for registers in (a, b))
    if gemm.c.type.element != "f16":
        return _issue(gemm, instruction, a, b, sums, metadata)
    pairs = [vector.from_elements(pair, sums[:2]), vector.from_elements(pair, sums[2:])]
    return [vector.extract(each, [], [n]) for each in _issue(gemm, instruction, a, b, pairs, metadata) for n in (0, 1)]


def _issue(
    gemm: Gemm,
    instruction: Instruction,
    a: list[ir.Value],
    b: list[ir.Value],
    sums: list[ir.Value],
    metadata: ir.Value | None,
) -> list[ir.Value]:
    a_name, b_name = (instruction.operands[instruction.takes(operand.element)] for operand in (gemm.a, gemm.b))
    sum_name, result = gemm.c.type.element, llvm.StructType.get_literal([value.type for value in sums])
    rows, depth = instruction.rows, instruction.depth
    sparsity = [] if metadata is None else [metadata, s.constant(0)]
    if instruction.operands == _FP8 or (a_name, rows) == ("f64", 16):
        # MLIR 22's ops refuse these forms.
        types = "f64" if a_name == "f64" else f"{sum_name}.{a_name}.{b_name}.{sum_name}"
        name = f"llvm.nvvm.mma{'.sp.ordered.metadata' * instruction.sparse}.m{rows}n8k{depth}.row.col.{types}"
        product = ptx.intrinsic(name, result, *a, *b, *sums, *sparsity)
    else:
        shape = ir.Attribute.parse(f"#nvvm.shape<m = {rows}, n = {TILE_COLUMNS}, k = {depth}>")
        options = {
            "int_overflow_behavior": nvvm.MMAIntOverflow.wrapped if sum_name == "i32" else None,
            "multiplicand_a_ptx_type": ir.Attribute.parse(f"#nvvm.mma_type<{a_name}>"),
            "multiplicand_b_ptx_type": ir.Attribute.parse(f"#nvvm.mma_type<{b_name}>"),
        }
        if instruction.sparse:
            product = nvvm.mma_sp_sync(result, shape, a, b, sums, *sparsity, ordered_metadata=True, **options)
        else:
            product = nvvm.mma_sync(result, shape, nvvm.MMALayout.row, nvvm.MMALayout.col, a, b, sums, **options)
    return [llvm.extractvalue(value.type, product, [number]) for number, value in enumerate(sums)]
