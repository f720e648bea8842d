"""Saves a kernel's binaries to one file, and makes a kernel of such a file without the compiler."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilec.backends import resolve_target
from tilec.errors import CompileError
from tilec.plan import Binary, Library
from tilec.runtime import binary_file
from tilec.runtime.devices import backend_module, choose_target
from tilec.runtime.kernel import JITKernel
from tilec.runtime.tensors import Device

if TYPE_CHECKING:
    from tilec.target import Target


def export(kernel: JITKernel, path: str | os.PathLike[str], targets: Any = None) -> None:
    """Saves a kernel for `tilec.load`. `targets` is a target or a list of them, by default the kernel's own."""
    if not isinstance(kernel, JITKernel):
        raise TypeError(f"export takes a kernel object, not {type(kernel).__name__}; a jit function has .compile(...)")
    specs = targets if isinstance(targets, list | tuple) else [kernel.target if targets is None else targets]
    if not specs:
        raise ValueError("export needs at least one target")
    variants = [each for target in dict.fromkeys(map(choose_target, specs)) for each in _variants(kernel, target)]
    binary_file.write(Path(path), Library(kernel.signature, tuple(kernel.out_idx), tuple(variants)))


def _variants(kernel: JITKernel, target: Target) -> Iterator[tuple[Mapping[int, int], Binary]]:
    """The variant for aligned calls, then the one that serves any call."""
    divisors = kernel.signature.divisors
    for general in dict.fromkeys([frozenset[int](), frozenset(divisors)]):
        try:
            binary = kernel._variants.binary(target, general)
        except CompileError:
            if not general:
                raise
            # The program demands an instruction that needs alignment, so it refuses such calls before export too.
            continue
        asm = {stage: code for stage, code in binary.asm.items() if stage not in ("tile", target.dialect)}
        lowered = {index: kernel._binder.general_divisor(index) for index in general}
        yield {**divisors, **lowered}, dataclasses.replace(binary, asm=asm)


def load(path: str | os.PathLike[str], target: Any = None) -> JITKernel:
    """The kernel that `export` saved. A call picks the binary for its device, unless `target` names one.

    It imports no MLIR. The file holds machine code, so load only one that you trust.
    """
    data = Path(path).read_bytes()
    try:
        library = binary_file.decode(data, Library)
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None
    shelf = _Shelf(library, os.fspath(path))
    fingerprint = hashlib.sha256(data).hexdigest()
    return JITKernel(library.signature, shelf.binary, library.outputs, target or shelf.target, fingerprint=fingerprint)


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

    def binary(self, target: Target, divisors: Mapping[int, int]) -> Binary:
        if target.name not in self._names:
            raise self._lacks(target.name)
        for assumed, binary in self._library.variants:
            if binary.target == target.name and all(divisors[index] % each == 0 for index, each in assumed.items()):
                return binary
        raise ValueError(f"{self._library.signature.name} in {self._path} takes only tensors aligned to 16 bytes")
