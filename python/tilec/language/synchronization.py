"""Explicit barriers, and the transfers and waits of programs that manage their own asynchrony."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir.structure import Op

from .allocation import allocate
from .arithmetic import as_constant, as_integer, coerce
from .buffers import Buffer, Region, as_region
from .copies import needs_loop
from .emission import emit
from .expr import INT32, Index
from .launches import register_count
from .options import Annotations, as_attributes, merged
from .positions import error
from .trace import collective, in_kernel
from .windows import paired


def _named_barrier(barrier_id: int, count: int | None, arrive_only: bool) -> None:
    trace, launch = in_kernel("a barrier")
    threads = launch.op.threads.value
    count = threads if count is None else as_constant(count, "the count of a barrier's threads", least=1)
    if count > threads:
        raise error(f"the barrier waits for {count} threads, but the block has {threads}")
    with trace.building():
        tile.BarrierOp(key=as_constant(barrier_id, "`barrier_id`", least=0), count=count, arrive_only=arrive_only)


def sync_threads(barrier_id: int | None = None, arrive_count: int | None = None) -> None:
    """Waits for the current threads or, given an id, for `arrive_count` threads that use the same id."""
    trace = collective("T.sync_threads")
    if barrier_id is not None:
        _named_barrier(barrier_id, arrive_count, False)
    elif arrive_count is not None:
        raise error("`arrive_count` needs a `barrier_id`")
    else:
        with trace.building():
            tile.BarrierOp()


def named_barrier_arrive(barrier_id: int, thread_count: int) -> None:
    """Counts towards a named barrier without waiting."""
    collective("T.named_barrier_arrive")
    _named_barrier(barrier_id, thread_count, True)


def fence_proxy_async() -> None:
    """Orders this thread's accesses to shared memory before those of the copy and matrix engines."""
    with in_kernel("T.fence_proxy_async")[0].building():
        tile.ProxyFenceOp()


def alloc_barrier(arrive_count: int | Sequence[int]) -> Buffer:
    """An array of mbarriers, one for each count of arrivals."""
    given = arrive_count if isinstance(arrive_count, Sequence) else [arrive_count]
    counts = [as_constant(count, "a count of arrivals", least=1) for count in given]
    in_kernel("T.alloc_barrier")
    if not counts:
        raise error("T.alloc_barrier needs at least one count")
    return allocate((len(counts),), "int64", "mbarrier", arrivals=ir.DenseI64ArrayAttr.get(counts))


def _mbarrier(operand: Any) -> tuple[ir.Value, ir.Value]:
    region = operand.whole() if isinstance(operand, Buffer) else operand
    if not isinstance(region, Region) or region.buffer.space != "mbarrier":
        raise error(f"expected a barrier from T.alloc_barrier, not {operand!r}")
    (index,) = region.buffer.stored_indices([coerce(region.origin[0], INT32)])
    return region.buffer.handle(), emit(index)


def mbarrier_arrive(mbarrier: Any, cta_id: None = None) -> None:
    """Arrives on an mbarrier, once for each thread."""
    if cta_id is not None:
        raise error("`cta_id` needs clusters, which are not supported")
    with in_kernel("T.mbarrier_arrive")[0].building():
        tile.MbarrierArriveOp(*_mbarrier(mbarrier), [])


def mbarrier_wait_parity(mbarrier: Any, parity: Index) -> None:
    """Waits for the phase of that parity. On a fresh barrier, parity 1 passes at once."""
    with in_kernel("T.mbarrier_wait_parity")[0].building():
        tile.MbarrierWaitOp(*_mbarrier(mbarrier), emit(coerce(as_integer(parity, "`parity`"), INT32)))


def tma_copy(
    src: Any,
    dst: Any,
    *,
    barrier: Any = None,
    cluster_mask: None = None,
    leader_scope_threads: None = None,
    eviction_policy: str | None = None,
    annotations: Annotations = None,
) -> None:
    """Starts a copy by the copy engine. A load adds its bytes to `barrier`; a store is a group for `tma_store_wait`."""
    trace = collective("T.tma_copy")
    attributes = as_attributes(merged("T.tma_copy", annotations, eviction_policy=eviction_policy))
    if cluster_mask is not None or leader_scope_threads is not None:
        raise error("`cluster_mask` and `leader_scope_threads` are not supported")
    source, target = as_region(src, "the source of T.tma_copy"), as_region(dst, "the destination of T.tma_copy")
    spaces = {source.buffer.space, target.buffer.space}
    if spaces != {"global", "shared"} or source.dtype.element != target.dtype.element or needs_loop(source, target):
        raise error(f"T.tma_copy moves a tile of one dtype between global and shared memory, not {source} to {target}")
    is_load = source.buffer.space == "global"
    if is_load != (barrier is not None):
        raise error("a T.tma_copy into shared memory needs a `barrier`, and one out of it takes none")
    with paired(source, target, "T.tma_copy") as (read, written), trace.building():
        barriers, index = _mbarrier(barrier) if is_load else (None, None)
        tile.BulkCopyOp(read.handle(), written.handle(), barriers=barriers, index=index, **attributes)
    if not is_load:
        with trace.building():
            tile.CopyCommitOp(bulk=True)
    target.buffer.root.writes += 1


def tma_store_wait(count: int = 0, read: bool = True) -> None:
    """Waits until at most `count` stores of `T.tma_copy` are still reading or, without `read`, still writing."""
    with in_kernel("T.tma_store_wait")[0].building():
        tile.CopyWaitOp(as_constant(count, "`count`", least=0), [], bulk=True, source_only=bool(read))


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


def set_max_nreg(reg_count: int, is_inc: int) -> None:
    """A hint at the registers that each thread of a warp group needs. It has no effect."""
    in_kernel("T.set_max_nreg")
    register_count(reg_count)


def inc_max_nreg(reg_count: int) -> None:
    """`set_max_nreg(reg_count, 1)`."""
    set_max_nreg(reg_count, 1)


def dec_max_nreg(reg_count: int) -> None:
    """`set_max_nreg(reg_count, 0)`."""
    set_max_nreg(reg_count, 0)


def pdl_trigger() -> None:
    """A hint that the next launch may begin. Launches run in stream order, so it has no effect."""
    in_kernel("T.pdl_trigger")


def pdl_sync() -> None:
    """Waits for the preceding launch, which in stream order has already ended."""
    in_kernel("T.pdl_sync")
