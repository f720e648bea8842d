"""Chooses the copies that the target's copy engine does, and marks them `instruction = "tma"`.

A load goes to the engine if a producer can run it ahead, and a store if the kernel does not read the tensor back.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.integers import Integers
from tilec.analysis.live_ranges import pipelined_loop_round
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import PassError, remark
from tilec.ir.structure import Op, blocks_of, clone, enclosing, walk
from tilec.ir.windows import is_symmetric, root_of, scope_of, window_of
from tilec.target import Target
from tilec.transforms.passes import kernel_pass
from tilec.transforms.schedule.graph import Declined, Graph
from tilec.transforms.schedule.plan import is_explicit
from tilec.transforms.schedule.run_ahead import RunAhead, specialization_refusal

from .bulk_stores import BULK, store_refusal


def _refusal(copy: Op, target: Target) -> str | None:
    for option in ("disable_tma", "loop_layout", "coalesced_width", "asynchronous"):
        if option in copy.attributes:
            return f"it sets {option}"
    if get_attr(copy, "prefer_instruction", BULK) != BULK:
        return "it asks for another instruction"
    if "combiner" in copy.attributes and is_symmetric(root_of(copy.destination)):
        return "its sums are atomic only within one GPU"
    return target.bulk_copy_refusal(copy.source, copy.destination, get_attr(copy, "combiner"))


@kernel_pass("tile-select-copies")
def select_copies(kernel: Op, target: Target) -> None:
    """Chooses the copies that the copy engine does."""
    for copy in walk(kernel, "tile.copy"):
        demand = get_attr(copy, "prefer_instruction")
        scopes = scope_of(copy.source), scope_of(copy.destination)
        if demand == BULK:
            if not (reason := _refusal(copy, target)):
                set_attr(copy, "instruction", BULK)
            elif scopes != ("shared", "global") or not _store_if_inside(copy, target):
                raise PassError(copy, f"this copy cannot use TMA: {reason}")
        elif demand == "cp_async" and scopes != ("global", "shared"):
            raise PassError(copy, "an asynchronous copy goes from global to shared memory")
        elif scopes == ("shared", "global") and "combiner" not in copy.attributes:
            _select_store(kernel, copy, target)
    if target.has_bulk_copies:
        _select_loads(kernel, target)


def _select_store(kernel: Op, copy: Op, target: Target) -> None:
    if store_refusal(kernel, copy):
        return
    if _refusal(copy, target):
        _store_if_inside(copy, target)
    else:
        set_attr(copy, "instruction", BULK)


def _store_if_inside(copy: Op, target: Target) -> bool:
    """The engine faults on a negative index. So where one may occur, it gets the store under a test that none does."""
    window, integers = window_of(copy.destination), Integers()
    unsure = [dim for dim, start in enumerate(window.origin) if integers.bounds(start).low < 0]
    # Along an extent of 1, a negative start leaves nothing to store.
    may_overhang = any(window.shape[dim] > 1 for dim in unsure)
    # Nothing would order one trip's bulk store against the next trip's plain one. Sums need no order.
    needs_order = may_overhang and "combiner" not in copy.attributes and enclosing(copy, "scf.for", "scf.while")
    if not unsure or not target.has_bulk_copies or needs_order:
        return False
    with ir.InsertionPoint(copy), copy.location:
        branch = scf.IfOp(s.all_of(s.compare("sge", window.origin[dim], 0) for dim in unsure), has_else=may_overhang)
        ends = [scf.YieldOp([], ip=ir.InsertionPoint(block)) for block in blocks_of(branch)]
        with ir.InsertionPoint(ends[0]):
            origin = [s.maximum(start, 0) if dim in unsure else start for dim, start in enumerate(window.origin)]
            clamped = control.slice_of(window.buffer, origin, window.shape, window.limits)
            inside = clone(copy, {copy.destination: clamped})
    if _refusal(inside, target):
        branch.erase()
        return False
    set_attr(inside, "instruction", BULK)
    if may_overhang:
        set_attr(copy, "prefer_instruction", None)
        copy.move_before(ends[1])
    else:
        copy.erase()
    return True


def _select_loads(kernel: Op, target: Target) -> None:
    loads: dict[Op, list[Op]] = {}
    for op in walk(kernel, "tile.copy"):
        if (scope_of(op.source), scope_of(op.destination)) == ("global", "shared"):
            loads.setdefault(root_of(op.destination), []).append(op)
    if is_explicit(kernel):
        chosen = [op for copies in loads.values() for op in copies if not _refusal(op, target)]
    elif any(pipelined_loop_round(op) for copies in loads.values() for op in copies):
        chosen = _for_producer(kernel, loads, target)
    else:
        chosen = []
    for op in chosen:
        set_attr(op, "instruction", BULK)


def _for_producer(kernel: Op, loads: dict[Op, list[Op]], target: Target) -> list[Op]:
    ahead, refusal, chosen = RunAhead(Graph(kernel)), specialization_refusal(kernel, target), []
    for root, copies in loads.items():
        try:
            if refusal:
                raise Declined(refusal)
            ranges = ahead.ranges(root)
            for op in (op for live in ranges for op in live.writers):
                if reason := _refusal(op, target) if op in copies else "a loop fills the buffer too":
                    raise Declined(reason)
            ahead.in_producer(ranges)
            chosen.append(root)
        except Declined as reason:
            for op in (op for op in copies if pipelined_loop_round(op) and "instruction" not in op.attributes):
                remark(op, f"no producer loads '{root.label.value}' by TMA: {reason}")
    found = [op for root in chosen if root not in ahead.indexing for op in loads[root]]
    return found if any(map(pipelined_loop_round, found)) else []
