"""Builds `setmaxnreg`, by which warps give up registers or take more."""

from __future__ import annotations

from tilec._mlir.dialects import nvvm
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.structure import Op, launched_threads, walk

from .target import registers_at_entry


def entry_registers(kernel: Op) -> int:
    return registers_at_entry(launched_threads(kernel), get_attr(kernel, "min_blocks_per_sm", 1))


def set_registers(kernel: Op, count: int) -> None:
    increases = count > entry_registers(kernel)
    nvvm.setmaxregister(count, nvvm.SetMaxRegisterAction["increase" if increases else "decrease"])


def drop_overdrawn_budgets(kernel: Op) -> None:
    """A role whose work was all dead code is gone. The others would wait for ever for the registers that it gave up."""
    roles = [op for op in walk(kernel, "tile.threads") if "registers" in op.attributes]
    if sum((op.registers.value - entry_registers(kernel)) * (op.end.value - op.first.value) for op in roles) > 0:
        for op in roles:
            set_attr(op, "registers", None)
