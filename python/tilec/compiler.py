"""Compiles traced Tile IR to a binary."""

from __future__ import annotations

import dataclasses
import itertools
import os
import sys

from tilec._mlir import ir
from tilec.analysis.addressing.launch_checks import narrow_values_of
from tilec.analysis.footprint import OutOfSharedMemory
from tilec.deep_stack import on_deep_stack
from tilec.errors import CompileError
from tilec.ir.annotations import SOURCE_FLAGS, SOURCES
from tilec.ir.attributes import get_attr, set_attr, strings_attr
from tilec.ir.context import new_context
from tilec.ir.diagnostics import PassError, remark, remark_sink, source_lines
from tilec.ir.structure import walk
from tilec.ir.version import check_version
from tilec.options import SWITCHES, Options
from tilec.plan import ALIGNMENT, Binary, Variant
from tilec.target import Target
from tilec.transforms.passes import switches_relied_on
from tilec.transforms.prepare.apply_variant import apply_variant
from tilec.transforms.prepare.fit_stages import Stages, fewer_stages, set_stages

__all__: list[str] = []

_REPEATED = "the program was compiled again"


@on_deep_stack
def compile_module(text: str, target: Target, options: Options, variant: Variant) -> Binary:
    """The binary for the calls that `variant` describes."""
    variant = dataclasses.replace(variant, wide=variant.wide or options.wide)
    if ALIGNMENT in dict(variant.divisors).values():
        # The call has an address that is aligned to no more than that.
        options = dataclasses.replace(options, disabled=options.disabled | {"wide_accesses"})
    best, relied_on, stages = _fitting(text, target, options, variant, {})
    for switch in target.costly_switches:
        if switch in relied_on and switch not in options.disabled and target.may_gain_without(switch, best):
            fewer = dataclasses.replace(options, disabled=options.disabled | {switch})
            other, also_relied_on, _ = _fitting(text, target, fewer, variant, stages)
            is_better = _shortage(other) < _shortage(best)
            repeated = _remark_on_repeat(best, switch, is_better)
            earlier = [each for each in best.remarks if each[2].startswith(_REPEATED)] if is_better else []
            if is_better:
                best, relied_on, options = other, also_relied_on, fewer
            best = dataclasses.replace(best, remarks=(*best.remarks, *earlier, repeated))
    return best


def _shortage(binary: Binary) -> tuple[int, int]:
    resources = binary.resources.values()
    return sum(each.serializes_gemms for each in resources), sum(each.spilled_bytes for each in resources)


def _remark_on_repeat(binary: Binary, switch: str, is_better: bool) -> tuple[str, int, str]:
    """It stands at the line of the assembler's own complaint, which is the last."""
    (serial, spilled), (file, line, _) = _shortage(binary), (binary.remarks or [("", 0, "")])[-1]
    causes = " and ".join([f"spilled {spilled} bytes"] * bool(spilled) + ["ran its gemms one by one"] * bool(serial))
    outcome = "that code is kept" if is_better else "that did not help"
    return file, line, f"{_REPEATED} without '{switch}', since it {causes}; {outcome}"


def _fitting(
    text: str, target: Target, options: Options, variant: Variant, stages: Stages
) -> tuple[Binary, set[str], Stages]:
    """Compiles with `stages`, and then with fewer for as long as a kernel does not fit shared memory."""
    while True:
        try:
            return *_attempt(text, target, options, variant, stages), stages
        except OutOfSharedMemory as failure:
            with new_context(), ir.Location.unknown():
                module = _parse(text)
                _configure(module, options)
                fewer = fewer_stages(module.operation, stages, failure)
            if fewer is None:
                raise CompileError(failure.message, failure.lines) from None
            stages = fewer


def _attempt(text: str, target: Target, options: Options, variant: Variant, stages: Stages) -> tuple[Binary, set[str]]:
    # LLVM hoists wherever it can.
    token = switches_relied_on.set(relied_on := {"hoisting"})
    try:
        return _compile(text, target, options, variant, stages), relied_on
    except CompileError:
        # Allocation names the first when it runs out of shared memory. The second is chosen before all is known.
        if not (tentative := relied_on & {"wide_conversions", "lead_role"}):
            raise
        plainer = dataclasses.replace(options, disabled=options.disabled | tentative)
        return _attempt(text, target, plainer, variant, stages)
    finally:
        switches_relied_on.reset(token)


def _compile(text: str, target: Target, options: Options, variant: Variant, stages: Stages) -> Binary:
    remarks: dict[tuple[str, int, str], None] = {}

    def keep_remark(location: ir.Location, message: str) -> None:
        file, line = next(iter(source_lines(location)), ("", 0))
        remarks[file, line, message] = None

    token = remark_sink.set(keep_remark)
    try:
        with new_context(), ir.Location.unknown():
            module = _parse(text)
            _configure(module, options)
            apply_variant(module.operation, variant)
            set_stages(module.operation, stages, target)
            asm = {"tile": module.operation.get_asm(enable_debug_info=True)}
            _remark_on_stand_in(module, target)
            _lower(module, target)
            narrow_values = narrow_values_of(module.operation)
            binary = target.assemble(module, options)
            asm[target.dialect] = binary.asm.get(target.dialect) or module.operation.get_asm(assume_verified=True)
    except OutOfSharedMemory:
        raise
    except PassError as error:
        # The frames of a pass mean nothing to the user.
        raise CompileError(error.message, error.lines) from None
    finally:
        remark_sink.reset(token)
    return dataclasses.replace(
        binary,
        asm={**asm, **binary.asm},
        remarks=tuple(remarks),
        narrow_values=narrow_values,
        long_symbols=variant.long_symbols,
    )


def _remark_on_stand_in(module: ir.Module, target: Target) -> None:
    for kernel in walk(module.operation, "tile.kernel")[:1] if target.stands_in_for else ():
        remark(
            kernel,
            f"tilec has no target for {target.stands_in_for}, so this is code for {target.name}, with the "
            f"{target.shared_capacity} bytes of shared memory that the driver allows",
        )


def _lower(module: ir.Module, target: Target) -> None:
    verifies_each = os.environ.get("TILEC_VERIFY_EACH", "0") not in ("", "0")
    steps = target.lowering_passes()
    for step, following in itertools.zip_longest(steps, steps[1:]):
        step.run(module.operation, target)
        if os.environ.get("TILEC_DUMP_IR"):
            print(f"// ----- after {step.name}\n{module}", file=sys.stderr)
        # Malformed IR could end the process in MLIR's own passes, or in LLVM.
        if verifies_each or following is None or following.upstream:
            module.operation.verify()


def _parse(text: str) -> ir.Module:
    try:
        module = ir.Module.parse(text)
    except ir.MLIRError as error:
        first = error.error_diagnostics[0]
        raise CompileError(first.message, source_lines(first.location)) from None
    check_version(module.operation)
    return module


def _configure(module: ir.Module, options: Options) -> None:
    """Writes the options into the IR, so that the "tile" stage alone gives the same code again."""
    if unknown := sorted(options.disabled - SWITCHES.keys()):
        raise CompileError(f"cannot disable {', '.join(unknown)}; the switches are {', '.join(SWITCHES)}")
    for kernel in walk(module.operation, "tile.kernel"):
        if options.fast_math:
            set_attr(kernel, "fast_math", True)
        if disabled := options.disabled.union(get_attr(kernel, "disabled", ())):
            set_attr(kernel, "disabled", strings_attr(sorted(disabled)))
        if SOURCES in kernel.attributes and options.source_flags:
            set_attr(kernel, SOURCE_FLAGS, strings_attr([*get_attr(kernel, SOURCE_FLAGS, ()), *options.source_flags]))
