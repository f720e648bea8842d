"""The path of a call to its device.

`describe` boils the arguments down to a key. Only a new key is checked in Python; a known one leads straight to
launches that lack nothing but addresses, scalars and the stream.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from tilec._launch import call_described, describe, run_prepared
from tilec.errors import DriverError
from tilec.plan import WIDE_ACCESS_BYTES
from tilec.runtime.devices import backend_module, is_simulating, runs_on_host
from tilec.runtime.simulated import simulate
from tilec.runtime.variants import Variants

from .arguments.allocation import Allocator, device_allocator, host_allocator
from .arguments.binding import Binder
from .arguments.streams import is_ordered_with, stream_finder
from .arguments.tensors import Device, to_capsule
from .arguments.writes import Notifier, check_writable, write_notifier

if TYPE_CHECKING:
    from tilec.target import Target

_MOST_KEYS = 4096


def remember(table: dict[Any, Any], key: Hashable, value: Any) -> None:
    """Adds to a table of call keys, which sizes that change on every call would otherwise grow without end."""
    if len(table) >= _MOST_KEYS:
        table.clear()
    table[key] = value


# lib/Dispatch.h reads these two by position, as it does an `Allocator` and a `Notifier`.
class _PreparedCall(NamedTuple):
    launches: tuple[Callable[[list[Any], int], int], ...]
    allocators: tuple[Allocator, ...]
    output_count: int
    notifier: Notifier | None
    launcher: ModuleType
    device_number: int
    name: str


class _Tables(NamedTuple):
    calls: dict[Hashable, _PreparedCall]
    pack_scalars: Callable[..., Hashable] | None
    prepare_and_run: Callable[..., Any]


class Dispatcher:
    """Calls one program. `choose` gives the target for a device, and `target` is the one without a device."""

    def __init__(
        self, binder: Binder, variants: Variants, choose: Callable[[Device | None], Target], target: Target
    ) -> None:
        self._binder = binder
        self._variants = variants
        self._choose = choose
        self._target = target
        self._launcher = backend_module(target.backend, "launcher")
        self._calls: dict[Hashable, _PreparedCall] = {}
        self._scalars = [
            (slot, index, binder.packers[index], binder.signature.parameters[index].kind == "pointer")
            for slot, index in enumerate(binder.inputs)
            if index in binder.packers
        ]
        tables = _Tables(self._calls, self._pack_scalars if self._scalars else None, self._prepare_and_run)
        # It launches, given a tuple of arguments and then the three things that `describe` says of them.
        self.call: Callable[..., Any] = MethodType(call_described, tables)

    def _prepare_and_run(self, arguments: tuple[Any, ...], values: list[Any], stream: int | None) -> Any:
        if is_simulating():
            return simulate(self._binder, self._variants, self._target, arguments)
        # The capsules keep their memory alive until this function returns.
        prepared, values, stream, capsules = self._prepare(arguments, values, stream)
        foreign = [argument for argument, capsule in zip(arguments, capsules) if capsule is not argument]
        if foreign and stream is None:
            stream = stream_finder(foreign[0], prepared.launcher.current_stream)(prepared.device_number)
        must_wait = not all(is_ordered_with(tensor, stream) for tensor in foreign)
        results = run_prepared(prepared, arguments, values, stream)
        if must_wait:
            prepared.launcher.synchronize(prepared.device_number, stream)
        return results

    def _pack_scalars(self, arguments: tuple[Any, ...], key: Hashable, values: list[Any]) -> Hashable:
        """Puts each scalar's bits in `values`, and returns `key` with all that preparation reads of the scalars."""
        self._binder.check_count(arguments)
        reads, divisors = self._variants.host_reads, self._binder.signature.divisors
        magnitudes = self._variants.magnitude_reads
        parts = [key, len(reads), len(magnitudes)]
        for slot, index, pack, is_pointer in self._scalars:
            if is_pointer and hasattr(arguments[slot], "__dlpack__"):
                # This keeps a tensor that `describe` could not read apart from a raw address.
                parts.append(None)
                continue
            values[slot] = bits = pack(arguments[slot])
            if index in magnitudes:
                parts.append(int(arguments[slot]).bit_length())
            if index in reads:
                parts.append(bits)
            elif index in divisors:
                parts.append(int(arguments[slot]) % (WIDE_ACCESS_BYTES if is_pointer else divisors[index]))
        return tuple(parts)

    def _prepare(
        self, arguments: tuple[Any, ...], values: list[Any], stream: int | None
    ) -> tuple[_PreparedCall, list[Any], int | None, tuple[Any, ...]]:
        """Finds or makes the prepared call. Tensors that `describe` could not read go through their capsules."""
        first = next((argument for argument in arguments if hasattr(argument, "__dlpack__")), None)
        stream_of = stream_finder(first, self._launcher.current_stream) if stream is None else lambda number: stream
        try:
            capsules = tuple(
                to_capsule(argument, stream_of) if value is argument else argument
                for argument, value in zip(arguments, values)
            )
        except (RuntimeError, BufferError):
            self._binder.bind(arguments)
            raise
        described, values, stream = describe(capsules)
        if any(capsule is not argument for capsule, argument in zip(capsules, arguments)):
            # A capsule does not say which library is to allocate the outputs.
            described = (described, tuple(map(type, arguments)))

        def key() -> Hashable:
            return self._pack_scalars(arguments, described, values) if self._scalars else described

        prepared = self._calls.get(key())
        if prepared is None:
            prepared = self._check_and_load(arguments)
            # A new variant may read more of the scalars, so the key is made afresh.
            remember(self._calls, key(), prepared)
        return prepared, values, stream, capsules

    def _check_and_load(self, arguments: tuple[Any, ...]) -> _PreparedCall:
        binder = self._binder
        binding = binder.bind(arguments)
        target = self._choose(binding.device)
        launcher = backend_module(target.backend, "launcher")
        advice = "kernel.simulate(...) and TILEC_SIMULATE=1 run it on the CPU"
        if binding.device is not None and binding.device.type not in launcher.DEVICE_TYPES:
            raise ValueError(
                f"{binder.label(min(binding.tensors))} is on {binding.device}, "
                f"but the kernel is for {target.name}{'' if runs_on_host(target) else f'; {advice}'}"
            )
        number = launcher.current_device() if binding.device is None else binding.device.number
        if number is None:
            raise DriverError(f"there is no GPU to run {binder.signature.name} on; {advice}")
        binary = self._variants.select(target, binding)
        slots = {index: slot for slot, index in enumerate((*binder.inputs, *binder.allocated))}
        for index, argument in zip(binder.inputs, arguments):
            if argument is None:
                del slots[index]
        check_writable(binder, arguments)
        stream_of = stream_finder(binding.like, launcher.current_stream)
        launches = tuple(launcher.prepare(binary, target, number, binding.arguments, slots))
        allocators = tuple(
            host_allocator(tensor, binding.like)
            if runs_on_host(target)
            else device_allocator(tensor, binding.like, number, stream_of)
            for tensor in binding.new_tensors
        )
        notifier = write_notifier(binder, arguments)
        return _PreparedCall(
            launches, allocators, len(binder.outputs), notifier, launcher, number, binder.signature.name
        )
