"""What the L2 cache is asked to fetch: lines that the kernel loads, nearly all of them, and no others."""

import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned
from tilec.backends.nvidia.target import NvidiaTarget
from tilec.sim.ptx.decoding import DECODERS
from tilec.sim.ptx.program import load_program

LINE = 128


@pytest.fixture
def lines(monkeypatch):
    """The lines that a simulation prefetches and loads. The device is a small one, so that a few blocks are many."""
    monkeypatch.setattr(NvidiaTarget, "multiprocessors", 1)
    monkeypatch.setattr(NvidiaTarget, "prefetch_bytes", 16 << 10)
    seen = {"prefetch": [], "ld": []}

    def watched(decode, name):
        def decoder(instruction):
            step = decode(instruction)
            if ".global" not in str(instruction.statement):
                return step
            address = instruction.address(int(name == "ld"))
            return lambda group: (seen[name].extend(np.ravel(address(group)) // LINE), step(group))[1]

        return decoder

    for name in seen:
        monkeypatch.setitem(DECODERS, name, [(types, watched(decode, name)) for types, decode in DECODERS[name]])
    # A program that is decoded once keeps its steps.
    load_program.cache_clear()
    yield seen
    load_program.cache_clear()


def random(shape):
    """It starts where a line does."""
    spare = torch.randn(int(np.prod(shape)) + LINE // 4)
    return spare[-spare.data_ptr() % LINE // 4 :][: np.prod(shape)].view(shape)


def simulated(program, lines, *arguments, **options):
    """The share of the loaded lines that were prefetched."""
    tilec.compile(program, target="sm_90a", **options).simulate(*arguments)
    assert set(lines["prefetch"]) <= set(lines["ld"])
    return len(set(lines["prefetch"])) / len(set(lines["ld"]))


@pytest.mark.parametrize("rows", [40, T.dynamic("rows")], ids=["static", "dynamic"])
def test_a_block_fetches_for_a_later_one(lines, rows):
    @T.prim_func
    def double(X: T.Tensor((rows, 3, 512)), Y: T.Tensor((rows, 3, 512))):
        with T.Kernel(3, rows, threads=128) as (part, row):
            for i in T.Parallel(512):
                Y[row, part, i] = X[row, 2 - part, i] * 2

    X, Y = random((40, 3, 512)), poisoned((40, 3, 512))
    # The first 8 blocks have none before them.
    assert simulated(double, lines, X, Y) == (120 - 8) / 120
    assert len(lines["prefetch"]) == len(set(lines["prefetch"]))
    assert_equal(Y, 2 * X.flip(1))


def test_one_block_fetches_the_weights_that_all_load_after_a_reduction(lines):
    @T.prim_func
    def scaled(X: T.Tensor((3, 1024)), W: T.Tensor((1024,)), Y: T.Tensor((3, 1024))):
        with T.Kernel(3, threads=128) as row:
            x, largest = T.alloc_fragment((1024,), T.float32), T.alloc_fragment((1,), T.float32)
            T.copy(X[row, :], x)
            T.reduce_max(x, largest)
            for i in T.Parallel(1024):
                Y[row, i] = largest[0] * W[i]

    X, W, Y = random((3, 1024)), random(1024), poisoned((3, 1024))
    assert simulated(scaled, lines, X, W, Y) == 1 / 4 and len(lines["prefetch"]) == 32
    assert_equal(Y, X.amax(1, keepdim=True) * W)


@pytest.mark.parametrize("length", [0, 3, 70])
def test_a_trip_fetches_for_a_later_one_from_an_offset_in_a_variable(lines, length):
    @T.prim_func
    def maxima(X: T.Tensor((400, 128)), Span: T.Tensor((2,), T.int32), Y: T.Tensor((100, 4))):
        with T.Kernel(1, threads=128):
            thread, start = T.get_thread_binding(), T.alloc_var(T.int32)
            start = Span[0]
            for row in T.serial(Span[1]):
                largest = T.warp_reduce_max(X[start + row, thread])
                if thread % 32 == 0:
                    Y[row, thread // 32] = largest

    X, Y = random((400, 128)), poisoned((100, 4))
    simulated(maxima, lines, X, torch.tensor([20, length], dtype=torch.int32), Y)
    assert len(set(lines["prefetch"])) == 4 * length
    assert_equal(Y[:length], X[20 : 20 + length].view(length, 4, 32).amax(2))


@pytest.mark.parametrize("flag", [0, 1])
def test_nothing_is_fetched_that_a_condition_or_the_end_of_a_tensor_spares(lines, flag):
    @T.prim_func
    def masked(X: T.Tensor((59 * 512 + 32,)), Y: T.Tensor((64 * 512,)), flag: T.int32):
        with T.Kernel(64, threads=128) as block:
            for i in T.Parallel(512):
                Y[block * 512 + i] = X[block * 512 + i] if block % 2 == flag else 0.0

    X, Y = random(59 * 512 + 32), poisoned(64 * 512)
    assert simulated(masked, lines, X, Y, flag) > 0.8
    wanted = torch.cat([X, torch.zeros(5 * 512 - 32)]).view(64, 512) * (torch.arange(64)[:, None] % 2 == flag)
    assert torch.equal(Y, wanted.flatten())


def test_the_switch_and_a_streaming_hint_turn_it_off(lines):
    def copy(policy):
        @T.prim_func
        def program(X: T.Tensor((40, 512)), Y: T.Tensor((40, 512))):
            with T.Kernel(40, threads=128) as row:
                x = T.alloc_fragment((512,), T.float32)
                T.copy(X[row, :], x, eviction_policy=policy)
                T.copy(x, Y[row, :])

        return program

    X, Y = random((40, 512)), poisoned((40, 512))
    assert simulated(copy("evict_first"), lines, X, Y) == 0
    assert simulated(copy(None), lines, X, Y, pass_configs={"tilec.disable": "line_prefetch"}) == 0
    assert simulated(copy(None), lines, X, Y) > 0
