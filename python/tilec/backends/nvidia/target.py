"""The facts of each NVIDIA chip."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from tilec.target import Card, Engines, Probes, Target

from .toolkit import ptxas_of_cuda_13

if TYPE_CHECKING:
    from tilec._mlir import ir
    from tilec.analysis.gemms import GemmImplementation
    from tilec.options import Options
    from tilec.plan import Binary
    from tilec.transforms.passes import Pass

# Machine code passes neither to nor from these chips. Drivers before CUDA 13 call Thor 101, outside the family of 100.
JETSONS = (72, 87, 101, 110)
# The latest version of PTX that CUDA 12 knows.
_CUDA_12_PTX = (8, 8)
# The capability from which the chip converts each format.
_CONVERTED = {"f8E4M3FN": 89, "f8E5M2": 89, "f4E2M1FN": 100}
_REGISTER_FILE = 65536
# Reloading this many bytes costs less than computing every invariant again in each trip.
_BEARABLE_SPILLS = 128
# docs/targets.md says which figures are approximate. Resident threads and blocks are those of CCCL's `arch_traits.h`.
_CARDS = {
    "sm_70": Card("V100 SXM2", 80, 1530, 900, Engines(512, 64, 16), 2048, 32),
    "sm_75": Card("T4", 40, 1590, 320, Engines(512, 64, 16), 1024, 16),
    "sm_80": Card("A100 SXM 80GB", 108, 1410, 2039, Engines(1024, 64, 16), 2048, 32),
    "sm_86": Card("A10", 72, 1695, 600, Engines(512, 128, 16), 1536, 16),
    "sm_87": Card("Jetson AGX Orin 64GB", 16, 1300, 205, Engines(1024, 128, 16), 1536, 16),
    "sm_89": Card("L40S", 142, 2520, 864, Engines(512, 128, 16), 1536, 24),
    "sm_90a": Card("H100 SXM", 132, 1830, 3350, Engines(2048, 128, 16), 2048, 32),
    "sm_100a": Card("B200", 148, 1856, 7700, Engines(4096, 128, 16), 2048, 32),
    "sm_103a": Card("B300", 148, 1856, 7700, Engines(4096, 128, 32), 2048, 32),
    "sm_110a": Card("Jetson T5000", 20, 1570, 273, Engines(4096, 128, 16), 1536, 24),
    "sm_120a": Card("RTX 5090", 170, 2407, 1792, Engines(256, 128, 16), 1536, 24),
    "sm_121a": Card("DGX Spark", 48, 2520, 273, Engines(512, 128, 16), 1536, 24),
}
# The code of a family runs on its first chip.
_CARDS |= {"compute_90": _CARDS["sm_90a"], "sm_100f": _CARDS["sm_100a"], "sm_120f": _CARDS["sm_120a"]}
_PROBES = Probes(
    clock="mov.u32 %0, %%clock;",
    whereabouts="{ .reg .b64 t; mov.u32 %0, %%smid; mov.u64 t, %%globaltimer; cvt.u32.u64 %1, t; }",
    not_elected="{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 0, 1, p; }",
    has_passed="mbarrier.test_wait.parity.shared.b64 %0, [%1], %2;",
    write="{ .reg .pred p; .reg .b32 r; .reg .b64 a; and.b32 r, %0, %2; setp.ne.u32 p, r, 0; "
    "mad.wide.u32 a, %0, 16, %3; @p st.global.v4.b32 [a], {%4, %5, %6, %7}; @p add.u32 %0, %0, 1; }",
)


def converts(target: Target, format_: str) -> bool:
    """Whether the chip has instructions that convert a narrow float."""
    return format_ in _CONVERTED and target.capability >= _CONVERTED[format_]


def registers_at_entry(threads: int, blocks: int) -> int:
    """The most registers that each thread can start with, if `blocks` share a multiprocessor."""
    return min(_REGISTER_FILE // (threads * blocks) // 8 * 8, 248)


@dataclass(frozen=True)
class NvidiaTarget(Target):
    """Its methods import the compiler only when called, so that launching a kernel needs no MLIR."""

    # The first version of PTX that names it.
    oldest_ptx: tuple[int, int]

    backend = "nvidia"
    dialect = "nvvm"
    warp_size = 32
    role_size = 128
    engines = Engines(matrix=2048, alu=128, special_function=16)
    fewest_tiles_to_pair: ClassVar[int | None] = 1024
    costly_switches = (
        "line_prefetch",
        "unrolling",
        "lane_exchanges",
        "tile_ping_pong",
        "correction_role",
        "lead_role",
        "late_stores",
        "loop_rotation",
        "reordering",
        "hoisting",
        "delegated_loads",
        "second_block",
    )
    # Whether TMA has formats for 4-bit elements.
    moves_nibbles = False

    @property
    def card(self) -> Card | None:
        return _CARDS.get(self.name)

    @property
    def prefetch_bytes(self) -> int:
        # On an H200 half as much leaves memory idle, and twice as much is partly evicted. No other chip is measured.
        return 4 << 20 if 90 <= self.capability < 110 else 0

    @property
    def probes(self) -> Probes | None:
        return _PROBES

    @property
    def reserved_shared_bytes(self) -> int:
        return 1024 if self.capability >= 80 else 0

    @property
    def architecture(self) -> str:
        """Its name to LLVM, Clang and ptxas. Here "sm_90" stands for sm_90a, as it does in TileLang."""
        return self.name.replace("compute", "sm")

    @property
    def newest_ptx(self) -> tuple[int, int]:
        """The version whose instructions LLVM may use."""
        return max(self.oldest_ptx, _CUDA_12_PTX)

    @property
    def needs_cuda_13(self) -> bool:
        return self.oldest_ptx > _CUDA_12_PTX

    @property
    def moves_registers(self) -> bool:
        """No portable target has `setmaxnreg`."""
        return self.name.endswith(("a", "f"))

    def runs_on(self, capability: int) -> bool:
        """The suffix "a" marks instructions that other chips lack, and "f" those that other families lack."""
        if self.name.endswith("a"):
            return capability == self.capability
        is_in_family = capability // 10 == self.capability // 10 and capability not in JETSONS
        return capability >= self.capability and (is_in_family or not self.name.endswith("f"))

    def further_tools(self) -> list[str]:
        return [ptxas_of_cuda_13(self.name).version] if self.needs_cuda_13 else []

    @property
    def async_move_sizes(self) -> tuple[int, ...]:
        return (4, 8, 16) if self.capability >= 80 else ()

    @property
    def has_bulk_copies(self) -> bool:
        return self.capability >= 90

    def bulk_copy_refusal(self, source: ir.Value, destination: ir.Value, combiner: str | None = None) -> str | None:
        if not self.has_bulk_copies:
            return f"TMA needs sm_90 or later, and the target is {self.name}"
        from .tma import refusal

        return refusal(source, destination, combiner, self.moves_nibbles)

    def entry_registers(self, threads: int, blocks: int) -> int:
        return registers_at_entry(threads, blocks)

    def role_registers(
        self,
        consumers: int,
        producers: int,
        blocks: int,
        consumer_wish: int | None = None,
        producer_wish: int | None = None,
    ) -> tuple[int, int] | None:
        if not self.moves_registers:
            return None
        entry = registers_at_entry(consumers + producers, blocks)

        def left_for_consumers(producer: int) -> int:
            # `setmaxnreg.inc` blocks for ever if the block's pool cannot serve it.
            pool = entry * (consumers + producers) - producer * producers
            return min(pool // consumers // 8 * 8, (consumer_wish or 240) // 8 * 8)

        producer = max(24, producer_wish // 8 * 8) if producer_wish else 40 if left_for_consumers(40) >= 208 else 24
        consumer = left_for_consumers(producer)
        return (consumer, producer) if producer < entry < consumer else None

    def may_gain_without(self, switch: str, binary: Binary) -> bool:
        spilled = max(each.spilled_bytes for each in binary.resources.values())
        if switch in ("lane_exchanges", "tile_ping_pong", "correction_role", "delegated_loads"):
            return spilled > 0
        is_serial = any(each.serializes_gemms for each in binary.resources.values())
        return spilled > _BEARABLE_SPILLS * (switch not in ("unrolling", "line_prefetch")) or (
            is_serial and switch != "hoisting"
        )

    def atomic_vector_bytes(self, combiner: str, element: str, scope: str) -> int:
        if combiner != "add" or scope != "global" or element not in ("f16", "bf16", "f32"):
            return 0
        return 16 if self.capability >= 90 else 4 if element == "f16" else 0

    def gemm_implementations(self) -> Sequence[GemmImplementation]:
        from .gemm import implementations

        return implementations(self.name, self.capability)

    def lowering_passes(self) -> Sequence[Pass]:
        from .pipeline import PASSES

        return PASSES

    def assemble(self, module: ir.Module, options: Options) -> Binary:
        from .assembler import assemble

        return assemble(module, self, options)


class PortableTarget(NvidiaTarget):
    """What every chip from Hopper on has: TMA, mbarriers and clusters, with `mma.sync`."""

    fewest_tiles_to_pair = None


class BlackwellTarget(NvidiaTarget):
    # sm_100a shares an operand by multiplying in pairs instead, and multicast is slow on sm_120a.
    fewest_tiles_to_pair = None
    moves_nibbles = cancels_blocks = has_wide_accesses = True
    engines = Engines(matrix=4096, alu=128, special_function=16)

    def may_gain_without(self, switch: str, binary: Binary) -> bool:
        # The few registers of the role that issues the gemms may not hold all their descriptors.
        spills = any(each.spilled_bytes for each in binary.resources.values())
        return (spills and switch in ("hoisting", "second_block")) or super().may_gain_without(switch, binary)

    @property
    def adds_float_pairs(self) -> bool:
        # From sm_120 on, ptxas makes two instructions of `add.f32x2`.
        return self.capability < 120


# The capacities are the largest carve-outs of CUDA's `cuda_occupancy.h`, less the 1 KiB that the driver keeps from
# sm_80 on. The versions are those of the PTX ISA's notes on `.target`.
TARGETS = {
    target.name: target
    for target in (
        NvidiaTarget("sm_70", 70, 98_304, (6, 0)),
        NvidiaTarget("sm_75", 75, 65_536, (6, 3)),
        NvidiaTarget("sm_80", 80, 166_912, (7, 0)),
        NvidiaTarget("sm_86", 86, 101_376, (7, 1)),
        NvidiaTarget("sm_87", 87, 166_912, (7, 4)),
        NvidiaTarget("sm_89", 89, 101_376, (7, 8)),
        NvidiaTarget("sm_90a", 90, 232_448, (8, 0)),
        PortableTarget("compute_90", 90, 101_376, (7, 8)),
        BlackwellTarget("sm_100a", 100, 232_448, (8, 6)),
        BlackwellTarget("sm_100f", 100, 232_448, (8, 8)),
        BlackwellTarget("sm_103a", 103, 232_448, (8, 8)),
        BlackwellTarget("sm_110a", 110, 232_448, (9, 0)),
        BlackwellTarget("sm_120a", 120, 101_376, (8, 7)),
        BlackwellTarget("sm_120f", 120, 101_376, (8, 8)),
        BlackwellTarget("sm_121a", 121, 101_376, (8, 8)),
    )
}


def match(spec: object) -> Target | None:
    """The target for "sm_90a", "cuda -arch=sm_90" or `{"kind": "cuda", "arch": "sm_90a"}`."""
    if isinstance(spec, dict) and spec.get("kind") == "cuda" and set(spec) == {"kind", "arch"}:
        spec = spec["arch"]
    found = re.fullmatch(r"(?:cuda\s+--?arch=)?(\w+)", spec.strip()) if isinstance(spec, str) else None
    return found and (TARGETS.get(found[1]) or TARGETS.get(f"{found[1]}a"))


def stand_in_for(capability: int, shared_capacity: int) -> Target | None:
    """The nearest portable target that a chip with none of its own runs, with the capacity that its driver gives."""
    portable = (each for each in TARGETS.values() if each.capability not in JETSONS and each.runs_on(capability))
    if nearest := max(portable, key=lambda each: each.capability, default=None):
        return replace(nearest, shared_capacity=shared_capacity, stands_in_for=f"sm_{capability}")
    return None
