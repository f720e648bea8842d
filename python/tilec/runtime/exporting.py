"""Chooses the variants of a kernel that an exported file holds, and writes the file."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilec.errors import CompileError
from tilec.plan import Binary, Library, Signature, Variant

from . import binary_file
from .devices import choose_target
from .variants import FIRST, without_wide_accesses

if TYPE_CHECKING:
    from tilec.runtime.kernel import JITKernel
    from tilec.target import Target

# Any further in-place call gets the variant for all overlaps.
_MOST_IN_PLACE = 4


def library_of(kernel: JITKernel, targets: Any) -> Library:
    specs = targets if isinstance(targets, list | tuple) else [kernel.target if targets is None else targets]
    if not specs:
        raise ValueError("export needs at least one target")
    variants = [each for target in dict.fromkeys(map(choose_target, specs)) for each in _variants(kernel, target)]
    return Library(kernel.signature, tuple(kernel.out_idx), tuple(variants))


def write_library(kernel: JITKernel, path: str | os.PathLike[str], targets: Any) -> None:
    binary_file.write(Path(path), library_of(kernel, targets))


def _in_place_pairs(signature: Signature, inputs: Sequence[int]) -> list[tuple[int, int]]:
    """The pairs of an output and an input that are declared alike, so that one tensor may well be passed as both."""
    tensors = {index: each for index in inputs if (each := signature.parameters[index]).kind == "tensor" and each.used}
    return [
        (other, first)
        for (first, a), (other, b) in itertools.combinations(tensors.items(), 2)
        if a.written != b.written and (a.dtype, a.shape, a.strides) == (b.dtype, b.shape, b.strides)
    ]


def _variants(kernel: JITKernel, target: Target) -> Iterator[tuple[Variant, Binary]]:
    """The variants for aligned, in-place, large and unaligned calls, then the one that serves any call."""
    signature, inputs, variants = kernel.signature, kernel._binder.inputs, kernel._variants
    sharing = tuple(index for index in inputs if signature.parameters[index].kind not in ("scalar", "none"))
    symbols = enumerate(signature.symbols, len(signature.parameters))
    long = tuple(index for index, symbol in symbols if symbol.dtype.endswith("32"))
    may_be_wide = bool(variants.binary(target).narrow_values)
    overlapping = sharing if any(signature.parameters[index].written for index in sharing) else ()
    takes_addresses = any(each.kind == "pointer" and each.used for each in signature.parameters)
    unaligned = variants.generalized(FIRST, signature.divisors)
    largest = replace(
        unaligned, exposed=overlapping * takes_addresses, wide=may_be_wide or bool(long), long_symbols=long
    )
    wanted = [
        FIRST,
        without_wide_accesses(FIRST, variants.binary(target)),
        *(Variant(same=(pair,)) for pair in _in_place_pairs(signature, inputs)[:_MOST_IN_PLACE]),
        Variant(exposed=largest.exposed),
        Variant(wide=may_be_wide),
        unaligned,
        largest,
        replace(largest, overlapping=overlapping),
    ]
    for variant in dict.fromkeys(wanted):
        try:
            binary = variants.binary(target, variant)
        except (CompileError, NotStored):
            # The kernel refuses such calls before export too, as when it demands an instruction that needs alignment.
            continue
        asm = {stage: code for stage, code in binary.asm.items() if stage not in ("tile", target.dialect)}
        yield variant, replace(binary, asm=asm)


class NotStored(ValueError):
    """A call needs a variant that the file lacks."""
