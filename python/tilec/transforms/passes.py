"""What a pass is."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.passmanager import PassManager
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, kernel_of, walk
from tilec.target import Target

switches_relied_on: ContextVar[set[str]] = ContextVar("switches_relied_on")

PassFunction = Callable[[Op, Target], None]


@dataclass(frozen=True)
class Pass:
    """`run` rewrites a module. `upstream` is the pipeline text of passes that come with MLIR."""

    name: str
    summary: str
    run: PassFunction
    upstream: str | None = None


def module_pass(name: str) -> Callable[[PassFunction], Pass]:
    """Makes a pass of a function, whose docstring opens with the summary."""
    return lambda function: Pass(name, (function.__doc__ or "").strip().split("\n")[0].rstrip("."), function)


def kernel_pass(name: str) -> Callable[[PassFunction], Pass]:
    """Makes a pass that calls a function on each `tile.kernel`."""

    def decorate(function: PassFunction) -> Pass:
        def run(module: Op, target: Target) -> None:
            for kernel in walk(module, "tile.kernel"):
                with kernel.location:
                    function(kernel, target)

        run.__doc__ = function.__doc__
        return module_pass(name)(run)

    return decorate


def upstream(pipeline: str) -> Pass:
    def run(module: ir.Operation, target: Target) -> None:
        manager = PassManager.parse(f"builtin.module({pipeline})")
        # Whoever runs the passes says when to verify.
        manager.enable_verifier(False)
        manager.run(module)

    return Pass(pipeline, "", run, pipeline)


def is_enabled(op: Op, switch: str) -> bool:
    """Whether the kernel that is or holds `op` leaves one of `options.SWITCHES` on."""
    kernel = kernel_of(op)
    return switch not in get_attr(kernel, "disabled", ())


def flushes_subnormals(kernel: Op) -> bool:
    """Whether arithmetic may take subnormal numbers for zero."""
    return bool(get_attr(kernel, "fast_math")) or not is_enabled(kernel, "subnormals")


def rely_on(switch: str) -> None:
    """Says that one of a target's `costly_switches` has changed the code, so that compiling without it may help."""
    switches_relied_on.get(set()).add(switch)


CLEAN_UP = upstream("canonicalize,cse")
