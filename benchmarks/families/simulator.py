"""A warp-specialized sm_90a GEMM in the simulator, with checks on."""

import time

import torch

import tilec
from measure import mismatch
from tile_gemm import tile_gemm

NEEDS_GPU = False

SHAPES = [(256, 256, 256), (512, 256, 256), (512, 512, 256), (1024, 512, 256)]


def run(options):
    for M, N, K in SHAPES:
        kernel = tilec.compile(tile_gemm(M, N, K, "float16", 128, 128, 64, 3, 256), out_idx=-1, target="sm_90a")
        A, B = torch.randn(M, K, dtype=torch.float16), torch.randn(K, N, dtype=torch.float16)
        start = time.perf_counter()
        C = kernel.simulate(A, B)
        seconds = time.perf_counter() - start
        work = M * N * K // 256**3
        row = {"shape": f"{M}x{N}x{K}", "work": work, "seconds": seconds, "seconds per work": seconds / work}
        error = mismatch(C, A.float() @ B.float(), 2e-3)
        yield {**row, "error": error} if error else row
