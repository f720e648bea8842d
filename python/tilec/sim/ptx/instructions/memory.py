"""Loads, stores and address conversions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec.sim.machine.access import Access, Kind
from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.lanes import Array
from tilec.sim.machine.memory import Memory
from tilec.sim.machine.signals import Ordering, Signals
from tilec.sim.ptx.addressing import GENERIC, accessing, take_cache_hints, take_space
from tilec.sim.ptx.decoding import DTYPES, INTEGER_TYPES, Instruction, decodes
from tilec.sim.ptx.state import RANK_SHIFT, WINDOW_SHIFT, WINDOWS, block_of

SCOPES = ("cta", "cluster", "gpu", "sys")
_MOST_THREADS = 1024
_TYPES = INTEGER_TYPES | {"f32", "f64"}


def take_ordering(instruction: Instruction, default: str = "") -> Ordering | None:
    """The memory order and scope of an access, or None for a weak one."""
    order = instruction.option(("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"), default)
    if order in ("", "weak"):
        return None
    both, scope = order in ("acq_rel", "sc"), instruction.option(SCOPES, "sys" if order == "volatile" else "gpu")
    return Ordering(both or order == "acquire", both or order == "release", scope == "cta", scope == "sys")


def take_vector_length(instruction: Instruction) -> int:
    return int(instruction.option(("v2", "v4", "v8"), "v1")[1:])


def _take_shape(instruction: Instruction, space: str) -> tuple[str, int, int]:
    kind, count = instruction.choice(_TYPES), take_vector_length(instruction)
    instruction.expect_operands(2 + take_cache_hints(instruction))
    if DTYPES[kind].itemsize * count > 32:
        raise ValueError("no access is wider than 32 bytes")
    if count == 8 and DTYPES[kind].itemsize != 4:
        raise ValueError("a vector of eight needs a type of 32 bits")
    if DTYPES[kind].itemsize * count == 32 and space not in ("global", GENERIC):
        raise ValueError("only global memory has accesses of 32 bytes")
    return kind, count, DTYPES[kind].itemsize * count


@decodes("ld", "ldu")
def load(instruction: Instruction) -> Step:
    space, ordering = take_space(instruction), take_ordering(instruction)
    kind, count, size = _take_shape(instruction, space)
    instruction.option(("ca", "cg", "cs", "lu", "cv"))
    instruction.flag("nc")
    write, dtype = instruction.vector_target(0, kind, count, may_be_wider=True), DTYPES[kind]
    number = instruction.number
    if instruction.statement.used_bytes is not None:
        return _partial_load(instruction, space, size, lambda group, data: write(group, data.view(dtype)))

    def perform(group: Group, memory: Memory, access: Access) -> None:
        if ordering is None:
            values = memory.load(group, access).view(dtype)
        else:
            access.reaches_system, signals = ordering.reaches_system, group.block.unit(Signals)
            values = signals.load(group, memory, access, ordering).view(dtype)
            signals.poll(group, number, memory, access, values)
        write(group, values.reshape(-1, count))

    return accessing(instruction, 1, space, Kind.ATOMIC_READ if ordering else Kind.READ, size, perform)


def _partial_load(instruction: Instruction, space: str, size: int, write: Callable[[Group, Array], None]) -> Step:
    """Reads and checks only the bytes that are used. The others come back as poison."""
    data = np.full((_MOST_THREADS, size), 0xFF, dtype=np.uint8)

    def read_byte(byte: int) -> Step:
        def perform(group: Group, memory: Memory, access: Access) -> None:
            data[group.threads, byte] = memory.load(group, access)

        return accessing(instruction, 1, space, Kind.READ, 1, perform, offset=byte)

    steps = [read_byte(byte) for byte in range(size) if (instruction.statement.used_bytes or 0) >> byte & 1]

    def run(group: Group) -> None:
        for step in steps:
            step(group)
        write(group, data[group.threads])

    return run


@decodes("st")
def store(instruction: Instruction) -> Step:
    space, ordering = take_space(instruction), take_ordering(instruction)
    kind, count, size = _take_shape(instruction, space)
    instruction.option(("wb", "cg", "cs", "wt"))
    read = instruction.vector_source(1, kind, count, may_be_wider=True)

    def perform(group: Group, memory: Memory, access: Access) -> None:
        memory.store(group, access, read(group))

    def perform_atomically(group: Group, memory: Memory, access: Access) -> None:
        assert ordering is not None
        access.reaches_system = ordering.reaches_system
        values = read(group).reshape(-1).view(memory.pieces[size].dtype)
        memory.update(group, access, lambda old, lanes: values[lanes])
        group.block.unit(Signals).write(group, memory, access, ordering, keeps_earlier=False)

    if ordering is None:
        return accessing(instruction, 0, space, Kind.WRITE, size, perform)
    return accessing(instruction, 0, space, Kind.ATOMIC_WRITE, size, perform_atomically)


def _named_space(instruction: Instruction) -> str:
    space = take_space(instruction)
    if space == GENERIC:
        raise ValueError("expected a state space")
    return space


@decodes("cvta")
def convert_address(instruction: Instruction) -> Step:
    leaves_generic = instruction.flag("to")
    window = WINDOWS[_named_space(instruction)] << WINDOW_SHIFT
    offset = -window if leaves_generic else window
    instruction.require("u64")
    return instruction.compute(lambda address: address + offset, "s64", ["s64"])


@decodes("isspacep")
def is_in_space(instruction: Instruction) -> Step:
    space = _named_space(instruction)
    read, write = instruction.source(1, "s64"), instruction.target(0, "pred")

    def run(group: Group) -> None:
        offsets = read(group) - (WINDOWS[space] << WINDOW_SHIFT)
        if space == "shared":
            write(group, offsets >> RANK_SHIFT == block_of(group).rank)
        else:
            write(group, offsets >> WINDOW_SHIFT == 0)

    return run


@decodes("mapa")
def map_to_block(instruction: Instruction) -> Step:
    instruction.flag("shared::cluster")
    kind = instruction.choice(("u32", "u64"))
    rank_bits = DTYPES[kind].type(0xFF << RANK_SHIFT)

    def function(address: Array, rank: Array) -> Array:
        return address & ~rank_bits | rank << RANK_SHIFT

    return instruction.compute(function, kind, [kind, "u32"])


@decodes("getctarank")
def rank_of_address(instruction: Instruction) -> Step:
    instruction.flag("shared::cluster")
    return instruction.compute(lambda a: a.astype(np.uint32) >> RANK_SHIFT, "u32", [instruction.choice(("u32", "u64"))])


@decodes("createpolicy")
def create_policy(instruction: Instruction) -> Step:
    instruction.choice(("fractional", "range"))
    instruction.flag("global")
    for _ in range(2):
        instruction.option([f"L2::evict_{priority}" for priority in ("last", "normal", "first", "unchanged")])
    write = instruction.target(0, instruction.choice(("b64",)))
    return lambda group: write(group, 0)


@decodes("prefetch", "prefetchu")
def prefetch(instruction: Instruction) -> Step:
    """A prefetch changes no result, and may be given any address."""
    take_space(instruction)
    instruction.choice(("L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap"))
    instruction.address(0)
    return lambda group: None
