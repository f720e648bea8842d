"""Gives each role its threads, and its own copy of the control flow and arithmetic that its statements need."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import accesses_in, by_root
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import set_attr
from tilec.ir.layouts import annotate_loop, layout_of
from tilec.ir.schedules import PLACE, PRODUCER, Role, place_of
from tilec.ir.structure import Op, after, at_end, body_of, enclosing, move_into, statements, users, walk
from tilec.target import Target
from tilec.transforms.schedule.occupancy import added_threads, thread_ranges
from tilec.transforms.schedule.slices import COMMON_OPS, Slices, clone_slice, stands_in


def _range(threads: range, registers: int | None) -> ir.Block:
    return control.new_region(tile.ThreadsOp(threads.start, threads.stop, registers=registers))


def _shift(block: ir.Block, first: int) -> None:
    """The layouts of a role's statements count its threads from 0."""
    owner = block.owner.opview
    for loop in walk(owner, "tile.parallel"):
        annotate_loop(loop, layout_of(loop).shifted(first))
    for root in by_root(accesses_in(owner, "fragment")):
        set_attr(root, "layout", layout_of(root).shifted(first))
    for op in walk(owner, "tile.thread_id"):
        with after(op):
            own = s.value_of(s.sub(op.result, first))
        op.result.replace_all_uses_except(own, own.owner.operation)


def _erase_with_users(op: Op) -> None:
    for result in op.results:
        while dependents := users(result):
            _erase_with_users(dependents[0])
    op.erase()


def _fill_role(block: ir.Block, role: Role, program: list[Op], own: set[Op], needed: set[Op]) -> None:
    with ir.InsertionPoint(block if role.threads > 1 else control.new_region(tile.ElectedOp(ip=at_end(block)))):
        clone_slice(program, needed, own, {})
    if role.threads > 1:
        owner = block.owner.opview
        _shift(block, owner.first.value)
        loops = [op for op in walk(owner, "tile.parallel") if "instruction" in op.attributes]
        writers = (enclosing(a.op, "tile.parallel") or a.op for a in accesses_in(owner, "shared", "global") if a.writes)
        only_loads = all(op in loops or (op.name == "tile.bulk_copy" and op.barriers) for op in writers)
        set_attr(owner, PRODUCER, only_loads and not walk(owner, "tile.tmem_copy"))
        if loops:
            # A thread must outlive its moves.
            with at_end(block):
                tile.CopyCommitOp()
                tile.CopyWaitOp(0, [])


def split_roles(kernel: Op, roles: list[Role], target: Target) -> None:
    top, slices, ranges = body_of(kernel), Slices(kernel), thread_ranges(roles, target)
    program = [op for op in statements(top) if op.name not in COMMON_OPS]
    placed = [(op, place_of(op).role) for op in walk(kernel) if PLACE in op.attributes]
    own = {role.name: {op for op, name in placed if name == role.name} for role in roles[1:]}
    needed = {role.name: slices.needed_by(own[role.name], stands_in(role, own[role.name], roles)) for role in roles[1:]}
    end = roles[0].threads + added_threads(roles, target)
    set_attr(kernel, "threads", end)
    with at_end(top):
        # Registers are budgeted for a whole group of warps, which the smaller roles share.
        if small := [role for role in roles[1:] if role.threads < target.role_size]:
            first = min(ranges[role.name].start for role in small)
            group = _range(range(first, end), max(each.registers or 0 for each in small) or None)
        for role in roles[1:]:
            with ir.InsertionPoint(group) if role in small else ir.InsertionPoint.current:
                if role in small:
                    block = group if small == [role] and role.threads == 1 else _range(ranges[role.name], None)
                else:
                    block = _range(ranges[role.name], role.registers)
            _fill_role(block, role, program, own[role.name], needed[role.name])
        move_into(_range(ranges[roles[0].name], roles[0].registers), program)
    for op, name in reversed(placed):
        if name in own:
            _erase_with_users(op)
