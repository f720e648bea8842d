"""Counts the work of each kernel of a traced program.

Trip counts and conditions are evaluated on a sample of the grid and of the loops round them, so a causal loop counts
for what it does.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.analysis.effects import ELEMENT_OPS, accesses_in
from tilec.analysis.evaluation import evaluate, leaves
from tilec.analysis.gemms import Gemm
from tilec.analysis.live_ranges import is_load
from tilec.deep_stack import on_deep_stack
from tilec.ir.attributes import get_attr
from tilec.ir.context import new_context
from tilec.ir.control import NUM_STAGES
from tilec.ir.diagnostics import line_of
from tilec.ir.effects import COLLECTIVE_OPS
from tilec.ir.structure import Op, blocks_of, body_of, definer, enclosing, home_of, statements, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import root_of, window_of
from tilec.target import Target
from tilec.transforms.passes import CLEAN_UP

from .axes import Axes, Sources
from .workload import ALU, LOAD, PRECISE_ALU, SPECIAL_FUNCTION, STORE, Buffer, Cost, Loop, Product, Workload

_GUESSED_SIZE, _GUESSED_TRIPS = 4096, 16
_BLOCKS_SAMPLED, _TRIPS_SAMPLED, _LOOPS_SAMPLED = 32, 8, 2
# About how many instructions it takes to round what the special function unit gives.
_REFINEMENTS = {"exp2": 3, "rsqrt": 3, "exp": 7, "sqrt": 7, "divf": 8, "tanh": 14, "log": 18, "log2": 18, "erf": 20}
_REFINEMENTS |= dict.fromkeys(("log10", "log1p", "expm1", "sin", "cos", "tan", "powf"), 24)


class _Place(NamedTuple):
    """`runs` says how often a tile gets here. Its last three axes sample the grid, and the others the loops."""

    runs: Any
    loops: tuple[int, ...] = ()
    indices: tuple[ir.Value, ...] = ()


class _Counter:
    def __init__(self, kernel: Op, arguments: Mapping[int, int]) -> None:
        self._kernel, self._arguments = kernel, arguments
        self._guessed_arguments: set[int] = set()
        self._guessed: list[Op] = []
        self._samples: dict[ir.Value, Any] = {}
        self._grid = [max(self._size(extent), 0) for extent in kernel.grid]
        for op in walk(kernel, "tile.block_id"):
            extent = (*self._grid, 1, 1)[op.axis.value]
            count = min(max(extent, 1), _BLOCKS_SAMPLED)
            self._samples[op.result] = _spread(extent, count, op.axis.value)
        self._loops = {op: number for number, op in enumerate(walk(kernel, "scf.for", "scf.while"))}
        self._sources = Sources(kernel)
        self._axes = Axes(kernel, self._sources, self._loops, self._size)
        self._costs: dict[tuple[str, tuple[int, ...], tuple[int, ...]], float] = Counter()  # type: ignore[assignment]
        self._traffic: dict[tuple[Op, str], float] = Counter()  # type: ignore[assignment]
        self._products: list[Product] = []
        self._bodies: dict[Op, _Place] = {}
        self._count(body_of(kernel), _Place(np.ones((1, 1, 1))))

    def _sample(self, value: ir.Value) -> Any:
        """None if data or the thread decides."""
        grids = {}
        for leaf in leaves(value):
            if home_of(leaf).name == "func.func":
                self._guessed_arguments |= {leaf.arg_number} - self._arguments.keys()
                grids[leaf] = np.array(self._arguments.get(leaf.arg_number, _GUESSED_SIZE))
            elif leaf in self._samples:
                grids[leaf] = self._samples[leaf]
            else:
                return None
        return evaluate(value, grids)

    def _size(self, value: ir.Value) -> int:
        return _GUESSED_SIZE if (found := self._sample(value)) is None else int(found.max())

    def _add(self, unit: str, amount: float, axes: Iterable[int | None], place: _Place) -> float:
        total = amount * float(np.mean(place.runs))
        self._costs[unit, tuple(sorted(each for each in axes if each is not None)), place.loops] += total
        return total

    def _count(self, block: ir.Block, place: _Place) -> None:
        for op in statements(block):
            if op.name in ("scf.for", "scf.while"):
                self._count_loop(op, place)
            elif op.name == "scf.if":
                self._count_branch(op, place)
            elif op.name == "tile.parallel":
                self._count(body_of(op), place._replace(indices=tuple(body_of(op).arguments)))
            elif len(op.regions):
                self._count(body_of(op), place)
            elif op.name == "tile.gemm":
                gemm, runs = Gemm.of(op), float(np.mean(place.runs))
                facts = gemm.a.bits, gemm.a.in_registers, gemm.is_sparse, runs, place.loops
                self._products.append(Product(line_of(op), (gemm.m, gemm.n, gemm.k), self._axes.of_gemm(gemm), *facts))
            elif op.name in COLLECTIVE_OPS and accesses_in(op):
                self._count_tile_op(op, place)
            else:
                self._count_element_op(op, place)

    def _count_loop(self, loop: Op, place: _Place) -> None:
        bounds: list[Any] = [self._sample(each) for each in loop.operands[:3]] if loop.name == "scf.for" else [None]
        if any(each is None for each in bounds):
            trips = _GUESSED_TRIPS
            self._guessed.append(loop)
        else:
            start, stop, step = bounds
            trips, depth = np.maximum(-((start - stop) // np.maximum(step, 1)), 0), len(place.loops)
            count = _TRIPS_SAMPLED if depth < _LOOPS_SAMPLED else 1
            self._samples[loop.induction_variable] = start + step * _spread(trips, count, 3 + depth)
        inner = self._bodies[loop] = place._replace(runs=place.runs * trips, loops=(*place.loops, self._loops[loop]))
        for block in blocks_of(loop):
            self._count(block, inner)

    def _count_branch(self, branch: Op, place: _Place) -> None:
        taken, sides = self._sample(branch.condition), blocks_of(branch)
        if taken is None:
            is_of_data = any(home_of(each).name in ELEMENT_OPS for each in self._sources.of(branch.condition))
            # A condition on the element's place is mostly a guard, and holds.
            taken = 1 / len(sides) if is_of_data else 1
            self._guessed += [branch] * (is_of_data and bool(walk(branch, *COLLECTIVE_OPS)))
        for side, share in zip(sides, (taken, 1 - taken)):
            self._count(side, place._replace(runs=place.runs * share))

    def _count_tile_op(self, op: Op, place: _Place) -> None:
        accesses = accesses_in(op)
        windows = [window_of(each.buffer) for each in accesses]
        largest = max(windows, key=lambda each: math.prod(each.shape))
        size, axes = math.prod(largest.shape), self._axes.of_window(largest)
        for access, window in zip(accesses, windows):
            if access.scope == "global":
                unit = STORE if access.writes else LOAD
                self._traffic[access.root, unit] += self._add(unit, size * window.type.bits / 8, axes, place)
        # Conversions go in pairs.
        is_converted = len({each.type.element for each in windows}) > 1
        self._add(ALU, size * (op.name == "tile.reduce" or is_converted / 2), axes, place)

    def _count_element_op(self, op: Op, place: _Place) -> None:
        """An op runs once for each value of the indices on which it depends."""
        is_access = op.name in ELEMENT_OPS and buffer_type(op.buffer).scope == "global"
        if not is_access and not op.name.startswith(("arith.", "math.", "tile.encode", "tile.decode", "tile.math")):
            return
        sources = self._sources.of(*(op.indices if is_access else op.operands))
        homes = {home_of(each).name for each in sources}
        own = [each for each in place.indices if each in sources]
        count = math.prod(home_of(each).extents[each.arg_number] for each in own)
        if not place.indices and ("tile.thread_id" in homes or not is_access):
            count = self._kernel.threads.value
        axes = self._axes.of_indices(own)
        if is_access:
            unit, value = (LOAD, op.result) if op.name == "tile.load" else (STORE, op.value)
            lanes = value.type.shape[0] if isinstance(value.type, ir.VectorType) else 1
            moved = count * lanes * buffer_type(op.buffer).bits / 8
            self._traffic[root_of(op.buffer), unit] += self._add(unit, moved, axes, place)
        elif (name := op.name.partition(".")[2]) in _REFINEMENTS:
            self._add(SPECIAL_FUNCTION, count, axes, place)
            self._add(PRECISE_ALU, count * _REFINEMENTS[name], axes, place)
        # Arithmetic on indices mostly folds into addresses, and a sum into its product.
        elif "tile.load" in homes and not (name in ("addf", "subf") and any(map(_is_product, op.operands))):
            self._add(ALU, count, axes, place)

    def _main_loop(self) -> Op | None:
        """Of the loops with whole-tile work, the one whose own statements load the most."""

        def weight(loop: Op) -> tuple[float, float]:
            last = (self._loops[loop],)
            loaded = sum(amount for (unit, _, at), amount in self._costs.items() if unit == LOAD and at[-1:] == last)
            return loaded, sum(each.multiplications for each in self._products if each.loops[-1:] == last)

        loops = [loop for loop in self._loops if walk(loop, *COLLECTIVE_OPS) and any(weight(loop))]
        return max(loops, key=weight, default=None)

    def _hot_buffers(self, scope: str, opened: Op | None = None) -> set[Op]:
        """Those that are live at the statement where they take the most room: at the top level, or in `opened`."""

        def tile_statements(block: ir.Block) -> list[Op]:
            return [op for op in statements(block) if len(op.regions) or op.name in COLLECTIVE_OPS]

        program: list[Op] = []
        touched: list[set[Op]] = []
        for op in tile_statements(body_of(self._kernel)):
            parts = tile_statements(blocks_of(op)[-1]) if opened is not None and op == opened else [op]
            # What comes into a loop stays for all of its trips.
            held = {access.root for access in accesses_in(op, scope)} & set().union(*touched)
            program += parts
            touched += [held | {access.root for access in accesses_in(each, scope)} for each in parts]
        live = []
        for place, op in enumerate(program):
            # A statement that passes over its elements once can reuse the registers that it is the last to read.
            is_held = scope != "fragment" or op.name not in ("tile.parallel", "tile.copy", "tile.reduce")
            live.append(set().union(*touched[: place + 1]) & set().union(*touched[place + (not is_held) :]))
        return max(live, key=lambda roots: sum(map(_bits_in, roots)), default=set())

    def _buffers(self, main: Op | None) -> Iterable[Buffer]:
        depths: dict[Op, int] = {}
        rings: set[Op] = set()
        for op in walk(self._kernel, "tile.copy", "tile.parallel"):
            if (loop := enclosing(op, "scf.for", "scf.while")) and is_load(op) and "asynchronous" not in op.attributes:
                filled = {access.root for access in accesses_in(op, "shared") if access.writes}
                stages = get_attr(loop, NUM_STAGES, 0)
                if main is not None and (loop == main or (stages and stages == get_attr(main, NUM_STAGES))):
                    rings |= filled
                else:
                    depths |= dict.fromkeys(filled, max(stages, 1))
        hot = self._hot_buffers("shared") | self._hot_buffers("fragment", main) | rings
        for op in walk(self._kernel, "tile.alloc"):
            type_, axes = buffer_type(op.result), self._axes.of_window(window_of(op.result))
            if type_.scope in ("shared", "fragment"):
                shape = (1 if op in rings else depths.get(op, 1), *type_.shape)
                yield Buffer(type_.scope, shape, (None, *axes), type_.bits, op in rings, op in hot)

    def workload(self, fast_math: bool) -> Workload:
        kernel, main, tiles = self._kernel, self._main_loop(), math.prod(self._grid)
        loop, unevenness = None, 1.0
        if main is not None:
            runs, loops, _ = self._bodies[main]
            loop = Loop(line_of(main), loops[-1], float(np.mean(runs)), loops, get_attr(main, NUM_STAGES, 0))
            unevenness = float(runs.mean(tuple(range(runs.ndim - 3))).max() / loop.trips)
        sizes = {
            root: math.prod(map(self._size, root.sizes)) * buffer_type(root.result).bits / 8
            for root, _ in self._traffic
        }
        return Workload(
            kernel.label.value,
            line_of(kernel),
            kernel.threads.value,
            bool(walk(kernel, "tile.thread_id", "tile.threads", "tile.placed")),
            fast_math or "fast_math" in kernel.attributes,
            tiles,
            unevenness,
            self._axes.axes,
            tuple(Cost(unit, amount, axes, loops) for (unit, axes, loops), amount in self._costs.items() if amount),
            tuple(self._products),
            tuple(self._buffers(main)),
            loop,
            sum(min(sizes[root], moved * tiles) for (root, _), moved in self._traffic.items()),
            frozenset(self._guessed_arguments),
            tuple(dict.fromkeys(map(line_of, self._guessed))),
        )


def _spread(extent: Any, count: int, axis: int) -> Any:
    """`count` indices below `extent`, evenly spaced, along that axis from the end of an array."""
    shares = (np.arange(count) + 0.5) / count
    return (shares.reshape(-1, *[1] * axis) * extent).astype(np.int64)


def _is_product(value: ir.Value) -> bool:
    return (op := definer(value)) is not None and op.name == "arith.mulf"


def _bits_in(alloc: Op) -> int:
    type_ = buffer_type(alloc.result)
    return type_.size * type_.bits


@on_deep_stack
def workloads_of(text: str, target: Target, arguments: Mapping[int, int], fast_math: bool = False) -> list[Workload]:
    """One for each kernel of traced IR. `arguments` has the values of its symbols and scalars, by their numbers."""
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        CLEAN_UP.run(module.operation, target)
        return [_Counter(kernel, arguments).workload(fast_math) for kernel in walk(module.operation, "tile.kernel")]
