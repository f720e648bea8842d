"""From NVVM to a cubin, through LLVM and ptxas."""

from __future__ import annotations

import functools
import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from tilec._mlir import ir
from tilec._mlir._mlir_libs import _tilec
from tilec.errors import CompileError, SourceLine
from tilec.ir.annotations import LINKED
from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import remark
from tilec.ir.structure import Op, body_of, statements
from tilec.options import Options
from tilec.plan import Binary, KernelResources, LaunchPlan
from tilec.transforms.lower.outline_kernels import launches_of
from tilec.transforms.passes import upstream

from .early_launches import begun_early
from .foreign.clang import SEPARATOR, write_bitcode
from .more_blocks import asking_for, block_counts
from .peepholes import rewritten
from .target import NvidiaTarget
from .toolkit import ptxas_of_cuda_13, toolkit_file

_LINE_TABLES = upstream("ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly}")
_LLVM_PASSES = "default<O3>"
# In LLVM 22 the first cuts eight neighbouring halves into vectors of 2 and 6, which would have been stored as one.
# The second cuts a vector load into scalar ones, which then sink under the conditions of their uses.
_SKIPPED_PASSES = "SLPVectorizerPass,VectorCombinePass"
# Most kernels for Hopper have these loads, so looking for them spares a run of ptxas.
_CTA_LOADS, _CTA_LOADS_VERSION = re.compile(r"cp\.async\.bulk\.tensor\.\dd\.shared::cta\.global"), (8, 6)
# ptxas touches tens of megabytes once. With huge pages that takes a third of the page faults.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216"}


def assemble(module: ir.Module, target: NvidiaTarget, options: Options) -> Binary:
    launches = launches_of(module.operation)
    functions = {op.sym_name.value: op for op in statements(body_of(module.operation))}
    library = toolkit_file("nvvm/libdevice/libdevice.10.bc") if any(n.startswith("__nv_") for n in functions) else ""
    _LINE_TABLES.run(module.operation, target)
    skipped = _SKIPPED_PASSES + ",LICMPass" * ("hoisting" in options.disabled)
    features = "+ptx{}{}".format(*target.newest_ptx)
    try:
        with _linked_files(module.operation) as files:
            libraries = "\n".join([*files, str(library)])
            llir, ptx = _tilec.emit(
                module.operation, "nvptx64-nvidia-cuda", target.architecture, features, _LLVM_PASSES, libraries, skipped
            )
    except RuntimeError as error:
        raise CompileError(f"LLVM cannot compile this program for {target.name}: {error}") from None
    ptx, launches = begun_early(rewritten(ptx, options), launches, target, options)
    stages: dict[str, str | bytes] = {"llir": llir, "ptx": ptx}

    @functools.cache
    def print_module() -> None:
        stages[target.dialect] = module.operation.get_asm(assume_verified=True)

    assembled = _assemble_oldest(ptx, target, options, meanwhile=print_module)
    if "more_blocks" not in options.disabled:
        assembled = _with_more_blocks(assembled, launches, target, options)
    stages["ptx"], stages["cubin"], log = assembled
    for launch in launches:
        _remark_on(log, functions[launch.entry])
    return Binary(target.name, stages, launches, {launch.entry: _resources(log, launch.entry) for launch in launches})


def _with_more_blocks(
    first: tuple[str, bytes, str], launches: Sequence[LaunchPlan], target: NvidiaTarget, options: Options
) -> tuple[str, bytes, str]:
    """Assembles again with fewer registers, for each kernel that then gains blocks and loses nothing."""
    ptx, _, log = first
    before = {launch.entry: _resources(log, launch.entry) for launch in launches}
    wishes = {each.entry: block_counts(ptx, each, before[each.entry].registers, target) for each in launches}
    while asked := {name: counts[0] for name, counts in wishes.items() if counts}:
        cubin, log = _run_ptxas(tighter := asking_for(ptx, asked), target, options, lambda: None)
        worse = [name for name in asked if cubin is None or _is_worse(_resources(log, name), before[name])]
        if cubin is not None and not worse:
            return tighter, cubin, log
        for name in worse:
            wishes[name].pop(0)
    return first


def _is_worse(new: KernelResources, old: KernelResources) -> bool:
    return new.spilled_bytes > old.spilled_bytes or new.serializes_gemms > old.serializes_gemms


@contextmanager
def _linked_files(module: Op) -> Iterator[list[str]]:
    """The bitcode of the C++ that the kernels call."""
    if LINKED not in module.attributes:
        yield []
        return
    with tempfile.TemporaryDirectory(prefix="tilec-") as folder:
        texts = get_attr(module, LINKED).split(SEPARATOR)
        paths = [Path(folder, f"{number}.bc") for number in range(len(texts))]
        for text, path in zip(texts, paths):
            write_bitcode(text, path)
        yield list(map(str, paths))


def _assemble_oldest(
    ptx: str, target: NvidiaTarget, options: Options, meanwhile: Callable[[], None]
) -> tuple[str, bytes, str]:
    """The PTX with the lowest version that ptxas accepts, its cubin, and the log. A driver refuses any past its own."""
    version = max(target.oldest_ptx, _CTA_LOADS_VERSION if _CTA_LOADS.search(ptx) else target.oldest_ptx)
    while True:
        ptx = re.sub(r"(?m)^\.version \S+", ".version {}.{}".format(*version), ptx, count=1)
        cubin, log = _run_ptxas(ptx, target, options, meanwhile)
        if cubin is not None:
            return ptx, cubin, log
        asked = [(int(major), int(minor)) for major, minor in re.findall(r"PTX ISA \.?version (\d+)\.(\d+)", log)]
        # Some limits, such as that on parameters, depend on the version and do not say so.
        later = max((each for each in asked if each > version), default=target.newest_ptx)
        if later <= version:
            raise CompileError(f"ptxas refused the program for {target.name}:\n{log.strip()}", _blamed(ptx, log))
        version = later


def _run_ptxas(
    ptx: str, target: NvidiaTarget, options: Options, meanwhile: Callable[[], None]
) -> tuple[bytes | None, str]:
    ptxas = ptxas_of_cuda_13(target.name).path if target.needs_cuda_13 else toolkit_file("bin/ptxas")
    with tempfile.TemporaryDirectory(prefix="tilec-") as folder:
        source, output = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx, encoding="utf-8")
        command = [str(ptxas), f"-arch={target.architecture}", "-v", "-lineinfo", *options.assembler_flags]
        command += [str(source), "-o", str(output)]
        with Popen(
            command, env=_HUGE_PAGES | os.environ, stdout=DEVNULL, stderr=PIPE, text=True, errors="replace"
        ) as run:
            try:
                meanwhile()
                _, log = run.communicate()
            except BaseException:
                run.kill()
                raise
        if run.returncode < 0:
            raise CompileError(f"ptxas ended with {signal.Signals(-run.returncode).name} on this program")
        return None if run.returncode else output.read_bytes(), log


def _blamed(ptx: str, log: str) -> list[SourceLine]:
    """The line of the program that gave the first PTX which ptxas refused."""
    refused = re.search(r", line (\d+); (?:error|fatal)", log)
    places = re.findall(r"\.loc\s+(\d+) ([1-9]\d*)", "\n".join(ptx.split("\n")[: int(refused[1])])) if refused else []
    file = places and re.search(rf'\.file\s+{places[-1][0]} "(.*)"', ptx)
    return [SourceLine(file[1], int(places[-1][1]))] if file else []


def _warnings(log: str, name: str) -> list[str]:
    return [line for line in log.splitlines() if "(C75" in line and ("function" not in line or f"'{name}'" in line)]


def _resources(log: str, name: str) -> KernelResources:
    pattern = (
        rf"properties for {re.escape(name)}\s+(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers"
    )
    local, spilled, registers = map(int, re.findall(pattern, log, re.DOTALL)[0])
    return KernelResources(registers, spilled, local, any("serialized" in line for line in _warnings(log, name)))


def _remark_on(log: str, function: Op) -> None:
    name = function.sym_name.value
    if (used := _resources(log, name)).spilled_bytes or used.local_bytes:
        remark(
            function,
            f"'{name}' keeps {used.local_bytes} bytes in local memory, with {used.spilled_bytes} bytes of spills; "
            "try smaller tiles or more threads",
        )
    for line in _warnings(log, name):
        remark(function, f"ptxas: {line.split(':', 1)[1].strip()}")
