"""A few rows times 4-bit weights, beside cuBLAS on the same weights in float16."""

import torch

import tunings
from contest import Contest
from sources import example

NEEDS_GPU = True
N = K = 8192
GROUP = 128


def _weights(W, scales):
    return example("gemm_int4_weights").dequantize(W, scales, GROUP)


def _peers(X, W, scales):
    weights = _weights(W, scales)
    return {"cuBLAS": lambda: X @ weights.T}


def contests():
    return [
        Contest(
            {"M": M},
            "gemm_int4_weights.matmul_int4_weights",
            [((M, K), torch.float16), ((N, K // 2), torch.uint8), ((N, K // GROUP), torch.float16)],
            {"group": GROUP},
            tunings.INT4_GEMM,
            _peers,
            lambda X, W, scales: X.float() @ _weights(W, scales).float().T,
            torch.finfo(torch.float16).eps,
            N * K // 2,
            "TB/s",
        )
        for M in (1, 16)
    ]
