"""The binaries of one program.

The first takes addresses and sizes to be well aligned, tensors to be apart, and offsets to fit 32 bits. A call for
which that fails gets a more general variant.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from tilec.plan import (
    ALIGNMENT,
    WIDE_ACCESS_BYTES,
    Binary,
    HostExpr,
    Signature,
    TensorMapPlan,
    Variant,
    arguments_of,
    evaluate,
)
from tilec.runtime.devices import backend_module

from .arguments.binding import Binder, Binding
from .arguments.overlap import variant_for_overlap

if TYPE_CHECKING:
    from tilec.target import Target

Builder = Callable[["Target", Variant], Binary]
FIRST = Variant()

_logger = logging.getLogger("tilec")


def describe(variant: Variant, signature: Signature) -> str:
    """What is special about the calls that need `variant`."""
    names = [parameter.name for parameter in signature.parameters] + [symbol.name for symbol in signature.symbols]
    causes = [f"one tensor as both {names[first]} and {names[other]}" for other, first in variant.same]
    if variant.overlapping:
        causes.append(f"overlapping memory in {', '.join(names[index] for index in variant.overlapping)}")
    if variant.exposed:
        causes.append("a raw address")
    if variant.divisors:
        causes.append(f"an odd alignment or size of {', '.join(names[index] for index, _ in variant.divisors)}")
    if variant.wide:
        causes.append("offsets that pass 32 bits")
    return " and ".join(causes)


def without_wide_accesses(variant: Variant, binary: Binary) -> Variant:
    """`variant`, with no more than the signature's alignment for the addresses of which `binary` asks more."""
    divisors = dict.fromkeys(binary.widely_accessed, ALIGNMENT) | dict(variant.divisors)
    return replace(variant, divisors=tuple(sorted(divisors.items())))


def _expressions(binary: Binary) -> Iterator[HostExpr]:
    for launch in binary.launches:
        yield from launch.grid
        for parameter in launch.parameters:
            if isinstance(parameter, TensorMapPlan):
                yield from (*parameter.sizes, *parameter.byte_strides)


class Variants:
    """`host_reads` holds the arguments on which the checks or the launches of some variant depend.

    `magnitude_reads` holds those whose bit length decides whether offsets fit 32 bits.
    """

    def __init__(self, binder: Binder, build: Builder) -> None:
        self._binder = binder
        self._build = build
        self._binaries: dict[tuple[Target, Variant], Binary] = {}
        self._lock = threading.Lock()
        self.host_reads: frozenset[int] = frozenset().union(*map(arguments_of, binder.expressions()))
        self.magnitude_reads: frozenset[int] = frozenset()

    def binary(self, target: Target, variant: Variant = FIRST) -> Binary:
        with self._lock:
            if (target, variant) not in self._binaries:
                signature = self._binder.signature
                cause = "" if variant == FIRST else f", for a call with {describe(variant, signature)}"
                _logger.info("compiling %s for %s%s", signature.name, target.name, cause)
                binary = self._build(target, variant)
                self.host_reads = self.host_reads.union(*map(arguments_of, _expressions(binary)))
                self.magnitude_reads = self.magnitude_reads.union(*map(arguments_of, binary.narrow_values))
                self._binaries[target, variant] = binary
            return self._binaries[target, variant]

    def generalized(self, variant: Variant, arguments: Iterable[int]) -> Variant:
        """`variant`, with no more assumed of these arguments than holds in every valid call."""
        lowered = {index: self._binder.general_divisor(index) for index in arguments}
        return replace(variant, divisors=tuple(sorted((dict(variant.divisors) | lowered).items())))

    def select(self, target: Target, binding: Binding) -> Binary:
        """The most specialized variant that is right for a call."""
        signature, arguments = self._binder.signature, binding.arguments
        misfits = [index for index, divisor in signature.divisors.items() if arguments[index] % divisor]
        variant = self.generalized(variant_for_overlap(signature, binding), misfits)
        symbols = enumerate(signature.symbols, len(signature.parameters))
        if long := tuple(
            index for index, symbol in symbols if symbol.dtype.endswith("32") and arguments[index] >= 2**31
        ):
            variant = replace(variant, wide=True, long_symbols=long)
        launcher = backend_module(target.backend, "launcher")
        while True:
            binary = self.binary(target, variant)
            try:
                unfit = set(map(self._binder.owner, launcher.unfit_arguments(binary, arguments)))
                is_too_narrow = any(abs(evaluate(value, arguments)) >= 2**31 for value in binary.narrow_values)
            except ZeroDivisionError:
                raise ValueError(f"{signature.name}: the grid or a size divides by zero in this call") from None
            if is_too_narrow and not variant.wide:
                variant = replace(variant, wide=True)
            elif not unfit:
                if not any(arguments[index] % WIDE_ACCESS_BYTES for index in binary.widely_accessed):
                    return binary
                variant = without_wide_accesses(variant, binary)
            elif unfit <= dict(variant.divisors).keys():
                raise ValueError(f"{self._binder.label(min(unfit))} has a shape or strides that no tensor map can hold")
            else:
                variant = self.generalized(variant, unfit)
