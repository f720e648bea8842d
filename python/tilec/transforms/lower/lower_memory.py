"""Turns buffers into addresses, and accesses into LLVM loads, stores and atomics.

A fragment or local buffer is an `llvm.alloca`, which LLVM turns into registers once the loops over it are unrolled.
All shared buffers lie in one array, whose size is given at launch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm
from tilec.analysis.footprint import shared_range, version_bytes
from tilec.analysis.integers import Integers
from tilec.analysis.limits import copies_of_body
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.annotations import RUN_TIME_BYTES
from tilec.ir.attributes import get_attr, int_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.layouts import layout_of
from tilec.ir.structure import Op, ancestors, at_start, body_of, replace, walk
from tilec.ir.types import bits_of, buffer_type, is_float, is_signed, lanes_of, parse_type, value_name
from tilec.ir.windows import Window, is_multimem, is_symmetric, window_of
from tilec.plan import ALIGNMENT, WIDE_ACCESS_BYTES, run_time_start
from tilec.target import Target
from tilec.transforms.builders.copies import padding_of
from tilec.transforms.builders.memory_order import fenced, reach_in, reach_of, relaxed
from tilec.transforms.builders.pointers import (
    SHARED_SYMBOL,
    advance,
    declare,
    element_offset,
    global_pointer,
    pointer_of_rank,
    pointer_type,
    without_steps,
)
from tilec.transforms.builders.wide_accesses import claim_alignment
from tilec.transforms.passes import kernel_pass

# With so many copies of a narrow access, their addresses cost more than their data.
_MANY_COPIES, _NARROW_BYTES = 8, 4


def _stored_as(element: str) -> str:
    return "i8" if element == "i1" else value_name(element)


class _Memory:
    def __init__(self, kernel: Op, target: Target) -> None:
        self.kernel, self.target, self.integers = kernel, target, Integers()
        self._reach = reach_in(kernel)
        self._bases: dict[Op, ir.Value] = {}
        self._version_bytes = functools.cache(version_bytes)
        # The fragments that an instruction reads as whole registers, each with the elements in one.
        self._packed: dict[Op, int] = {}
        for window in (window_of(op.buffer) for op in walk(kernel, "tile.address")):
            if window.scope == "fragment" and window.type.bits in (8, 16) and window.type.element != "i1":
                lanes = 32 // window.type.bits
                self._packed |= {window.root: lanes} if layout_of(window.root).extent % lanes == 0 else {}

    def _shared_start(self, root: Op) -> int:
        if RUN_TIME_BYTES in root.attributes:
            return run_time_start(get_attr(self.kernel, "shared_bytes", 0))
        return shared_range(root).start

    def _base(self, root: Op) -> ir.Value:
        type_ = buffer_type(root.result)
        if type_.scope == "global":
            return global_pointer(root.address)
        if root not in self._bases:
            with at_start(body_of(self.kernel)):
                if type_.scope in ("shared", "mbarrier"):
                    text = (
                        f"llvm.mlir.global external @{SHARED_SYMBOL}() {{addr_space = 3 : i32, alignment = 1024 : i64}}"
                    )
                    declare(self.kernel, SHARED_SYMBOL, f"{text} : !llvm.array<0 x i8>")
                    base = advance(llvm.mlir_addressof(pointer_type("shared"), SHARED_SYMBOL), self._shared_start(root))
                else:
                    count = layout_of(root).extent if type_.scope == "fragment" else type_.size
                    element = parse_type(_stored_as(type_.element))
                    base = llvm.alloca(pointer_type("local"), s.constant(count), element, alignment=16)
            self._bases[root] = base
        return self._bases[root]

    def address(
        self, window: Window, indices: Sequence[s.Int], swizzled: bool = True, in_steps: bool = False
    ) -> ir.Value:
        """The address of an element, or of the byte that holds it."""
        type_, root = window.type, window.root
        if is_symmetric(root):
            peers = list(root.peers)
            base = pointer_of_rank(indices[0], len(peers), lambda rank: global_pointer(peers[rank]))
            indices = [0, *indices[1:]]
        else:
            base = self._base(root)
        if in_steps:
            # LLVM loses sight of constants in a sum of 32 bits, and would give each trip an address of its own.
            shared, indices = without_steps(window, indices, self.integers)
            base = advance(base, element_offset(window, shared, self.integers), _stored_as(type_.element))
        offset = element_offset(window, indices, self.integers, swizzled)
        if window.version is not None:
            base = advance(base, s.mul(s.known(window.version), self._version_bytes(window.root)))
        if type_.bits < 8 and type_.scope != "fragment":
            offset = offset >> 1 if isinstance(offset, int) else arith.shrsi(offset, s.constant(1, offset.type))
        return advance(base, offset, _stored_as(type_.element))

    def lower(self, op: Op) -> list[ir.Value]:
        window = window_of(op.buffer)
        if is_multimem(window.root):
            raise PassError(op, f"only plain loads, stores and copies can reach T.multimem of '{window.label}'")
        if op.name == "tile.address":
            return [self.address(window, op.indices, "unswizzled" not in op.attributes)]
        if op.name.endswith("_slot") and window.root in self._packed:
            return _packed_slot_access(op, self._base(window.root), self._packed[window.root])
        indices, mask = ([op.slot], None) if op.name.endswith("_slot") else (op.indices, op.mask)

        size = lanes_of(op.result if len(op.results) else op.value) * window.type.bits // 8
        is_wide = size >= WIDE_ACCESS_BYTES and claim_alignment(op, self.integers, self.target)
        is_narrow = window.scope == "global" and window.type.bits >= 8 and size <= _NARROW_BYTES
        in_steps = is_narrow and math.prod(map(copies_of_body, ancestors(op))) >= _MANY_COPIES

        def access() -> ir.Value | None:
            most = WIDE_ACCESS_BYTES if is_wide else ALIGNMENT
            return _access(
                op, self.address(window, indices, in_steps=in_steps), window, reach_of(op, self._reach), most
            )

        if not len(op.results):
            with control.when(mask):
                access()
            return []
        lanes = lanes_of(op.result)
        absent = (
            (lambda: padding_of(window, lanes)) if op.name == "tile.load" else lambda: s.constant(0, op.result.type)
        )
        return [control.either(mask, access, absent, op.result.type)]


def _packed_slot_access(op: Op, base: ir.Value, lanes: int) -> list[ir.Value]:
    """Goes through the slot's whole register, or LLVM would carry the elements round a loop apart and repack them."""
    scalar = (op.result if len(op.results) else op.value).type
    address, lane = advance(base, s.div(s.known(op.slot), lanes), "i32"), s.value_of(s.rem(s.known(op.slot), lanes))
    register = llvm.load(ir.VectorType.get([lanes], scalar), address)
    if len(op.results):
        return [llvm.ExtractElementOp(register, lane).result]
    llvm.store(llvm.InsertElementOp(register, op.value, lane).result, address)
    return []


def _access(op: Op, address: ir.Value, window: Window, reach: str, most_alignment: int) -> ir.Value | None:
    element, order = window.type.element, get_attr(op, "order")
    value = None if op.name.startswith("tile.load") else op.value
    lanes = lanes_of(op.result if value is None else value)
    stored = parse_type(_stored_as(element), lanes)
    if value is not None and element == "i1":
        value = s.create("arith.extui", stored, value)
    options = {"alignment": int_attr(min(lanes * max(bits_of(element) // 8, 1), most_alignment))}
    if order or op.name == "tile.atomic":
        options |= relaxed(reach)
    if order == "acquire" and op.name == "tile.load" and "reach" in op.attributes:
        # A fence for the system would also wait for all of this thread's stores.
        options["ordering"], order = llvm.AtomicOrdering.acquire, None
    fenced(order, reach, before=True)
    if op.name == "tile.atomic" and op.expected is not None:
        result = _compare_and_swap(op, address, options)
    elif op.name == "tile.atomic":
        result = llvm.atomicrmw(_atomic_kind(op, element), address, value, **options)
    else:
        result = (
            llvm.load(stored, address, **options) if value is None else llvm.store(value, address, **options) and None
        )
    fenced(order, reach, before=False)
    return s.convert(result, "ui8", "i1") if len(op.results) and element == "i1" else result


def _compare_and_swap(op: Op, address: ir.Value, options: dict[str, Any]) -> ir.Value:
    bits, order = ir.IntegerType.get_signless(buffer_type(op.buffer).bits), options.pop("ordering")
    expected, new = (arith.bitcast(bits, each) for each in (op.expected, op.value))
    outcome = llvm.cmpxchg(address, expected, new, order, order, **options)
    return arith.bitcast(op.value.type, llvm.extractvalue(bits, outcome, [0]))


def _atomic_kind(op: Op, element: str) -> llvm.AtomicBinOp:
    combiner = get_attr(op, "combiner")
    if is_float(element):
        names = {"add": "fadd", "max": "fmax", "min": "fmin", "exchange": "xchg"} if bits_of(element) >= 16 else {}
    else:
        sign = "" if is_signed(element) else "u"
        names = {
            "add": "add",
            "max": f"{sign}max",
            "min": f"{sign}min",
            "and": "_and",
            "or": "_or",
            "xor": "_xor",
            "exchange": "xchg",
        }
    if combiner not in names:
        raise PassError(op, f"there is no atomic {combiner} on {element}")
    return llvm.AtomicBinOp[names[combiner]]


def _lower_lookup(kernel: Op, op: Op, number: int) -> ir.Value:
    table = list(op.table)
    symbol = f"{kernel.label.value}_table{number}"
    value = f"dense<{table}> : tensor<{len(table)}xi32>"
    text = f"llvm.mlir.global internal constant @{symbol}({value}) {{addr_space = 1 : i32}}"
    declare(op, symbol, f"{text} : !llvm.array<{len(table)} x i32>")
    return llvm.load(op.result.type, advance(llvm.mlir_addressof(pointer_type("global"), symbol), op.index, "i32"))


@kernel_pass("tile-lower-memory")
def lower_memory(kernel: Op, target: Target) -> None:
    """Turns buffers into addresses, and accesses into LLVM's."""
    lowering = _Memory(kernel, target)
    tables: dict[ir.Attribute, int] = {}
    ops = walk(kernel, "tile.load", "tile.store", "tile.atomic", "tile.load_slot", "tile.store_slot", "tile.address")
    for op in ops:
        with ir.InsertionPoint(op), op.location:
            for result, value in zip(op.results, lowering.lower(op)):
                result.replace_all_uses_with(value)
    for op in ops:
        op.erase()
    for op in walk(kernel, "tile.fence"):
        with ir.InsertionPoint(op), op.location:
            fenced("seq_cst", get_attr(op, "reach"), before=True)
        op.erase()
    for op in walk(kernel, "tile.lookup"):
        with ir.InsertionPoint(op), op.location:
            replace(op, [_lower_lookup(kernel, op, tables.setdefault(op.table, len(tables)))])
