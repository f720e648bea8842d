"""The formats of block-scaled products: 4-bit floats, and the scales that go with them."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from tilec.sim.machine.formats import FORMATS, FloatFormat
from tilec.sim.machine.lanes import Array

_E2M1 = FloatFormat(ml_dtypes.float4_e2m1fn)
_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E2M1_VALUES = np.concatenate([_MAGNITUDES, -_MAGNITUDES])
# A byte that breaks its format's rule on unused bits reads as NaN, so that the result shows it.
_BYTES = np.arange(256, dtype=np.uint8)
E2M1_IN_BYTE = np.where(_BYTES & 0xC3, np.nan, E2M1_VALUES[_BYTES >> 2 & 15])
SCALES = {
    "ue8m0": np.append(2.0 ** np.arange(-127, 128), np.nan),
    "ue4m3": np.where(_BYTES & 0x80, np.nan, FORMATS["e4m3"].decode(_BYTES)),
}


def nibbles_of(packed: Array) -> Array:
    """Unpacks the last axis, low nibble first."""
    return (packed.view(np.uint8)[..., None] >> np.array([0, 4], np.uint8) & 15).reshape(*packed.shape[:-1], -1)


def encode_e2m1(values: Array) -> Array:
    """Rounds to nearest even and saturates. NaN becomes 6."""
    rounded = _E2M1.round(np.where(np.isnan(values), 6.0, values), saturate=True)
    return (_MAGNITUDES.searchsorted(np.abs(rounded)) | np.signbit(rounded) << 3).astype(np.uint8)
