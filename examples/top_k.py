"""The few largest elements of each row, as a router picks experts: take the maximum, strike it out, and repeat."""

import torch

import tilec
import tilec.language as T
from checking import launch, random, report


@tilec.jit
def top_k(X, k, dtype=T.float32, block_M=16, threads=128):
    """Values in descending order, and their columns. Ties go to the lower column. X must be finite."""
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Values = T.empty((M, k), dtype)
    Columns = T.empty((M, k), T.int32)
    assert k <= N, "a row has only N elements"

    with T.Kernel(T.ceildiv(M, block_M), threads=threads) as bx:
        rows = T.alloc_fragment((block_M, N), T.float32)
        candidates = T.alloc_fragment((block_M, N), T.int32)
        best = T.alloc_fragment((block_M,), T.float32)
        best_column = T.alloc_fragment((block_M,), T.int32)

        T.copy(X[bx * block_M, 0], rows)
        for rank in T.serial(k):
            T.reduce_max(rows, best, dim=1)
            for i, j in T.Parallel(block_M, N):
                candidates[i, j] = T.if_then_else(rows[i, j] == best[i], j, N)
            T.reduce_min(candidates, best_column, dim=1)
            for i, j in T.Parallel(block_M, N):
                if j == best_column[i]:
                    rows[i, j] = -T.infinity(T.float32)
            for i in T.Parallel(block_M):
                Values[bx * block_M + i, rank] = best[i]
                Columns[bx * block_M + i, rank] = best_column[i]
    return Values, Columns


def check(run=launch, M=37, N=160, k=6):
    # Few enough distinct values that some rows have ties.
    X = random(M, N, dtype=torch.bfloat16).float()
    expected = X.sort(dim=1, descending=True, stable=True)
    values, columns = run(top_k, X, k)
    torch.testing.assert_close(values, expected.values[:, :k], rtol=0, atol=0)
    torch.testing.assert_close(columns, expected.indices[:, :k].int())


def main():
    check()
    report("top-k")


if __name__ == "__main__":
    main()
