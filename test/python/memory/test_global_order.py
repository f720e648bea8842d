"""A block's tile operations happen in program order in global memory too, at no cost where they are apart."""

import re

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run

TILE = T.Tensor((32, 64), "float32")
TARGETS = ["sm_90a", pytest.param("sm_80", marks=pytest.mark.full), pytest.param("gfx942", marks=pytest.mark.full)]


def call(function, target, *arguments):
    kernel = tilec.compile(function, target=target)
    (run if target.startswith("sm") else type(kernel).simulate)(kernel, *arguments)
    return kernel


def barriers(kernel):
    return len(re.findall(r"\bbar(rier)?\.(cta\.)?sync", kernel.asm["ptx"]))


@pytest.mark.parametrize("target", TARGETS)
def test_a_write_follows_a_write(target):
    @T.prim_func
    def one_hot(labels: T.Tensor((32,), "int32"), out: TILE):
        with T.Kernel(1):
            T.clear(out)
            for i in T.Parallel(32):
                out[i, labels[i]] = 1

    labels, out = torch.randint(64, (32,), dtype=torch.int32), poisoned((32, 64))
    call(one_hot, target, labels, out)
    assert_equal(out, torch.nn.functional.one_hot(labels.long(), 64))


@pytest.mark.parametrize("target", TARGETS)
def test_a_write_follows_a_read_through_a_view(target):
    @T.prim_func
    def take(x: TILE, out: TILE):
        with T.Kernel(1):
            flat = T.reshape(x, (2048,))
            for i, j in T.Parallel(32, 64):
                out[i, j] = x[31 - i, j]
            T.clear(flat)

    x, out = random((32, 64)), poisoned((32, 64))
    wanted = x.flip(0)
    call(take, target, x, out)
    assert_equal(out, wanted)
    assert not x.any()


@pytest.mark.parametrize("target", TARGETS)
def test_the_trips_of_a_loop_are_ordered(target):
    @T.prim_func
    def spread(x: T.Tensor((5, 256), "float32"), trail: T.Tensor((260,), "float32")):
        with T.Kernel(1):
            for k in T.serial(4):
                for i in T.Parallel(256):
                    x[k + 1, i] = x[k, 255 - i] + 1
                    trail[k + i] = k

    x, trail = random((5, 256)), poisoned(260)
    wanted = x.clone()
    for k in range(4):
        wanted[k + 1] = wanted[k].flip(0) + 1
    call(spread, target, x, trail)
    assert_equal(x, wanted)
    assert_equal(trail[:259], torch.arange(259).clamp(max=3))


@pytest.mark.parametrize("target", [*TARGETS, "cpu"])
@pytest.mark.parametrize("shift", [1, -3])
def test_a_copy_between_overlapping_slices_reads_first(target, shift):
    @T.prim_func
    def move(x: T.Tensor((40, 64), "float32"), by: T.int32):
        with T.Kernel(1):
            T.copy(x[4:36, :], x[4 + by : 36 + by, :])

    x = random((40, 64))
    wanted = x.clone()
    wanted[4 + shift : 36 + shift] = x[4:36]
    call(move, target, x, shift)
    assert_equal(x, wanted)


@pytest.mark.parametrize("target", TARGETS)
def test_a_statement_that_all_threads_run_happens_once(target):
    @T.prim_func
    def count(x: T.Tensor((256,), "float32"), total: T.Tensor((1,), "float32")):
        with T.Kernel(1):
            for k in T.serial(3):
                total[0] += x[k]
            for i in T.Parallel(256):
                x[i] = x[i] - total[0]

    x, total = random(256, "int32").float(), torch.ones(1)
    wanted = x - (1 + x[:3].sum())
    call(count, target, x, total)
    assert_equal(x, wanted)


@pytest.mark.parametrize("target", TARGETS)
def test_iterations_that_update_one_element_run_in_order(target):
    @T.prim_func
    def totals(x: TILE, sums: T.Tensor((2, 16), "float32")):
        with T.Kernel(2) as block:
            for i, j in T.Parallel(16, 64):
                sums[block, i] += x[block * 16 + i, j]

    x, sums = random((32, 64), "int32").float(), torch.ones(2, 16)
    kernel = call(totals, target, x, sums)
    assert_equal(sums.flatten(), 1 + x.sum(1))
    assert any("one thread runs them all" in remark[2] for remark in kernel.remarks)


@pytest.mark.parametrize("target", TARGETS)
def test_a_value_is_not_forwarded_across_a_barrier(target):
    @T.prim_func
    def overwrite(cell: T.Tensor((1,), "int32"), seen: T.Tensor((128,), "int32")):
        with T.Kernel(1):
            cell[0] = 1
            if T.get_thread_binding() == 77:
                cell[0] = 2
            seen[T.get_thread_binding()] = cell[0]

    seen = poisoned(128, "int32")
    call(overwrite, target, poisoned(1, "int32"), seen)
    assert (seen == 2).all()


def test_atomics_of_different_kinds_do_not_commute():
    @T.prim_func
    def clip(x: T.Tensor((256,), "int32"), out: T.Tensor((256,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(256):
                T.atomic_add(out[i], x[i])
            for i in T.Parallel(256):
                T.atomic_max(out[255 - i], 0)

    x, out = random(256, "int32"), torch.zeros(256, dtype=torch.int32)
    assert barriers(call(clip, "sm_90a", x, out)) == 1
    assert_equal(out, x.clamp(min=0))


@pytest.mark.parametrize("form", ["rows", "flat", "digits", "gathered rows", "in place", "halves", "same tile"])
def test_accesses_that_are_apart_or_on_one_thread_need_no_barrier(form):
    @T.prim_func
    def walk(
        x: T.Tensor((12, 384), "float32"),
        rows: T.Tensor((12,), "int32"),
        out: T.Tensor((12, 384), "float32"),
        n: T.int32,
    ):
        with T.Kernel(1):
            flat, held = T.reshape(out, (12 * 384,)), T.alloc_fragment((384,), "float32")
            for k in T.serial(n):
                if form == "in place":
                    T.copy(x[k, :], held)
                    T.copy(held, out[k, :])
                    T.copy(held, x[k, :])
                elif form == "halves":
                    T.copy(x[k, :128], out[k, :128])
                    T.copy(x[k, 128:], out[k, 128:])
                else:
                    for i in T.Parallel(384):
                        at = k * 384 + i
                        if form == "rows":
                            out[k, i] = x[k, i]
                        elif form == "flat":
                            flat[at] = x[k, i]
                        elif form == "digits":
                            T.reshape(out, (96, 48))[at // 48, at % 48] = x[k, i]
                        elif form == "gathered rows":
                            out[rows[k], i] = x[k, i]
                        else:
                            out[k, i] = x[k, i]
                            x[0, i] += 0

    x, out = random((12, 384)), poisoned((12, 384))
    assert barriers(call(walk, "sm_90a", x, torch.arange(12, dtype=torch.int32), out, 12)) == 0
    assert_equal(out, x)


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("sm_100a", marks=pytest.mark.full)])
@pytest.mark.parametrize("storers", ["all", "one group", "each group in turn"])
def test_bulk_stores_to_one_place_land_in_order(target, storers):
    @T.prim_func
    def rewrite(out: TILE):
        with T.Kernel(1, threads=256):
            tiles = T.alloc_shared((3, 32, 64), "float32")
            for k in T.serial(3):
                T.fill(tiles[k, :, :], k)
            for k in T.serial(3):
                if storers == "all":
                    T.copy(tiles[k, :, :], out)
                else:
                    with T.ws(1):
                        T.copy(tiles[k, :, :], out)
                if storers == "each group in turn":
                    with T.ws(0):
                        T.copy(tiles[k, :, :], out, prefer_instruction="tma")

    out = poisoned((32, 64))
    kernel = tilec.compile(rewrite, target=target)
    kernel.simulate(out)
    assert "cp.async.bulk.tensor" in kernel.asm["ptx"]
    assert (out == 2).all()


def test_an_engine_sees_what_threads_wrote_to_a_tensor():
    @T.prim_func
    def round_trip(x: TILE, scratch: TILE, out: TILE):
        with T.Kernel(1):
            tile = T.alloc_shared((32, 64), "float32")
            for i, j in T.Parallel(32, 64):
                scratch[i, j] = x[31 - i, j]
            T.copy(scratch, tile, prefer_instruction="tma")
            T.copy(tile, out)

    x, out = random((32, 64)), poisoned((32, 64))
    call(round_trip, "sm_90a", x, poisoned((32, 64)), out)
    assert_equal(out, x.flip(0))


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("poller", ["all", "one"])
@pytest.mark.parametrize("place", ["ahead", "each trip"])
def test_no_load_passes_the_wait_for_a_flag(target, poller, place):
    matrix = T.Tensor((64, 256), "float16")

    @T.macro
    def wait(flags, k):
        if poller == "all" or T.get_thread_binding() == 0:
            while T.atomic_load(flags[k], memory_order="acquire") == 0:
                pass

    @T.prim_func
    def gemm(source: matrix, peer: T.ptr, A: matrix, flags: T.Tensor((4,), "int32"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(2) as block:
            a, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            if block == 1:
                for k in T.serial(4):
                    T.copy(source[:, k * 64 : k * 64 + 64], T.make_tensor(peer, (64, 256), "float16")[0, k * 64])
                    if T.get_thread_binding() == 0:
                        T.atomic_store(flags[k], 1, memory_order="release")
            else:
                T.clear(total)
                if place == "ahead":
                    wait(flags, 3)
                for k in T.Pipelined(4, num_stages=3):
                    if place == "each trip":
                        wait(flags, k)
                    T.copy(A[0, k * 64], a)
                    T.gemm(a, a, total, transpose_B=True)
                T.copy(total, C)

    source, A, C = torch.randint(-3, 4, (64, 256)).half(), poisoned((64, 256), "float16"), poisoned((64, 64))
    # A raw address stands for another device's pointer: the compiler cannot know that it is A.
    tilec.compile(gemm, target=target).simulate(source, A.data_ptr(), A, torch.zeros(4, dtype=torch.int32), C)
    assert_equal(C, source.float() @ source.float().T)


@pytest.mark.parametrize("signal", ["every thread", "one thread", "one warp", "with bytes", "named barrier"])
def test_a_slot_that_threads_have_read_is_fenced_before_its_refill(signal):
    @T.prim_func
    def ring(X: T.Tensor((3 * 64, 64), "float32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=256):
            slot, total = T.alloc_shared((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            full, empty = T.alloc_barrier(128), T.alloc_barrier({"one thread": 1, "one warp": 32}.get(signal, 128))
            tx = T.get_thread_binding()
            with T.ws(1):
                for k in T.serial(3):
                    T.tma_copy(X[k * 64 : (k + 1) * 64, :], slot, barrier=full)
                    T.barrier_arrive(full)
                    if signal == "named barrier":
                        T.sync_threads(3, 256)
                    else:
                        T.barrier_wait(empty, k % 2)
            with T.ws(0):
                T.clear(total)
                for k in T.serial(3):
                    T.barrier_wait(full, k % 2)
                    for i, j in T.Parallel(64, 64):
                        total[i, j] += slot[j, i]
                    if signal == "named barrier":
                        T.sync_threads(3, 256)
                    elif signal == "with bytes":
                        T.mbarrier_arrive_expect_tx(empty, 0)
                    elif signal == "every thread":
                        T.barrier_arrive(empty)
                    else:
                        T.sync_threads()
                        if tx < (1 if signal == "one thread" else 32):
                            T.barrier_arrive(empty)
                T.copy(total, Y)

    X, Y = random((192, 64), "int32").float(), poisoned((64, 64))
    call(ring, "sm_90a", X, Y)
    assert_equal(Y, X.view(3, 64, 64).sum(0).T)
    if signal == "every thread":
        unfenced = tilec.compile(ring, target="sm_90a", pass_configs={"tilec.disable": ["barriers"]})
        with pytest.raises(tilec.RaceError, match=r"proxy fence .* between the read"):
            unfenced.simulate(X, Y)


@pytest.mark.parametrize(("step", "waits_inside"), [(32, False), (16, True)])
def test_bulk_stores_of_one_tile_wait_for_each_other_only_if_they_overlap(step, waits_inside):
    @T.prim_func
    def program(Rows: T.Tensor((4,), T.int32), Y: T.Tensor((2, 8, 96), T.float32)):
        with T.Kernel(1, threads=32):
            piece = T.alloc_shared((8, 32), T.float32)
            for tile in T.serial(4):
                row = Rows[tile] % 2
                for n in T.serial(3):
                    T.tma_store_wait(0)
                    T.fill(piece, tile * 3 + n)
                    T.tma_copy(piece, Y[row, :, n * step : n * step + 32])

    kernel, rows = tilec.compile(program, target="sm_90a"), [0, 0, 1, 0]
    Y, expected = torch.zeros(2, 8, 96), torch.zeros(2, 8, 96)
    run(kernel, torch.tensor(rows, dtype=torch.int32), Y)
    for number in range(12):
        expected[rows[number // 3], :, number % 3 * step :][:, :32] = number
    assert torch.equal(Y, expected)
    # What stands between the first store and the second.
    between = kernel.asm["ptx"].split("cp.async.bulk.commit_group")[1]
    assert bool(re.search(r"cp.async.bulk.wait_group\s", between)) == waits_inside
