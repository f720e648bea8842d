"""The copies that a program starts and waits for by hand: the copy engine's, and each thread's asynchronous moves."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir.control import new_region
from tilec.ir.structure import Op
from tilec.language.introspection.positions import error
from tilec.language.ops.control.clusters import block_rank_in_cluster, receivers_of
from tilec.language.ops.control.flow import when
from tilec.language.ops.options import Annotations, as_attributes, merged, one_of
from tilec.language.ops.threads.synchronization import mbarrier_operands
from tilec.language.values.arithmetic import as_constant, as_expr, as_integer, binary, conjunction, truth
from tilec.language.values.buffers import Buffer, Region, as_region, within
from tilec.language.values.emission import emit, evaluated
from tilec.language.values.expr import Call, Const, Expr, Index, Scalar, Value
from tilec.language.values.integers import at_most
from tilec.language.values.operations import operation
from tilec.language.values.trace import collective, in_kernel

from .copies import needs_loop
from .windows import Window, paired


def _multicast(read: Window, written: Window, barrier: Any, mask: int, attributes: dict[str, Any]) -> None:
    """The lowest block of `mask` loads for all of them, and any other block for itself."""
    trace, rank = collective("T.tma_copy"), block_rank_in_cluster()
    receives = (mask >> rank) & 1 == 1
    with when(receives), trace.building():
        operands = *mbarrier_operands(barrier), emit(math.prod(written.shape) * written.buffer.ir_type().bits // 8)
        with ir.InsertionPoint(new_region(tile.ElectedOp())):
            tile.MbarrierExpectOp(*operands)
    lowest, everyone = (mask & -mask).bit_length() - 1, (1 << math.prod(in_kernel("T.tma_copy")[1].cluster)) - 1
    for issues, receivers in [(rank == lowest, mask)] + [(~receives, None)] * (mask != everyone):
        with when(issues), trace.building():
            barriers, index = mbarrier_operands(barrier)
            tile.BulkCopyOp(
                read.handle(), written.handle(), barriers=barriers, index=index, multicast=receivers, **attributes
            )


def _as_tested(start: Index) -> Index:
    """`start`, with the constant that an `if i == 0` round it gives an index, which may show that it is aligned."""
    tests = [scope.condition for scope in in_kernel("T.tma_copy")[0].scope.outwards()]
    pairs = [test.operands for test in tests if isinstance(test, Call) and test.name == "eq"]
    known = {id(left): right for left, right in pairs if isinstance(left, Value) and isinstance(right, Const)}

    def rebuilt(node: Expr) -> Expr:
        if id(node) in known:
            return known[id(node)]
        call = node.definition if isinstance(node, Value) else node
        if isinstance(call, Call) and call.name in ("add", "sub", "mul") and not call.reads_memory:
            operands = [*map(rebuilt, call.operands)]
            return binary(call.name, *operands) if any(map(operator.is_not, operands, call.operands)) else node
        return node

    return as_integer(rebuilt(start), "a start") if known and isinstance(start, Expr) else start


def tma_copy(
    src: Any,
    dst: Any,
    *,
    barrier: Any = None,
    cluster_mask: int | None = None,
    leader_scope_threads: int | None = None,
    eviction_policy: str | None = None,
    annotations: Annotations = None,
) -> None:
    """Starts a copy by the copy engine. A load adds its bytes to `barrier`; a store is a group for `tma_store_wait`."""
    trace = collective("T.tma_copy")
    options = merged(
        "T.tma_copy",
        annotations,
        cluster_mask=cluster_mask,
        leader_scope_threads=leader_scope_threads,
        eviction_policy=eviction_policy,
    )
    attributes, mask = as_attributes(options), receivers_of(options["cluster_mask"])
    source, target = as_region(src, "the source of T.tma_copy"), as_region(dst, "the destination of T.tma_copy")
    spaces = {source.buffer.space, target.buffer.space}
    if spaces != {"global", "shared"} or source.dtype.element != target.dtype.element or needs_loop(source, target):
        raise error(f"T.tma_copy moves a tile of one dtype between global and shared memory, not {source} to {target}")
    is_load = source.buffer.space == "global"
    if is_load != (barrier is not None):
        raise error("a T.tma_copy into shared memory needs a `barrier`, and one out of it takes none")
    if options["leader_scope_threads"] is not None:
        attributes["group"] = as_constant(options["leader_scope_threads"], "`leader_scope_threads`", least=32)
        if attributes["group"] % 32:
            raise error(f"`leader_scope_threads` must be a multiple of 32, not {attributes['group']}")
    if mask and (not is_load or "group" in attributes):
        raise error("`cluster_mask` is for a load into shared memory, without `leader_scope_threads`")
    if is_load:
        source = replace(source, origin=(*source.origin[:-1], _as_tested(source.origin[-1])))
    with paired(source, target, "T.tma_copy") as (read, written):
        if mask:
            _multicast(read, written, barrier, mask, attributes)
        else:
            with trace.building():
                barriers, index = mbarrier_operands(barrier) if is_load else (None, None)
                tile.BulkCopyOp(read.handle(), written.handle(), barriers=barriers, index=index, **attributes)
    if not is_load:
        with trace.building():
            tile.CopyCommitOp(bulk=True)
    target.buffer.root.writes += 1


def tma_store_arrive() -> None:
    """Closes a group of the stores that this thread gave the copy engine by hand. `T.tma_copy` closes its own."""
    with in_kernel("T.tma_store_arrive")[0].building():
        tile.CopyCommitOp(bulk=True)


def tma_store_wait(count: int = 0, read: bool = True) -> None:
    """Waits until at most `count` stores of `T.tma_copy` are still reading or, without `read`, still writing."""
    with in_kernel("T.tma_store_wait")[0].building():
        tile.CopyWaitOp(as_constant(count, "`count`", least=0), [], bulk=True, source_only=bool(read))


@dataclass(frozen=True, eq=False)
class Address:
    """The place of an element, as `T.access_ptr` gives it."""

    buffer: Buffer
    indices: tuple[Any, ...]
    # What foreign code does through it: "r", "w" or "rw".
    access: str = "rw"

    def __repr__(self) -> str:
        return f"the address of {self.buffer.name}[{', '.join(map(str, self.indices))}]"

    def or_else(self, condition: Expr, other: Any) -> Address | EitherAddress:
        """What `T.if_then_else` makes of two addresses."""
        if not isinstance(other, Address):
            raise error(f"T.if_then_else cannot choose between {self} and `{other!r}`")
        return (
            (self if condition else other)
            if isinstance(condition, Const)
            else EitherAddress(evaluated(condition), self, other)
        )


class EitherAddress(NamedTuple):
    """One of two addresses. A call that takes it is made once for each, so that its effects stay known."""

    condition: Expr
    first: Address
    second: Address


@operation
def access_ptr(
    base: Any,
    access_type: str = "r",
    *extents: Index,
    offset: Index = 0,
    extent: Index | None = None,
    ignore_last_ndim: int = 0,
) -> Address:
    """The address of an element, or of the first of a buffer or slice. Its user says how much is touched."""
    one_of(access_type, ("r", "w", "rw"), "`access_type`")
    if isinstance(base, Region) and base.buffer.space == "mbarrier":
        return Address(base.buffer, (base.evaluated().origin[0] + offset,))
    region, step = as_region(base, "the operand of T.access_ptr").evaluated(), as_integer(offset, "`offset`")
    if len(region.origin) > 1 and not (isinstance(step, int) and step == 0):
        raise error(f"`offset` is for a buffer of rank 1; index {region.buffer} instead")
    kept = len(region.origin) - as_constant(ignore_last_ndim, "`ignore_last_ndim`", least=0)
    *leading, last = (start if axis < kept else 0 for axis, start in enumerate(region.origin))
    return Address(region.buffer, (*leading, last + step), access_type)


def address_of(base: Any) -> Address:
    """`access_ptr` with no options."""
    return access_ptr(base, "rw")


def ptx_cp_async(
    dst_access_ptr: Address, src_access_ptr: Address, num_elems: int, predicate: Scalar | None = None
) -> None:
    """Starts this thread's move of 4, 8 or 16 aligned bytes. Zeros arrive if `predicate` is false."""
    (trace, launch), target, source = in_kernel("T.ptx_cp_async"), dst_access_ptr, src_access_ptr
    spaces = [address.buffer.space if isinstance(address, Address) else None for address in (source, target)]
    if spaces != ["global", "shared"] or source.buffer.dtype.element != target.buffer.dtype.element:
        raise error(f"T.ptx_cp_async needs a shared and a global T.access_ptr of one dtype, not {target} and {source}")
    count, dtype = as_constant(num_elems, "`num_elems`"), source.buffer.dtype
    if count * dtype.bits * dtype.lanes not in (32, 64, 128):
        raise error(f"T.ptx_cp_async moves 4, 8 or 16 bytes, not {count} elements of {dtype}")
    checks = [within(index, size) for index, size in zip(source.indices, source.buffer.shape)]
    if not at_most(source.indices[-1] + count, source.buffer.shape[-1]):
        checks.append(as_expr(source.indices[-1] + count <= source.buffer.shape[-1]))
    wanted = conjunction([*checks, *([] if predicate is None else [truth(predicate)])])
    with trace.building():
        read, written = (
            [emit(index) for index in address.buffer.stored_indices([as_expr(i) for i in address.indices])]
            for address in (source, target)
        )
        mask = None if isinstance(wanted, Const) and wanted.value else emit(wanted)
        tile.AsyncMoveOp(source.buffer.handle(), read, target.buffer.handle(), written, count, mask=mask)
    target.buffer.root.writes += 1
    launch.in_flight.setdefault("tile.copy_wait", []).append(target.buffer.root)


def _wait(what: str, build: Callable[[int, list[ir.Value]], Op], pending: int) -> None:
    """A wait names what it covers. In a loop that may come later, so it is built again when the launch ends."""
    trace, launch = in_kernel(what)
    count = as_constant(pending, f"the count of {what}", least=0)
    with trace.building():
        draft = build(count, [])

    def name_buffers() -> None:
        with draft.location, ir.InsertionPoint(draft):
            build(count, [buffer.handle() for buffer in dict.fromkeys(launch.in_flight.get(draft.name, []))])
        draft.erase()

    launch.finishers.append(name_buffers)


def ptx_commit_group() -> None:
    """Closes a group of this thread's asynchronous copies."""
    with in_kernel("T.ptx_commit_group")[0].building():
        tile.CopyCommitOp()


def ptx_wait_group(num: int) -> None:
    """Waits until at most `num` groups of asynchronous copies are unfinished."""
    _wait("T.ptx_wait_group", tile.CopyWaitOp, num)


def wait_wgmma(id: int) -> None:
    """Waits until at most `id` calls of `T.wgmma_gemm` are unfinished."""
    _wait("T.wait_wgmma", tile.GemmWaitOp, id)
