"""Finishes a trace: orders its arguments, and writes the function and its signature."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from tilec._mlir import ir
from tilec._mlir.dialects import func
from tilec.errors import CompileError, SourceLine
from tilec.ir.annotations import RUN_TIME_BYTES
from tilec.ir.attributes import set_attr, to_attr
from tilec.ir.diagnostics import source_lines
from tilec.ir.effects import is_written
from tilec.ir.structure import move_into
from tilec.ir.types import parse_type, value_name
from tilec.ir.version import stamp_version
from tilec.language.values.buffers import Absent, Buffer, Pointer
from tilec.language.values.expr import Index, Symbol
from tilec.language.values.integers import divisor_of, host_expr, symbols_in
from tilec.language.values.trace import Trace
from tilec.plan import ALIGNMENT, HostExpr, Parameter, Signature
from tilec.plan import Symbol as SizeSymbol

# In bytes: what the widest loads and the copy engines need of an address or a pitch.

Argument = Buffer | Pointer | Symbol


def _owner(argument: Argument) -> Any:
    return argument.address if isinstance(argument, Buffer) else argument


def _size_divisors(tensors: Sequence[Buffer], sizes: Sequence[Symbol]) -> dict[int, int]:
    """By `id`, the least power of two for each size that makes every pitch that it enters aligned."""
    divisors = {id(size): 1 for size in sizes}
    pitches = [(tensor.shape[-1], tensor.dtype.bits) for tensor in tensors]
    pitches += [(stride, tensor.dtype.bits) for tensor in tensors for stride in reversed(tensor.strides[:-1])]
    for pitch, bits in pitches:
        free = [id(symbol) for symbol in symbols_in(pitch) if id(symbol) in divisors]
        # One symbol is enough for a product; a sum needs them all.
        trials = (
            {**divisors, **{key: max(divisors[key], 1 << shift) for key in keys}}
            for keys in (free[:1], free)
            for shift in range(6)
        )
        divisors = next((t for t in trials if divisor_of(pitch, t) * bits % (8 * ALIGNMENT) == 0), divisors)
    return divisors


class _Assembler:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.parameters: list[Argument] = [*trace.parameters.values(), *trace.extras]
        self.supplied = {id(owner): kind for kind, owner in trace.supplied}
        declared = [p for p in trace.parameters.values() if isinstance(p, Buffer)]
        found = {id(s): s for tensor in declared for n in (*tensor.shape, *tensor.strides) for s in symbols_in(n)}
        self.sizes = [size for size in found.values() if not any(size is p for p in self.parameters)]
        own = list(self.parameters)
        self.parameters += [owner for _, owner in trace.supplied]
        self.arguments = [*self.parameters, *self.sizes]
        self.positions = {id(_owner(argument)): position for position, argument in enumerate(self.arguments)}
        tensors = [p for p in self.parameters if isinstance(p, Buffer)]
        self.divisors = {i: ALIGNMENT for i, p in enumerate(own) if not isinstance(p, Symbol | Absent)}
        self.divisors |= {self.positions[key]: d for key, d in _size_divisors(tensors, self.sizes).items() if d > 1}
        self.written: set[int] = set()

    def position_of(self, owner: Pointer | Symbol, lines: Sequence[SourceLine] = ()) -> int:
        if id(owner) not in self.positions:
            message = f"`{owner.name}` is in no shape or stride of a tensor parameter, so a call cannot give its value"
            raise CompileError(message, lines or [SourceLine(*self.trace.origin[:2])])
        return self.positions[id(owner)]

    def _host(self, numbers: Sequence[Index]) -> tuple[HostExpr, ...]:
        return tuple(host_expr(number, self.position_of) for number in numbers)

    def _parameter(self, argument: Argument) -> Parameter:
        used = id(_owner(argument)) in self.trace.arguments
        written = id(_owner(argument)) in self.written
        if kind := self.supplied.get(id(argument)):
            dtype = argument.dtype if isinstance(argument, Symbol) else "uint64"
            return Parameter(argument.name, kind, str(dtype), used=used, written=False)
        if isinstance(argument, Symbol):
            return Parameter(argument.name, "scalar", str(argument.dtype), written=False)
        if isinstance(argument, Pointer):
            return Parameter(
                argument.name,
                "none" if isinstance(argument, Absent) else "pointer",
                "int64",
                used=used,
                written=written,
            )
        kind = "workspace" if argument.role == "workspace" else "tensor"
        shape, strides = map(self._host, argument.as_passed())
        return Parameter(argument.name, kind, str(argument.dtype), shape, strides, used, written)

    def signature(self) -> Signature:
        trace = self.trace
        needed = [condition for condition, _ in trace.assumptions] + [n for extra in trace.extras for n in extra.shape]
        used = {*trace.arguments, *(id(symbol) for number in needed for symbol in symbols_in(number))}
        return Signature(
            trace.name,
            tuple(map(self._parameter, self.parameters)),
            tuple(SizeSymbol(size.name, str(size.dtype), id(size) in used) for size in self.sizes),
            tuple((host_expr(condition, self.position_of), text) for condition, text in trace.assumptions),
            self.divisors,
        )

    def _attributes(self, position: int, argument: Argument) -> ir.Attribute:
        owner = _owner(argument)
        values = {
            "tile.name": argument.name,
            "tile.divisor": self.divisors.get(position),
            "tile.restrict": isinstance(owner, Pointer) and not owner.may_alias,
            "tile.size": position >= len(self.parameters) or self.supplied.get(id(argument)) == "rank",
        }
        return ir.DictAttr.get({name: to_attr(value) for name, value in values.items() if value})

    def build_function(self) -> None:
        trace = self.trace
        names = (value_name(a.dtype.element) if isinstance(a, Symbol) else "!tile.ptr" for a in self.arguments)
        with trace.draft.location:
            function = func.FuncOp(trace.name, (list(map(parse_type, names)), []), ip=ir.InsertionPoint(trace.draft))
            block = function.add_entry_block()
            if self.arguments:
                function.arg_attrs = ir.ArrayAttr.get([self._attributes(*pair) for pair in enumerate(self.arguments)])
            for owner, handle, lines in trace.arguments.values():
                if is_written(handle):
                    self.written.add(id(owner))
                handle.replace_all_uses_with(block.arguments[self.position_of(owner, lines)])
            move_into(block, trace.draft.entry_block.operations)
            func.ReturnOp([], ip=ir.InsertionPoint(block))
            for alloc, *span in trace.run_time_buffers:
                set_attr(alloc, RUN_TIME_BYTES, json.dumps(self._host(span)))
        trace.draft.erase()
        stamp_version(trace.module.operation)


def assemble(trace: Trace) -> Signature:
    """Leaves the finished, verified function in `trace.module`."""
    assembler = _Assembler(trace)
    assembler.build_function()
    try:
        trace.module.operation.verify()
    except ir.MLIRError as cause:
        first = cause.error_diagnostics[0]
        raise CompileError(f"the traced program is invalid: {first.message}", source_lines(first.location)) from None
    return assembler.signature()
