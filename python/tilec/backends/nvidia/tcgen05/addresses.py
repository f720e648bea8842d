"""Builds addresses in tensor memory, and the ranks of a pair of blocks."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm, tile
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, kernel_of
from tilec.ir.types import parse_type
from tilec.ir.windows import Window

from .. import ptx
from .placement import Placement

_TENSOR_SPACE = 6


def pointer_to(address: s.Int) -> ir.Value:
    return llvm.inttoptr(llvm.PointerType.get(_TENSOR_SPACE), s.value_of(address))


def kept_in_place(value: s.Int) -> ir.Value:
    """LLVM would hoist every address that follows from `value` out of the issuer's loops, which has few registers."""
    return ptx.inline("", "=r,0", [s.value_of(value)], parse_type("i32"))


def tmem_address(window: Window, row: s.Int = 0, column: s.Int = 0, beyond: s.Int = 0) -> ir.Value:
    """`beyond` is added to the address of an element of the window, in the first row of a block."""
    *leading, row, column = window.at((row, column))
    offset = Placement.of(window.root).offset(s.linearize(leading, window.type.shape), row, column)
    return pointer_to(s.add(kept_in_place(tile.address(parse_type("i32"), window.buffer, [])), offset, beyond))


def cta_group(op: Op) -> nvvm.CTAGroupKind:
    """All of a kernel's instructions must agree on it."""
    return nvvm.CTAGroupKind.CTA_2 if get_attr(kernel_of(op), "paired") else nvvm.CTAGroupKind.CTA_1


def rank_in_pair() -> s.Int:
    return s.rem(tile.cluster_rank(parse_type("i32")), 2)


def is_leader() -> s.Int:
    return s.compare("eq", rank_in_pair(), 0)


def leader_rank(op: Op) -> ir.Value:
    # Given a constant, ptxas holds the remote address of a release in registers throughout the epilogue.
    if math.prod(get_attr(kernel_of(op), "cluster", ())) == 2 and op.name != "tile.pipeline_release":
        return s.constant(0)
    return s.value_of(s.bit_and(tile.cluster_rank(parse_type("i32")), -2))
