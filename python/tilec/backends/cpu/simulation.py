"""Code for the CPU needs no simulator, so a simulated call runs it, on outputs that start out poisoned."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from tilec.plan import Binary

from .launcher import prepare, raise_for
from .target import TARGETS


def simulate(
    binary: Binary,
    arguments: Sequence[int],
    encoded: Sequence[bytes],
    buffers: Sequence[tuple[str, npt.NDArray[np.uint8]]],
    checks: bool,
) -> None:
    """Runs each launch in order. `encoded` holds the bytes that a kernel receives for each argument."""
    values = [int.from_bytes(each, "little") for each in encoded]
    for launch in prepare(binary, TARGETS["cpu"], 0, arguments, {index: index for index in range(len(values))}):
        if status := launch(values, 0):
            raise_for(status, binary.launches[0].entry)
