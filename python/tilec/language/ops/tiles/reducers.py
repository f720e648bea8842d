"""Reducers, which accumulate across the iterations of parallel loops.

An update goes to a partial result that only its iteration touches: a fragment with one element for each iteration.
Finalising reduces those fragments into the reducer. If an index is more than a loop's variable or a constant, a few
elements each get a partial result. With more, or a loop too large for registers, it goes to a shared tile, atomically.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir.attributes import enum_attr
from tilec.ir.structure import Op, body_of, current_threads, home_of
from tilec.ir.types import parse_type
from tilec.language.introspection.positions import error
from tilec.language.ops.allocation import allocate
from tilec.language.ops.control.accumulation import MOST_REGISTERS
from tilec.language.ops.control.loops import parallel_nest
from tilec.language.ops.options import Annotations, merged, one_of
from tilec.language.ops.scalars.functions import max_value, min_value
from tilec.language.values.arithmetic import as_constant, as_expr, cast, scalar_dtype, selected
from tilec.language.values.buffers import Buffer, Region
from tilec.language.values.emission import emit, evaluated
from tilec.language.values.expr import INT32, Call, Const, Element, Expr, Index, Scalar, Value
from tilec.language.values.integers import difference
from tilec.language.values.parameters import as_shape
from tilec.language.values.trace import collective, in_kernel

from .atomics import update_element
from .copies import copy, fill
from .reductions import combined

_COMBINERS = {"sum": "add", "max": "max", "min": "min", "bitand": "and", "bitor": "or", "bitxor": "xor"}
# An index that is computed may choose among this many elements, if their partial results take so many registers.
_FEW_ELEMENTS, _FEW_SLOTS = 8, 64


class _Partial(NamedTuple):
    buffer: Buffer
    # For each axis of the reducer, the axis of `buffer` that indexes it, or a constant index.
    sources: tuple[int | Const, ...]


class Reducer(Buffer):
    """Between a fill and `finalize` it is open: it takes updates, and cannot be read."""

    combiner = "add"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.is_open = False
        self._partials: dict[Hashable, _Partial] = {}
        # The ops in front of which every partial result starts afresh.
        self._restarts: list[Op] = []

    @property
    def identity(self) -> Expr:
        if self.combiner not in ("max", "min"):
            return cast(-1 if self.combiner == "and" else 0, self.dtype)
        if self.dtype.is_float and self.dtype.bits >= 16:
            return cast(math.inf if self.combiner == "min" else -math.inf, self.dtype)
        return max_value(self.dtype) if self.combiner == "min" else min_value(self.dtype)

    def handle(self) -> ir.Value:
        if self.is_open:
            raise error(f"the reducer `{self.name}` is used before T.finalize_reducer")
        return super().handle()

    def _clear_at(self, partial: Buffer, restart: Op) -> None:
        with in_kernel("a reducer")[0].building(ir.InsertionPoint(restart)):
            tile.FillOp(emit(self.identity), partial.handle())

    def _restart(self) -> None:
        with collective("filling or finalising a reducer").building():
            self._restarts.append(tile.ThreadIdOp(parse_type("i32")))
        for partial in self._partials.values():
            self._clear_at(partial.buffer, self._restarts[-1])

    @contextmanager
    def filling(self, region: Region) -> Iterator[None]:
        if not region.is_whole:
            raise error(f"a reducer is filled as a whole, not in part as {region}")
        self.is_open = False
        yield
        self._restart()
        self.is_open = True

    def _terms(self, value: Expr) -> list[Expr]:
        inner = value
        while isinstance(inner, Call) and inner.name == "cast":
            inner = inner.operands[0]
        if not any(isinstance(node, Element) and node.buffer is self for node in inner.nodes()):
            return [value]
        is_combination = isinstance(inner, Call) and inner.name == self.combiner
        return [term for operand in inner.operands for term in self._terms(operand)] if is_combination else [inner]

    def store(self, indices: Sequence[Index], value: Scalar, **attributes: Any) -> None:
        """An assignment is an update if it combines the old element with something else."""
        terms = self._terms(as_expr(value))
        others = [term for term in terms if not (isinstance(term, Element) and term.buffer is self)]
        olds = [term for term in terms if isinstance(term, Element) and term.buffer is self]
        gaps = [difference(a, b) for old in olds for a, b in zip(old.operands, indices)]
        if self.is_open and (len(olds) != 1 or not all(isinstance(gap, int) and gap == 0 for gap in gaps)):
            form = {"add": "+= v", "and": "&= v", "or": "|= v", "xor": "^= v"}.get(self.combiner)
            update = f"{self.name}[i] {form or f'= T.{self.combiner}({self.name}[i], v)'}"
            raise error(f"the reducer `{self.name}` can be updated only as `{update}`, or by T.reducer_update")
        self.update(indices, others)

    def update(self, indices: Sequence[Index], terms: Sequence[Scalar]) -> None:
        scope = in_kernel("an update of a reducer")[0].inside("parallel")
        if not self.is_open:
            raise error(f"the reducer `{self.name}` takes updates only between a fill and T.finalize_reducer")
        if scope is None:
            raise error(f"the reducer `{self.name}` accumulates over the iterations of T.Parallel, and this is in none")
        loop = next(each.block.owner.opview for each in scope.outwards() if each.block.owner.name == "tile.parallel")
        exprs = [as_expr(index) for index in indices]
        self.stored_indices(exprs)
        placed = self._in_fragment(loop, exprs)
        if placed is None and self._update_each(loop, exprs, terms):
            return
        for term in terms:
            if placed is None:
                shared = self._partial("shared", self.shape, tuple(range(len(self.shape))), "shared")
                update_element(self.combiner, shared, exprs, term, None)
            else:
                partial, place = placed
                partial.store(place, combined(self.combiner, partial.load(place), cast(term, self.dtype)))

    def _update_each(self, loop: Op, indices: list[Expr], terms: Sequence[Scalar]) -> bool:
        """Updates all of a few elements that `indices` may mean, all but one with the identity. False if too many."""
        computed = [axis for axis, index in enumerate(indices) if not isinstance(index, Const)]
        count = math.prod(self.shape[axis] for axis in computed)
        if count > _FEW_ELEMENTS or count * math.prod(loop.extents) > _FEW_SLOTS * len(current_threads(loop)):
            return False
        indices, values = list(map(evaluated, indices)), [evaluated(cast(term, self.dtype)) for term in terms]
        for numbers in itertools.product(*(range(self.shape[axis]) for axis in computed)):
            element, parts = list(indices), values
            for axis, number in zip(computed, numbers):
                element[axis] = as_expr(number)
                parts = [selected(indices[axis] == number, part, self.identity) for part in parts]
            self.update(element, parts)
        return True

    def _partial(self, key: Hashable, shape: Sequence[int], sources: tuple[int | Const, ...], space: str) -> Buffer:
        if key not in self._partials:
            self._partials[key] = _Partial(allocate(shape, self.dtype, space, f"{self.name}_partial"), sources)
            for restart in self._restarts:
                self._clear_at(self._partials[key].buffer, restart)
        return self._partials[key].buffer

    def _in_fragment(self, loop: Op, indices: list[Expr]) -> tuple[Buffer, list[Expr]] | None:
        """The partial result for these indices and this iteration's place in it, if a fragment will do."""
        scope = in_kernel("a reducer")[0].scope
        place: list[Expr] = [Value(argument, INT32, scope) for argument in body_of(loop).arguments]
        handles, shape = list(body_of(loop).arguments), list(loop.extents)
        sources: list[int | Const] = []
        for index, extent in zip(indices, self.shape):
            if isinstance(index, Const):
                sources.append(index)
                continue
            if not isinstance(index, Value):
                return None
            if index.handle not in handles:
                low, high = index.bounds
                if home_of(index.handle).name != "scf.for" or low < 0 or high >= extent:
                    return None
                handles.append(index.handle)
                shape.append(int(high) + 1)
                place.append(index)
            sources.append(handles.index(index.handle))
            if shape[handles.index(index.handle)] > extent:
                return None
        slots = -(-math.prod(loop.extents) // len(current_threads(loop)))
        if slots * math.prod(shape[len(loop.extents) :]) > MOST_REGISTERS:
            return None
        return self._partial((loop, tuple(shape), *map(_source_key, sources)), shape, tuple(sources), "fragment"), place

    def _absorb(self, partial: _Partial) -> None:
        trace, total = collective("T.finalize_reducer"), partial.buffer
        for axis in reversed(range(len(total.shape))):
            if total.shape[axis] > 1 and axis not in [source for source in partial.sources if isinstance(source, int)]:
                kept = [*total.shape[:axis], 1, *total.shape[axis + 1 :]]
                reduced = allocate(kept, self.dtype, "fragment", f"{self.name}_reduced")
                with trace.building():
                    tile.ReduceOp(enum_attr("combiner", self.combiner), total.handle(), reduced.handle(), axis)
                total = reduced
        with parallel_nest(total.shape) as indices:
            place = [indices[source] if isinstance(source, int) else source for source in partial.sources]
            super().store(place, combined(self.combiner, self.load(place), total.load(indices)))

    def finalize(self) -> None:
        if not self.is_open:
            raise error(f"the reducer `{self.name}` needs a fill or T.reducer_init before each T.finalize_reducer")
        self.is_open = False
        for partial in self._partials.values():
            self._absorb(partial)
        # A loop may come round to the updates again without passing a fill.
        self._restarts = []
        if in_kernel("a reducer")[0].inside("loop"):
            self._restart()
        self._partials = {}


def _source_key(source: int | Const) -> Hashable:
    return source if isinstance(source, int) else ("constant", source.value)


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: str | None = None) -> Buffer:
    """A fragment that accumulates one contribution from each iteration of a `T.Parallel` that updates it."""
    combiner, type_ = _COMBINERS[one_of(op, tuple(_COMBINERS), "`op`")], scalar_dtype(dtype)
    one_of(replication or "all", ("all", "none"), "`replication`")
    if op.startswith("bit") and type_.is_float:
        raise error(f"a {op} reducer needs an integer or bool dtype, not {type_}")
    extents = [as_constant(extent, "an extent of a reducer", least=1) for extent in as_shape(shape)]
    reducer = allocate(extents, type_, "fragment", kind=Reducer)
    assert isinstance(reducer, Reducer)
    reducer.combiner = combiner
    return reducer


def _reducer(operand: Any, what: str) -> Reducer:
    in_kernel(what)
    if not isinstance(operand, Reducer):
        raise error(f"{what} needs a reducer from T.alloc_reducer, not {operand!r}")
    return operand


def reducer_init(reducer: Buffer, init: Scalar | None = None) -> None:
    """Starts an accumulation, from `init` if it is given."""
    fill(reducer, _reducer(reducer, "T.reducer_init").identity if init is None else init)


def reducer_update(target: Any, value: Scalar) -> None:
    """Contributes `value` to an element of a reducer."""
    if not isinstance(target, Element):
        raise error(f"T.reducer_update needs an element of a reducer, such as `r[i]`, not {target!r}")
    _reducer(target.buffer, "T.reducer_update").update(target.operands, [value])


def finalize_reducer(reducer: Buffer, dst: Any = None, batch: int = 1, annotations: Annotations = None) -> None:
    """Brings the contributions together. Afterwards the reducer reads as a fragment, and `dst` holds a copy."""
    as_constant(merged("T.finalize_reducer", annotations, batch=batch)["batch"], "`batch`", least=1)
    _reducer(reducer, "T.finalize_reducer").finalize()
    if dst is not None:
        copy(reducer, dst)
