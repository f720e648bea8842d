"""The functions that the driver supplies: printing and failed assertions."""

from __future__ import annotations

import re
import struct
import sys
from collections.abc import Callable

import numpy as np

from tilec.errors import MemoryAccessError
from tilec.sim.machine.access import Access, Kind
from tilec.sim.machine.block import Group, Step
from tilec.sim.machine.reports import Site
from tilec.sim.ptx.addressing import GENERIC, resolve
from tilec.sim.ptx.decoding import Instruction
from tilec.sim.ptx.state import WINDOW_SHIFT, WINDOWS, block_of

_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d*)?)(hh|h|ll|l|z)?(.)", re.S)
_LOCAL_WINDOW = WINDOWS["local"] << WINDOW_SHIFT


def _read(thread: Group, site: Site, address: int, code: str) -> int | float:
    space, addresses = resolve(thread, GENERIC, np.array([address]))
    access = Access(thread, site, Kind.READ, addresses, struct.calcsize(code))
    return struct.unpack(code, space.locate_whole(access).load(thread, access).tobytes())[0]


def _read_string(thread: Group, site: Site, address: int) -> str:
    space, (start,) = resolve(thread, GENERIC, np.array([address]))
    memory, local = space.holder(int(start), 1), block_of(thread).local
    if memory is not None:
        offset = thread.first * local.stride if memory is local else -memory.base
        text, ending, _ = memory.data[start + offset : memory.end + offset][:65536].tobytes().partition(b"\0")
        if ending:
            return text.decode(errors="replace")
    raise thread.error(site, f"there is no string at the address {address:#x}", MemoryAccessError)


def _format(thread: Group, site: Site, template: str, arguments: int) -> str:
    def convert(match: re.Match[str]) -> str:
        nonlocal arguments
        flags, length, letter = match.groups()
        if letter == "%":
            return "%"
        if letter not in "diuoxXcpsfFeEgG":
            raise thread.error(site, f"the printf conversion {match[0]} is not modelled")
        code = "d" if letter in "fFeEgG" else "q" if letter in "ps" or length in ("l", "ll", "z") else "i"
        arguments += -arguments % struct.calcsize(code)
        value = _read(thread, site, arguments, code.upper() if letter in "uoxX" else code)
        arguments += struct.calcsize(code)
        if letter == "s":
            return f"%{flags}s" % _read_string(thread, site, int(value))
        return (f"%#{flags}x" if letter == "p" else f"%{flags}{letter}") % value

    return _CONVERSION.sub(convert, template)


def _argument(instruction: Instruction, name: str, code: str = "q") -> Callable[[Group], int]:
    read_address = instruction.source(name, "s64")
    return lambda thread: int(_read(thread, instruction.site, _LOCAL_WINDOW + int(read_address(thread)[0]), code))


def _print(instruction: Instruction, results: list[str], arguments: list[str]) -> Step:
    site, read_template, read_values = instruction.site, *(_argument(instruction, name) for name in arguments)
    result_addresses = [instruction.source(name, "s64") for name in results]

    def run(group: Group) -> None:
        for thread in group.by_span(1):
            template = _read_string(thread, site, read_template(thread))
            sys.stdout.write(_format(thread, site, template, read_values(thread)))
            count = sum(match[3] != "%" for match in _CONVERSION.finditer(template))
            for read_address in result_addresses:
                access = Access(thread, site, Kind.WRITE, read_address(thread), 4)
                block_of(thread).local.store(thread, access, np.array([count], np.int32))

    return run


def _fail_assertion(instruction: Instruction, results: list[str], arguments: list[str]) -> Step:
    read_message, read_file = _argument(instruction, arguments[0]), _argument(instruction, arguments[1])
    read_line, site = _argument(instruction, arguments[2], "I"), instruction.site

    def run(group: Group) -> None:
        thread = group.block.group(1 << group.first)
        message, file = (_read_string(thread, site, read(thread)) for read in (read_message, read_file))
        raise thread.error(site, f"{file}:{read_line(thread)}: assertion failed: {message}")

    return run


SYSTEM_CALLS = {"vprintf": _print, "__assertfail": _fail_assertion}
