"""Compiles a small kernel from a body and the tensors that it takes."""

import torch

import harness
import tilec
import tilec.language as T


def compiled(body, *tensors, threads=128, grid=(1,), cluster=None, **options):
    """A kernel whose one launch runs `body` as a macro on up to four tensors like these."""
    types = [T.Tensor(tuple(tensor.shape), tensor.dtype) for tensor in tensors] + [T.Tensor((1,))] * (4 - len(tensors))

    @T.prim_func
    def main(a: types[0], b: types[1], c: types[2], d: types[3]):
        with (
            T.ClusterKernel(*grid, cluster_dims=cluster, threads=threads)
            if cluster
            else T.Kernel(*grid, threads=threads)
        ):
            T.macro(body)(*(a, b, c, d)[: len(tensors)])

    return tilec.compile(main, **options)


def arguments(*tensors):
    return [*tensors, *[None] * (4 - len(tensors))]


def run(body, *tensors, compare=True, **options):
    """Runs `body` on the tensors, in place, and gives the kernel."""
    kernel = compiled(body, *tensors, **options)
    harness.run(kernel, *arguments(*tensors), compare=compare)
    return kernel


def assert_equal(actual, expected):
    expected = expected if isinstance(expected, torch.Tensor) else torch.tensor(expected, dtype=actual.dtype)
    torch.testing.assert_close(actual, expected.to(actual.dtype).expand_as(actual), rtol=0, atol=0, equal_nan=True)
