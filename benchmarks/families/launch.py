"""Host time of one call with three tensors."""

import torch
import triton
import triton.language as tl

import tilec
import tilec.language as T
from measure import host_seconds, mismatch
from tile_gemm import tile_gemm

NEEDS_GPU = True


@tilec.jit
def add(A, B, C):
    n = T.const("n")
    A: T.Tensor((n,), T.float32)
    B: T.Tensor((n,), T.float32)
    C: T.Tensor((n,), T.float32)
    with T.Kernel(T.ceildiv(n, 512), threads=128) as block:
        for i in T.Parallel(512):
            C[block * 512 + i] = A[block * 512 + i] + B[block * 512 + i]


@triton.jit
def triton_add(a, b, c):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(c + i, tl.load(a + i) + tl.load(b + i))


def run(options):
    A, B, C = torch.randn(3, 1024, device="cuda")
    X, Y, Z = torch.randn(3, 128, 128, dtype=torch.float16, device="cuda")
    kernel = add.compile(A, B, C)
    gemm = tilec.compile(tile_gemm(128, 128, 128, "float16", 64, 64, 64, 2, 128))
    total, product = (C, A + B, 0), (Z, X.float() @ Y.float(), 2e-3)
    candidates = {
        "torch.add(out=)": (lambda: torch.add(A, B, out=C), total),
        "Triton add": (lambda: triton_add[(2,)](A, B, C), total),
        "tilec add, kernel object": (lambda: kernel(A, B, C), total),
        "tilec add, eager function": (lambda: add(A, B, C), total),
        "torch.matmul(out=)": (lambda: torch.matmul(X, Y, out=Z), product),
        "tilec GEMM, kernel object": (lambda: gemm(X, Y, Z), product),
    }
    functions = {}
    for name, (function, (output, expected, tolerance)) in candidates.items():
        output.fill_(torch.nan)
        function()
        if error := mismatch(output, expected, tolerance):
            yield {"call": name, "error": error}
        else:
            functions[name] = function
    for name, seconds in host_seconds(functions).items():
        yield {"call": name, "microseconds": seconds * 1e6}
