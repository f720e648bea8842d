"""A 2-D convolution as a matrix product. The matrix of patches is gathered a tile at a time, and never stored."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@tilec.jit
def conv2d(
    X, W, stride=1, padding=0, dilation=1, dtype=T.float16, block_M=128, block_N=128, block_K=64, stages=4, threads=256
):
    """Images and results have their channels last, and the filters are square."""
    batch, height, width, channels, size, filters = T.const("batch, height, width, channels, size, filters")
    X: T.Tensor((batch, height, width, channels), dtype)
    W: T.Tensor((size, size, channels, filters), dtype)
    reach = dilation * (size - 1) + 1
    out_height, out_width = ((extent + 2 * padding - reach) // stride + 1 for extent in (height, width))
    Y = T.empty((batch, out_height, out_width, filters), dtype)
    pixels, patch = batch * out_height * out_width, size * size * channels

    with T.Kernel(T.ceildiv(filters, block_N), T.ceildiv(pixels, block_M), threads=threads) as (bx, by):
        patches = T.alloc_shared((block_M, block_K), dtype)
        W_tile = T.alloc_shared((block_K, block_N), dtype)
        acc = T.alloc_fragment((block_M, block_N), T.float32)
        W_matrix = T.reshape(W, (patch, filters))
        Y_matrix = T.reshape(Y, (pixels, filters))

        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(patch, block_K), num_stages=stages):
            T.im2col(X, patches, by, k, size, stride, dilation, padding)
            T.copy(W_matrix[k * block_K, bx * block_N], W_tile)
            T.gemm(patches, W_tile, acc)
        T.copy(acc, Y_matrix[by * block_M, bx * block_N])
    return Y


def reference(X, W, *geometry):
    images, filters = X.double().permute(0, 3, 1, 2), W.double().permute(3, 2, 0, 1)
    return torch.nn.functional.conv2d(images, filters, None, *geometry).permute(0, 2, 3, 1)


def check(
    run=launch, batch=2, height=11, width=13, channels=64, filters=72, size=3, stride=1, padding=1, dilation=1, **tiling
):
    X, W = random(batch, height, width, channels), random(size, size, channels, filters)
    assert_close(run(conv2d, X, W, stride, padding, dilation, **tiling), reference(X, W, stride, padding, dilation))


def main():
    check()
    report("convolution")


if __name__ == "__main__":
    main()
