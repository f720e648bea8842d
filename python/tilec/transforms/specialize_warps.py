"""Moves the scheduled bulk loads of a kernel to a producer role, on threads added after the user's own.

Each buffer becomes a ring with a `full` and an `empty` mbarrier for each version. Both roles follow the kernel's own
control flow and count through the ring alike, so loops of any length, skipped iterations and nested loops stay in step:

    producer:  wait empty[slot], phase ^ 1;  bulk copy into version slot, signalling full[slot]
    consumer:  wait full[slot], phase  before the first use;  arrive on empty[slot]  after the last
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import remark
from tilec.ir.structure import Op, after, body_of, move_into, statements, walk
from tilec.ir.types import BufferType, buffer_type
from tilec.ir.windows import root_of
from tilec.target import Target

from .analysis.channels import Dependences, Episode, channel_of, clone_part
from .analysis.effects import accesses_in, by_root
from .analysis.footprint import SPARE_REGISTERS, bytes_without_reuse, registers_needed
from .analysis.gemms import Gemm, choose_implementation
from .analysis.rings import group_into_rings, in_order
from .pair_blocks import BOTH_BLOCKS, PAIRED, halves
from .passes import is_enabled, kernel_pass
from .persist_blocks import producer_copies
from .redirect import rebased, redirect

# Consumers that need more registers than this get all that the producer can spare.
_CROWDED = 192


def new_mbarriers(kernel: Op, label: str, count: int, arrivals: int) -> ir.Value:
    counts = ir.DenseI64ArrayAttr.get([arrivals] * count)
    return control.allocate(kernel, label, BufferType((count,), "i64", "mbarrier"), arrivals=counts)


def new_counter(kernel: Op, label: str, start: int = 0) -> ir.Value:
    """A variable of each thread, set when the kernel starts."""
    counter = control.allocate(kernel, label, BufferType((1,), "i32", "local"))
    with after(counter.owner):
        control.store(s.constant(start), counter, [0])
    return counter


@kernel_pass("tile-specialize-warps")
def specialize_warps(kernel: Op, target: Target) -> None:
    """Moves scheduled bulk loads to a producer role."""
    roots = dict.fromkeys(root_of(copy.destination) for copy in producer_copies(kernel))
    if not roots:
        return
    accesses = by_root(accesses_in(kernel, "shared"))
    producing: list[Op] = []
    for buffers in group_into_rings([channel_of(accesses[root]) for root in roots]):
        producing += _build_ring(kernel, buffers, kernel.threads.value // target.warp_size)
    _split_roles(kernel, producing, target)


def _build_ring(kernel: Op, buffers: list[list[Episode]], warps: int) -> list[Op]:
    """Writes both roles' steps into the sequential program, and returns those of the producer."""
    roots = [episodes[0].root for episodes in buffers]
    label, depth = "+".join(root.label.value for root in roots), get_attr(roots[0], "versions")
    full = new_mbarriers(kernel, f"{label}.full", depth, len(roots))
    paired = any(PAIRED in episode.fill.attributes for episodes in buffers for episode in episodes)
    empty = new_mbarriers(kernel, f"{label}.empty", depth, 2 * warps if paired else warps)
    set_attr(empty.owner, PAIRED, paired)
    slots, phases = new_counter(kernel, f"{label}.slot"), new_counter(kernel, f"{label}.phase")
    producing = []
    for together in zip(*buffers):
        first = in_order(episode.fill for episode in together)[0]
        with ir.InsertionPoint(first), first.location:
            slot, phase = control.load(slots, [0]), control.load(phases, [0])
            wraps = s.compare("eq", slot, depth - 1)
            control.store(s.select(wraps, 0, s.add(slot, 1)), slots, [0])
            control.store(s.select(wraps, s.xor(phase, 1), phase), phases, [0])
            versions = [tile.version(root.result.type, root.result, slot) for root in roots]
            producing.append(tile.MbarrierWaitOp(empty, slot, s.xor(phase, 1)))
        uses = in_order(use for episode in together for use in episode.uses)
        stored = any(_is_stored(episode) for episode in together)
        with ir.InsertionPoint(uses[0]), uses[0].location:
            tile.MbarrierWaitOp(full, slot, phase)
        with after(uses[-1]), uses[-1].location:
            if stored:
                tile.CopyWaitOp(0, [], bulk=True)
            tile.MbarrierArriveOp(empty, slot, versions, per_warp=True)
        for episode, version in zip(together, versions):
            copy = episode.fill
            with ir.InsertionPoint(copy), copy.location:
                producing += _start_load(copy, rebased(copy.destination, version), full, slot)
            copy.erase()
            for use in episode.uses:
                redirect(use, episode.root, version)
    return producing


def _start_load(copy: Op, destination: ir.Value, full: ir.Value, slot: ir.Value) -> list[Op]:
    options = {"barriers": full, "index": slot, "eviction_policy": copy.eviction_policy}
    if PAIRED not in copy.attributes:
        return [tile.BulkCopyOp(copy.source, destination, arrive=True, **options)]
    type_ = buffer_type(destination)
    expect = tile.MbarrierExpectOp(full, slot, s.constant(type_.size * type_.bits // 8), arrive=True)
    return [expect, tile.BulkCopyOp(*halves(copy, destination), multicast=BOTH_BLOCKS, **options)]


def _is_stored(episode: Episode) -> bool:
    """Whether a bulk store reads the buffer, and so may still be doing it after the last use."""
    accesses = [access for use in episode.uses for access in accesses_in(use, "shared")]
    return any(access.root == episode.root and access.op.name in ("tile.copy", "tile.bulk_copy") for access in accesses)


def _split_roles(kernel: Op, producing: list[Op], target: Target) -> None:
    needed = Dependences(kernel).needed_by(producing, kernel, other_threads=True)
    program = [op for op in statements(body_of(kernel)) if op.name != "tile.alloc"]
    users, producers = kernel.threads.value, target.role_size
    set_attr(kernel, "threads", users + producers)
    with ir.InsertionPoint(body_of(kernel)):
        producer, consumer = tile.ThreadsOp(users, users + producers), tile.ThreadsOp(0, users)
    with ir.InsertionPoint(control.new_region(producer)), ir.InsertionPoint(control.new_region(tile.ElectedOp())):
        clone_part(program, needed, {})
    move_into(control.new_region(consumer), program)
    for op in producing:
        op.erase()
    _budget_registers(kernel, consumer, producer, target)


def _registers_to_issue(gemm: Op, target: Target) -> float:
    implementation = choose_implementation(gemm, target)
    at_once = implementation and implementation.registers_at_once(Gemm.of(gemm))
    return SPARE_REGISTERS + at_once if at_once else registers_needed(gemm)


def _budget_registers(kernel: Op, consumer: Op, producer: Op, target: Target) -> None:
    users, needed, asked = consumer.end.value, registers_needed(kernel), get_attr(kernel, "min_blocks_per_sm")
    widest = max((_registers_to_issue(gemm, target) for gemm in walk(kernel, "tile.gemm")), default=0)
    # Two blocks hide each other's epilogues, if each has room for its buffers and its fragments.
    halves = target.role_registers(users, target.role_size, 2)
    two_fit = (
        halves is not None and needed <= halves[0] and 2 * bytes_without_reuse(kernel) < target.shared_capacity - 1024
    )
    blocks = asked or 1 + two_fit
    # The assembler holds each single instruction to the registers with which a thread starts.
    while blocks > 1 and widest + 8 > target.entry_registers(kernel.threads.value, blocks):
        blocks -= 1
    if asked and blocks < asked:
        remark(kernel, f"the registers allow {blocks} of the {asked} blocks asked for on each multiprocessor")
    set_attr(kernel, "min_blocks_per_sm", blocks)
    lean_producer = 24 if needed > _CROWDED else None
    wishes = get_attr(kernel, "consumer_registers"), get_attr(kernel, "producer_registers", lean_producer)
    budgets = target.role_registers(users, target.role_size, blocks, *wishes)
    if budgets is not None and is_enabled(kernel, "register_budgets"):
        set_attr(consumer, "registers", budgets[0])
        set_attr(producer, "registers", budgets[1])
