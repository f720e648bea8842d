"""Tells which chip a program would be compiled for."""

from __future__ import annotations

from typing import Any

from tilec.runtime.devices import choose_target

__all__ = ["determine_target"]


def determine_target(target: Any = "auto", return_object: bool = False) -> Any:
    """The target's name or, with `return_object`, the target. Either can be passed as `target=`."""
    chosen = choose_target(target)
    return chosen if return_object else chosen.name
