"""Keys for compile-time arguments. Two values share a key only if a program cannot tell them apart."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any


def content_key(value: Any, name: str = "a compile-time argument") -> Hashable:
    """Python finds 1, 1.0 and True equal, and 0.0 and -0.0 too, so a key holds types and a float's digits."""
    kind: Any = type(value)
    if kind is int or kind is str or value is None:
        return value
    if isinstance(value, float):
        return kind, value.hex()
    if isinstance(value, tuple | list):
        return kind, *(content_key(item, name) for item in value)
    if isinstance(value, dict):
        return kind, *((content_key(key, name), content_key(item, name)) for key, item in value.items())
    if isinstance(value, set | frozenset):
        return kind, frozenset(content_key(item, name) for item in value)
    try:
        hash(value)
    except TypeError:
        raise TypeError(f"{name} selects the kernel, so it must be hashable, which {kind.__name__} is not") from None
    return kind, value
