"""Other ways to end a pipelined loop, and to fill its tiles, keep its result and its schedule."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, run
from schedule.schedules import proposed_schedule, small_grids  # noqa: F401

full = pytest.mark.full
SIDE, TRIPS = 64, 7
# Whether trip `t` of block `b` runs, given the block's entry `x` of a table and the trip's entry `y`.
GUARDS = {
    "below": lambda t, b, x, y: t * 64 < b * 100,
    "up to": lambda t, b, x, y: t + 1 <= x,
    "above": lambda t, b, x, y: 3 * t > b * 7 - 4,
    "a window": lambda t, b, x, y: (t >= b) & (x - 2 * t >= -3),
    "below and listed": lambda t, b, x, y: (t < x) & (y >= 0),
    "listed": lambda t, b, x, y: y >= 0,
    "wraps round": lambda t, b, x, y: t * 600_000_000 + b >= 0,
}
LIMITS, LIST = (-2, 5, 99), ((1, 1, -1, -1, 1, 1, 1), (-1, -1, 1, 1, 1, 1, 1), (1,) * TRIPS)


def small(*shape):
    return torch.randint(-1, 2, shape).half()


def chain(guard=None, exit=None, buffers=2, copies=1, start=0, step=1, blocks=3):
    """Out = the sum over some trips of max(Q @ K[t].T, 0) @ V[t]."""

    @T.prim_func
    def program(
        Q: T.Tensor((SIDE, SIDE), T.float16),
        KV: T.Tensor((2, TRIPS + 1, SIDE, SIDE), T.float16),
        Limits: T.Tensor((blocks,), T.int32),
        List: T.Tensor((blocks, TRIPS), T.int32),
        Out: T.Tensor((blocks, SIDE, SIDE), T.float32),
    ):
        with T.Kernel(blocks, threads=128) as b:
            q, k, v = (T.alloc_shared((SIDE, SIDE), T.float16) for _ in range(3))
            v = v if buffers == 2 else k
            scores, acc = (T.alloc_fragment((SIDE, SIDE), T.float32) for _ in range(2))
            weights = T.alloc_fragment((SIDE, SIDE), T.float16)

            def trip(t):
                T.copy(KV[0, t, 0, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(SIDE, SIDE):
                    weights[i, j] = T.max(T.exp2(T.min(scores[i, j], 2)), 1) - 1
                T.copy(KV[1, t, 0, 0], v)
                T.gemm(weights, v, acc)

            T.copy(Q, q)
            T.clear(acc)
            for n in T.Pipelined(-(-(TRIPS - start) // step), num_stages=2):
                t = start + n * step
                passes = guard(t, b, Limits[b], List[b, t]) if guard else True
                if exit == "break" and not passes:
                    break
                if exit == "return" and not passes:
                    T.thread_return()
                if exit or passes:
                    for copy in (0, 1)[:copies]:
                        trip(t + copy)
                if exit == "last" and not passes:
                    break
            T.copy(acc, Out[b, 0, 0])

    return program


def check_chain(guard=None, exit=None, target="sm_90a", **form):
    Q, KV, Out = small(SIDE, SIDE), small(2, TRIPS + 1, SIDE, SIDE), poisoned((3, SIDE, SIDE))
    terms = (2 ** (Q.float() @ KV[0].float().mT).clamp(0, 2) - 1) @ KV[1].float()
    wanted, trips = torch.zeros_like(Out), torch.arange(form.get("start", 0), TRIPS, form.get("step", 1)).int()
    limits, listed = torch.tensor(LIMITS).int(), torch.tensor(LIST).int()
    for b in range(3):
        runs = guard(trips, b, limits[b], listed[b, trips]) if guard else trips >= 0
        runs = torch.cat([runs.new_ones(1), runs[:-1]]) if exit == "last" else runs
        for t in trips[runs.cumprod(0).bool() if exit else runs]:
            wanted[b] += terms[t : t + form.get("copies", 1)].sum(0)
        wanted[b] += torch.nan if exit == "return" and not runs.all() else 0
    kernel = tilec.compile(chain(guard, exit, **form), target=target)
    (run if target.startswith(("sm_8", "sm_9")) else type(kernel).simulate)(kernel, Q, KV, limits, listed, Out)
    assert_equal(Out, wanted)


def _endings():
    quick = {("a window", None), ("below", "break"), ("listed", "break")}
    for name in GUARDS:
        for exit in (None, "break", "last", "return") if name in ("below", "up to", "listed") else (None, "break"):
            yield pytest.param(name, exit, marks=[full] * ((name, exit) not in quick))


@pytest.mark.parametrize(("name", "exit"), list(_endings()))
def test_a_loop_runs_the_trips_that_its_condition_allows(name, exit):
    check_chain(GUARDS[name], exit)


@full
@pytest.mark.parametrize("target", ["sm_80", "sm_100a", "gfx942"])
@pytest.mark.parametrize(("name", "exit"), [("a window", None), ("up to", "last"), ("listed", "break")])
def test_so_does_one_with_a_start_and_a_step(name, exit, target):
    check_chain(GUARDS[name], exit, target, start=1, step=2)


@pytest.mark.parametrize(
    ("name", "exit"), [("below", None), ("below", "break"), ("listed", "break"), ("listed", "last")]
)
def test_a_loop_that_ends_early_keeps_its_overlap(name, exit):
    notes, _ = proposed_schedule(chain(GUARDS[name], exit, blocks=1024))
    assert "runs 1 trip late" in notes and ("longest first" in notes) == (name == "below")


@pytest.mark.parametrize("target", ["sm_90a", *(pytest.param(each, marks=full) for each in ("sm_80", "sm_100a"))])
@pytest.mark.parametrize("form", [{"buffers": 1}, {"copies": 2, "step": 2}], ids=["for both gemms", "twice in a trip"])
def test_one_buffer_is_loaded(form, target):
    check_chain(target=target, **form)


def test_one_buffer_for_both_gemms_keeps_the_overlap():
    assert "runs 1 trip late" in proposed_schedule(chain(buffers=1, blocks=1024))[0]


def product(form, M, K):
    @T.prim_func
    def program(
        A: T.Tensor((M, K), T.float16), B: T.Tensor((SIDE, K), T.float16), C: T.Tensor((M, SIDE), T.float32), n: T.int32
    ):
        with T.Kernel(T.ceildiv(M, SIDE), threads=128) as by:
            a, b = (T.alloc_shared((SIDE, SIDE), T.float16) for _ in range(2))
            acc = T.alloc_fragment((SIDE, SIDE), T.float32)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, SIDE), num_stages=3):
                for i, j in T.Parallel(SIDE, SIDE):
                    if form == "plain" or k * SIDE + j < n:
                        a[i, j] = A[by * SIDE + i, k * SIDE + j]
                        b[i, j] = B[i, k * SIDE + j]
                    else:
                        a[i, j] = 0
                        b[i, j] = 0
                T.gemm(a, b, acc, transpose_B=True)
            T.copy(acc, C[by * SIDE, 0])

    return program


@pytest.mark.parametrize("form", ["plain", "under a branch"])
def test_one_loop_loads_both_operands(form):
    A, B, C, n = small(100, 200), small(SIDE, 200), poisoned((100, SIDE)), 200 if form == "plain" else 131
    run(tilec.compile(product(form, 100, 200), target="sm_90a"), A, B, C, n)
    assert_equal(C, A[:, :n].float() @ B[:, :n].float().T)


def test_one_loop_for_both_operands_keeps_the_producer():
    assert proposed_schedule(product("plain", 8192, 4096))[0].count("loaded ahead by a producer") == 2


def gathered(M, K, by_one_thread=False):
    """C[i] = A[Order[i]] @ B.T below row `n`; or a tile's rows start at `Order[tile]`, which a thread passes on."""

    @T.prim_func
    def program(
        A: T.Tensor((M, K), T.float16),
        B: T.Tensor((SIDE, K), T.float16),
        Order: T.Tensor((M,), T.int32),
        C: T.Tensor((M, SIDE), T.float32),
        n: T.int32,
    ):
        with T.Kernel(M // SIDE, threads=128) as by:
            a, b = (T.alloc_shared((SIDE, SIDE), T.float16) for _ in range(2))
            acc, first = T.alloc_fragment((SIDE, SIDE), T.float32), T.alloc_shared((1,), T.int32)
            if by_one_thread and T.get_thread_binding() == 0:
                first[0] = Order[by]
            T.clear(acc)
            for k in T.Pipelined(K // SIDE, num_stages=3):
                if by_one_thread:
                    T.copy(A[first[0], k * SIDE], a)
                else:
                    for i, j in T.Parallel(SIDE, SIDE):
                        if by * SIDE + i < n:
                            a[i, j] = A[Order[by * SIDE + i], k * SIDE + j]
                        else:
                            a[i, j] = 0
                T.copy(B[0, k * SIDE], b)
                T.gemm(a, b, acc, transpose_B=True)
            T.copy(acc, C[by * SIDE, 0])

    return program


@pytest.mark.usefixtures("small_grids")
@pytest.mark.parametrize("by_one_thread", [False, True])
def test_two_teams_gather_their_rows(by_one_thread):
    A, B, C, order = small(320, 128), small(SIDE, 128), poisoned((320, SIDE)), torch.randint(256, (320,)).int()
    kernel = tilec.compile(gathered(320, 128, by_one_thread), target="sm_90a")
    assert kernel.binary.launches[0].threads == 384
    run(kernel, A, B, order, C, 300)
    rows = A[(order[:5, None] + torch.arange(SIDE)).flatten()] if by_one_thread else A[order]
    rows[320 if by_one_thread else 300 :] = 0
    assert_equal(C, rows.float() @ B.float().T)


def test_a_scale_is_picked_by_a_table():
    @T.prim_func
    def program(
        A: T.Tensor((SIDE, 256), T.float16),
        Scales: T.Tensor((SIDE, 8), T.float32),
        Groups: T.Tensor((4,), T.int32),
        C: T.Tensor((SIDE, SIDE), T.float32),
    ):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((SIDE, SIDE), T.float16)
            step, acc = (T.alloc_fragment((SIDE, SIDE), T.float32) for _ in range(2))
            T.clear(acc)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, k * SIDE], a)
                T.gemm(a, a, step, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(SIDE, SIDE):
                    acc[i, j] += step[i, j] * Scales[i, Groups[k]]
            T.copy(acc, C)

    A, scales, C = small(SIDE, 256), torch.randint(-9, 9, (SIDE, 8)).float(), poisoned((SIDE, SIDE))
    groups = torch.tensor([7, 0, 5, 2]).int()
    run(tilec.compile(program, target="sm_90a"), A, scales, groups, C)
    assert_equal(C, sum(a @ a.T * scales[:, g, None] for a, g in zip(A.float().split(SIDE, 1), groups)))


@pytest.mark.parametrize("form", ["widened", "in vectors"])
def test_a_producer_loads_a_tile_that_is(form):
    stored = "float8_e4m3fn" if form == "widened" else "float16"

    @T.prim_func
    def program(X: T.Tensor((150, SIDE), stored), Rows: T.Tensor((192,), "int32"), Y: T.Tensor((SIDE, SIDE))):
        with T.Kernel(1, threads=128):
            x, sums = T.alloc_shared((SIDE, SIDE), "float16"), T.alloc_fragment((SIDE, SIDE), "float32")
            T.clear(sums)
            for k in T.Pipelined(3, num_stages=2):
                if form == "widened":
                    T.copy(X[k * SIDE, 0], x)
                else:
                    for i, j in T.Parallel(SIDE, 8):
                        for v in T.vectorized(8):
                            x[i, j * 8 + v] = X[Rows[k * SIDE + i], j * 8 + v]
                T.gemm(x, x, sums, transpose_A=True)
            T.copy(sums, Y)

    kernel, X = tilec.compile(program, out_idx=2, target="sm_90a"), small(150, SIDE).float()
    assert kernel.binary.launches[0].threads == 256
    assert_equal(run(kernel, X.to(getattr(torch, stored)), torch.randperm(192).int()), X.T @ X)


@pytest.mark.parametrize(("tiles", "remarked"), [(2048, True), (256, False)])
def test_a_loop_that_deals_out_many_tiles_is_told_of_multicast(tiles, remarked):
    @T.prim_func
    def program(A: T.Tensor((8192, 4096), T.float16), C: T.Tensor((8192, 8192), T.float16)):
        with T.Kernel(132, threads=256) as block:
            a, b = T.alloc_shared((128, SIDE), T.float16), T.alloc_shared((256, SIDE), T.float16)
            acc = T.alloc_fragment((128, 256), T.float32)
            for tile in T.serial(block, tiles, 132):
                T.clear(acc)
                for k in T.Pipelined(64, num_stages=3):
                    T.copy(A[tile // 32 * 128, k * SIDE], a)
                    T.copy(A[tile % 32 * 256, k * SIDE], b)
                    T.gemm(a, b, acc, transpose_B=True)
                T.copy(acc, C[tile // 32 * 128, tile % 32 * 256])

    notes, remarks = proposed_schedule(program)
    assert notes.count("loaded ahead by a producer") == 2
    assert any("launch a block for each" in remark for remark in remarks) == remarked


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_a_producer_whose_loop_proves_empty_holds_nobody_up(target):
    @T.prim_func
    def program(A: T.Tensor((128, 48), T.float16), C: T.Tensor((128, SIDE), T.float16)):
        with T.Kernel(1, 2, threads=256) as (by, bx):
            a, b = T.alloc_shared((128, 16), T.float16), T.alloc_shared((32, 16), T.float16)
            acc = T.alloc_fragment((128, 32), T.float32)
            T.fill(acc, 3)
            for k in T.Pipelined(by // 2 * 3, num_stages=3):
                T.copy(A[bx * 32, k * 16], b)
                T.copy(A[0, k * 16], a)
                T.gemm(a, b, acc, transpose_B=True)
            T.copy(acc, C[0, bx * 32], disable_tma=True)

    C = poisoned((128, SIDE), "float16")
    run(tilec.compile(program, target=target), small(128, 48), C)
    assert_equal(C, torch.full_like(C, 3))
