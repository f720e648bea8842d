"""Rotary position embedding, which turns each pair of neighbouring elements by an angle of its token."""

import torch

import tilec
import tilec.language as T
from checking import assert_close, launch, random, report


@tilec.jit
def rotate(X, Cos, Sin, dtype=T.bfloat16, threads=128):
    """Every head of a token takes the same angles."""
    tokens, heads, dim = T.const("tokens, heads, dim")
    X: T.Tensor((tokens, heads, dim), dtype)
    Cos: T.Tensor((tokens, dim // 2), T.float32)
    Sin: T.Tensor((tokens, dim // 2), T.float32)
    Y = T.empty((tokens, heads, dim), dtype)
    assert dim % 2 == 0, "elements turn in pairs"

    with T.Kernel(tokens, threads=threads) as token:
        for head, pair in T.Parallel(heads, dim // 2):
            x, y = X[token, head, 2 * pair], X[token, head, 2 * pair + 1]
            cos, sin = Cos[token, pair], Sin[token, pair]
            Y[token, head, 2 * pair] = x * cos - y * sin
            Y[token, head, 2 * pair + 1] = x * sin + y * cos
    return Y


def reference(X, Cos, Sin):
    pairs = torch.view_as_complex(X.to(Cos.dtype).unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(Cos, Sin)[:, None]).flatten(2)


def check(run=launch, tokens=5, heads=12, dim=96, **tiling):
    X, angles = random(tokens, heads, dim, dtype=torch.bfloat16), 3 * torch.randn(tokens, dim // 2)
    Cos, Sin = angles.cos(), angles.sin()
    assert_close(run(rotate, X, Cos, Sin, **tiling), reference(X, Cos.double(), Sin.double()))


def main():
    check()
    report("rotary embedding")


if __name__ == "__main__":
    main()
