"""Lowers tensor memory to tcgen05: one allocation for the block, the copies in and out, and commits.

Each op brings the fences that order it against the barriers on either side.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm, tile
from tilec.analysis.effects import accesses_in
from tilec.analysis.gemms import CHUNK_ROWS
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, after, at_start, body_of, current_threads, enclosing, replace, statements, walk
from tilec.ir.types import parse_type
from tilec.ir.windows import root_of, scope_of, window_of
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

from .. import ptx
from ..gemm.registers import load_register, store_register
from .addresses import cta_group, leader_rank, pointer_to, tmem_address
from .descriptors import Descriptor
from .placement import BAND, BASE, LANE_SHIFT, columns_of, sharing_of

_MOST_REGISTERS = 32


def _fence(after: bool) -> None:
    nvvm.tcgen05_fence(nvvm.Tcgen05FenceKind["AFTER_THREAD_SYNC" if after else "BEFORE_THREAD_SYNC"])


@contextmanager
def _on_issuer(op: Op) -> Iterator[None]:
    with nullcontext() if enclosing(op, "tile.elected") else ir.InsertionPoint(control.new_region(tile.ElectedOp())):
        yield


def _copy(op: Op) -> None:
    loads = scope_of(op.source) == "tmem"
    window, fragment = (window_of(op.source), op.destination) if loads else (window_of(op.destination), op.source)
    sharing, word = sharing_of(op, window), parse_type("i32")
    placement, step = sharing.placement, 4 * sharing.run
    shape = nvvm.Tcgen05LdStShape["SHAPE_16X256B" if sharing.bits == 32 else "SHAPE_16X128B"]
    per_step, steps = 4 if sharing.bits == 32 else 2, sharing.length // step
    together = min(steps & -steps, _MOST_REGISTERS // per_step)
    type_, halves = parse_type("i32", together * per_step), placement.bits > sharing.bits
    warp = ptx.warp_index(op)
    team = s.div(s.sub(warp, sharing.threads.start // ptx.WARP), 4)
    takes_part = s.compare("ult", team, len(sharing.threads) // ptx.WARPGROUP)
    with control.when(takes_part if sharing.threads != current_threads(op) else None):
        # The lanes may have left a wait at different times.
        nvvm.bar_warp_sync(s.constant(ptx.ALL_LANES))
        _fence(after=True)
        with control.unrolled(sharing.turns) as turn, control.unrolled(steps // together) as piece:
            block, band, first = sharing.start(team, turn)
            lane = s.add(s.mul(s.rem(warp, 4), ptx.WARP), s.mul(band, BAND))
            corner = s.mul(block, placement.block_rows), s.add(first, s.mul(piece, together * step))
            address = tmem_address(window, *corner, s.shift_left(lane, LANE_SHIFT))
            first_register = s.mul(s.add(s.mul(turn, steps // together), piece), together * per_step)
            if loads:
                values = nvvm.tcgen05_ld(type_, shape, address, pack=halves)
                with control.unrolled(together * per_step) as number:
                    value = llvm.ExtractElementOp(values, s.value_of(number)).result
                    store_register(value, fragment, s.add(first_register, number))
            else:
                words = (load_register(fragment, s.add(first_register, n), word) for n in range(together * per_step))
                nvvm.tcgen05_st(shape, address, s.create("vector.from_elements", type_, *words), unpack=halves)
        nvvm.tcgen05_wait(nvvm.Tcgen05WaitKind["LOAD" if loads else "STORE"])
        _fence(after=False)


def _scale_copy(op: Op) -> None:
    source, destination, words = window_of(op.source), window_of(op.destination), op.words.value
    chunks = destination.shape[-1] // 4
    with _on_issuer(op):
        _fence(after=True)
        start = Descriptor(source.buffer, source.origin, width=16, leading=0, stride=128)
        for chunk in range(chunks):
            block, word = divmod(chunk, words)
            nvvm.tcgen05_cp(
                nvvm.Tcgen05CpShape.SHAPE_32x128b,
                tmem_address(destination, 0, 4 * (word * chunks // words + block)),
                start.moved(4 * CHUNK_ROWS * chunk),
                group=cta_group(op),
                multicast=nvvm.Tcgen05CpMulticast.WARPX4,
            )


def _commit(op: Op) -> None:
    with _on_issuer(op):
        mask = s.resize(s.shift_left(3, leader_rank(op)), 16) if get_attr(op, "pair") else None
        nvvm.tcgen05_commit(ptx.address(op.barriers, [op.index]), multicast_mask=mask, group=cta_group(op))


def _join_everyone(kernel: Op) -> None:
    _fence(after=False)
    if get_attr(kernel, "paired"):
        tile.ClusterArriveOp()
        tile.ClusterWaitOp()
    else:
        tile.BarrierOp()
    _fence(after=True)


def _reserve(kernel: Op, columns: int) -> ir.Value:
    """Allocates when the kernel starts, and releases after the last use. Returns the first column."""
    body, group = body_of(kernel), cta_group(kernel)
    top, slot = statements(body), next(op for op in walk(kernel, "tile.alloc") if BASE in op.attributes)
    releases = [op for op in top if op.name == "tile.tmem_release"]
    ends_early = {root_of(op.buffer) for op in releases} >= {access.root for access in accesses_in(kernel, "tmem")}
    with at_start(body):
        is_first_warp = s.compare("ult", s.thread_id(), ptx.WARP)
        with control.when(is_first_warp):
            nvvm.tcgen05_alloc(ptx.address(slot.result, [0]), s.constant(columns), group=group)
            nvvm.tcgen05_relinquish_alloc_permit(group=group)
        _join_everyone(kernel)
        base = control.load(slot.result, [0])
    slot.move_before(statements(body)[0])
    for op in releases[:-1] if ends_early else releases:
        with ir.InsertionPoint(op), op.location:
            _join_everyone(kernel)
    with after(releases[-1]) if ends_early else ir.InsertionPoint(body):
        _join_everyone(kernel)
        with control.when(is_first_warp):
            nvvm.tcgen05_dealloc(pointer_to(base), s.constant(columns), group=group)
    return base


_LOWERINGS = {
    "tile.tmem_copy": _copy,
    "tile.scale_copy": _scale_copy,
    "tile.gemm_commit": _commit,
    "tile.tmem_fence": lambda op: _fence(bool(get_attr(op, "after"))),
    "tile.tmem_release": lambda op: None,
}


@kernel_pass("tile-nvvm-tmem")
def lower_tmem(kernel: Op, target: Target) -> None:
    """Lowers the allocation of tensor memory, its copies and its commits to tcgen05."""
    ops = walk(kernel, *_LOWERINGS)
    if ops and not any(each.reaches_tmem for each in target.gemm_implementations()):
        raise PassError(ops[0], f"{target.name} has no tensor memory")
    columns = get_attr(kernel, "tmem_columns")
    base = _reserve(kernel, columns) if columns else None
    for op in ops:
        with ir.InsertionPoint(op), op.location:
            _LOWERINGS[op.name](op)
        op.erase()
    addresses = [op for op in walk(kernel, "tile.address") if scope_of(op.buffer) == "tmem"]
    for op in addresses:
        window = window_of(op.buffer)
        if base is None:
            raise PassError(op, f"'{window.label}' has no offset; run --tile-nvvm-allocate-tmem first")
        with ir.InsertionPoint(op), op.location:
            version = 0 if window.version is None else s.mul(window.version, columns_of(window.root))
            replace(op, [s.add(base, version, get_attr(window.root, "offset"))])
    for alloc in walk(kernel, "tile.alloc"):
        # From here on an offset is one in shared memory.
        if scope_of(alloc.result) == "tmem":
            set_attr(alloc, "offset", None)
