"""Runs and times candidates on copies of the inputs. It lives in a worker, which a bad candidate may take down."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tilec.plan import Binary
from tilec.profiler.checking import run_kernel, written_slots
from tilec.profiler.snapshot import Snapshot, storage_bytes
from tilec.profiler.timing import do_bench
from tilec.runtime.kernel import JITKernel
from tilec.runtime.recipe import Recipe

if TYPE_CHECKING:
    from tilec.target import Target


class Trials:
    """A trial is `run` and then, if the results pass, `time`. `device` is PyTorch's name of the inputs' device."""

    def __init__(self, device: str) -> None:
        import torch

        self._device = torch.device(device)
        if self._device.type != "cpu":
            torch.cuda.set_device(self._device)
            # Where the GPU admits only one process, this is what fails.
            torch.zeros(1, device=self._device)

    def set_inputs(self, inputs: Snapshot) -> None:
        self._inputs = inputs

    def run(self, recipe: Recipe, target: Target, binary: Binary, keep: bool) -> tuple[Snapshot, list[int]] | None:
        """With `keep`, gives the results followed by the written inputs, and the places of those in the call."""

        def build(target: Target, divisors: Mapping[int, int]) -> Binary:
            return binary if divisors == recipe.signature.divisors else recipe.build(target, divisors)

        self._kernel = JITKernel(recipe.signature, build, recipe.outputs, target)
        results, written = run_kernel(self._kernel, self._inputs)
        return (Snapshot([*results, *written.values()]), list(written)) if keep else None

    def time(self, options: Mapping[str, Any]) -> Any:
        arguments = tuple(self._inputs.restore())
        # A kernel may steer by what it changes, such as a counter of finished tiles, so each call starts afresh.
        written = [storage_bytes(arguments[slot]) for slot in written_slots(self._kernel._binder, arguments)]
        resets = [functools.partial(data.copy_, data.clone()) for data in written if data.numel()]
        return do_bench(lambda: self._kernel._launch(arguments), **options, device=self._device, resets=resets)

    def check_device(self) -> None:
        """Raises if a candidate has left the GPU context unusable."""
        import torch

        if self._device.type != "cpu":
            torch.cuda.synchronize()
