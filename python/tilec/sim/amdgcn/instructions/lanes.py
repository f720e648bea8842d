"""Exchanges between the lanes of a wave. They see the lanes that are active, and they do not order memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec.sim.amdgcn.decoding import Instruction, decodes
from tilec.sim.amdgcn.instructions.memory import addresses_of, load_bytes
from tilec.sim.amdgcn.state import read, write
from tilec.sim.amdgcn.symbols import Operand
from tilec.sim.amdgcn.types import LOCAL_DATA_SHARE, from_bytes, poison
from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.lanes import Array, mask_of, widen

_NO_LANE = -1


def require_whole_waves(instruction: Instruction, group: Group) -> None:
    width = instruction.chip.wave_size
    if widen(group.bits, width) != group.bits:
        raise group.error(instruction.site, f"all {width} lanes of a wave must run this instruction")


def _lanes(group: Group) -> Array:
    return group.threads % group.block.machine.warp_size


def _fetch(group: Group, value: Operand, sources: Array, absent: Array, needs_active: bool = True) -> Array:
    """What lane `sources[i]` of its wave holds, for each thread; or `absent`, if that lane takes no part."""
    threads, size = group.threads - _lanes(group) + sources, group.block.size
    present = (sources != _NO_LANE) & (
        mask_of(group.bits).take(threads, mode="clip") if needs_active else threads < size
    )
    return np.where(present[:, None], group.registers[value.register].take(threads, axis=0, mode="clip"), absent)


def _moving(instruction: Instruction, value: Operand, sources: Callable[[Group], Array]) -> Step:
    zero = np.zeros((1, 1), value.type.dtype)
    return lambda group: write(group, instruction.result, _fetch(group, value, sources(group), zero))


@decodes("llvm.amdgcn.ds.bpermute")
def permute(instruction: Instruction) -> Step:
    address, value = instruction.arguments
    return _moving(instruction, value, lambda group: addresses_of(group, address) // 4 % instruction.chip.wave_size)


def _within_quad(lanes: Array, pattern: int) -> Array:
    return lanes & ~3 | pattern >> 2 * (lanes & 3) & 3


@decodes("llvm.amdgcn.ds.swizzle")
def swizzle(instruction: Instruction) -> Step:
    pattern, lanes = instruction.constant(instruction.arguments[1]), np.arange(instruction.chip.wave_size)
    if pattern >= 0xC000:
        raise ValueError("the rotating and FFT modes are not modelled")
    by_masks = (lanes & (32 | pattern & 31) | pattern >> 5 & 31) ^ pattern >> 10 & 31
    sources = _within_quad(lanes, pattern) if pattern & 0x8000 else by_masks
    return _moving(instruction, instruction.arguments[0], lambda group: sources[_lanes(group)])


def _dpp_sources(control: int, width: int) -> Array:
    lanes = np.arange(width)
    row, within, kind, count = lanes & ~15, lanes & 15, control >> 4, control & 15
    if control <= 0xFF:
        return _within_quad(lanes, control)
    if kind in (0x10, 0x11):
        moved = within + count if kind == 0x10 else within - count
        return np.where((moved >= 0) & (moved < 16), row + moved, _NO_LANE)
    if kind == 0x12:
        return row + (within - count) % 16
    if control in (0x140, 0x141):
        return lanes ^ (15 if control == 0x140 else 7)
    if control == 0x142 and width == 64:
        return row - 1
    if control == 0x143 and width == 64:
        return np.where(lanes >= 32, 31, _NO_LANE)
    if kind == 0x15:
        return row + count
    if kind == 0x16 and width == 32:
        return lanes ^ count
    raise ValueError(f"the DPP control {control:#x} is not modelled on this chip")


@decodes("llvm.amdgcn.update.dpp")
def data_parallel_move(instruction: Instruction) -> Step:
    old, value, *options = instruction.arguments
    control, rows, banks, gives_zero = map(instruction.constant, options)
    sources, lanes = _dpp_sources(control, instruction.chip.wave_size), np.arange(instruction.chip.wave_size)
    enabled = (rows >> lanes // 16 & banks >> lanes // 4 % 4 & 1 == 1)[:, None]

    def run(group: Group) -> None:
        kept = read(group, old.register)
        moved = _fetch(group, value, sources[_lanes(group)], np.zeros_like(kept) if gives_zero else kept)
        write(group, instruction.result, np.where(enabled[_lanes(group)], moved, kept))

    return run


@decodes("llvm.amdgcn.permlanex16")
def permute_across_rows(instruction: Instruction) -> Step:
    old, value, low, high, *options = instruction.arguments
    (reads_inactive, gives_zero), lanes = map(instruction.constant, options), np.arange(instruction.chip.wave_size)
    selectors = instruction.constant(high) << 32 | instruction.constant(low)
    sources = (lanes & ~15 ^ 16) + np.array([selectors >> 4 * (lane % 16) & 15 for lane in range(len(lanes))])

    def run(group: Group) -> None:
        kept = read(group, old.register)
        absent = np.zeros_like(kept) if gives_zero else kept
        write(group, instruction.result, _fetch(group, value, sources[_lanes(group)], absent, not reads_inactive))

    return run


@decodes("llvm.amdgcn.permlane16.swap", "llvm.amdgcn.permlane32.swap")
def swap_halves(instruction: Instruction) -> Step:
    """The upper lanes of the first operand trade places with the lower lanes of the second."""
    (first, second, *_), half = instruction.arguments, 16 if "16" in instruction.name else 32

    def run(group: Group) -> None:
        require_whole_waves(instruction, group)
        a, b = read(group, first.register), read(group, second.register)
        is_upper, partners = (group.threads & half != 0)[:, None], np.arange(group.count) ^ half
        write(group, instruction.result, (np.where(is_upper, b[partners], a), np.where(is_upper, b, a[partners])))

    return run


@decodes("llvm.amdgcn.readlane", "llvm.amdgcn.readfirstlane")
def read_lane(instruction: Instruction) -> Step:
    (value, *lane), width = instruction.arguments, instruction.chip.wave_size

    def run(group: Group) -> None:
        waves = group.threads // width
        firsts = waves.searchsorted(waves)
        sources = (addresses_of(group, lane[0]) % width if lane else _lanes(group))[firsts]
        write(group, instruction.result, _fetch(group, value, sources, poison(value.type), needs_active=False))

    return run


@decodes("llvm.amdgcn.ballot")
def ballot(instruction: Instruction) -> Step:
    width, dtype = instruction.chip.wave_size, instruction.returns.dtype

    def run(group: Group) -> None:
        votes = group.bits_where(read(group, instruction.arguments[0].register)[:, 0])
        by_wave = np.frombuffer(votes.to_bytes(128, "little"), f"u{width // 8}")
        write(group, instruction.result, by_wave[group.threads // width].astype(dtype)[:, None])

    return run


@decodes("llvm.amdgcn.mbcnt.lo", "llvm.amdgcn.mbcnt.hi")
def count_lower_lanes(instruction: Instruction) -> Step:
    (mask, start), places = instruction.arguments, np.arange(32, dtype=np.uint32)
    first = 32 if instruction.name.endswith("hi") else 0

    def run(group: Group) -> None:
        below = read(group, mask.register) >> places & (places + first < _lanes(group)[:, None])
        write(group, instruction.result, read(group, start.register) + below.sum(1, np.uint32, keepdims=True))

    return run


@decodes("llvm.amdgcn.ds.read.tr16.b64", "llvm.amdgcn.ds.read.tr8.b64")
def read_transposed(instruction: Instruction) -> Step:
    """What each 16 lanes address is a row-major matrix of 16 columns, and each lane gets a column."""
    element = np.dtype("u2" if "tr16" in instruction.name else "u1")

    def run(group: Group) -> None:
        require_whole_waves(instruction, group)
        addresses = addresses_of(group, instruction.arguments[0])
        data = load_bytes(group, instruction.site, LOCAL_DATA_SHARE, addresses, 8, 8).view(element)
        columns = np.ascontiguousarray(data.reshape(group.count // 16, -1, 16).transpose(0, 2, 1))
        write(group, instruction.result, from_bytes(columns.view(np.uint8).reshape(-1, 8), instruction.returns))

    return run
