"""The version of the Tile IR format, which a traced module carries."""

from __future__ import annotations

from tilec.errors import CompileError

from .attributes import get_attr, set_attr
from .structure import Op

_ATTRIBUTE = "tile.version"
_VERSION = 1


def stamp_version(module: Op) -> None:
    set_attr(module, _ATTRIBUTE, _VERSION)


def check_version(module: Op) -> None:
    """IR without a version, as one writes by hand, is taken to be current."""
    if (version := get_attr(module, _ATTRIBUTE, _VERSION)) not in range(1, _VERSION + 1):
        raise CompileError(f"this Tile IR has format version {version}, and this tilec reads up to {_VERSION}")
