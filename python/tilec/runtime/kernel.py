"""The kernel object: a compiled program that can be called, simulated and inspected."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from tilec._launch import describe
from tilec.errors import CompileError
from tilec.plan import KernelResources, Parameter, Signature
from tilec.runtime.devices import backend_module, choose_target, runs_on_host
from tilec.runtime.dispatch import Dispatcher
from tilec.runtime.exporting import write_library
from tilec.runtime.handles import Handled, has_shapes_only, is_torch_tracing
from tilec.runtime.simulated import simulate
from tilec.runtime.variants import Builder, Variants

from .arguments.binding import Binder
from .arguments.tensors import Device

if TYPE_CHECKING:
    from tilec.autotuner import AutotuneResult
    from tilec.distributed.calls import Supplier
    from tilec.explain.layouts import BufferLayout
    from tilec.explain.verdict import Verdict
    from tilec.language.tracer.program import PrimFunc
    from tilec.profiler import Profiler, TensorSupplyType
    from tilec.profiler.timeline.timeline import Timeline
    from tilec.target import Target


class JITKernel(Handled):
    """A compiled program. `tilec.jit` and `tilec.compile` make these.

    `build` gives the binaries: the first at once, for `device` unless `target` names a chip, and any other variant
    when a call needs it. `asm`, `resources` and `remarks` describe the first. `target` may also be a function from a
    device to its target. Kernels with equal `fingerprint`s behave alike. The constructor is tilec's own, and the
    package's other modules use the private members too.
    """

    def __init__(
        self,
        signature: Signature,
        build: Builder,
        out_idx: Sequence[int] = (),
        target: Any = None,
        device: Device | None = None,
        prim_func: PrimFunc | None = None,
        fingerprint: str | None = None,
    ) -> None:
        super().__init__()
        choose = target if callable(target) else functools.partial(choose_target, target)
        self.signature = signature
        self.out_idx = list(out_idx)
        self.prim_func = prim_func
        self._fingerprint = fingerprint or self._handle
        self.tuning: AutotuneResult | None = None
        self.target = choose(device)
        self._binder = Binder(signature, out_idx)
        self._variants = Variants(self._binder, build)
        self._spec, self._choose = target, choose
        try:
            self.binary = self._variants.binary(self.target)
        except CompileError:
            # Where the CPU is only the default, a program that it refuses can still be inspected and simulated.
            if self._simulated_target() == self.target:
                raise
            self.target = self._simulated_target()
            self.binary = self._variants.binary(self.target)
        binder = Binder(signature, out_idx, is_supplied=True) if self._binder.supplied else self._binder
        self._call_described = Dispatcher(binder, self._variants, choose, self.target).call
        self._simulate: Callable[..., Any] = functools.partial(simulate, binder, self._variants)
        self._supplier: Supplier | None = None
        if binder.supplied:
            from tilec.distributed import calls

            supplier = self._supplier = calls.Supplier(self._binder, self._call_described, self._simulate, self.target)
            self._call_described, self._simulate = supplier.call, supplier.simulate

    def __call__(self, *arguments: Any) -> Any:
        """Launches on the current stream. One output comes back bare, and any other number as a list."""
        if not is_torch_tracing():
            try:
                return self._launch(arguments)
            except (TypeError, ValueError):
                if not has_shapes_only(arguments):
                    raise
        from .pytorch.torch_tracing import call_kernel

        return call_kernel(self._handle, arguments)

    def _launch(self, arguments: tuple[Any, ...]) -> Any:
        """A call that `torch.compile` does not record."""
        try:
            key, values, stream = describe(arguments)
        except (RuntimeError, BufferError):
            # The full check names the argument that has no dense memory.
            self._binder.bind(arguments)
            raise
        return self._call_described(arguments, key, values, stream)

    def simulate(self, *arguments: Any, checks: bool = True) -> Any:
        """Runs the final GPU code on the CPU, with the arguments and results of a call.

        Without `checks` it is faster, and races go unnoticed. A kernel that names the CPU as its target runs natively.
        """
        return self._simulate(self._simulated_target(), arguments, checks)

    def _simulated_target(self) -> Target:
        is_settled = callable(self._spec) or not runs_on_host(self.target)
        return self.target if is_settled else choose_target(self._spec, simulated=True)

    def __repr__(self) -> str:
        return f"<tilec kernel {self.signature.name} for {self.target.name}>"

    @property
    def params(self) -> list[Parameter]:
        return [parameter for parameter in self.signature.parameters if parameter.is_declared]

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

    def explain(self, file: TextIO | None = None, *, sizes: Mapping[str, int] | None = None) -> None:
        """Prints what became of each line, and then the `verdicts`. `sizes` has `T.dynamic`s and scalars by name."""
        from tilec.explain.report import report

        print(report(self.signature, self.binary, self.target, self.get_kernel_source(), sizes or {}), file=file)

    def verdicts(self, sizes: Mapping[str, int] | None = None) -> list[Verdict]:
        """For each launch on a GPU: its occupancy, waves and roofline, and the edits most likely to help."""
        from tilec.explain.report import judged

        return judged(self.signature, self.binary, self.target, sizes or {})

    def timeline(self, *arguments: Any, every: int | None = None, records: int | None = None) -> Timeline:
        """Makes one call on the GPU, through a second binary that records when each role works and what it waits for.

        It times one in `every` trips of a loop, by default one in 16. `records` is the room of each group of threads,
        by default its share of 256 MiB.
        """
        from tilec.profiler.timeline.recording import record

        return record(self, arguments, every, records)

    @functools.cached_property
    def layouts(self) -> Mapping[str, BufferLayout]:
        """The layout of each fragment and shared buffer, by name. Each has `plot()`."""
        from tilec.explain.layouts import layouts_of

        return layouts_of(self.binary, self.target)

    @property
    def latency(self) -> float | None:
        """Milliseconds, if the kernel was chosen by tuning. So too `config` and `ref_latency`."""
        return self.tuning.latency if self.tuning else None

    @property
    def config(self) -> dict[str, Any] | None:
        return self.tuning.config if self.tuning else None

    @property
    def ref_latency(self) -> float | None:
        return self.tuning.ref_latency if self.tuning else None

    def get_tuner_result(self) -> dict[str, Any]:
        if self.tuning is None:
            raise ValueError(f"{self.signature.name} was not tuned")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}

    def get_profiler(self, tensor_supply_type: TensorSupplyType | None = None) -> Profiler:
        """Times and checks this kernel, on generated inputs of that kind."""
        from tilec.profiler import Profiler, TensorSupplyType

        return Profiler(self, tensor_supply_type or TensorSupplyType.Auto)

    def export_library(self, kernel_file: str | Path, targets: Any = None) -> None:
        """The same as `tilec.export`."""
        write_library(self, kernel_file, targets)

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The assembly text. No host code is generated, so `kernel_only` changes nothing."""
        return [text for text in self.asm.values() if isinstance(text, str)][-1]

    @property
    def kernel_source(self) -> str:
        return self.get_kernel_source()

    def get_host_source(self) -> str:
        """No host code is generated. This lists the launches that a call makes."""
        return "\n".join(map(repr, self.binary.launches))

    def get_sass(self) -> str:
        """The machine code of an NVIDIA kernel, disassembled."""
        if "cubin" not in self.asm:
            raise ValueError(f"a kernel for {self.target.name} has no SASS; see get_kernel_source()")
        return str(backend_module(self.target.backend, "toolkit").disassemble(self.asm["cubin"]))

    def show_source(self, which: str = "kernel") -> None:
        if which not in ("kernel", "host", "both"):
            raise ValueError(f"which must be 'kernel', 'host' or 'both', not {which!r}")
        for part, text in (("kernel", self.get_kernel_source), ("host", self.get_host_source)):
            if which in (part, "both"):
                print(text())

    def export_sources(self, kernel_path: str | Path | None = None, host_path: str | Path | None = None) -> None:
        if kernel_path is None and host_path is None:
            raise ValueError("export_sources needs kernel_path, host_path or both")
        for path, text in ((kernel_path, self.get_kernel_source), (host_path, self.get_host_source)):
            if path is not None:
                _write_text(path, text())

    def show_ptx(self) -> None:
        self.show_source()

    def export_ptx(self, path: str | Path) -> None:
        self.export_sources(path)

    def show_sass(self) -> None:
        print(self.get_sass())

    def export_sass(self, path: str | Path) -> None:
        _write_text(path, self.get_sass())


def _write_text(path: str | Path, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
