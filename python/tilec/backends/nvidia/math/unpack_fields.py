"""Unpacks the fields of a parallel loop's loads, such as quantized weights, straight into pairs of 16-bit floats.

    tile.parallel { use(float(load %a[%i, %j / 2] >> %j % 2 * 4 & 15) - 8) }
    ->  load words of %a;  prmt and lop3 into %held;  tile.parallel { use(load %held[%i, %j] - %bias[%i, %j] - 8) }

One `prmt` brings two fields into the halves of a register. One `lop3` clears the rest, and sets an exponent under which
each field's lowest bit is worth 1. The subtraction of that power of two takes a whole zero point with it, exactly.

In a gemm's operand, four neighbouring lanes share each word of 4-bit weights. All four load the same 16 bytes, and
each selects its own byte of every word. Barriers are in place already, and stay ahead of the loads.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, tile
from tilec.analysis.effects import accesses_in, is_pure, orders_its_accesses
from tilec.analysis.elements import touched_by
from tilec.analysis.lanes import WIDEST, Lanes, vector_run
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import (
    Op,
    body_of,
    current_threads,
    definer,
    is_inside,
    is_unused,
    kernel_of,
    parent_of,
    statements,
    users,
    walk,
)
from tilec.ir.types import BufferType, buffer_type, parse_type
from tilec.ir.windows import scope_of, window_of
from tilec.layout import memory, ownership
from tilec.layout.digits import HOLE, Table
from tilec.target import Target
from tilec.transforms.builders.hoisting import hoisted, sources_in
from tilec.transforms.builders.positions import Placement, look_up, thread_function
from tilec.transforms.math.by_lanes import lanes
from tilec.transforms.math.small_integers import split_shift
from tilec.transforms.passes import is_enabled, kernel_pass

from .. import ptx
from ..target import converts
from .bit_fields import BitFields, Field

_E2M1 = "f4E2M1FN"
# The bits of the mantissa, and the bias of the exponent.
_FORMATS = {"f16": (10, 15), "bf16": (7, 127)}
_BOTH_HALVES, _MINUS_ZERO = 0x10001, 0x8000
_FIRST_CHIP_WITH_BFLOAT16 = 80
# A selector that takes the upper three bytes from the second operand.
_ZERO_EXTENDED = 0x4440
# All of a loop's results wait in registers, which only those that go to a fragment would do anyway.
_MOST_SLOTS = 128


class _Unpacking(NamedTuple):
    """`result` is the float `field`, or the e2m1 float whose code that is, and is exact in `element`."""

    result: ir.Value
    field: Field
    element: str
    is_e2m1: bool = False


class _Words(NamedTuple):
    """Where each thread finds the field of each slot: from which bit on, in a load of `size` bits or in a fragment."""

    bits: Table
    size: int
    slots: Table | None = None


def _is_exact(element: str, low: int, high: int) -> bool:
    return max(-low, high) <= 2 << _FORMATS[element][0]


def _fits(field: Field, element: str, fields: BitFields) -> bool:
    """Whether the result is exact, and so is what gets subtracted under any exponent."""
    low, high, _ = fields.lanes.integers.bounds(0 if field.zero is None else field.zero)
    base, low, high = 1 << _FORMATS[element][0], min(low, 0), max(high, 0)
    # A zero point for each element would take a `cvt` for each.
    if field.zero is not None and fields.lanes.run(field.zero) == 1:
        return False
    subtracted = low - field.offset - 128 * (field.width > _FORMATS[element][0]), high - field.offset + base
    return all(_is_exact(element, *each) for each in (fields.range_of(field), (low, high), subtracted))


def _with_zero_point(value: ir.Value, field: Field, fields: BitFields) -> tuple[ir.Value, Field] | None:
    """The only user of a conversion, if that adds or subtracts an integer."""
    (user, *others), integers = users(value) or [None], fields.lanes.integers
    if user is None or others or user.name not in ("arith.addf", "arith.subf") or user.lhs != value:
        return None
    converted, shift = split_shift(user.result)
    if converted == value:
        return user.result, field._replace(offset=field.offset + shift)
    zero = definer(user.rhs)
    if user.name != "arith.subf" or field.zero is not None or zero is None:
        return None
    if zero.name not in ("arith.sitofp", "arith.uitofp") or zero.operands[0].type.width not in (8, 16, 32):
        return None
    if zero.name == "arith.sitofp" or integers.bounds(zero.operands[0]).low >= 0:
        return user.result, field._replace(zero=zero.operands[0])
    with ir.InsertionPoint(user):
        return user.result, field._replace(zero=s.resize(zero.operands[0], 64, signed=False))


def _integer_unpacking(op: Op, fields: BitFields) -> _Unpacking | None:
    element = "bf16" if str(op.result.type) == "bf16" else "f16"
    field = fields.of(op.operands[0], op.name == "arith.sitofp")
    if field is None or field.width > 8 or not _fits(field, element, fields):
        return None
    # Whole bytes are quick already, unless they would go through `cvt` or be loaded by pairs.
    if (
        field.width == 8
        and element == "f16"
        and (str(op.result.type) != "f16" or scope_of(field.load.buffer) != "shared")
    ):
        return None
    value = op.result
    while (further := _with_zero_point(value, field, fields)) and _fits(further[1], element, fields):
        value, field = further
    return _Unpacking(value, field, element)


def _float_unpacking(op: Op, fields: BitFields, target: Target) -> _Unpacking | None:
    field = fields.of(op.value, False) if str(op.format.value) == _E2M1 and not converts(target, _E2M1) else None
    if field is None or (field.width, field.offset, field.zero) != (4, 0, None):
        return None
    user, *others = users(op.result)
    if not others and user.name == "arith.truncf" and target.capability >= _FIRST_CHIP_WITH_BFLOAT16:
        return _Unpacking(user.result, field, str(user.result.type), is_e2m1=True)
    return _Unpacking(op.result, field, "f16", is_e2m1=True)


def _is_separable(table: Table) -> bool:
    return bool((table == table[:1] ^ table[:, :1] ^ table[0, 0]).all())


class _Loop:
    def __init__(self, op: Op) -> None:
        self.op, self.layout, self.threads = op, get_attr(op, "layout"), current_threads(op)
        self.indices = list(body_of(op).arguments)
        self.lanes = Lanes(op, self.indices, self.layout.shape, vector_run(self.layout)[0])
        self.iterations = self.layout.table[self.threads.start : self.threads.stop]

    def _by_slot(self, table: Table) -> Table:
        return np.broadcast_to(table, self.layout.shape).ravel()[self.iterations]

    def words_of(self, field: Field) -> _Words | None:
        load, window = field.load, window_of(field.load.buffer)
        is_written = any(each.writes and each.root == window.root for each in accesses_in(self.op))
        if is_written or load.mask is not None or window.type.element == "i1":
            return None
        if not is_inside(load, self.op):
            return None
        if window.scope == "fragment":
            touched = touched_by(load, self.op) if load.result.type.width <= 32 else None
            slots = touched and ownership.slots_for(self.layout, window.layout, touched.elements)
            is_held = slots is not None and not (slots == HOLE).any()
            return _Words(self._by_slot(field.position), 32, slots.ravel()) if is_held and slots is not None else None
        if window.scope != "shared" or not len(load.indices) or sources_in(load.operands, self.op) is None:
            return None
        bits, run = window.type.bits, memory.contiguous_run(window.layout or memory.linear(window.type.shape), WIDEST)
        # Without automatic barriers, another thread may be writing the neighbours of an element.
        may_widen = is_enabled(self.op, "wide_unpacking") and is_enabled(self.op, "barriers")
        for size in (size for size in (128, 64, 32, 16, 8) if bits <= size <= bits * run):
            count = size // bits
            places = self.lanes.residues(load.indices[-1], count)
            if places is None or not (may_widen or size == max(bits, 8)):
                continue
            found = self._by_slot(places * bits + field.position)
            words = found // 32
            is_used = len(np.unique(places)) == count and len(np.unique(words)) == math.ceil(size / 32)
            if (is_used or size == max(bits, 8)) and (words == words[0]).all():
                return _Words(found, size) if (found % 32 + field.width <= 32).all() else None
        return None

    def _pairs_share_a_word(self, load: Op) -> bool:
        is_one_byte = scope_of(load.buffer) == "shared" and self.lanes.access_width(load, 1) > 1
        return vector_run(self.layout)[1] > 1 and (is_one_byte or self.lanes.run(load.result) > 1)

    def _entry(self, table: Table, pair: s.Int) -> s.Int:
        """This thread's entry of a separable table, for a pair of slots."""
        by_thread = np.concatenate([np.full(self.threads.start, HOLE), table[:, 0] ^ table[0, 0]])
        return s.xor(look_up(table[0], [pair]), thread_function(by_thread, s.thread_id(), 1 << 12))

    def _load_words(self, load: Op, words: _Words) -> ir.Value:
        """The word of each slot. LLVM merges equal loads, since nothing stands between them."""
        held = control.allocate(kernel_of(self.op), "words", BufferType((self.layout.extent,), "i32", "local"))
        placement = Placement(self.layout, s.thread_id(), np.array(self.threads))
        with control.unrolled(self.layout.extent) as slot:
            if words.slots is not None:
                word = tile.load_slot(load.result.type, load.buffer, s.value_of(look_up(words.slots, [slot])))
            else:
                mapping = dict(zip(self.indices, map(s.value_of, placement.element(slot)[0])))
                buffer, *rows, last = (hoisted(value, self.op, mapping) for value in (load.buffer, *load.indices))
                start = s.bit_and(last, -(words.size // buffer_type(load.buffer).bits))
                type_ = parse_type("i32", words.size // 32) if words.size > 32 else parse_type(f"i{words.size}")
                word = llvm.load(type_, ptx.address(buffer, [*rows, start]), alignment=words.size // 8)
                if words.size > 32:
                    # Frozen, the load stays whole.
                    word = llvm.extractelement(llvm.freeze(word), s.value_of(look_up(words.bits[0] // 32, [slot])))
            control.store(s.resize(word, 32, signed=False), held, [slot])
        return held

    def rewrite(self, unpacking: _Unpacking, words: _Words) -> None:
        field, element = unpacking.field, unpacking.element
        mantissa, bias = _FORMATS[element]
        bits = words.bits % 32
        # A field stays where it is in its byte, if that is the same on all threads and within the mantissa.
        lows = (bits % 8).min(axis=0)
        lows = np.where((lows + field.width > mantissa) | unpacking.is_e2m1, 0, lows)
        is_in_bytes = (bits % 8 + field.width <= 8).all()
        shifts = bits % 8 - lows if is_in_bytes else bits - lows
        bytes_ = (bits - shifts) // 8
        selectors = bytes_[:, ::2] | bytes_[:, 1::2] + 4 << 8
        if not all(map(_is_separable, (selectors, shifts[:, ::2], shifts[:, 1::2]))):
            return
        share_a_byte = (
            self._pairs_share_a_word(field.load) and (bytes_[:, ::2] == bytes_[:, 1::2]).all() and 0 < shifts[0, 1] < 8
        )
        share_a_byte = share_a_byte and (shifts.reshape(-1, 2) == (0, shifts[0, 1])).all() and is_in_bytes
        scales = (1 << lows).reshape(-1, 2) @ [1, 1 << 16]
        exponents = (bias + mantissa - lows << mantissa).reshape(-1, 2) @ [1, 1 << 16]
        type_ = BufferType(self.layout.shape, element, "fragment")
        held = control.allocate(kernel_of(self.op), "unpacked", type_, layout=self.layout)
        with ir.InsertionPoint(self.op):
            loaded = self._load_words(field.load, words)
            with control.unrolled(self.layout.extent // 2) as pair:
                slots = [s.value_of(s.add(s.mul(pair, 2), half)) for half in (0, 1)]
                low, high = (control.load(loaded, [slot]) for slot in slots)
                if share_a_byte:
                    # A product does the shift, on a unit that has less to do.
                    byte = ptx.permute(low, 0, self._entry(bytes_[:, ::2] | _ZERO_EXTENDED, pair))
                    both = s.mul(byte, 1 + (1 << 16 - int(shifts[0, 1])))
                else:
                    low = s.shift_right(low, self._entry(shifts[:, ::2], pair))
                    high = s.shift_right(high, self._entry(shifts[:, 1::2], pair))
                    both = ptx.permute(low, high, self._entry(selectors, pair))
                floats = _floats(both, unpacking, look_up(scales, [pair]), look_up(exponents, [pair]))
                for slot, value in zip(slots, lanes(floats)):
                    tile.store_slot(value, held, slot)
            if not unpacking.is_e2m1:
                excess = np.full_like(lows, -128) if field.width > mantissa else 1 << mantissa - lows
                subtracted = self._constants(excess - field.offset, type_)
        with ir.InsertionPoint(definer(unpacking.result)):
            value = control.load(held, self.indices)
            if not unpacking.is_e2m1:
                excess = control.load(subtracted, self.indices)
                if field.zero is not None:
                    excess = arith.addf(excess, arith.sitofp(value.type, s.resize(field.zero, 32)))
                value = arith.subf(value, excess)
            unpacking.result.replace_all_uses_with(s.convert(value, element, str(unpacking.result.type)))

    def _constants(self, table: Table, type_: BufferType) -> ir.Value:
        """A fragment with a whole number in each slot, which LLVM folds away."""
        held, least = control.allocate(kernel_of(self.op), "excess", type_, layout=self.layout), int(table.min())
        with control.unrolled(self.layout.extent) as slot:
            number = s.value_of(s.add(look_up(table - least, [slot]), least))
            tile.store_slot(arith.sitofp(parse_type(type_.element), number), held, s.value_of(slot))
        return held


def _masked(word: ir.Value, mask: s.Int, flips: s.Int) -> ir.Value:
    """`word & mask ^ flips`, which ptxas would leave as two instructions, since each has a constant."""
    operands = [word, s.value_of(mask), s.value_of(flips)]
    return llvm.InlineAsmOp(word.type, operands, "lop3.b32 $0, $1, $2, $3, 0x6a;", "=r,r,r,r").result


def _floats(word: ir.Value, unpacking: _Unpacking, scales: s.Int, exponents: s.Int) -> ir.Value:
    """The floats of the two fields in `word`, whose lowest bits are those of `scales`."""
    field, pair = unpacking.field, parse_type(unpacking.element, 2)
    (mantissa, bias), mask = _FORMATS[unpacking.element], (1 << field.width) - 1
    if unpacking.is_e2m1:
        codes = _masked(word, mask * _BOTH_HALVES, field.flips * _BOTH_HALVES)
        # The sum carries the sign up to its place. Subnormals line up, so one exact product corrects the bias.
        moved = s.add(s.mul(codes, 1 << mantissa - 1), (0x8000 - (8 << mantissa - 1)) * _BOTH_HALVES)
        kept = s.bit_and(moved, s.constant((0x8000 | 7 << mantissa - 1) * _BOTH_HALVES))
        operands = [kept, *(s.constant(half * _BOTH_HALVES) for half in (2 * bias - 1 << mantissa, _MINUS_ZERO))]
        # Under fast math, LLVM's own product would flush them.
        text = f"fma.rn.{unpacking.element}x2 $0, $1, $2, $3;"
        return llvm.bitcast(pair, llvm.InlineAsmOp(word.type, operands, text, "=r,r,r,r").result)

    def counting(part: int, flips: int) -> ir.Value:
        return llvm.bitcast(pair, _masked(word, s.mul(scales, part), s.xor(s.mul(scales, flips & part), exponents)))

    if field.width <= mantissa:
        return counting(mask, field.flips)
    # The eighth bit has no room in a bfloat16. Inverted, it makes either 128 or 256 of the number that is subtracted.
    return arith.subf(counting(0x7F, field.flips), counting(0x80, ~field.flips))


def _is_plain(loop: Op) -> bool:
    layout, threads = get_attr(loop, "layout"), current_threads(loop)
    if layout is None or "predicate" in loop.attributes or layout.factors is None or layout.extent % 2:
        return False
    is_full = len(layout.table) >= threads.stop and not (layout.table[threads.start : threads.stop] == HOLE).any()
    most = _MOST_SLOTS * (1 + any(access.writes for access in accesses_in(loop, "fragment")))
    return is_full and layout.extent <= most and not orders_its_accesses(loop)


def _is_used_scalar(op: Op, loop: Op) -> bool:
    return parent_of(op) == loop and not is_unused(op) and str(op.result.type) in ("f16", "bf16", "f32")


@kernel_pass("tile-nvvm-unpack-fields")
def unpack_fields(kernel: Op, target: Target) -> None:
    """Turns bit fields, such as quantized weights, into pairs of floats by prmt and lop3."""
    is_on = is_enabled(kernel, "fast_unpacking") and is_enabled(kernel, "field_unpacking")
    for op in walk(kernel, "tile.parallel") if is_on else ():
        conversions = [
            each for each in walk(op, "arith.sitofp", "arith.uitofp", "tile.decode") if _is_used_scalar(each, op)
        ]
        if not conversions or not _is_plain(op):
            continue
        loop = _Loop(op)
        fields = BitFields(loop.lanes)
        found = [
            _float_unpacking(each, fields, target) if each.name == "tile.decode" else _integer_unpacking(each, fields)
            for each in conversions
            # What neighbouring iterations share, such as a zero point, is converted once for them all.
            if loop.lanes.run(each.operands[0]) == 1
        ]
        for unpacking, words in [(each, loop.words_of(each.field)) for each in found if each is not None]:
            if words is not None:
                with unpacking.field.load.location:
                    loop.rewrite(unpacking, words)
        for each in reversed(statements(body_of(op))):
            if (is_pure(each) or each.name == "tile.load") and is_unused(each):
                each.erase()
