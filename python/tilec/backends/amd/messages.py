"""The logs in which a kernel leaves what it prints, and why it failed, for the host to read. It imports no MLIR.

A log is a variable of the code object, in 64-bit words. The first counts the words that threads have asked for, and
the records follow. A record is its length, the number of its values, the values, and a `printf` format padded with
zeros. One that does not fit is left out. Host and kernel come from the same tilec, so the layout needs no version.
"""

from __future__ import annotations

import re
import struct

PRINTED, FAILED = "tilec_printed", "tilec_failed"
WORD = 8
LOG_WORDS = {PRINTED: 1 << 19, FAILED: 1 << 9}
_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d*)?)(?:hh|h|ll|l|z)?(.)", re.S)


def has_log(llvm_ir: object, name: str) -> bool:
    return f"\n@{name} = " in str(llvm_ir)


def _formatted(template: str, values: bytes) -> str:
    words = (values[start : start + WORD] for start in range(0, len(values), WORD))

    def convert(match: re.Match[str]) -> str:
        flags, letter = match.groups()
        code = "d" if letter in "fFeEgG" else "q" if letter in "di" else "Q"
        return "%" if letter == "%" else f"%{flags}{letter}" % struct.unpack(f"<{code}", next(words))

    return _CONVERSION.sub(convert, template)


def read_log(data: bytes) -> list[str]:
    """Each message in a log that was all zeros before the launch."""
    (asked,), start, found = struct.unpack_from("<Q", data), WORD, []
    while start + 2 * WORD <= len(data) and (header := struct.unpack_from("<2Q", data, start))[0]:
        text, end = start + (2 + header[1]) * WORD, start + header[0] * WORD
        found.append(_formatted(data[text:end].rstrip(b"\0").decode(errors="replace"), data[start + 2 * WORD : text]))
        start = end
    return found + ["(the rest of this launch's output did not fit in its log)\n"] * (asked * WORD > start - WORD)
