"""The ways in which AMD's matrix cores do a gemm."""

from __future__ import annotations

import functools

from ..target import AmdTarget
from .wave_gemm import WaveGemm


@functools.cache
def implementations(target: AmdTarget) -> tuple[WaveGemm, ...]:
    """MFMA and WMMA differ only in their rows of the table of instructions, so one implementation serves either."""
    return (WaveGemm(target),)
