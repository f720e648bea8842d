"""The ways in which NVIDIA's tensor cores do a gemm."""

from __future__ import annotations

import functools

from tilec.transforms.analysis.gemms import GemmImplementation

from .mma import Mma
from .wgmma import Wgmma


@functools.cache
def implementations(capability: int) -> tuple[GemmImplementation, ...]:
    """Best first."""
    return (Wgmma(), Mma(capability)) if capability == 90 else (Mma(capability),)
