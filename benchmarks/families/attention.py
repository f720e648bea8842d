"""Attention forward in bfloat16, from the plain tile program in examples/, beside cuDNN (medians, L2 flushed)."""

import functools
import itertools
import statistics

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from measure import device_seconds, example, mismatch

NEEDS_GPU = True
TOKENS, WIDTH = 16384, 2048

# block_M, block_N, stages and threads, by head size.
CONFIGS = {
    64: [(192, 128, 2, 384), (128, 128, 2, 256), (128, 256, 2, 256)],
    128: [(128, 128, 2, 256), (128, 176, 2, 256)],
}


def _cudnn(Q, K, V, causal):
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        heads_first = (tensor.transpose(1, 2) for tensor in (Q, K, V))
        return torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=causal).transpose(1, 2)


def _measure(dim, length, causal):
    attention = example("attention").attention
    Q, K, V = torch.randn(3, TOKENS // length, length, WIDTH // dim, dim, dtype=torch.bfloat16, device="cuda")
    functions = {"cuDNN": functools.partial(_cudnn, Q, K, V, causal)}
    expected, row = functions["cuDNN"]().float(), {"dim": dim, "length": length, "causal": causal}
    for config in CONFIGS[dim]:
        tiles = dict(zip(("block_M", "block_N", "stages", "threads"), config))
        functions[config] = functools.partial(attention.compile(Q, K, V, causal, **tiles), Q, K, V)
        if error := mismatch(functions[config](), expected, 2 * torch.finfo(Q.dtype).eps):
            return {**row, "error": error}
    seconds = device_seconds(functions, rounds=15, warmup_rounds=2)
    best = min(CONFIGS[dim], key=seconds.get)
    operations = 4 * TOKENS * length * WIDTH / (2 if causal else 1)
    return {
        **row,
        "tile": "{}x{}".format(*best),
        "TFLOPS": operations / seconds[best] / 1e12,
        "of cuDNN": seconds["cuDNN"] / seconds[best],
    }


def run(options):
    rows = [_measure(*case) for case in itertools.product((64, 128), (2048, 4096, 8192, 16384), (False, True))]
    yield from rows
    if not any("error" in row for row in rows):
        yield {"tile": "geometric mean", "of cuDNN": statistics.geometric_mean(row["of cuDNN"] for row in rows)}
