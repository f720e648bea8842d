"""Attention forward in bfloat16 over 16384 tokens of width 2048, beside cuDNN and Triton."""

import functools
import itertools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import tunings
from contest import Contest

NEEDS_GPU = True
HAS_MEAN = True
TOKENS, WIDTH = 16384, 2048
CASES = list(itertools.product((64, 128), (2048, 4096, 8192, 16384), (False, True)))


def cudnn(Q, K, V, causal):
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        heads_first = (tensor.transpose(1, 2) for tensor in (Q, K, V))
        return torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=causal).transpose(1, 2)


def operand(dim, length):
    return (TOKENS // length, length, WIDTH // dim, dim), torch.bfloat16


def _peers(Q, K, V, causal):
    from triton_attention import triton_attention

    peers = {"cuDNN": functools.partial(cudnn, Q, K, V, causal)}
    if torch.cuda.get_device_capability() == (9, 0):
        peers["Triton"] = triton_attention(Q, K, V, causal)
    return peers


def contests():
    return [
        Contest(
            {"dim": dim, "length": length, "causal": causal},
            "attention.attention",
            [operand(dim, length)] * 3,
            {"causal": causal},
            tunings.ATTENTION[dim],
            functools.partial(_peers, causal=causal),
            functools.partial(cudnn, causal=causal),
            2 * torch.finfo(torch.bfloat16).eps,
            4 * TOKENS * length * WIDTH / (2 if causal else 1),
        )
        for dim, length, causal in CASES
    ]
