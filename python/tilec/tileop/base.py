"""The third place from which programs import `GemmWarpPolicy`."""

from tilec.language.matrices import GemmWarpPolicy

__all__ = ["GemmWarpPolicy"]
