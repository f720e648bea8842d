"""Builds the body of a loop once for several neighbouring iterations, which are called lanes.

Accesses happen in program order, each in the widest pieces that are proved contiguous and aligned. Pure arithmetic is
built on demand: as a vector where a store wants it, and for single lanes where an index does. Whatever cannot be done
for all lanes at once is done lane by lane, so every body can be built at every width. So are the statements
that pass a variable from one iteration to the next, all together.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from tilec._mlir import ir
from tilec._mlir.dialects import scf, tile, vector
from tilec.analysis.effects import ELEMENT_OPS, ONCE_OPS, is_pure
from tilec.analysis.interleaving import Group, interleaved_groups
from tilec.analysis.lanes import Lanes
from tilec.analysis.threads.recurrences import recurrence_in
from tilec.analysis.uniformity import terminator_of
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import get_attr
from tilec.ir.structure import Op, blocks_of, definer, home_of, is_inside, statements, users
from tilec.ir.types import buffer_type, lanes_of, parse_type
from tilec.ir.windows import is_multimem, scope_of, window_of
from tilec.target import Target
from tilec.transforms.builders.element_ops import rebuild_access
from tilec.transforms.builders.wide_accesses import widest_bytes
from tilec.transforms.math.by_lanes import from_lanes, lanes
from tilec.transforms.math.small_integers import Conversion, convert_in_pairs, find_conversion
from tilec.transforms.passes import is_enabled

_ALL_LANES = -1
_SCALAR_OPS = ("tile.lookup", "tile.dot", "tile.math", "tile.pure_asm", "tile.pure_call")


@dataclass
class Loop:
    """What stays the same while a loop's body is built."""

    op: Op
    lanes: Lanes
    target: Target
    # Builds the slot that a fragment access touches on one lane, given the indices of the serial loops round it.
    slot_of: Callable[[Op, int, Callable[[ir.Value], ir.Value]], s.Int] | None = None
    # Of the threads that run an iteration, only those where this holds may change memory.
    leader: ir.Value | None = None
    moves: dict[Op, Op] = field(default_factory=dict)

    @cached_property
    def groups(self) -> dict[Op, tuple[Group, int]]:
        """The accesses that go together, each with how many iterations one instruction serves."""
        found = {} if self.moves or not is_enabled(self.op, "interleaving") else interleaved_groups(self.op)
        widths = {
            group: self.lanes.group_width(group.members[0], len(group.members), widest_bytes(group.anchor, self.target))
            for group in found.values()
            if min(map(self.lanes.run, group.anchor.indices)) == 1
        }
        return {op: (group, widths[group]) for op, group in found.items() if widths.get(group)}

    def access_width(self, op: Op) -> int:
        if op in self.groups:
            return self.groups[op][1]
        if op.name != "tile.atomic":
            return self.lanes.access_width(op, widest_bytes(op, self.target))
        type_ = buffer_type(op.buffer)
        limit = self.target.atomic_vector_bytes(get_attr(op, "combiner"), type_.element, type_.scope)
        return 1 if users(op.result) else self.lanes.access_width(op, limit)


class Body:
    """Builds ops for `width` lanes, starting at lane `first` of the loop's vector."""

    def __init__(self, loop: Loop, width: int, outer: Callable[[ir.Value, int], ir.Value], first: int = 0) -> None:
        self.loop, self.width, self._outer, self._first = loop, width, outer, first
        # The results of ops with effects, as equal pieces; and whatever has been built from them.
        self._pieces: ChainMap[ir.Value, list[ir.Value]] = ChainMap()
        self._built: ChainMap[tuple[ir.Value, int], ir.Value] = ChainMap()

    def _run(self, value: ir.Value) -> int:
        return 1 if self.width == 1 else min(self.loop.lanes.run(value), self.width)

    def lane(self, value: ir.Value, lane: int = 0) -> ir.Value:
        """`value` on one lane."""
        home = home_of(value)
        if not is_inside(home, self.loop.op):
            return value
        lane -= lane % self._run(value)
        if (value, lane) not in self._built:
            if value in self._pieces:
                piece = self._pieces[value][lane * len(self._pieces[value]) // self.width]
                built = piece if lanes_of(piece) == 1 else vector.extract(piece, [], [lane % lanes_of(piece)])
            elif definer(value) is not None and is_pure(home):
                built = _like(value, 1, [self.lane(operand, lane) for operand in home.operands])
            else:
                built = self._outer(value, lane)
            self._built[value, lane] = built
        return self._built[value, lane]

    def _lane_for_region(self, lane: int, value: ir.Value, _: int) -> ir.Value:
        """`value` on one lane, built in a region whose values this body cannot use again."""
        self._built = self._built.new_child()
        built = self.lane(value, lane)
        self._built = self._built.parents
        return built

    def vector(self, value: ir.Value) -> ir.Value:
        """`value` on all lanes."""
        if (value, _ALL_LANES) not in self._built:
            op, type_ = definer(value), ir.VectorType.get([self.width], value.type)
            pieces = self._pieces.get(value, ())
            if len(pieces) == 1 and lanes_of(pieces[0]) == self.width:
                built = pieces[0]
            elif self._run(value) == self.width:
                built = vector.broadcast(type_, self.lane(value))
            elif (conversion := self._small_conversion(value)) is not None:
                built = convert_in_pairs(conversion, self.width, self.lane)
            elif op is not None and is_pure(op) and op.name not in _SCALAR_OPS:
                built = _like(value, self.width, [self.vector(operand) for operand in op.operands])
            else:
                built = vector.from_elements(type_, [self.lane(value, lane) for lane in range(self.width)])
            self._built[value, _ALL_LANES] = built
        return self._built[value, _ALL_LANES]

    def _small_conversion(self, value: ir.Value) -> Conversion | None:
        conversion = find_conversion(value, self.loop.lanes.integers)
        return conversion if conversion and is_enabled(self.loop.op, "fast_unpacking") else None

    def _piece(self, value: ir.Value, start: int, width: int) -> ir.Value:
        if self._run(value) == self.width and width == 1:
            return self.lane(value)
        whole = self.vector(value)
        if width == 1:
            return vector.extract(whole, [], [start])
        return whole if width == self.width else vector.shuffle(whole, whole, list(range(start, start + width)))

    def build(self, block: ir.Block) -> None:
        recurrence = recurrence_in(block, self.loop.lanes, self.width) if self.width > 1 else []
        for op in statements(block):
            if recurrence and op == recurrence[-1]:
                self._by_lanes(recurrence)
            elif not is_pure(op) and op not in recurrence:
                with op.location:
                    self._statement(op)

    def _by_lanes(self, ops: list[Op]) -> None:
        """Builds all of `ops` for one lane, then for the next."""
        results: dict[ir.Value, list[ir.Value]] = {}
        for lane in range(self.width):
            single = Body(self.loop, 1, partial(self._lane_for_region, lane), self._first + lane)
            for op in ops:
                with op.location:
                    single._statement(op)
            for value in single._pieces:
                results.setdefault(value, []).append(single.lane(value))
        self._pieces.update(results)

    def _statement(self, op: Op) -> None:
        uniform = all(self._run(operand) == self.width for operand in op.operands)
        if op.name in ELEMENT_OPS:
            self._fragment_access(op) if scope_of(op.buffer) == "fragment" and self.loop.slot_of else self._access(op)
        elif op.name == "scf.if" and uniform:
            self._branch(op)
        elif self.width == 1 or (op.name == "scf.for" and uniform and not len(op.results)):
            self._same_op(op)
        else:
            self._by_lanes([op])

    def _region(self, block: ir.Block, into: ir.Block, widths: list[int]) -> None:
        """Builds a block, with its terminator, whose operands have `widths`."""
        self._pieces, self._built = self._pieces.new_child(), self._built.new_child()
        self._pieces.update((old, [new]) for old, new in zip(block.arguments, into.arguments))
        with ir.InsertionPoint(into):
            self.build(block)
            end = terminator_of(block)
            ir.Operation.create(end.name, [], [self._piece(value, 0, w) for value, w in zip(end.operands, widths)])
        self._pieces, self._built = self._pieces.parents, self._built.parents

    def _branch(self, op: Op) -> None:
        widths = [1 if self._run(result) == self.width else self.width for result in op.results]
        types = [parse_type(str(result.type), width) for result, width in zip(op.results, widths)]
        branch = scf.IfOp(self.lane(op.condition), types, has_else=len(blocks_of(op)) > 1)
        for block, into in zip(blocks_of(op), blocks_of(branch)):
            self._region(block, into, widths)
        self._pieces.update((old, [new]) for old, new in zip(op.results, branch.results))

    def _same_op(self, op: Op) -> None:
        operands = [self.lane(operand) for operand in op.operands]
        types = [result.type for result in op.results]
        with control.when(self.loop.leader if op.name in ONCE_OPS else None):
            new = ir.Operation.create(op.name, types, operands, _attributes(op), regions=len(op.regions))
        for region, block in zip(new.regions, blocks_of(op)):
            into = region.blocks.append(*(argument.type for argument in block.arguments))
            self._region(block, into, [1] * len(terminator_of(block).operands))
        self._pieces.update((old, [new]) for old, new in zip(op.results, new.results))

    def _fragment_access(self, op: Op) -> None:
        assert self.loop.slot_of is not None
        buffer = self.lane(op.buffer)
        count = 1 if op.name == "tile.load" and self._run(op.result) == self.width else self.width
        slots = [s.value_of(self.loop.slot_of(op, self._first + lane, self.lane)) for lane in range(count)]
        if op.name == "tile.load":
            self._pieces[op.result] = [tile.load_slot(op.result.type, buffer, slot) for slot in slots]
        else:
            for lane, slot in enumerate(slots):
                tile.store_slot(self._piece(op.value, lane, 1), buffer, slot)

    def _access(self, op: Op) -> None:
        if op in self.loop.moves.values():
            return
        if op in self.loop.groups:
            group, width = self.loop.groups[op]
            if op == group.anchor:
                self._group(group, min(width, self.width))
            return
        source = self.loop.moves.get(op)
        width = min(self.loop.access_width(each) for each in (op, source or op)) if self.width > 1 else 1
        width = min(width, self.width)
        step = max(width, self._run(op.result)) if op.name == "tile.load" else width
        pieces = []
        with control.when(self._condition_of(op)):
            self._built = self._built.new_child()
            for start in range(0, self.width, step):
                if source is not None:
                    self._move(source, op, start, width)
                else:
                    value = None if op.name == "tile.load" else self._piece(op.value, start, width)
                    compares = op.name == "tile.atomic" and op.expected is not None
                    expected = self.lane(op.expected, start) if compares else None
                    place = self._place(op, start)
                    pieces += rebuild_access(op, value, *place, width, self.lane(op.buffer), expected).results
            self._built = self._built.parents
        if len(op.results):
            self._pieces[op.result] = pieces

    def _condition_of(self, op: Op) -> ir.Value | None:
        is_by_all = op.name == "tile.load" or scope_of(op.buffer) == "local"
        # Without automatic barriers, each replica may read back at once what it has stored.
        is_by_all |= op.name == "tile.store" and scope_of(op.buffer) == "shared" and not is_enabled(op, "barriers")
        return None if is_by_all else self.loop.leader

    def _group(self, group: Group, width: int) -> None:
        (members, op), count, loaded = group, len(group.members), []
        with control.when(self._condition_of(op)):
            self._built = self._built.new_child()
            for start in range(0, self.width, width):
                (*rows, last), mask = self._place(op, start)
                indices, value = [*rows, s.value_of(s.sub(last, members.index(op)))], None
                if op.name == "tile.store":
                    parts = [self._piece(each.value, start + lane, 1) for lane in range(width) for each in members]
                    value = from_lanes(parts)
                loaded += rebuild_access(op, value, indices, mask, width * count, self.lane(op.buffer)).results
            self._built = self._built.parents
        for n, member in enumerate(members if loaded else ()):
            self._pieces[member.result] = [part for whole in loaded for part in lanes(whole)[n::count]]

    def _place(self, op: Op, lane: int) -> tuple[list[ir.Value], ir.Value | None]:
        return [self.lane(index, lane) for index in op.indices], None if op.mask is None else self.lane(op.mask, lane)

    def _move(self, load: Op, store: Op, lane: int, width: int) -> None:
        (source, mask), (destination, _) = self._place(load, lane), self._place(store, lane)
        buffers = self.lane(load.buffer), self.lane(store.buffer)
        if width * buffer_type(load.buffer).bits / 8 in self.loop.target.async_move_sizes:
            tile.AsyncMoveOp(
                buffers[0], source, buffers[1], destination, width, mask=mask, eviction_policy=load.eviction_policy
            )
        else:
            value = rebuild_access(load, None, source, mask, width, buffers[0]).result
            rebuild_access(store, value, destination, None, width, buffers[1])


def find_moves(stores: list[Op]) -> dict[Op, Op]:
    """The stores that only pass on what a load from global memory gave, each with that load."""
    moves: dict[Op, Op] = {}
    for store in stores:
        load = definer(store.value)
        if load is not None and load.name == "tile.load" and scope_of(load.buffer) == "global":
            root = window_of(load.buffer).root
            plain = "padding" not in root.attributes and "order" not in load.attributes and not is_multimem(root)
            if plain and users(load.result) == [store] and store.mask is None:
                moves[store] = load
    return moves


def _attributes(op: Op) -> dict[str, Any]:
    attributes = op.attributes
    return {attributes[i].name: attributes[i].attr for i in range(len(attributes))}


def _like(value: ir.Value, width: int, operands: list[ir.Value]) -> ir.Value:
    """Builds the op that gives `value` again, for `width` lanes."""
    op = home_of(value)
    types = [result.type if width == 1 else ir.VectorType.get([width], result.type) for result in op.results]
    twin = ir.Operation.create(op.name, types, operands, _attributes(op), loc=op.location)
    return twin.results[value.result_number]
