"""The kernel object: a compiled program that can be called, simulated and inspected."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilec._launch import describe
from tilec.plan import KernelResources, Parameter, Signature
from tilec.runtime.binding import Binder
from tilec.runtime.devices import choose_target
from tilec.runtime.dispatch import Dispatcher
from tilec.runtime.simulated import simulate
from tilec.runtime.tensors import Device
from tilec.runtime.variants import Builder, Variants

if TYPE_CHECKING:
    from tilec.language.program import PrimFunc


class JITKernel:
    """A compiled program. `tilec.jit` and `tilec.compile` make these.

    `build` gives the binaries: the first at once, for `device` unless `target` names a chip, and any other variant
    when a call needs it. `asm`, `resources` and `remarks` describe the first.
    """

    def __init__(
        self,
        signature: Signature,
        build: Builder,
        out_idx: Sequence[int] = (),
        target: Any = None,
        device: Device | None = None,
        prim_func: PrimFunc | None = None,
    ) -> None:
        self.signature = signature
        self.out_idx = list(out_idx)
        self.prim_func = prim_func
        self.target = choose_target(target, device)
        self._binder = Binder(signature, out_idx)
        self._variants = Variants(self._binder, build)
        self.binary = self._variants.binary(self.target)
        self.call_described = Dispatcher(self._binder, self._variants, target, self.target).call

    def __call__(self, *arguments: Any) -> Any:
        """Launches on the current stream. One output comes back bare, and any other number as a list."""
        try:
            key, values, stream = describe(arguments)
        except (RuntimeError, BufferError):
            # The full check names the argument that has no dense memory.
            self._binder.bind(arguments)
            raise
        return self.call_described(arguments, key, values, stream)

    def simulate(self, *arguments: Any, checks: bool = True) -> Any:
        """Runs the final GPU code on the CPU, with the arguments and results of a call.

        Without `checks` it is faster, and races go unnoticed.
        """
        return simulate(self._binder, self._variants, self.target, arguments, checks)

    def __repr__(self) -> str:
        return f"<tilec kernel {self.signature.name} for {self.target.name}>"

    @property
    def params(self) -> list[Parameter]:
        return [parameter for parameter in self.signature.parameters if parameter.kind != "workspace"]

    @property
    def asm(self) -> Mapping[str, Any]:
        """Each stage of the compilation, from the traced program to machine code."""
        return self.binary.asm

    @property
    def resources(self) -> Mapping[str, KernelResources]:
        """The registers, spills and local memory of each GPU function."""
        return self.binary.resources

    @property
    def remarks(self) -> Sequence[tuple[str, int, str]]:
        """The file, line and reason of each fast path that the compiler could not take."""
        return self.binary.remarks

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The assembly text. No host code is generated, so `kernel_only` changes nothing."""
        return [text for text in self.asm.values() if isinstance(text, str)][-1]

    def show_source(self) -> None:
        print(self.get_kernel_source())

    def export_sources(self, kernel_path: str | Path) -> None:
        Path(kernel_path).parent.mkdir(parents=True, exist_ok=True)
        Path(kernel_path).write_text(self.get_kernel_source())

    show_ptx = show_source
    export_ptx = export_sources
