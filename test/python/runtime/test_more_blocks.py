"""A kernel is assembled again with fewer registers, where that spares a wave and spills nothing."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import random, run
from tilec.backends.nvidia.more_blocks import block_counts
from tilec.backends.nvidia.target import TARGETS
from tilec.plan import LaunchPlan

ENTRY = ".visible .entry k(\n)\n.reqntid 128\n.minnctapersm {}\n{{\n{}\n}}\n"


@pytest.mark.parametrize(
    ("registers", "blocks", "shared", "counts"),
    [
        (140, 2560, 0, [4]),
        (86, 5280, 0, [7, 6]),
        # Two waves either way; no room in shared memory; too far from the next step; many warps already.
        (140, 768, 0, []),
        (140, 2560, 70_000, []),
        (230, 2560, 0, []),
        (40, 26400, 0, []),
        (140, ("argument", 0), 0, []),
    ],
)
def test_the_counts_that_are_tried(registers, blocks, shared, counts):
    launch, target = LaunchPlan("k", (blocks, 1, 1), 128, shared, ()), TARGETS["sm_90a"]
    assert block_counts(ENTRY.format(1, ""), launch, registers, target) == counts
    for settled in (ENTRY.format(2, ""), ENTRY.format(1, "setmaxnreg.inc.sync.aligned.u32 232;")):
        assert block_counts(settled, launch, registers, target) == []


def test_a_grid_of_run_time_size_is_taken_for_large_if_its_blocks_meet_at_barriers():
    launch = LaunchPlan("k", (("argument", 0), 1, 1), 128, 0, ())
    assert block_counts(ENTRY.format(1, "bar.sync 0;"), launch, 140, TARGETS["sm_90a"]) == [4]


def rows_less_their_maximum(rows, width, disabled=""):
    @T.prim_func
    def program(X: T.Tensor((2, width)), Y: T.Tensor((2, width))):
        with T.Kernel(rows, threads=128) as row:
            x, largest = T.alloc_fragment((width,), T.float32), T.alloc_fragment((1,), T.float32)
            if row < 2:
                T.copy(X[row, :], x)
                T.reduce_max(x, largest)
                for i in T.Parallel(width):
                    Y[row, i] = T.exp(x[i] - largest[0])

    return tilec.compile(program, out_idx=1, target="sm_90a", pass_configs={"tilec.disable": disabled})


def test_registers_fall_only_as_far_as_nothing_spills(monkeypatch):
    monkeypatch.setattr(type(TARGETS["sm_90a"]), "multiprocessors", 1)
    fewer = 0
    for width in (128 * 64, 128 * 80, 128 * 128):
        kernel, plain = rows_less_their_maximum(60, width), rows_less_their_maximum(60, width, "more_blocks")
        ((used,), (before,)) = kernel.resources.values(), plain.resources.values()
        assert used.registers <= before.registers and not used.spilled_bytes
        fewer += used.registers < before.registers
        X = random((2, width))
        torch.testing.assert_close(run(kernel, X), (X - X.amax(1, keepdim=True)).exp())
    assert 0 < fewer < 3
