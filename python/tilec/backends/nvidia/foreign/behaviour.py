"""What the optimized LLVM IR of a C++ function shows of its effects. What it leaves in doubt, the function may do."""

from __future__ import annotations

import re
from typing import NamedTuple

from tilec.ir.foreign import ENGINE_WORK, SYNCHRONIZATION, SYNCHRONIZING, VARYING

_DEFINITION = re.compile(r"(?ms)^define [^@\n]*@([\w.$]+)\((.*?)\)([^\n]*)\{\n(.*?)^\}")
_CALLED = re.compile(r"(?m)^[^\"\n]*\bcall [^@\"\n]*@([\w.$]+)\(")
_ORDERING = re.compile(
    r"\b(?:atomicrmw|cmpxchg|(?:load|store) (?:atomic|volatile))\b|(?<![\w.])(?:fence|atom|red)\b"
    r"|nvvm\.(?:fence|atomic)|membar|\.(?:acquire|release|acq_rel|relaxed|volatile)\b|griddepcontrol"
    r"|cp\.async\S*wait|st\.async"
)
# How LLVM prints the tabs and line breaks of inline assembly, which would join the word that follows.
_ESCAPED_SPACE = re.compile(r"\\0[9AD]")
_VALUE = re.compile(r"%([\w.]+)")
_ARITHMETIC = re.compile(
    r"\s*%([\w.]+) = (?:addrspacecast|ptrtoint|getelementptr|[sz]ext|trunc|add|sub|mul|and|or|xor|shl|lshr|phi|select) "
)
# The driver has these.
_SYSTEM_CALLS = ("vprintf", "__assertfail", "malloc", "free")


class Behaviour(NamedTuple):
    # Its instructions, and those of the functions that it calls.
    text: str
    # The mangled names of what it calls and nothing defines.
    missing: list[str]
    # The parameters through which it never writes.
    unwritten: set[str]
    # Those that only go into the descriptors of `wgmma`.
    multiplied: set[str]
    order: str | None
    by_engine: bool
    # Whether it changes nothing, and whether it may even run where its operands mean nothing.
    is_repeatable: bool
    is_pure: bool


def _is_only_multiplied(parameter: str, body: str) -> bool:
    lines = [(line, set(_VALUE.findall(line))) for line in body.splitlines() if "wgmma.mma_async" not in line]
    derived, count = {parameter}, 0
    while count < len(derived):
        count = len(derived)
        for line in (line for line, values in lines if values & derived):
            if (computed := _ARITHMETIC.match(line)) is None:
                return False
            derived.add(computed[1])
    return True


class Library:
    def __init__(self, llvm_ir: str) -> None:
        self._functions = {name: rest for name, *rest in _DEFINITION.findall(_ESCAPED_SPACE.sub(" ", llvm_ir))}
        self._attributes = dict(re.findall(r"(?m)^attributes (#\d+) = (.*)", llvm_ir))

    def behaviour_of(self, symbol: str) -> Behaviour:
        reached = [symbol]
        for name in reached:
            called = _CALLED.findall(self._functions[name][2]) if name in self._functions else ()
            reached += [each for each in dict.fromkeys(called) if each not in reached and not each.startswith("llvm.")]
        text = "".join(self._functions[name][2] for name in reached if name in self._functions)
        # Each parameter's name ends its text, and the attributes stand after the last bracket of the line.
        head = ")".join(self._functions[symbol][:2])
        unwritten = set(re.findall(r"\b(?:readonly|readnone)\b[^%]*%(\w+)", head))
        parameters = _VALUE.findall(head) if "wgmma.mma_async" in text else []
        multiplied = {name for name in parameters if _is_only_multiplied(name, self._functions[symbol][2])}
        attributes = " ".join(self._attributes[group] for group in re.findall(r"#\d+", head))
        memory = re.search(r"memory\((.*?)\)", attributes)
        order = SYNCHRONIZING if SYNCHRONIZATION.search(text) else "acq_rel" if _ORDERING.search(text) else None
        is_repeatable = memory is not None and "write" not in memory[1] and "sideeffect" not in text and not order
        is_total = (
            not re.search(r"\bload\b|!llvm\.loop|\b[su](?:div|rem)\b|\bunreachable\b", text) and len(reached) == 1
        )
        return Behaviour(
            text,
            [name for name in reached if name not in self._functions and name not in _SYSTEM_CALLS],
            unwritten | multiplied,
            multiplied,
            order,
            bool(ENGINE_WORK.search(text)),
            is_repeatable,
            is_repeatable and is_total and "memory(none)" in attributes and not VARYING.search(text),
        )
