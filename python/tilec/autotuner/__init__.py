"""Finds the fastest of several configurations of a kernel by timing them. Tuning needs PyTorch."""

from .decorator import autotune
from .supply import set_autotune_inputs
from .tuner import AutoTuner, AutotuneResult

__all__ = ["AutoTuner", "AutotuneResult", "autotune", "set_autotune_inputs"]
