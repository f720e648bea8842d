"""Leaves the accesses to all instances of a symmetric tensor to the NVLink switch, in calls that have multicast.

Each keeps its general form beside the instruction, for a null multicast address.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, scf
from tilec.analysis.effects import acquires
from tilec.analysis.integers import Integers
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.structure import Op, after, blocks_of, clone, replace, walk
from tilec.ir.types import lanes_of, parse_type
from tilec.ir.windows import is_multimem, root_of, scope_of, window_of
from tilec.target import Target
from tilec.transforms.builders.copies import padding_of
from tilec.transforms.builders.pointers import advance, element_offset, global_pointer
from tilec.transforms.passes import kernel_pass

from .. import ptx


def _word_count(op: Op) -> int:
    return lanes_of(op.result if op.name == "tile.load" else op.value) * window_of(op.buffer).type.bits // 32


def _by_switch(op: Op, multicast: ir.Value) -> list[ir.Value]:
    window, count = window_of(op.buffer), _word_count(op)
    element, shape = window.type.element, f".v{count}" if count > 1 else ""
    address = advance(multicast, element_offset(window, op.indices, Integers()), element)
    word = element if element == "f32" else f"{element}x2"
    if op.name == "tile.store":
        text = f"multimem.st.weak.global{shape}.{word} [$0], {ptx.registers(1, count)};"
        with control.when(op.mask):
            ptx.inline(text, f"l{',r' * count},~{{memory}}", [address, *ptx.words(op.value, count)])
        return []
    precision = "" if element == "f32" else ".acc::f32"
    text = f"multimem.ld_reduce.weak.global.add{precision}{shape}.{word} {ptx.registers(0, count)}, [${count}];"
    type_ = op.result.type
    return [
        control.either(
            op.mask,
            lambda: ptx.load_words(text, [address], type_, count),
            lambda: padding_of(window, lanes_of(op.result)),
            type_,
        )
    ]


@kernel_pass("tile-nvvm-multimem")
def select_multimem(kernel: Op, target: Target) -> None:
    """Gives accesses to all instances of a symmetric tensor their `multimem` instructions."""
    ops = [op for op in walk(kernel, "tile.load", "tile.store") if is_multimem(root_of(op.buffer)) and _word_count(op)]
    if not ops or target.capability < 90:
        return
    for op in walk(kernel, "tile.load", "tile.atomic", "tile.fence"):
        if acquires(op) and (op.name == "tile.fence" or scope_of(op.buffer) == "global"):
            # A multicast address is an alias of the instances, and the ISA orders aliases only through this fence.
            with after(op), op.location:
                ptx.inline("fence.proxy.alias;", "~{memory}", [])
    for op in ops:
        with ir.InsertionPoint(op), op.location:
            multicast = global_pointer(root_of(op.buffer).multicast)
            exists = s.compare("ne", llvm.ptrtoint(parse_type("i64"), multicast), 0)
            branch = scf.IfOp(exists, [result.type for result in op.results], has_else=True)
            with ir.InsertionPoint(blocks_of(branch)[0]):
                scf.YieldOp(_by_switch(op, multicast))
            with ir.InsertionPoint(blocks_of(branch)[1]):
                scf.YieldOp(list(clone(op, {}).results))
            replace(op, branch.results)
