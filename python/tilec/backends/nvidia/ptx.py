"""Small pieces of NVVM that several lowerings share."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm, tile, vector
from tilec.ir import scalars as s
from tilec.ir.structure import Op, at_start, body_of, kernel_of
from tilec.ir.types import parse_type
from tilec.ir.windows import scope_of
from tilec.transforms.builders.pointers import pointer_type

WARP = 32
WARPGROUP = 128
ALL_LANES = -1
SCOPES = {"block": "cta", "device": "gpu", "system": "sys"}
_CLUSTER_SPACE = 7


def inline(text: str, constraints: str, operands: Sequence[ir.Value], result: ir.Type | None = None) -> ir.Value:
    """Inline PTX, for what MLIR 22 has no sound op for."""
    op = llvm.InlineAsmOp(result, list(operands), text, constraints, has_side_effects=True)
    return None if result is None else op.result


def words(value: ir.Value, count: int) -> list[ir.Value]:
    packed = llvm.bitcast(parse_type("i32", count), value)
    return [packed] if count == 1 else [vector.extract(packed, [], [word]) for word in range(count)]


def registers(first: int, count: int) -> str:
    """The operand that names `count` of the words of inline PTX."""
    names = ", ".join(f"${first + number}" for number in range(count))
    return names if count == 1 else f"{{{names}}}"


def load_words(text: str, operands: Sequence[ir.Value], type_: ir.Type, count: int) -> ir.Value:
    """Inline PTX that reads `count` words from memory, as one value. Its operands have 64 bits."""
    word = parse_type("i32")
    result = word if count == 1 else llvm.StructType.get_literal([word] * count)
    loaded = inline(text, "=r," * count + "l," * len(operands) + "~{memory}", operands, result)
    if count > 1:
        parts = [llvm.extractvalue(word, loaded, [number]) for number in range(count)]
        loaded = vector.from_elements(parse_type("i32", count), parts)
    return llvm.bitcast(type_, loaded)


def address(buffer: ir.Value, indices: Sequence[s.Int], unswizzled: bool = False) -> ir.Value:
    type_ = pointer_type(scope_of(buffer))
    return tile.address(type_, buffer, [s.value_of(index) for index in indices], unswizzled=unswizzled)


def _matrix_form(transposed: bool, unpacks: bool = False) -> tuple[nvvm.MMALayout, ir.Attribute, ir.Attribute]:
    return (
        nvvm.MMALayout.col if transposed else nvvm.MMALayout.row,
        ir.Attribute.parse(f"#nvvm.ld_st_matrix_shape<m = 8, n = {16 if unpacks else 8}>"),
        ir.Attribute.parse(f"#nvvm.ld_st_matrix_elt_type<{'b8x16.b4x16_p64' if unpacks else 'b16'}>"),
    )


def load_matrices(row: ir.Value, count: int, transposed: bool, unpacks: bool = False) -> list[ir.Value]:
    """`ldmatrix`, which gives a register for each matrix. If it `unpacks`, each 4-bit element gets a byte."""
    word = parse_type("i32")
    type_ = word if count == 1 else llvm.StructType.get_literal([word] * count)
    loaded = nvvm.ldmatrix(type_, row, count, *_matrix_form(transposed, unpacks))
    return [loaded] if count == 1 else [llvm.extractvalue(word, loaded, [number]) for number in range(count)]


def store_matrices(row: ir.Value, registers: Sequence[ir.Value], transposed: bool) -> None:
    nvvm.stmatrix(row, list(registers), *_matrix_form(transposed))


def permute(a: s.Int, b: s.Int, selector: s.Int) -> ir.Value:
    """`prmt`. Each of the selector's four digits picks one of the eight bytes, those of `a` first."""
    mode = ir.Attribute.parse("#nvvm.permute_mode<default>")
    return s.create("nvvm.prmt", parse_type("i32"), *map(s.value_of, (a, b, selector)), mode=mode)


def warp_index(op: Op) -> ir.Value:
    """This thread's warp, built at the top of the kernel that is or holds `op`."""
    kernel = kernel_of(op)
    with at_start(body_of(kernel)):
        warp = s.div(s.thread_id(), WARP)
        if kernel.threads.value % WARP:
            return warp
        # Passing through a shuffle shows ptxas that the value is uniform, so it can live in uniform registers.
        constants = [s.constant(number) for number in (ALL_LANES, 0, WARP - 1)]
        return nvvm.shfl_sync(parse_type("i32"), constants[0], warp, constants[1], constants[2], nvvm.ShflKind.idx)


def in_cluster(address: ir.Value, rank: ir.Value | None = None) -> ir.Value:
    """A shared address as the cluster sees it: in this block, or at the same offset in the block of that rank."""
    type_ = llvm.PointerType.get(_CLUSTER_SPACE)
    if rank is not None:
        return nvvm.mapa(type_, address, rank)
    # The number is the same, and a cast would go through the generic space.
    return llvm.inttoptr(type_, llvm.ptrtoint(parse_type("i32"), address))


def fence_proxy(everywhere: bool = False) -> None:
    """The form that names no state space also has a fence for the whole device, which takes a round trip to memory."""
    if everywhere:
        nvvm.fence_proxy(ir.Attribute.parse("#nvvm.proxy_kind<async.global>"))
    nvvm.fence_proxy(ir.Attribute.parse("#nvvm.proxy_kind<async.shared>"), space=nvvm.SharedSpace.shared_cta)
