"""A running sum keeps a share on each lane until its loop ends, but only where nothing in the loop needs the total."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import poisoned, random, run

STEPS = 3


def multiply_sums(total, a, b, f):
    return total + a * b


# How a step changes the total, given the row sums of two tiles and a factor, and whether the first sum may wait.
UPDATES = {
    "sum": (lambda total, a, b, f: total + a, True),
    "difference": (lambda total, a, b, f: a - total, True),
    "rescaled": (lambda total, a, b, f: total * f + a / 2, True),
    "product of two sums": (multiply_sums, True),
    "with a whole term": (lambda total, a, b, f: total + a + f, False),
    "square": (lambda total, a, b, f: total + a * a, False),
    "total as a factor": (lambda total, a, b, f: total * a, False),
}


def running_sum(update, disable=(), fast_math=True, ROWS=8, COLUMNS=64):
    @T.prim_func
    def program(
        X: T.Tensor((2, STEPS, ROWS, COLUMNS), "float32"),
        F: T.Tensor((STEPS, ROWS), "float32"),
        Start: T.Tensor((ROWS,), "float32"),
        steps: T.int32,
        Total: T.Tensor((ROWS,), "float32"),
    ):
        with T.Kernel(1):
            x, y = (T.alloc_fragment((ROWS, COLUMNS), "float32") for _ in range(2))
            a, b, total = (T.alloc_fragment((ROWS,), "float32") for _ in range(3))
            T.copy(Start, total)
            for k in T.serial(steps):
                for i, j in T.Parallel(ROWS, COLUMNS):
                    x[i, j], y[i, j] = X[0, k, i, j], X[1, k, i, j]
                T.reduce_sum(x, a, dim=1)
                if update is multiply_sums:
                    T.reduce_sum(y, b, dim=1)
                for i in T.Parallel(ROWS):
                    total[i] = update(total[i], a[i], b[i], F[k, i])
            T.copy(total, Total)

    configs = {"tilec.disable": list(disable), "tl.enable_fast_math": fast_math}
    return tilec.compile(program, target="sm_90a", pass_configs=configs)


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize(("ROWS", "COLUMNS"), [(8, 64), (2, 512)], ids=["a row in a warp", "a row on several"])
def test_a_sum_waits_only_where_the_loop_is_linear_in_it(name, ROWS, COLUMNS):
    update, waits = UPDATES[name]
    kernel, plain = (running_sum(update, disable, True, ROWS, COLUMNS) for disable in ([], ["deferred_sums"]))
    assert (kernel.asm["ptx"] != plain.asm["ptx"]) == waits
    # Small integers keep every product and sum exact.
    shapes = (2, STEPS, ROWS, COLUMNS), (STEPS, ROWS), (ROWS,)
    X, F, Start = (random(shape, "int32").remainder(5).sub(2).float() for shape in shapes)
    for steps in (0, 1, STEPS):
        Total, expected = poisoned((ROWS,)), Start
        for k in range(steps):
            expected = update(expected, *X[:, k].sum(-1), F[k])
        run(kernel, X, F, Start, steps, Total)
        assert torch.equal(Total, expected)


def test_shares_are_scaled_only_under_fast_math():
    update = UPDATES["rescaled"][0]
    assert running_sum(update, [], False).asm["ptx"] == running_sum(update, ["deferred_sums"], False).asm["ptx"]
