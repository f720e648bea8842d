"""Wraps a kernel's body in a `tile.work_loop`, and decides how its tiles are handed out.

| Property | Applies to |
|---|---|
| Persistence | A kernel with a producer, which then loads the next tile under this one's epilogue |
| A counter in place of a static stride | Tiles whose trips depend on their place or on data, or that may be empty |
| Cluster launch control in place of either | Such tiles, and grids of several waves, on a chip that has it |
| Longest first | Trips that only rise or only fall along one axis |
| Rasterization | `T.use_swizzle`, or else gemms with an operand for each row and one for each column of the grid |
| Multicast | Neighbours that take the same steps and load a common operand, if they are many or that is dear |
| Ping-pong | Loops that only multiply, if the registers hold a second team of consumers |
"""

from __future__ import annotations

import math
from collections.abc import Collection

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.effects import accesses_in
from tilec.analysis.footprint import bytes_without_reuse, registers_needed
from tilec.analysis.gemms import choose_implementation
from tilec.analysis.integers import Integers
from tilec.analysis.live_ranges import is_load, pipelined_loop_round
from tilec.ir import control
from tilec.ir.attributes import copy_attrs, enum_attr, get_attr, set_attr
from tilec.ir.diagnostics import remark
from tilec.ir.effects import COLLECTIVE_OPS
from tilec.ir.scalars import known
from tilec.ir.structure import Op, at_end, body_of, captured_by, enclosing, move_into, statements, walk
from tilec.ir.windows import root_of, window_of
from tilec.target import Target
from tilec.transforms.builders.halves import halves
from tilec.transforms.passes import is_enabled, kernel_pass, rely_on
from tilec.transforms.schedule.completions import flying_gemms
from tilec.transforms.schedule.expander.tile_order import PANEL
from tilec.transforms.schedule.graph import Graph
from tilec.transforms.schedule.occupancy import (
    added_threads,
    bytes_for_one_team,
    instructions_fit,
    resident_blocks,
    role_budgets,
)
from tilec.transforms.schedule.plan import Schedule, is_explicit
from tilec.transforms.schedule.tile_dependence import TileDependence

from .costs import LEAST_SHARING_GAIN, cycles_of, load_cycles, requests_for_a_line

_ADDRESSING_REGISTERS = 56
_HALF_THE_REGISTERS = 32768
# A guess at the length of a loop that only a call can tell.
_MANY_TRIPS = 64
# As a share of a trip's other cycles. Attention's backward pass has 0.15, and loses 2% in pairs.
_LEAST_LOADING = 0.25


class _Planner:
    def __init__(self, kernel: Op, target: Target) -> None:
        self.kernel, self.target, self.graph = kernel, target, Graph(kernel)
        self.schedule, self.tiles = Schedule.read(self.graph), TileDependence(self.graph)
        self.produced = [] if is_explicit(kernel) else [node.op for node in self.schedule.assigned]
        static = [extent for extent in self.tiles.extents if isinstance(extent, int)]
        # None if only a call can tell.
        self.count = math.prod(static) if len(static) == len(self.tiles.extents) else None
        # Blocks that wait for one another may need to be resident together, or to start in order.
        self.waits = [op for op in self.graph.acquires if enclosing(op, "scf.while") and op.name != "tile.cluster_wait"]
        self.is_ordered = bool(self.waits) or any(name in kernel.attributes for name in ("cluster", "cooperative"))

    def has_at_least(self, count: int) -> bool:
        return self.count is None or self.count >= count

    def has_waves(self, count: int) -> bool:
        return self.has_at_least(count * self.target.multiprocessors)

    def longest_first(self) -> tuple[int, int] | None:
        loops = [op for op in walk(self.kernel, "scf.for") if control.NUM_STAGES in op.attributes]
        if self.is_ordered or "panel" in self.kernel.attributes or not is_enabled(self.kernel, "block_balancing"):
            return None
        if walk(self.kernel, "tile.wait"):
            # The program has put its tiles in the order in which their flags come.
            return None
        loops = [each for loop in loops for each in self.tiles.counting_loops(loop) or [loop]]
        axes = self.tiles.varies_along([bound for loop in loops for bound in loop.operands])
        return next(((axis, trend) for axis in sorted(axes) if (trend := self.tiles.trend(loops, axis))), None)

    def wants_panels(self) -> bool:
        extents = self.tiles.extents
        if self.is_ordered or len(extents) < 2 or not is_enabled(self.kernel, "rasterization"):
            return False
        if (
            self.tiles.wait_for_earlier
            or not self.has_waves(2)
            or (isinstance(extents[0], int) and extents[0] <= PANEL)
        ):
            return False
        loops = {loop for gemm in walk(self.kernel, "tile.gemm") if (loop := pipelined_loop_round(gemm))}
        loads = [op for loop in loops for op in walk(loop, "tile.copy", "tile.parallel") if is_load(op)]
        axes = [self.tiles.varies_along(captured_by(op)) & {0, 1} for op in loads]
        return {0} in axes and {1} in axes

    def policy(self) -> str:
        kernel = self.kernel
        if not self.produced or self.count == 1 or not is_enabled(kernel, "persistence"):
            return "one"
        is_even = not self.tiles.varies_along(self.tiles.controls_round(self.produced))
        if self.is_ordered:
            reason = "they wait for one another" if self.waits else "they are launched together"
        # Rings never fall idle in a persistent block, so nothing can reuse their bytes.
        elif (needed := bytes_without_reuse(kernel)) > self.target.shared_capacity:
            reason = f"their shared buffers would all be live at once, and take {needed} bytes; use fewer stages"
        elif self._may_cancel() and (not is_even or self.has_waves(2)):
            return "cancel"
        elif not is_even and "dependent" in kernel.attributes:
            reason = "their work is unequal, and a launch that may overlap the one before cannot have a counter"
        else:
            return "stride" if is_even else "counter" if is_enabled(kernel, "tile_counter") else "one"
        if self.has_waves(2):
            remark((*self.waits, kernel)[0], f"the blocks are not persistent: {reason}")
        return "one"

    def _may_cancel(self) -> bool:
        """The hardware promises no order among the blocks that it cancels, and a wait for flags may count on one."""
        kernel = self.kernel
        return self.target.cancels_blocks and is_enabled(kernel, "launch_control") and not walk(kernel, "tile.wait")

    def suits_ping_pong(self) -> bool:
        kernel, gemms, flying = self.kernel, walk(self.kernel, "tile.gemm"), flying_gemms(self.graph, self.target)
        if not is_enabled(kernel, "tile_ping_pong") or not is_enabled(kernel, "register_budgets"):
            return False
        if not gemms or len(flying) < len(gemms) or not self.has_waves(2) or "min_blocks_per_sm" in kernel.attributes:
            return False
        # Tensor memory is allocated once for a block, and a second accumulator there hides the epilogue.
        if any((each := choose_implementation(gemm, self.target)) and each.reaches_tmem for gemm in gemms):
            return False
        # Teams run their loops one at a time, so other work there would leave the matrix unit idle.
        work = {op for gemm in flying for node in gemm.scope.nodes for op in walk(node.op, *COLLECTIVE_OPS)}
        if work.difference(gemms, self.produced):
            return False
        # Accumulators of this size are what a tile should have, and no fault to remark on.
        if kernel.threads.value * registers_needed(kernel) > _HALF_THE_REGISTERS:
            return False
        if reason := self._obstacle_to_teams():
            remark(kernel, f"no second team of consumers hides the epilogue by ping-pong: {reason}")
        return not reason

    def _obstacle_to_teams(self) -> str | None:
        kernel, target, roles = self.kernel, self.target, self.schedule.roles
        if self.graph.signals or walk(kernel, "tile.block_count"):
            return "the kernel synchronizes its threads itself"
        threads = 2 * roles[0].threads + added_threads(roles, target)
        budgets = role_budgets(kernel, 1, target, teams=2) if threads <= target.max_threads else None
        if not budgets or registers_needed(kernel) > budgets[0] or not instructions_fit(kernel, threads, 1, target):
            return "the registers hold the accumulators of one tile only"
        if any(role.threads > 1 for role in roles[1:]) and budgets[1] < _ADDRESSING_REGISTERS:
            return "the producer would have too few registers for its addresses"
        if (needed := bytes_without_reuse(kernel) + bytes_for_one_team(kernel)) > target.shared_capacity:
            return f"the two would take {needed} bytes of shared memory; use fewer stages"
        return None

    def make_room_for_two_blocks(self) -> None:
        """One warpgroup alone leaves the matrix unit idle whenever it does anything else, so this is worth stages."""
        kernel, asked = self.kernel, self.schedule.depths
        may_resize = is_enabled(kernel, "fitted_rings") and is_enabled(kernel, "register_budgets")
        if not may_resize or kernel.threads.value > self.target.role_size or not self.has_waves(4):
            return
        rings = [root for root in asked if any(op in self.produced for op in self._writers(root))]
        for limit in range(max(asked[root] for root in rings), 1, -1):
            for root in rings:
                set_attr(root, "versions", min(asked[root], limit))
            if resident_blocks(kernel, self.target) > 1:
                return
        for root in rings:
            set_attr(root, "versions", asked[root])

    def _writers(self, root: Op) -> list[Op]:
        return [op for live in self.graph.live_ranges(root) or () for op in live.writers]

    def _saved_by_sharing(self, shared: Collection[Op]) -> float:
        """The cycles by which a tile's loops get shorter, where their loads take longer than their gemms."""
        saved, engines = 0.0, self.target.engines
        for loop in {loop for op in shared if (loop := pipelined_loop_round(op)) and loop.name == "scf.for"}:
            busy = sum(cycles_of(op, engines) for op in walk(loop, "tile.gemm")) if engines else 0
            trips = min(Integers().bounds(loop.upperBound).high, _MANY_TRIPS)
            saved += trips * (max(load_cycles(loop), busy) - max(load_cycles(loop, shared), busy))
        return saved

    def fewest_to_pair(self, shared: Collection[Op]) -> int | None:
        """Rows that straddle lines of the cache cost so much more to load that sharing them pays sooner."""
        fewest, looped = self.target.fewest_tiles_to_pair, filter(pipelined_loop_round, self._copies())
        if fewest is None or all(requests_for_a_line(op) == 1 for op in looped):
            return fewest
        waves = math.ceil(LEAST_SHARING_GAIN / max(self._saved_by_sharing(shared), 1))
        return min(max(fewest // 4, 2), (waves - 1) * self.target.multiprocessors + 2)

    def _is_much_loading(self, loop: Op) -> bool:
        """If a trip has much else to do, keeping two blocks in step costs more than their shared loads save."""
        own = [op for op in walk(loop, "tile.gemm", "tile.parallel", "tile.reduce") if op not in self.produced]
        engines = self.target.engines
        return engines is None or load_cycles(loop) >= _LEAST_LOADING * sum(cycles_of(op, engines) for op in own)

    def _copies(self) -> list[Op]:
        return [op for op in self.produced if op.name == "tile.copy"]

    def multicast(self, fast_axis: int) -> tuple[int, list[Op]] | None:
        """The axis along which neighbours share the most bytes, and the copies of those."""
        fewest, tiles, copies = self.fewest_to_pair(self._copies()), self.tiles, self._copies()
        loops = dict.fromkeys(loop for op in copies if (loop := pipelined_loop_round(op)))
        if fewest is None or not is_enabled(self.kernel, "multicast"):
            return None
        if not self.has_at_least(fewest):
            self._remark_on_own_tiles(loops, fewest)
            return None
        if not any(map(self._is_much_loading, loops)):
            return None
        controls, options, reasons = tiles.controls_round(self.produced), {}, {}
        for axis, extent in sorted(enumerate(tiles.extents), key=lambda each: each[0] != fast_axis):
            if is_odd := isinstance(extent, int) and extent % 2:
                common = [op for op in copies if extent != 1 and axis not in tiles.varies_along([op.source])]
            else:
                common = [op for op in copies if tiles.agree_in_pairs([op.source, op.destination], axis)]
            if (load := next(filter(pipelined_loop_round, common), None)) is None:
                continue
            if is_odd:
                reasons[load] = f"the grid has an odd number of tiles along {'xyz'[axis]}"
            elif not tiles.agree_in_pairs(controls, axis):
                reasons[load] = f"neighbours along {'xyz'[axis]} may take different trips"
            elif not tiles.wait_alike(copies, axis, 1, axis == fast_axis):
                reasons[load] = f"neighbours along {'xyz'[axis]} may wait for different flags"
            elif not any(map(pipelined_loop_round, halved := [*filter(self._can_halve, common)])):
                reasons[load] = "TMA cannot load it in two halves"
            else:
                options[axis] = halved
        for load, reason in () if options else reasons.items():
            remark(load, f"no two blocks share the load of '{root_of(load.destination).label.value}': {reason}")

        def still_loaded(axis: int) -> float:
            return sum(load_cycles(loop, options[axis]) for loop in {*map(pipelined_loop_round, copies)} if loop)

        best = min(options, key=still_loaded, default=None)
        return (
            (best, options[best])
            if best is not None and self.has_at_least(self.fewest_to_pair(options[best]) or 0)
            else None
        )

    def _remark_on_own_tiles(self, loops: Collection[Op], fewest: int) -> None:
        """Where the tiles would be many enough to pair, if the program did not go through them itself."""
        for loop in loops:
            outer = enclosing(loop, "scf.for")
            if outer is None or not isinstance(step := known(outer.step), int) or not walk(loop, "tile.gemm"):
                continue
            span = Integers().bounds(outer.upperBound).high - Integers().bounds(outer.lowerBound).low
            stores = any(each.writes for each in accesses_in(outer, "global"))
            if stores and self.has_at_least(math.ceil(fewest * step / max(span, 1))) and self._is_much_loading(loop):
                remark(outer, "no two blocks share their loads: this loop deals out the tiles; launch a block for each")
                return

    def _can_halve(self, copy: Op) -> bool:
        source = window_of(copy.source)
        if source.shape[source.long_dims[0]] % 4:
            return False
        with ir.InsertionPoint(copy):
            return not self.target.bulk_copy_refusal(*halves(copy.source, copy.destination))


@kernel_pass("tile-plan-work")
def plan_work(kernel: Op, target: Target) -> None:
    """Decides how tiles are handed to blocks: persistence, rasterization, longest first, multicast and ping-pong."""
    is_pipelined = any(control.NUM_STAGES in op.attributes for op in walk(kernel, "scf.for", "scf.while"))
    attributes: dict[str, object] = {"policy": "one"}
    if is_pipelined:
        planner = _Planner(kernel, target)
        attributes |= {"longest_first": planner.longest_first(), "policy": planner.policy()}
        if "panel" not in kernel.attributes and not attributes["longest_first"] and planner.wants_panels():
            set_attr(kernel, "panel", PANEL)
        attributes["ping_pong"] = attributes["policy"] != "one" and planner.suits_ping_pong()
        if attributes["ping_pong"]:
            rely_on("tile_ping_pong")
        elif planner.produced:
            planner.make_room_for_two_blocks()
        fast_axis = int("panel" in kernel.attributes and not get_attr(kernel, "panel_by_column"))
        if attributes["policy"] != "one" and (found := planner.multicast(fast_axis)):
            is_static = planner.count is not None
            attributes |= {
                "pair": (found[0], 1),
                "fewest_to_pair": None if is_static else planner.fewest_to_pair(found[1]),
            }
            for copy in found[1]:
                set_attr(copy, "multicast", True)
    has_panels = "panel" in kernel.attributes and len(kernel.grid) > 1
    if has_panels or attributes["policy"] != "one" or attributes.get("longest_first"):
        body = [op for op in statements(body_of(kernel)) if op.name != "tile.alloc"]
        with at_end(body_of(kernel)):
            loop = tile.WorkLoopOp(enum_attr("work_policy", str(attributes.pop("policy"))))
        move_into(control.new_region(loop), body)
        copy_attrs(kernel, loop, ["panel", "panel_by_column"] * has_panels)
        for name, value in attributes.items():
            set_attr(loop, name, ir.DenseI64ArrayAttr.get(value) if isinstance(value, tuple) else value)
    set_attr(kernel, "panel", None)
    set_attr(kernel, "panel_by_column", None)
