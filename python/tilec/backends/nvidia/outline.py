"""Turns each kernel into an NVVM entry point, and drops the host's part of the program."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, int_attr, set_attr
from tilec.ir.structure import Op, at_start, body_of, launched_threads, replace, walk
from tilec.ir.types import parse_type
from tilec.target import Target
from tilec.transforms.lower.outline_kernels import outline, refuse_leftovers
from tilec.transforms.passes import is_enabled, module_pass

from .ptx import ALL_LANES, WARP, inline
from .tma import describe

# A persistent grid is the resident blocks, unless there are so few tiles that each has a block.
_REGISTERS = {"tile.thread_id": "tid.x", "tile.cluster_rank": "cluster.ctarank", "tile.resident_blocks": "nctaid.x"}


@module_pass("tile-nvvm-outline")
def outline_kernels(module: Op, target: Target) -> None:
    """Turns each kernel into an entry point, with the plan of its launch."""
    tensor_map = {
        "llvm.byval": ir.TypeAttr.get(ir.Type.parse("!llvm.array<128 x i8>")),
        "llvm.align": int_attr(64),
        "nvvm.grid_constant": ir.UnitAttr.get(),
    }
    for kernel in walk(module, "tile.kernel"):
        with kernel.location:
            function = outline(kernel, describe, tensor_map, has_workspaces=True)
            if is_enabled(kernel, "map_prefetch"):
                _prefetch_maps(function)
            _lower_indices(function, get_attr(kernel, "team_threads"))
        refuse_leftovers(function, target)
        set_attr(function, "nvvm.kernel", True)
        set_attr(function, "nvvm.reqntid", ir.DenseI32ArrayAttr.get([launched_threads(kernel)]))
        set_attr(function, "nvvm.minctasm", int_attr(get_attr(kernel, "min_blocks_per_sm", 1), 32))
        if get_attr(kernel, "fast_math") or not is_enabled(kernel, "subnormals"):
            set_attr(function, "denormal_fp_math_f32", "preserve-sign,preserve-sign")
    for program in walk(module, "func.func"):
        program.erase()


def _prefetch_maps(function: Op) -> None:
    """The first copy through a tensor map would wait for it, and a store's comes when nothing else is left to do."""
    described = zip(body_of(function).arguments, function.attributes["arg_attrs"])
    if maps := [argument for argument, attributes in described if "nvvm.grid_constant" in attributes]:
        with at_start(body_of(function)):
            is_first = s.compare("eq", s.thread_id(), 0)
            for address in maps:
                # LLVM 22 doubles its own prefetch, and a branch here would take the allocas out of the entry block.
                inline("@$1 prefetch.tensormap [$0];", "l,b", [address, is_first])


def _number_teams(function: Op, size: int) -> None:
    """The second team follows the first, and all later threads take the indices that they would have without it."""
    word, indices = parse_type("i32"), walk(function, "tile.thread_id")
    with at_start(body_of(function)):
        thread = s.thread_id()
        own = s.select(s.compare("uge", thread, size), s.sub(thread, size), thread)
        team = s.value_of(s.resize(s.compare("ult", s.sub(thread, size), size), 32, signed=False))
        # Passing through a shuffle shows ptxas that the value is uniform.
        team = nvvm.shfl_sync(word, s.constant(ALL_LANES), team, s.constant(0), s.constant(WARP - 1), nvvm.ShflKind.idx)
    for op in (*indices, *walk(function, "tile.team_id")):
        replace(op, [own if op.name == "tile.thread_id" else team])


def _lower_indices(function: Op, team_threads: int | None) -> None:
    """Done last, since analyses read the bounds of these ops."""
    word = parse_type("i32")
    if team_threads:
        _number_teams(function, team_threads)
    for op in walk(function, "tile.block_id", *_REGISTERS):
        register = _REGISTERS.get(op.name) or f"ctaid.{'xyz'[op.axis.value]}"
        with ir.InsertionPoint(op), op.location:
            replace(op, [s.create(f"nvvm.read.ptx.sreg.{register}", word)])
