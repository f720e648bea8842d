"""Gives each shared tile that one parallel loop loads a loop of its own, since only such a load can run ahead.

parallel i { a[i] = A[k + i]; b[i] = B[k + i] }  ->  parallel i { a[i] = A[k + i] };  parallel i { b[i] = B[k + i] }
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.effects import accesses_in, is_pure
from tilec.analysis.live_ranges import pipelined_loop_round
from tilec.analysis.uniformity import terminator_of
from tilec.ir.attributes import get_attr
from tilec.ir.control import NUM_STAGES
from tilec.ir.structure import Op, blocks_of, home_of, is_unused, statements, walk
from tilec.ir.windows import root_of
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

_PLAIN_OPS = ("tile.load", "tile.store", "scf.if", "scf.yield")


def _is_moved(value: ir.Value) -> bool:
    """What is computed for several tiles would be computed again for each."""
    op = home_of(value)
    if op.name == "scf.if":
        return all(_is_moved(terminator_of(block).operands[value.result_number]) for block in blocks_of(op))
    return op.name in ("tile.load", "arith.constant")


def _loaded_tiles(loop: Op) -> list[Op]:
    """The shared buffers that `loop` writes, if it only moves elements to them from tensors."""
    stores = walk(loop, "tile.store")
    if len(stores) < 2 or "asynchronous" in loop.attributes:
        return []
    if not all(is_pure(op) or (op.name in _PLAIN_OPS and "order" not in op.attributes) for op in walk(loop)[1:]):
        return []
    accesses = accesses_in(loop)
    written = dict.fromkeys(each.root for each in accesses if each.writes)
    is_apart = all(each.scope == "shared" if each.writes else each.root not in written for each in accesses)
    return (
        list(written) if is_apart and all(_is_moved(op.value) for op in stores) and accesses_in(loop, "global") else []
    )


def _keep_only(loop: Op, root: Op) -> None:
    for op in reversed(walk(loop)[1:]):
        if op.name == "tile.store":
            is_dead = root_of(op.buffer) != root
        elif op.name == "scf.if" and not len(op.results):
            is_dead = not any(map(statements, blocks_of(op)))
        else:
            is_dead = bool(len(op.results)) and is_unused(op) and not walk(op, "tile.store")
        if is_dead:
            op.erase()


@kernel_pass("tile-split-fills")
def split_fills(kernel: Op, target: Target) -> None:
    """Splits a pipelined loop's parallel loops that load several shared tiles, into one for each."""
    for loop in walk(kernel, "tile.parallel"):
        outer = pipelined_loop_round(loop)
        if outer is None or get_attr(outer, NUM_STAGES) < 2 or len(roots := _loaded_tiles(loop)) < 2:
            continue
        if not walk(kernel, "tile.placed"):
            for root in roots:
                _keep_only(loop.operation.clone(ir.InsertionPoint(loop)).opview, root)
            loop.erase()
