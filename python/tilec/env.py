"""Settings that TileLang programs read. Each is looked up afresh."""

from __future__ import annotations

from tilec.runtime.cache import directory

__all__ = ["TILEC_CACHE_DIR", "TILELANG_CACHE_DIR"]  # noqa: F822


def __getattr__(name: str) -> str:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return str(directory())
