"""Runs a binary's passes again, for those who want to look at the IR between them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tilec._mlir import ir
from tilec.ir.context import new_context
from tilec.ir.diagnostics import remark_sink
from tilec.ir.structure import Op, walk
from tilec.plan import Binary
from tilec.target import Target


def replay(binary: Binary, target: Target, watchers: Mapping[str, Callable[[Op], None]]) -> None:
    """Calls a watcher with each kernel, after the pass of its name. A target may lack some of those passes."""
    if "tile" not in binary.asm:
        raise ValueError("an exported kernel does not hold its program; ask the kernel that it was exported from")
    passes = target.lowering_passes()
    last = max((number for number, step in enumerate(passes) if step.name in watchers), default=-1)
    # The binary has the remarks already.
    token = remark_sink.set(lambda location, message: None)
    try:
        with new_context(), ir.Location.unknown():
            module = ir.Module.parse(binary.asm["tile"])
            for step in passes[: last + 1]:
                step.run(module.operation, target)
                for kernel in walk(module.operation, "tile.kernel") if step.name in watchers else ():
                    watchers[step.name](kernel)
    finally:
        remark_sink.reset(token)
