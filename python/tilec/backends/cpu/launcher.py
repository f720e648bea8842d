"""Prepares launches on the thread pool. `tilec.runtime.devices` lists what the runtime expects of this module."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from tilec.errors import DriverError
from tilec.plan import Binary, evaluate

from .host import is_built, native, processor
from .manifest import Manifest

if TYPE_CHECKING:
    from tilec.target import Target

DEVICE_TYPES = (1,)
FALLBACK_TARGET = "cpu"

_Launch = Callable[[list[Any], int], int]
_LARGEST_EXTENT, _MOST_BLOCKS = 2**31 - 1, 2**62
# For math functions, and for conversions of float16 where the processor has none.
_LIBRARIES = ("libm.so.6", "libgcc_s.so.1")


def assembler_identity() -> str:
    """Code for one processor may not run on another that shares the cache."""
    return repr(processor())


def current_device() -> int | None:
    return 0 if is_built() else None


def current_stream(number: int) -> int:
    return 0


def synchronize(number: int, stream: int) -> None:
    """A launch returns only when it is done."""


def device_name(number: int) -> str:
    return f"{processor().name} with {multiprocessors(number)} threads"


def runs(target: Target, number: int) -> bool:
    return is_built()


def multiprocessors(number: int) -> int:
    """The threads that a launch may use: TILEC_NUM_THREADS, or else one for each core that this process may run on."""
    text = os.environ.get("TILEC_NUM_THREADS")
    if not text:
        return len(os.sched_getaffinity(0))
    if not text.isdecimal() or not 1 <= int(text) <= 4096:
        raise ValueError(f"TILEC_NUM_THREADS must be a number from 1 to 4096, not {text!r}")
    return int(text)


def target_of(number: int) -> str:
    return "cpu"


def unfit_arguments(binary: Binary, arguments: Sequence[int]) -> frozenset[int]:
    """None is unfit. The grids are worked out here, where the runtime reports one that divides by zero."""
    for plan in binary.launches:
        grid = [evaluate(extent, arguments) for extent in plan.grid]
        if min(grid) > 0 and (max(grid) > _LARGEST_EXTENT or math.prod(grid) > _MOST_BLOCKS):
            raise ValueError(f"{plan.entry} needs a grid of {' x '.join(map(str, grid))} blocks, which is too large")
    return frozenset()


@functools.lru_cache(maxsize=256)
def _load(code: bytes, manifest: bytes) -> tuple[Any, tuple[str, ...]]:
    (built_for, assertions), host = Manifest.from_bytes(manifest), processor()
    missing = [feature[1:] for feature in built_for.features if feature[0] == "+" and feature not in host.features]
    if built_for.triple != host.triple or missing:
        lack = ", ".join(missing) if built_for.triple == host.triple else f"the instructions of {built_for.triple}"
        raise ValueError(f"a kernel for the processor {built_for.name} cannot run on {host.name}, which lacks {lack}")
    for library in _LIBRARIES:
        native().load_library(library)
    try:
        return native().Image(code), assertions
    except RuntimeError as error:
        raise DriverError(f"cannot load the kernel's code: {error}") from None


def _reporting(launch: _Launch, assertions: Sequence[str], values: list[Any], stream: int) -> int:
    if (status := launch(values, stream)) > 0:
        raise DriverError(assertions[status - 1])
    return status


def prepare(
    binary: Binary, target: Target, number: int, arguments: Sequence[int], slots: Mapping[int, int]
) -> list[_Launch]:
    """A function for each launch, from a call's list of values and a stream, which it ignores, to a status.

    `slots` says where in that list an argument is. Any other argument has the same value in every such call.
    """
    image, assertions = _load(binary.asm["object"], binary.asm["manifest"])
    launches = []
    for plan in binary.launches:
        grid = [evaluate(extent, arguments) for extent in plan.grid]
        if min(grid) <= 0:
            continue
        launch = native().HostLaunch(image, plan.entry, grid, plan.shared_bytes, multiprocessors(number))
        for parameter in plan.parameters:
            assert isinstance(parameter, int)
            if parameter in slots:
                launch.add_value(slots[parameter])
            else:
                launch.add_constant(arguments[parameter] % 2**64)
        launches.append(functools.partial(_reporting, launch.launch, assertions) if assertions else launch.launch)
    return launches


def raise_for(status: int, name: str) -> NoReturn:
    raise MemoryError(f"there is not enough memory for the tiles of {name}")
