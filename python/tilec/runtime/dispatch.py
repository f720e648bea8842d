"""The path of a call to the GPU.

`describe` boils the arguments down to a key. Only a new key is checked in Python; a known one leads straight to
launches that lack nothing but addresses, scalars and the stream.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilec._launch import describe
from tilec.errors import DriverError
from tilec.runtime.allocation import Allocator, device_allocator
from tilec.runtime.binding import Binder
from tilec.runtime.devices import backend_module, choose_target, is_simulating
from tilec.runtime.simulated import simulate
from tilec.runtime.tensors import to_capsule
from tilec.runtime.variants import Variants

if TYPE_CHECKING:
    from tilec.target import Target

_MOST_KEYS = 4096


def remember(table: dict[Any, Any], key: Hashable, value: Any) -> None:
    """Adds to a table of call keys, which sizes that change on every call would otherwise grow without end."""
    if len(table) >= _MOST_KEYS:
        table.clear()
    table[key] = value


@dataclass(frozen=True, slots=True)
class _PreparedCall:
    launches: Sequence[Callable[[list[Any], int], int]]
    allocators: Sequence[Allocator]
    device_number: int


class Dispatcher:
    """Calls one program. `spec` is the target as the user gave it, and `target` what it means without a device."""

    def __init__(self, binder: Binder, variants: Variants, spec: Any, target: Target) -> None:
        self._binder = binder
        self._variants = variants
        self._spec = spec
        self._target = target
        self._launcher = backend_module(target.backend, "launcher")
        self._calls: dict[Hashable, _PreparedCall] = {}
        self._output_count = len(binder.outputs)
        self._scalars = [
            (slot, index, binder.packers[index], binder.signature.parameters[index].kind == "pointer")
            for slot, index in enumerate(binder.inputs)
            if index in binder.packers
        ]

    def call(self, arguments: tuple[Any, ...], key: Hashable, values: list[Any], stream: int | None) -> Any:
        """Launches. The last three parameters are what `describe` says of the first."""
        if self._scalars:
            key = self._pack_scalars(arguments, key, values)
        prepared = self._calls.get(key)
        if prepared is None:
            if is_simulating():
                return simulate(self._binder, self._variants, self._target, arguments)
            # The capsules keep their memory alive until this function returns.
            prepared, values, stream, _capsules = self._prepare(arguments, values, stream)
        made = []
        for make, address_of in prepared.allocators:
            made.append(make())
            values.append(address_of(made[-1]))
        if stream is None:
            stream = self._launcher.current_stream(prepared.device_number)
        for launch in prepared.launches:
            if status := launch(values, stream):
                self._launcher.raise_for(status, self._binder.signature.name)
        return made[0] if self._output_count == 1 else made[: self._output_count]

    def _pack_scalars(self, arguments: tuple[Any, ...], key: Hashable, values: list[Any]) -> Hashable:
        """Puts each scalar's bits in `values`, and returns `key` with all that preparation reads of the scalars."""
        self._binder.check_count(arguments)
        reads, divisors = self._variants.host_reads, self._binder.signature.divisors
        parts = [key, len(reads)]
        for slot, index, pack, is_pointer in self._scalars:
            if is_pointer and hasattr(arguments[slot], "__dlpack__"):
                # This keeps a tensor that `describe` could not read apart from a raw address.
                parts.append(None)
                continue
            values[slot] = bits = pack(arguments[slot])
            if index in reads:
                parts.append(bits)
            elif index in divisors:
                parts.append(int(arguments[slot]) % divisors[index])
        return tuple(parts)

    def _prepare(
        self, arguments: tuple[Any, ...], values: list[Any], stream: int | None
    ) -> tuple[_PreparedCall, list[Any], int | None, tuple[Any, ...]]:
        """Finds or makes the prepared call. Tensors that `describe` could not read go through their capsules."""
        try:
            capsules = tuple(
                to_capsule(argument, self._launcher.current_stream) if value is argument else argument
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
        binder, launcher = self._binder, self._launcher
        binding = binder.bind(arguments)
        advice = "kernel.simulate(...) and TILEC_SIMULATE=1 run it on the CPU"
        if binding.device is not None and binding.device.type not in launcher.DEVICE_TYPES:
            raise ValueError(
                f"{binder.label(min(binding.tensors))} is on {binding.device}, "
                f"but the kernel is for {self._target.name}; {advice}"
            )
        number = launcher.current_device() if binding.device is None else binding.device.number
        if number is None:
            raise DriverError(f"there is no GPU to run {binder.signature.name} on; {advice}")
        target = choose_target(self._spec, binding.device)
        binary = self._variants.select(target, binding)
        slots = {index: slot for slot, index in enumerate((*binder.inputs, *binder.allocated))}
        for index, argument in zip(binder.inputs, arguments):
            if argument is None:
                del slots[index]
        return _PreparedCall(
            launcher.prepare(binary, target, number, binding.arguments, slots),
            [device_allocator(tensor, binding.like, number, launcher.current_stream) for tensor in binding.new_tensors],
            number,
        )
