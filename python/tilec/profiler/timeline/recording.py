"""Builds and launches the binary that records. A call takes the path of any other, with some more arguments."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tilec._launch import describe
from tilec._mlir import ir
from tilec.deep_stack import on_deep_stack
from tilec.errors import DriverError
from tilec.ir.attributes import get_attr
from tilec.ir.context import new_context
from tilec.ir.diagnostics import remark_sink
from tilec.ir.structure import walk
from tilec.options import Options
from tilec.plan import Binary, Symbol, evaluate
from tilec.runtime.arguments.binding import Binder, Binding
from tilec.runtime.arguments.tensors import HOST, facts_of
from tilec.runtime.devices import backend_module, is_simulating, runs_on_host
from tilec.runtime.dispatch import Dispatcher
from tilec.runtime.variants import Variants
from tilec.transforms.timeline.record_clocks import ADDED_TYPES, FOLLOWS, Legend, enlarge_producers, instrument
from tilec.transforms.timeline.sampling import WINDOW

from .timeline import Timeline
from .tracks import WORDS, Launch, decode

if TYPE_CHECKING:
    from tilec.runtime.kernel import JITKernel
    from tilec.target import Target

# For each launch. Of a larger grid, evenly spaced blocks record.
_MOST_TRACKS, _RECORDS_IN_ALL = 2048, 1 << 24
_LONGEST_TRACK = 1 << 16
_MOST_RECORDS = 1 << 31
# More persistent blocks than these on a multiprocessor are rare.
_RESIDENT_BLOCKS = 2
# For a producer that has no room for its probes.
_MORE_REGISTERS = (0, 8, 16)
_EVERY, _RAREST = 16, 1024

_built: weakref.WeakKeyDictionary[JITKernel, dict[int, tuple[Binary, list[Legend]]]] = weakref.WeakKeyDictionary()


@on_deep_stack
def _compile(binary: Binary, target: Target, more_registers: int, is_coarse: bool) -> tuple[Binary, list[Legend]]:
    """The "tile" stage has the variant, and the switches with which the ordinary binary was compiled at last."""
    token = remark_sink.set(lambda location, message: None)
    try:
        with new_context(), ir.Location.unknown():
            module, legends = ir.Module.parse(binary.asm["tile"]), []
            disabled = (get_attr(kernel, "disabled", ()) for kernel in walk(module.operation, "tile.kernel"))
            options = Options(disabled=frozenset().union(*disabled))
            for step in target.lowering_passes():
                step.run(module.operation, target)
                if step.name == FOLLOWS:
                    if more_registers:
                        enlarge_producers(module.operation, target, more_registers)
                    legends = instrument(module.operation, target, more_registers > 0, is_coarse)
                    module.operation.verify()
            built = target.assemble(module, options)
    finally:
        remark_sink.reset(token)
    return replace(binary, asm=built.asm, launches=built.launches, resources=built.resources), legends


def _shortage(binary: Binary) -> tuple[int, int]:
    resources = binary.resources.values()
    return sum(each.serializes_gemms for each in resources), sum(each.spilled_bytes for each in resources)


def instrumented(binary: Binary, target: Target) -> tuple[Binary, list[Legend]]:
    """The binary that records, and a legend for each launch. The roles keep their registers if those will do."""
    tried = []
    for is_coarse, more in itertools.product((False, True), _MORE_REGISTERS):
        tried.append(_compile(binary, target, more, is_coarse))
        if _shortage(tried[-1][0]) <= _shortage(binary):
            break
    return min(tried, key=lambda each: _shortage(each[0]))


def _distortions(ordinary: Binary, recording: Binary, entry: str) -> list[str]:
    before, now = ordinary.resources[entry], recording.resources[entry]
    spills = [f"recording spills {now.spilled_bytes - before.spilled_bytes} more bytes of registers"]
    serial = ["recording makes the gemms run one by one"] * (now.serializes_gemms > before.serializes_gemms)
    return spills * (now.spilled_bytes > before.spilled_bytes) + serial


def _stride(grid: int, recorders: int) -> int:
    """With a factor of the grid's size, it could pick the same place along an axis each time."""
    least = max(-(-grid // max(_MOST_TRACKS // recorders, 1)), 1)
    return next(each for each in itertools.count(least) if math.gcd(each, grid) == 1)


class Recording(Variants):
    """The variants of a kernel, each of which records. Choosing one for a call also makes room for its records."""

    def __init__(self, kernel: JITKernel, every: int | None = None, records: int | None = None) -> None:
        if "tile" not in kernel.asm:
            raise ValueError("an exported kernel does not hold its program; ask the kernel that it was exported from")
        if records is not None and (type(records) is not int or records < 2):
            raise ValueError(f"records must be a whole number of at least 2, not {records!r}")
        if every is not None and (type(every) is not int or not 0 < every <= _RAREST or every.bit_count() > 1):
            raise ValueError(f"every must be a power of two from 1 to {_RAREST}, not {every!r}")
        self._kernel, self._every, self._capacity = kernel, every, records and 1 << records.bit_length()
        added = [Symbol("timeline", f"int{t[1:]}", used=False) for _ in kernel.binary.launches for t in ADDED_TYPES]
        signature = replace(kernel.signature, symbols=(*kernel.signature.symbols, *added))
        binder = Binder(signature, kernel.out_idx, is_supplied=True)
        super().__init__(binder, kernel._variants.binary)
        self._dispatcher = Dispatcher(binder, self, kernel._choose, kernel.target)
        self._records: list[Any] = []

    def select(self, target: Target, binding: Binding) -> Binary:
        import torch

        if target.probes is None:
            raise ValueError(f"a timeline cannot be recorded on {target.name}, but only on NVIDIA's GPUs")
        self._target, self._ordinary = target, super().select(target, binding)
        built = _built.setdefault(self._kernel, {})
        if id(self._ordinary) not in built:
            built[id(self._ordinary)] = instrumented(self._ordinary, target)
        self._recording, self._legends = built[id(self._ordinary)]
        launcher = backend_module(target.backend, "launcher")
        number = launcher.current_device() if binding.device is None else binding.device.number
        device = "cpu" if binding.device == HOST or number is None else f"cuda:{number}"
        resident = launcher.multiprocessors(number or 0) * _RESIDENT_BLOCKS
        # An earlier call's launches hold the addresses of records that are about to be freed.
        self._dispatcher._calls.clear()
        first, self._records, self._grids = len(self._kernel._binder.names), [], []
        for launch, legend in zip(self._recording.launches, self._legends):
            grid = math.prod(max(evaluate(each, binding.arguments, resident), 0) for each in launch.grid)
            self._grids.append((grid, stride := _stride(grid, len(legend.recorders))))
            blocks = max(-(-grid // stride), 1)
            # A few blocks make too small a sample.
            every = self._every or min(_EVERY, 1 << max(blocks // 4, 1).bit_length() - 1)
            tracks = blocks * len(legend.recorders)
            capacity = self._capacity or min(1 << (_RECORDS_IN_ALL // tracks).bit_length() - 1, _LONGEST_TRACK)
            if tracks * capacity >= _MOST_RECORDS:
                raise ValueError(
                    f"{launch.entry} has {tracks} tracks, so records must be below {_MOST_RECORDS // tracks}"
                )
            self._records.append(torch.zeros(tracks, capacity, WORDS, dtype=torch.int32, device=device))
            facts = facts_of(self._records[-1], "the records")
            assert facts is not None
            binding.tensors[first] = facts
            for value in (facts.address, capacity - 1, stride, every * WINDOW):
                binding.arguments[first] = binding.bits[first] = value
                first += 1
        if device != "cpu":
            # The call may be on another library's stream.
            torch.cuda.synchronize(device)
        return self._recording

    def __call__(self, *arguments: Any) -> Any:
        """Launches. A later call like it writes over the same records."""
        if not self._records:
            # The full check names an argument that has no dense memory.
            self._kernel._binder.bind(arguments)
        if self._kernel._supplier:
            arguments = self._kernel._supplier.for_launch(arguments)
        return self._dispatcher.call(arguments, *describe(arguments))

    def launches(self) -> list[Launch]:
        """Waits for the device, and reads what the last call recorded."""
        import torch

        found = []
        for legend, records, (grid, stride) in zip(self._legends, self._records, self._grids):
            if records.is_cuda:
                torch.cuda.synchronize(records.device)
            longest = int(records[:, :, 0].count_nonzero(1).max())
            words = records[:, : longest + 1].cpu().numpy().view(np.uint32)
            notes = _distortions(self._ordinary, self._recording, legend.entry)
            notes += ["regions and waits for stores count as work, since timing them would spill"] * legend.is_coarse
            rate = self._target.card and self._target.card.engines.matrix
            found.append(decode(legend, words, records.shape[1], rate, notes, grid, stride))
        return found


def record(kernel: JITKernel, arguments: Sequence[Any], every: int | None, records: int | None) -> Timeline:
    recording, target = Recording(kernel, every, records), kernel.target
    if is_simulating() or runs_on_host(target) or backend_module(target.backend, "launcher").current_device() is None:
        raise DriverError(f"a timeline of {kernel.signature.name} needs a GPU; the simulator does not model time")
    result = recording(*arguments)
    return Timeline(recording.launches(), result)
