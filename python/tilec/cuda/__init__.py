"""Host helpers that TileLang programs import from a package of this name."""

from . import intrinsics

__all__ = ["intrinsics"]
