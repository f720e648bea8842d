"""Random integer expressions that wrap round, as the masks and indices of parallel loops, against NumPy."""

import operator
import random

import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from harness import poisoned, run
from runtime.programs import needs_cpu_backend

BLOCKS, TRIPS, ROWS, COLUMNS, TABLE = 2, 2, 16, 128, 1024
SHAPE = (BLOCKS, TRIPS, ROWS, COLUMNS)
TYPES = ("int32", "int32", "uint32", "uint32", "int64", "uint64")
SMALL = (1, 2, 3, 4, 6, 8, 12, 16, 100, 128, 1024)
LARGE = (3145728, 1 << 24, 1 << 30, 1103515245, 2**31 - 70, 2**31 - 1)
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge)


def typed(value, dtype):
    return np.asarray(value).astype(dtype) if isinstance(value, np.ndarray) else T.cast(value, dtype)


def expression(choose, dtype, depth):
    """A function of the block, trip, row, column and scalar, which takes either arrays or a kernel's values."""

    def constant(values):
        number = choose(values)
        return lambda *at: typed(at[0] * 0 + number, dtype)

    if depth == 0:
        factors = [choose((0, 0, 1, *SMALL)) for _ in range(3)] + [choose((0, 1, 1, 1, 2, -1)), choose((0, 0, 1, 8))]
        return lambda *at: typed(sum(typed(each * factor, "int32") for each, factor in zip(at, factors)), dtype)
    kind = choose(("scale", "scale", "scale", "offset", "offset", "divide", "shift", "mask", "combine", "cast"))
    left = expression(choose, choose(TYPES) if kind == "cast" else dtype, depth - 1)
    if kind == "cast":
        return lambda *at: typed(left(*at), dtype)
    functions, right = {
        "scale": ((operator.mul,), constant(SMALL + LARGE * 2)),
        "offset": ((operator.add, operator.sub), constant(SMALL + LARGE)),
        "divide": ((operator.floordiv, operator.mod), constant(SMALL + LARGE[:2])),
        "shift": ((operator.lshift, operator.rshift), constant((1, 2, 3, 7, 20, 24, 31))),
        "mask": ((operator.and_,), constant((3, 7, 12, 255, 2**31 - 1))),
        "combine": ((operator.add, operator.sub, operator.xor), expression(choose, dtype, choose(range(depth)))),
    }[kind]
    function = choose(functions)
    return lambda *at: function(left(*at), right(*at))


def mask_and_index(seed):
    choose = random.Random(seed).choice
    dtype, compare, limit = choose(TYPES), choose(COMPARISONS), choose((0, *SMALL, *LARGE))
    tested, hashed = (expression(choose, dtype, choose((1, 2, 3, 4))) for _ in range(2))
    run_length = choose((1, 4, 4))

    def mask(*at):
        return compare(tested(*at), typed(at[0] * 0 + limit, dtype))

    def index(*at):
        return typed(hashed(*at) % (TABLE // run_length), "int32") * run_length + at[3] % run_length

    return mask, index, choose((0, 5, -77, 2**31 - 50, -(2**31) + 50, 1234567890))


def check(seed, target):
    mask, index, scalar = mask_and_index(seed)
    whole = T.Tensor(SHAPE, "float32")

    @T.prim_func
    def program(X: whole, Table: T.Tensor((TABLE,), "float32"), Kept: whole, Found: whole, Sums: whole, n: T.int32):
        with T.Kernel(BLOCKS) as b:
            sums = T.alloc_fragment((ROWS, COLUMNS), "float32")
            T.clear(sums)
            for k in T.serial(TRIPS):
                for i, j in T.Parallel(ROWS, COLUMNS):
                    if mask(b, k, i, j, n):
                        Kept[b, k, i, j] = X[b, k, i, j]
                for i, j in T.Parallel(ROWS, COLUMNS):
                    Found[b, k, i, j] = Table[index(b, k, i, j, n)]
                for i, j in T.Parallel(ROWS, COLUMNS):
                    sums[i, j] += T.if_then_else(mask(b, k, i, j, n), X[b, k, i, j], 0)
                T.copy(sums, Sums[b, k, :, :])

    kernel, inputs = tilec.compile(program, target=target), (torch.randn(SHAPE), torch.randn(TABLE))
    outputs = [poisoned(SHAPE) for _ in range(3)]
    kernel(*inputs, *outputs, scalar) if target == "cpu" else run(kernel, *inputs, *outputs, scalar)
    at = [*np.indices(SHAPE, dtype=np.int32), np.full(SHAPE, scalar, dtype=np.int32)]
    (X, table), kept = inputs, torch.from_numpy(mask(*at))
    wanted = X.where(kept, torch.nan), table[torch.from_numpy(index(*at))], X.where(kept, 0).cumsum(1)
    torch.testing.assert_close(outputs, list(wanted), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("cpu", marks=needs_cpu_backend)])
@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n < 4 else pytest.mark.full) for n in range(40)])
def test_a_random_expression_wraps_as_in_numpy(seed, target):
    check(seed, target)
