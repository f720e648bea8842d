"""Matrix products of 8-bit floats, beside `torch._scaled_mm` with fast accumulation."""

import torch

import tunings
from contest import Contest

NEEDS_GPU = True


def _peers(A, B, A_scale, B_scale):
    options = {"out_dtype": torch.bfloat16, "use_fast_accum": True}
    return {"_scaled_mm": lambda: torch._scaled_mm(A, B.T, A_scale[:, None], B_scale[None], **options)}


def contests():
    return [
        Contest(
            {"size": size, "scales": "by row" if by_rows else "by tensor"},
            "gemm_fp8.matmul_fp8",
            [((size, size), torch.float8_e4m3fn)] * 2 + [((size if by_rows else 1,), torch.float32)] * 2,
            {"by_rows": by_rows},
            tunings.FP8_GEMM,
            _peers,
            lambda A, B, A_scale, B_scale: A.float() @ B.float().T * A_scale[:, None] * B_scale,
            # Fast accumulation cuts each of up to 256 steps of a sum to about 13 bits.
            2**-5,
            2 * size**3,
        )
        for by_rows in (False, True)
        for size in (4096, 8192)
    ]
