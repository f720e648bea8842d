"""Quantization to 8-bit floats, with a scale for each group of a token's channels."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report

FP8_MAX = 448.0
# Keeps the scale of a group of zeros from being zero.
SMALLEST_RANGE = 1e-4


@tilec.jit(pass_configs={tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def per_token_cast(X, group=128, dtype=T.bfloat16, block_G=32, threads=128):
    """Y and Scales such that X[t, c] is close to Y[t, c] * Scales[t, c // group]."""
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Y = T.empty((M, N), T.float8_e4m3fn)
    Scales = T.empty((M, T.ceildiv(N, group)), T.float32)

    with T.Kernel(M * T.ceildiv(N, group * block_G), threads=threads) as block:
        token, bx = block // T.ceildiv(N, group * block_G), block % T.ceildiv(N, group * block_G)
        tile = T.alloc_fragment((block_G, group), T.float32)
        scale = T.alloc_fragment((block_G,), T.float32)

        for g, j in T.Parallel(block_G, group):
            tile[g, j] = X[token, (bx * block_G + g) * group + j]
        T.reduce_absmax(tile, scale, dim=1)
        for g in T.Parallel(block_G):
            scale[g] = T.max(scale[g], SMALLEST_RANGE) / FP8_MAX
            Scales[token, bx * block_G + g] = scale[g]
        for g, j in T.Parallel(block_G, group):
            Y[token, (bx * block_G + g) * group + j] = tile[g, j] / scale[g]
    return Y, Scales


def check(run=launch, M=45, N=336, group=128, **tiling):
    X = random(M, N, dtype=torch.bfloat16)
    ranges = torch.stack([part.abs().amax(1) for part in X.double().split(group, 1)], 1)
    expected_scales = ranges.clamp(min=SMALLEST_RANGE) / FP8_MAX
    Y, Scales = run(per_token_cast, X, group, **tiling)
    assert_close(Scales, expected_scales)
    assert_close(Y, X / expected_scales[:, torch.arange(N) // group])


def main():
    check()
    report("the per-token fp8 cast")


if __name__ == "__main__":
    main()
