"""Moves attributes between the IR and Python. The dialect's own attributes travel as their text."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tilec._mlir import ir
from tilec._mlir._mlir_libs import _tilec_ir
from tilec.layout.digits import Digit, Factors
from tilec.layout.layout import TileLayout
from tilec.layout.predicate import Predicate

from .context import cached_in_context


def int_attr(value: int, width: int = 64) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(width), int(value))


def enum_attr(kind: str, case: str) -> ir.Attribute:
    """For example `enum_attr("combiner", "add")`."""
    return ir.Attribute.parse(f"#tile.{kind}<{case}>")


def strings_attr(strings: Iterable[str]) -> ir.Attribute:
    return ir.ArrayAttr.get([ir.StringAttr.get(each) for each in strings])


def get_attr(op: ir.OpView, name: str, default: Any = None) -> Any:
    """An attribute as a Python value: an int, a str (also for an enum), True, a tuple, a layout or a predicate."""
    found = _tilec_ir.attribute(op, name)
    return default if found is None else _to_python(found) if type(found) is ir.Attribute else found


@cached_in_context
def _to_python(attr: ir.Attribute) -> Any:
    if type(found := _tilec_ir.plain(attr)) is not ir.Attribute:
        return found
    if isinstance(attr := attr.maybe_downcast(), ir.ArrayAttr):
        return tuple(map(_to_python, attr))
    text = str(attr)
    if text.startswith("#tile.layout"):
        return _parse_layout(text)
    if text.startswith("#tile.predicate"):
        first, end, *terms = map(int, re.findall(r"\d+", text))
        return Predicate(first, end, tuple(zip(terms[::2], terms[1::2])))
    return text[text.index("<") + 1 : -1] if text.startswith("#tile.") else text


def set_attr(op: ir.OpView, name: str, value: Any) -> None:
    """Sets an attribute from a Python value. None and False remove it."""
    if value is None or value is False:
        if name in op.attributes:
            del op.attributes[name]
    else:
        op.attributes[name] = to_attr(value)


def copy_attrs(source: ir.OpView, destination: ir.OpView, names: Iterable[str]) -> None:
    for name in names:
        if name in source.attributes:
            destination.attributes[name] = source.attributes[name]


def to_attr(value: Any) -> ir.Attribute:
    if value is True:
        return ir.UnitAttr.get()
    if isinstance(value, int):
        return int_attr(value)
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    if isinstance(value, TileLayout):
        return ir.Attribute.parse(_layout_text(value))
    if isinstance(value, Predicate):
        terms = "".join(f", mod {period} below {limit}" for period, limit in value.terms)
        return ir.Attribute.parse(f"#tile.predicate<{value.first} to {value.end}{terms}>")
    return value


def _layout_text(layout: TileLayout) -> str:
    fields = ["x".join(map(str, layout.shape))]
    factors = layout.factors
    if factors is None:
        extents = "x".join(map(str, layout.table.shape))
        fields.append(f"table = dense<{layout.table.tolist()}> : tensor<{extents}xi32>")
    else:
        if factors.first:
            fields.append(f"first = {factors.first}")
        for name, digits in zip(("thread", "slot") if layout.is_distributed else ("offset",), factors.axes):
            texts = (f"{extent}:{stride}*d{dim}" if stride else f"{extent}:0" for extent, stride, dim in digits)
            fields.append(f"{name} = [{', '.join(texts)}]")
        if factors.xor:
            fields.append(f"xor = {list(factors.xor)}")
    return f"#tile.layout<{', '.join(fields)}>"


@functools.lru_cache(maxsize=1024)
def _parse_layout(text: str) -> TileLayout:
    head, body = text.removeprefix("#tile.layout<").split(", ", 1)
    shape = tuple(map(int, head.split("x")))
    if body.startswith("table"):
        return TileLayout(shape, np.array(ir.DenseIntElementsAttr(ir.Attribute.parse(body[len("table = ") : -1]))))
    fields = dict(re.findall(r"(\w+) = (\d+|\[.*?\])", body))
    axes = [
        [Digit(int(e), int(s), int(d or 0)) for e, s, d in re.findall(r"(\d+):(\d+)(?:\*d(\d+))?", fields[name])]
        for name in ("thread", "slot", "offset")
        if name in fields
    ]
    xor = [int(number) for number in re.findall(r"\d+", fields.get("xor", ""))]
    factors = Factors.of(axes, int(fields.get("first", 0)), (xor[0], xor[1]) if xor else None)
    return TileLayout.from_factors(shape, factors)
