"""Shared layouts that suit warp-level matrix instructions."""

from . import mma_layout

__all__ = ["mma_layout"]
