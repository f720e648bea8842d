"""TVM's way to make a target."""

from __future__ import annotations

from typing import Any

from tilec import target as targets
from tilec.runtime.devices import choose_target

__all__ = ["Target"]


def Target(target: Any = "auto") -> targets.Target:
    """tilec's own target of that name or description."""
    return choose_target(target)
