"""The second place from which programs import `GemmWarpPolicy`."""

from . import base
from .base import GemmWarpPolicy

__all__ = ["GemmWarpPolicy", "base"]
