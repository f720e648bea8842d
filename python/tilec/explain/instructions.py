"""Reads off assembly text which instructions each line of the program became."""

from __future__ import annotations

import codecs
import os
import re
from collections import Counter, defaultdict

from tilec.errors import SourceLine

# Mnemonics that multiply matrices or move data. The rest is arithmetic, which would bury them.
_NOTABLE = re.compile(
    r"^mma\.|\.mma\b|mma_async|mfma|wmma|matrix|^vfmadd|^fmla|^shfl|^tcgen05\.(ld|st|cp)|^(ld|st|atom|red)\.(?!param)"
    r"|^cp\.(async|reduce)\.(?!.*(commit|wait))|^(global|buffer|scratch|ds)_"
)
_INSTRUCTION = re.compile(r"\s*(?:@!?%?\w+\s+)?([a-z][\w.:]*)")


def instructions_by_line(assembly: str) -> dict[SourceLine, Counter[str]]:
    """How often each notable mnemonic stands under each line's `.loc` directives."""
    files = {}
    for number, names in re.findall(r'(?m)^\s*\.file\s+(\d+)((?:\s+"(?:\\.|[^"\\])*")+)', assembly):
        parts = (codecs.escape_decode(part.encode())[0] for part in re.findall(r'"((?:\\.|[^"\\])*)"', names))
        files[number] = os.fsdecode(os.path.join(*parts))
    found: dict[SourceLine, Counter[str]] = defaultdict(Counter)
    current = None
    for text in assembly.splitlines():
        if place := re.match(r"\s*\.loc\s+(\d+)\s+(\d+)", text):
            # Line 0 marks code that LLVM has merged from several lines.
            current = SourceLine(files[place[1]], int(place[2])) if place[1] in files and int(place[2]) else None
        elif current and (instruction := _INSTRUCTION.match(text)) and _NOTABLE.search(instruction[1]):
            found[current][instruction[1]] += 1
    return found
