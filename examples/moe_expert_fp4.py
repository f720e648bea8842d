"""One SwiGLU expert with 4-bit weights in a single launch. The hidden activations never leave the chip."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report
from tilec.quantize import pack_fp4, unpack_fp4

FP8, FP4 = T.float8_e4m3fn, T.float4_e2m1fn


@tilec.jit
def expert_fp4(X, W_gate, W_up, W_down, up_scale: float, down_scale: float, block_M=64, stages=3, threads=256):
    """Y = (silu(X @ W_gate.T * up_scale) * (X @ W_up.T * up_scale)) @ W_down.T * down_scale, with fp8 activations."""
    tokens, dim, hidden = T.const("tokens, dim, hidden")
    X: T.Tensor((tokens, dim), FP8)
    W_gate: T.Tensor((hidden, dim), FP4)
    W_up: T.Tensor((hidden, dim), FP4)
    W_down: T.Tensor((dim, hidden), FP4)
    Y = T.empty((tokens, dim), T.bfloat16)
    # TMA lays 4-bit elements out for Blackwell's gemms 128 at a time.
    step = 128
    slices = T.ceildiv(hidden, step)

    with T.Kernel(T.ceildiv(tokens, block_M), threads=threads) as bx:
        X_tile = T.alloc_shared((block_M, step), FP8)
        # All three matrices stream through one ring.
        W_tile = T.alloc_shared((step, step), FP4)
        activations = T.alloc_shared((slices, block_M, step), FP8)
        gate = T.alloc_fragment((block_M, step), T.float32)
        up = T.alloc_fragment((block_M, step), T.float32)
        down = T.alloc_fragment((block_M, step), T.float32)

        for h in T.serial(slices):
            T.clear(gate)
            T.clear(up)
            for k in T.Pipelined(T.ceildiv(dim, step), num_stages=stages):
                T.copy(X[bx * block_M, k * step], X_tile)
                T.copy(W_gate[h * step, k * step], W_tile)
                T.gemm(X_tile, W_tile, gate, transpose_B=True)
                T.copy(W_up[h * step, k * step], W_tile)
                T.gemm(X_tile, W_tile, up, transpose_B=True)
            for i, j in T.Parallel(block_M, step):
                opened = gate[i, j] * up_scale
                activations[h, i, j] = opened * T.sigmoid(opened) * (up[i, j] * up_scale)

        for n in T.serial(T.ceildiv(dim, step)):
            T.clear(down)
            for h in T.Pipelined(slices, num_stages=stages):
                T.copy(W_down[n * step, h * step], W_tile)
                T.gemm(activations[h, :, :], W_tile, down, transpose_B=True)
            for i, j in T.Parallel(block_M, step):
                Y[bx * block_M + i, n * step + j] = down[i, j] * down_scale
    return Y


def check(run=launch, tokens=250, dim=512, hidden=256, **tiling):
    X = random(tokens, dim, dtype=torch.float8_e4m3fn)
    weights = [pack_fp4(2 * random(*shape)) for shape in [(hidden, dim), (hidden, dim), (dim, hidden)]]
    W_gate, W_up, W_down = (unpack_fp4(each).double() for each in weights)
    up_scale, down_scale = 0.5 * dim**-0.5, 0.5 * hidden**-0.5
    exact = torch.nn.functional.silu(X.double() @ W_gate.T * up_scale) * (X.double() @ W_up.T * up_scale)
    # An activation within float32's error of the midpoint between two fp8 numbers may round either way.
    low, high = ((exact * (1 + side * 2**-16)).to(torch.float8_e4m3fn).double() for side in (-1, 1))
    expected = (low + high) / 2 @ W_down.T * down_scale
    doubt = (high - low).abs() / 2 @ W_down.abs().T * down_scale
    result = run(expert_fp4, X, *weights, up_scale, down_scale, **tiling)
    assert_close(result, expected + (result.double() - expected).clamp(-doubt, doubt))


def main():
    check()
    report("the expert with FP4 weights")


if __name__ == "__main__":
    main()
