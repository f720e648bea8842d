"""Turns signals and waits into atomics, with the barriers and fences that make one thread speak for all.

    tile.signal  ->  let bulk stores land; barrier; a thread for each flag releases it
    tile.wait    ->  a thread for each flag polls it; a proxy fence if an engine comes next; barrier

A wait that runs out of time writes its message into the host's memory and traps. It cannot print or assert, since
ptxas runs all `wgmma`s one by one in a kernel that has a call.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, scf, tile
from tilec.analysis.effects import FLAG_OPS
from tilec.analysis.integers import Integers
from tilec.analysis.regions import may_come_before
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import enum_attr, get_attr
from tilec.ir.diagnostics import source_lines
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.structure import Op, current_threads, enclosing, home_of, walk
from tilec.ir.types import is_signed, parse_type
from tilec.ir.windows import Window, window_of
from tilec.plan import REPORT_WORDS
from tilec.target import Target
from tilec.transforms.builders.memory_order import fenced, relaxed
from tilec.transforms.builders.pointers import advance, global_pointer
from tilec.transforms.passes import kernel_pass

_WORD = 8


@contextmanager
def _each_flag(op: Op, window: Window) -> Iterator[list[ir.Value]]:
    threads, count = current_threads(op), math.prod(window.shape)
    is_alone = enclosing(op, "tile.elected") is not None or len(threads) == 1
    first, step = (0, 1) if is_alone else (s.sub(s.thread_id(), threads.start), len(threads))

    def indices(number: s.Int) -> list[ir.Value]:
        return [s.value_of(index) for index in window.at(s.digits(number, window.shape[::-1])[::-1])]

    if count > step:
        with control.loop(first, count, step) as number:
            yield indices(number)
    else:
        with control.when(s.compare("ult", first, count)):
            yield indices(0 if count == 1 else first)


def _join(op: Op) -> None:
    if enclosing(op, "tile.elected") is None:
        tile.BarrierOp()


def _signal(op: Op, follows_stores: bool) -> None:
    if follows_stores:
        tile.CopyWaitOp(0, [], bulk=True)
    _join(op)
    window, options = window_of(op.flags), {"order": enum_attr("order", "release"), "reach": op.reach}
    with _each_flag(op, window) as indices:
        tile.AtomicOp(op.value.type, op.combiner, op.value, window.buffer, indices, **options)


def _clock() -> ir.Value:
    return llvm.call_intrinsic(parse_type("i64"), "llvm.readsteadycounter", [], [], ir.DenseI32ArrayAttr.get([]))


def _give_up(op: Op, window: Window, indices: list[ir.Value], seen: ir.Value | None) -> None:
    """The first thread to claim the record fills it. The others go on waiting until then, and any ends the launch.

    Nothing was `seen` of a flag that lies outside its tensor.
    """
    place = "".join(f"{line}: " for line in source_lines(op.location)[:1]).replace("%", "%%")
    flag = f"{window.label.replace('%', '%%')}[{', '.join(['%d'] * len(indices))}]"
    who, ranks = ("a block", []) if op.rank is None else ("rank %d", [op.rank])
    values = [s.resize(value, 64) for value in (*ranks, *indices)]
    if seen is None:
        message = f"{who} waits for {flag}, which is outside the tensor".encode()
    else:
        values += [s.resize(value, 64, is_signed(window.type.element)) for value in (op.value, seen)]
        message = f"{who} waited {get_attr(op, 'seconds'):g} s for {flag} to reach %d, and it is %d".encode()
    room = _WORD * (REPORT_WORDS - 3 - len(values)) - len(message)
    # A long path loses its start, though never half of a doubled sign.
    text = (place.encode(errors="backslashreplace")[-room:].lstrip(b"%") if room > 0 else b"") + message
    letters = [int.from_bytes(text[start : start + _WORD], "little") for start in range(0, len(text), _WORD)]
    with control.when(s.compare("eq", op.report, 0)):
        llvm.intr_trap()
    record, one = global_pointer(op.report), s.constant(1, "i64")
    length, options = advance(record, 1, "i64"), {"alignment": _WORD, **relaxed("system")}
    with control.when(s.compare("eq", llvm.atomicrmw(llvm.AtomicBinOp.xchg, record, one, **relaxed("device")), 0)):
        for number, value in enumerate([len(values), *values, *letters][: REPORT_WORDS - 2], 2):
            llvm.store(s.value_of(value, "i64"), advance(record, number, "i64"))
        # The length comes last, and tells the host that the rest is there.
        fenced("release", "system", before=True)
        llvm.store(s.constant(len(text), "i64"), length, **options)
        fenced("release", "system", before=True)
    # With the trap in it, that branch would leave the loop, and a wave would run it only after all its lanes had left.
    with control.when(s.compare("ne", llvm.load(parse_type("i64"), length, **options), 0)):
        llvm.intr_trap()


def _is_inside(load: Op) -> ir.Value | None:
    """None if that is proved."""
    integers, places = Integers(), zip(load.indices, window_of(load.buffer).root.sizes)
    return s.all_of(s.compare("ult", at, size) for at, size in places if not integers.is_index_into(at, size, load))


def _wait(op: Op, precedes_engine: bool, target: Target) -> None:
    window, seconds = window_of(op.flags), get_attr(op, "seconds")
    with _each_flag(op, window) as indices:
        start = None if seconds is None else _clock()
        loop = scf.WhileOp([op.value.type], [])
        with ir.InsertionPoint(loop.before.blocks.append()):
            seen = control.load(window.buffer, indices, order=enum_attr("order", "acquire"), reach=op.reach)
            scf.ConditionOp(s.compare("slt", s.sub(seen, op.value), 0), [seen])
        with ir.InsertionPoint(body := loop.after.blocks.append(op.value.type)):
            if start is not None:
                if (is_inside := _is_inside(home_of(seen))) is not None:
                    # No signal can reach such a flag.
                    with control.when(s.compare("eq", is_inside, 0)):
                        _give_up(op, window, indices, None)
                limit = s.constant(int(seconds * target.clock_hertz), "i64")
                with control.when(s.compare("sgt", s.sub(_clock(), start), limit)):
                    _give_up(op, window, indices, body.arguments[0])
            scf.YieldOp([])
    if precedes_engine:
        tile.ProxyFenceOp(everywhere=True)
    _join(op)


@kernel_pass("tile-lower-flags")
def lower_flags(kernel: Op, target: Target) -> None:
    """Turns signals and waits into atomics, barriers and fences."""
    ops = walk(kernel, *FLAG_OPS)
    copies = walk(kernel, "tile.bulk_copy", *FOREIGN_OPS) if ops and target.has_bulk_copies else []
    copies = [op for op in copies if op.name == "tile.bulk_copy" or "by_engine" in op.attributes]
    stores = [op for op in copies if op.name != "tile.bulk_copy" or op.barriers is None]
    for op in ops:
        with ir.InsertionPoint(op), op.location:
            if op.name == "tile.signal":
                own = (store for store in stores if not set(current_threads(store)).isdisjoint(current_threads(op)))
                _signal(op, any(may_come_before(store, op) for store in own))
            else:
                _wait(op, any(may_come_before(op, copy) for copy in copies), target)
    for op in ops:
        op.erase()
