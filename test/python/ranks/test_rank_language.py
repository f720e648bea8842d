"""Symmetric tensors, flags and scopes, each in a small program on simulated ranks."""

import inspect

import pytest
import torch

import tilec
import tilec.language as T
from checking import assert_close
from harness import assert_equal, random
from tilec import distributed
from tilec.backends.nvidia import launcher
from tilec.distributed.peers import Peers, remember
from tilec.errors import CompileError, DeadlockError, RaceError, SimulationError
from tilec.plan import TensorMapPlan

full = pytest.mark.full
BOTH = ["sm_90a", pytest.param("gfx942", marks=full)]


def symmetric(shape, dtype="int32", ranks=2):
    return T.SymmetricTensor(shape, dtype, ranks=ranks)


def filled(values):
    """This rank's part of `values`, in a symmetric tensor that all ranks can read."""
    tensor = distributed.empty(values.shape[1:], values.dtype).copy_(values[distributed.get_rank()])
    distributed.barrier()
    return tensor


@pytest.mark.parametrize("target", BOTH)
def test_elements_views_and_ranks_that_do_not_exist(target):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: symmetric((n,), ranks=3), Y: T.Tensor((5, n), "int32"), Z: T.Tensor((4,), "uint8")):
        with T.Kernel(1, threads=32):
            for peer, i in T.Parallel(T.get_world_size() + 2, n):
                Y[peer, i] = X[peer - 1, i] + T.get_rank()
            Next = T.view(X, (3, 4 * n), "uint8")[(T.get_rank() + 1) % 3]
            T.copy(Next[0:4], Z)

    kernel, values = tilec.compile(main, out_idx=[1, 2], target=target), random((3, 11), "int32")
    # The view is not aligned, and its length is odd.
    for rank, (Y, Z) in enumerate(distributed.simulate(lambda: kernel(filled(values)[2:]), 3)):
        assert_equal(Y, torch.nn.functional.pad(values[:, 2:], (0, 0, 1, 1)) + rank)
        assert_equal(Z, values[(rank + 1) % 3, 2:3].view(torch.uint8))


@pytest.mark.parametrize("target", ["sm_90a", "gfx942", *(pytest.param(t, marks=full) for t in ("sm_80", "sm_100a"))])
@pytest.mark.parametrize("op", ["add", pytest.param("set", marks=full)])
def test_a_wait_in_each_trip_for_a_tile_of_a_peer(op, target):
    """The last trip names a rank that does not exist, and so multiplies by zeros."""

    @T.prim_func
    def main(
        Mine: T.Tensor((64, 64), "float16"),
        B: T.Tensor((192, 64), "float16"),
        A: symmetric((64, 64), "float16"),
        Flags: symmetric((2,)),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(2) as block:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc, rank = T.alloc_fragment((64, 64), "float32"), T.get_rank()
            if block == 0:
                T.copy(Mine, A[rank])
                T.signal(Flags[:, rank], op=op)
            else:
                T.clear(acc)
                for k in T.Pipelined(3, num_stages=2):
                    T.wait(Flags[rank, T.min(k, 1)])
                    T.copy(A[k], a)
                    T.copy(B[k * 64, 0], b)
                    T.gemm(a, b, acc)
                T.copy(acc, C)

    kernel, parts, B = (
        tilec.compile(main, [-1], target=target),
        random((2, 64, 64), "float16"),
        random((192, 64), "half"),
    )

    def work():
        shared = distributed.empty((64, 64), torch.float16), distributed.zeros(2, torch.int32)
        return kernel(parts[distributed.get_rank()], B, *shared)

    for C in distributed.simulate(work, 2):
        assert_close(C, torch.cat([*parts], 1).double() @ B[:128].double())
    if (op, target) == ("add", "sm_90a"):
        assert not kernel.remarks and kernel.binary.launches[0].threads == 256
        assert "tensor.3d.shared" in kernel.asm["ptx"]
        # The consumers leave the wait to the producer.
        assert kernel.asm["nvvm"].count(" acquire ") == 1


def adding(scope):
    @T.prim_func
    def main(X: T.Tensor((16, 64), "float32"), Total: symmetric((16, 64), "float32"), Owner: symmetric((2,))):
        with T.Kernel(1):
            tile = T.alloc_shared((16, 64), "float32")
            T.copy(X, tile)
            T.atomic_add(Total[0], tile, scope=scope)
            if T.get_thread_binding() == 0:
                earlier = T.atomic_cas(Owner[0, 0], 0, T.get_rank() + 1)
                if earlier == 0:
                    T.atomic_add(Owner[0, 1], 1)

    return main


@pytest.mark.parametrize("target", BOTH)
def test_atomics_on_a_peer_have_the_systems_scope_unless_they_name_another(target):
    parts = random((2, 16, 64))

    def work(kernel):
        Total, Owner = distributed.zeros((16, 64), torch.float32), distributed.zeros(2, torch.int32)
        kernel(parts[distributed.get_rank()], Total, Owner)
        return Total, Owner

    safe, narrow = (tilec.compile(adding(scope), target=target) for scope in (None, "device"))
    (Total, Owner), _ = distributed.simulate(lambda: work(safe), 2)
    assert_equal(Total, parts.sum(0))
    assert Owner[0] in (1, 2) and Owner[1] == 1
    with pytest.raises(RaceError, match="atomics of two ranks race unless both have the system's scope"):
        distributed.simulate(lambda: work(narrow), 2)
    assert "cp.reduce" not in safe.asm.get("ptx", "")


@pytest.mark.parametrize("target", [*BOTH, pytest.param("cpu", marks=full)])
@pytest.mark.parametrize("dtype", ["int32", *(pytest.param(t, marks=full) for t in ("float16", "float32", "int64"))])
def test_compare_and_swap(dtype, target):
    @T.prim_func
    def main(X: T.Tensor((70,), dtype), Expected: T.Tensor((70,), dtype), Old: T.Tensor((70,), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(128):
                Old[i] = T.atomic_cas(X[i], Expected[i], i, "acq_rel")

    X = random(70, dtype)
    before, matches = X.clone(), random(70, "bool")
    assert_equal(tilec.compile(main, [-1], target=target).simulate(X, torch.where(matches, X, X + 1)), before)
    assert_equal(X, torch.where(matches, torch.arange(70).to(X.dtype), before))


@pytest.mark.parametrize(
    ("dtype", "size", "target"),
    [
        ("bfloat16", 1000, "sm_90a"),
        *(pytest.param(*case, marks=full) for case in [("float16", 999, "sm_90a"), ("float32", 999, "sm_100a")]),
        pytest.param("float32", 1000, "sm_80", marks=full),
    ],
)
def test_multimem_with_a_switch_and_without(dtype, size, target):
    @T.prim_func
    def main(X: symmetric((size,), dtype, 3), Y: symmetric((size,), dtype, 3)):
        with T.Kernel(1):
            tile = T.alloc_shared((384,), dtype)
            T.copy(T.multimem(X)[T.get_rank() * 384], tile)
            T.copy(tile, T.multimem(Y)[T.get_rank() * 384])

    def work():
        kernel(filled(parts), Y := distributed.empty(size, dtype))
        return Y

    kernel, parts = tilec.compile(main, target=target), random((3, size), dtype)
    # A lone 16-bit element has no instruction, so at an odd size only the whole tiles take it.
    assert ("multimem.ld_reduce" in kernel.asm["ptx"]) == (target != "sm_80")
    for multicast in (True, False):
        for Y in distributed.simulate(work, 3, multicast=multicast):
            assert_equal(Y, parts[0].float() + parts[1] + parts[2])


@pytest.fixture(scope="module")
def exchange():
    @tilec.jit(target="sm_90a")
    def exchange(X, Flags, ranks=2, meetings=2):
        X: T.SymmetricTensor((32,), "int32", ranks=ranks)
        Flags: T.SymmetricTensor((ranks,), "int32", ranks=ranks)
        Y = T.empty((32,), "int32")
        with T.Kernel(1, threads=32):
            T.sync_ranks(Flags)
            T.copy(X[(T.get_rank() + 1) % ranks], Y)
            if meetings == 2:
                T.sync_ranks(Flags)
        return Y

    return exchange


def exchanging(function, values, start=0):
    X, Flags = distributed.empty(32, torch.int32), distributed.empty(2, torch.int32).fill_(start)
    distributed.barrier()
    return torch.stack([function(X.copy_(each[distributed.get_rank()]), Flags) for each in values])


def test_flags_wrap_round(exchange):
    values = random((3, 2, 32), "int32")
    results = distributed.simulate(lambda: exchanging(exchange, values, 2**31 - 3), 2)
    assert_equal(torch.stack(results, 1), values.flip(1))


def test_the_host_overwrites_what_a_peer_may_be_reading(exchange):
    values = random((2, 2, 32), "int32")
    with pytest.raises(RaceError, match=r"(?s)'X' .* of rank \d.*the host: a write between two launches.*T\.copy\(X"):
        distributed.simulate(lambda: exchanging(lambda *tensors: exchange(*tensors, meetings=1), values), 2)


def test_a_rank_that_never_comes(exchange):
    def work():
        tensors = distributed.zeros(32, torch.int32), distributed.zeros(2, torch.int32)
        return distributed.get_rank() or exchange(*tensors)

    waits = r"rank 0: waiting on 'Flags' \(byte 4\) in global memory of rank 0, which stays 0.*sync_ranks.*1 has ended"
    with pytest.raises(DeadlockError, match=f"(?s){waits}"):
        distributed.simulate(work, 2)


@pytest.mark.parametrize("backend", ["eager", "inductor"])
@full
def test_torch_compile(backend, exchange):
    values, compiled = (
        random((2, 2, 32), "int32"),
        torch.compile(lambda *x: exchange(*x), backend=backend, fullgraph=True),
    )
    assert_equal(torch.stack(distributed.simulate(lambda: exchanging(compiled, values), 2), 1), values.flip(1))


@full
def test_an_exported_kernel(exchange, tmp_path):
    tilec.export(exchange.compile(), tmp_path / "exchange.tilec")
    loaded, values = tilec.load(tmp_path / "exchange.tilec"), random((1, 2, 32), "int32")
    assert_equal(torch.stack(distributed.simulate(lambda: exchanging(loaded, values), 2), 1), values.flip(1))


@pytest.mark.parametrize("target", BOTH)
def test_a_timeout_names_the_rank_the_flag_and_the_line(target):
    @T.prim_func
    def main(Flags: symmetric((3, 4))):
        with T.Kernel(1):
            if T.get_rank() == 1:
                T.wait(Flags[0, 2, 3], -5, timeout=1e-8)

    kernel, line = tilec.compile(main, target=target), inspect.currentframe().f_lineno - 2
    message = rf"test_rank_language.py:{line}: rank 1 waited 1e-08 s for Flags\[0, 2, 3\] to reach -5, and it is -9"
    with pytest.raises(SimulationError, match=message):
        distributed.simulate(lambda: kernel(filled(torch.full((2, 3, 4), -9, dtype=torch.int32))), 2)


@pytest.mark.parametrize("target", BOTH)
def test_the_lanes_of_one_warp_time_out_together(target):
    @T.prim_func
    def main(Flags: T.Tensor((8,), "int32")):
        with T.Kernel(1):
            T.wait(Flags, timeout=1e-8)

    with pytest.raises(SimulationError, match=r"waited 1e-08 s for Flags\[\d\] to reach 1, and it is 0"):
        tilec.compile(main, target=target).simulate(torch.zeros(8, dtype=torch.int32))


@pytest.mark.parametrize("target", BOTH)
def test_a_wait_for_a_flag_outside_its_tensor_ends_at_once(target):
    @T.prim_func
    def main(Flags: symmetric((2, 2))):
        with T.Kernel(3) as block:
            T.sync_ranks(Flags, block)

    kernel = tilec.compile(main, target=target)
    with pytest.raises(SimulationError, match=r"rank \d waits for Flags\[\d, 2, \d\], which is outside the tensor"):
        distributed.simulate(lambda: kernel(distributed.zeros((2, 2), torch.int32)), 2)


def test_blocks_of_one_gpu_signal_more_flags_than_they_have_threads():
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Flags: T.Tensor((5, 9), "int64"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(2, threads=32) as block:
            tx = T.get_thread_binding()
            if block == 0:
                X[tx] += 1
                T.signal(Flags, 2**40, scope="device")
            else:
                T.wait(Flags, 2**40, scope="device", timeout=None)
                Y[tx], Y[tx + 32] = X[31 - tx], 0

    X, Flags = random(64, "int32"), torch.zeros(5, 9, dtype=torch.int64)
    expected = X[:32].flip(0) + 1
    assert_equal(tilec.compile(main, [-1], target="sm_90a").simulate(X, Flags)[:32], expected)
    assert (Flags == 2**40).all()


def test_calls_that_are_refused(exchange):
    def shared():
        return distributed.zeros(32, torch.int32), distributed.zeros(2, torch.int32)

    ordinary = torch.zeros(32, dtype=torch.int32), torch.zeros(2, dtype=torch.int32)
    for call, ranks, message in [
        (lambda: exchange(ordinary[0], shared()[1]), 2, "X is not symmetric memory"),
        (lambda: exchange(*shared()), 3, "X is shared by 3 ranks, but the kernel is for 2"),
        (lambda: distributed.zeros(distributed.get_rank() + 1, torch.int32), 2, r"allocates \(2,\) of torch.int32"),
    ]:
        with pytest.raises((ValueError, SimulationError), match=message):
            distributed.simulate(call, ranks)
    with pytest.raises(ValueError, match="X is not symmetric memory of a simulated rank"):
        exchange.simulate(*ordinary)
    with pytest.raises(ValueError, match="X belongs to rank 0 of a simulation"):
        exchange.simulate(*distributed.simulate(shared, 2)[0])
    with pytest.raises(RuntimeError, match="init_process_group"):
        distributed.zeros(4, torch.int32)


def test_a_launch_gets_each_peers_address_and_tensor_map(monkeypatch):
    @T.prim_func
    def main(X: symmetric((64, 64), "float16", 3), Y: T.Tensor((64, 64), "float16")):
        with T.Kernel(T.get_rank() + 1):
            tile = T.alloc_shared((64, 64), "float16")
            T.copy(Y, tile)
            T.copy(tile, X[2 - T.get_rank()])

    def prepare(binary, target, number, arguments, slots):
        (plan,) = binary.launches
        maps = [slots[each.argument] for each in plan.parameters if isinstance(each, TensorMapPlan)]
        blocks = launcher.grid_of(plan, arguments, 1)[0]
        return [lambda values, stream: launched.append((blocks, [values[slot] for slot in maps])) or 0]

    kernel, launched = tilec.compile(main, target="sm_90a"), []
    monkeypatch.setattr(launcher, "DEVICE_TYPES", (1,))
    monkeypatch.setattr(launcher, "prepare", prepare)
    for rank in (0, 2, 0):
        X, starts = torch.empty(2, 64, 64, dtype=torch.float16), [(rank + n) << 40 for n in (1, 2, 3)]
        remember(X, Peers(rank, tuple(starts), 0, None))
        kernel(X[1], random((64, 64), "float16"))
        assert launched.pop() == (rank + 1, [start + 8192 for start in starts])


def in_parallel(X, F):
    with T.Parallel(4) as i:
        T.signal(F[0, i])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda X, F: T.wait(X[0, 0]), "flags are integers of 32 or 64 bits"),
        (lambda X, F: T.wait(F[0, 0], timeout=0), "`timeout` must be None or a positive number"),
        (lambda X, F: T.signal(F[0, 0], scope="gpu"), "`scope` must be one of"),
        (lambda X, F: T.sync_ranks(F), "a flag for each of 2 ranks"),
        (lambda X, F: T.multimem(F), "T.multimem takes float16"),
        (lambda X, F: T.atomic_add(T.multimem(X)[0], 1), "needs one rank's instance"),
        (lambda X, F: T.reshape(X, (8,)), "must keep the ranks as its first axis"),
        (lambda X, F: X.data, "has an address on each rank"),
        (in_parallel, "cannot be inside T.Parallel"),
    ],
)
def test_programs_that_are_refused(body, message):
    with pytest.raises(CompileError, match=message):

        @T.prim_func
        def main(X: symmetric((4,), "float32"), F: symmetric((4,))):
            with T.Kernel(1):
                body(X, F)
