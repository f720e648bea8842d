"""The exceptions that tilec raises, and the source positions that they carry."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from typing import NamedTuple

__all__ = [
    "CompileError",
    "DeadlockError",
    "DriverError",
    "MemoryAccessError",
    "RaceError",
    "SimulationError",
    "SourceLine",
]


class SourceLine(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()


class CompileError(Exception):
    """The program cannot be compiled. `lines` holds the failing line, then each macro call that led to it."""

    def __init__(self, message: str, lines: Sequence[SourceLine] = ()) -> None:
        super().__init__(message, tuple(lines))
        self.message = message
        self.lines = tuple(lines)

    def __str__(self) -> str:
        if not self.lines:
            return self.message
        parts = []
        for depth, line in enumerate(self.lines):
            parts.append(f"{line}: {self.message}" if depth == 0 else f"  called from {line}")
            if line.text:
                parts.append(f"    {line.text}")
        return "\n".join(parts)


class DriverError(RuntimeError):
    """The GPU driver is missing, or refused a call; or a kernel failed while it ran."""


class SimulationError(RuntimeError):
    """The simulated kernel did something that a GPU does not allow, or that the simulator does not model."""


class RaceError(SimulationError):
    """Two conflicting accesses are not ordered."""


class DeadlockError(SimulationError):
    """Some threads can never go on."""


class MemoryAccessError(SimulationError):
    """An access is out of bounds or misaligned, or a tensor map is one that the driver would reject."""
