"""The facts of this machine's processor."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from typing import Any, NamedTuple

from tilec.errors import CompileError

CACHE_LINE = 64


class Processor(NamedTuple):
    """In LLVM's names. Each feature begins with "+" or "-"."""

    triple: str
    name: str
    features: tuple[str, ...]

    @property
    def vector_bytes(self) -> int:
        return 64 if "+avx512f" in self.features else 32 if "+avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.triple.startswith("x86") and "+avx512f" not in self.features else 32


@functools.cache
def is_built() -> bool:
    return importlib.util.find_spec("tilec._host") is not None


def native() -> Any:
    """The module that loads and runs host code."""
    if not is_built():
        raise CompileError("this tilec was built with TILEC_CPU_BACKEND=OFF, so it has no cpu target")
    return importlib.import_module("tilec._host")


@functools.cache
def processor() -> Processor:
    triple, name, features = native().describe_host()
    return Processor(triple, name, tuple("-+"[present] + feature for feature, present in features.items()))
