"""Turns each kernel into a ROCDL entry point, and drops the host's part of the program."""

from __future__ import annotations

from typing import NoReturn

from tilec._mlir import ir
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, int_attr, set_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, at_start, body_of, replace, walk
from tilec.ir.types import parse_type
from tilec.target import Target
from tilec.transforms.lower.outline_kernels import outline, refuse_leftovers
from tilec.transforms.passes import module_pass

from .target import GENERIC, AmdTarget

# LLVM's default, version 6, loads only on the newer releases of ROCm. Only the generic targets need it.
_CODE_OBJECT_VERSION = 'llvm.module_flags [#llvm.mlir.module_flag<error, "amdhsa_code_object_version", {} : i32>]'
_FEW_WAVES = 4


def _refuse_descriptor(op: Op) -> NoReturn:
    raise PassError(op, "AMD's chips have no copy engine to describe a tensor to")


def _lower_indices(function: Op, threads: int) -> None:
    """Done last, since analyses read the bounds of these ops."""
    word = parse_type("i32")
    with at_start(body_of(function)):
        thread = s.create(
            "rocdl.workitem.id.x", word, range=ir.Attribute.parse(f"#llvm.constant_range<i32, 0, {threads}>")
        )
    for op in walk(function, "tile.thread_id"):
        replace(op, [thread])
    for op in walk(function, "tile.block_id"):
        with ir.InsertionPoint(op), op.location:
            replace(op, [s.create(f"rocdl.workgroup.id.{'xyz'[op.axis.value]}", word)])


def _state_occupancy(function: Op, kernel: Op, target: AmdTarget) -> None:
    """LLVM cannot see how much LDS a launch takes, and would save registers for waves that have no room to run."""
    threads, blocks = kernel.threads.value, get_attr(kernel, "min_blocks_per_sm", 1)
    fewest = target.waves_per_simd(threads, blocks)
    most = target.waves_per_simd(threads, target.pooled_shared_bytes // max(get_attr(kernel, "shared_bytes", 0), 1))
    if most <= _FEW_WAVES:
        waves = f'[["amdgpu-waves-per-eu", "{fewest},{max(fewest, most)}"]]'
        set_attr(function, "passthrough", ir.Attribute.parse(waves))
    elif blocks > 1:
        set_attr(function, "rocdl.waves_per_eu", int_attr(fewest, 32))


@module_pass("tile-rocdl-outline")
def outline_kernels(module: Op, target: Target) -> None:
    """Turns each kernel into an entry point, with the plan of its launch."""
    assert isinstance(target, AmdTarget)
    for kernel in walk(module, "tile.kernel"):
        threads = kernel.threads.value
        with kernel.location:
            function = outline(kernel, _refuse_descriptor, {})
            _lower_indices(function, threads)
        refuse_leftovers(function, target)
        set_attr(function, "rocdl.kernel", True)
        set_attr(function, "rocdl.flat_work_group_size", f"{threads},{threads}")
        set_attr(function, "rocdl.reqd_work_group_size", ir.DenseI32ArrayAttr.get([threads, 1, 1]))
        _state_occupancy(function, kernel, target)
    for program in walk(module, "func.func"):
        program.erase()
    with at_start(body_of(module)):
        ir.Operation.parse(_CODE_OBJECT_VERSION.format(600 if target.name in GENERIC else 500)).clone()
