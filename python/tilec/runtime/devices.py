"""Finds a backend's host modules, and chooses a target where the caller names none.

A backend's `launcher` module offers:

- `KIND`, the language's name for its targets; `DEVICE_TYPES`, its DLPack device types; `FALLBACK_TARGET`;
- `assembler_identity()`, for the key of the disk cache;
- `current_device()`, `target_of(number)`, `multiprocessors(number)` and `current_stream(number)`;
- `unfit_arguments(binary, arguments)`, the tensors for which a call needs a more general variant;
- `prepare(binary, target, number, arguments, slots)`, which gives the launches, and `raise_for(status, name)`.

Its `simulation` module offers `simulate(binary, arguments, encoded, buffers, checks)`.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import pkgutil
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import tilec.backends
from tilec.backends import resolve_target
from tilec.runtime.tensors import Device

if TYPE_CHECKING:
    from tilec.target import Target


@functools.cache
def backend_module(backend: str, name: str) -> ModuleType:
    return importlib.import_module(f"tilec.backends.{backend}.{name}")


def _launchers() -> Iterator[ModuleType]:
    for package in pkgutil.iter_modules(tilec.backends.__path__):
        if package.ispkg and importlib.util.find_spec(f"tilec.backends.{package.name}.launcher"):
            yield backend_module(package.name, "launcher")


def current_gpu(kind: str) -> int | None:
    """The number of the current device of a kind such as "cuda", if there is one."""
    return next((launcher.current_device() for launcher in _launchers() if kind == launcher.KIND), None)


def is_simulating() -> bool:
    """Whether every call is to be simulated."""
    return os.environ.get("TILEC_SIMULATE", "0") not in ("", "0")


def choose_target(spec: Any, device: Device | None = None) -> Target:
    """The target that `spec` names; else TILEC_TARGET, `device`, the GPU present, or a backend's fallback."""
    kind = "auto"
    for candidate in (spec, os.environ.get("TILEC_TARGET") or None):
        bare = candidate.get("kind") if isinstance(candidate, Mapping) and len(candidate) == 1 else candidate
        if candidate is None or bare == "auto":
            continue
        if not (isinstance(bare, str) and bare.isalpha() and any(bare == each.KIND for each in _launchers())):
            return resolve_target(candidate)
        kind = bare if kind == "auto" else kind

    launchers = [launcher for launcher in _launchers() if kind in ("auto", launcher.KIND)]
    for launcher in launchers:
        if device is not None and device.type in launcher.DEVICE_TYPES:
            return resolve_target(launcher.target_of(device.number))
    for launcher in launchers:
        if (number := launcher.current_device()) is not None:
            return resolve_target(launcher.target_of(number))
    return resolve_target(launchers[0].FALLBACK_TARGET)
