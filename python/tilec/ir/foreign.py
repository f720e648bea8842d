"""Reads the ops of foreign code, which is inline assembly or C++, and what their text gives away."""

from __future__ import annotations

import re
from typing import NamedTuple

from tilec._mlir import ir

from .annotations import LINKED
from .attributes import get_attr
from .structure import Op, walk
from .types import buffer_type, is_buffer

# Those that may have effects.
FOREIGN_OPS = ("tile.asm", "tile.call")
ASM_OPS, CALL_OPS = ("tile.asm", "tile.pure_asm"), ("tile.call", "tile.pure_call")
# The `order` of foreign code that may also wait for other threads, or signal to them.
SYNCHRONIZING = "seq_cst"

# Each pattern fits PTX, AMD's assembly and the names of LLVM's intrinsics alike.
_SPECIAL = r"(?:%|sreg\.)"
# LLVM calls the block after an inlined function `name.exit`.
_EXIT = r"(?:(?<![\w.])|nvvm\.)exit\b"
BLOCK_BARRIER = re.compile(r"(?<![\w:])(?:bar|barrier0?)\.(?!warp|cluster)|\bs_barrier|nvvm\.barrier0")
SYNCHRONIZATION = re.compile(rf"{BLOCK_BARRIER.pattern}|\b(?:bar\.warp|barrier\.cluster|mbarrier\.)")
ENGINE_WORK = re.compile(
    r"\b(?:wgmma\.mma_async|cp\.(?:reduce\.)?async\.bulk\.(?!commit|wait|prefetch)|tcgen05\.(?:mma|cp))"
)
THREAD_INDEX = re.compile(rf"{_SPECIAL}(?:tid|warpid)\b")
BLOCK_SIZE = re.compile(rf"{_SPECIAL}ntid\b|{_EXIT}|\b(?:setmaxnreg|s_endpgm|barrier\.cluster)\b")
BLOCK_INDEX = re.compile(rf"{_SPECIAL}(?:n?ctaid|n?clusterid|cluster[_.]\w+)\b|{_EXIT}|\b(?:s_endpgm|mapa)\b")
# Code whose results differ between threads or moments although its operands do not.
VARYING = re.compile(
    rf"{_SPECIAL}(?:tid|laneid|lanemask|n?warpid|n?ctaid|n?clusterid|cluster|smid|clock|globaltimer|pm\d)"
    r"|\.sync\b|\bactivemask\b|\b(?:v_readlane|v_readfirstlane|v_mbcnt|v_permlane|v_mfma|v_wmma|ds_b?permute|ds_swizzle)"
    r"|_dpp\b|\b(?:quad_perm|row_\w+):|\bs_(?:mem|memreal)time|\bs_getreg|\bexec\b"
)


class Place(NamedTuple):
    """An input that stands for the address of an element."""

    buffer: ir.Value
    indices: list[ir.Value]


def arguments_of(op: Op) -> list[ir.Value | Place]:
    indices = iter(getattr(op, "indices", ()))
    return [
        Place(value, [next(indices) for _ in buffer_type(value).shape]) if is_buffer(value) else value
        for value in op.inputs
    ]


def synchronizing_code(root: Op) -> list[Op]:
    """The foreign ops in `root` by which the program may order its threads itself."""
    return [op for op in walk(root, *FOREIGN_OPS) if get_attr(op, "order") == SYNCHRONIZING]


def foreign_text(kernel: Op) -> str:
    """All the assembly of a kernel, and the LLVM IR of the C++ that it calls."""
    return "\n".join([get_attr(kernel, LINKED, ""), *(op.text.value for op in walk(kernel, *ASM_OPS))])
