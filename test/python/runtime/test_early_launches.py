"""Launches that begin before the previous one of their stream has ended."""

import re

import pytest
import torch

import harness
import tilec
import tilec.language as T

N = 128


@T.prim_func
def late_count(X: T.Tensor((N,), T.int32), turns: T.int32):
    """Lets the next launch begin, and adds one a long time later."""
    with T.Kernel(1, threads=N):
        T.pdl_trigger()
        for _ in T.serial(turns):
            T.asm("nanosleep.u32 1000;")
        X[T.get_thread_binding()] += 1


def reader(has_own_wait):
    @T.prim_func
    def read(X: T.Tensor((N,), T.int32), Y: T.Tensor((2, N), T.int32)):
        with T.Kernel(1, threads=N):
            i = T.get_thread_binding()
            if has_own_wait:
                T.pdl_sync()
            Y[0, i] = i
            T.sync_threads()
            Y[1, i] = T.asm("ld.global.nc.b32 %0, [%1];", T.address_of(X[i]), results=T.int32) + X[N - 1 - i]

    return read


def instructions(kernel):
    return re.findall(r"(?m)^\s*(?:@\S+ )?([a-z][\w.]*)[ \t;]", kernel.asm["ptx"].partition("\n{\n")[2])


def test_the_wait_is_a_loop_ahead_of_everything():
    kernel, X, Y = (
        tilec.compile(reader(False), target="sm_90a"),
        harness.random(N, "int32"),
        harness.poisoned((2, N), "int32"),
    )
    harness.run(kernel, X, Y)
    assert torch.equal(Y[1], X + X.flip(0)) and kernel.binary.launches[0].dependent
    assert instructions(kernel)[:4] == ["griddepcontrol.wait", "mov.u32", "setp.eq.u32", "bra.uni"]
    assert "ld.global.nc.b32" in instructions(kernel)


def test_no_load_can_pass_the_wait_of_the_program():
    found = instructions(tilec.compile(reader(True), target="sm_90a"))
    assert found.count("griddepcontrol.wait") == 1 and not any(".nc" in each for each in found)


@pytest.mark.parametrize(("target", "disabled"), [("sm_89", ""), ("sm_90a", "early_launch")])
def test_other_launches_begin_in_turn(target, disabled):
    kernel = tilec.compile(reader(False), target=target, pass_configs={"tilec.disable": disabled})
    assert not kernel.binary.launches[0].dependent and "griddepcontrol" not in kernel.asm["ptx"]


@pytest.mark.gpu
@pytest.mark.parametrize("is_captured", [False, True])
@pytest.mark.parametrize("has_own_wait", [False, True])
def test_a_launch_sees_all_that_the_previous_one_wrote(has_own_wait, is_captured):
    count, read = tilec.compile(late_count), tilec.compile(reader(has_own_wait))
    X, Y = torch.zeros(N, dtype=torch.int32, device="cuda"), harness.poisoned((50, 2, N), "int32").cuda()

    def chain():
        for each in Y:
            count(X, 100)
            read(X, each)

    if is_captured:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            chain()
        graph.replay()
    else:
        chain()
    assert torch.equal(Y[:, 1].cpu(), torch.arange(2, 102, 2, dtype=torch.int32)[:, None].expand(50, N))
