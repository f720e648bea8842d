"""Host helpers that TileLang programs import from a package of this name."""

from . import nvcc

__all__ = ["nvcc"]
