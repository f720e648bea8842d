"""Quantization to 8-bit floats, with a scale for each group of a token's channels."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report

FP8_MAX = 448.0
# Keeps the scale of a group of zeros from being zero.
SMALLEST_RANGE = 1e-4


@tilec.jit(pass_configs={tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def per_token_cast(X, group=128, dtype=T.bfloat16, block_M=32, threads=128):
    """Y and Scales such that X[t, c] is close to Y[t, c] * Scales[t, c // group]."""
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Y = T.empty((M, N), T.float8_e4m3fn)
    Scales = T.empty((M, T.ceildiv(N, group)), T.float32)

    with T.Kernel(T.ceildiv(N, group), T.ceildiv(M, block_M), threads=threads) as (bx, by):
        tile = T.alloc_fragment((block_M, group), T.float32)
        scale = T.alloc_fragment((block_M,), T.float32)

        T.copy(X[by * block_M, bx * group], tile)
        T.reduce_absmax(tile, scale, dim=1)
        for i in T.Parallel(block_M):
            scale[i] = T.max(scale[i], SMALLEST_RANGE) / FP8_MAX
            Scales[by * block_M + i, bx] = scale[i]
        for i, j in T.Parallel(block_M, group):
            tile[i, j] /= scale[i]
        T.copy(tile, Y[by * block_M, bx * group])
    return Y, Scales


def check(run=launch, M=45, N=336, group=128):
    X = random(M, N, dtype=torch.bfloat16)
    ranges = torch.stack([part.abs().amax(1) for part in X.double().split(group, 1)], 1)
    expected_scales = ranges.clamp(min=SMALLEST_RANGE) / FP8_MAX
    Y, Scales = run(per_token_cast, X, group)
    assert_close(Scales, expected_scales)
    assert_close(Y, X / expected_scales[:, torch.arange(N) // group])


def main():
    check()
    report("the per-token fp8 cast")


if __name__ == "__main__":
    main()
