"""The facts of each AMD chip."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tilec.target import Card, Engines, Target

if TYPE_CHECKING:
    from tilec._mlir import ir
    from tilec.analysis.gemms import GemmImplementation
    from tilec.options import Options
    from tilec.plan import Binary
    from tilec.transforms.passes import Pass

# What the language calls a warp. On a chip with 64 lanes it is half a wave.
WARP = 32
_SIMDS = 4
_FNUZ, _OCP = ("f8E4M3FNUZ", "f8E5M2FNUZ"), ("f8E4M3FN", "f8E5M2")
# LLVM's portable targets, and the chips that run their code. gfx117x and gfx125x have other matrix instructions.
GENERIC = {"gfx11-generic": r"gfx11[05]\w", "gfx12-generic": r"gfx120\w"}
_CARDS = {
    "gfx90a": Card("MI210", 104, 1700, 1638, Engines(512, 64, 16), 2048, 32),
    "gfx942": Card("MI300X", 304, 2100, 5300, Engines(1024, 64, 16), 2048, 32),
    "gfx950": Card("MI355X", 256, 2400, 8000, Engines(2048, 64, 16), 2048, 32),
    "gfx1100": Card("RX 7900 XTX", 96, 2500, 960, Engines(256, 64, 16), 1024, 16),
    "gfx1101": Card("RX 7800 XT", 60, 2430, 624, Engines(256, 64, 16), 1024, 16),
    "gfx1151": Card("Radeon 8060S", 40, 2900, 256, Engines(256, 64, 16), 1024, 16),
    "gfx1200": Card("RX 9060 XT", 32, 3130, 320, Engines(512, 64, 16), 1024, 16),
    "gfx1201": Card("RX 9070 XT", 64, 2970, 640, Engines(512, 64, 16), 1024, 16),
}
_CARDS |= {"gfx11-generic": _CARDS["gfx1100"], "gfx12-generic": _CARDS["gfx1201"]}


@dataclass(frozen=True)
class AmdTarget(Target):
    """Its methods import the compiler only when called, so that launching a kernel needs no MLIR."""

    # Chips of one family have the same matrix instructions.
    family: str
    # The element types that its instructions call "fp8" and "bf8".
    byte_floats: tuple[str, ...] = ()
    # The 16-bit floats that one atomic instruction adds in pairs.
    paired_atomics: tuple[str, ...] = ()

    backend = "amd"
    dialect = "rocdl"
    role_size = 256
    clock_hertz = 10**8
    prefetches_into_registers = True
    costly_switches = ("unrolling", "wave_ping_pong", "large_mfma", "register_prefetch")

    @property
    def card(self) -> Card | None:
        return _CARDS.get(self.name)

    @property
    def barrier_unit(self) -> int:
        return WARP

    @property
    def has_fnuz_floats(self) -> bool:
        return self.byte_floats == _FNUZ

    @property
    def async_move_sizes(self) -> tuple[int, ...]:
        # CDNA3 has only the 4 bytes, of which a tile takes more instructions than by way of registers.
        return (4, 16) if self.family == "CDNA4" else ()

    @property
    def has_transposing_reads(self) -> bool:
        return self.family == "CDNA4"

    @property
    def chiplets(self) -> int:
        """The dies with an L2 cache of their own, on the MI300X and the MI355X. Any other number costs only speed."""
        return 8 if self.family in ("CDNA3", "CDNA4") else 1

    @property
    def pooled_shared_bytes(self) -> int:
        """The LDS of four SIMDs. On RDNA those are a pair of compute units."""
        return self.shared_capacity * (2 if self.family.startswith("RDNA") else 1)

    def runs_on(self, chip: str) -> bool:
        return bool(re.fullmatch(GENERIC.get(self.name, self.name), chip))

    def waves_per_simd(self, threads: int, blocks: int) -> int:
        return -(-blocks * -(-threads // self.warp_size) // _SIMDS)

    def atomic_vector_bytes(self, combiner: str, element: str, scope: str) -> int:
        return 4 if (combiner, scope) == ("add", "global") and element in self.paired_atomics else 0

    def gemm_implementations(self) -> Sequence[GemmImplementation]:
        from .gemm import implementations

        return implementations(self)

    def lowering_passes(self) -> Sequence[Pass]:
        from .pipeline import PASSES

        return PASSES

    def assemble(self, module: ir.Module, options: Options) -> Binary:
        from .assembler import assemble

        return assemble(module, self)


class Cdna(AmdTarget):
    warp_size = 64

    def entry_registers(self, threads: int, blocks: int) -> int:
        """Vector and accumulator registers together."""
        return 512 // self.waves_per_simd(threads, blocks) // 8 * 8


class Rdna(AmdTarget):
    warp_size = 32

    def entry_registers(self, threads: int, blocks: int) -> int:
        # The smaller chips of RDNA3 have two thirds of the registers.
        step = 16 if self.name == "gfx11-generic" else 24
        return min(64 // self.waves_per_simd(threads, blocks) * step, 256)


TARGETS = {
    target.name: target
    for target in (
        Cdna("gfx90a", 910, 65_536, "CDNA2", (), ("f16",)),
        Cdna("gfx942", 942, 65_536, "CDNA3", _FNUZ, ("f16", "bf16")),
        Cdna("gfx950", 950, 163_840, "CDNA4", _OCP, ("f16", "bf16")),
        *(Rdna(f"gfx{number}", number, 65_536, "RDNA3") for number in (1100, 1101, 1151)),
        Rdna("gfx11-generic", 1100, 65_536, "RDNA3"),
        *(Rdna(f"gfx{number}", number, 65_536, "RDNA4", _OCP, ("f16", "bf16")) for number in (1200, 1201)),
        Rdna("gfx12-generic", 1200, 65_536, "RDNA4", _OCP, ("f16", "bf16")),
    )
}


def match(spec: object) -> Target | None:
    """The target for "gfx942", "hip -mcpu=gfx942" or `{"kind": "hip", "mcpu": "gfx942"}`.

    Features after a colon, as in "gfx942:sramecc+:xnack-", are passed over: the code runs with any setting of them.
    """
    if isinstance(spec, dict) and set(spec) in ({"kind", "mcpu"}, {"kind", "arch"}):
        spec = spec.get("mcpu") or spec.get("arch")
    pattern = r"(?:(?:hip|rocm)\s+--?(?:mcpu|arch)=)?(gfx[\w-]+)(?::(?:sramecc|xnack)[+-])*"
    found = re.fullmatch(pattern, spec.strip()) if isinstance(spec, str) else None
    return found and TARGETS.get(found[1])


def stand_in_for(chip: str, shared_capacity: int) -> Target | None:
    """The portable target that a chip with none of its own runs, with the capacity that its runtime gives."""
    portable = next((each for each in TARGETS.values() if each.runs_on(chip)), None)
    return portable and replace(portable, shared_capacity=shared_capacity, stands_in_for=chip)
