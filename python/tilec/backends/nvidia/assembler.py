"""From NVVM to a cubin, through LLVM and ptxas."""

from __future__ import annotations

import functools
import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterator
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
from tilec.plan import Binary, KernelResources
from tilec.transforms.builders.pointers import SHARED_SYMBOL
from tilec.transforms.lower.outline_kernels import launches_of
from tilec.transforms.passes import upstream

from .foreign.clang import SEPARATOR, write_bitcode
from .ptx import WARP
from .target import NvidiaTarget
from .toolkit import ptxas_of_cuda_13, toolkit_file

_LINE_TABLES = upstream("ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly}")
_LLVM_PASSES = "default<O3>"
# In LLVM 22 the first cuts eight neighbouring halves into vectors of 2 and 6, which would have been stored as one.
# The second cuts a vector load into scalar ones, which then sink under the conditions of their uses.
_SKIPPED_PASSES = "SLPVectorizerPass,VectorCombinePass"
# Most kernels for Hopper have these loads, so looking for them spares a run of ptxas.
_CTA_LOADS, _CTA_LOADS_VERSION = re.compile(r"cp\.async\.bulk\.tensor\.\dd\.shared::cta\.global"), (8, 6)
_ENTRY = re.compile(r"(?ms)(^\.reqntid (\d+)\n.*?^\{\n)(.*?)(?=^\.(?:visible|weak|entry|func)\b|\Z)")
# ptxas touches tens of megabytes once. With huge pages that takes a third of the page faults.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216"}
_BITS = {"rs": 16, "r": 32, "rd": 64}
_REGISTER = re.compile(r"%(r[sd]?)\d+")
_STORE = re.compile(r"(?m)^\t(st\.[\w.:]*\.[bus](8|16|32)\s+\[[^\]]*\], )(%\w+|\{[^}]*\});")
# The results of instructions on floats, and of those that pass a value on.
_MAY_BE_FLOAT = re.compile(r"\b(?:(?:mov|selp|shfl)\.[\w.]+|\w+\.[\w.:]*f(?:16|32|64)[\w.]*)\s+(%\w+|\{[^}]*\})")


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
    ptx = re.sub(r"(?m)^\s*\.file\b.*", lambda line: _without_escaped_quotes(line[0]), ptx)
    ptx = _with_breakpoints(_with_integer_stores(ptx))
    if "uniform_base" not in options.disabled:
        ptx = _ENTRY.sub(_with_uniform_base, ptx)
    stages: dict[str, str | bytes] = {"llir": llir, "ptx": ptx}

    @functools.cache
    def print_module() -> None:
        stages[target.dialect] = module.operation.get_asm(assume_verified=True)

    stages["ptx"], stages["cubin"], log = _assemble_oldest(ptx, target, options, meanwhile=print_module)
    resources = {launch.entry: _resources(log, functions[launch.entry]) for launch in launches}
    return Binary(target.name, stages, launches, resources)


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


def _without_escaped_quotes(line: str) -> str:
    """ptxas 12.9 ends a string at an escaped quote, but takes its octal code."""
    return re.sub(r"\\.", lambda escape: r"\042" if escape[0] == '\\"' else escape[0], line)


def _with_integer_stores(ptx: str) -> str:
    """Asked to store the low bits of a register that holds a float, ptxas converts its value to an integer."""

    def is_wider(store: re.Match[str]) -> bool:
        return any(_BITS[kind] > int(store[2]) for kind in _REGISTER.findall(store[3]))

    if not any(map(is_wider, _STORE.finditer(ptx))):
        return ptx
    suspects = {found[0] for results in _MAY_BE_FLOAT.findall(ptx) for found in _REGISTER.finditer(results)}

    def rewritten(store: re.Match[str]) -> str:
        masks: list[str] = []

        def masked(register: re.Match[str]) -> str:
            if register[0] not in suspects:
                return register[0]
            bits, name = _BITS[register[1]], f"%low{len(masks)}"
            masks.append(f".reg .b{bits} {name}; and.b{bits} {name}, {register[0]}, {2 ** int(store[2]) - 1};")
            return name

        values = _REGISTER.sub(masked, store[3]) if is_wider(store) else ""
        return f"\t{{ {' '.join(masks)} {store[1]}{values}; }}" if masks else store[0]

    return _STORE.sub(rewritten, ptx)


def _with_breakpoints(ptx: str) -> str:
    """A trap assembles like a breakpoint, but may hold its role to the registers that it started with."""
    return re.sub(r"(?m)^\ttrap;", "\tbrkpt; exit;", ptx) if "setmaxnreg" in ptx else ptx


def _with_uniform_base(entry: re.Match[str]) -> str:
    """ptxas works out the start of shared memory again wherever it likes, also in a branch that one lane takes.

    It then keeps that, and every descriptor of a `wgmma`, in ordinary registers. It cannot repeat a `redux`.
    """
    head, threads, body = entry.groups()
    if "wgmma.mma_async" not in body or int(threads) % WARP:
        return entry[0]
    start = f"\t.reg .b32 %base;\n\tmov.b32 %base, {SHARED_SYMBOL};\n\tredux.sync.max.u32 %base, %base, -1;\n"
    return head + start + re.sub(rf"(mov\.b32\s+%r\d+), {SHARED_SYMBOL};", r"\1, %base;", body)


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


def _resources(log: str, function: Op) -> KernelResources:
    name = function.sym_name.value
    pattern = (
        rf"properties for {re.escape(name)}\s+(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers"
    )
    local, spilled, registers = map(int, re.findall(pattern, log, re.DOTALL)[0])
    if spilled or local:
        remark(
            function,
            f"'{name}' keeps {local} bytes in local memory, with {spilled} bytes of spills; "
            "try smaller tiles or more threads",
        )
    warnings = [line for line in log.splitlines() if "(C75" in line and ("function" not in line or f"'{name}'" in line)]
    for line in warnings:
        remark(function, f"ptxas: {line.split(':', 1)[1].strip()}")
    return KernelResources(registers, spilled, local, any("serialized" in line for line in warnings))
