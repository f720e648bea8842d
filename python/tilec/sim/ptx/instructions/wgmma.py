"""A warpgroup's asynchronous matrix products, whose operands lie in shared memory behind descriptors."""

from __future__ import annotations

from collections.abc import Callable

from tilec.sim.machine.access import Access, Kind
from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.clocks import Channel
from tilec.sim.machine.lanes import Array
from tilec.sim.ptx import fragments
from tilec.sim.ptx.decoding import Instruction, decodes
from tilec.sim.ptx.fragments import ELEMENT_BITS, matrix_source, matrix_target
from tilec.sim.ptx.instructions.async_copies import take_pending_groups
from tilec.sim.ptx.instructions.mma import require_form, take_shape
from tilec.sim.ptx.instructions.warp import aligned
from tilec.sim.ptx.lent_registers import MatrixQueue
from tilec.sim.ptx.matrix_descriptors import CHUNK, chunk_addresses
from tilec.sim.ptx.state import WARPGROUP_SIZE, block_of

_SWIZZLE_WIDTHS = (16, 128, 64, 32)


def _unit(warpgroup: Group) -> int:
    return int(warpgroup.agents[0]) // WARPGROUP_SIZE


def _shared_operand(
    instruction: Instruction, position: int, kind: str, extent: int, k: int, k_major: bool
) -> Callable[[Group], Array]:
    """Reads an array by row of A or column of B, and by k."""
    read_descriptor, site = instruction.source(position, "b64"), instruction.site

    def read(warpgroup: Group) -> Array:
        block, descriptors = block_of(warpgroup), warpgroup.by_value(read_descriptor(warpgroup))
        if len(descriptors) > 1:
            raise descriptors[1][0].error(site, "the threads of a warpgroup pass different matrix descriptors")
        descriptor = descriptors[0][1]
        width = _SWIZZLE_WIDTHS[descriptor >> 62]
        addresses = chunk_addresses(descriptor, width, extent, k, ELEMENT_BITS[kind] // 8, k_major)
        if block.shared_base:
            addresses = addresses + block.shared_base
        access = Access(warpgroup, site, Kind.READ, addresses, CHUNK, Channel.MATRIX, _unit(warpgroup))
        values = fragments.decode(block.spaces["shared"].locate_whole(access).load(warpgroup, access), kind)
        return values.reshape(extent, k) if k_major else values.reshape(k, extent).T

    return read


def _take_immediates(instruction: Instruction, first: int, kind: str, a_in_registers: bool) -> tuple[int, bool, bool]:
    """The sign of the product, and whether A and B are K-major."""
    scales = 0 if kind in ("s8", "u8") else 2
    transposes = (1 if a_in_registers else 2) if ELEMENT_BITS[kind] == 16 else 0
    instruction.expect_operands(first + scales + transposes)
    values = [instruction.constant(position) for position in range(first, len(instruction.operands))]
    if not set(values[:scales]) <= {1, -1} or not set(values[scales:]) <= {0, 1}:
        raise ValueError("a scale must be 1 or -1, and a transpose 0 or 1")
    transposes_a, transposes_b = [0, 0, *values[scales:]][-2:]
    return values[0] * values[1] if scales else 1, not transposes_a, not transposes_b


@decodes("wgmma.mma_async", "wgmma.mma_async.sp")
def multiply(instruction: Instruction) -> Step:
    (m, n, k), sparse = take_shape(instruction), instruction.name.endswith("sp")
    d, a, b = (instruction.choice(ELEMENT_BITS) for _ in range(3))
    require_form(a, b, {d})
    held_k, n_step = k // 2 if sparse else k, 16 if d == "s32" and n > 32 else 8
    if m != 64 or not 8 <= n <= 256 or n % n_step or held_k * ELEMENT_BITS[a] != 256 or a in ("s4", "u4", "f64"):
        raise ValueError("there is no such shape for these types")
    a_in_registers, scale_position = isinstance(instruction.operands[1], list), 5 if sparse else 3
    sign, a_k_major, b_k_major = _take_immediates(instruction, scale_position + 1, a, a_in_registers)
    accumulator = fragments.place_accumulator(16, n)
    read_d = matrix_source(instruction, 0, d, accumulator, n)
    write = matrix_target(instruction, d, accumulator, d == "s32" and instruction.flag("satfinite"))
    if a_in_registers:
        read_a = matrix_source(instruction, 1, a, fragments.place_a(16, held_k, a), held_k)
        instruction.rows(1, 4, 4, instruction.lent)
    else:
        read_a = _shared_operand(instruction, 1, a, m, held_k, a_k_major)
    read_b, read_accumulates = (
        _shared_operand(instruction, 2, b, n, k, b_k_major),
        instruction.source(scale_position, "pred"),
    )
    expand = fragments.expander(instruction, 3, a, k) if sparse else None
    instruction.lent += instruction.writes

    def run(group: Group) -> None:
        for warpgroup in group.by_span(WARPGROUP_SIZE):
            left = expand(warpgroup, read_a(warpgroup)) if expand else read_a(warpgroup)
            total = left.reshape(m, k) @ read_b(warpgroup).T
            if sign < 0:
                total = -total
            accumulates = warpgroup.bits_where(read_accumulates(warpgroup))
            if accumulates not in (0, warpgroup.bits):
                raise warpgroup.error(instruction.site, "the threads of a warpgroup disagree on whether to accumulate")
            write(warpgroup, total + read_d(warpgroup).reshape(m, n) if accumulates else total)

    return aligned(instruction, run, WARPGROUP_SIZE)


@decodes("wgmma.fence")
def fence(instruction: Instruction) -> Step:
    return aligned(instruction, lambda group: group.block.unit(MatrixQueue).fence(group))


@decodes("wgmma.commit_group")
def commit(instruction: Instruction) -> Step:
    return aligned(instruction, lambda group: group.block.unit(MatrixQueue).commit(group))


@decodes("wgmma.wait_group")
def wait(instruction: Instruction) -> Step:
    pending = take_pending_groups(instruction)

    def run(group: Group) -> None:
        queue, clocks = group.block.unit(MatrixQueue), group.block.clocks
        queue.wait(group, pending, queue.finished)
        # One thread's wait covers the whole warpgroup's product: CUTLASS frees a stage from a single thread.
        for part in group.by_span(WARPGROUP_SIZE):
            clocks.acquire(part.bits, clocks.fact(Channel.MATRIX, _unit(part), queue.finished[part.index].min()))

    return aligned(instruction, run)
