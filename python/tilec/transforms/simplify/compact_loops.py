"""Makes a pipelined loop that skips some trips run only the others, so that each of them can overlap with the next.

for k { if mask[k] { body(k) } }  ->  count the k with mask[k]
                                      for each of them { while not mask[k] { k += 1 }; body(k); k += 1 }
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.effects import accesses_in, by_root, waits_for_others, written_storage
from tilec.analysis.live_ranges import live_ranges
from tilec.analysis.uniformity import Uniformity
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import copy_attrs
from tilec.ir.effects import is_pure
from tilec.ir.structure import Op, blocks_of, body_of, clone, home_of, is_inside, move_into, statements, walk
from tilec.ir.types import BufferType
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass

_SCALAR_OPS = ("tile.load", "tile.store", "scf.if", "scf.yield")


def _guards(block: ir.Block) -> list[Op]:
    """The nested branches that end a block, and have no other side."""
    last = (statements(block) or [None])[-1]
    if last is None or last.name != "scf.if" or len(blocks_of(last)) > 1 or len(last.results):
        return []
    is_scalar = all(is_pure(op) or op.name in _SCALAR_OPS for each in statements(block)[:-1] for op in walk(each))
    return [last, *_guards(body_of(last))] if is_scalar else []


def _tests(guards: list[Op]) -> list[Op]:
    """What runs ahead of each guard."""
    return [op for guard in guards for op in statements(guard.operation.block)[:-1]]


def _can_run_early(tests: list[Op], loop: Op, kernel: Op) -> bool:
    """Whether the tests of a trip give the same answers, and change nothing, whenever they are made."""
    if waits_for_others(kernel) or walk(kernel, "tile.threads"):
        return False
    own = [access for op in tests for access in accesses_in(op)]
    changed, everything = written_storage(loop), by_root(accesses_in(kernel, "local"))
    for root, accesses in by_root(own).items():
        if any("order" in each.op.attributes or each.scope == "fragment" for each in accesses):
            return False
        if accesses[0].storage in changed:
            # A flag that each trip sets afresh, as `continue` has.
            ranges = live_ranges(everything[root]) if root in everything else None
            if (
                not ranges
                or len(everything[root]) > len(accesses)
                or not all(is_inside(r.fills[0], loop) for r in ranges)
            ):
                return False
    return True


def _is_active(loop: Op, guards: list[Op], index: ir.Value) -> ir.Value:
    mapping = {loop.induction_variable: index}

    def passes(remaining: list[Op]) -> ir.Value:
        for op in _tests(remaining[:1]):
            clone(op, mapping)
        condition = mapping.get(remaining[0].condition, remaining[0].condition)
        if len(remaining) == 1:
            return condition
        return control.either(condition, lambda: passes(remaining[1:]), lambda: s.constant(0, "i1"), condition.type)

    return passes(guards)


def _compact(loop: Op, guards: list[Op], kernel: Op) -> None:
    type_, start, step = loop.induction_variable.type, loop.lowerBound, loop.step
    count, cursor = (
        control.allocate(kernel, name, BufferType((1,), str(type_), "local")) for name in ("trips", "trip")
    )
    zero = s.constant(0, type_)

    def advance() -> None:
        control.store(s.add(control.load(cursor, [0]), 1), cursor, [0])

    def index() -> ir.Value:
        # The limits change nothing, but let bounds checks be proved away.
        trip = s.maximum(s.minimum(control.load(cursor, [0]), last), 0)
        return s.value_of(s.add(s.known(start), s.mul(trip, s.known(step))))

    last = s.div(s.maximum(s.sub(s.sub(s.known(loop.upperBound), s.known(start)), 1), 0), s.known(step))
    control.store(zero, count, [0])
    control.store(zero, cursor, [0])
    with control.loop(start, loop.upperBound, step, unroll=8) as each:
        taken = s.resize(_is_active(loop, guards, each), type_.width, signed=False)
        control.store(s.add(control.load(count, [0]), taken), count, [0])
    with control.loop(zero, control.load(count, [0]), s.constant(1, type_)) as number:
        copy_attrs(loop, home_of(number), [control.NUM_STAGES])
        search = scf.WhileOp([], [])
        with ir.InsertionPoint(search.before.blocks.append()):
            scf.ConditionOp(s.xor(_is_active(loop, guards, index()), 1), [])
        with ir.InsertionPoint(search.after.blocks.append()):
            advance()
            scf.YieldOp([])
        loop.induction_variable.replace_all_uses_with(index())
        advance()
        move_into(ir.InsertionPoint.current.block, [*_tests(guards), *statements(body_of(guards[-1]))])
    loop.erase()


@kernel_pass("tile-compact-loops")
def compact_loops(kernel: Op, target: Target) -> None:
    """Makes a pipelined loop of gemms that skips trips run only the others."""
    for loop in reversed(walk(kernel, "scf.for")) if is_enabled(kernel, "loop_compaction") else ():
        if control.NUM_STAGES not in loop.attributes or len(loop.results) or walk(loop, "tile.placed"):
            continue
        guards = _guards(loop.body) if walk(loop, "tile.gemm") else []
        if (
            guards
            and _can_run_early(_tests(guards), loop, kernel)
            and not any(map(Uniformity(kernel, [guard.condition for guard in guards]).diverges, guards))
        ):
            with ir.InsertionPoint(loop), guards[0].location:
                _compact(loop, guards, kernel)
