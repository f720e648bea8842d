"""Gives each kernel the entry point that the thread pool calls: `i32 (parameters, scratch, position)`.

The entry unpacks its 8-byte parameters and calls the block's function. A tile moves from the stack, which it could
overflow, to the thread's scratch memory. Each is an argument of its own, so that LLVM still knows that none overlap.
"""

from __future__ import annotations

import dataclasses
import json

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.ir.attributes import get_attr, int_attr, set_attr
from tilec.ir.structure import Op, blocks_of, body_of, definer, replace, statements, walk
from tilec.ir.types import parse_type
from tilec.plan import LaunchPlan
from tilec.target import Target
from tilec.transforms.lower.outline_kernels import LAUNCH, launches_of, refuse_leftovers
from tilec.transforms.passes import module_pass

from .functions import FAIL, set_signature
from .host import CACHE_LINE, processor

# What is no larger stays on the stack, where LLVM can turn it into registers.
_LARGEST_ON_STACK = 256


def _offset(pointer: ir.Value, bytes_: int) -> ir.Value:
    index = llvm.mlir_constant(int_attr(bytes_))
    return llvm.getelementptr(pointer.type, pointer, [index], [-(2**31)], parse_type("i8"), None)


def _add_argument(function: Op, type_: ir.Type, attributes: dict[str, ir.Attribute]) -> ir.Value:
    known = list(function.attributes["arg_attrs"]) if "arg_attrs" in function.attributes else []
    set_attr(function, "arg_attrs", ir.ArrayAttr.get([*known, ir.DictAttr.get(attributes)]))
    return body_of(function).add_argument(type_, function.location)


def _take_block_indices(function: Op) -> None:
    indices = [_add_argument(function, parse_type("i32"), {}) for _ in range(3)]
    for op in walk(function, "tile.block_id"):
        replace(op, [indices[op.axis.value]])


def _take_tiles(function: Op) -> list[int]:
    """Gives the offset of each tile in the scratch memory, and then that memory's size."""
    offsets = [0]
    for op in walk(function, "llvm.alloca"):
        element = ir.TypeAttr(op.attributes["elem_type"]).value
        size = get_attr(definer(op.operands[0]), "value") * getattr(element, "width", 0) // 8
        if size > _LARGEST_ON_STACK:
            attributes = {"llvm.noalias": ir.UnitAttr.get(), "llvm.align": int_attr(CACHE_LINE)}
            replace(
                op, [_add_argument(function, op.result.type, attributes | {"llvm.dereferenceable": int_attr(size)})]
            )
            # The spare line keeps equal places of two tiles out of the same cache set.
            offsets.append(offsets[-1] + size + -size % CACHE_LINE + CACHE_LINE)
    return offsets


def _return_statuses(function: Op) -> None:
    for op in walk(function, "llvm.return"):
        with ir.InsertionPoint(op):
            llvm.ReturnOp(arg=llvm.mlir_constant(int_attr(0, 32)))
        op.erase()
    for op in walk(function, "llvm.call"):
        if op.callee.value == FAIL:
            block = op.operation.block
            statements(block)[-1].erase()
            llvm.ReturnOp(arg=op.operands[0], ip=ir.InsertionPoint(block))
            op.erase()


def _build_entry(function: Op, plan: LaunchPlan) -> None:
    types = [argument.type for argument in body_of(function).arguments]
    _take_block_indices(function)
    *offsets, scratch_bytes = _take_tiles(function)
    _return_statuses(function)
    set_signature(function, "i32")
    name = f"{plan.entry}.block"
    set_attr(function, "sym_name", name)
    set_attr(function, "linkage", ir.Attribute.parse("#llvm.linkage<internal>"))
    # Inlining would turn `noalias` into metadata, which LLVM makes less use of.
    set_attr(function, "no_inline", True)
    set_attr(function, LAUNCH, None)
    # LLVM would use half of a Xeon's vector, and would call `memcpy` for each short row of a tile.
    tuning = f'[["prefer-vector-width", "{8 * processor().vector_bytes}"], "no-builtins"]'
    set_attr(function, "passthrough", ir.Attribute.parse(tuning))

    with ir.InsertionPoint(function):
        entry = llvm.LLVMFuncOp(plan.entry, ir.TypeAttr.get(ir.Type.parse("!llvm.func<i32 (ptr, ptr, ptr)>")))
    set_attr(entry, LAUNCH, json.dumps(dataclasses.asdict(dataclasses.replace(plan, shared_bytes=scratch_bytes))))
    body = entry.regions[0].blocks.append(*[llvm.PointerType.get()] * 3)
    parameters, scratch, position = body.arguments
    with ir.InsertionPoint(body):
        arguments = [llvm.load(type_, _offset(parameters, 8 * number)) for number, type_ in enumerate(types)]
        arguments += [llvm.load(parse_type("i32"), _offset(position, 4 * axis)) for axis in range(3)]
        arguments += [_offset(scratch, offset) for offset in offsets]
        llvm.ReturnOp(arg=llvm.CallOp(parse_type("i32"), arguments, [], [], callee=name).result)


@module_pass("tile-cpu-entries")
def build_entries(module: Op, target: Target) -> None:
    """Wraps each kernel in an entry point for the thread pool, and moves its tiles to scratch memory."""
    for function, plan in zip(filter(blocks_of, walk(module, "llvm.func")), launches_of(module)):
        with function.location:
            _build_entry(function, plan)
        refuse_leftovers(function, target)
