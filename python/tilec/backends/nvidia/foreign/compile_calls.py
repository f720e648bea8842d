"""Compiles the C++ that each kernel calls, and narrows each call's effects to those that its code has.

A function that only computes becomes a `tile.pure_call`, which costs its loop neither vectors nor a place in the
schedule. The LLVM IR waits on the module until the assembler links it, ahead of all optimization.
"""

from __future__ import annotations

import re

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.errors import CompileError
from tilec.ir.annotations import LINKED, SOURCE_FLAGS, SOURCES
from tilec.ir.attributes import enum_attr, get_attr, set_attr, strings_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.foreign import CALL_OPS, Place, arguments_of
from tilec.ir.structure import Op, has_uses, walk
from tilec.ir.windows import root_of, scope_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled, module_pass

from ..target import TARGETS
from . import clang
from .behaviour import Behaviour, Library
from .wrappers import split_entry, wrapper

_TENSOR_STORE = re.compile(r"bulk\.tensor\.(?:\dd\.global|s2g|reduce)")
_Key = tuple[str, tuple[str, ...]]


def _key_of(op: Op) -> _Key:
    """A result that nothing uses need not exist, as in C++."""
    result, *arguments = get_attr(op, "signature")
    return op.callee.value, (result if any(map(has_uses, op.results)) else "void", *arguments)


def _float_flags(kernel: Op) -> list[str]:
    is_fast = bool(get_attr(kernel, "fast_math"))
    flags = ["-fgpu-approx-transcendentals"] * is_fast
    flags += ["-fgpu-flush-denormals-to-zero"] * (is_fast or not is_enabled(kernel, "subnormals"))
    return flags + ["-ffp-contract=off"] * (not is_enabled(kernel, "fused_multiply_add"))


def _compile(kernel: Op, calls: dict[_Key, list[Op]], symbols: list[str], target: Target) -> str:
    parts = [clang.joined(get_attr(kernel, SOURCES, ()))]
    parts += [f'#line 1 "call {n + 1}"\n{wrapper(symbol, *key)}' for n, (symbol, key) in enumerate(zip(symbols, calls))]
    flags = [*get_attr(kernel, SOURCE_FLAGS, ()), *_float_flags(kernel), "-fno-discard-value-names"]
    try:
        return clang.to_llvm_ir("\n".join(parts), TARGETS[target.name], flags)
    except CompileError as error:
        blamed = re.search(r"(?m)^call (\d+):", error.message)
        raise PassError(list(calls.values())[int(blamed[1]) - 1 if blamed else 0][0], error.message) from None


def _narrow(op: Op, symbol: str, behaviour: Behaviour) -> None:
    callee, (result, *entries) = _key_of(op)
    if behaviour.missing:
        raise PassError(
            op,
            f"{callee} needs the function {behaviour.missing[0]}, which is declared but never defined. Define it with "
            'T.import_source, or from outside the program with TILEC_CLANG_FLAGS="-include file.h"',
        )
    given, inputs, indices = iter(arguments_of(op)), [], []
    written: dict[ir.Value, bool] = {}
    only_by_engine = behaviour.by_engine
    declared = set(map(root_of, op.writes)) if op.name == "tile.call" else set()
    for number, entry in enumerate(entries):
        name, form = split_entry(entry)
        is_variable, may_write = form == "&" and name != "mbarrier", f"at{number}" not in behaviour.unwritten
        inputs += [next(given)] if is_variable else []
        argument = next(given)
        if name == "tensor_map":
            is_variable, may_write = False, bool(_TENSOR_STORE.search(behaviour.text))
        if is_variable and not may_write:
            entries[number] = f"{name}&&"
        elif isinstance(argument, Place):
            inputs.append(argument.buffer)
            indices += argument.indices
            only_by_engine &= scope_of(argument.buffer) != "shared" or f"at{number}" in behaviour.multiplied
            may_write &= is_variable or root_of(argument.buffer) in declared
            written[argument.buffer] = may_write or written.get(argument.buffer, False)
        else:
            inputs.append(argument)
    types, signature = [each.type for each in op.results if result != "void"], strings_attr([result, *entries])
    if types and not written and (behaviour.is_pure or op.name == "tile.pure_call"):
        new = tile.PureCallOp(types, callee, signature, inputs, symbol=symbol)
    else:
        reads, writes = ([buffer for buffer in written if written[buffer] == kind] for kind in (False, True))
        new = tile.CallOp(types, callee, signature, inputs, indices, reads, writes, symbol=symbol)
        set_attr(new, "order", behaviour.order and enum_attr("order", behaviour.order))
        set_attr(new, "repeatable", behaviour.is_repeatable or ("repeatable" in op.attributes and not writes))
        set_attr(new, "by_engine", behaviour.by_engine)
        set_attr(new, "only_by_engine", only_by_engine)
    for old, value in zip(op.results, new.results):
        old.replace_all_uses_with(value)
    op.erase()


@module_pass("tile-nvvm-compile-calls")
def compile_calls(module: Op, target: Target) -> None:
    """Compiles the C++ that kernels call, and gives each call the effects that its code has."""
    libraries: list[str] = []
    for kernel in walk(module, "tile.kernel"):
        calls: dict[_Key, list[Op]] = {}
        for op in (op for op in walk(kernel, *CALL_OPS) if "symbol" not in op.attributes):
            calls.setdefault(_key_of(op), []).append(op)
        if not calls:
            continue
        symbols = [f"tilec_call_{len(libraries)}_{number}" for number in range(len(calls))]
        libraries.append(_compile(kernel, calls, symbols, target))
        behaviours = list(map(Library(libraries[-1]).behaviour_of, symbols))
        for ops, symbol, behaviour in zip(calls.values(), symbols, behaviours):
            for op in ops:
                with ir.InsertionPoint(op), op.location:
                    _narrow(op, symbol, behaviour)
        set_attr(kernel, LINKED, "".join(behaviour.text for behaviour in behaviours))
        set_attr(kernel, SOURCES, None)
    if libraries:
        set_attr(module, LINKED, clang.SEPARATOR.join(libraries))
