"""Facts about the formats that matrix instructions read."""

from tilec.left_out import missing

from . import layout, sparse_layout
from .layout.mma_layout import get_swizzle_layout, make_mma_swizzle_layout

__all__ = ["get_swizzle_layout", "layout", "make_mma_swizzle_layout", "sparse_layout"]


def __getattr__(name: str) -> object:
    raise missing(__name__, name)
