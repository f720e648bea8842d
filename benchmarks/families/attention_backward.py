"""Attention backward on the shapes of the forward pass, with all its launches, beside cuDNN."""

import functools

import torch

import tunings
from contest import Contest
from families.attention import CASES, TOKENS, WIDTH, cudnn, operand
from sources import example

NEEDS_GPU = True
HAS_MEAN = True


def _run_forward(Q, K, V, Out, Lse, dOut, causal):
    for tensor, result in zip((Out, Lse), example("attention").attention(Q, K, V, causal, with_lse=True)):
        tensor.copy_(result)


def _peers(Q, K, V, Out, Lse, dOut, causal):
    inputs = [tensor.detach().requires_grad_() for tensor in (Q, K, V)]
    return {"cuDNN": functools.partial(torch.autograd.grad, cudnn(*inputs, causal), inputs, dOut, retain_graph=True)}


def contests():
    return [
        Contest(
            {"dim": dim, "length": length, "causal": causal},
            "attention_backward.attention_backward",
            [
                *[operand(dim, length)] * 4,
                ((TOKENS // length, WIDTH // dim, length), torch.float32),
                operand(dim, length),
            ],
            {"causal": causal},
            tunings.ATTENTION_BACKWARD[dim],
            functools.partial(_peers, causal=causal),
            lambda *tensors, causal=causal: _peers(*tensors, causal)["cuDNN"](),
            2 * torch.finfo(torch.bfloat16).eps,
            10 * TOKENS * length * WIDTH / (2 if causal else 1),
            fill=functools.partial(_run_forward, causal=causal),
        )
        for dim, length, causal in CASES
    ]
