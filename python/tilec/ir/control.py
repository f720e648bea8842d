"""Builds structured control flow and accesses to buffers at the insertion point."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilec._mlir import ir
from tilec._mlir.dialects import scf, tile

from .attributes import set_attr
from .scalars import Int, value_of
from .structure import Op, at_start, body_of
from .types import BufferType, buffer_type, parse_type, value_name

# Attributes of an `scf.for`. `UNROLL` is a unit attribute to unroll in full, or else a factor. `NUM_STAGES` is the
# depth of pipeline that the user asks for. `VECTORIZE` marks iterations as independent.
UNROLL = "tile.unroll"
NUM_STAGES = "tile.num_stages"
VECTORIZE = "tile.vectorize"

# Marks the loop over tiles. Its iterations were separate blocks, so nothing orders them in global memory.
PERSISTENT = "tile.persistent"

# On a kernel: the arguments through which its threads pass values to each other.
EXCHANGED = "tile.exchanged"
# The label of the counter of `T.sync_grid`.
GRID_BARRIER = "grid_barrier"

# Marks a shared buffer that the program does not know of, and so cannot synchronize.
SCRATCH = "tile.scratch"


@contextmanager
def when(condition: Int | None) -> Iterator[None]:
    """Code built inside runs only if `condition` holds. None stands for true."""
    if condition is None or (isinstance(condition, int) and condition):
        yield
        return
    with ir.InsertionPoint(scf.IfOp(value_of(condition, "i1")).then_block):
        yield
        scf.YieldOp([])


def if_else(
    condition: Int,
    then: Callable[[], Sequence[ir.Value]],
    otherwise: Callable[[], Sequence[ir.Value]],
    types: Sequence[ir.Type] = (),
) -> list[ir.Value]:
    """The values that `then` builds, evaluated only if `condition` holds, or else those that `otherwise` builds."""
    if isinstance(condition, int):
        return list(then() if condition else otherwise())
    branch = scf.IfOp(condition, list(types), has_else=True)
    for block, build in ((branch.then_block, then), (branch.else_block, otherwise)):
        with ir.InsertionPoint(block):
            scf.YieldOp(list(build()))
    return list(branch.results)


def either(
    condition: ir.Value | None, then: Callable[[], ir.Value], otherwise: Callable[[], ir.Value], type_: ir.Type
) -> ir.Value:
    """`if_else` for one value. None stands for true."""
    return if_else(1 if condition is None else condition, lambda: [then()], lambda: [otherwise()], [type_])[0]


@contextmanager
def loop(start: Int, stop: Int, step: Int = 1, unroll: bool | int | None = None) -> Iterator[ir.Value]:
    op = scf.ForOp(value_of(start), value_of(stop), value_of(step))
    set_attr(op, UNROLL, unroll)
    with ir.InsertionPoint(op.body):
        yield op.induction_variable
        scf.YieldOp([])


@contextmanager
def unrolled(count: int) -> Iterator[Int]:
    """Counts to `count` in a loop that LLVM unrolls, so that Python builds the body only once."""
    if count == 1:
        yield 0
    else:
        with loop(0, count, unroll=True) as index:
            yield index


def folded(
    count: int, values: list[ir.Value], step: Callable[[Int, list[ir.Value]], list[ir.Value]], unroll: bool = True
) -> list[ir.Value]:
    """Like `unrolled`, for a body that takes values from one trip and gives them to the next."""
    if count <= 1:
        return step(0, values) if count else values
    op = scf.ForOp(value_of(0), value_of(count), value_of(1), values)
    set_attr(op, UNROLL, unroll)
    with ir.InsertionPoint(op.body):
        scf.YieldOp(step(op.induction_variable, list(op.inner_iter_args)))
    return list(op.results)


def new_parallel(extents: Sequence[int], **attributes: Any) -> Op:
    op = tile.ParallelOp(ir.DenseI64ArrayAttr.get(list(extents)))
    op.regions[0].blocks.append(*[parse_type("i32")] * len(extents))
    for name, value in attributes.items():
        set_attr(op, name, value)
    return op


@contextmanager
def parallel(extents: Sequence[int], **attributes: Any) -> Iterator[list[ir.Value]]:
    body = body_of(new_parallel(extents, **attributes))
    with ir.InsertionPoint(body):
        yield list(body.arguments)


def new_region(op: Op) -> ir.Block:
    return op.regions[0].blocks.append()


def allocate(kernel: Op, label: str, type_: BufferType, **attributes: Any) -> ir.Value:
    """A new buffer, at the top of the kernel."""
    with at_start(body_of(kernel)):
        op = tile.AllocOp(type_.to_ir(), label)
    for name, value in {SCRATCH: type_.scope == "shared", **attributes}.items():
        set_attr(op, name, value)
    return op.result


def load(buffer: ir.Value, indices: Sequence[Int], lanes: int = 1, **options: Any) -> ir.Value:
    type_ = parse_type(value_name(buffer_type(buffer).element), lanes)
    return tile.load(type_, buffer, [value_of(index) for index in indices], **options)


def store(value: ir.Value, buffer: ir.Value, indices: Sequence[Int], **options: Any) -> Op:
    return tile.StoreOp(value, buffer, [value_of(index) for index in indices], **options)


def slice_of(buffer: ir.Value, origin: Sequence[Int], shape: Sequence[int], limits: Sequence[Int] = ()) -> ir.Value:
    type_ = buffer_type(buffer)._replace(shape=tuple(shape)).to_ir()
    return tile.SliceOp(type_, buffer, [value_of(i) for i in origin], [value_of(i) for i in limits]).result
