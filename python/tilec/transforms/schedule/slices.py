"""What a role must compute again, besides its own statements, for those to do what they do in the whole kernel."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from tilec._mlir import ir
from tilec.analysis.effects import Access, accesses_in, by_root, repeatable_waits
from tilec.analysis.regions import may_come_before
from tilec.analysis.uniformity import terminator_of
from tilec.ir.effects import is_pure
from tilec.ir.schedules import Role
from tilec.ir.structure import Op, ancestors, blocks_of, captured_by, clone, home_of, is_inside, ops_of, walk
from tilec.ir.windows import root_of, scope_of

from .graph import Declined, Graph, describe

# These stay at the top of the kernel, where all roles see them.
COMMON_OPS = ("tile.alloc", "tile.pipeline")
_ACROSS_LANES = ("tile.thread_id", "tile.shuffle")
_WITHOUT_DATA = ("tile.work_loop", "tile.wait")


class Slices:
    def __init__(self, kernel: Op) -> None:
        self.kernel = kernel
        self._stores = by_root([access for access in accesses_in(kernel, "local") if access.writes])
        self._awaits = walk(kernel, "tile.await_previous")
        self._waits = repeatable_waits(kernel)

    def needed_by(self, ops: Iterable[Op], all_threads: bool = False) -> set[Op]:
        """`ops`, and the ops on which they depend. A branch or loop round one of them comes without its body.

        Only with `all_threads`, as for a role that `stands_in`, may they depend on what differs between threads.
        """
        given = set(ops)
        awaits = [wait for wait in self._awaits if any(may_come_before(wait, op) for op in given)]
        needed = self._closure([*given, *awaits], given, all_threads)
        while waits := [wait for wait in self._waits if wait not in needed and _guards(wait, needed, given)]:
            needed |= self._closure(list(waits), given, all_threads)
        return needed

    def needed_for(self, values: Iterable[ir.Value]) -> set[Op]:
        """The ops that settle `values` wherever those are computed at all."""
        return self._closure(list(map(home_of, values)), set(), False, with_parents=False)

    def _closure(self, waiting: list[Op], given: set[Op], all_threads: bool, with_parents: bool = True) -> set[Op]:
        needed: set[Op] = set()
        while waiting:
            op = waiting.pop()
            if op in needed or op.name in COMMON_OPS or op == self.kernel or not is_inside(op, self.kernel):
                continue
            needed.add(op)
            if with_parents or op.name == "tile.store":
                waiting += itertools.takewhile(lambda outer: outer not in needed, ancestors(op))
            if op in given:
                waiting += map(home_of, captured_by(op))
                for access in accesses_in(op, "local"):
                    stores = (store.op for store in self._stores.get(access.root, ()) if access.reads)
                    waiting += [store for store in stores if not any(is_inside(store, own) for own in given)]
                if not all_threads and walk(op, *_ACROSS_LANES):
                    raise Declined("it depends on the thread's index")
            else:
                waiting += [*map(home_of, op.operands), *self._also_needed(op, all_threads)]
        return needed

    def _also_needed(self, op: Op, all_threads: bool) -> list[Op]:
        if op.name in _ACROSS_LANES:
            if not all_threads:
                raise Declined("it depends on the thread's index")
            return []
        if op.name.startswith("scf."):
            return list(map(terminator_of, blocks_of(op)))
        if is_pure(op) or op.name in ("tile.await_previous", "tile.work_loop") or op in self._waits:
            return []
        if op.name not in ("tile.load", "tile.store") or "order" in op.attributes:
            raise Declined(f"it depends on {describe(op)}")
        root, scope = root_of(op.buffer), scope_of(op.buffer)
        if scope == "fragment":
            raise Declined(f"it depends on '{root.label.value}', which the program's threads hold")
        return [store.op for store in self._stores.get(root, ())] if op.name == "tile.load" else []

    @staticmethod
    def reads_in(needed: set[Op]) -> list[Access]:
        """The reads of shared and global memory among what `needed_by` found."""
        leaves = (op for op in needed if not op.name.startswith("scf.") and op.name not in _WITHOUT_DATA)
        return [a for op in leaves if not is_pure(op) for a in accesses_in(op, "shared", "global") if a.reads]


def stands_in(role: Role, own: Iterable[Op], roles: list[Role]) -> bool:
    """Whether each of a role's threads does what the program's thread of its number would, as those of a gemm do."""
    return role.threads == roles[0].threads or (role.threads > 1 and any(op.name == "tile.gemm" for op in own))


def check_independent(ops: list[Op], graph: Graph) -> None:
    """Raises `Declined` unless another role can work out all that these statements need."""
    slices = Slices(graph.kernel)
    for read in slices.reads_in(slices.needed_by(ops).difference(ops)):
        if read.storage in graph.written or graph.acquires:
            raise Declined(f"it depends on '{read.root.label.value}', which may change while the kernel runs")


def _guards(wait: Op, needed: set[Op], given: set[Op]) -> bool:
    """Whether a role touches global memory after a wait."""
    ops = (op for op in needed if op in given or op.name == "tile.load")
    return any(accesses_in(op, "global") and may_come_before(wait, op) for op in ops)


def clone_slice(ops: Iterable[Op], needed: set[Op], whole: set[Op], mapping: dict[ir.Value, ir.Value]) -> None:
    """Clones those of `ops` that are `needed`, with only the needed parts of their bodies unless they are `whole`."""
    for op in ops:
        if op not in needed:
            continue
        if op in whole or not len(op.regions):
            clone(op, mapping)
            continue
        operands = [mapping.get(value, value) for value in op.operands]
        attributes = {name: op.attributes[name] for name in op.attributes}
        types = [result.type for result in op.results]
        shell = ir.Operation.create(op.name, types, operands, attributes, regions=len(op.regions), loc=op.location)
        mapping.update(zip(op.results, shell.results))
        for region, twin in zip(op.regions, shell.regions):
            for block in region.blocks:
                emptied = twin.blocks.append(*(argument.type for argument in block.arguments))
                mapping.update(zip(block.arguments, emptied.arguments))
                with ir.InsertionPoint(emptied):
                    clone_slice(ops_of(block), needed, whole, mapping)
