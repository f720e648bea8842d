"""Gives the trips that need no mask a loop of their own, where the branch round the mask would run under a gemm.

    for { gemm; if c { a } else { b }; wait }  ->  while { while c { gemm; a; wait }; gemm; b; wait }

ptxas orders only within a stretch of code that has no branch, and every branch here delays the next gemm.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.uniformity import Uniformity, terminator_of
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.structure import Op, clone, holder_of, replace, statements, walk
from tilec.target import Target
from tilec.transforms.builders.hoisting import hoisted, sources_in
from tilec.transforms.passes import is_enabled, kernel_pass

from .overlap import SPECIAL_FUNCTIONS
from .wgmma import WAIT_GROUP

# A loop's index, and then what it carries.
State = Sequence[ir.Value]


def _branch_under_gemm(loop: Op) -> Op | None:
    """The one branch round loops while a gemm is in flight, in a trip whose special functions set the pace."""
    body = statements(loop.body)
    waits = [op for op in body if op.name == WAIT_GROUP]
    if len(waits) != 2 or not waits[0].group.value or waits[1].group.value:
        return None
    first, last = map(body.index, waits)
    branches = [op for op in body[first:last] if op.name == "scf.if" and walk(op, "scf.for")]
    if len(branches) != 1 or not any(walk(op, *SPECIAL_FUNCTIONS) for op in body[last:]):
        return None
    return None if sources_in([branches[0].condition], loop) is None else branches[0]


def _while(state: State, test: Callable[[State], ir.Value], step: Callable[[State], State]) -> State:
    types = [each.type for each in state]
    loop = scf.WhileOp(types, list(state))
    with ir.InsertionPoint(before := loop.before.blocks.append(*types)):
        scf.ConditionOp(test(list(before.arguments)), list(before.arguments))
    with ir.InsertionPoint(body := loop.after.blocks.append(*types)):
        scf.YieldOp(list(step(list(body.arguments))))
    return list(loop.results)


def _version(loop: Op, branch: Op) -> None:
    body, end, condition = statements(loop.body), terminator_of(loop.body), branch.condition
    truths = {truth: s.constant(truth, "i1") for truth in (False, True)}

    def goes_on(state: State) -> ir.Value:
        return s.compare("slt", state[0], loop.upperBound)

    def needs_no_mask(state: State) -> ir.Value:
        return s.bit_and(goes_on(state), hoisted(condition, loop, dict(zip(loop.body.arguments, state))))

    def trip(state: State, truth: bool) -> State:
        branch.operands[0], mapping = truths[truth], dict(zip(loop.body.arguments, state))
        for op in body:
            clone(op, mapping)
        return [s.add(state[0], loop.step), *(mapping.get(each, each) for each in end.operands)]

    def run(state: State) -> State:
        after = _while(state, needs_no_mask, lambda each: trip(each, True))
        return control.if_else(goes_on(after), lambda: trip(after, False), lambda: after, [v.type for v in after])

    replace(loop, list(_while([loop.lowerBound, *loop.initArgs], goes_on, run))[1:])


@kernel_pass("tile-nvvm-version-trips")
def version_trips(kernel: Op, target: Target) -> None:
    """Gives the trips that need no mask a loop of their own, with no branch under its gemms."""
    loops = dict.fromkeys(map(holder_of, walk(kernel, WAIT_GROUP))) if is_enabled(kernel, "trip_versions") else ()
    found = {loop: branch for loop in loops if loop.name == "scf.for" and (branch := _branch_under_gemm(loop))}
    for loop, branch in found.items():
        # The warps of a warpgroup must run the very same instruction.
        if not Uniformity(kernel, [branch.condition]).diverges(branch):
            with ir.InsertionPoint(loop), loop.location:
                _version(loop, branch)
