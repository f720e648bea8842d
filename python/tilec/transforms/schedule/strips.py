"""Cuts the statements that end a tile into strips of rows, which different blocks can run.

parallel i, j in [M, N] { C[y + i, x + j] = f(sums[i, j]) }
->  parallel i, j in [height, N] { C[y + first + i, x + j] = f(strip[i, j]) }
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir
from tilec.analysis.effects import ELEMENT_OPS, Access, accesses_in, by_root, by_storage, may_publish
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.ir.attributes import copy_attrs
from tilec.ir.structure import Op, body_of, clone, is_inside, replace, statements, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import window_of
from tilec.transforms.builders.copies import expand

from .graph import Declined, describe
from .spare_tiles import OUTWARD_OPS

_MOVES = ("tile.copy", "tile.fill")


def _keeps_to_its_element(access: Access, statement: Op, shape: tuple[int, ...]) -> bool:
    if (window := window_of(access.buffer)).buffer != access.root.result or not window.is_whole:
        return False
    if statement.name in _MOVES:
        return True
    is_whole = statement.name == "tile.parallel" and tuple(statement.extents) == shape
    return is_whole and access.op.name in ELEMENT_OPS and list(access.op.indices) == list(body_of(statement).arguments)


@dataclass
class Strips:
    """`cut` has the statements that touch `tiles`, which are the sums and the other buffers of their shape."""

    shape: tuple[int, ...]
    tiles: list[Op]
    cut: list[Op]

    @classmethod
    def of(cls, epilogue: list[Op], sums: list[Op], kernel: Op) -> Strips:
        """Raises `Declined` unless the other statements can run first, and in every block."""
        shapes, accesses = {buffer_type(root.result).shape for root in sums}, {op: accesses_in(op) for op in epilogue}
        if len(shapes) != 1 or len(shape := min(shapes)) != 2 or 1 in shape:
            raise Declined("the sums are not tiles of one shape")
        own = by_root([each for op in epilogue for each in accesses[op] if each.scope != "global"])
        tiles = [root for root in own if buffer_type(root.result).shape == shape]
        for root, everywhere in by_root(accesses_in(kernel)).items():
            if root in tiles and root not in sums and len(everywhere) > len(own[root]):
                raise Declined(f"'{root.label.value}' is also used before the loop ends")
        cut, needed = list[Op](), set[Op]()
        for op in epilogue:
            inside = [each for each in accesses[op] if each.root in tiles]
            writes = [each for each in accesses[op] if each.writes and each.root not in tiles]
            is_ordered = any(may_publish(each.op) for each in accesses[op]) or walk(op, *OUTWARD_OPS)
            if inside:
                suits = all(_keeps_to_its_element(each, op, shape) for each in inside)
                suits &= "loop_layout" not in op.attributes and all(each.scope == "global" for each in writes)
                cut, needed = [*cut, op], needed | {each.root for each in accesses[op]}
            else:
                suits = not any(each.scope == "global" or each.root in needed for each in writes)
            if is_ordered or not suits:
                raise Declined(f"{describe(op)} needs the whole tile")
        for meeting in by_storage(
            [each for op in epilogue for each in accesses[op] if each.scope == "global"]
        ).values():
            first = next(op for op in epilogue if is_inside(meeting[0].op, op) or meeting[0].op == op)
            if any(each.writes for each in meeting) and any(each not in accesses[first] for each in meeting):
                raise Declined(f"several statements touch '{meeting[0].root.label.value}'")
        return cls(shape, tiles, cut)

    def allocate(self, kernel: Op, height: int) -> dict[Op, ir.Value]:
        """A fragment for one strip of each tile."""
        shape = height, self.shape[1]
        types = {root: buffer_type(root.result)._replace(shape=shape, scope="fragment") for root in self.tiles}
        return {root: control.allocate(kernel, root.label.value, type_) for root, type_ in types.items()}

    def build(self, held: dict[Op, ir.Value], first: s.Int, height: int) -> None:
        """Moves the cut statements to the insertion point, for the rows from `first`."""
        strips = {root.result: strip for root, strip in held.items()}
        for op in (expand(op) if op.name in _MOVES else op for op in self.cut):
            strip = control.new_parallel((height, self.shape[1]))
            copy_attrs(op, strip, ["eviction_policy"])
            with ir.InsertionPoint(body_of(strip)):
                i, j = body_of(strip).arguments
                mapping = dict(zip(body_of(op).arguments, (row := s.value_of(s.add(first, i)), j)))
                with control.when(s.compare("slt", row, self.shape[0]) if self.shape[0] % height else None):
                    for each in statements(body_of(op)):
                        clone(each, mapping)
            for each in (each for each in walk(strip, "tile.load", "tile.store") if each.buffer in strips):
                with ir.InsertionPoint(each):
                    if each.name == "tile.load":
                        replace(each, [control.load(strips[each.buffer], (i, j))])
                    else:
                        control.store(each.value, strips[each.buffer], (i, j))
                        each.erase()
            op.erase()
