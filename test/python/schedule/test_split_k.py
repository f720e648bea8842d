"""The tiles of a partial wave share their loops over K, and give the same sums."""

import pytest
import torch

import gemm
import gemm_fp8_blockwise
import tilec
import tilec.language as T
from checking import assert_close
from harness import assert_equal, poisoned, random, run
from tilec.backends.nvidia.target import NvidiaTarget
from tilec.ir import control
from tilec.ir import scalars as s
from tilec.transforms.schedule.partial_sums import PartialSums
from tilec.transforms.schedule.policies import plan_work, waves


@pytest.fixture(autouse=True)
def _six_multiprocessors(monkeypatch):
    """Adding up costs nothing here, so that loops short enough to simulate are split."""
    monkeypatch.setattr(NvidiaTarget, "multiprocessors", 6)
    for name, value in {"_HANDSHAKE": 0, "_WAKING": 0, "CACHE_RATE": 1e4, "_MEMORY_RATE": 1e9}.items():
        monkeypatch.setattr(waves, name, value)


def is_split(kernel):
    return any(name == "parts arrived" for name, *_ in kernel.binary.launches[0].shared_ranges)


def shares_sums(kernel):
    return "ld.relaxed.gpu" in kernel.asm["ptx"]


def compiled(function, *tensors, **options):
    return tilec.compile(function.get_tir(*tensors, **options), target="sm_90a")


@pytest.mark.parametrize(
    ("M", "N", "K"),
    [
        (128, 64, 64 * 7),
        (64 * 4 - 9, 128, 64 * 5),
        (64 * 4, 64, 64 * 25),
        pytest.param(64 * 13, 64, 64 * 13, marks=pytest.mark.full),
    ],
    ids=["few tiles", "a wave and ragged tiles", "short parts in a row", "after ping-pong"],
)
def test_the_parts_add_up(M, N, K):
    A, B = random((M, K), "float16"), random((K, N), "float16")
    kernel = compiled(gemm.matmul, A, B, block_M=64, block_N=64, threads=128)
    assert is_split(kernel)
    assert_close(first := run(kernel, A, B), A.double() @ B.double())
    assert_equal(run(kernel, A, B), first)


@pytest.mark.parametrize(
    ("M", "N", "K", "splits"), [(64 * 3, 64 * 3 - 8, 72, False), (55, 64 * 7 - 8, 64 * 9 + 8, True)]
)
def test_an_odd_grid_gets_spare_tiles_where_rows_straddle_lines(M, N, K, splits, monkeypatch):
    for module in (waves, plan_work):
        monkeypatch.setattr(module, "LEAST_SHARING_GAIN", 1)
    A, B = random((M, K), "float16"), random((K, N), "float16")
    kernel = compiled(gemm.matmul, A, B, block_M=64, block_N=64, threads=128)
    assert "multicast::cluster" in kernel.asm["ptx"]
    assert is_split(kernel) == splits
    assert_close(run(kernel, A, B), A.double() @ B.double())


def test_sums_of_scaled_steps_are_split_too():
    def running(function, *tensors, **options):
        kernel = compiled(function, *tensors, **options)
        assert is_split(kernel)
        return run(kernel, *tensors)

    gemm_fp8_blockwise.check(running, M=64, N=128, K=1024, block_M=64, block_N=128, threads=128)


def two_sums(start):
    @T.prim_func
    def gated(X: T.Tensor((64, 512), T.int8), W: T.Tensor((2, 64, 512), T.int8), Y: T.Tensor((64, 64), T.int32)):
        with T.Kernel(1, threads=128):
            x, gate, up = (T.alloc_shared((64, 64), T.int8) for _ in range(3))
            first, second = (T.alloc_fragment((64, 64), T.int32) for _ in range(2))
            T.fill(first, start)
            T.clear(second)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(X[0, k * 64], x)
                T.copy(W[0, 0, k * 64], gate)
                T.copy(W[1, 0, k * 64], up)
                T.gemm(x, gate, first, transpose_B=True)
                T.gemm(x, up, second, transpose_B=True)
            for i, j in T.Parallel(64, 64):
                Y[i, j] = T.max(first[i, j], second[i, j])

    return tilec.compile(gated, out_idx=2, target="sm_90a")


@pytest.mark.parametrize("start", [0, 5])
def test_the_epilogue_sees_only_whole_sums(start):
    kernel, X, W = two_sums(start), random((64, 512), "int8"), random((2, 64, 512), "int8")
    assert is_split(kernel) == (start == 0)
    assert any("'first' does not start at zero" in remark[2] for remark in kernel.remarks) == (start != 0)
    first, second = X.long() @ W.long().mT
    assert_equal(run(kernel, X, W), torch.maximum(first + start, second))


def deep(height, epilogue, disable=()):
    """One ragged tile of small integers, so that every order of summing gives the same."""
    M, N, K = height - 3, 56, 64 * 12
    sums = T.Tensor((M, N), T.float32)

    @T.prim_func
    def program(
        A: T.Tensor((M, K), T.float16), B: T.Tensor((N, K), T.float16), Bias: T.Tensor((N,), T.float32), C: sums
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((height, 64), T.float16), T.alloc_shared((64, 64), T.float16)
            acc, largest = T.alloc_fragment((height, 64), T.float32), T.alloc_fragment((height,), T.float32)
            staged, bias = T.alloc_shared((height, 64), T.float32), T.alloc_shared((64,), T.float32)
            T.clear(acc)
            for k in T.Pipelined(K // 64, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, acc, transpose_B=True)
            T.copy(Bias[0], bias)
            for i, j in T.Parallel(height, 64):
                acc[i, j] = T.max(acc[i, j] + bias[j], i)
            if epilogue == "rows":
                T.reduce_max(acc, largest, dim=1)
                for i, j in T.Parallel(height, 64):
                    acc[i, j] -= largest[i]
            if epilogue == "staged":
                T.copy(acc, staged)
                T.copy(staged, C[0, 0])
            elif epilogue == "added":
                T.atomic_add(C[0, 0], acc)
            else:
                T.copy(acc, C[0, 0])

    kernel = tilec.compile(program, target="sm_90a", pass_configs={"tilec.disable": list(disable)})
    A, B, Bias = (torch.randint(-2, 3, shape).half() for shape in ((M, K), (N, K), (N,)))
    expected = torch.maximum(A.float() @ B.float().T + Bias, torch.arange(M)[:, None])
    expected -= expected.amax(1, keepdim=True) * (epilogue == "rows")
    # The second launch finds the counters as the first has left them.
    for _ in range(2):
        C = torch.ones(M, N) if epilogue == "added" else poisoned((M, N))
        run(kernel, A, B, Bias.float(), C)
        assert_equal(C, expected + (epilogue == "added"))
    return kernel


@pytest.mark.parametrize(("height", "epilogue"), [(64, "plain"), (64, "added"), (128, "staged"), (24, "plain")])
def test_the_parts_each_add_up_a_strip(height, epilogue):
    assert shares_sums(deep(height, epilogue))


@pytest.mark.parametrize("first", [0, 2])
def test_the_parts_that_see_all_started_wait_and_share_the_strips(first, monkeypatch):
    """The simulator starts a block when the one before has ended, so one part counts the later ones in."""

    def start(self):
        count = s.select(s.compare("eq", self.part, first), self.count - first, 0)
        with control.parallel([1]):
            self._update("add", s.mul(s.select(s.compare("slt", self.part, first), 1, count), 1 << 16))

    monkeypatch.setattr(PartialSums, "start", start)
    assert shares_sums(deep(64, "added"))


def test_an_epilogue_that_needs_the_whole_tile_leaves_the_sums_to_one_part():
    kernel = deep(64, "rows")
    assert is_split(kernel) and not shares_sums(kernel)
    assert any("one block adds up all the parts" in remark[2] for remark in kernel.remarks)
    assert not shares_sums(deep(64, "plain", disable=["shared_sums"]))
