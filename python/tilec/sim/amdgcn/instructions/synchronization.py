"""Fences and barriers."""

from __future__ import annotations

from tilec.sim.amdgcn.decoding import Instruction, decodes
from tilec.sim.machine.barriers import BlockBarriers, Waiter
from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.signals import Ordering, Signals

_ORDERS = {
    "monotonic": (False, False),
    "acquire": (True, False),
    "release": (False, True),
    "acq_rel": (True, True),
    "seq_cst": (True, True),
}
# Where `s_waitcnt` holds the count of LDS accesses that may stay in flight, by wave size.
_LDS_COUNTERS = {64: 0x0F00, 32: 0x03F0}


def _take_scope(instruction: Instruction) -> str:
    if not instruction.take("syncscope"):
        return "system"
    _, scope, _ = instruction.next(), instruction.next(), instruction.next()
    scope = scope.strip('"').removesuffix("-one-as")
    if scope not in ("agent", "workgroup", "wavefront"):
        raise ValueError(f"the scope '{scope}' is not modelled")
    return scope


def take_ordering(instruction: Instruction) -> Ordering:
    scope, order = _take_scope(instruction), instruction.next()
    if order not in _ORDERS:
        raise ValueError(f"the order '{order}' is not modelled")
    acquires, releases = (False, False) if scope == "wavefront" else _ORDERS[order]
    return Ordering(acquires, releases, scope in ("workgroup", "wavefront"))


@decodes("fence")
def fence(instruction: Instruction) -> Step:
    ordering = take_ordering(instruction)
    return lambda group: group.block.unit(Signals).fence(group, ordering)


@decodes("llvm.amdgcn.s.waitcnt", "llvm.amdgcn.s.wait.dscnt")
def wait(instruction: Instruction) -> Step:
    """A wave's own accesses are in order here. What the wait means to other waves, a barrier after it works out."""
    return lambda group: None


def _is_fenced(barrier: Instruction) -> bool:
    """Whether the wave's accesses have finished when it arrives. The barrier itself does not wait for them."""
    earlier = barrier.previous
    while earlier is not None and earlier.name not in ("load", "store", "atomicrmw", "cmpxchg"):
        if earlier.name == "fence" and earlier.tokens[-1] != "acquire" and "wavefront" not in earlier.site.instruction:
            return True
        if earlier.name == "llvm.amdgcn.s.waitcnt":
            return not earlier.constant(earlier.arguments[0]) & _LDS_COUNTERS[barrier.chip.wave_size]
        if earlier.name == "llvm.amdgcn.s.wait.dscnt":
            return not earlier.constant(earlier.arguments[0])
        earlier = earlier.previous
    return False


@decodes("llvm.amdgcn.s.barrier")
def barrier(instruction: Instruction) -> Step:
    if instruction.name != "llvm.amdgcn.s.barrier":
        raise ValueError("split barriers are not modelled")
    step, orders_memory = instruction.number, _is_fenced(instruction)

    def run(group: Group) -> bool:
        clocks = group.block.clocks
        views = clocks.views
        group.block.unit(BlockBarriers).arrive(group, 0, None, step, Waiter(0, step))
        if not orders_memory:
            clocks.views = views
        return True

    return run


@decodes("llvm.amdgcn.wave.barrier")
def wave_barrier(instruction: Instruction) -> Step:
    """The active lanes of a wave run in step, so there is nothing to wait for."""

    def run(group: Group) -> None:
        clocks = group.block.clocks
        for wave in group.by_span(instruction.chip.wave_size):
            clocks.adopt(wave.bits, clocks.release(wave))

    return run
