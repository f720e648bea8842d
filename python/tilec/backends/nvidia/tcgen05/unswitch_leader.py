"""Asks once, ahead of a loop that issues a pair's gemms, whether this block is the one that issues them.

    for { if leader { gemm } }  ->  if leader { for { if leader { gemm } } } else { the same }

LLVM then folds the inner tests. It would not copy the loop itself, since the instructions in it are convergent.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, clone, enclosing, walk
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

from .addresses import is_leader


@kernel_pass("tile-nvvm-unswitch-leader")
def unswitch_leader(kernel: Op, target: Target) -> None:
    """Gives each block of a pair its own copy of a loop in which one thread issues their gemms."""
    guarded = (op for op in walk(kernel, "tile.gemm") if get_attr(op, "pair") and op.operation.parent.name == "scf.if")
    loops = [loop for loop in dict.fromkeys(enclosing(op, "scf.for") for op in guarded) if loop is not None]
    innermost = [loop for loop in loops if set(walk(loop, "scf.for")).intersection(loops) <= {loop}]
    for loop in innermost:
        if enclosing(loop, "tile.elected") is None or len(loop.results):
            continue
        with ir.InsertionPoint(loop), loop.location:
            leads = is_leader()
            for side in (leads, s.xor(leads, 1)):
                with control.when(side):
                    clone(loop, {})
        loop.erase()
