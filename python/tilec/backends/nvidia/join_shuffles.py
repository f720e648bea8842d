"""Turns the five shuffles that reduce a word over a warp into one `redux`, which takes about as long as one of them.

It serves integers, and the extrema of floats through integers that are in the same order.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, nvvm
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, replace, users, walk
from tilec.ir.types import parse_type
from tilec.target import Target
from tilec.transforms.passes import is_enabled, kernel_pass

from .ptx import ALL_LANES, WARP

_FIRST_WITH_REDUX = 80
_KINDS = {
    **{f"arith.{name}i": name.upper() for name in ("add", "and", "or", "xor")},
    **{f"arith.{name}{form}": name.upper() for name in ("max", "min") for form in ("si", "numf")},
    **{f"arith.{name}ui": f"U{name.upper()}" for name in ("max", "min")},
}
_DISTANCES = [1, 2, 4, 8, 16]
_MAGNITUDE = 2**31 - 1


def _step_of(shuffle: Op) -> Op | None:
    """The op that combines what a shuffle of a whole warp takes with what it gives."""
    is_whole = shuffle.width.value == WARP and (shuffle.members is None or s.known(shuffle.members) == ALL_LANES)
    if get_attr(shuffle, "kind") != "xor" or not is_whole or len(uses := users(shuffle.result)) != 1:
        return None
    is_step = uses[0].name in _KINDS and set(uses[0].operands) == {shuffle.value, shuffle.result}
    return uses[0] if is_step and uses[0].operation.block == shuffle.operation.block else None


def _butterfly(first: Op) -> list[Op]:
    """The shuffles and steps, in order, of a whole reduction that starts at `first` and has no other use."""
    ops, shuffle = list[Op](), first
    while (step := _step_of(shuffle)) is not None and step.operation.block == first.operation.block:
        ops += [shuffle, step]
        following = users(step.result, "tile.shuffle")
        if len(ops) == 2 * len(_DISTANCES) or len(following) != 1 or len(users(step.result)) != 2:
            break
        if (shuffle := following[0]).value != step.result:
            break
    distances = sorted(lane for op in ops[::2] if isinstance(lane := s.known(op.lane), int))
    return ops if distances == _DISTANCES and len({op.name for op in ops[1::2]}) == 1 else []


def _ordered(bits: ir.Value) -> ir.Value:
    """Takes the bits of a float to an integer that is in the same order, and back."""
    return arith.xori(bits, s.value_of(s.bit_and(arith.shrsi(bits, s.constant(31)), _MAGNITUDE)))


def _reduced(value: ir.Value, kind: str) -> ir.Value:
    word = parse_type("i32")

    def redux(operand: ir.Value) -> ir.Value:
        return nvvm.redux_sync(word, operand, nvvm.ReduxKind[kind], s.constant(ALL_LANES))

    if value.type == word:
        return redux(value)
    # A NaN loses to all numbers, and both of these come back as one.
    loser, is_nan = _MAGNITUDE if kind == "MIN" else ~_MAGNITUDE, arith.cmpf(arith.CmpFPredicate.UNO, value, value)
    key = arith.select(is_nan, s.constant(loser), _ordered(arith.bitcast(word, value)))
    return arith.bitcast(value.type, _ordered(redux(key)))


@kernel_pass("tile-nvvm-join-shuffles")
def join_shuffles(kernel: Op, target: Target) -> None:
    """Turns the shuffles that reduce a word over a warp into one instruction."""
    if target.capability < _FIRST_WITH_REDUX or not is_enabled(kernel, "warp_reductions"):
        return
    shuffles = (op for op in walk(kernel, "tile.shuffle") if str(op.value.type) in ("i32", "f32"))
    chosen, taken = list[list[Op]](), set[Op]()
    for ops in filter(None, map(_butterfly, shuffles)):
        # Ten steps in a row hold several runs of five.
        if taken.isdisjoint(ops):
            chosen.append(ops)
            taken.update(ops)
    for ops in chosen:
        with ir.InsertionPoint(ops[-1]), ops[0].location:
            replace(ops[-1], [_reduced(ops[0].value, _KINDS[ops[-1].name])])
        for op in reversed(ops[:-1]):
            op.erase()
