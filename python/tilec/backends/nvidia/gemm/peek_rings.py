"""Tests for the first slot of a loop's next trip while this trip's last gemm still runs.

    for { wait; gemm; gemm_wait 0; work }  ->  for { if not ready: wait; gemm; ready = test; gemm_wait 0; work }

A test takes tens of cycles even where the slot is full, and a trip that ends with no gemm in flight would leave the
matrix unit idle for those. So would the loop's own branch and counters, and a loop of short trips is thus unrolled.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.analysis.evaluation import static_range
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr, set_attr
from tilec.ir.effects import ACQUIRING_OPS
from tilec.ir.foreign import FOREIGN_OPS
from tilec.ir.structure import Op, definer, holder_of, is_inside, move_into, statements, users, walk
from tilec.ir.types import BufferType, parse_type
from tilec.ir.windows import root_of, scope_of
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on

from .. import ptx
from .overlap import SPECIAL_FUNCTIONS, operations
from .wgmma import FENCE, WAIT_GROUP

# In operations on floats of one thread. Scaling a tile of 128 x 256 takes 384.
_SHORT_TRIP = 400
_WAITS = (*ACQUIRING_OPS, *FOREIGN_OPS, "tile.mbarrier_wait", "tile.barrier", "scf.while")


def _counter_behind(value: ir.Value, body: list[Op], test: Op) -> ir.Value | None:
    """The variable that each trip reads `value` from, if it has its next value by the time of `test`."""
    load = definer(value)
    if load is None or load.name != "tile.load" or load not in body or scope_of(load.buffer) != "local":
        return None
    if load.buffer != root_of(load.buffer).result or [s.known(index) for index in load.indices] != [0]:
        return None
    changes = [op for op in users(load.buffer) if op.name != "tile.load" and is_inside(op, holder_of(load))]
    return load.buffer if all(op in body[body.index(load) : body.index(test)] for op in changes) else None


def _unroll(loop: Op) -> None:
    trips, work = static_range(loop), walk(loop, "arith.addf", "arith.mulf", *SPECIAL_FUNCTIONS)
    is_short = 0 < operations(work, loop) <= _SHORT_TRIP and not walk(loop, *SPECIAL_FUNCTIONS)
    is_short &= len(walk(loop, FENCE)) <= 2
    if trips and is_short and control.UNROLL not in loop.attributes and is_enabled(loop, "unrolling"):
        rely_on("unrolling")
        # LLVM leaves no remainder of a loop whose threads must stay together.
        set_attr(loop, control.UNROLL, next((n for n in (4, 3, 2) if len(trips) % n == 0 and len(trips) > n), None))


def _peek(loop: Op, kernel: Op) -> None:
    body = statements(loop.body)
    wait = next((op for op in body if op.name in ("tile.mbarrier_wait", FENCE)), None)
    last = next((op for op in reversed(body) if op.name in (WAIT_GROUP, FENCE)), None)
    if wait is None or last is None or wait.name == FENCE or last.name == FENCE or last.group.value:
        return
    ahead = body[body.index(last) - 1]
    place = ahead if ahead.name == "nvvm.pmevent" else last
    slot, parity = (_counter_behind(each, body, place) for each in (wait.index, wait.parity))
    if slot is None or parity is None or get_attr(wait, "cluster_scope") or is_inside(definer(wait.barriers), loop):
        return
    # A parity names a phase only once the one before has ended, which a program may learn from any wait in between.
    between = body[body.index(place) :] + body[: body.index(wait)]
    if control.SCRATCH not in root_of(wait.barriers).attributes and any(walk(op, *_WAITS) for op in between):
        return
    ready = control.allocate(kernel, "ready", BufferType((1,), "i1", "local"))
    with ir.InsertionPoint(loop):
        control.store(s.constant(0, "i1"), ready, [0])
    with ir.InsertionPoint(place), wait.location:
        barrier = ptx.address(wait.barriers, [control.load(slot, [0])])
        control.store(nvvm.mbarrier_test_wait(parse_type("i1"), barrier, control.load(parity, [0])), ready, [0])
    with ir.InsertionPoint(wait), wait.location, control.when(s.xor(control.load(ready, [0]), 1)):
        move_into(ir.InsertionPoint.current.block, [wait])
    _unroll(loop)


@kernel_pass("tile-nvvm-peek-rings")
def peek_rings(kernel: Op, target: Target) -> None:
    """Tests for a trip's first slot under the last gemm of the trip before."""
    loops = dict.fromkeys(map(holder_of, walk(kernel, WAIT_GROUP))) if is_enabled(kernel, "peeking") else ()
    for loop in (each for each in loops if each.name == "scf.for"):
        _peek(loop, kernel)
