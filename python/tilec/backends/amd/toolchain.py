"""Finds the programs of an LLVM that has the AMDGPU target. It imports no MLIR."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tilec.errors import CompileError

_OLDEST = 22
_PROGRAMS = ("opt", "llc", "llvm-mc", "ld.lld")
MISSING = (
    f"an HSACO needs {', '.join(_PROGRAMS)} of LLVM {_OLDEST} or later, with the AMDGPU target; "
    f"install llvm-{_OLDEST} and lld-{_OLDEST}, or set TILEC_LLVM_BIN to their folder"
)


class Toolchain(NamedTuple):
    folder: Path
    version: str

    def run(self, program: str, *arguments: str | Path, text: str | None = None) -> str:
        done = subprocess.run(
            [self.folder / program, *arguments], input=text, capture_output=True, encoding="utf-8", errors="replace"
        )
        if done.returncode:
            # What follows a crash's message is a stack trace of LLVM.
            reason = done.stderr.partition("PLEASE submit")[0].strip()
            raise CompileError(f"{program} of LLVM {self.version} refused the program:\n{reason}")
        return done.stdout


def _folders() -> Iterator[Path]:
    if "TILEC_LLVM_BIN" in os.environ:
        yield Path(os.environ["TILEC_LLVM_BIN"])
        return
    yield Path(f"/usr/lib/llvm-{_OLDEST}/bin")
    yield from (Path(found).resolve().parent for found in [shutil.which("llc")] if found)
    yield Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "llvm", "bin")
    yield from sorted(Path("/usr/lib").glob("llvm-*/bin"))


@functools.cache
def find_toolchain() -> Toolchain | None:
    for folder in _folders():
        if all(os.access(folder / program, os.X_OK) for program in _PROGRAMS):
            about = subprocess.run([folder / "llc", "--version"], capture_output=True, text=True).stdout
            version = re.search(r"LLVM version ((\d+)\S*)", about)
            if version and int(version[2]) >= _OLDEST and "amdgcn" in about:
                return Toolchain(folder, version[1])
    return None
