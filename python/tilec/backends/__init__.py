"""Finds the backend for a target. Each package here has a `target` module with `TARGETS` and `match(spec)`."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType

from tilec.errors import CompileError
from tilec.target import Target


def _backends() -> Iterator[ModuleType]:
    for package in pkgutil.iter_modules(__path__):
        if package.ispkg:
            yield importlib.import_module(f"{__name__}.{package.name}.target")


def all_targets() -> list[Target]:
    return [target for backend in _backends() for target in backend.TARGETS.values()]


def resolve_target(spec: object) -> Target:
    """The target that a name or a dict stands for."""
    if isinstance(spec, Target):
        return spec
    for backend in _backends():
        if (target := backend.match(spec)) is not None:
            return target
    raise CompileError(f"unknown target {spec!r}; the targets are {', '.join(t.name for t in all_targets())}")
