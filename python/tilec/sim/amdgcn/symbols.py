"""Gives every value and constant a register, and every variable a place."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from tilec.sim.amdgcn.parser import Module, Tokens, name_of, unquote
from tilec.sim.amdgcn.types import LOCAL_DATA_SHARE, Type, as_signed, from_bytes, poison, to_bytes, wrapping
from tilec.sim.machine.lanes import Array
from tilec.sim.machine.memory import NamedRange

_ATTRIBUTES = frozenset(
    [
        *("noundef", "nonnull", "noalias", "readonly", "writeonly", "readnone", "nofree", "inreg", "immarg"),
        *("zeroext", "signext", "align", "captures", "range", "dereferenceable", "nofpclass", "initializes"),
    ]
)
_CASTS = ("ptrtoint", "inttoptr")


class Operand(NamedTuple):
    register: int
    type: Type


class Variable(NamedTuple):
    """A variable in global memory."""

    contents: bytes
    alignment: int
    writable: bool


class Symbols:
    """`initial` holds each register at the start. A launch adds a variable's address to those in `relocations`."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.initial: list[Any] = []
        self.relocations: dict[int, str] = {}
        self.variables: dict[str, Variable] = {}
        self.shared: list[NamedRange] = []
        self.private: list[NamedRange] = []
        self.dynamic_name = "dynamic shared memory"
        self._registers: dict[object, int] = {}
        self._shared_addresses: dict[str, int] = {}
        self._declare_variables()

    def _declare_variables(self) -> None:
        dynamic, dynamic_alignment = [], 1
        for name, line in self.module.variables.items():
            tokens, space = Tokens(line.text), 0
            while not (kind := tokens.take("global", "constant")):
                space = tokens.address_space() or space
                if tokens.peek() not in ("global", "constant"):
                    tokens.next()
            type_ = tokens.type()
            contents = b"" if tokens.peek() in (",", "") or space == LOCAL_DATA_SHARE else self._image(tokens, type_)
            rest = tokens.tokens[tokens.position :]
            alignment = int(rest[rest.index("align") + 1]) if "align" in rest else 16
            if space != LOCAL_DATA_SHARE:
                self.variables[name] = Variable(contents.ljust(type_.stored_bytes, b"\0"), alignment, kind == "global")
            elif type_.stored_bytes:
                self._shared_addresses[name] = place(self.shared, name, type_.stored_bytes, alignment)
            else:
                dynamic.append(name)
                self.dynamic_name, dynamic_alignment = name, max(alignment, dynamic_alignment)
        self.dynamic_start = place(list(self.shared), "", 0, dynamic_alignment)
        self._shared_addresses.update(dict.fromkeys(dynamic, self.dynamic_start))

    def _image(self, tokens: Tokens, type_: Type) -> bytes:
        if type_.kind != "array":
            return to_bytes(self.initial[self.value(tokens, type_)], type_).tobytes().ljust(type_.stride, b"\0")
        if tokens.take("zeroinitializer", "undef", "poison"):
            return bytes(type_.stored_bytes)
        if tokens.peek().startswith('c"'):
            return unquote(tokens.next())
        parts = []
        while tokens.next() != "]":
            parts.append(self._image(tokens, tokens.type()))
        return b"".join(parts)

    def register(self, key: object, value: Any = None) -> int:
        if key not in self._registers:
            self._registers[key] = len(self.initial)
            self.initial.append(value)
        return self._registers[key]

    def _constant(self, value: Any) -> int:
        return self.register(len(self.initial), value)

    def operand(self, tokens: Tokens) -> Operand:
        type_ = tokens.type()
        while tokens.peek() in _ATTRIBUTES:
            tokens.skip_word()
        return Operand(self.value(tokens, type_), type_)

    def value(self, tokens: Tokens, type_: Type) -> int:
        token = tokens.next()
        if token[0] == "%":
            return self.register(token)
        if token[0] == "@":
            name = name_of(token)
            register = self.register(token, np.array([[self._shared_addresses.get(name, 0)]], type_.dtype))
            if name not in self._shared_addresses:
                if name not in self.variables:
                    raise ValueError(f"the address of {token} is not modelled")
                self.relocations[register] = name
            return register
        if token in ("<", "{"):
            parts = [self.initial[self.operand(tokens).register]]
            while tokens.next() == ",":
                parts.append(self.initial[self.operand(tokens).register])
            return self._constant(tuple(parts) if token == "{" else np.concatenate(parts, axis=1))
        if token == "splat":
            tokens.expect("(")
            element = self.initial[self.operand(tokens).register]
            tokens.expect(")")
            return self._constant(element.repeat(type_.lanes, axis=1))
        if token == "getelementptr" or token in _CASTS:
            return self._address_expression(tokens, token, type_)
        if (token, type_) not in self._registers:
            return self.register((token, type_), _literal(token, type_))
        return self._registers[token, type_]

    def _address_expression(self, tokens: Tokens, operator: str, type_: Type) -> int:
        while tokens.next() != "(":
            pass
        offset = 0
        if operator in _CASTS:
            base = self.operand(tokens)
            tokens.expect("to")
            tokens.type()
        else:
            element = tokens.type()
            tokens.expect(",")
            base = self.operand(tokens)
            while tokens.take(","):
                index = self.operand(tokens)
                offset += int(as_signed(index.type)(self.initial[index.register])[0, 0]) * element.stride
                element = element.fields[0] if element.fields else element._replace(lanes=1)
        tokens.expect(")")
        register = self._constant(wrapping(type_)(self.initial[base.register].astype(object) + offset))
        if base.register in self.relocations:
            self.relocations[register] = self.relocations[base.register]
        return register


def place(ranges: list[NamedRange], name: str, size: int, alignment: int) -> int:
    """Adds a range after the others, and returns its start."""
    start = ranges[-1].end if ranges else 0
    start += -start % alignment
    ranges.append(NamedRange(name, start, start + size))
    return start


def _literal(token: str, type_: Type) -> Any:
    if token in ("poison", "undef"):
        return poison(type_)
    if token in ("zeroinitializer", "null"):
        if type_.kind == "struct":
            return tuple(_literal(token, each) for each in type_.fields)
        return np.zeros((1, type_.lanes), type_.dtype)
    if type_.is_float:
        return _float(token, type_)
    if token not in ("true", "false") and not token.lstrip("-").isdigit():
        raise ValueError(f"the constant '{token}' is not modelled")
    number = int(token == "true") if token.isalpha() else int(token)
    return np.array([[number % (1 << type_.bits)]], type_.dtype)


def _float(token: str, type_: Type) -> Array:
    if token.startswith(("0xH", "0xR")):
        return from_bytes(np.array([list(int(token[3:], 16).to_bytes(2, "little"))], np.uint8), type_)
    # A float is written as the double of the same value.
    number = struct.unpack("<d", int(token, 16).to_bytes(8, "little"))[0] if token.startswith("0x") else float(token)
    return np.array([[number]]).astype(type_.dtype)
