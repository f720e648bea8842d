"""Finds the statements at which threads wait or multiply, and says in the program's terms what each one is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from tilec.analysis.effects import Access, accesses_in, waits_for_others
from tilec.analysis.gemms import Gemm, choose_implementation
from tilec.analysis.live_ranges import is_load
from tilec.errors import SourceLine
from tilec.ir.attributes import get_attr
from tilec.ir.control import SCRATCH
from tilec.ir.diagnostics import line_of, regions_of
from tilec.ir.effects import COLLECTIVE_OPS, is_pure
from tilec.ir.schedules import passes_a_turn
from tilec.ir.structure import Op, blocks_of, definer, enclosing, statements, walk
from tilec.ir.windows import root_of, scope_of
from tilec.target import Target

WORK, MULTIPLY, REGION = "work", "multiply", "region"
# What lies between whole-tile statements, and the trips of a loop that are left out of the sample.
UPKEEP, UNTIMED = "upkeep", "untimed"
# What a wait is for.
WAITS = LOAD, GEMM, TURN, SLOT, STORE, BARRIER, SIGNAL = "load", "gemm", "turn", "slot", "store", "barrier", "signal"

# These take a few cycles, so they neither part two timed statements nor count as work.
_TRIFLES = {"tile.alloc", "tile.retire", "tile.proxy_fence", "tile.assume", "tile.copy_commit", "tile.cluster_arrive"}
_TRIFLES |= {"tile.mbarrier_arrive", "tile.mbarrier_expect"}
_FEW_SLOTS = 4
_SIGNALS = ("tile.bulk_copy", "tile.mbarrier_arrive", "tile.gemm_commit")
_PLAIN = {
    "tile.barrier": (BARRIER, "the barrier"),
    "tile.block_count": (BARRIER, "the barrier"),
    "tile.cluster_wait": (BARRIER, "the cluster's barrier"),
    "tile.await_previous": (SIGNAL, "the previous launch"),
}


class Activity(NamedTuple):
    """`lines` are those of the work, or of what is waited for."""

    kind: str
    text: str
    lines: tuple[SourceLine, ...]


_TURN = Activity(TURN, "their turn at the matrix unit", ())


def lines_of(ops: Iterable[Op]) -> tuple[SourceLine, ...]:
    return tuple(sorted({line for line in map(line_of, ops) if line.line}))


def _within(op: Op) -> list[Op]:
    return [each for block in blocks_of(op) for each in statements(block) if not is_trifle(each)]


def is_trifle(op: Op) -> bool:
    if op.name in ("tile.load", "tile.store"):
        return scope_of(op.buffer) == "local" or SCRATCH in root_of(op.buffer).attributes
    if op.name == "tile.parallel":
        layout = get_attr(op, "layout")
        moves = all(each.name in ("tile.load", "tile.store") for each in statements(blocks_of(op)[0]))
        is_short = moves and layout is not None and layout.extent <= _FEW_SLOTS and not regions_of(op.location)
        return is_short and all(each.scope == "fragment" for each in accesses_in(op))
    if op.name in ("scf.if", "tile.elected"):
        return not _within(op)
    return is_pure(op) or op.name in _TRIFLES or (op.name == "tile.barrier" and "arrive_only" in op.attributes)


def own_loads(kernel: Op) -> dict[SourceLine, str]:
    """The lines at which threads do nothing but load a shared tile and wait for it, each with the tile's name."""
    loads = [op for op in walk(kernel, "tile.parallel") if is_load(op) and "asynchronous" not in op.attributes]
    writes = ((op, each) for op in loads for each in accesses_in(op, "shared") if each.writes)
    return {line_of(op): each.root.label.value for op, each in writes if not each.is_asynchronous_move}


def _names(roots: Iterable[Op]) -> str:
    return " and ".join(dict.fromkeys(root.label.value for root in roots))


def _load(writes: list[Access]) -> Activity:
    statements = [enclosing(each.op, "tile.parallel") or each.op for each in writes]
    return Activity(LOAD, f"the load of {_names(each.root for each in writes)}", lines_of(statements))


def _moves_before(arrival: Op) -> list[Access]:
    """Those since its threads last waited for a stage."""
    beside = list(arrival.operation.block.operations)
    since = itertools.takewhile(lambda op: op.name != "tile.mbarrier_wait", reversed(beside[: beside.index(arrival)]))
    return [each for op in [*since][::-1] for each in accesses_in(op, "shared") if each.is_asynchronous_move]


def _signalled(wait: Op, kernel: Op) -> Activity:
    """An mbarrier stands for whatever arrives on it."""
    barriers, index = root_of(wait.barriers), definer(wait.index)
    if index is not None and index.name == "tile.team_id":
        return _TURN
    signals = [op for op in walk(kernel, *_SIGNALS) if op.barriers is not None and root_of(op.barriers) == barriers]
    copies = [op for op in signals if op.name == "tile.bulk_copy"]
    moves = [each for op in signals if "after_moves" in op.attributes for each in _moves_before(op)]
    if writes := [*(each for op in copies for each in accesses_in(op, "shared") if each.writes), *moves]:
        return _load(writes)
    freed = [root_of(each) for op in signals if op.name == "tile.mbarrier_arrive" for each in op.releases]
    if names := _names(root for root in freed if SCRATCH not in root.attributes):
        return Activity(SLOT, f"a free stage of {names}, last used", lines_of(signals))
    if commits := [op for op in signals if op.name == "tile.gemm_commit"]:
        return Activity(GEMM, "the gemm", lines_of(commits))
    return Activity(SIGNAL, f"the signal on {barriers.label.value}", lines_of(signals or [wait]))


def _copied(wait: Op, kernel: Op) -> Activity:
    if "bulk" in wait.attributes:
        stores = [op for op in walk(kernel, "tile.bulk_copy") if op.barriers is None]
        return Activity(STORE, "the store", lines_of(stores or [wait]))
    roots = [root_of(each) for each in wait.buffers]
    moves = [each for each in accesses_in(kernel, "shared") if each.is_asynchronous_move]
    moves = [each for each in moves if each.root in roots or not roots]
    return _load(moves) if moves else Activity(LOAD, "the load", lines_of([wait]))


def activity_of(op: Op, kernel: Op) -> Activity | None:
    """None for a statement that neither waits nor multiplies."""
    # Each warpgroup waits for its turn under a branch of its own.
    if op.name == "scf.if" and (within := _within(op)) and all(map(passes_a_turn, within)):
        return _TURN
    if op.name in _PLAIN:
        return Activity(*_PLAIN[op.name], lines_of([op]))
    if op.name == "tile.gemm":
        is_issued = "asynchronous" in op.attributes or scope_of(op.c) == "tmem"
        return Activity(MULTIPLY, "issuing the gemm" if is_issued else "the gemm", lines_of([op]))
    if op.name == "tile.gemm_wait":
        gemms = [each for each in walk(kernel, "tile.gemm") if each.c in op.fragments]
        return Activity(GEMM, "the gemm", lines_of([op] if line_of(op) in lines_of(gemms) else gemms or [op]))
    if op.name == "tile.mbarrier_wait":
        return _signalled(op, kernel)
    if op.name == "tile.copy_wait":
        return _copied(op, kernel)
    if op.name == "scf.while" and not walk(op, *COLLECTIVE_OPS) and waits_for_others(op):
        return Activity(SIGNAL, "a flag in memory", lines_of([op]))
    return None


def multiplications_of(op: Op, target: Target) -> float:
    """What a gemm asks of the matrix units, as so many multiplications of 16-bit numbers as take as long."""
    gemm, implementation = Gemm.of(op), choose_implementation(op, target)
    shape = implementation.padded_shape(gemm) if implementation else (0,)
    return math.prod(shape) * gemm.a.bits / 16 / (1 + gemm.is_sparse) * (1 + ("pair" in op.attributes))
