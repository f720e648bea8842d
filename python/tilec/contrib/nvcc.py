"""Compute capabilities, as TileLang programs ask for them. tilec does not use nvcc."""

from __future__ import annotations

from typing import Any

from tilec.runtime.devices import choose_target

__all__ = ["get_target_compute_version", "parse_compute_version"]


def get_target_compute_version(target: Any = None) -> str:
    """The compute capability of a target, or of the default GPU, such as "9.0"."""
    major, minor = divmod(choose_target(target, simulated=True).capability, 10)
    return f"{major}.{minor}"


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    """The major and minor numbers of a version such as "9.0" or "9.0.a"."""
    major, minor, *_ = compute_version.split(".")
    return int(major), int(minor)
