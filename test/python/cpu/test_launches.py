"""Calls of CPU kernels: their arguments, the thread pool, and when the CPU is the default."""

import dataclasses
import json
import os
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from cpu.natively import run
from harness import poisoned, random
from language.running import arguments, assert_equal, compiled
from tilec.backends.cpu import launcher
from tilec.backends.nvidia import launcher as nvidia
from tilec.errors import DriverError


def scaling(dtype="float32"):
    n, step = T.dynamic("n, step")

    @T.prim_func
    def scale(A: T.StridedTensor((n,), (step,), dtype), factor: T.dtype(dtype), B: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, 64)) as bx:
            for i in T.Parallel(64):
                B[bx * 64 + i] = A[bx * 64 + i] * factor

    return scale


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int16])
def test_numpy_arrays_in_and_out(dtype):
    kernel = tilec.compile(scaling(np.dtype(dtype).name), out_idx=-1)
    whole = np.arange(200).astype(dtype)
    for A in (whole, whole[1:], whole[::3], whole[:0], whole):
        B = kernel(A, 2)
        assert isinstance(B, np.ndarray) and B.dtype == dtype and np.array_equal(B, A * dtype(2))
    with pytest.raises(TypeError, match="A must be"):
        kernel(whole.view(f"uint{8 * whole.itemsize}"), 2)


def test_tensors_in_and_out():
    A = random(1000)
    assert_equal(tilec.compile(scaling(), out_idx=-1)(A, 3), A * 3)


def test_a_read_only_array_may_only_be_read():
    kernel, (frozen, free) = tilec.compile(scaling()), np.ones((2, 8), np.float32)
    kernel(free, 1, frozen)
    frozen.flags.writeable = False
    kernel(frozen, 2, free)
    with pytest.raises(ValueError, match="B is read-only"):
        kernel(free, 2, frozen)
    assert free.tolist() == [2] * 8


def test_every_block_of_a_grid_runs_once(monkeypatch):
    def body(Counts):
        x, y, z = T.get_block_bindings()
        for i in T.Parallel(1):
            Counts[z, y, x + i] += 1

    for threads in ("1", "5"):
        monkeypatch.setenv("TILEC_NUM_THREADS", threads)
        run(body, Counts := torch.zeros(3, 71, 13), grid=(13, 71, 3))
        assert_equal(Counts, 1)
    monkeypatch.setenv("TILEC_NUM_THREADS", "0")
    with pytest.raises(ValueError, match="TILEC_NUM_THREADS"):
        run(body, Counts, grid=(1, 1, 1))


def _until_all_arrive(Count):
    """It gives up after many tries, so that a fault fails the test and does not hang it."""
    if T.get_thread_binding() == 0:
        T.atomic_add(Count[0], 1)
        for _ in T.serial(T.int64(10**10)):
            if T.atomic_load(Count[0], "acquire") == 3:
                T.atomic_add(Count[1], 1)
                break


def test_blocks_run_side_by_side(monkeypatch):
    monkeypatch.setenv("TILEC_NUM_THREADS", "3")
    run(_until_all_arrive, Count := torch.zeros(2, dtype=torch.int32), grid=(3,))
    assert_equal(Count, 3)


def test_python_goes_on_during_a_launch():
    Count = torch.zeros(2, dtype=torch.int32)
    kernel = compiled(_until_all_arrive, Count)
    threads = [threading.Thread(target=kernel, args=arguments(Count)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_equal(Count, 3)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_a_pool_of_its_own(monkeypatch):
    monkeypatch.setenv("TILEC_NUM_THREADS", "3")
    Count = torch.zeros(2, dtype=torch.int32)
    kernel = run(_until_all_arrive, Count, grid=(3,))
    if (child := os.fork()) == 0:
        try:
            kernel(*arguments(Count.zero_()))
        finally:
            os._exit(int(Count[1]))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


def test_tiles_larger_than_a_stack():
    def body(A, B):
        tiles = [T.alloc_shared((1 << 20,), T.float64) for _ in range(2)]
        for source, destination in zip([A, *tiles], [*tiles, B]):
            for i in T.Parallel(1 << 20):
                destination[i] = source[i ^ 1023] + 1

    A, B = random(1 << 20, "float64"), poisoned(1 << 20, "float64")
    run(body, A, B)
    assert_equal(B, A.view(-1, 1024).flip(1).flatten() + 1 + 1 + 1)


def test_an_index_outside_a_tile_reaches_nothing():
    def body(Places, Out):
        tile = T.alloc_shared((100,), T.int32)
        for i in T.Parallel(4):
            tile[Places[i]] = 7
        for i in T.Parallel(4):
            Out[i] = tile[Places[i]]

    Places, Out = torch.tensor([5, 100, -1, 2**31 - 1], dtype=torch.int32), poisoned(4, "int32")
    run(body, Places, Out)
    assert_equal(Out, [7, 0, 0, 0])


def test_offsets_beyond_32_bits():
    def body(A):
        for j in T.Parallel(64):
            A[T.get_block_binding(0), 2**30 - 64 + j] = T.get_block_binding(0) + 1

    # Pages that nothing touches take no memory.
    A = torch.from_numpy(np.zeros((3, 2**30), np.uint8))
    run(body, A, grid=(3,))
    assert_equal(A[:, -64:], torch.arange(1, 4)[:, None])


def test_a_failed_assertion_ends_the_launch_and_not_the_process(capfd):
    def body(A):
        for i in T.Parallel(4):
            T.print(A[i], "100% of")
            T.device_assert(A[i] > 0, "positive")
            A[i] += 10

    A = torch.tensor([1, 2, -3, 4], dtype=torch.int32)
    with pytest.raises(DriverError, match=rf"test_launches.py:{body.__code__.co_firstlineno + 3}: .*positive"):
        run(body, A)
    assert A.tolist() == [11, 12, -3, 4]
    assert capfd.readouterr().out.splitlines() == [f"block (0, 0, 0) thread (0, 0, 0): 100% of {n}" for n in (1, 2, -3)]


def test_code_for_another_processor_is_refused():
    kernel = tilec.compile(scaling())
    manifest = json.loads(kernel.asm["manifest"])
    manifest["processor"][2].append("+wider")
    foreign = dataclasses.replace(kernel.binary, asm={**kernel.asm, "manifest": json.dumps(manifest).encode()})
    with pytest.raises(ValueError, match="which lacks wider"):
        launcher.prepare(foreign, kernel.target, 0, [], {})


def test_an_exported_kernel_runs_without_mlir(tmp_path):
    tilec.export(tilec.compile(scaling(), out_idx=-1), tmp_path / "scale")
    script = (
        "import sys, numpy, tilec; print(tilec.load(sys.argv[1])(numpy.ones(2, 'f4'), 3), 'tilec._mlir' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", script, tmp_path / "scale"], capture_output=True, text=True)
    assert output.stdout.strip() == "[3. 3.] False", output.stderr


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.delenv("TILEC_TARGET")
    monkeypatch.setattr(nvidia, "current_device", lambda: None)


def _races(A):
    A[0] = T.get_thread_binding()


def test_the_cpu_is_the_default_but_simulation_is_of_gpu_code(no_gpu, monkeypatch):
    A = poisoned(1, "int32")
    kernel = compiled(_races, A)
    kernel(*arguments(A))
    assert (kernel.target.name, A.item()) == ("cpu", 127)
    with pytest.raises(tilec.RaceError):
        kernel.simulate(*arguments(A))
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    with pytest.raises(tilec.RaceError):
        compiled(_races, A)(*arguments(A))


def test_by_default_a_program_that_needs_a_gpu_is_simulated_but_not_run(no_gpu):
    def body(A):
        A[T.get_thread_binding()] = T.shfl_xor(T.get_thread_binding(), 1)

    A = poisoned(128, "int32")
    kernel = compiled(body, A)
    kernel.simulate(*arguments(A))
    assert_equal(A, torch.arange(128) ^ 1)
    with pytest.raises(tilec.CompileError, match="a shuffle needs the threads of a GPU"):
        kernel(*arguments(A))


@pytest.mark.gpu
def test_one_kernel_follows_its_tensors_between_devices(monkeypatch):
    monkeypatch.delenv("TILEC_TARGET")
    kernel, A = tilec.compile(scaling(), out_idx=-1), random(1000)
    for device in ("cuda", "cpu", "cuda"):
        assert_equal(kernel(A.to(device), 3), A.to(device) * 3)
