"""Which stores a load of a thread's own variable may see."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir.scalars import Int, known
from tilec.ir.structure import Op, blocks_of, holder_of, home_of, statement_in, users
from tilec.ir.types import buffer_type, lanes_of


def is_variable(buffer: ir.Value) -> bool:
    """Whether only plain loads and stores reach a thread's own buffer."""
    is_own = home_of(buffer).name == "tile.alloc" and buffer_type(buffer).scope == "local"
    return is_own and all(op.name in ("tile.load", "tile.store") for op in users(buffer))


def _element(op: Op) -> list[Int] | None:
    indices = list(map(known, op.indices))
    is_scalar = lanes_of(op.result if op.name == "tile.load" else op.value) == 1
    return indices if is_scalar and all(isinstance(index, int) for index in indices) else None


def reaching_stores(load: Op) -> tuple[list[Op], bool] | None:
    """The stores whose value a load of a variable may give, and whether it may also find its element unwritten.

    None if the index of an access is not a constant.
    """
    elements = {op: _element(op) for op in (load, *users(load.buffer, "tile.store"))}
    if None in elements.values() or load.mask is not None:
        return None
    stores = [op for op, element in elements.items() if op != load and element == elements[load]]
    found: dict[Op, None] = {}

    def is_written(block: ir.Block, before: Op | None = None) -> bool:
        """Goes back through a block until a statement is sure to write, and collects the stores on the way."""
        holders = {store: op for store in stores if (op := statement_in(block, store)) is not None}
        left = [op for op in dict.fromkeys(holders.values()) if before is None or op.is_before_in_block(before)]
        while left:
            last = left[0]
            for op in left[1:]:
                last = op if last.is_before_in_block(op) else last
            left.remove(last)
            if last.name == "scf.if":
                if [is_written(side) for side in blocks_of(last)] == [True, True]:
                    return True
                continue
            found.update({store: None for store, holder in holders.items() if holder == last})
            if last.name == "tile.store" and last.mask is None:
                return True
        return False

    op = load
    while not is_written(op.operation.block, op):
        op = holder_of(op)
        if op.name == "tile.kernel":
            return list(found), True
        if op.name not in ("scf.if", "tile.threads"):
            # An earlier trip may have left it.
            found.update({s: None for s in stores if any(statement_in(block, s) for block in blocks_of(op))})
    return list(found), False
