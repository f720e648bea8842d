"""Fences, waits and barriers."""

from __future__ import annotations

import numpy as np

from tilec.sim.amdgcn.counters import LoadCounters
from tilec.sim.amdgcn.decoding import Instruction, decodes
from tilec.sim.machine.barriers import BlockBarriers, Waiter
from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.clocks import Channel, Knowledge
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
_ACCESSES = ("load", "store", "atomicrmw", "cmpxchg", "llvm.amdgcn.ds.read.tr", "llvm.amdgcn.raw.ptr.buffer.store")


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
    return Ordering(acquires, releases, scope in ("workgroup", "wavefront"), scope == "system")


@decodes("fence")
def fence(instruction: Instruction) -> Step:
    ordering = take_ordering(instruction)

    def run(group: Group) -> None:
        # LLVM turns a release into a wait for every load.
        if ordering.releases:
            group.block.unit(LoadCounters).wait(group, 0)
        group.block.unit(Signals).fence(group, ordering)

    return run


@decodes("llvm.amdgcn.s.waitcnt", *(f"llvm.amdgcn.s.wait.{kind}cnt" for kind in ("ds", "load", "store")))
def wait(instruction: Instruction) -> Step:
    """A wave's ordinary accesses are in order here. What a wait for them means to others, a later barrier works out."""
    if instruction.chip.wave_size == 32:
        return lambda group: None
    fields = instruction.constant(instruction.arguments[0])
    allowed = fields & 15 | fields >> 10 & 48
    return lambda group: group.block.unit(LoadCounters).wait(group, allowed)


def _is_fenced(barrier: Instruction) -> bool:
    """Whether the wave's accesses have finished when it arrives. The barrier itself does not wait for them."""
    earlier = barrier.previous
    while earlier is not None and not earlier.name.startswith(_ACCESSES):
        if earlier.name == "fence" and earlier.tokens[-1] != "acquire" and "wavefront" not in earlier.site.instruction:
            return True
        counters = {"llvm.amdgcn.s.waitcnt": _LDS_COUNTERS[barrier.chip.wave_size], "llvm.amdgcn.s.wait.dscnt": -1}
        if earlier.name in counters and not earlier.constant(earlier.arguments[0]) & counters[earlier.name]:
            return True
        earlier = earlier.previous
    return False


def _finished_loads(known: Knowledge) -> Knowledge:
    return {cluster: times * (np.arange(len(times)) == Channel.COPY)[:, None] for cluster, times in known.items()}


@decodes("llvm.amdgcn.s.barrier")
def barrier(instruction: Instruction) -> Step:
    if instruction.name != "llvm.amdgcn.s.barrier":
        raise ValueError("split barriers are not modelled")
    step, orders_memory = instruction.number, _is_fenced(instruction)

    def run(group: Group) -> bool:
        clocks = group.block.clocks
        views = clocks.views
        group.block.unit(BlockBarriers).arrive(group, 0, None, step, Waiter(0, step))
        # A bare barrier passes on only the end of the loads to LDS that have been waited for.
        if not orders_memory and clocks.views is not views:
            (threads, known), clocks.views = clocks.views[-1], views
            clocks.acquire(threads, _finished_loads(known))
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
