"""`T.print` and `T.device_assert`."""

import ctypes

import pytest
import torch

import tilec
import tilec.language as T
from language.running import arguments, compiled, run

AWKWARD = 'a %s, 100%d, "quotes", \\n, a\nnewline, größe 行列 */ };'
FIRST = "block (0, 0, 0) thread (0, 0, 0):"


def printed(capfd):
    ctypes.CDLL(None).fflush(None)
    return capfd.readouterr().out


def test_messages_stay_text_and_values_are_exact(capfd):
    def body(A, N):
        T.print(msg=AWKWARD)
        T.print(A[0], "%n")
        T.print(N)
        T.print(T.uint64(N[0]))
        T.print(T.bfloat16x2(1.5, A[1]))
        T.print(T.float64(1) / 3 + T.float64(A[1]))

    kernel = run(body, torch.tensor([0.1, -2]), torch.tensor([-1, 2**40]), threads=1, compare=False)
    lines = [AWKWARD, "%n 0.100000001", "b[0] = -1", f"b[1] = {2**40}", 2**64 - 1, "1.5, -2", f"{1 / 3 - 2:.17g}"]
    assert printed(capfd) == "".join(f"{FIRST} {line}\n" for line in lines)
    assert kernel.asm["ptx"].isascii()


def test_a_tile_and_an_iteration_print_once(capfd):
    def body(A):
        größe, shared = T.alloc_fragment((4,), T.float32), T.alloc_shared((4,), T.float32)
        T.annotate_layout({größe: tilec.layout.make_fully_replicated_layout_fragment(größe, 128)})
        T.copy(A, größe)
        T.copy(A, shared)
        T.print(größe, warp_id=2)
        T.print(shared[1:3])
        for i in T.Parallel(4):
            T.print(größe[i], "replicated")
        for i in T.Parallel(20):
            T.print(i, "idle")

    run(body, torch.tensor([5.0, 6, 7, 8]), compare=False)
    lines = printed(capfd).splitlines()
    expected = [f"größe[{i}] = {5 + i}" for i in range(4)] + ["shared[1] = 6", "shared[2] = 7"]
    expected += [f"replicated {5 + i}" for i in range(4)] + [f"idle {i}" for i in range(20)]
    assert sorted(line.split(": ", 1)[1] for line in lines) == sorted(expected)
    assert all("thread (64, 0, 0)" in line for line in lines if "größe" in line)


def test_assertions():
    def body(N):
        for i in T.Parallel(20):
            T.device_assert(N[i] > 0, AWKWARD)
            assert N[i] < 9
            assert N[i] != 5, f"not {2 + 3}"

    N = torch.ones(20, dtype=torch.int32)
    # The threads without an iteration would read zero.
    run(body, N)
    # A failed assertion spoils a GPU's context, so those are only simulated.
    kernel, line = compiled(body, N), body.__code__.co_firstlineno
    for value, offset, message in ((0, 2, AWKWARD), (9, 3, "N[i] < 9"), (5, 4, "not 5")):
        N[13] = value
        with pytest.raises(tilec.SimulationError) as caught:
            kernel.simulate(*arguments(N))
        assert f"{__file__}:{line + offset}: assertion failed: {message}, called from " in str(caught.value)
