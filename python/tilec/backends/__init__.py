"""Finds the backend for a target, without importing any other.

A backend is a package with a `backend.json`, which says what it answers to, and a `target` module with `TARGETS` and
`match(spec)`. The packages here are found by themselves. Any other is named to `register_backend`, or by an entry point
in the group `tilec.backends`.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tilec.errors import CompileError
from tilec.target import Target

__all__ = ["Backend", "all_targets", "backend_named", "backends", "register_backend", "resolve_target"]

_MANIFEST = "backend.json"
_MANIFEST_VERSION = 1


@dataclass(frozen=True)
class Backend:
    """What is known of a backend before it is imported.

    `kinds` are the language's names for its family of targets, such as "cuda", and `targets` is a pattern that the name
    of each target matches. `device_types` are DLPack's. Devices are looked for in order of `rank`, lowest first.
    """

    name: str
    package: str
    kinds: tuple[str, ...]
    targets: str
    device_types: tuple[int, ...]
    rank: int

    def module(self, name: str) -> ModuleType:
        return importlib.import_module(f"{self.package}.{name}")

    def claims(self, spec: object) -> bool:
        """Whether a name or a dict is of this backend's family. Its `match` decides whether the target exists."""
        if isinstance(spec, Mapping):
            return spec.get("kind") in self.kinds
        words = spec.split() if isinstance(spec, str) else []
        return bool(words and (words[0] in self.kinds or re.fullmatch(self.targets, words[0])))


def _read(package: str, folder: Path) -> Backend:
    path = folder / _MANIFEST
    try:
        facts = json.loads(path.read_text(encoding="utf-8"))
        if facts["version"] > _MANIFEST_VERSION:
            raise ValueError(f"it has format version {facts['version']}, and this tilec reads {_MANIFEST_VERSION}")
        kinds, device_types = tuple(facts["kinds"]), tuple(facts["device_types"])
        return Backend(facts["name"], package, kinds, facts["targets"], device_types, facts["rank"])
    except KeyError as error:
        raise ValueError(f"{path} lacks the field {error}") from None
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"{path} does not describe a backend: {error}") from None


@functools.cache
def _known() -> dict[str, Backend]:
    folders = [manifest.parent for manifest in sorted(Path(__file__).parent.glob(f"*/{_MANIFEST}"))]
    return {backend.name: backend for backend in (_read(f"{__name__}.{each.name}", each) for each in folders)}


def register_backend(package: str) -> Backend:
    """Adds the backend in an importable package."""
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise ValueError(f"cannot register {package!r} as a backend: there is no such package")
    backend = _read(package, Path(spec.submodule_search_locations[0]))
    if (holder := _known().setdefault(backend.name, backend)) != backend:
        raise ValueError(f"cannot register {package!r}: {holder.package} is already the backend {backend.name!r}")
    return backend


@functools.cache
def _register_installed() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group="tilec.backends"):
        register_backend(entry.module)


def backends() -> Iterator[Backend]:
    """Each backend by rank. Reading entry points is slow, so they come last, if the caller goes on that far."""
    first = sorted(_known().values(), key=lambda backend: backend.rank)
    yield from first
    _register_installed()
    yield from [backend for backend in _known().values() if backend not in first]


def backend_named(name: str) -> Backend:
    """The backend whose targets have this `Target.backend`."""
    for backend in backends():
        if backend.name == name:
            return backend
    raise CompileError(f"the backend {name!r} is not registered; pass its package to tilec.backends.register_backend")


def all_targets() -> list[Target]:
    """This imports every backend."""
    return [target for backend in backends() for target in backend.module("target").TARGETS.values()]


def resolve_target(spec: object) -> Target:
    """The target that a name or a dict stands for."""
    if isinstance(spec, Target):
        return spec
    for backend in backends():
        if backend.claims(spec) and (target := backend.module("target").match(spec)) is not None:
            return target
    raise CompileError(f"unknown target {spec!r}; the targets are {', '.join(t.name for t in all_targets())}")
