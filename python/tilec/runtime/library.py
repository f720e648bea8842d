"""Saves a kernel's binaries to one file, and makes a kernel of such a file without the compiler."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilec.backends import resolve_target
from tilec.plan import Binary, BucketedLibrary, Library, Signature, Variant, arguments_of
from tilec.runtime import binary_file
from tilec.runtime.devices import backend_module, choose_target
from tilec.runtime.kernel import JITKernel
from tilec.runtime.variants import describe

from .arguments.tensors import Device
from .buckets import BucketedKernel, Choice
from .exporting import NotStored

if TYPE_CHECKING:
    from tilec.target import Target


def export(kernel: JITKernel, path: str | os.PathLike[str], targets: Any = None) -> None:
    """Saves a kernel for `tilec.load`. `targets` is a target or a list of them, by default the kernel's own."""
    if not isinstance(kernel, JITKernel):
        raise TypeError(f"export takes a kernel object, not {type(kernel).__name__}; a jit function has .compile(...)")
    kernel.export_library(os.fspath(path), targets)


def load(path: str | os.PathLike[str], target: Any = None) -> JITKernel:
    """The kernel that `export` saved. A call picks the binary for its device, unless `target` names one.

    It imports no MLIR. The file holds machine code, so load only one that you trust.
    """
    data = Path(path).read_bytes()
    try:
        library = binary_file.decode(data, Library)
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None
    fingerprint = hashlib.sha256(data).hexdigest()

    def kernel_of(stored: Library, name: str) -> JITKernel:
        shelf = _Shelf(stored, os.fspath(path))
        return JITKernel(stored.signature, shelf.binary, stored.outputs, target or shelf.target, fingerprint=name)

    if not isinstance(library, BucketedLibrary):
        return kernel_of(library, fingerprint)
    kernels = [kernel_of(each, f"{fingerprint}.{number}") for number, each in enumerate((library, *library.others))]
    choices = {bucket: Choice(kernels[number], config) for bucket, number, config in library.choices}
    return BucketedKernel(kernels[0], library.edges, choices, fingerprint=fingerprint)


class _Shelf:
    """Answers a kernel's questions from a file, as the compiler otherwise would."""

    def __init__(self, library: Library, path: str) -> None:
        self._library = library
        self._path = path
        self._names = list(dict.fromkeys(binary.target for _, binary in library.variants))

    def _lacks(self, wanted: str) -> ValueError:
        return ValueError(f"{self._path} holds code for {', '.join(self._names)}, and none for {wanted}")

    def target(self, device: Device | None) -> Target:
        """Without a device nothing is refused yet, so that the file can be inspected and simulated anywhere."""
        stored: Sequence[Target] = [resolve_target(name) for name in self._names]
        native = choose_target(None, device)
        if native.name in self._names:
            return native
        launcher = backend_module(native.backend, "launcher")
        number = launcher.current_device() if device is None else device.number
        if number is not None and hasattr(launcher, "runs"):
            runnable = [each for each in stored if each.backend == native.backend and launcher.runs(each, number)]
            if runnable:
                return max(runnable, key=lambda each: each.capability)
        if device is None:
            return stored[0]
        raise self._lacks(f"{device}, which takes {native.name}")

    def binary(self, target: Target, variant: Variant) -> Binary:
        if target.name not in self._names:
            raise self._lacks(target.name)
        signature = self._library.signature
        for stored, binary in self._library.variants:
            if binary.target != target.name:
                continue
            if not isinstance(stored, Variant):
                stored, binary = self._migrated(stored, binary, variant)
            if _serves(stored, binary, variant, signature):
                return binary
        cause = describe(variant, signature)
        raise NotStored(f"{signature.name} in {self._path} holds no code for a call with {cause}")

    def _migrated(self, divisors: Mapping[int, int], binary: Binary, wanted: Variant) -> tuple[Variant, Binary]:
        """An entry of a file from before variants knew of overlap and width.

        Its code is right for many overlapping calls, such as elementwise ones, and nothing in the file says for which.
        It is never right for an extent that it works out in 32 bits and that does not fit them.
        """
        signature = self._library.signature
        if wanted.same or wanted.overlapping:
            warnings.warn(
                f"{self._path} is from a tilec that took tensors not to overlap, as those of this call do; "
                "export it again from its program",
                RuntimeWarning,
                stacklevel=2,
            )
        types = [each.dtype for each in signature.parameters] + [each.dtype for each in signature.symbols]
        extents = (extent for parameter in signature.parameters if parameter.used for extent in parameter.shape)
        narrow = tuple(each for each in extents if {types[index] for index in arguments_of(each)} == {"int32"})
        stored = replace(wanted, divisors=tuple(divisors.items()), wide=False, long_symbols=())
        return stored, replace(binary, narrow_values=narrow)


def _serves(stored: Variant, binary: Binary, wanted: Variant, signature: Signature) -> bool:
    """Whether `binary`, which is the variant `stored`, is right for every call that needs `wanted`."""
    assumed, known = ({**signature.divisors, **dict(each.divisors)} for each in (stored, wanted))
    if stored.same and (stored.same != wanted.same or not set(stored.same_sizes) <= set(wanted.same_sizes)):
        return False
    sharing = set(wanted.overlapping).union(*(() if stored.same else wanted.same))
    return (
        all(known[index] % divisor == 0 for index, divisor in assumed.items() if index in known)
        and binary.widely_accessed.isdisjoint(dict(wanted.divisors))
        and sharing <= set(stored.overlapping)
        and set(wanted.exposed) <= {*stored.exposed, *stored.overlapping}
        and set(wanted.long_symbols) <= set(stored.long_symbols)
        and not (wanted.wide and binary.narrow_values)
    )
