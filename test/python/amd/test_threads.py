"""Warps of 32 on waves of either size, barriers for parts of a block, atomics, messages, and what is refused."""

import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from amd.launching import full, needs_llvm, sampled
from harness import poisoned, random
from tilec.backends.amd import assembler, messages

BOTH_WAVE_SIZES = ["gfx942", "gfx1100"]


@pytest.mark.parametrize("chip", BOTH_WAVE_SIZES)
def test_warps_behave_as_on_nvidia(chip):
    exchanges = [
        *(lambda x, d=distance: T.shfl_xor(x, d) for distance in (1, 2, 3, 8, 16)),
        lambda x: T.shfl_xor(x, 12, width=8),
        lambda x: T.shfl_up(x, 3, width=16),
        lambda x: T.shfl_down(x, x % 5),
        lambda x: T.shfl_sync(x, x, width=4),
        lambda x: T.shfl_sync(T.int64(x) << 33, 31) >> 33,
        lambda x: T.shfl_xor(T.float16(x), 4),
        T.warp_reduce_sum,
        lambda x: T.ballot(x > 0),
        lambda x: T.all_sync(x > -95),
        lambda x: T.match_any_sync(x % 3),
        lambda x: T.match_all_sync(x > 95),
        lambda x: T.syncthreads_count(x > 0),
    ]

    @T.macro
    def record(Out, row, value):
        Out[row, T.get_thread_binding()] = value

    def record_all(Out, x):
        for row, exchange in enumerate(exchanges):
            record(Out, row, exchange(x))

    @T.prim_func
    def warps(X: T.Tensor((96,), "int32"), Out: T.Tensor((len(exchanges), 96), "int64")):
        with T.Kernel(1, threads=96):
            record_all(Out, X[T.get_thread_binding()])

    X = random(96, "int32")
    ours, theirs = (tilec.compile(warps, out_idx=[1], target=target).simulate(X) for target in (chip, "sm_80"))
    assert torch.equal(ours, theirs)
    assert torch.equal(ours[4], X[torch.arange(96) ^ 16].long())


@pytest.mark.parametrize(("first", "end"), [(32, 64), (32, 160), full(64, 192)])
@pytest.mark.parametrize("chip", BOTH_WAVE_SIZES)
def test_part_of_a_block_has_a_barrier_of_its_own(chip, first, end):
    size = end - first

    @T.prim_func
    def rotate(X: T.Tensor((size,), "int32"), turns: T.int32):
        with T.Kernel(1, threads=256):
            tx, ring = T.get_thread_binding(), T.alloc_shared((size,), "int32")
            T.copy(X, ring)
            if tx >= first and tx < end:
                for _ in T.serial(turns):
                    value = ring[(tx - first + 7) % size]
                    T.sync_threads()
                    ring[tx - first] = value + T.syncthreads_count(tx % 4 == 0)
            T.copy(ring, X)

    X = random(size, "int32")
    expected = X.roll(-7 * 3) + 3 * size // 4
    tilec.compile(rotate, target=chip).simulate(X, 3)
    assert torch.equal(X, expected)


def hand_over(half):
    @T.prim_func
    def handed(X: T.Tensor((half,), "int32"), Y: T.Tensor((half,), "int32")):
        with T.Kernel(1, threads=2 * half):
            tx, box = T.get_thread_binding(), T.alloc_shared((half,), "int32")
            if tx >= half:
                box[tx - half] = X[tx - half]
                T.named_barrier_arrive(1, 2 * half)
            else:
                T.sync_threads(1, 2 * half)
                Y[tx] = box[half - 1 - tx]

    return tilec.compile(handed, out_idx=[1], target="gfx942")


def test_a_named_barrier_joins_whole_waves():
    X = random(64, "int32")
    assert torch.equal(hand_over(64).simulate(X), X.flip(0))
    with pytest.raises(tilec.CompileError, match=r"test_threads\.py.*a named barrier needs whole waves of 64"):
        hand_over(32)


def test_a_race_is_reported_at_both_lines():
    @T.prim_func
    def racing(X: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            tx = T.get_thread_binding()
            X[tx] = tx
            X[127 - tx] += 1

    with pytest.raises(tilec.RaceError, match=r"(?s)'X'.*X\[tx\] = tx.*X\[127 - tx\] \+= 1"):
        tilec.compile(racing, target="gfx1201").simulate(poisoned(128, "int32"))


@pytest.mark.parametrize("dtype", ["float16", full("bfloat16"), full("float32"), full("int32")])
@pytest.mark.parametrize("chip", sampled("gfx90a"))
def test_atomics(chip, dtype):
    @T.prim_func
    def gather(X: T.Tensor((3, 512), dtype), Sum: T.Tensor((512,), dtype), Largest: T.Tensor((512,), dtype)):
        with T.Kernel(3) as row:
            tile = T.alloc_fragment((512,), dtype)
            T.copy(X[row, :], tile)
            T.atomic_add(Sum, tile)
            T.atomic_max(Largest, tile)

    X = torch.randint(-50, 50, (3, 512)).to(getattr(torch, dtype))
    Sum, Largest, kernel = torch.zeros_like(X[0]), X[0].clone(), tilec.compile(gather, target=chip)
    kernel.simulate(X, Sum, Largest)
    assert torch.equal(Sum, X.sum(0).to(X.dtype)) and torch.equal(Largest, X.amax(0))
    if (chip, dtype) == ("gfx90a", "float16") and "amdgcn" in kernel.asm:
        assert "global_atomic_pk_add_f16" in kernel.asm["amdgcn"]


@T.prim_func
def talkative(X: T.Tensor((2,), "float32")):
    with T.Kernel(1, threads=2):
        tx = T.get_thread_binding()
        T.print(X[tx], "100% é")
        T.device_assert(X[tx] < 5, "too large, by 1%")


def test_printing_and_assertions(capsys):
    kernel = tilec.compile(talkative, target="gfx942")
    kernel.simulate(torch.tensor([1.5, -2]))
    lines = [f"block (0, 0, 0) thread ({n}, 0, 0): 100% é {value}\n" for n, value in enumerate((1.5, -2))]
    assert capsys.readouterr().out == "".join(lines)
    with pytest.raises(tilec.SimulationError, match=r"test_threads\.py:\d+: assertion failed: too large, by 1%"):
        kernel.simulate(torch.tensor([1.5, 6]))
    assert capsys.readouterr().out.startswith(lines[0])


def test_a_log_that_overflows_says_so():
    log = np.array([7, 3, 0, int.from_bytes(b"kept", "little"), 0, 0], np.uint64)
    assert messages.read_log(log.tobytes()) == ["kept", "(the rest of this launch's output did not fit in its log)\n"]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda X, tile: T.alloc_barrier(1), "gfx950 has no mbarriers"),
        (lambda X, tile: T.copy(X, tile, prefer_instruction="tma"), "gfx950 has no copy engine"),
        (lambda X, tile: T.wgmma_gemm(tile, tile, T.alloc_fragment((64, 64), "float32")), "cannot run asynchronously"),
        (lambda X, tile: T.fill(X, T.ieee_add(X[0, 0], 1, "rz")), "round to nearest"),
    ],
)
def test_what_only_nvidia_has_is_refused_at_its_line(use, message):
    @T.prim_func
    def foreign(X: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            use(X, T.alloc_shared((64, 64), "float32"))

    with pytest.raises(tilec.CompileError, match=rf"test_threads\.py:\d+: .*{message}"):
        tilec.compile(foreign, target="gfx950")


def test_without_llvm_a_program_is_still_simulated(monkeypatch):
    @T.prim_func
    def square(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            tile, total = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            T.copy(A, tile)
            T.gemm(tile, tile, total, clear_accum=True)
            T.copy(total, C)

    monkeypatch.setattr(assembler, "find_toolchain", lambda: None)
    kernel, A = tilec.compile(square, out_idx=[1], target="gfx942"), torch.randint(-9, 9, (32, 32)).half()
    assert torch.equal(kernel.simulate(A), A.float() @ A.float())
    assert "hsaco" not in kernel.asm and "install llvm-22 and lld-22" in kernel.remarks[0][2]


@needs_llvm
@pytest.mark.parametrize("spec", ["hip -mcpu=gfx950", {"kind": "hip", "mcpu": "gfx950"}, "gfx950:sramecc+:xnack-"])
def test_the_spellings_of_a_target_and_the_stages_of_its_code(spec):
    stages = tilec.compile(talkative, target=spec).asm
    assert list(stages) == ["tile", "rocdl", "llir", "amdgcn", "hsaco"]
    assert "--gfx950" in stages["amdgcn"] and stages["hsaco"].startswith(b"\x7fELF")
