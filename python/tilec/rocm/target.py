"""The query by which TileLang programs choose an fp8 format."""

from __future__ import annotations

from typing import Any

from tilec.runtime.devices import choose_target

__all__ = ["target_is_gfx950"]


def target_is_gfx950(target: Any) -> bool:
    """Whether a target, or its name, is gfx950."""
    return choose_target(target).name == "gfx950"
