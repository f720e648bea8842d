"""A kernel that has a choice of tile sizes for each range of its run-time sizes, and picks one for each call."""

from __future__ import annotations

import bisect
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tilec.dtypes import dtype
from tilec.plan import BucketedLibrary, Signature

from . import binary_file
from .arguments.scalars import is_integer
from .dispatch import remember
from .exporting import library_of
from .kernel import JITKernel

if TYPE_CHECKING:
    from tilec.profiler.timeline.timeline import Timeline

# For each size that picks, the largest value of each of its buckets but the last. None stands for the powers of two.
Edges = Mapping[str, Sequence[int] | None]
# The number of a bucket of each size.
Bucket = tuple[int, ...]


class Choice(NamedTuple):
    kernel: JITKernel
    config: Mapping[str, Any]


def _argument_named(signature: Signature, name: str) -> int:
    for index, each in enumerate(signature.parameters):
        if each.name == name and each.kind == "scalar" and is_integer(dtype(each.dtype)):
            return index
    for index, symbol in enumerate(signature.symbols, len(signature.parameters)):
        if symbol.name == name:
            return index
    raise ValueError(f"buckets names {name!r}, which is no T.dynamic size or run-time integer of {signature.name}")


class BucketedKernel(JITKernel):
    """`first` is what `asm`, `explain` and their kin describe, and `select` gives the kernel that a call runs.

    `search` makes the choice for a bucket from the arguments of a call. Without it, a bucket that has no choice takes
    that of the nearest.
    """

    def __init__(
        self,
        first: JITKernel,
        edges: Edges,
        choices: Mapping[Bucket, Choice],
        search: Callable[[Bucket, tuple[Any, ...]], Choice] | None = None,
        fingerprint: str | None = None,
    ) -> None:
        build, choose = first._variants.binary, lambda device: first.target
        super().__init__(first.signature, build, first.out_idx, choose, None, first.prim_func, fingerprint)
        self._edges, self._choices, self._search = dict(edges), dict(choices), search
        self._sizes = [_argument_named(first.signature, name) for name in edges]
        self._scalars = [slot for slot, index in enumerate(self._binder.inputs) if index in self._sizes]
        self._picks: dict[Hashable, Callable[..., Any]] = {}
        self._lock = threading.RLock()
        self._call_described = self._pick_and_call

    @property
    def choices(self) -> dict[tuple[float, ...], Mapping[str, Any]]:
        """The configuration for each bucket so far, by the largest value that each size has there."""

        def largest(number: int, edges: Sequence[int] | None) -> float:
            return 1 << number if edges is None else (*edges, math.inf)[number]

        ordered = sorted(self._choices.items(), key=lambda pair: pair[0])
        return {tuple(map(largest, bucket, self._edges.values())): choice.config for bucket, choice in ordered}

    def select(self, *arguments: Any) -> JITKernel:
        """The kernel that runs a call with these arguments."""
        values = self._binder.bind(arguments).arguments
        bucket = tuple(
            max(values[index] - 1, 0).bit_length() if edges is None else bisect.bisect_left(edges, values[index])
            for index, edges in zip(self._sizes, self._edges.values())
        )
        with self._lock:
            if bucket not in self._choices and self._search is not None:
                self._choices[bucket] = self._search(bucket, arguments)
            return self._choices[min(self._choices, key=lambda other: (math.dist(other, bucket), other))].kernel

    def _pick_and_call(self, arguments: tuple[Any, ...], key: Hashable, values: list[Any], stream: int | None) -> Any:
        self._binder.check_count(arguments)
        sizes = (key, *(arguments[slot] for slot in self._scalars)) if self._scalars else key
        if (call := self._picks.get(sizes)) is None:
            call = self.select(*arguments)._call_described
            # The key lacks the shape of a tensor that `describe` could not read.
            if not any(value is each and hasattr(each, "__dlpack__") for value, each in zip(values, arguments)):
                remember(self._picks, sizes, call)
        return call(arguments, key, values, stream)

    def simulate(self, *arguments: Any, checks: bool = True) -> Any:
        return self.select(*arguments).simulate(*arguments, checks=checks)

    def timeline(self, *arguments: Any, every: int | None = None, records: int | None = None) -> Timeline:
        return self.select(*arguments).timeline(*arguments, every=every, records=records)

    def export_library(self, kernel_file: str | Path, targets: Any = None) -> None:
        """Saves the choices that have been made."""
        if not self._choices:
            name = next(iter(self._edges))
            raise ValueError(f"{self.signature.name} has no choice to export yet; call it, or .tune({name}=...), first")
        kernels = list(dict.fromkeys(choice.kernel for choice in self._choices.values()))
        first, *others = (library_of(kernel, targets) for kernel in kernels)
        choices = tuple(
            (bucket, kernels.index(kernel), {name: _plain(value) for name, value in config.items()})
            for bucket, (kernel, config) in self._choices.items()
        )
        content = BucketedLibrary(first.signature, first.outputs, first.variants, tuple(others), self._edges, choices)
        binary_file.write(Path(kernel_file), content)


def _plain(value: Any) -> Any:
    return value if type(value) in (int, float, bool, str, type(None)) else repr(value)
