"""The binaries of one program.

The first takes addresses and sizes to be well aligned. A call for which that fails gets a more general variant.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from tilec.plan import Binary, HostExpr, TensorMapPlan, arguments_of
from tilec.runtime.binding import Binder, Binding
from tilec.runtime.devices import backend_module

if TYPE_CHECKING:
    from tilec.target import Target

# Gives the program's binary for a target, where each argument is a multiple of its divisor.
Builder = Callable[["Target", Mapping[int, int]], Binary]

_logger = logging.getLogger("tilec")


def _expressions(binary: Binary) -> Iterator[HostExpr]:
    for launch in binary.launches:
        yield from launch.grid
        for parameter in launch.parameters:
            if isinstance(parameter, TensorMapPlan):
                yield from (*parameter.sizes, *parameter.byte_strides)


class Variants:
    """`host_reads` holds the arguments on which the checks or the launches of some variant depend."""

    def __init__(self, binder: Binder, build: Builder) -> None:
        self._binder = binder
        self._build = build
        self._binaries: dict[tuple[str, frozenset[int]], Binary] = {}
        self._lock = threading.Lock()
        self.host_reads: frozenset[int] = frozenset().union(*map(arguments_of, binder.expressions()))

    def binary(self, target: Target, general: frozenset[int] = frozenset()) -> Binary:
        """The variant that assumes nothing about the arguments in `general`."""
        with self._lock:
            if (target.name, general) not in self._binaries:
                signature = self._binder.signature
                names = ", ".join(self._binder.names[index] for index in sorted(general))
                cause = f", because of the alignment or size of {names}" if general else ""
                _logger.info("compiling %s for %s%s", signature.name, target.name, cause)
                lowered = {index: self._binder.general_divisor(index) for index in general}
                binary = self._build(target, {**signature.divisors, **lowered})
                self.host_reads = self.host_reads.union(*map(arguments_of, _expressions(binary)))
                self._binaries[target.name, general] = binary
            return self._binaries[target.name, general]

    def select(self, target: Target, binding: Binding) -> Binary:
        """The most specialized variant that is right for a call."""
        divisors = self._binder.signature.divisors
        general = frozenset(index for index, divisor in divisors.items() if binding.arguments[index] % divisor)
        launcher = backend_module(target.backend, "launcher")
        while True:
            binary = self.binary(target, general)
            try:
                unfit = launcher.unfit_arguments(binary, binding.arguments)
            except ZeroDivisionError:
                raise ValueError(f"{self._binder.signature.name}: the grid divides by zero in this call") from None
            if not unfit:
                return binary
            if unfit <= general:
                raise ValueError(f"{self._binder.label(min(unfit))} has a shape or strides that no tensor map can hold")
            general |= unfit
