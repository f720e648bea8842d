"""Gives a narrow gemm, and the work on its result, to a warpgroup of its own, which leads the program's threads.

    for { gemm into %s;  %p, %r = f(%s);  %c *= %r;  gemm %p into %c }
    ->  for { lead: gemm into %s;  %p, %r = f(%s);  %r to shared };  for { %c *= shared;  gemm %p into %c }

A gemm of 64 rows leaves each of several warpgroups a few columns. Each reads all of A for those, which takes longer
than multiplying, and a reduction along the rows needs barriers. One warpgroup has neither cost, and runs a trip ahead.

The first pass picks the gemms, so that layouts follow. The second assigns what those layouts tie to them.
"""

from __future__ import annotations

from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import ELEMENT_OPS, accesses_in, by_root, is_pure
from tilec.analysis.footprint import bytes_as_asked, bytes_of, registers_needed
from tilec.analysis.gemms import Gemm, is_warpgroup_gemm
from tilec.analysis.live_ranges import is_load, pipelined_loop_round
from tilec.analysis.sequential import is_sequential
from tilec.ir import control
from tilec.ir.annotations import WARP_PRIVATE
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import PassError, remark
from tilec.ir.layouts import layout_of
from tilec.ir.schedules import Place, Role, roles_of, set_place, set_roles
from tilec.ir.structure import Op, after, enclosing, statements, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of
from tilec.layout import memory
from tilec.target import Target
from tilec.transforms.builders.copies import expand
from tilec.transforms.builders.redirect import redirect
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on
from tilec.transforms.schedule.graph import Declined, describe
from tilec.transforms.schedule.run_ahead import specialization_refusal

from ..ptx import WARPGROUP
from .wgmma import LeadWgmma

_LEAD = "lead"
_ROWS = 64
# A warpgroup multiplies this many columns in the time that it takes to read A.
_FEWEST_COLUMNS = 64
# What the lead and the producer each get. The program's two warpgroups keep 176.
_REGISTERS = 80
# For the vectors that are passed on, and the mbarriers.
_SLACK_BYTES = 2048


def _fragments_by_statement(kernel: Op) -> dict[Op, set[Op]]:
    found: dict[Op, set[Op]] = {}
    for access in accesses_in(kernel, "fragment"):
        found.setdefault(enclosing(access.op, "tile.parallel") or access.op, set()).add(access.root)
    return found


def _tied(gemms: list[Op], touched: dict[Op, set[Op]], may_join: Callable[[Op], bool]) -> tuple[list[Op], set[Op]]:
    """The statements that fragments tie to `gemms`, and those fragments."""
    roots, count = {root_of(gemm.c) for gemm in gemms}, 0
    while count < (count := len(roots)):
        ops = [op for op, own in touched.items() if own & roots and may_join(op)]
        roots = roots.union(*(touched[op] for op in ops))
    return ops, roots


def _is_narrow(op: Op) -> bool:
    gemm = Gemm.of(op)
    is_shared = not gemm.a.in_registers and not gemm.b.in_registers and not gemm.is_sparse
    is_free = not any(name in op.attributes for name in ("instruction", "asynchronous")) and gemm.c.layout is None
    return is_shared and is_free and gemm.m == _ROWS and gemm.n * WARPGROUP < _FEWEST_COLUMNS * len(gemm.threads)


def _relays(kernel: Op) -> dict[Op, tuple[Op, Op]]:
    """The shared buffers through which a fragment only passes on its way to a tensor, each with those two copies."""
    found = {}
    for root, accesses in by_root(accesses_in(kernel, "shared")).items():
        if [(a.op.name, a.writes, a.buffer) for a in accesses] != [
            ("tile.copy", w, root.result) for w in (True, False)
        ]:
            continue
        first, second = (access.op for access in accesses)
        beside, type_ = [op for op in statements(first.operation.block) if not is_pure(op)], buffer_type(root.result)
        is_direct = second in beside[beside.index(first) + 1 :][:1] and not len(second.attributes)
        is_whole = buffer_type(first.source)._replace(element=type_.element) == type_._replace(scope="fragment")
        if is_direct and is_whole and buffer_type(second.destination).element == type_.element:
            found[root] = first, second
    return found


def _shared_bytes(kernel: Op) -> int:
    """Beside a lead no buffer reuses another's bytes. Only those that are loaded get the stages that are asked for."""
    writers = ((a.root, enclosing(a.op, "tile.parallel") or a.op) for a in accesses_in(kernel, "shared") if a.writes)
    loaded = {root for root, op in writers if is_load(op)}
    sizes = {root: size if root in loaded else bytes_of(root) for root, size in bytes_as_asked(kernel).items()}
    return sum(sizes[root] for root in sizes.keys() - _relays(kernel).keys())


def _crossings(narrow: list[Op], kernel: Op, target: Target) -> list[tuple[Op, Op]]:
    """Each of the lead's fragments that a statement of the program's threads reads, with that statement."""
    touched, most = _fragments_by_statement(kernel), max(Gemm.of(op).c.type.size for op in narrow)
    wide = {root for op in walk(kernel, "tile.gemm") if op not in narrow for root in touched[op]}
    wide |= {root for own in touched.values() for root in own if buffer_type(root.result).size > most}
    ops, roots = _tied(narrow, touched, lambda op: touched[op].isdisjoint(wide))
    if any(op.name in ELEMENT_OPS for op in ops) or any(get_attr(root, "layout") for root in roots):
        raise Declined("the program says which threads hold its result")
    crossing = [(root, op) for op, own in touched.items() if op not in ops for root in own & roots]
    for root, op in crossing:
        if any(access.writes for access in by_root(accesses_in(op))[root]) or op.name != "tile.parallel":
            raise Declined(f"{describe(op)} needs '{root.label.value}' on all threads")
        if buffer_type(root.result).size > _ROWS:
            raise Declined(f"all of '{root.label.value}' would pass to {describe(op)}")
    if _shared_bytes(kernel) + _SLACK_BYTES > target.shared_capacity:
        raise Declined("shared memory is full")
    return sorted(crossing, key=lambda each: each[0].label.value)


def _pass_on(vector: Op, reader: Op, kernel: Op) -> None:
    """Copies a vector to shared memory, as soon as it has the value that `reader` needs."""
    type_ = buffer_type(vector.result)._replace(scope="shared")
    # The same warp writes an element in every trip, and a ring orders the reads.
    options = {"layout": memory.linear(type_.shape), WARP_PRIVATE: True}
    passed = control.allocate(kernel, f"{vector.label.value}.handed", type_, **options)
    beside = statements(reader.operation.block)
    earlier = reversed(beside[: beside.index(reader)])
    writer = next((op for op in earlier if any(a.root == vector and a.writes for a in accesses_in(op))), None)
    with ir.InsertionPoint(reader) if writer is None else after(writer), reader.location:
        expand(tile.CopyOp(vector.result, passed))
    taken = control.allocate(kernel, f"{vector.label.value}.taken", buffer_type(vector.result))
    with ir.InsertionPoint(reader), reader.location:
        expand(tile.CopyOp(passed, taken))
    redirect(reader, vector, taken)


@kernel_pass("tile-nvvm-pick-lead-gemms")
def pick_lead_gemms(kernel: Op, target: Target) -> None:
    """Picks the narrow gemms that one warpgroup will do alone, and passes its vectors through shared memory."""
    gemms = walk(kernel, "tile.gemm")
    if kernel.threads.value != 2 * WARPGROUP or not is_enabled(kernel, "lead_role") or len(gemms) < 2:
        return
    loops, narrow = {pipelined_loop_round(op) for op in gemms}, [op for op in gemms if _is_narrow(op)]
    if len(loops) > 1 or None in loops or not 0 < len(narrow) < len(gemms):
        return
    if not all(is_warpgroup_gemm(op, target) for op in gemms) or specialization_refusal(kernel, target):
        return
    if not is_sequential(kernel) or walk(kernel, "tile.placed") or not is_enabled(kernel, "register_budgets"):
        return
    try:
        crossings = _crossings(narrow, kernel, target)
    except Declined as reason:
        remark(narrow[0], f"this narrow gemm gets no warpgroup of its own: {reason}")
        return
    rely_on("lead_role")
    for op in narrow:
        set_attr(op, "instruction", LeadWgmma.name)
    for vector, reader in crossings:
        _pass_on(vector, reader, kernel)
    for first, second in _relays(kernel).values():
        second.operands[0] = first.source
        first.erase()


@kernel_pass("tile-nvvm-assign-lead")
def assign_lead(kernel: Op, target: Target) -> None:
    """Gives a role of its own the gemms that were picked for one warpgroup, and the work on their results."""
    gemms = [op for op in walk(kernel, "tile.gemm") if get_attr(op, "instruction") == LeadWgmma.name]
    if not gemms:
        return
    ops, roots = _tied(gemms, _fragments_by_statement(kernel), lambda _: True)
    placed = [*roots, *(op for op in ops if op.name == "tile.parallel")]
    fits = max(map(registers_needed, ops)) <= _REGISTERS
    if len(roles_of(kernel)) == 1 or not fits or any(layout_of(op).threads[-1] >= WARPGROUP for op in placed):
        # The kernel is then compiled again without the role.
        raise PassError(gemms[0], "one warpgroup cannot do this gemm and the work on its result")
    for op in ops:
        set_place(op, Place(_LEAD))
    set_roles(kernel, [*roles_of(kernel), Role(_LEAD, WARPGROUP)])
    set_attr(kernel, "producer_registers", _REGISTERS)
