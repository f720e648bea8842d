"""Holds LLVM and ptxas to the schedule's overlap of gemms with other work, and says where a wait best stands."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import takewhile

from tilec._mlir import ir
from tilec.analysis.evaluation import static_range
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, ancestors, current_threads, holder_of, is_inside, statements, walk
from tilec.ir.types import buffer_type, lanes_of
from tilec.ir.windows import root_of
from tilec.target import Engines
from tilec.transforms.passes import is_enabled
from tilec.transforms.schedule.policies.costs import cycles_of

_FAR = 1.25
_SHORT, _MOST_REGISTERS = 8, 255
SPECIAL_FUNCTIONS = tuple(f"math.{name}" for name in ("exp", "exp2", "log", "log2", "tanh", "rsqrt", "sin", "cos"))


def _since_last_gemm(op: Op) -> Iterator[Op]:
    """The statements of its block before `op`, latest first, back to a gemm or a wait for one."""
    beside = statements(op.operation.block)
    return takewhile(lambda each: not walk(each, "tile.gemm", "tile.gemm_wait"), reversed(beside[: beside.index(op)]))


def stays_late(wait: Op, engines: Engines | None) -> bool:
    """Whether to hold the work ahead of a wait there. Where special functions and conversions to 8 bits far outlast a
    trip's gemms, those have long ended, and ptxas does better with a free hand."""
    loop = holder_of(wait)
    gemms = [op for op in statements(wait.operation.block) if op.name == "tile.gemm"]
    if engines is not None and gemms and loop.name == "scf.for" and (encoded := walk(loop, "tile.encode")):
        slow = operations(walk(loop, *SPECIAL_FUNCTIONS), loop) + operations(encoded, loop) / 2
        if slow * len(current_threads(loop)) / engines.special_function > _FAR * _cycles(gemms, engines):
            return False
    return is_enabled(wait, "late_waits")


def _cycles(gemms: list[Op], engines: Engines) -> float:
    return sum(cycles_of(op, engines) for op in gemms)


def needs_scheduling_fence(wait: Op, is_late: bool) -> bool:
    """ptxas 12.9 hoists a wait above the loops that are to run under the gemm, and crashes if a proxy fence is next
    before it. It moves nothing across a `pmevent`, which costs next to nothing."""
    names = ("tile.proxy_fence", *(["scf.for"] if is_late else []))
    return any(walk(op, *names) for op in _since_last_gemm(wait))


def ends_a_loop(wait: Op) -> bool:
    """Whether it is for gemms that a loop has left in flight.

    ptxas 12.9 hoists what next reads a single sum above such a wait, and then runs all gemms one by one.
    """
    for place in (wait, *takewhile(lambda outer: outer.name == "scf.if", ancestors(wait))):
        beside = statements(place.operation.block)
        if earlier := [op for op in beside[: beside.index(place)] if walk(op, "tile.gemm")]:
            return bool(len(wait.fragments)) and bool(walk(earlier[-1], "scf.for"))
    return False


def results_of_overlapped_work(wait: Op) -> list[ir.Value]:
    """The fragments that LLVM would otherwise compute where they are next used, which is after the wait."""
    beside = statements(wait.operation.block)
    used = {load.buffer for op in beside[beside.index(wait) :] for load in walk(op, "tile.load_slot")}
    return [
        buffer
        for buffer in _written_by(_since_last_gemm(wait))
        if _is_whole_of_floats(buffer)
        # A short one may be a running total. A long one that is not used again is best left to be fused away.
        if get_attr(root_of(buffer), "layout").extent <= (_MOST_REGISTERS if buffer in used else _SHORT)
    ]


def made_from_old_result(gemm: Op) -> list[ir.Value]:
    """The fragments that LLVM might compute after a gemm, also one in C++, from copies of what that overwrites."""
    if gemm.name == "tile.gemm":
        overwritten = [gemm.c] if get_attr(gemm, "instruction", "").startswith("wgmma") else []
    else:
        overwritten = [root_of(each).result for each in gemm.writes]
    readers = (
        op for op in _since_last_gemm(gemm) if any(load.buffer in overwritten for load in walk(op, "tile.load_slot"))
    )
    return [each for each in _written_by(readers) if each not in overwritten and _is_whole_of_floats(each)]


def _is_whole_of_floats(buffer: ir.Value) -> bool:
    return buffer == root_of(buffer).result and buffer_type(buffer).element == "f32"


def _written_by(ops: Iterable[Op]) -> dict[ir.Value, None]:
    return dict.fromkeys(store.buffer for op in ops for store in walk(op, "tile.store_slot"))


def operations(ops: Iterable[Op], loop: Op) -> int:
    """How many times one thread does `ops` in one trip of `loop`, each lane of a vector counted."""

    def repeats(op: Op) -> int:
        loops = (each for each in ancestors(op) if each.name == "scf.for" and each != loop and is_inside(each, loop))
        return lanes_of(op.result) * math.prod(len(static_range(each) or ()) for each in loops)

    return sum(map(repeats, ops))


def _special_cycles(loop: Op, engines: Engines) -> float:
    count = operations(walk(loop, *SPECIAL_FUNCTIONS), loop) * len(static_range(loop) or ())
    return count * len(current_threads(loop)) / engines.special_function


def earlier_place(wait: Op, engines: Engines) -> tuple[Op, list[ir.Value]] | None:
    """A loop of special functions ahead of which to wait, and the fragments that are to be ready by then.

    Such a loop leaves most slots of issue empty. What needs the gemm's end, such as scaling its accumulator, can fill
    them only if it shares a stretch of code with the loop. That pays if the loop lasts as long as the gemms do.
    """
    beside, passed = statements(wait.operation.block), list(_since_last_gemm(wait))
    *before, previous = beside[: len(beside[: beside.index(wait)]) - len(passed)] or [None]
    if previous is None or previous.name != "tile.gemm_wait":
        return None
    issued = [op for op in reversed(before) if op.name == "tile.gemm"]
    cycles = _cycles(issued[wait.pending.value : previous.pending.value], engines)
    loops = [op for op in passed if op.name == "scf.for"]
    # With no loop ahead of it, the gemms would have nothing to run under.
    found = next((op for op in loops[:-1] if 0 < cycles <= _special_cycles(op, engines)), None)
    if found is None:
        return None
    # Left alone, ptxas would compute a factor that only the scaling needs last of all.
    factors = _written_by(op for op in _since_last_gemm(found) if walk(op, *SPECIAL_FUNCTIONS))
    return found, [each for each in results_of_overlapped_work(found) if each in factors]
