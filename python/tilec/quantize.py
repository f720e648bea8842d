"""Packs 4-bit floats, and quantizes matrices to the block-scaled formats. Tensors are PyTorch's, on any device."""

from __future__ import annotations

from typing import NamedTuple

import torch

__all__ = ["FORMATS", "ScaledFormat", "chunk_scales", "dequantize", "pack_fp4", "quantize", "unpack_fp4"]

_FP4 = "float4_e2m1fn"
_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_CHUNK_ROWS = 128


class ScaledFormat(NamedTuple):
    """Each `span` elements of a row share a scale."""

    dtype: str
    scale_dtype: str
    span: int


FORMATS = {
    "mxfp8": ScaledFormat("float8_e4m3fn", "float8_e8m0fnu", 32),
    "mxfp4": ScaledFormat(_FP4, "float8_e8m0fnu", 32),
    "nvfp4": ScaledFormat(_FP4, "float8_e4m3fn", 16),
}


def _format(name: str) -> ScaledFormat:
    if name not in FORMATS:
        raise ValueError(f"the format must be one of {', '.join(FORMATS)}, not {name!r}")
    return FORMATS[name]


def pack_fp4(values: torch.Tensor) -> torch.Tensor:
    """Rounds as a kernel's cast does, and packs pairs along the last axis, the even element in the low nibble."""
    if not values.dim() or values.shape[-1] % 2:
        raise ValueError(f"4-bit floats are packed in pairs, so the last extent must be even: {tuple(values.shape)}")
    values = values.double().nan_to_num(6)
    levels = torch.tensor(_MAGNITUDES, dtype=values.dtype, device=values.device)
    below, above = (
        torch.bucketize(values.abs().contiguous(), (levels[1:] + levels[:-1]) / 2, right=side) for side in (False, True)
    )
    # The two differ only halfway between levels, where the even one wins.
    codes = (torch.where(below % 2 == 0, below, above) + 8 * values.signbit()).to(torch.uint8)
    packed = (codes[..., ::2] | codes[..., 1::2] << 4).contiguous()
    return packed.view(getattr(torch, "float4_e2m1fn_x2", torch.uint8))


def unpack_fp4(packed: torch.Tensor) -> torch.Tensor:
    """The float32 values of a tensor of bytes that each hold two 4-bit floats."""
    if packed.element_size() != 1:
        raise TypeError(f"packed 4-bit floats lie in a tensor of bytes, not of {packed.dtype}")
    levels, pairs = torch.tensor(_MAGNITUDES, device=packed.device), packed.view(torch.uint8).long()
    return torch.cat([levels, -levels])[torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)]


def quantize(values: torch.Tensor, format: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The elements, and a scale for each span of the last axis: the least under which none of them saturates.

    NVFP4's scales run only from 2^-9 to 448. Divide a tensor outside that range by a factor of your own first.
    """
    dtype, scale_dtype, span = _format(format)
    if not values.dim() or values.shape[-1] % span:
        raise ValueError(f"{format} needs a last extent that is a multiple of {span}: {tuple(values.shape)}")
    blocks = values.double().unflatten(-1, (-1, span))
    largest = 6 if dtype == _FP4 else 448
    scale_type = getattr(torch, scale_dtype)
    first, end = (1, 0x7F) if format == "nvfp4" else (0, 0xFF)
    levels = torch.arange(first, end, dtype=torch.uint8, device=values.device).view(scale_type).double()
    codes = torch.bucketize(blocks.abs().amax(-1) / largest, levels).clamp(max=len(levels) - 1)
    scaled = (blocks / levels[codes][..., None]).clamp(-largest, largest).flatten(-2)
    elements = pack_fp4(scaled) if dtype == _FP4 else scaled.to(getattr(torch, dtype))
    return elements, (codes + first).to(torch.uint8).view(scale_type)


def dequantize(elements: torch.Tensor, scales: torch.Tensor, format: str) -> torch.Tensor:
    """The float64 values that the results of `quantize` stand for."""
    dtype, scale_dtype, span = _format(format)
    values = unpack_fp4(elements) if dtype == _FP4 else elements
    return values.double() * scales.view(getattr(torch, scale_dtype)).double().repeat_interleave(span, -1)


def chunk_scales(scales: torch.Tensor) -> torch.Tensor:
    """Lays out a matrix of scales for `T.gemm_blockscaled`, as uint32 of shape (rows / 128, scales / 4, 128).

    Both extents are padded with zero bytes. Leading axes are kept.
    """
    if scales.dim() < 2 or scales.element_size() != 1:
        raise ValueError(f"scales are a matrix of bytes, not {tuple(scales.shape)} of {scales.dtype}")
    rows, count = scales.shape[-2:]
    padded = torch.nn.functional.pad(scales.view(torch.uint8), (0, -count % 4, 0, -rows % _CHUNK_ROWS))
    words = padded.contiguous().view(torch.int32).unflatten(-2, (-1, 4, 32))
    return words.transpose(-1, -3).flatten(-2).contiguous().view(torch.uint32)
