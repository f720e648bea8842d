"""Settings that TileLang programs read. Each is looked up afresh."""

from __future__ import annotations

from tilec.runtime.cache import directory


def __getattr__(name: str) -> str:
    if name not in ("TILEC_CACHE_DIR", "TILELANG_CACHE_DIR"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return str(directory())
