"""Walks, inspects and clones the nesting of ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from tilec._mlir import ir
from tilec._mlir._mlir_libs import _tilec_ir

Op: TypeAlias = ir.OpView
_TERMINATORS = ("scf.yield", "scf.condition", "func.return", "tile.yield")


def blocks_of(op: Op) -> list[ir.Block]:
    return _tilec_ir.blocks_of(op)


def body_of(op: Op) -> ir.Block:
    return op.regions[0].blocks[0]


def ops_of(block: ir.Block) -> list[Op]:
    """Iterating over `block.operations` would end by a C++ exception, which takes longer than all its steps."""
    return _tilec_ir.ops_of(block, ())


def statements(block: ir.Block) -> list[Op]:
    """The ops of a block, less its terminator."""
    return _tilec_ir.ops_of(block, _TERMINATORS)


def walk(root: Op, *names: str) -> list[Op]:
    """`root` and all ops inside it, in program order, or just those with one of `names`. The list is a snapshot."""
    return _tilec_ir.walk(root, names)


def parent_of(op: Op) -> Op | None:
    return _tilec_ir.enclosing(op, ())


def holder_of(op: Op) -> Op:
    """`parent_of`, for an op that is known to lie in another."""
    return _tilec_ir.enclosing(op, ())


def ancestors(op: Op) -> Iterator[Op]:
    """The ops round `op`, innermost first."""
    while (op := parent_of(op)) is not None:
        yield op


def enclosing(op: Op, *names: str) -> Op | None:
    return _tilec_ir.enclosing(op, names)


def kernel_of(op: Op) -> Op:
    """The kernel that is or holds `op`."""
    kernel = op if op.name == "tile.kernel" else enclosing(op, "tile.kernel")
    assert kernel is not None
    return kernel


def is_inside(op: Op, outer: Op) -> bool:
    return op is not None and _tilec_ir.is_inside(op, outer)


def statement_in(block: ir.Block, op: Op) -> Op | None:
    """The op of `block` that is or holds `op`."""
    inner = op.operation
    while (parent := inner.parent) is not None:
        if inner.block == block:
            return inner.opview
        inner = parent
    return None


def definer(value: ir.Value) -> Op | None:
    """The op that gives `value`; None for the argument of a block."""
    return _tilec_ir.definer(value)


def home_of(value: ir.Value) -> Op:
    """The op that gives `value`, or whose region has it as an argument."""
    return _tilec_ir.home_of(value)


def users(value: ir.Value, *names: str) -> list[Op]:
    """The ops that take `value`, or just those with one of `names`."""
    return _tilec_ir.users(value, names)


def has_uses(value: ir.Value) -> bool:
    return _tilec_ir.has_uses(value)


def is_unused(op: Op) -> bool:
    """Whether none of its results has a use."""
    return _tilec_ir.is_unused(op)


def current_threads(op: Op) -> range:
    """The threads that reach `op`."""
    scope = enclosing(op, "tile.threads", "tile.kernel")
    assert scope is not None
    return range(scope.threads.value) if scope.name == "tile.kernel" else range(scope.first.value, scope.end.value)


def launched_threads(kernel: Op) -> int:
    """The size of a block, with any second team."""
    return int(kernel.threads.value + (kernel.team_threads.value if "team_threads" in kernel.attributes else 0))


def captured_by(op: Op) -> list[ir.Value]:
    """The values from outside that `op`, or an op inside it, uses."""
    return _tilec_ir.captured_by(op) if len(op.regions) else list(op.operands)


def substitute(root: Op, mapping: Mapping[ir.Value, ir.Value]) -> None:
    """Replaces values in the operands of `root` and of all ops inside it."""
    _tilec_ir.substitute(root, mapping.items())


def clone(op: Op, mapping: dict[ir.Value, ir.Value]) -> Op:
    """Clones `op` at the insertion point, reading values through `mapping` and adding its results to it."""
    copy = op.operation.clone().opview
    substitute(copy, {value: mapping[value] for value in captured_by(op) if value in mapping})
    mapping.update(zip(op.results, copy.results))
    return copy


def at_end(block: ir.Block) -> ir.InsertionPoint:
    """Ahead of the terminator, if there is one."""
    ops = block.operations
    has_terminator = len(ops) and ops[len(ops) - 1].name in ("scf.yield", "scf.condition")
    return ir.InsertionPoint(ops[len(ops) - 1] if has_terminator else block)


def move_into(block: ir.Block, ops: Iterable[Op]) -> None:
    """Moves ops to the end of `block`, ahead of its terminator."""
    ops = list(ops)
    last = block.operations[len(block.operations) - 1] if len(block.operations) else None
    for op in ops:
        if last is not None and last.name == "scf.yield":
            op.move_before(last)
        else:
            block.append(op)


def inline(guard: Op) -> None:
    """Replaces a branch by the statements of its first side."""
    for op in statements(body_of(guard)):
        op.move_before(guard)
    guard.erase()


def replace(op: Op, values: Iterable[ir.Value] = ()) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def after(op: Op) -> ir.InsertionPoint:
    return ir.InsertionPoint.after(op)


def at_start(block: ir.Block) -> ir.InsertionPoint:
    return ir.InsertionPoint.at_block_begin(block)
