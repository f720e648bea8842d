"""Matrix products of 16-bit floats, beside cuBLAS and Triton."""

import torch

import tunings
from contest import Contest

NEEDS_GPU = True
HAS_MEAN = True
SHAPES = [
    *((size,) * 3 for size in (2048, 4096, 8192)),
    *((M, N, K) for M in (128, 1024, 8192) for N, K in ((14336, 4096), (4096, 14336))),
]


def _peers(A, B):
    from triton_gemm import triton_gemm

    C = torch.empty(len(A), B.shape[1], dtype=A.dtype, device=A.device)
    peers = {"cuBLAS": lambda: torch.matmul(A, B, out=C)}
    # Triton's kernel has large tiles, so it would be no yardstick for thin products.
    if torch.cuda.get_device_capability() == (9, 0) and len(A) > 128:
        peers["Triton"] = triton_gemm(A, B, C)
    return peers


def contests():
    return [
        Contest(
            {"dtype": dtype, "M": M, "N": N, "K": K},
            "gemm.matmul",
            [((M, K), getattr(torch, dtype)), ((K, N), getattr(torch, dtype))],
            {"dtype": dtype},
            tunings.THIN_GEMM if M <= 128 else tunings.LARGE_GEMM,
            _peers,
            lambda A, B: A.float() @ B.float(),
            torch.finfo(getattr(torch, dtype)).eps,
            2 * M * N * K,
        )
        for dtype in ("bfloat16", "float16")
        for M, N, K in SHAPES
    ]
