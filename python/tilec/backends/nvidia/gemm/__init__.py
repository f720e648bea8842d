"""The ways in which NVIDIA's tensor cores do a gemm."""

from __future__ import annotations

import functools

from tilec.analysis.gemms import GemmImplementation

from .mma import Mma
from .mma_sm70 import VoltaMma
from .tcgen05 import Tcgen05
from .wgmma import LeadWgmma, Wgmma


@functools.cache
def implementations(name: str, capability: int) -> tuple[GemmImplementation, ...]:
    """Best first."""
    if capability == 70:
        return (VoltaMma(),)
    if 100 <= capability < 120:
        return (Tcgen05(takes_integers=name in ("sm_100a", "sm_110a")), Mma(capability))
    return (Wgmma(), LeadWgmma(), Mma(capability)) if name == "sm_90a" else (Mma(capability),)
