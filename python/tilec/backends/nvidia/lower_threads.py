"""Lowers thread ranges, barriers, mbarriers, shuffles and indices to NVVM."""

from __future__ import annotations

import functools
from collections.abc import Hashable

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, nvvm, scf, vector
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.diagnostics import PassError
from tilec.ir.structure import Op, at_start, body_of, current_threads, has_uses, move_into, replace, statements, walk
from tilec.ir.types import buffer_type, parse_type
from tilec.target import Target
from tilec.transforms.passes import kernel_pass

from . import ptx
from .ptx import WARP
from .target import registers_at_entry

_NAMED_BARRIERS = 16
# The longest that the hardware may suspend a waiting thread before it polls again, in nanoseconds.
_SUSPEND_TIME = 10_000_000


def _is_whole_warps(threads: range) -> bool:
    return threads.start % WARP == 0 == threads.stop % WARP


class _Threads:
    def __init__(self, kernel: Op) -> None:
        self.kernel = kernel
        self._barrier_ids: dict[Hashable, int] = {range(kernel.threads.value): 0}

    @functools.cached_property
    def warp(self) -> ir.Value:
        return ptx.warp_index(self.kernel)

    def is_in(self, threads: range) -> ir.Value:
        if _is_whole_warps(threads):
            return s.compare("ult", s.sub(self.warp, threads.start // WARP), len(threads) // WARP)
        return s.compare("ult", s.sub(s.thread_id(), threads.start), len(threads))

    def barrier(self, op: Op) -> None:
        threads, key = current_threads(op), get_attr(op, "key")
        if key is None and len(threads) == self.kernel.threads.value:
            nvvm.barrier0()
            return
        if key is None and threads.start // WARP == threads[-1] // WARP:
            nvvm.bar_warp_sync(s.constant((1 << len(threads)) - 1 << threads.start % WARP))
            return
        count = get_attr(op, "count", len(threads))
        if count % WARP or (key is None and not _is_whole_warps(threads)):
            raise PassError(
                op, f"a barrier needs whole warps, and this one joins {count} threads from thread {threads.start}"
            )
        number = self._barrier_ids.setdefault(threads if key is None else key, len(self._barrier_ids))
        if number >= _NAMED_BARRIERS:
            raise PassError(op, f"the kernel needs more than the {_NAMED_BARRIERS} named barriers that a block has")
        if get_attr(op, "arrive_only"):
            nvvm.barrier_arrive(s.constant(count), barrier_id=s.constant(number))
        else:
            nvvm.BarrierOp(None, barrierId=s.constant(number), numberOfThreads=s.constant(count))

    def proxy_fence(self, op: Op) -> None:
        nvvm.fence_proxy(ir.Attribute.parse("#nvvm.proxy_kind<async.shared>"), space=nvvm.SharedSpace.shared_cta)

    def mbarrier_arrive(self, op: Op) -> None:
        with control.when(op.mask):
            elected = None
            if get_attr(op, "per_warp"):
                # The arrival speaks for the whole warp, so every lane must have got this far.
                nvvm.bar_warp_sync(s.constant(ptx.ALL_LANES))
                elected = s.compare("eq", s.rem(s.thread_id(), WARP), 0)
            with control.when(elected):
                nvvm.MBarrierArriveOp(None, ptx.address(op.barriers, [op.index]))

    def mbarrier_wait(self, op: Op) -> None:
        nvvm.mbarrier_try_wait_parity(ptx.address(op.barriers, [op.index]), op.parity, s.constant(_SUSPEND_TIME))

    def elected(self, op: Op) -> None:
        threads = current_threads(op)
        whole = _is_whole_warps(threads)
        # ptxas knows that `elect.sync` leaves one lane, and then issues copies from uniform registers.
        with control.when(self.is_in(threads[:WARP] if whole else threads[:1])):
            branch = scf.IfOp(nvvm.elect_sync(parse_type("i1")) if whole else s.constant(1, "i1"))
            scf.YieldOp([], ip=ir.InsertionPoint(branch.then_block))
        move_into(branch.then_block, statements(body_of(op)))

    def shuffle(self, op: Op) -> list[ir.Value]:
        kind, width, type_ = get_attr(op, "kind"), op.width.value, op.value.type
        clamp = s.constant((WARP - width) << 8 | (0 if kind == "up" else WARP - 1))
        members = s.constant(ptx.ALL_LANES) if op.members is None else op.members
        mode = nvvm.ShflKind[{"index": "idx", "xor": "bfly"}.get(kind, kind)]

        def move(word: ir.Value) -> ir.Value:
            return nvvm.shfl_sync(word.type, members, word, op.lane, clamp, mode)

        if type_.width == 32:
            return [move(op.value)]
        if type_.width == 64:
            words = llvm.bitcast(parse_type("i32", 2), op.value)
            return [
                llvm.bitcast(
                    type_, vector.from_elements(words.type, [move(vector.extract(words, [], [n])) for n in (0, 1)])
                )
            ]
        bits = arith.bitcast(ir.IntegerType.get_signless(type_.width), op.value)
        return [arith.bitcast(type_, s.resize(move(s.resize(bits, 32, signed=False)), type_.width))]

    def ranges(self, ops: list[Op], remaining: int) -> None:
        """Lowers disjoint ranges, for `remaining` threads, as one chain of if and else, which `setmaxnreg` needs."""
        op, threads = ops[0], range(ops[0].first.value, ops[0].end.value)
        branch = scf.IfOp(
            s.constant(1, "i1") if remaining == len(threads) else self.is_in(threads), has_else=len(ops) > 1
        )
        with ir.InsertionPoint(branch.then_block):
            if (registers := get_attr(op, "registers")) is not None:
                entry = registers_at_entry(self.kernel.threads.value, get_attr(self.kernel, "min_blocks_per_sm", 1))
                action = nvvm.SetMaxRegisterAction.increase if registers > entry else nvvm.SetMaxRegisterAction.decrease
                nvvm.setmaxregister(registers, action)
            scf.YieldOp([])
        move_into(branch.then_block, statements(body_of(op)))
        if len(ops) > 1:
            with ir.InsertionPoint(branch.else_block):
                self.ranges(ops[1:], remaining - len(threads))
                scf.YieldOp([])

    def initialize_mbarriers(self, allocations: list[Op]) -> None:
        with control.when(s.compare("eq", s.thread_id(), 0)):
            for alloc in allocations:
                for index, count in enumerate(get_attr(alloc, "arrivals")):
                    nvvm.mbarrier_init(ptx.address(alloc.result, [index]), s.constant(count))
            # The copy engine reaches the barriers through the asynchronous proxy.
            self.proxy_fence(self.kernel)
        nvvm.barrier0()


def _disjoint_runs(kernel: Op) -> list[list[Op]]:
    """Each run of `tile.threads` ops that stand side by side and share no thread, inner ones first."""
    runs: list[list[Op]] = []
    by_last: dict[Op, list[Op]] = {}
    for op in walk(kernel, "tile.threads"):
        beside = statements(op.operation.block)
        run = by_last.get(beside[beside.index(op) - 1], []) if beside[0] != op else []
        if not run or any(op.first.value < other.end.value and other.first.value < op.end.value for other in run):
            runs.append(run := [])
        run.append(op)
        by_last[op] = run
    return runs[::-1]


@kernel_pass("tile-nvvm-threads")
def lower_threads(kernel: Op, target: Target) -> None:
    """Lowers thread ranges, barriers, shuffles and indices."""
    threads = _Threads(kernel)
    allocations = [op for op in statements(body_of(kernel)) if op.name == "tile.alloc"]
    if mbarriers := [op for op in allocations if buffer_type(op.result).scope == "mbarrier" and has_uses(op.result)]:
        if target.capability < 90:
            raise PassError(mbarriers[0], f"mbarriers need sm_90 or later, and the target is {target.name}")
        with at_start(body_of(kernel)):
            threads.initialize_mbarriers(mbarriers)
        first = statements(body_of(kernel))[0]
        for op in mbarriers:
            op.move_before(first)
    for name in ("barrier", "proxy_fence", "mbarrier_arrive", "mbarrier_wait", "shuffle", "elected"):
        for op in walk(kernel, f"tile.{name}"):
            with ir.InsertionPoint(op), op.location:
                replace(op, getattr(threads, name)(op) or ())
    for run in _disjoint_runs(kernel):
        with ir.InsertionPoint(run[0]), run[0].location:
            threads.ranges(run, len(current_threads(run[0])))
        for op in run:
            op.erase()


def lower_indices(function: Op) -> None:
    """Done last, since analyses read the bounds of these ops."""
    word = parse_type("i32")
    for op in walk(function, "tile.thread_id", "tile.block_id", "tile.resident_blocks"):
        if op.name == "tile.block_id":
            register = f"ctaid.{'xyz'[op.axis.value]}"
        else:
            # A persistent grid is the resident blocks, unless there are so few tiles that each has a block.
            register = "tid.x" if op.name == "tile.thread_id" else "nctaid.x"
        with ir.InsertionPoint(op), op.location:
            replace(op, [s.create(f"nvvm.read.ptx.sreg.{register}", word)])
