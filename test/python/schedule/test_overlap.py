"""The transformations that overlap gemms with other work, each against the same program without it."""

import pytest
import torch

import attention
import attention_backward
import attention_fp8
import attention_window
import gemm
import tilec
import tilec.language as T
from gemms.test_gemm import check_gemm
from harness import random, run
from schedule.schedules import small_grids  # noqa: F401

ROWS, WIDTH = 128, 64


def chained(blocks, triangular, disable=(), threads=256):
    """Out = mask(relu(X @ W.T) / 64) @ V, tile by tile: two gemms with elementwise work between them."""
    shape = (2, blocks * ROWS, WIDTH)

    @T.prim_func
    def program(
        X: T.Tensor(shape, "float16"),
        W: T.Tensor(shape, "float16"),
        V: T.Tensor(shape, "float16"),
        Out: T.Tensor(shape, "float32"),
    ):
        with T.Kernel(blocks, 2, threads=threads) as (bx, b):
            x, w, v = (T.alloc_shared((ROWS, WIDTH), "float16") for _ in range(3))
            hidden, packed = T.alloc_fragment((ROWS, ROWS), "float32"), T.alloc_fragment((ROWS, ROWS), "float16")
            total = T.alloc_fragment((ROWS, WIDTH), "float32")
            T.copy(X[b, bx * ROWS, 0], x)
            T.clear(total)
            # The first block makes no trip at all, and the second just one.
            for k in T.Pipelined(bx if triangular else blocks, num_stages=2):
                T.copy(V[b, k * ROWS, 0], v)
                T.copy(W[b, k * ROWS, 0], w)
                T.clear(hidden)
                T.gemm(x, w, hidden, transpose_B=True)
                for i, j in T.Parallel(ROWS, ROWS):
                    seen = k * ROWS + j + 100 < bx * ROWS + i
                    hidden[i, j] = T.if_then_else(seen, T.max(hidden[i, j], 0) / 64, 0)
                T.copy(hidden, packed)
                T.gemm(packed, v, total)
            T.copy(total, Out[b, bx * ROWS, 0])

    configs = {"tilec.disable": list(disable)}
    return tilec.compile(program, out_idx=-1, target="sm_90a", pass_configs=configs)


def check(kernel, blocks, triangular):
    # Small integers keep every product and sum exact.
    X, W, V = (random((2, blocks * ROWS, WIDTH), "int32").remainder(5).sub(2).half() for _ in range(3))
    row, column = torch.arange(blocks * ROWS)[:, None], torch.arange(blocks * ROWS)
    seen = (column + 100 < row) & (column // ROWS < row // ROWS if triangular else True)
    expected = ((X.float() @ W.float().mT).relu() / 64 * seen) @ V.float()
    assert torch.equal(run(kernel, X, W, V), expected)


@pytest.mark.parametrize("triangular", [False, True])
def test_all_together(triangular):
    kernel = chained(4, triangular)
    assert kernel.remarks == ()
    check(kernel, 4, triangular)


@pytest.mark.parametrize(
    "switch", ["loop_rotation", "late_waits", "peeking", "ping_pong", "mask_skipping", "block_balancing"]
)
def test_each_switch_changes_the_code_and_not_the_result(switch):
    kernel = chained(4, True, [switch])
    assert kernel.asm["ptx"] != chained(4, True).asm["ptx"]
    check(kernel, 4, True)


def test_the_last_gemm_stays_in_flight_into_the_next_trip():
    kernel = chained(4, True, ["loop_rotation"])
    assert kernel.remarks == () and "wait_group.sync.aligned \t1" in kernel.asm["ptx"]
    assert "wait_group.sync.aligned \t1" not in chained(4, True, ["loop_rotation", "trip_overlap"]).asm["ptx"]
    check(kernel, 4, True)


@pytest.mark.usefixtures("small_grids")
@pytest.mark.parametrize("transpose", ["", "b"])
def test_neighbouring_blocks_share_the_loads_of_one_operand(transpose):
    assert "multicast" in check_gemm(512, 200, 160, transpose=transpose)


@pytest.mark.usefixtures("small_grids")
def test_blocks_are_paired_along_an_axis_of_even_extent_or_not_at_all():
    assert "multicast" in check_gemm(192, 128, 96)
    assert "multicast" in check_gemm(128, 192, 96)
    assert "multicast" not in check_gemm(192, 192, 96)
    assert "multicast" not in check_gemm(512, 200, 96, disable=["multicast"])


@pytest.mark.usefixtures("small_grids")
def test_pairs_share_both_rings_of_a_rotated_loop():
    kernel = chained(4, False)
    assert "multicast" in kernel.asm["ptx"]
    check(kernel, 4, False)


@pytest.mark.full
@pytest.mark.parametrize("disable", [(), ("persistence",)])
def test_one_warpgroup_and_a_longer_triangle(disable):
    check(chained(7, True, disable, threads=128), 7, True)


def test_two_blocks_of_one_warpgroup_share_a_multiprocessor():
    """Their accumulators exceed the registers with which a thread starts, but no single instruction does."""
    A = torch.empty(4096, 4096, dtype=torch.float16)
    program = gemm.matmul.get_tir(A, A, block_N=128, block_K=32, stages=3, threads=128)
    # By default the second warpgroup is in the same block, beside one producer.
    for disabled, registers in ((["tile_ping_pong"], 128), ([], 168)):
        kernel = tilec.compile(program, target="sm_90a", pass_configs={"tilec.disable": disabled})
        (resources,) = kernel.resources.values()
        assert (resources.registers, resources.local_bytes) == (registers, 0)
    gemm.check(run, block_N=128, block_K=32, stages=3, threads=128)


@pytest.mark.parametrize("as_statement", [False, True])
def test_work_under_a_mask_does_not_serialize_the_gemms(as_statement):
    @T.prim_func
    def program(X: T.Tensor((256, 64), "float16"), Length: T.Tensor((1,), "int32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            q, k, v = (T.alloc_shared((64, 64), "float16") for _ in range(3))
            scores, acc = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            weights = T.alloc_fragment((64, 64), "float16")
            T.copy(X[0, 0], q)
            T.clear(acc)
            for step in T.Pipelined(4, num_stages=2):
                T.copy(X[step * 64, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    inside = step * 64 + j < Length[0]
                    if not as_statement:
                        scores[i, j] = T.if_then_else(inside, T.exp2(T.min(scores[i, j], 2) * 2), scores[i, j])
                    elif inside:
                        scores[i, j] = T.exp2(T.min(scores[i, j], 2) * 2)
                T.copy(scores, weights)
                T.copy(X[step * 64, 0], v)
                T.gemm(weights, v, acc)
            T.copy(acc, Y)

    flat, branching = (
        tilec.compile(program, 2, target="sm_90a", pass_configs={"tl.enable_fast_math": True, "tilec.disable": off})
        for off in ([], ["flat_branches"])
    )
    assert not flat.remarks
    assert flat.asm["ptx"].count("bra") < branching.asm["ptx"].count("bra") - 32
    X = random((256, 64), "int32").remainder(3).sub(1).half()
    scores = X[:64].double() @ X.double().T
    weights = torch.where(torch.arange(256) < 150, torch.exp2(scores.clamp(max=2) * 2), scores).half()
    result = run(flat, X, torch.tensor([150], dtype=torch.int32))
    torch.testing.assert_close(result.double(), weights.double() @ X.double(), rtol=1e-5, atol=1e-3)


def test_warpgroups_that_take_turns_meet_ahead_of_the_loop_for_a_tile_that_they_wrote():
    """A barrier between taking the token and passing it on would hang."""

    @T.prim_func
    def program(
        X: T.Tensor((ROWS, WIDTH), "float16"),
        W: T.Tensor((4 * ROWS, WIDTH), "float16"),
        V: T.Tensor((ROWS, WIDTH), "float16"),
        Out: T.Tensor((ROWS, WIDTH), "float32"),
    ):
        with T.Kernel(1, threads=256):
            x, w, v = (T.alloc_shared((ROWS, WIDTH), "float16") for _ in range(3))
            hidden, packed = T.alloc_fragment((ROWS, ROWS), "float32"), T.alloc_fragment((ROWS, ROWS), "float16")
            total = T.alloc_fragment((ROWS, WIDTH), "float32")
            T.copy(X, x)
            for i, j in T.Parallel(ROWS, WIDTH):
                v[i, j] = -V[i, j]
            T.clear(total)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(W[k * ROWS, 0], w)
                T.gemm(x, w, hidden, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(ROWS, ROWS):
                    packed[i, j] = T.max(hidden[i, j], 0) / 64
                T.gemm(packed, v, total)
            T.copy(total, Out)

    kernel = tilec.compile(program, out_idx=-1, target="sm_90a")
    X, W, V = (random((rows, WIDTH), "int32").remainder(5).sub(2).float() for rows in (ROWS, 4 * ROWS, ROWS))
    assert "bar.arrive" in kernel.asm["ptx"].replace("barrier.", "bar.").replace(".cta", "")
    assert torch.equal(run(kernel, X.half(), W.half(), V.half()), (X @ W.T).relu() / 64 @ -V.repeat(4, 1))


@pytest.mark.parametrize("example", [attention, attention_window])
def test_the_trips_without_a_mask_have_a_loop_of_their_own(example):
    def running(function, *arguments, **options):
        program = function.get_tir(*arguments, **options)
        kernel, plain = (
            tilec.compile(program, target="sm_90a", pass_configs=attention.FAST_MATH | {"tilec.disable": off})
            for off in ([], ["trip_versions"])
        )
        assert kernel.asm["ptx"].count("wgmma.commit") == plain.asm["ptx"].count("wgmma.commit") + 2
        return run(kernel, *arguments[:3])

    sizes = {"q_len": 130, "kv_len": 640} if example is attention else {"length": 640, "window": 400}
    example.check(running, heads=2, **sizes)


def test_queries_arrive_under_the_tile_before():
    sizes = {"batch": 2, "q_len": 2048, "kv_len": 2048, "heads": 16, "kv_heads": 16, "dim": 128}
    (launch,) = tilec.compile(attention.attention.get_tir(**sizes), target="sm_90a").binary.launches
    assert {name: size for name, _, size in launch.shared_ranges}["Q_tile"] == 2 * 128 * 128 * 2


@pytest.mark.parametrize(("rows", "changes_tile"), [(1, False), (21, False), (5, True)])
def test_the_rows_that_a_thin_tensor_lacks_are_zeros_in_every_trip(rows, changes_tile):
    @T.prim_func
    def program(
        A: T.Tensor((rows, 512), "float16"), B: T.Tensor((512, 64), "float16"), C: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(B[k * 64, 0], b)
                if changes_tile:
                    for i, j in T.Parallel(64, 64):
                        a[i, j] += 1
                T.gemm(a, b, acc)
            T.copy(acc, C)

    kernel = tilec.compile(program, out_idx=-1, target="sm_90a", pass_configs={"tilec.disable": ["split_k"]})
    A, B = (random(shape, "int32").remainder(5).sub(2).float() for shape in ((rows, 512), (512, 64)))
    assert kernel.asm["ptx"].count("bulk.tensor.2d.shared") == 3 - changes_tile
    padded = torch.nn.functional.pad(A, (0, 0, 0, 64 - rows))
    assert torch.equal(run(kernel, A.half(), B.half()), (padded + changes_tile) @ B)


def test_threads_that_update_a_loaded_operand_wait_for_its_gemm():
    @T.prim_func
    def program(X: T.Tensor((64, 192), "float16"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            x, sums = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(X[0, k * 64], x)
                T.gemm(x, x, sums, transpose_B=True)
                for i, j in T.Parallel(64, 64):
                    x[i, j] += 1
                T.gemm(x, x, sums, transpose_B=True)
            T.copy(sums, Y)

    X = random((64, 192), "int32").remainder(5).sub(2).float()
    assert torch.equal(run(tilec.compile(program, out_idx=1, target="sm_90a"), X.half()), X @ X.T + (X + 1) @ (X + 1).T)


@pytest.mark.parametrize("q_len", [64, 200])
def test_a_tile_that_ends_a_trip_leaves_in_the_next(q_len):
    def adds(disable):
        function = tilec.jit(attention_backward.attention_backward.func, pass_configs={"tilec.disable": disable})
        kernel = function.compile(batch=1, q_len=q_len, kv_len=128, heads=2, kv_heads=1, dim=64)
        assert not any(each.serializes_gemms for each in kernel.resources.values())
        return kernel.asm["ptx"].count("cp.reduce.async.bulk")

    # The last trip's tile leaves after the loop.
    assert adds([]) > adds(["late_stores"]) > 0
    attention_backward.check(run, q_len=q_len, kv_len=128, heads=2, kv_heads=1, causal=False)


@pytest.mark.parametrize(("example", "is_held"), [(attention.attention, True), (attention_fp8.attention_fp8, False)])
def test_a_wait_is_held_back_unless_the_work_ahead_of_it_far_outlasts_the_gemms(example, is_held):
    dtype = torch.float16 if is_held else torch.float8_e4m3fn
    Q = torch.empty((1, 512, 2, 128), dtype=dtype)
    assert ("pmevent" in example.compile(Q, Q, Q, dtype=dtype).asm["ptx"]) == is_held
