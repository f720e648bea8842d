"""How many blocks of a kernel share a multiprocessor, and how its roles share their registers."""

from __future__ import annotations

import math

from tilec.analysis.footprint import (
    SPARE_REGISTERS,
    bytes_of,
    bytes_without_reuse,
    can_issue,
    registers_needed,
    shared_allocations,
)
from tilec.analysis.gemms import Gemm, choose_implementation
from tilec.ir.attributes import get_attr
from tilec.ir.scalars import known
from tilec.ir.schedules import Role, roles_of
from tilec.ir.structure import Op, launched_threads, walk
from tilec.target import Target
from tilec.transforms.passes import is_enabled

_RESERVED_PER_BLOCK = 1024
_MOST_BLOCKS = 32
# Consumers that need more registers than this get all that the producer can spare.
_CROWDED = 192
# A producer that moves elements itself keeps addresses, so it gets the most of these that the consumers can spare.
_MOVER_REGISTERS = range(88, 39, -8)
# The issuer of gemms keeps descriptors.
_ISSUER_REGISTERS = (56, 40)


def shared_bytes_for_each(blocks: int, target: Target) -> int:
    return (target.shared_capacity + _RESERVED_PER_BLOCK) // blocks - _RESERVED_PER_BLOCK


def _registers_to_issue(gemm: Op, target: Target) -> float:
    implementation = choose_implementation(gemm, target)
    at_once = implementation and implementation.registers_at_once(Gemm.of(gemm))
    return SPARE_REGISTERS + at_once if at_once else registers_needed(gemm)


def instructions_fit(kernel: Op, threads: int, blocks: int, target: Target) -> bool:
    """Whether the matrix instructions chosen so far can be assembled, if `blocks` of `threads` share the registers."""
    chosen = {
        op: choose_implementation(op, target) for op in walk(kernel, "tile.gemm") if "instruction" in op.attributes
    }
    widths = (each.registers_at_once(Gemm.of(op)) for op, each in chosen.items() if each)
    return all(can_issue(width, target.entry_registers(threads, blocks)) for width in widths if width)


def teams_of(kernel: Op) -> int:
    """How many times the program's own threads are launched."""
    return 1 + any("ping_pong" in loop.attributes for loop in walk(kernel, "tile.work_loop"))


def bytes_for_one_team(kernel: Op) -> int:
    """The shared memory that each team has for itself: all but the producer's rings."""
    return sum(bytes_of(op) for op in shared_allocations(kernel) if "versions" not in op.attributes)


def bytes_for_all_teams(kernel: Op) -> int:
    return bytes_without_reuse(kernel) + (teams_of(kernel) - 1) * bytes_for_one_team(kernel)


def thread_ranges(roles: list[Role], target: Target) -> dict[str, range]:
    """The roles of one thread come last, each on a warp of its own."""
    ranges, first = {}, 0
    for role in sorted(roles, key=lambda role: role.threads == 1 and role is not roles[0]):
        ranges[role.name] = range(first, first := first + max(role.threads, target.warp_size))
    return ranges


def added_threads(roles: list[Role], target: Target) -> int:
    """Those beyond the program's own, which come in whole groups."""
    added = max(each.stop for each in thread_ranges(roles, target).values()) - roles[0].threads
    return 0 if len(roles) == 1 else added + -added % target.role_size


def most_blocks(kernel: Op, target: Target) -> float:
    """How many blocks each multiprocessor may get."""
    extents = [extent for extent in map(known, kernel.grid) if isinstance(extent, int)]
    return math.ceil(math.prod(extents) / target.multiprocessors) if len(extents) == len(kernel.grid) else math.inf


def likely_blocks(kernel: Op, target: Target) -> int:
    """How many blocks a multiprocessor holds at once, when shared memory is placed and registers are only estimated."""
    threads, shared = launched_threads(kernel), get_attr(kernel, "shared_bytes", 0)
    registers = min(max(registers_needed(kernel) - SPARE_REGISTERS / 2, 32), 248)

    def fits(blocks: int) -> bool:
        return shared <= shared_bytes_for_each(blocks, target) and registers <= target.entry_registers(threads, blocks)

    return next(filter(fits, range(_MOST_BLOCKS, 1, -1)), 1)


def resident_blocks(kernel: Op, target: Target) -> int:
    roles = roles_of(kernel)
    users, added = roles[0].threads * teams_of(kernel), added_threads(roles, target)
    if not added or users > roles[0].threads:
        return 1 if added else int(get_attr(kernel, "min_blocks_per_sm", 1))
    widest = max((_registers_to_issue(gemm, target) for gemm in walk(kernel, "tile.gemm")), default=0)
    # Two blocks hide each other's epilogues, if each has room for its buffers and its fragments.
    halves = target.role_registers(users, added, 2, None, _MOVER_REGISTERS[-1] * _has_movers(roles))
    two_fit = (
        halves is not None
        and is_enabled(kernel, "second_block")
        and most_blocks(kernel, target) > 1
        and registers_needed(kernel) <= halves[0]
        and bytes_without_reuse(kernel) <= shared_bytes_for_each(2, target)
    )
    blocks = int(get_attr(kernel, "min_blocks_per_sm") or 1 + two_fit)
    # The assembler holds each single instruction to the registers with which a thread starts.
    while blocks > 1 and widest + 8 > target.entry_registers(users + added, blocks):
        blocks -= 1
    return blocks


def _has_movers(roles: list[Role]) -> bool:
    return any(role.threads > 1 for role in roles[1:])


def role_budgets(kernel: Op, blocks: int, target: Target, teams: int | None = None) -> tuple[int, int] | None:
    """The registers of each of the program's threads, and of each added one. None means that an even share will do."""
    roles, needed = roles_of(kernel), registers_needed(kernel)
    users, added = roles[0].threads * (teams or teams_of(kernel)), added_threads(roles, target)

    def with_producer(wish: int | None) -> tuple[int, int] | None:
        wishes = get_attr(kernel, "consumer_registers"), get_attr(kernel, "producer_registers", wish)
        return target.role_registers(users, added, blocks, *wishes)

    if not added:
        return None
    if _has_movers(roles):
        wishes, spare = list(_MOVER_REGISTERS), SPARE_REGISTERS
    elif len(roles) > 2:
        wishes, spare = list(_ISSUER_REGISTERS), 0
    else:
        return with_producer(24 if needed > _CROWDED else None)
    ample = (each for each in map(with_producer, wishes) if each and each[0] >= needed + spare)
    return next(ample, with_producer(wishes[-1]))


def consumer_registers(kernel: Op, target: Target) -> int:
    """What each of the program's own threads will have."""
    roles, blocks = roles_of(kernel), resident_blocks(kernel, target)
    if budgets := role_budgets(kernel, blocks, target):
        return budgets[0]
    return target.entry_registers(roles[0].threads * teams_of(kernel) + added_threads(roles, target), blocks)
