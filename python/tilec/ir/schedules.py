"""Reads and writes the attributes in which a schedule stands in the IR."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from tilec._mlir import ir

from .attributes import get_attr, set_attr
from .structure import Op, ancestors

PLACE = "tile.place"
# Marks a range of threads that all load tiles. A role of one thread stands in a `tile.elected` instead.
PRODUCER = "tile.producer"
# The role that waits for flags, and signals, on behalf of the program's threads.
COURIER = "courier"


class Place(NamedTuple):
    role: str | None = None
    stage: int = 0
    order: int | None = None


class Role(NamedTuple):
    name: str
    threads: int
    registers: int | None = None


def _fields(text: str) -> dict[str, Any]:
    return {key: name or int(number) for key, name, number in re.findall(r'(\w+) = (?:"(.*?)"|(-?\d+))', text)}


def as_attribute(value: Place | Role) -> ir.Attribute:
    given = {key: each for key, each in value._asdict().items() if each is not None}
    fields = (f'{key} = "{each}"' if isinstance(each, str) else f"{key} = {each}" for key, each in given.items())
    return ir.Attribute.parse(f"#tile.{type(value).__name__.lower()}<{', '.join(fields)}>")


def place_of(op: Op, name: str = PLACE) -> Place:
    return Place(**_fields(get_attr(op, name, "")))


def set_place(op: Op, place: Place) -> None:
    set_attr(op, PLACE, None if place == Place() else as_attribute(place))


def roles_of(kernel: Op) -> list[Role]:
    """The first has the program's own threads."""
    return [Role(**_fields(text)) for text in get_attr(kernel, "roles", ())] or [Role("consumer", kernel.threads.value)]


def in_producer(op: Op) -> bool:
    """Whether `op` is in a role that only loads, or only issues an engine's work."""
    return any(outer.name == "tile.elected" or PRODUCER in outer.attributes for outer in ancestors(op))


def set_roles(kernel: Op, roles: Iterable[Role]) -> None:
    set_attr(kernel, "roles", ir.ArrayAttr.get(list(map(as_attribute, roles))))


def passes_a_turn(op: Op) -> bool:
    """Whether `op` is a barrier by which warpgroups take turns at the matrix unit. Only those have negative keys."""
    return op.name == "tile.barrier" and bool(get_attr(op, "key", 0) < 0)
