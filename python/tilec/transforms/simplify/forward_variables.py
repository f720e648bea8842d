"""Replaces the load of an integer variable by the one value that it can hold there.

LLVM does so too, but the passes before it would see an index that they know nothing about.
"""

from __future__ import annotations

from tilec.analysis.threads.variables import is_variable, reaching_stores
from tilec.ir.structure import Op, replace, statement_in, users, walk
from tilec.ir.types import buffer_type, is_float
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass

# Each load is compared with every store.
_MOST_STORES = 32


def _only_store(load: Op) -> Op | None:
    """The store that runs last before `load`, on every way to it."""
    stores, may_be_unwritten = reaching_stores(load) or ([], True)
    if may_be_unwritten or len(stores) != 1 or stores[0].mask is not None:
        return None
    holder = statement_in(stores[0].operation.block, load)
    return stores[0] if holder is not None and stores[0].is_before_in_block(holder) else None


@kernel_pass("tile-forward-variables")
def forward_variables(kernel: Op, target: Target) -> None:
    """Replaces loads of integer variables by the values that were stored."""
    for alloc in walk(kernel, "tile.alloc") if is_enabled(kernel, "variable_forwarding") else ():
        variable = alloc.result
        if not is_variable(variable) or is_float(buffer_type(variable).element):
            continue
        for load in users(variable, "tile.load") if len(users(variable, "tile.store")) <= _MOST_STORES else ():
            if (store := _only_store(load)) is not None:
                replace(load, [store.value])
