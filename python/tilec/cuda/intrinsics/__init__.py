"""Facts about the formats that matrix instructions read."""

from . import layout, sparse_layout
from .layout.mma_layout import get_swizzle_layout, make_mma_swizzle_layout

__all__ = ["get_swizzle_layout", "layout", "make_mma_swizzle_layout", "sparse_layout"]


def __getattr__(name: str) -> object:
    advice = "; tilec has no instruction emitters, so use T.gemm" if "IntrinEmitter" in name else ""
    raise (ImportError if advice else AttributeError)(f"module {__name__!r} has no attribute {name!r}{advice}")
