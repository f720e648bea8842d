"""Accesses are as wide as contiguity and alignment allow, and no wider. The simulator checks every alignment."""

import re

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run
from tilec.layout import spread


def compiled(function):
    return tilec.compile(function, target="sm_80")


def widths(kernel, instruction):
    """The bytes that each global `ld` or `st` moves."""
    found = re.findall(rf"\b{instruction}\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", kernel.asm["ptx"])
    return {int(lanes or 1) * int(bits) // 8 for lanes, bits in found}


def copy_kernel(shape, source, destination, tile=None):
    @T.prim_func
    def through_registers(A: T.Tensor(shape, source), B: T.Tensor(shape, destination)):
        with T.Kernel(1, threads=32):
            f = T.alloc_fragment(tile or shape, destination)
            T.copy(A[0, 0], f)
            T.copy(f, B[0, 0])

    return compiled(through_registers)


def test_a_base_pointer_that_is_not_aligned():
    kernel = copy_kernel((1, 256), "float16", "float16")
    assert widths(kernel, "ld") == {16}
    A, B = random(257, "float16")[None, 1:], poisoned((1, 256), "float16")
    run(kernel, A, B)
    assert_equal(B, A)


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_odd_row_pitch(dynamic):
    kernel = copy_kernel((8, T.dynamic("n") if dynamic else 33), "float16", "float16", tile=(8, 64))
    A, B = random((8, 33), "float16"), poisoned((8, 33), "float16")
    run(kernel, A, B)
    assert_equal(B, A)


@pytest.mark.parametrize("n", [0, 13, 16])
def test_a_condition_that_changes_within_a_vector(n):
    @T.prim_func
    def prefix(n: T.int32, A: T.Tensor((16, 64), "float16"), B: T.Tensor((16, 64), "float16")):
        with T.Kernel(1):
            for i, j in T.Parallel(16, 64):
                if j < n:
                    B[i, j] = A[i, j]

    A, B = random((16, 64), "float16"), poisoned((16, 64), "float16")
    run(compiled(prefix), n, A, B)
    assert_equal(B, A.where(torch.arange(64) < n, torch.nan))


@pytest.mark.parametrize(
    "index", [lambda i: i // 2, lambda i: 2 * i, lambda i: 511 - i, lambda i: i + 1, lambda i: i ^ 1, lambda i: i % 6]
)
def test_an_index_that_is_not_contiguous(index):
    @T.prim_func
    def gather(A: T.Tensor((1024,), "float32"), B: T.Tensor((512,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(512):
                B[i] = A[index(i)]

    A, B, kernel = random(1024), poisoned(512), compiled(gather)
    run(kernel, A, B)
    assert_equal(B, A[index(torch.arange(512))])
    assert widths(kernel, "st") == {16}


@pytest.mark.parametrize(("source", "destination"), [("int8", "float32"), ("float16", "bfloat16"), ("float64", "int8")])
def test_a_cast_that_changes_the_width(source, destination):
    kernel = copy_kernel((1, 1024), source, destination)
    A = (random((1, 1024)) * 20).to(getattr(torch, source))
    B = poisoned((1, 1024), destination)
    run(kernel, A, B)
    assert_equal(B, A)
    assert widths(kernel, "ld") == widths(kernel, "st") == {16}


def test_a_variable_holds_one_value_for_each_iteration():
    @T.prim_func
    def clamp(A: T.Tensor((1024,), "float32"), B: T.Tensor((1024,), "float32")):
        with T.Kernel(1):
            value = T.alloc_var("float32")
            for i in T.Parallel(1024):
                value = A[i]
                if value > 0.5:
                    value = 0.5
                B[i] = value

    A, B = random(1024), poisoned(1024)
    run(compiled(clamp), A, B)
    assert_equal(B, A.clamp(max=0.5))


def test_a_local_element_that_every_other_iteration_reuses():
    @T.prim_func
    def staged(A: T.Tensor((1024,), "float32"), B: T.Tensor((1024,), "float32")):
        with T.Kernel(1):
            pair, place = T.alloc_local((2,), "float32"), T.alloc_local((2,), "float32")
            for i in T.Parallel(1024):
                pair[i % 2] = A[i]
                place[i % 2] = 1
                B[i] = pair[i % 2] * place[i % 2]

    A, B = random(1024), poisoned(1024)
    run(compiled(staged), A, B)
    assert_equal(B, A)


def test_a_fragment_element_that_every_other_iteration_updates():
    @T.prim_func
    def parities(A: T.Tensor((128, 8), "int32"), B: T.Tensor((128, 2), "int32")):
        with T.Kernel(1):
            f, sums = T.alloc_fragment((128, 8), "int32"), T.alloc_fragment((128, 2), "int32")
            T.annotate_layout({each: T.Fragment(each.shape, lambda i, j: (i, j)) for each in (f, sums)})
            T.copy(A, f)
            T.clear(sums)
            for i, j in T.Parallel(128, 8, loop_layout=T.Fragment((128, 8), lambda i, j: (i, j))):
                sums[i, j % 2] += f[i, j]
            T.copy(sums, B)

    A, B = random((128, 8), "int32"), poisoned((128, 2), "int32")
    run(compiled(parities), A, B)
    assert_equal(B, A.view(128, 4, 2).sum(1))


def test_a_negative_byte_does_not_leak_into_its_neighbours():
    @T.prim_func
    def fill(B: T.Tensor((1024,), "int8")):
        with T.Kernel(1, threads=64):
            T.fill(B, -3)

    B, kernel = poisoned(1024, "int8"), compiled(fill)
    run(kernel, B)
    assert_equal(B, torch.full((1024,), -3))
    assert widths(kernel, "st") == {16}


def test_a_value_first_needed_under_a_condition_on_the_lane():
    @T.prim_func
    def choose(A: T.Tensor((513,), "float32"), B: T.Tensor((512,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(512):
                B[i] = A[i + 1] if A[i] > 0 else A[i // 2]

    A, B = random(513), poisoned(512)
    run(compiled(choose), A, B)
    assert_equal(B, A[1:].where(A[:512] > 0, A[torch.arange(512) // 2]))


def test_the_high_half_of_a_product():
    @T.prim_func
    def high(A: T.Tensor((512,), "int32"), B: T.Tensor((512,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(512):
                B[i] = T.int32((T.uint64(T.uint32(A[i])) * T.uint64(T.uint32(A[511 - i]))) >> 32)

    A, B = torch.randint(2**31, (512,), dtype=torch.int32), poisoned(512, "int32")
    run(compiled(high), A, B)
    assert_equal(B, A.long() * A.flip(0).long() >> 32)


@pytest.mark.parametrize(("target", "widest"), [("sm_80", False), ("sm_90a", True)])
def test_atomics_are_vectors_only_where_the_target_has_them(target, widest):
    @T.prim_func
    def add(A: T.Tensor((4, 512), "float32"), B: T.Tensor((4, 512), "float32")):
        with T.Kernel(4) as block:
            f = T.alloc_fragment((512,), "float32")
            T.copy(A[block, 0], f)
            T.atomic_add(B[block, :], f)

    A, B, kernel = random((4, 512)), random((4, 512)), tilec.compile(add, target=target)
    wanted = A + B
    run(kernel, A, B)
    assert_equal(B, wanted)
    assert bool(re.search(r"(red|atom)\S*\.v4", kernel.asm["ptx"])) == widest


@pytest.mark.parametrize("fill", [0.0, -0.0, 1.0])
def test_a_choice_between_a_load_and_zero_is_still_an_asynchronous_move(fill):
    @T.prim_func
    def masked(n: T.int32, A: T.Tensor((4, 16, 32), "float32"), B: T.Tensor((4, 16, 32), "float32")):
        with T.Kernel(1):
            s = T.alloc_shared((16, 32), "float32")
            for k in T.Pipelined(4, num_stages=2):
                for i, j in T.Parallel(16, 32):
                    s[i, j] = A[k, i, j] if i < n else fill
                T.copy(s, B[k, :, :])

    A, B, kernel = random((4, 16, 32)), poisoned((4, 16, 32)), compiled(masked)
    run(kernel, 11, A, B)
    assert_equal(B.view(torch.int32), A.where(torch.arange(16)[:, None] < 11, fill).view(torch.int32))
    assert ("cp.async.c" in kernel.asm["ptx"].replace("cp.async.commit", "")) == (str(fill) == "0.0")


@pytest.mark.parametrize("allocate", [T.alloc_shared, T.alloc_fragment])
def test_a_vectorized_loop_inside_a_parallel_one(allocate):
    @T.prim_func
    def pairs(A: T.Tensor((1024,), "float32"), S: T.Tensor((512,), "float32"), B: T.Tensor((1024,), "float32")):
        with T.Kernel(1):
            scales = allocate((512,), "float32")
            T.copy(S, scales)
            for i in T.Parallel(512):
                scale = scales[i]
                for m in T.vectorized(2):
                    B[i * 2 + m] = A[i * 2 + m] * S[(i * 2 + m) // 2] * scale

    A, S, B = random(1024), random(512), poisoned(1024)
    run(compiled(pairs), A, S, B)
    assert_equal(B, A * S.repeat_interleave(2) * S.repeat_interleave(2))


def test_a_scale_for_each_row_does_not_turn_the_loop_sideways():
    @T.prim_func
    def scale(A: T.Tensor((64, 64), "float32"), Scales: T.Tensor((64,), "float16"), B: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            for i, j in T.Parallel(64, 64):
                B[i, j] = A[i, j] * Scales[i]

    kernel, A, Scales, B = compiled(scale), random((64, 64)), random(64, "float16"), poisoned((64, 64))
    assert widths(kernel, "st") == {16}
    run(kernel, A, Scales, B)
    assert_equal(B, A * Scales[:, None].float())


@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_a_small_array_stays_in_registers_under_a_run_time_index(target):
    @T.prim_func
    def turn(A: T.Tensor((32, 4, 4), "float16"), Rows: T.Tensor((32, 2), "int64"), B: T.Tensor((32, 4), "float16")):
        with T.Kernel(1, threads=32):
            thread, held = T.get_thread_binding(), T.alloc_local((4, 4), "float16")
            for i in T.unroll(4):
                for j in T.vectorized(4):
                    held[(i + thread) % 4, j] = A[thread, i, j]
            held[2, Rows[thread, 1]] = 7
            for j in T.vectorized(4):
                B[thread, j] = held[Rows[thread, 0], j]

    kernel, A, Rows = (
        tilec.compile(turn, out_idx=-1, target=target),
        random((32, 4, 4), "float16"),
        torch.randint(4, (32, 2)),
    )
    assert "alloca" not in kernel.asm["llir"]
    held = torch.stack([A[thread].roll(thread, 0) for thread in range(32)])
    held[range(32), 2, Rows[:, 1]] = 7
    assert_equal((run if target == "sm_80" else type(kernel).simulate)(kernel, A, Rows), held[range(32), Rows[:, 0]])


def test_a_leading_extent_of_one_does_not_hide_the_store_that_sets_the_width():
    @T.prim_func
    def widen(A: T.Tensor((1, 4096), "int8"), B: T.Tensor((1, 4096), "int32")):
        with T.Kernel(1, threads=128):
            narrow, wide = T.alloc_shared((1, 4096), "int8"), T.alloc_fragment((1, 4096), "int32")
            T.copy(A, narrow)
            for i, j in T.Parallel(1, 4096):
                wide[i, j] = narrow[i, j]
            T.copy(wide, B)

    kernel, A, B = compiled(widen), random((1, 4096), "int8"), poisoned((1, 4096), "int32")
    # Neighbouring threads then store neighbouring vectors.
    assert "ld.shared.v4" not in kernel.asm["ptx"] and widths(kernel, "st") == {16}
    run(kernel, A, B)
    assert_equal(B, A)


def test_a_long_copy_to_shared_memory_has_all_its_loads_in_flight():
    @T.prim_func
    def turn(A: T.Tensor((60, 128), "float32"), B: T.Tensor((128, 64), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((64, 128), "float32")
            T.copy(A[0, 0], tile)
            for i, j in T.Parallel(128, 64):
                B[i, j] = tile[j, i]

    kernel, A, B = compiled(turn), random((60, 128)), poisoned((128, 64))
    assert "cp.async" in kernel.asm["ptx"] and not widths(kernel, "ld")
    run(kernel, A, B)
    assert_equal(B, torch.cat([A, torch.zeros(4, 128)]).T)


def test_a_short_loop_of_loads_is_unrolled():
    @T.prim_func
    def accumulate(A: T.Tensor((24, 64), "int32"), B: T.Tensor((24, 64), "int32")):
        with T.Kernel(1, threads=64):
            for i in T.serial(24):
                for j in T.Parallel(64):
                    B[i, j] += A[i, j] * A[i, j] // (j + 1)

    kernel, A, B = compiled(accumulate), random((24, 64), "int32"), random((24, 64), "int32")
    assert kernel.asm["ptx"].count("st.global") == 24
    expected = B + A * A // torch.arange(1, 65)
    run(kernel, A, B)
    assert_equal(B, expected)


def rotation(shape, target="sm_80", shift=0):
    @T.prim_func
    def turn(rows: T.Tensor((8,), "int32"), X: T.Tensor(shape, "float16"), Y: T.Tensor(shape, "float16")):
        with T.Kernel(8) as block:
            row = rows[block]
            for i in T.Parallel(512):
                odd, even = X[block, 2 * i + 1 + shift], X[block, 2 * i + shift]
                Y[row, 2 * i + shift] = -odd
                Y[row, 2 * i + 1 + shift] = even

    kernel, X, Y = tilec.compile(turn, target=target), random((8, 1026), "float16"), poisoned((8, 1026), "float16")
    if isinstance(shape[1], int):
        X, Y = (each[:, : shape[1]].contiguous() for each in (X, Y))
    rows, wanted, padded = torch.randperm(8).int(), Y.clone(), torch.nn.functional.pad(X, (0, 1026))[:, shift:]
    rows[3] = -1
    (run if target == "sm_80" else type(kernel).simulate)(kernel, rows, X, Y)
    turned = torch.stack([-padded[:, 1:1024:2], padded[:, 0:1024:2]], -1).flatten(1)[:, : Y.shape[1] - shift]
    wanted[rows[rows >= 0], shift : shift + 1024] = turned[rows >= 0]
    assert_equal(Y, wanted)
    return kernel


def test_interleaved_accesses_become_one():
    kernel = rotation((8, 1024))
    assert (widths(kernel, "ld"), widths(kernel, "st")) == ({4, 16}, {16})


@pytest.mark.full
@pytest.mark.parametrize(
    ("columns", "target", "shift"),
    [(1026, "sm_80", 0), (1026, "sm_80", 1), (1023, "sm_80", 0), (T.dynamic("n"), "sm_80", 2), (1024, "gfx942", 0)],
)
def test_interleaved_accesses_that_are_misaligned_or_ragged(columns, target, shift):
    rotation((8, columns), target, shift)


def test_an_access_between_two_interleaved_ones_keeps_its_place():
    @T.prim_func
    def running(X: T.Tensor((512,), "int32"), Y: T.Tensor((512,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(256):
                first = X[2 * i]
                X[2 * i + 1] = first + 1
                Y[2 * i] = X[2 * i + 1]
                Y[2 * i + 1] = Y[2 * i] * 2

    X, Y = random(512, "int32"), poisoned((512,), "int32")
    evens = X[::2].clone()
    run(compiled(running), X, Y)
    assert_equal(Y, torch.stack([evens + 1, 2 * evens + 2], 1).flatten())


def test_a_variable_of_each_iteration_leaves_the_accesses_round_it_wide():
    @T.prim_func
    def program(A: T.Tensor((512,), T.int32), N: T.Tensor((512,), T.int32), B: T.Tensor((512,), T.int32)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(512):
                value = T.alloc_var(T.int32, A[i])
                for _ in T.serial(N[i] % 4):
                    value = value * 3 + 1
                # This load depends on the variable, so it cannot go first.
                value += A[value % 512]
                B[i] = value

    kernel, A, N = compiled(program), random(512, "int32"), random(512, "int32")
    run(kernel, A, N, B := poisoned(512, "int32"))
    expected = A
    for trip in range(3):
        expected = torch.where(trip < N % 4, expected * 3 + 1, expected)
    assert_equal(B, expected + A[expected % 512])
    assert (widths(kernel, "ld"), widths(kernel, "st")) == ({4, 16}, {16})


def test_a_load_that_a_mask_of_data_guards_is_wide_and_stays_in_bounds():
    @T.prim_func
    def program(M: T.Tensor((512,), T.int32), A: T.Tensor((256,), T.float32), B: T.Tensor((512,), T.float32)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(512):
                B[i] = T.if_then_else(M[i] > 0, A[i] + 1, -1)

    kernel, M, A = compiled(program), random(512, "int32") * (torch.arange(512) < 256), random(256)
    run(kernel, M, A, B := poisoned(512))
    assert_equal(B, torch.where(M > 0, A.repeat(2) + 1, -1))
    assert widths(kernel, "ld") == {16}


def test_threads_idle_so_that_an_odd_tile_is_moved_by_whole_sectors():
    @T.prim_func
    def program(A: T.Tensor((128, 100), "float32"), B: T.Tensor((128, 100), "float32")):
        with T.Kernel(1, threads=128):
            T.copy(A, B)

    kernel, A = tilec.compile(program, out_idx=1, target="sm_80"), random((128, 100))
    assert torch.equal(run(kernel, A), A)
    layout = spread.coalesced((128, 100), range(128), 32, 1, 4, may_idle=True)
    assert layout.table[:8, 0].tolist() == list(range(0, 32, 4))
    assert spread.coalesced((128, 100), range(128), 32, 1, 4).table[2, 0] != 8
