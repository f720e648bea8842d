"""Which values are the same on all the threads that compute them."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from tilec._mlir import ir
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.structure import (
    Op,
    ancestors,
    blocks_of,
    current_threads,
    enclosing,
    holder_of,
    home_of,
    is_inside,
    users,
    walk,
)
from tilec.ir.types import is_buffer
from tilec.ir.windows import root_of, scope_of
from tilec.layout.digits import Table

from .effects import is_pure
from .evaluation import apply, can_apply, over_threads


def terminator_of(block: ir.Block) -> Op:
    return block.operations[-1]


def controls_of(op: Op) -> list[ir.Value]:
    """The values that decide whether, and how often, the regions of `op` run."""
    if op.name == "scf.while":
        return [terminator_of(blocks_of(op)[0]).operands[0]]
    return list(op.operands) if op.name in ("scf.if", "scf.for") else []


def _controls_round(op: Op) -> list[ir.Value] | None:
    """Those of `op` and of the ops round it. None within a parallel loop."""
    nest = [op, *ancestors(op)]
    return (
        None if any(each.name == "tile.parallel" for each in nest) else [v for each in nest for v in controls_of(each)]
    )


def _behind(values: Iterable[ir.Value], kernel: Op) -> list[Op]:
    """The ops of `kernel` that may make one of `values` vary, roughly in program order."""
    found: dict[Op, None] = {}
    waiting = list(map(home_of, values))
    while waiting:
        if (op := waiting.pop()) in found or op == kernel or not is_inside(op, kernel):
            continue
        found[op] = None
        needs = [*op.operands, *controls_of(op)]
        if len(op.regions) and len(op.results):
            needs += [value for block in blocks_of(op) for value in terminator_of(block).operands]
        if op.name == "tile.store":
            needs += [value for outer in ancestors(op) for value in controls_of(outer)]
        for buffer in (each for each in op.results if is_buffer(each) and scope_of(each) in ("local", "fragment")):
            waiting += [user for user in users(buffer) if user.name != "tile.load"]
        waiting += map(home_of, needs)
    return list(reversed(found))


class Divergence:
    """The values that may differ between threads, and so the branches that may part them.

    A subclass says where such values come from, which depends on how the machine runs a block's threads.
    """

    def __init__(self) -> None:
        self._varying: set[ir.Value] = set()

    def varies(self, value: ir.Value) -> bool:
        return value in self._varying

    def is_uniform(self, value: ir.Value) -> bool:
        return value not in self._varying

    def diverges(self, op: Op) -> bool:
        """Whether threads may take different paths through the regions of `op`."""
        return not self._varying.isdisjoint(controls_of(op))

    def _reads_varying(self, op: Op) -> bool:
        return not self._varying.isdisjoint(op.operands)

    def _mark_arguments(self, op: Op) -> None:
        self._varying.update(argument for block in blocks_of(op) for argument in block.arguments)


class Uniformity(Divergence):
    """For threads that run side by side. The allocation of a private buffer varies if what it holds may.

    With `about`, it answers for those values alone, and visits only the ops behind them.
    """

    def __init__(self, kernel: Op, about: Iterable[ir.Value] | None = None) -> None:
        super().__init__()
        self._sharing: dict[ir.Value, set[range]] = {}
        self._controls_round = functools.cache(_controls_round)
        self._tables: dict[tuple[ir.Value, range], Table | None] = {}
        ops = walk(kernel)[1:] if about is None else _behind(about, kernel)
        ops, count = [op for op in ops if op.name != "arith.constant"], -1
        while count != len(self._varying):
            count = len(self._varying)
            ops = [op for op in ops if not self._settle(op)]

    def _on_some_threads(self, store: Op) -> bool:
        """Whether some of the threads that use a private buffer may miss a store to it."""
        controls = self._controls_round(holder_of(store))
        if controls is None or not self._varying.isdisjoint(controls):
            return True
        storing = current_threads(store)
        if storing == current_threads(root_of(store.buffer)):
            return False
        if store.buffer not in self._sharing:
            self._sharing[store.buffer] = {current_threads(op) for op in users(store.buffer) if op.name != "tile.store"}
        sharing = self._sharing[store.buffer]
        return any(0 < min(r.stop, storing.stop) - max(r.start, storing.start) < len(r) for r in sharing)

    def _over_threads(self, op: Op) -> Table | None:
        """`over_threads`, from the tables of the operands, so that a chain is followed once."""
        threads, operands = current_threads(op), []
        for value in op.operands:
            if (value, threads) not in self._tables:
                self._tables[value, threads] = over_threads(value, threads)
            if (table := self._tables[value, threads]) is None:
                break
            operands.append(table)
        found = self._tables[op.result, threads] = None if table is None else apply(op, operands)
        return found

    def _settle(self, op: Op) -> bool:
        """Marks what `op` makes vary, and says whether that is final however many other values turn out to."""
        varying, name = self._varying, op.name
        differs = self._reads_varying(op)
        if name == "tile.store":
            scope = scope_of(op.buffer)
            private = scope == "local" or (scope == "fragment" and not enclosing(op, "tile.parallel"))
            if private and (differs or self._on_some_threads(op)):
                varying.add(root_of(op.buffer).result)
                return True
            return not private
        if name in FOREIGN_OPS:
            varying.update(root_of(each).result for each in op.writes if scope_of(each) in ("local", "fragment"))
        if name == "tile.parallel":
            self._mark_arguments(op)
        elif len(op.regions):
            differs = self.diverges(op)
            if len(op.results):
                carried = [value for block in blocks_of(op) for value in terminator_of(block).operands]
                differs |= not varying.isdisjoint([*op.operands, *carried])
            if differs:
                self._mark_arguments(op)
        elif name in ("tile.thread_id", "tile.block_count"):
            differs = name == "tile.thread_id"
        elif differs and can_apply(op):
            values = self._over_threads(op)
            if values is not None and (values == values[0]).all():
                return True
        elif not is_pure(op) and name != "tile.alloc":
            differs |= name not in ("tile.load", "tile.shuffle", "tile.uniform") or "order" in op.attributes
        if differs:
            varying.update(op.results)
        return differs
