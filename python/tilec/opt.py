"""`tilec-opt`: MLIR's own `opt` driver, with tilec's passes registered in it."""

from __future__ import annotations

import functools
import os
import sys
import traceback

import tilec.ir.context  # noqa: F401  (it adapts the bindings' op classes, as every pass expects)
from tilec._mlir import ir
from tilec._mlir._mlir_libs import _tilec
from tilec.backends import all_targets, resolve_target
from tilec.errors import CompileError
from tilec.explain.print_graph import print_graph
from tilec.ir.context import forget_contexts
from tilec.ir.diagnostics import PassError, remark_sink
from tilec.ir.version import check_version
from tilec.target import Target
from tilec.transforms.passes import Pass
from tilec.transforms.timeline.record_clocks import record_clocks

__all__ = ["main"]

# The driver owns its contexts, and Python's wrapper of one would destroy it when collected.
_contexts: list[ir.Context] = []


def _target(flag: str, name: str) -> Target:
    if not name:
        raise CompileError(f'{flag} needs a target, as in --{flag}="target=sm_90a"')
    return resolve_target(name)


def _run(step: Pass, capsule: object, target_name: str) -> bool:
    module = ir.Operation._CAPICreate(capsule)
    _contexts.append(module.context)
    forget_contexts()
    with module.context, module.location:
        try:
            check_version(module)
            step.run(module, _target(step.name, target_name))
        except CompileError as error:
            (error.location if isinstance(error, PassError) else module.location).emit_error(error.message)
            return False
        except Exception as error:
            module.location.emit_error(_unexpected(step, error))
            return False
    return True


def _unexpected(step: Pass, error: Exception) -> str:
    """IR that verifies may still lack what an earlier pass leaves, and a pass can trip over that anywhere."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    detail = ": ".join([type(error).__name__, *str(error).splitlines()[:1]])
    return (
        f"{step.name} cannot handle this IR; check that the passes ahead of it have run "
        f"({detail}, at {os.path.basename(frame.filename)}:{frame.lineno})"
    )


def _pipeline_text(dialect: str, target_name: str) -> str:
    target = _target(f"tile-to-{dialect}", target_name)
    if target.dialect != dialect:
        raise CompileError(f"{target.name} does not lower to {dialect}; use --tile-to-{target.dialect}")
    return ",".join(step.upstream or f"{step.name}{{target={target.name}}}" for step in target.lowering_passes())


def main() -> None:
    targets = all_targets()
    steps = {step.name: step for target in targets for step in target.lowering_passes() if not step.upstream}
    for step in (*steps.values(), print_graph, record_clocks):
        _tilec.register_pass(step.name, step.summary, functools.partial(_run, step))
    for dialect in {target.dialect for target in targets}:
        summary = f"Runs every pass from traced Tile IR to {dialect}"
        _tilec.register_pipeline(f"tile-to-{dialect}", summary, functools.partial(_pipeline_text, dialect))
    remark_sink.set(_tilec.emit_remark)
    status = _tilec.opt_main(["tilec-opt", "--mlir-disable-threading", *sys.argv[1:]])
    sys.stdout.flush()
    sys.stderr.flush()
    # A normal exit would collect the wrappers in `_contexts`, whose contexts are gone.
    os._exit(status)


if __name__ == "__main__":
    main()
