"""How the values in a loop change between neighbouring iterations, and so how wide its accesses can be."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.ir.attributes import get_attr
from tilec.ir.scalars import COMPARISONS, known
from tilec.ir.structure import Op, blocks_of, definer, home_of, is_inside, walk
from tilec.ir.windows import Window, root_of, window_of
from tilec.layout import memory
from tilec.layout.digits import Table
from tilec.layout.layout import TileLayout
from tilec.plan import ALIGNMENT

from .effects import ELEMENT_OPS, accesses_in, address_divisor, is_pure
from .evaluation import apply, can_apply
from .integers import Integers

WIDEST = 32
# The results of these do not show whether an operand has wrapped round.
_MODULAR_OPS = ("addi", "subi", "muli", "shli", "andi")


class Form(NamedTuple):
    """`table + unknown`. The table is over the iterations. The unknown is a multiple of `divisor` (so absent if that
    is 0), and stays the same over aligned runs of `run` iterations. Like the value, the sum wraps round."""

    table: Table
    divisor: int
    run: int


class Lanes:
    """Looks at `loop`, whose `indices` count from 0 to `extents`, along dimension `dim`.

    The addresses in `aligned` count as multiples of `ALIGNMENT`. Whoever relies on that must test it. Each
    iteration may find another value in the local buffers that `variables` has.
    """

    def __init__(
        self,
        loop: Op,
        indices: Sequence[ir.Value],
        extents: Sequence[int],
        dim: int,
        aligned: Sequence[ir.Value] = (),
        variables: Collection[Op] = (),
    ) -> None:
        self.variables = variables
        self.loop, self.dim, self.integers, self._aligned = loop, dim, Integers(), set(aligned)
        self.limit = math.gcd(extents[dim], WIDEST)
        self._zero = np.zeros([1] * len(extents), dtype=np.int64)
        grids = np.ix_(*map(np.arange, extents))
        self._forms = {index: Form(grid, 0, self.limit) for index, grid in zip(indices, grids)}
        self._runs: dict[ir.Value, int] = {}

    def run(self, value: ir.Value) -> int:
        """The length of the aligned runs of iterations over which `value` stays the same."""
        if value not in self._runs:
            form = self._form(value)
            self._runs[value] = min(form.run, self._table_run(form.table))
        return self._runs[value]

    def distinct_run(self, value: ir.Value) -> int:
        """The length of the aligned runs of iterations within which `value` never repeats."""
        form = self._form(value)
        table, run = np.moveaxis(form.table, self.dim, -1), form.run
        while run > 1 and (table.shape[-1] == 1 or not np.diff(np.sort(table.reshape(-1, run))).all()):
            run //= 2
        return run

    def changes(self, value: ir.Value) -> bool:
        """Whether `value` visibly depends on the index along `dim`."""
        form = self._form(value)
        return form.table.shape[self.dim] > 1 or form.run < self.limit

    def table(self, value: ir.Value) -> Table | None:
        """`value` in each iteration, if it depends on nothing else."""
        form = self._form(value)
        return None if form.divisor else form.table

    def residues(self, value: ir.Value, modulus: int) -> Table | None:
        """The same for its remainder by a power of two."""
        form = self._form(value)
        return None if form.divisor % modulus else form.table % modulus

    def access_width(self, access: Op, vector_bytes: int) -> int:
        """How many neighbouring iterations one instruction can serve, for a global, shared or local access."""
        return max(self.group_width(access, 1, vector_bytes), 1)

    def group_width(self, access: Op, count: int, vector_bytes: int, is_masked: bool = True) -> int:
        """The same, where each iteration touches `count` elements from that of `access` on. It may be 0."""
        window, indices = window_of(access.buffer), list(access.indices)
        dim, aligned = aligned_dim(window, indices, vector_bytes, self.integers, self._aligned)
        if dim is None or (access.name != "tile.atomic" and "order" in access.attributes):
            return 0
        if count > 1 and dim != len(indices) - 1:
            return 0
        others = indices[:dim] + indices[dim + 1 :] + ([access.mask] if is_masked and access.mask is not None else [])
        form = self._form(indices[dim])
        elements = math.gcd(min(aligned, max(vector_bytes * 8 // window.type.bits, 1)), form.divisor)
        width = min(elements // count, form.run, *map(self.run, others))
        lane = np.arange(form.table.shape[self.dim]).reshape([-1] + [1] * (form.table.ndim - self.dim - 1))
        while width:
            starts = form.table - lane % width * count
            is_run = width == 1 or (len(lane) > 1 and self._table_run(starts) >= width)
            if is_run and not (starts % (width * count)).any():
                break
            width //= 2
        return width

    def _table_run(self, table: Table) -> int:
        if table.shape[self.dim] == 1:
            return self.limit
        changes = np.diff(table, axis=self.dim).any(axis=tuple(a for a in range(table.ndim) if a != self.dim))
        return int(np.gcd.reduce(np.flatnonzero(changes) + 1, initial=self.limit))

    def _unknown(self, value: ir.Value, run: int) -> Form:
        is_integer = isinstance(value.type, ir.IntegerType)
        return Form(self._zero, self.integers.bounds(value).divisor if is_integer else 1, run)

    def _form(self, value: ir.Value) -> Form:
        if value not in self._forms:
            self._forms[value] = self._derive(value)
        return self._forms[value]

    def _derive(self, value: ir.Value) -> Form:
        constant, op = known(value), home_of(value)
        if isinstance(constant, int):
            return Form(self._zero + constant, 0, self.limit)
        if not is_inside(op, self.loop):
            return self._unknown(value, self.limit)
        if definer(value) is None:
            is_index = op.name == "scf.for" and len(op.results) == 0
            return self._unknown(value, min(map(self.run, op.operands)) if is_index else 1)
        if op.name == "scf.if":
            yielded = [block.operations[-1].operands[value.result_number] for block in blocks_of(op)]
            return self._unknown(value, min(map(self.run, [op.condition, *yielded])))
        if op.name == "tile.load" and self.variables and root_of(op.buffer) in self.variables:
            return self._unknown(value, 1)
        if op.name == "tile.load" and "order" not in op.attributes:
            operands = [*op.indices, *([op.mask] if op.mask is not None else []), op.buffer]
            return self._unknown(value, min(map(self.run, operands)))
        if not is_pure(op):
            return self._unknown(value, 1)
        if can_apply(op):
            forms = [self._form(operand) for operand in op.operands]
            if not any(form.divisor for form in forms):
                return Form(apply(op, [form.table for form in forms]), 0, self.limit)
            if (form := self._partly_known(op)) is not None:
                return form
        return self._unknown(value, min(map(self.run, op.operands), default=self.limit))

    def _steps_run(self, form: Form, step: int) -> int:
        """The run over which `form` crosses no multiple of `step`."""
        step = math.gcd(step, form.divisor)
        return min(form.run, self._table_run(form.table // step if step else form.table < 0))

    def _unwrapped(self, value: ir.Value) -> Form:
        """A form whose sum is the value itself, since the unknown takes up what wrapping adds."""
        form = self._form(value)
        if not form.divisor or not self.integers.may_have_wrapped(value):
            return form
        # The tables have 64 bits.
        half = 1 << min(value.type.width - 1, 62)
        return Form(form.table, math.gcd(form.divisor, half), self._steps_run(form, half))

    def _partly_known(self, op: Op) -> Form | None:
        name = op.name.removeprefix("arith.")
        forms = list(map(self._form if name in _MODULAR_OPS else self._unwrapped, op.operands))
        a, b = forms[0], forms[-1]
        run, common = min(a.run, b.run), math.gcd(a.divisor, b.divisor)
        if name == "trunci" and op.result.type.width >= 32 and not self.integers.may_have_wrapped(op.result):
            return self._unwrapped(op.operands[0])
        if name == "extsi" or (name == "extui" and self.integers.bounds(op.operands[0]).low >= 0):
            return a
        if name in ("addi", "subi"):
            return Form(a.table + b.table if name == "addi" else a.table - b.table, common, run)
        if name == "cmpi":
            predicate = COMPARISONS[get_attr(op, "predicate")]
            if predicate in ("eq", "ne"):
                return None
            difference = Form(a.table - b.table - (predicate[1:] in ("le", "gt")), common, run)
            signs = [difference, a, b] if predicate[0] == "u" else [difference]
            return Form(self._zero, 1, min(self._steps_run(form, 0) for form in signs))
        operand = known(op.operands[-1])
        if not isinstance(operand, int) or len(forms) != 2:
            return None
        # The tables hold no 2^63.
        if name.startswith("sh") and not 0 <= operand < 63:
            return None
        if name in ("muli", "shli"):
            factor = operand if name == "muli" else 1 << operand
            return Form(a.table * factor, a.divisor * abs(factor), run)
        if name in ("divui", "remui", "shrui") and self.integers.bounds(op.operands[0]).low < 0:
            return None
        step = 1 << operand if name in ("shrsi", "shrui") else operand + 1 if name == "andi" else operand
        if step < 1 or (name == "andi" and step & operand):
            return None
        if name in ("floordivsi", "divui", "shrsi", "shrui"):
            if a.divisor % step == 0:
                return Form(a.table // step, a.divisor // step, run)
            return Form(self._zero, 1, self._steps_run(a, step))
        if name in ("remui", "andi"):
            common = math.gcd(a.divisor, step)
            if common == step:
                return Form(a.table % step, 0, self.limit)
            return Form(a.table % common, common, self._steps_run(a, step))
        return None


def aligned_dim(
    window: Window, indices: Sequence[ir.Value], vector_bytes: int, integers: Integers, tested: Container[ir.Value] = ()
) -> tuple[int | None, int]:
    """The dimension that is contiguous in memory, and the elements to which its rows are aligned."""
    shape = window.type.shape
    if window.scope != "global":
        return len(shape) - 1, memory.contiguous_run(window.layout or memory.linear(shape), WIDEST)
    tensor = window.root
    dim = next((d for d in reversed(range(len(shape))) if known(tensor.strides[d]) == 1 and shape[d] != 1), None)
    address = tensor.address
    is_integer = isinstance(address.type, ir.IntegerType)
    aligned = integers.bounds(address).divisor if is_integer else address_divisor(address)
    aligned = ALIGNMENT if address in tested else aligned
    # An access beyond this alignment goes in pieces, unless a call can be asked for more.
    aligned = max(aligned, vector_bytes) if aligned >= ALIGNMENT else aligned
    width = math.gcd(max(aligned * 8 // window.type.bits, 1), WIDEST)
    for other, (index, stride) in enumerate(zip(indices, tensor.strides)):
        if other != dim and shape[other] != 1:
            width = math.gcd(width, integers.bounds(index).divisor * integers.bounds(stride).divisor)
    return dim, width


def unproved_addresses(loop: Op) -> list[ir.Value]:
    """The addresses of `loop`'s tensors that are numbers from before it, whose alignment takes a test."""
    addresses = dict.fromkeys(access.root.address for access in accesses_in(loop, "global"))
    numbers = [each for each in addresses if isinstance(each.type, ir.IntegerType)]
    found = [each for each in numbers if not is_inside(home_of(each), loop) and not Integers().divides(ALIGNMENT, each)]
    return found if found and keeps_to_its_thread(loop) else []


def keeps_to_its_thread(loop: Op) -> bool:
    """Whether threads could run different copies of `loop`, as it has no exchange between them."""
    plain = (*ELEMENT_OPS, "tile.assume", "tile.load_slot", "tile.store_slot")
    return all(is_pure(op) or op.name in plain or op.name.startswith("scf.") for op in walk(loop) if op != loop)


def vector_run(layout: TileLayout) -> tuple[int, int]:
    """The dimension along which each thread's neighbouring slots run, and the length of those aligned runs."""
    slots = layout.factors.axes[1] if layout.factors else ()
    if not slots or slots[0].stride != 1 or layout.factors is None:
        return len(layout.shape) - 1, 1
    dim = slots[0].dim
    others = [digit.stride for digit in (*layout.factors.axes[0], *slots[1:]) if digit.dim == dim]
    return dim, math.gcd(slots[0].extent, layout.shape[dim], WIDEST, *others)
