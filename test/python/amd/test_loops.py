"""What shapes the main loop of a gemm: tiles that are transposed on their way in, ping-pong, and barriers."""

import re

import pytest
import torch

import tilec
import tilec.language as T
from amd.launching import full, needs_llvm
from harness import assert_equal, poisoned, random
from products import assert_product, matrix, remarks_of, stored
from tilec.backends.amd import banks, layout_operands, simulation
from tilec.errors import RaceError


def product(chip, tile=(64, 128, 64), threads=512, dtype="float16", stages=2, flips="", clears=False, K=None, off=()):
    (m, n, k), sums = tile, "int32" if dtype == "int8" else "float32"
    M, N, K = m - 8, n + 16, K or T.dynamic("k") * 16

    def turned(name, x, y):
        return (y, x) if name in flips else (x, y)

    @T.prim_func
    def main(A: T.Tensor(turned("a", M, K), dtype), B: T.Tensor(turned("b", K, N), dtype), C: T.Tensor((M, N), sums)):
        with T.Kernel(2, threads=threads) as j:
            a, b = T.alloc_shared(turned("a", m, k), dtype), T.alloc_shared(turned("b", k, n), dtype)
            total = T.alloc_fragment((m, n), sums)
            T.fill(total, 77 * clears)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=stages):
                T.copy(A[turned("a", 0, step * k)], a)
                T.copy(B[turned("b", step * k, j * n)], b)
                T.gemm(a, b, total, "a" in flips, "b" in flips, clear_accum=step == 0 if clears else False)
            T.copy(total, C[0, j * n])

    kernel = tilec.compile(main, target=chip, pass_configs={"tilec.disable": list(off)})

    def multiply(K):
        A, B, C = matrix((M, K), dtype), matrix((K, N), dtype), poisoned((M, N), sums)
        kernel.simulate(stored(A, dtype, "a" in flips), stored(B, dtype, "b" in flips), C)
        assert_product(C, A, B, dtype, exact=True)

    return kernel, multiply


@pytest.mark.parametrize(
    ("chip", "options"),
    [
        ("gfx942", {}),
        ("gfx1201", {"flips": "a", "stages": 1, "dtype": "bfloat16"}),
        full("gfx1100", {"tile": (32, 96, 32), "threads": 96}),
        full("gfx90a", {"dtype": "int8", "flips": "a"}),
        full("gfx1201", {"dtype": "float8_e4m3fn"}),
    ],
)
def test_a_tile_is_transposed_by_vectors_on_its_way_in(chip, options):
    kernel, multiply = product(chip, **{"tile": (64, 128, 64), "threads": 128} | options)
    multiply(144)
    stores = re.findall(r"store .*addrspace\(3\).*align (\d+)", kernel.asm["llir"])
    assert "8" in stores and set(stores) <= {"8", "16"}


@pytest.mark.parametrize("chip", ["gfx942", full("gfx1201")])
def test_a_transposed_tile_meets_no_bank_conflict(chip, monkeypatch):
    counts = []

    def counting(chip, lanes, shape, bits, reads, write):
        layout = banks.least_conflicted(chip, lanes, shape, bits, reads, write)
        for each in (*reads, write) if write else ():
            elements = [row * shape[1] + column for row, column in zip(each.rows, each.columns)]
            counts.append(banks.conflicts(chip, layout.positions[elements] * bits // 8, each.size, each.writes))
        return layout

    monkeypatch.setattr(layout_operands, "least_conflicted", counting)
    product(chip, (128, 128, 64), 256, K=64, stages=1)
    assert counts == [0, 0]


@pytest.mark.parametrize(
    ("chip", "options"),
    [
        ("gfx942", {}),
        ("gfx950", {"stages": 3, "clears": True}),
        full("gfx950", {"off": ["direct_loads"], "dtype": "int8", "flips": "b"}),
        full("gfx950", {"dtype": "float8_e4m3fn", "tile": (64, 128, 256)}),
        full("gfx90a", {"dtype": "float32", "tile": (64, 128, 16)}),
        full("gfx942", {"tile": (256, 256, 64), "clears": True}),
    ],
)
def test_ping_pong_with_any_number_of_trips(chip, options):
    kernel, multiply = product(chip, **options)
    for K in (16, 272):
        multiply(K)
    assert "s.setprio" in kernel.asm["llir"] and not kernel.remarks


def test_the_teams_need_both_barriers_of_a_phase(monkeypatch):
    (_, multiply), run = product("gfx942"), simulation.run_amdgcn
    second = r"(?s)(s\.setprio\(i16 0\).*?\n)[^\n]*s\.barrier\(\)[^\n]*\n"
    monkeypatch.setattr(simulation, "run_amdgcn", lambda text, *a, **k: run(re.sub(second, r"\1", text), *a, **k))
    with pytest.raises(RaceError):
        multiply(272)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"K": 128}, "it has only 2 trips"),
        full({"tile": (32, 64, 16)}, "too small to cut"),
        full({"off": ["wave_ping_pong"]}, ""),
    ],
)
def test_ping_pong_says_why_it_declines(options, reason):
    kernel, multiply = product("gfx942", **options)
    multiply(128)
    assert reason in remarks_of(kernel) and "s.setprio" not in kernel.asm["llir"]


@pytest.mark.parametrize(("rows", "barriers"), [(8, 2), full(96, 3)])
def test_tiles_share_their_barriers_unless_they_must_share_their_bytes(rows, barriers):
    @T.prim_func
    def main(X: T.Tensor((6 * rows, 128), "int32"), Y: T.Tensor((128, rows), "int32")):
        with T.Kernel(1, threads=512):
            first, second = T.alloc_shared((rows, 128), "int32"), T.alloc_shared((rows, 128), "int32")
            total = T.alloc_fragment((128, rows), "int32")
            T.clear(total)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(X[2 * step * rows, 0], first)
                for j, i in T.Parallel(128, rows):
                    total[j, i] += first[i, j]
                T.copy(X[(2 * step + 1) * rows, 0], second)
                for j, i in T.Parallel(128, rows):
                    total[j, i] -= second[i, j]
            T.copy(total, Y)

    X, Y = random((6 * rows, 128), "int32"), poisoned((128, rows), "int32")
    (kernel := tilec.compile(main, target="gfx942")).simulate(X, Y)
    parts = X.view(3, 2, rows, 128).sum(0)
    assert_equal(Y, (parts[0] - parts[1]).T)
    assert (kernel.asm["rocdl"].count("rocdl.s.barrier") > 2) == (barriers > 2)


@needs_llvm
@pytest.mark.parametrize(
    ("chip", "waits"),
    [("gfx942", ["lgkmcnt"]), ("gfx1100", ["lgkmcnt", "vscnt"]), ("gfx1201", ["dscnt", "storecnt"])],
)
def test_a_barrier_at_the_head_of_a_loop_waits_for_the_trip_before(chip, waits):
    @T.prim_func
    def main(X: T.Tensor((256,), "int32"), Y: T.Tensor((256,), "int32"), trips: T.int32):
        with T.Kernel(1, threads=256):
            tile, thread = T.alloc_shared((256,), "int32"), T.get_thread_binding()
            X[thread], tile[thread] = 0, 0
            T.sync_threads()
            for step in T.serial(trips):
                T.sync_threads()
                X[(thread + 64 * step) % 256], tile[(thread + 64 * step) % 256] = step, thread
            T.sync_threads()
            Y[thread] = tile[thread] + X[thread]

    kernel = tilec.compile(main, target=chip, pass_configs={"tl.disable_thread_storage_sync": True})
    X, Y = poisoned(256, "int32"), poisoned(256, "int32")
    kernel.simulate(X, Y, 2)
    assert_equal(Y, (torch.arange(256) - 64) % 256 + 1)
    ahead = re.findall(r"(?s)Loop Header(.*?)s_barrier", kernel.asm["amdgcn"])
    assert ahead and all(wait in code for code in ahead for wait in waits)
