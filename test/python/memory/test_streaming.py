"""Kernels that memory limits keep their vectors, their registers and their loads in flight, and stay right."""

import re

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run
from memory.test_tile_bounds import call, remarks_of


def accesses(kernel, kind):
    return re.findall(rf"\b{kind}\.global\S*", kernel.asm["ptx"])


def small_integers(*shape):
    """Their sums are exact in any order."""
    return torch.randint(-8, 9, shape).float()


def test_a_row_and_a_column_from_one_index_keep_vectors_and_need_no_guard():
    @T.prim_func
    def main(X: T.Tensor((32, 48), "float32"), Y: T.Tensor((32, 48), "float32")):
        with T.Kernel(3, threads=128) as block:
            for i in T.Parallel(512):
                row = (block * 512 + i) // 48
                Y[row, (block * 512 + i) % 48] = X[row, (block * 512 + i) % 48] * 2

    @T.prim_func
    def by_hand(X: T.Tensor((32, 48), "float32"), Y: T.Tensor((32, 48), "float32")):
        with T.Kernel(3, threads=128) as block:
            for i in T.Parallel(512):
                flat = block * 512 + i
                row = flat // 48
                Y[row, flat - row * 48] = X[row, flat - 48 * row] * 2

    for program in (main, by_hand):
        y, kernel = call(program, "sm_90a", x := random((32, 48)))
        assert_equal(y, x * 2)
        assert all(".v4" in each or ".v2.b64" in each for each in accesses(kernel, "ld") + accesses(kernel, "st"))
        assert not re.search(r"setp\S+\s+%p", kernel.asm["ptx"])


@pytest.mark.parametrize("form", ["copy", "guarded", "vectorized", "shifted"])
def test_an_odd_length_costs_only_the_last_tile_its_vectors(form):
    length, shift = 1021, 128 * (form == "shifted")

    @T.prim_func
    def main(X: T.Tensor((length,), "float32"), Y: T.Tensor((length,), "float32")):
        with T.Kernel(4, threads=64) as block:
            if form == "guarded":
                for i in T.Parallel(256):
                    if block * 256 + i < length:
                        Y[block * 256 + i] = X[block * 256 + i]
            elif form == "vectorized":
                for i in T.vectorized(4):
                    at = block * 256 + T.get_thread_binding() * 4 + i
                    Y[at] = X[at]
            else:
                held = T.alloc_fragment((256,), "float32")
                T.copy(X[block * 256 - shift], held)
                T.copy(held, Y[block * 256])

    y, kernel = call(main, "sm_90a", x := random(length))
    assert_equal(y, torch.cat([torch.zeros(shift), x])[:length])
    assert all(any(".v" in each for each in accesses(kernel, kind)) for kind in ("ld", "st"))


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("is_parallel", [True, False])
def test_an_address_that_is_only_a_number_is_tested_for_vectors(offset, is_parallel):
    @T.prim_func
    def main(X: T.Tensor((260,), "float32"), Table: T.Tensor((1,), "int64"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=64):
            source, t = T.make_tensor(Table[0], (256,), "float32"), T.get_thread_binding()
            if is_parallel:
                T.copy(source, Y)
            else:
                for i in T.vectorized(4):
                    Y[t * 4 + i] = source[t * 4 + i]

    kernel, x, y = tilec.compile(main, target="sm_90a"), random(260), poisoned((256,))
    kernel.simulate(x, torch.tensor([x[offset:].data_ptr()]), y)
    assert_equal(y, x[offset : offset + 256])
    assert any(".v" in each for each in accesses(kernel, "ld"))


@pytest.mark.parametrize("trips", [128, 101])
def test_a_long_recurrence_has_many_loads_in_flight_from_one_address(trips):
    @T.prim_func
    def main(X: T.Tensor((trips, 64), "float32"), Y: T.Tensor((trips, 64), "float32")):
        with T.Kernel(1, threads=128):
            state = T.alloc_fragment((64,), "float32")
            T.clear(state)
            for k in T.serial(trips):
                T.copy(state, Y[k, :])
                for i in T.Parallel(64):
                    state[i] = X[k, i] - state[i]

    y, kernel = call(main, "sm_90a", x := small_integers(trips, 64))
    signs = torch.tensor([1.0, -1.0]).repeat(trips)[:trips, None]
    assert_equal(y[1:], ((x * signs).cumsum(0) * signs)[:-1])
    bases = re.findall(r"ld\.global.*\[(%\w+)", kernel.asm["ptx"])
    assert len(bases) >= 8 and len(set(bases)) <= 2


def test_steps_are_split_from_an_index_that_starts_outside_its_tensor():
    @T.prim_func
    def main(X: T.Tensor((40, 32), "float32"), start: T.int32, Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            t, total = T.get_thread_binding(), T.alloc_var("float32")
            for k in T.serial(16):
                total += X[start + 3 * k, t]
            Y[t] = total

    y, _ = call(main, "sm_90a", x := small_integers(40, 32), -4)
    assert_equal(y, x[2::3].sum(0))


def test_a_select_leaves_its_operand_one_load():
    @T.prim_func
    def main(X: T.Tensor((1024,), "bfloat16"), Mask: T.Tensor((1024,), "uint8"), Y: T.Tensor((1024,), "bfloat16")):
        with T.Kernel(1, threads=128):
            x, mask = T.alloc_fragment((1024,), "bfloat16"), T.alloc_fragment((1024,), "uint8")
            T.copy(Mask, mask)
            T.copy(X, x)
            for i in T.Parallel(1024):
                x[i] = T.if_then_else(mask[i] != 0, T.cast(3, "bfloat16"), x[i])
            T.copy(x, Y)

    x, mask = random(1024, "bfloat16"), torch.rand(1024) < 0.5
    y, kernel = call(main, "sm_90a", x, mask.byte())
    assert_equal(y, x.masked_fill(mask, 3))
    assert len(accesses(kernel, "ld")) == 2


@pytest.mark.parametrize("odd", [None, 300])
def test_a_fallback_for_the_whole_tile_is_one_vote_and_one_branch(odd):
    @T.prim_func
    def main(X: T.Tensor((512,), "float32"), Y: T.Tensor((512,), "float32")):
        with T.Kernel(1, threads=128):
            y, held = T.alloc_fragment((512,), "float32"), T.alloc_var("bool", True)
            T.copy(X, y)
            for i, j in T.Parallel(128, 4):
                held = held and y[i * 4 + j] < 100
            for i, j in T.Parallel(128, 4):
                if not held:
                    y[i * 4 + 3 - j] = X[i * 4 + j]
            T.copy(y, Y)

    x = small_integers(512).index_fill(0, torch.tensor([odd or 0]), 200 if odd else 0)
    y, kernel = call(main, "sm_90a", x)
    assert_equal(y, x.view(-1, 4).flip(1).flatten() if odd else x)
    assert "shfl" not in kernel.asm["ptx"] and "_table" not in kernel.asm["ptx"]


@pytest.mark.parametrize("target", ["sm_90a", "cpu", pytest.param("gfx942", marks=pytest.mark.full)])
@pytest.mark.parametrize("combiner", ["sum", pytest.param("max", marks=pytest.mark.full)])
def test_a_reducer_under_serial_indices_takes_a_register_for_each_element(target, combiner):
    @T.prim_func
    def main(A: T.Tensor((4, 1024), "float32"), B: T.Tensor((4, 1024), "float32"), Y: T.Tensor((4, 4), "float32")):
        with T.Kernel(1, threads=64):
            products = T.alloc_reducer((4, 4), "float32", op=combiner)
            T.reducer_init(products)
            for k in T.Pipelined(2):
                for a, b in T.grid(4, 4):
                    for i in T.Parallel(512):
                        T.reducer_update(products[a, b], A[a, k * 512 + i] * B[b, k * 512 + i])
            T.finalize_reducer(products)
            T.copy(products, Y)

    a, b = small_integers(4, 1024), small_integers(4, 1024) * torch.arange(1024)
    y, kernel = call(main, target, a, b)
    assert_equal(y, a @ b.T if combiner == "sum" else (a[:, None] * b).amax(-1))
    if target == "sm_90a":
        assert "atom" not in kernel.asm["ptx"] and next(iter(kernel.resources.values())).registers < 128


def test_terms_that_are_read_back_are_not_folded():
    @T.prim_func
    def main(X: T.Tensor((32, 64), "float32"), Y: T.Tensor((32, 64), "float32")):
        with T.Kernel(1, threads=32):
            terms, sums = T.alloc_fragment((32, 64), "float32"), T.alloc_fragment((32,), "float32")
            T.copy(X, terms)
            for i, j in T.Parallel(32, 64):
                terms[i, j] += 1
            T.reduce_sum(terms, sums)
            for i, j in T.Parallel(32, 64):
                Y[i, j] = terms[i, j] + sums[i]

    y, _ = call(main, "sm_90a", x := small_integers(32, 64))
    assert_equal(y, x + 1 + (x + 1).sum(1, keepdim=True))


@pytest.mark.parametrize("target", ["sm_90a", "cpu"])
def test_a_reducer_of_few_elements_takes_a_computed_index_in_registers(target):
    @T.prim_func
    def main(X: T.Tensor((256,), "float32"), Bins: T.Tensor((256,), "int32"), Y: T.Tensor((3,), "float32")):
        with T.Kernel(1, threads=64):
            sums = T.alloc_reducer((3,), "float32")
            T.reducer_init(sums)
            for i in T.Parallel(256):
                sums[T.min(Bins[i], 2)] += X[i]
            T.finalize_reducer(sums)
            T.copy(sums, Y)

    x, bins = small_integers(256), torch.randint(0, 5, (256,), dtype=torch.int32)
    y, kernel = call(main, target, x, bins)
    assert_equal(y, torch.zeros(3).index_add(0, bins.clamp(max=2), x))
    assert "atom" not in kernel.asm.get("ptx", "")


@pytest.mark.parametrize("is_own", [True, False])
def test_a_thread_keeps_its_own_element_of_a_fragment_in_a_register(is_own):
    @T.prim_func
    def main(X: T.Tensor((2, 128), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            t, held = T.get_thread_binding(), T.alloc_fragment((2, 128), "float32")
            T.annotate_layout({held: T.Fragment((2, 128), lambda i, j: (j, i))})
            held[0, t], held[1, t if is_own else 127 - t] = X[0, t], X[1, t]
            for i, j in T.Parallel(2, 128):
                held[i, j] *= j + i
            Y[t] = held[1, t] - held[0, t]

    y, kernel = call(main, "sm_90a", x := small_integers(2, 128))
    assert_equal(y, (x[1] if is_own else x[1].flip(0)) * torch.arange(1, 129) - x[0] * torch.arange(128))
    assert ("shared memory" in remarks_of(kernel)) != is_own


@pytest.mark.parametrize("overlaps", [False, True])
def test_the_blocks_clear_the_counter_of_a_grid_barrier(overlaps):
    blocks = T.dynamic("blocks")

    @T.prim_func
    def main(X: T.Tensor((blocks, 32), "int32"), Y: T.Tensor((blocks, 32), "int32")):
        with T.Kernel(blocks, threads=32) as block:
            t = T.get_thread_binding()
            X[block, t] += 1
            T.sync_grid()
            if overlaps:
                T.pdl_trigger()
            if block == 0:
                T.thread_return()
            Y[block, t] = X[block - 1, t]

    kernel, x, y = tilec.compile(main, target="sm_90a"), random((3, 32), "int32"), poisoned((3, 32), "int32")
    expected = x[:2] + 1
    # The simulator refuses a launch that leaves its zeroed workspace otherwise.
    run(kernel, x, y)
    assert_equal(y[1:], expected)
    assert len(kernel.binary.launches) == 1 + overlaps


def test_a_late_write_to_a_tile_s_source_does_not_keep_its_slot():
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), B: T.Tensor((192, 64), "float16"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.copy(a, c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(B[k * 64, 0], a)
                T.gemm(a, a, c)
            T.copy(c, Y)
            T.clear(A)

    a, b = small_integers(64, 64), small_integers(3, 64, 64)
    y, _ = call(main, "sm_90a", a.half(), b.half().view(192, 64))
    assert_equal(y, a + (b @ b).sum(0))


@pytest.mark.parametrize(("width", "step", "is_pipelined"), [(128, 1, False), (1000, 3, False), (512, 1, True)])
def test_a_loop_of_any_length_runs_in_groups_that_start_with_their_loads(width, step, is_pipelined):
    rows = T.dynamic("rows")

    @T.prim_func
    def program(X: T.Tensor((rows, width), "int16"), first: T.int32, Y: T.Tensor((rows, width), "int32")):
        with T.Kernel(1, threads=128):
            state = T.alloc_fragment((width,), "int32")
            T.clear(state)
            for k in T.Pipelined(first, rows, num_stages=3) if is_pipelined else T.serial(first, rows, step):
                for i in T.Parallel(width):
                    if k % 5 != 0:
                        state[i] = state[i] // 2 + X[k, i]
                    Y[k, i] = state[i]

    kernel = tilec.compile(program, target="sm_90a")
    accesses = "".join(each[0] for each in re.findall(r"(ld|st)\.global", kernel.asm["ptx"]))
    assert "l" * 8 in accesses
    for count, first in ((3, 0), (2, 7), (32 * step + 2, 2), (40 * step + 1, 1)):
        X, Y = random((count, width), "int16"), torch.full((count, width), -7, dtype=torch.int32)
        state, expected = torch.zeros(width, dtype=torch.int32), Y.clone()
        for k in range(first, count, step):
            expected[k] = state = state // 2 + X[k] if k % 5 else state
        run(kernel, X, first, Y)
        assert torch.equal(Y, expected)
