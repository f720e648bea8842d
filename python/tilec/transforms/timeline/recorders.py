"""Chooses the warps that record: the first of each group of threads in each role."""

from __future__ import annotations

from typing import NamedTuple

from tilec.analysis.effects import accesses_in
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, ancestors, current_threads, walk
from tilec.ir.windows import scope_of
from tilec.target import Target

_WORK = ("tile.gemm", "tile.bulk_copy", "tile.parallel")


class Recorder(NamedTuple):
    """It stands for `threads`, as the program numbers them, of the first or the second `team`."""

    role: str
    threads: range
    team: int


def _role_name(kernel: Op, first: int) -> str:
    work = [op for op in walk(kernel, *_WORK) if first in current_threads(op)]
    if gemms := [op for op in work if op.name == "tile.gemm"]:
        computes = any(accesses_in(op, "fragment") for op in work) or scope_of(gemms[0].c) != "tmem"
        return "consumers" if computes else "issuer"
    if any("asynchronous" in op.attributes or (op.name == "tile.bulk_copy" and op.barriers is not None) for op in work):
        return "producer"
    moves = [op for op in walk(kernel, "tile.tmem_copy") if first in current_threads(op)]
    if moves and current_threads(moves[0]).start and not any(accesses_in(op, "global") for op in work):
        return "correction"
    return "consumers" if work else "threads"


def recorders_of(kernel: Op, target: Target) -> list[Recorder]:
    """In the order of their tracks. A role is a range of whole warps that no loop or branch holds."""
    count = kernel.threads.value
    ranges = [
        range(op.first.value, op.end.value)
        for op in walk(kernel, "tile.threads")
        if op.first.value % target.warp_size == op.end.value % target.warp_size == 0
        if all(outer.name in ("tile.threads", "tile.kernel", "func.func", "builtin.module") for outer in ancestors(op))
    ]
    starts = sorted({*range(0, count, target.role_size), *(each.start for each in ranges)})
    found = []
    for first, following in zip(starts, (*starts[1:], count)):
        role = min((each for each in ranges if first in each), key=len, default=range(count))
        found.append((role, _role_name(kernel, first), range(first, min(following, role.stop))))
    roles = list(dict.fromkeys((role, name) for role, name, _ in found))

    def label(role: range, name: str) -> str:
        is_ambiguous = sum(other == name for _, other in roles) > 1
        return "threads" if len(roles) == 1 else f"{name} {role.start} to {role[-1]}" if is_ambiguous else name

    first_team = [Recorder(label(role, name), threads, 0) for role, name, threads in found]
    doubled = get_attr(kernel, "team_threads", 0)
    return first_team + [each._replace(team=1) for each in first_team if each.threads.start < doubled]
