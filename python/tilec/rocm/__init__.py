"""Host helpers that TileLang programs import from a package of this name."""

from . import target

__all__ = ["target"]
