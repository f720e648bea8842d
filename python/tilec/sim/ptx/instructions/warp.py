"""Exchanges between the lanes of a warp. They wait for their members, but they do not order memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.lanes import Array, widen
from tilec.sim.machine.scheduler import gathered
from tilec.sim.ptx.decoding import DTYPES, Instruction, decodes
from tilec.sim.ptx.state import WARP_SIZE

_LANES = np.arange(WARP_SIZE)
_LANE_BITS = 1 << _LANES
_ALL_LANES = (1 << WARP_SIZE) - 1


def _lane_masks(group: Group, bits: int) -> Array:
    """For each thread of the group, the lanes of its warp that are in a set of threads."""
    return np.frombuffer(bits.to_bytes(128, "little"), np.uint32)[group.threads >> 5].astype(np.int64)


def _by_lane(group: Group, values: Array) -> Array:
    """For each thread, the values of all lanes of its warp."""
    table = np.zeros((-(-group.block.size // WARP_SIZE), WARP_SIZE), values.dtype)
    table.reshape(-1)[group.index] = values
    return table[group.threads >> 5]


def _among_members(instruction: Instruction, perform: Callable[[Group, Array], None]) -> Step:
    """Calls `perform` with each thread's live members, once they have all arrived. The last operand names them."""
    instruction.require("sync")
    read_members = instruction.source(len(instruction.operands) - 1, "b32")

    def run(group: Group) -> None:
        members = read_members(group) & _lane_masks(group, group.bits)
        outsiders = members >> (group.threads & 31) & 1 == 0
        if outsiders.any():
            raise group.where(outsiders).error(instruction.site, "a thread is missing from its own member mask")
        perform(group, members)

    def complete(group: Group) -> int:
        return group.bits_where(read_members(group) & _lane_masks(group, group.block.live & ~group.bits) == 0)

    return gathered(run, instruction.number, WARP_SIZE, complete)


def _optional_predicate(instruction: Instruction) -> Callable[[Group, Any], None]:
    return instruction.target([*instruction.names(0), "_"][1], "pred")


@decodes("shfl")
def shuffle(instruction: Instruction) -> Step:
    mode, kind = instruction.choice(("up", "down", "bfly", "idx")), instruction.choice(("b32",))
    instruction.expect_operands(5)
    read, read_lane, read_limits = (
        instruction.source(1, kind),
        instruction.source(2, "s32"),
        instruction.source(3, "s32"),
    )
    write, write_in_range = instruction.target(instruction.names(0)[0], kind), _optional_predicate(instruction)

    def perform(group: Group, members: Array) -> None:
        lanes, given, limits = group.threads & 31, read_lane(group) & 31, read_limits(group)
        segment = limits >> 8 & 31
        bound = lanes & segment | limits & 31 & ~segment
        if mode == "idx":
            sources = lanes & segment | given & ~segment
        else:
            sources = lanes ^ given if mode == "bfly" else lanes - given if mode == "up" else lanes + given
        in_range = sources >= bound if mode == "up" else sources <= bound
        sources = np.where(in_range, sources, lanes)
        values = np.empty(group.block.size + WARP_SIZE, np.uint32)
        values[group.index] = read(group)
        # What comes from a lane that takes no part is undefined.
        write(group, np.where(members >> sources & 1, values[group.threads - lanes + sources], _ALL_LANES))
        write_in_range(group, in_range)

    return _among_members(instruction, perform)


@decodes("vote")
def vote(instruction: Instruction) -> Step:
    mode = instruction.choice(("all", "any", "uni", "ballot"))
    read = instruction.source(1, "pred", full=True)
    write = instruction.target(0, instruction.choice(("b32",) if mode == "ballot" else ("pred",)))

    def perform(group: Group, members: Array) -> None:
        ballot = _lane_masks(group, group.bits_where(read(group))) & members
        everyone, anyone = ballot == members, ballot != 0
        write(group, {"ballot": ballot, "all": everyone, "any": anyone, "uni": everyone | ~anyone}[mode])

    return _among_members(instruction, perform)


@decodes("match")
def match(instruction: Instruction) -> Step:
    wants_all = instruction.choice(("any", "all")) == "all"
    read = instruction.source(1, instruction.choice(("b32", "b64")), full=True)
    write, write_agreement = instruction.target(instruction.names(0)[0], "b32"), _optional_predicate(instruction)

    def perform(group: Group, members: Array) -> None:
        values = read(group)
        equal = (_by_lane(group, values) == values[:, None]) @ _LANE_BITS & members
        write(group, np.where(equal == members, members, 0) if wants_all else equal)
        write_agreement(group, equal == members)

    return _among_members(instruction, perform)


@decodes("redux")
def reduce(instruction: Instruction) -> Step:
    kind = instruction.choice(("u32", "s32", "b32"))
    limits = np.iinfo(DTYPES[kind])
    operations: dict[str, tuple[Any, int]] = {
        "add": (np.add, 0),
        "min": (np.minimum, limits.max),
        "max": (np.maximum, limits.min),
        "and": (np.bitwise_and, limits.max),
        "or": (np.bitwise_or, 0),
        "xor": (np.bitwise_xor, 0),
    }
    function, identity = operations[instruction.choice(operations)]
    read, write = instruction.source(1, kind), instruction.target(0, kind)

    def perform(group: Group, members: Array) -> None:
        takes_part = members[:, None] & _LANE_BITS != 0
        write(group, function.reduce(_by_lane(group, read(group)), axis=1, where=takes_part, initial=identity))

    return _among_members(instruction, perform)


@decodes("elect")
def elect(instruction: Instruction) -> Step:
    write_lane, write_elected = instruction.target(instruction.names(0)[0], "u32"), _optional_predicate(instruction)

    def perform(group: Group, members: Array) -> None:
        leaders = np.frexp(members & -members)[1] - 1
        write_lane(group, leaders)
        write_elected(group, leaders == group.threads & 31)

    return _among_members(instruction, perform)


@decodes("activemask")
def active_mask(instruction: Instruction) -> Step:
    write = instruction.target(0, instruction.choice(("b32",)))
    return lambda group: write(group, _lane_masks(group, group.bits))


def aligned(instruction: Instruction, step: Step, width: int = WARP_SIZE) -> Step:
    """Makes `step` an instruction that all `width` threads of a warp or warpgroup must run together."""
    instruction.require("sync", "aligned")

    def run(group: Group) -> bool | None:
        if widen(group.bits, width) != group.bits:
            unit = "warp" if width == WARP_SIZE else "warpgroup"
            raise group.error(instruction.site, f"all {width} threads of a {unit} must run this instruction")
        return step(group)

    return gathered(run, instruction.number, width)
