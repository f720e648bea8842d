"""Square matrix products from a plain tile program, beside cuBLAS and Triton (medians, L2 flushed)."""

import functools
import itertools

import torch

import tilec
from measure import device_seconds, mismatch
from tile_gemm import tile_gemm

NEEDS_GPU = True

# block_M, block_N, block_K, stages, threads
CONFIGS = [(128, 256, 64, 4, 256), (256, 128, 64, 4, 256), (128, 128, 64, 5, 256)]


def _candidates(A, B, C, dtype, options):
    """Yields each candidate's row, and its function unless it has none."""
    from triton_gemm import triton_gemm

    yield {"kernel": "cuBLAS"}, lambda: torch.matmul(A, B, out=C)
    if torch.cuda.get_device_capability() >= (9, 0):
        yield {"kernel": "Triton"}, triton_gemm(A, B, C, persistent=False)
        yield {"kernel": "Triton persistent"}, triton_gemm(A, B, C, persistent=True)
    for config, without in [*((config, "") for config in CONFIGS), *((CONFIGS[0], off) for off in options.without)]:
        row = {"kernel": "tilec {}x{}x{}, {} stages".format(*config) + (f", without {without}" if without else "")}
        program = tile_gemm(*C.shape, A.shape[1], dtype, *config)
        try:
            kernel = tilec.compile(program, pass_configs={"tilec.disable": without.split(",")})
        except tilec.CompileError as error:
            yield {**row, "error": error.message}, None
            continue
        (used,) = kernel.resources.values()
        row.update(registers=used.registers, spilled=used.spilled_bytes, local=used.local_bytes)
        yield row, functools.partial(kernel, A, B, C)


def run(options):
    for dtype, size in itertools.product(("bfloat16", "float16"), (4096, 8192)):
        A, B, C = torch.randn(3, size, size, dtype=getattr(torch, dtype), device="cuda")
        expected = A.float() @ B.float()
        rows, functions = [], {}
        for row, function in _candidates(A, B, C, dtype, options):
            rows.append(row)
            if function:
                C.fill_(torch.nan)
                function()
                if error := mismatch(C, expected, 2 * torch.finfo(C.dtype).eps):
                    row["error"] = error
                else:
                    functions[row["kernel"]] = function
        seconds = device_seconds(functions)
        for row in rows:
            figures = {}
            if taken := seconds.get(row["kernel"]):
                figures = {
                    "ms": taken * 1e3,
                    "TFLOPS": 2 * size**3 / taken / 1e12,
                    "of cuBLAS": seconds["cuBLAS"] / taken,
                }
            yield {"dtype": dtype, "size": size, "kernel": row["kernel"], **figures, **row}
