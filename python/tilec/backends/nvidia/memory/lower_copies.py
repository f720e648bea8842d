"""Lowers asynchronous copies to `cp.async` and TMA, and the accesses that LLVM has no instruction for to inline PTX."""

from __future__ import annotations

import dataclasses
import math
import operator

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, nvvm, scf, tile
from tilec.analysis.integers import Integers
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.cache_hints import PERSISTING
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, current_threads, enclosing, kernel_of, replace, walk
from tilec.ir.types import buffer_type, lanes_of, parse_type
from tilec.ir.windows import Window, is_symmetric, root_of, window_of
from tilec.target import Target
from tilec.transforms.builders.copies import padding_of
from tilec.transforms.builders.memory_order import fenced, reach_in, reach_of
from tilec.transforms.builders.pointers import pointer_of_rank, pointer_type
from tilec.transforms.passes import kernel_pass

from .. import ptx
from ..ptx import in_cluster
from ..tcgen05.addresses import cta_group, is_leader, leader_rank
from ..tma import Transfer, may_be_negative, plan_transfer

# TMA's coordinates are signed words.
_COORDINATES = 2**31


@kernel_pass("tile-nvvm-copies")
def lower_copies(kernel: Op, target: Target) -> None:
    """Lowers asynchronous copies to cp.async and TMA."""
    for op in walk(kernel, *_LOWERINGS):
        with ir.InsertionPoint(op), op.location:
            _LOWERINGS[op.name](op, target)


def _cache_policy(op: Op, tensor: ir.Value, target: Target) -> ir.Value | None:
    """The op's own policy, or else the one that keeps a fraction of the tensor in the L2 cache."""
    policy, fraction = get_attr(op, "eviction_policy"), 1.0
    if policy is None and (fraction := get_attr(root_of(tensor), PERSISTING)):
        policy = "evict_last"
    if policy in (None, "evict_normal") or target.capability < 80:
        return None
    text = f"createpolicy.fractional.L2::{policy}.b64 $0, {max(round(fraction, 4), 1e-4)};"
    return llvm.InlineAsmOp(parse_type("i64"), [], text, "=l").result


def _move_to_issuer(op: Op) -> None:
    if (group := get_attr(op, "group")) is not None:
        threads = current_threads(op)
        if group == ptx.WARP and threads.start % group == threads.stop % group == 0:
            branch = scf.IfOp(nvvm.elect_sync(parse_type("i1")))
        else:
            branch = scf.IfOp(s.compare("eq", s.rem(s.sub(s.thread_id(), threads.start), group), 0))
        op.move_before(scf.YieldOp([], ip=ir.InsertionPoint(branch.then_block)))
    elif enclosing(op, "tile.elected") is None:
        control.new_region(tile.ElectedOp()).append(op)


def _descriptor(tensor: Window, transfer: Transfer) -> tuple[ir.Value, Window]:
    """The tensor map of a window, and the window as that map counts. Each rank's instance has a map of its own."""

    def of(peer: int | None) -> ir.Value:
        box, options = list(transfer.box), {"padded": transfer.padded, "peer": peer}
        return tile.descriptor(pointer_type("local"), tensor.buffer, box, transfer.panel, **options)

    if not is_symmetric(tensor.root):
        return of(None), tensor
    (rank, *origin), ranks = tensor.origin, len(tensor.root.peers)
    # A rank that does not exist lies outside the map's one instance.
    layer = 0 if Integers().bounds(rank).within(0, ranks) else s.select(s.compare("ult", rank, ranks), 0, 1)
    return pointer_of_rank(rank, ranks, of), dataclasses.replace(tensor, origin=(layer, *origin))


def _require(op: Op, condition: s.Int, message: str) -> None:
    """An assertion is a call, for which ptxas would serialize the gemms and ignore the budgets. A trap is none."""
    if walk(kernel_of(op), "nvvm.wgmma.fence.aligned", "tile.register_budget"):
        with control.when(s.xor(condition, 1)):
            llvm.intr_trap()
    else:
        tile.AssertOp(s.value_of(condition, "i1"), message)


def _check_start(op: Op, integers: Integers) -> None:
    """Has the kernel check what the engine needs of a start in the tensor, where that is not proved."""
    position = int(op.barriers is None)
    tensor = window_of(op.operands[position])
    origin, step = list(tensor.origin), 128 // tensor.type.bits
    if not isinstance(start := origin[-1], int) and not integers.divides(step, start):
        shift = step.bit_length() - 1
        origin[-1] = s.mul(arith.shrsi(start, s.constant(shift, start.type)), step)
        _require(op, s.compare("eq", origin[-1], start), "T.tma_copy needs a start on a 16-byte boundary")
    for dim, start in enumerate(tensor.origin if position else ()):
        if not isinstance(start, int) and may_be_negative(start, integers):
            message = "T.tma_copy cannot store a tile that starts at a negative index"
            _require(op, s.compare("sge", start, 0), message)
            origin[dim] = s.maximum(origin[dim], 0)
    if any(map(operator.is_not, origin, tensor.origin)):
        op.operands[position] = control.slice_of(tensor.buffer, origin, tensor.shape, tensor.limits)


def _bulk_copy(op: Op, target: Target) -> None:
    _check_start(op, integers := Integers())
    if reason := target.bulk_copy_refusal(op.source, op.destination, get_attr(op, "combiner")):
        raise PassError(op, f"this copy cannot use TMA: {reason}")
    _move_to_issuer(op)
    source, destination, loads = window_of(op.source), window_of(op.destination), op.barriers is not None
    tensor, shared = (source, destination) if loads else (destination, source)
    transfer, receivers = plan_transfer(source, destination, integers), get_attr(op, "multicast")
    with ir.InsertionPoint(op):
        descriptor, tensor = _descriptor(tensor, transfer)
        policy = _cache_policy(op, tensor.buffer, target)
        barrier = ptx.address(op.barriers, [op.index]) if loads else None
        pair = bool(get_attr(op, "pair"))
        if loads and receivers is None:
            size = s.constant(math.prod(shared.shape) * shared.type.bits // 8 << pair)
            with control.when(is_leader() if pair else None):
                tile.MbarrierExpectOp(op.barriers, op.index, size, arrive=get_attr(op, "arrive"))
        if pair:
            # MLIR 22's op wants the leader's barrier as an address of this block's shared memory.
            remote = llvm.ptrtoint(parse_type("i32"), in_cluster(barrier, leader_rank(op)))
            barrier = llvm.inttoptr(pointer_type("shared"), remote)
        for tensor_start, shared_start in transfer.starts:
            indices = tensor.at(tensor_start)[::-1]
            coordinates = [_load_coordinate(at, integers) if loads else s.value_of(s.resize(at, 32)) for at in indices]
            box = ptx.address(shared.buffer, shared.at(shared_start), unswizzled=True)
            if receivers is not None:
                mask = s.constant(receivers, "i16")
                nvvm.cp_async_bulk_tensor_shared_cluster_global(
                    in_cluster(box), descriptor, coordinates, barrier, [], multicast_mask=mask, l2_cache_hint=policy
                )
            elif pair:
                nvvm.cp_async_bulk_tensor_shared_cluster_global(
                    in_cluster(box), descriptor, coordinates, barrier, [], l2_cache_hint=policy, group=cta_group(op)
                )
            elif loads:
                nvvm.cp_async_bulk_tensor_shared_cluster_global(
                    box, descriptor, coordinates, barrier, [], l2_cache_hint=policy, is_cta_only=True
                )
            else:
                with control.when(s.all_of(_is_store_coordinate(at, integers) for at in indices)):
                    if "combiner" in op.attributes:
                        nvvm.cp_async_bulk_tensor_reduce(
                            descriptor, box, nvvm.TMAReduxKind.ADD, coordinates, l2_cache_hint=policy
                        )
                    else:
                        nvvm.cp_async_bulk_tensor_global_shared_cta(descriptor, box, coordinates, l2_cache_hint=policy)
    op.erase()


def _load_coordinate(index: s.Int, integers: Integers) -> ir.Value:
    """An index that 32 bits cannot hold is outside the tensor, and must stay so."""
    if not integers.bounds(index).within(-_COORDINATES, _COORDINATES):
        index = s.select(s.compare("ult", s.add(index, _COORDINATES), 2 * _COORDINATES), index, -_COORDINATES // 2)
    return s.value_of(s.resize(index, 32))


def _is_store_coordinate(index: s.Int, integers: Integers) -> s.Int | None:
    """A box that starts beyond 32 bits stores nothing. Cut or wrapped, its index would hit the tensor, or fault."""
    if integers.bounds(index).within(0, _COORDINATES):
        return None
    return s.compare("ule", index, _COORDINATES - 1)


def _async_move(op: Op, target: Target) -> None:
    size = op.count.value * buffer_type(op.source).bits // 8
    if size not in target.async_move_sizes:
        raise PassError(op, f"{target.name} cannot move {size} bytes asynchronously; use T.async_copy or T.copy")
    source, read = ptx.address(op.source, op.source_indices), None
    if op.mask is not None:
        # LLVM would make a chain of selections of it, in which ptxas no longer sees one predicate.
        read = llvm.InlineAsmOp(parse_type("i32"), [op.mask], f"selp.b32 $0, {size}, 0, $1;", "=r,b").result
        # A masked move reads nothing, so any address will do, but LLVM must not take it for poison.
        source = llvm.freeze(source)
    destination = ptx.address(op.destination, op.destination_indices)
    cache = nvvm.LoadCacheModifierKind.CG if size == 16 else nvvm.LoadCacheModifierKind.CA
    # No cache hint: with one, ptxas 12.9 and 13.0 may emit an illegal instruction for sm_90, even from older PTX.
    nvvm.cp_async_shared_global(destination, source, size, cache, cp_size=read)
    op.erase()


def _commit(op: Op, target: Target) -> None:
    if get_attr(op, "bulk"):
        nvvm.cp_async_bulk_commit_group()
    elif target.async_move_sizes:
        nvvm.cp_async_commit_group()
    op.erase()


def _wait(op: Op, target: Target) -> None:
    if get_attr(op, "bulk"):
        nvvm.cp_async_bulk_wait_group(op.pending.value, read=get_attr(op, "source_only"))
    elif target.async_move_sizes:
        nvvm.cp_async_wait_group(op.pending.value)
    op.erase()


def _hinted_access(op: Op, target: Target) -> None:
    """A load or store of whole words with an eviction policy. Narrower ones go without the hint."""
    if "eviction_policy" not in op.attributes and PERSISTING not in root_of(op.buffer).attributes:
        return
    window, type_ = window_of(op.buffer), (op.result if op.name == "tile.load" else op.value).type
    count, spare = divmod(lanes_of(op.result if op.name == "tile.load" else op.value) * window.type.bits, 32)
    if (
        spare
        or window.type.element == "i1"
        or "order" in op.attributes
        or (policy := _cache_policy(op, op.buffer, target)) is None
    ):
        return
    suffix = "global.L2::cache_hint" + (f".v{count}" if count > 1 else "") + ".b32"
    if op.name == "tile.store":
        with control.when(op.mask):
            operands = [ptx.address(op.buffer, op.indices), policy, *ptx.words(op.value, count)]
            ptx.inline(f"st.{suffix} [$0], {ptx.registers(2, count)}, $1;", f"l,l{',r' * count},~{{memory}}", operands)
        op.erase()
        return

    def load() -> ir.Value:
        text = f"ld.{suffix} {ptx.registers(0, count)}, [${count}], ${count + 1};"
        return ptx.load_words(text, [ptx.address(op.buffer, op.indices), policy], type_, count)

    replace(op, [control.either(op.mask, load, lambda: padding_of(window, lanes_of(op.result)), type_)])


def _vector_atomic(op: Op, target: Target) -> None:
    """An atomic add of a vector, whose result nothing uses."""
    type_, order = buffer_type(op.buffer), get_attr(op, "order")
    if lanes_of(op.value) == 1:
        return
    count = lanes_of(op.value) * type_.bits // 32
    kind = ("" if type_.element == "f32" else ".noftz") + (f".v{count}" if count > 1 else "")
    word = type_.element if type_.element == "f32" else f"{type_.element}x2"
    reach = reach_of(op, reach_in(kernel_of(op)))
    text = f"red.relaxed.{ptx.SCOPES[reach]}.global.add{kind}.{word} [$0], {ptx.registers(1, count)};"
    with control.when(op.mask):
        fenced(order, reach, before=True)
        ptx.inline(
            text, f"l{',r' * count},~{{memory}}", [ptx.address(op.buffer, op.indices), *ptx.words(op.value, count)]
        )
        fenced(order, reach, before=False)
    op.erase()


_LOWERINGS = {
    "tile.bulk_copy": _bulk_copy,
    "tile.async_move": _async_move,
    "tile.copy_commit": _commit,
    "tile.copy_wait": _wait,
    "tile.load": _hinted_access,
    "tile.store": _hinted_access,
    "tile.atomic": _vector_atomic,
}
