"""Puts into words the decisions that passes have written into the IR."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tilec.analysis.effects import ELEMENT_OPS, accesses_in
from tilec.analysis.footprint import shared_allocations, shared_range
from tilec.analysis.gemms import Gemm
from tilec.analysis.host_code import host_expression
from tilec.analysis.uniformity import Uniformity
from tilec.errors import SourceLine
from tilec.ir.annotations import RUN_TIME_BYTES
from tilec.ir.attributes import get_attr
from tilec.ir.control import SCRATCH
from tilec.ir.diagnostics import line_of
from tilec.ir.schedules import PRODUCER
from tilec.ir.structure import Op, enclosing, walk
from tilec.ir.types import buffer_type
from tilec.ir.windows import window_of
from tilec.layout import memory
from tilec.plan import HostExpr
from tilec.target import Target
from tilec.transforms.select.bulk_stores import store_refusal

from .banks import conflict_degree
from .schedules import schedule_notes


@dataclass
class Outcome:
    """What became of one kernel, as far as a verdict needs it."""

    line: SourceLine
    # The gemms that got a matrix instruction.
    matrix_lines: set[SourceLine]
    # Its tiles, once partial waves are split, and the stages of its deepest ring.
    grid: list[HostExpr] = field(default_factory=list)
    depth: int = 0
    # The worst bank conflict of each buffer, and its line.
    conflicts: dict[str, tuple[int, SourceLine]] = field(default_factory=dict)


class Decisions:
    """`watchers` go to `replay`. They fill `notes` with a line, a topic and a text each, and `outcomes` by entry."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.notes: list[tuple[SourceLine, str, str]] = []
        self.outcomes: dict[str, Outcome] = {}
        self.gemm_lines: set[SourceLine] = set()
        self.watchers: dict[str, Callable[[Op], None]] = {
            "tile-check-sizes": lambda kernel: self.gemm_lines.update(map(line_of, walk(kernel, "tile.gemm"))),
            "tile-select-gemms": self._gemms,
            "tile-select-copies": self._copies,
            "tile-materialize-layouts": self._conversions,
            "tile-follow-program": self._schedule,
            "tile-insert-barriers": self._placement,
            "tile-guard-bounds": self._roles,
            "tile-lower-parallel": self._banks,
        }

    def _note(self, op: Op, topic: str, text: str) -> None:
        self.notes.append((line_of(op), topic, text))

    def _gemms(self, kernel: Op) -> None:
        self.outcomes[kernel.label.value] = Outcome(line_of(kernel), set(map(line_of, walk(kernel, "tile.gemm"))))
        for op in walk(kernel, "tile.gemm"):
            gemm = Gemm.of(op)
            places = f"A in {gemm.a.window.scope} and B in {gemm.b.window.scope}".replace("fragment", "registers")
            self._note(op, "gemm", f"{gemm.m} x {gemm.n} x {gemm.k} by {get_attr(op, 'instruction')}, with {places}")

    def _copies(self, kernel: Op) -> None:
        for op in walk(kernel, "tile.copy"):
            source, destination = window_of(op.source), window_of(op.destination)
            means = "by TMA" if get_attr(op, "instruction") else "by threads"
            self._note(
                op, "copy", f"{source.label} ({source.scope}) to {destination.label} ({destination.scope}) {means}"
            )
            is_store = (source.scope, destination.scope) == ("shared", "global")
            if is_store and self._target.has_bulk_copies and not get_attr(op, "instruction"):
                reason = self._target.bulk_copy_refusal(op.source, op.destination, get_attr(op, "combiner"))
                if reason := reason or store_refusal(kernel, op):
                    self._note(op, "missed", f"no TMA store: {reason}")

    def _conversions(self, kernel: Op) -> None:
        for alloc in walk(kernel, "tile.alloc"):
            purpose = get_attr(alloc, "purpose")
            name = alloc.label.value.removesuffix(f".{purpose}")
            if purpose == "relaid":
                self._note(alloc, "conversion", f"{name} is copied to another layout")
            elif purpose == "scratch":
                self._note(alloc, "conversion", f"{name} passes between threads through shared memory")

    def _schedule(self, kernel: Op) -> None:
        for note in schedule_notes(kernel):
            self._note(*note)
        outcome = self.outcomes[kernel.label.value]
        outcome.grid = [extent for extent in map(host_expression, kernel.grid) if extent is not None]
        outcome.depth = max((get_attr(op, "versions", 0) for op in shared_allocations(kernel)), default=0)

    def _placement(self, kernel: Op) -> None:
        for alloc in walk(kernel, "tile.alloc"):
            type_, layout = buffer_type(alloc.result), get_attr(alloc, "layout")
            if RUN_TIME_BYTES in alloc.attributes:
                self._note(alloc, "shared", f"{alloc.label.value} has a run-time size, and follows the other buffers")
            elif type_.scope == "shared":
                span, is_matrix = shared_range(alloc), layout is not None and len(layout.shape) > 1
                width = is_matrix and memory.panel_width_of(layout, type_.bits)
                swizzle = f", swizzled in {width} bytes" if width and width > 16 else ""
                self._note(alloc, "shared", f"{alloc.label.value} takes {len(span)} bytes at {span.start}{swizzle}")
            elif type_.scope == "fragment" and layout is not None:
                copies = f", each on {layout.replicas.max()} threads" if layout.is_replicated else ""
                text = f"{alloc.label.value} has {layout.extent} elements on each of {len(layout.threads)} threads"
                self._note(alloc, "fragment", text + copies)
        for copy in walk(kernel, "tile.bulk_copy"):
            if get_attr(window_of(copy.source).root, "purpose") == "staging":
                self._note(copy, "staging", f"{window_of(copy.destination).label} leaves through shared memory, by TMA")

    def _roles(self, kernel: Op) -> None:
        for role in walk(kernel, "tile.threads"):
            if work := _work_of(role):
                registers = get_attr(role, "registers") or get_attr(
                    enclosing(role, "tile.threads") or role, "registers"
                )
                budget = f", with {registers} registers each" if registers else ""
                self._note(role, "role", f"threads {role.first.value} to {role.end.value - 1} {work}{budget}")
        for alloc in walk(kernel, "tile.alloc"):
            if buffer_type(alloc.result).scope == "tmem":
                ring = f", in {versions} stages" if (versions := get_attr(alloc, "versions", 1)) > 1 else ""
                self._note(alloc, "tmem", f"{alloc.label.value} lies in tensor memory{ring}")

    def _banks(self, kernel: Op) -> None:
        uniformity = Uniformity(kernel)
        # A target without shared memory of its own has turned those buffers into others by now.
        for access in accesses_in(kernel, "shared"):
            if access.op.name in (*ELEMENT_OPS, "tile.async_move"):
                what = f"{'writing' if access.writes else 'reading'} {access.root.label.value}"
                degree = conflict_degree(access, uniformity)
                if degree is None:
                    self._note(access.op, "banks", f"conflicts in {what} depend on data")
                elif degree > 1:
                    self._note(access.op, "banks", f"{degree}-way conflict in {what}")
                    worst, name = self.outcomes[kernel.label.value].conflicts, access.root.label.value
                    if SCRATCH not in access.root.attributes:
                        worst[name] = max(worst.get(name, found := (degree, line_of(access.op))), found)


def _work_of(role: Op) -> str:
    """Empty for a role that only holds narrower ones."""

    def own(name: str) -> list[Op]:
        return [op for op in walk(role, name) if op != role and enclosing(op, "tile.threads") == role]

    engine_loads = [op for op in own("tile.bulk_copy") if window_of(op.source).scope == "global"]
    jobs = ["start TMA loads"] * bool(engine_loads) + ["load tiles"] * (PRODUCER in role.attributes)
    jobs += ["multiply"] * bool(own("tile.gemm"))
    return " and ".join(jobs) or ("" if own("tile.threads") and not own("tile.parallel") else "compute")
