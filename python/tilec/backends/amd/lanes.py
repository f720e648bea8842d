"""Moves a word between the lanes of a wave."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, rocdl
from tilec.ir import scalars as s
from tilec.target import Target

# The DPP controls that read lane `l ^ x`, by `x`.
_DPP_XOR = {1: 0xB1, 2: 0x4E, 8: 0x128}
_EVERY_ROW = _EVERY_BANK = 0xF


def from_lane(word: ir.Value, lane: s.Int) -> ir.Value:
    return rocdl.ds_bpermute(word.type, s.value_of(s.shift_left(lane, 2)), word)


def from_lane_xor(word: ir.Value, mask: int, target: Target) -> ir.Value:
    """Only the widest distances need a trip through the LDS unit."""
    if mask in _DPP_XOR:
        return rocdl.update_dpp(
            word.type, llvm.mlir_poison(word.type), word, _DPP_XOR[mask], _EVERY_ROW, _EVERY_BANK, True
        )
    if mask == 16 and target.warp_size == 32:
        return rocdl.permlanex16(word.type, word, word, s.constant(0x76543210), s.constant(0xFEDCBA98), False, False)
    if mask < 32:
        return rocdl.ds_swizzle(word.type, word, s.constant(mask << 10 | 0x1F))
    return from_lane(word, s.xor(s.rem(s.thread_id(), target.warp_size), mask))
