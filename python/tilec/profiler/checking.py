"""Runs a kernel and its reference on equal inputs, and compares what each returns or changes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tilec.runtime.binding import Binder
from tilec.runtime.simulated import POISON_BYTE
from tilec.runtime.tensors import is_torch_tensor
from tilec.utils.tensor import torch_assert_close

from .snapshot import Snapshot, storage_bytes

if TYPE_CHECKING:
    from tilec.runtime.kernel import JITKernel


class Outcome(NamedTuple):
    """What a call returned, and the inputs that it wrote to, by their place in the call."""

    results: list[Any]
    written: dict[int, Any]


def written_slots(binder: Binder, arguments: Sequence[Any]) -> list[int]:
    parameters = binder.signature.parameters
    pairs = enumerate(zip(binder.inputs, arguments))
    return [slot for slot, (index, value) in pairs if parameters[index].written and is_torch_tensor(value)]


def run_kernel(kernel: JITKernel, inputs: Snapshot) -> Outcome:
    """The outputs start poisoned, since reused memory may still hold the right answer of an earlier run."""
    import torch
    from torch.overrides import TorchFunctionMode

    class Poisoning(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **(kwargs or {}))
            if function in (torch.empty, torch.empty_strided):
                result.untyped_storage().fill_(POISON_BYTE)
            return result

    arguments = inputs.restore()
    with Poisoning():
        results = kernel._launch(tuple(arguments))
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return Outcome(_listed(results), {slot: arguments[slot] for slot in written_slots(kernel._binder, arguments)})


def run_reference(reference: Callable[..., Any], inputs: Snapshot) -> Outcome:
    """A reference that returns nothing works in place, so then every tensor counts as written."""
    arguments = inputs.restore()
    results = _listed(reference(*arguments))
    written = {
        slot: after
        for slot, (before, after) in enumerate(zip(inputs.restore(), arguments))
        if is_torch_tensor(after) and not (results and storage_bytes(before).equal(storage_bytes(after)))
    }
    return Outcome(results, written)


def _listed(results: Any) -> list[Any]:
    return [] if results is None else list(results) if isinstance(results, list | tuple) else [results]


@dataclass(frozen=True)
class Tolerance:
    """`manual` replaces the comparison. It receives the kernel's results and the reference's, as lists."""

    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    manual: Callable[[list[Any], list[Any]], Any] | None = None

    def check(self, actual: Outcome, expected: Outcome) -> None:
        """Raises `AssertionError` if the two differ. A kernel without outputs answers with the inputs it writes."""
        results = actual.results or list(actual.written.values())
        if self.manual is not None:
            references = expected.results or [expected.written[slot] for slot in actual.written]
            if self.manual(results, references) is False:
                raise AssertionError("manual_check_prog returned False")
            return
        if len(results) != len(expected.results) and (actual.results or expected.results):
            raise AssertionError(f"the kernel gives {len(results)} results, and the reference {len(expected.results)}")
        pairs = [(f"result {number}", *pair) for number, pair in enumerate(zip(results, expected.results))]
        pairs += [
            (f"argument {slot}", tensor, expected.written[slot])
            for slot, tensor in actual.written.items()
            if slot in expected.written
        ]
        pairs = [pair for pair in pairs if pair[2] is not None]
        if not pairs:
            raise AssertionError("there is nothing to compare: the kernel and the reference write no common tensor")
        for name, tensor, reference in pairs:
            torch_assert_close(
                tensor,
                reference,
                self.rtol,
                self.atol,
                self.max_mismatched_ratio,
                check_device=False,
                check_dtype=False,
                base_name=name,
                ref_name="the reference",
            )
