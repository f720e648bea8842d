"""Indices and conditions at the ends of their ranges, where a fast path could answer otherwise than the plain one."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, poisoned, random, run
from runtime.programs import needs_cpu_backend

INT_MAX = 2**31 - 1
TILE = T.Tensor((128, 128), "float16")


def square_and_product():
    A = torch.randint(-3, 4, (128, 128)).half()
    return A, A.float() @ A.float()


@T.macro
def squared(A):
    tile, product = T.alloc_shared((128, 128), "float16"), T.alloc_fragment((128, 128), "float32")
    T.copy(A, tile)
    T.gemm(tile, tile, product, clear_accum=True)
    return product


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("cpu", marks=needs_cpu_backend)])
def test_a_division_in_a_mask_stays_under_its_condition(target):
    @T.prim_func
    def sum_heads(X: T.Tensor((4, 4096), "float32"), Y: T.Tensor((4096,), "float32"), total: T.int32, parts: T.int32):
        with T.Kernel(1):
            sums = T.alloc_fragment((4096,), "float32")
            T.clear(sums)
            for k in T.serial(4):
                for i in T.Parallel(4096):
                    if parts != 0 and i >= (total + k) // parts:
                        sums[i] += X[k, i]
            T.copy(sums, Y)

    kernel, X = tilec.compile(sum_heads, target=target), random((4, 4096), "int32").float()
    for total, parts in (5000, 0), (5000, 3), (9000, 2), (-5000, -2):
        Y = poisoned(4096)
        kernel(X, Y, total, parts) if target == "cpu" else run(kernel, X, Y, total, parts)
        limits = torch.tensor([(total + k) // parts if parts else 4096 for k in range(4)])
        assert_equal(Y, (X * (torch.arange(4096) >= limits[:, None])).sum(0))


def test_a_shift_in_a_mask_stays_under_its_condition():
    @T.prim_func
    def sum_heads(X: T.Tensor((4, 4096), "float32"), Y: T.Tensor((4096,), "float32")):
        with T.Kernel(1):
            sums = T.alloc_fragment((4096,), "float32")
            T.clear(sums)
            for k in T.unroll(4):
                for i in T.Parallel(4096):
                    if k * k != 9 and i < 1 << k * 11:
                        sums[i] += X[k, i]
            T.copy(sums, Y)

    X, Y = random((4, 4096), "int32").float(), poisoned(4096)
    run(tilec.compile(sum_heads, target="sm_90a"), X, Y)
    assert_equal(Y, (X * (torch.arange(4096) < torch.tensor([[1], [2048], [4096], [0]]))).sum(0))


def test_a_division_in_the_index_of_a_store_stays_under_its_condition():
    @T.prim_func
    def place(A: TILE, C: T.Tensor((256, 128), "float16"), total: T.int32, parts: T.int32):
        with T.Kernel(1):
            product = squared(A)
            for i, j in T.Parallel(128, 128):
                if parts != 0:
                    C[total // parts + i, j] = product[i, j]

    kernel, (A, product) = tilec.compile(place, target="sm_90a"), square_and_product()
    for parts in 0, 5:
        C, wanted = poisoned((256, 128), "float16"), poisoned((256, 128))
        run(kernel, A, C, 50, parts)
        if parts:
            wanted[10:138] = product
        assert_equal(C, wanted)


@pytest.mark.parametrize(("seed", "factor"), [(3_000_000_000, 2654435761), (2**31 - 100, 1), (5, 1)])
def test_a_mask_that_wraps_round_is_kept(seed, factor):
    def kept(seed, index):
        return T.cast(seed + T.cast(index, "uint32") * T.uint32(factor), "int32") < 10**9

    @T.prim_func
    def drop(A: TILE, Sums: T.Tensor((4096,), "float32"), C: TILE, seed: T.uint32):
        with T.Kernel(1):
            sums = T.alloc_fragment((4096,), "float32")
            T.clear(sums)
            for k in T.serial(4):
                for i in T.Parallel(4096):
                    sums[i] += T.if_then_else(kept(seed, k * 4096 + i), k + 1, 0)
            T.copy(sums, Sums)
            product = squared(A)
            for i, j in T.Parallel(128, 128):
                if kept(seed, i * 128 + j):
                    C[i, j] = product[i, j]

    (A, product), sums, C = square_and_product(), poisoned(4096), poisoned((128, 128), "float16")
    run(tilec.compile(drop, target="sm_90a"), A, sums, C, seed)
    mask = (seed + torch.arange(128 * 128) * factor).int() < 10**9
    assert_equal(sums, (mask.view(4, 4096) * torch.arange(1, 5)[:, None]).sum(0))
    assert_equal(C, product.where(mask.view(128, 128), torch.nan))


@pytest.mark.parametrize("row", [0, 2**31, 2**32, 2**63 - 1, -(2**32), -(2**63)])
def test_tma_takes_a_wide_index_whole(row):
    @T.prim_func
    def move(A: TILE, Row: T.Tensor((1,), "int64"), Loaded: TILE, Stored: TILE):
        with T.Kernel(1):
            tile, ones = T.alloc_shared((128, 128), "float16"), T.alloc_shared((128, 128), "float16")
            for _ in T.Pipelined(2, num_stages=2):
                T.copy(A[Row[0], 0], tile)
                T.copy(tile, Loaded, disable_tma=True)
            T.fill(ones, 1)
            T.copy(ones, Stored[Row[0], 0])

    kernel, A = tilec.compile(move, target="sm_90a"), random((128, 128), "float16")
    assert "bulk.tensor.2d.shared" in kernel.asm["ptx"] and "bulk.tensor.2d.global" in kernel.asm["ptx"]
    loaded, stored = poisoned((128, 128), "float16"), poisoned((128, 128), "float16")
    run(kernel, A, torch.tensor([row]), loaded, stored)
    assert_equal(loaded, torch.zeros(128, 128) if row else A)
    assert_equal(stored, poisoned((128, 128)) if row else torch.ones(128, 128))


@pytest.mark.parametrize("row", [0, INT_MAX - 40, INT_MAX])
def test_a_staged_store_whose_rows_wrap_round_is_dropped(row):
    @T.prim_func
    def place(A: TILE, Row: T.Tensor((1,), "int32"), C: T.Tensor((128, 128), "float32")):
        with T.Kernel(1):
            T.copy(squared(A), C[Row[0], 0])

    kernel, (A, product), C = tilec.compile(place, target="sm_90a"), square_and_product(), poisoned((128, 128))
    assert "bulk.tensor.2d.global" in kernel.asm["ptx"]
    run(kernel, A, torch.tensor([row], dtype=torch.int32), C)
    assert_equal(C, poisoned((128, 128)) if row else product)


def hashed(number, factor):
    return T.cast(number, "uint32") * T.uint32(factor) + T.uint32(12345)


# Each is an index below 2048, from a hash and a column: in a kernel, and in PyTorch.
HASHED_INDICES = {
    "sign": (lambda h, i: T.if_then_else(T.int32(h) < 0, i, 0), lambda h, i: i * (h >= 2**31)),
    "threshold": (lambda h, i: T.if_then_else(h < T.uint32(3865470566), i, 0), lambda h, i: i * (h < 3865470566)),
    "quotient": (lambda h, i: T.int32(h) // 3 % 512 * 4 + i % 4, lambda h, i: h.int() // 3 % 512 * 4 + i % 4),
    "remainder": (lambda h, i: T.int32(h) % 3 * 4 + i % 4, lambda h, i: h.int() % 3 * 4 + i % 4),
    "wide": (lambda h, i: (T.int64(T.int32(h)) >> 32) * -4 + i, lambda h, i: (h >= 2**31) * 4 + i),
}


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("cpu", marks=needs_cpu_backend)])
@pytest.mark.parametrize("factor", [1103515245, 3145728])
@pytest.mark.parametrize("use", HASHED_INDICES)
def test_the_lanes_of_a_vector_keep_their_own_hashes(use, factor, target):
    in_kernel, in_torch = HASHED_INDICES[use]

    @T.prim_func
    def gather(X: T.Tensor((2048,), "float32"), Y: T.Tensor((8, 1024), "float32")):
        with T.Kernel(8) as b:
            for i in T.Parallel(1024):
                Y[b, i] = X[in_kernel(hashed(b * 1024 + i, factor), i)]

    kernel, X, Y = tilec.compile(gather, target=target), random(2048), poisoned((8, 1024))
    kernel(X, Y) if target == "cpu" else run(kernel, X, Y)
    numbers = torch.arange(8192).view(8, 1024)
    assert_equal(Y, X[in_torch((numbers * factor + 12345) % 2**32, numbers % 1024)])


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("cpu", marks=needs_cpu_backend)])
def test_remainders_and_shifts_of_any_size(target):
    numbers = T.Tensor((128,), "int32")

    @T.prim_func
    def apply(Keys: numbers, Amounts: numbers, Y: T.Tensor((4, 128), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(128):
                Y[0, i] = Amounts[Keys[i] % 3]
                Y[1, i] = Keys[i] << Amounts[i]
                Y[2, i] = Keys[i] >> Amounts[i]
                Y[3, i] = T.uint32(Keys[i]) >> Amounts[i]

    keys, amounts = torch.randint(-(2**31), 2**31, (128,)), torch.arange(128) % 50
    keys[:2] = torch.tensor([-(2**31), INT_MAX])
    kernel, Y = tilec.compile(apply, target=target), poisoned((4, 128), "int32")
    kernel(keys.int(), amounts.int(), Y) if target == "cpu" else run(kernel, keys.int(), amounts.int(), Y)
    assert_equal(Y, torch.stack([amounts[keys % 3], keys << amounts, keys >> amounts, keys % 2**32 >> amounts]))


def test_a_step_known_only_at_run_time_may_have_either_sign():
    @T.prim_func
    def visit(Y: T.Tensor((16,), "int32"), start: T.int32, stop: T.int32, step: T.int32):
        with T.Kernel(1, threads=1):
            count = T.alloc_var("int32", 0)
            for k in range(start, stop, step):
                Y[count] = k
                count += 1

    kernel = tilec.compile(visit, target="sm_90a")
    for bounds in (10, 0, -2), (10, -3, -4), (0, 10, 3), (0, 10, -1), (10, 0, 1), (4, 4, -1), (9, 0, 0):
        Y, wanted = poisoned(16, "int32"), list(range(*bounds)) if bounds[2] else []
        run(kernel, Y, *bounds)
        assert Y.tolist() == wanted + [-1] * (16 - len(wanted))


@pytest.mark.parametrize("terms", [[0x80000005], [0x7FFFFFF0, 0x15]])
@pytest.mark.parametrize("target", ["sm_90a", pytest.param("cpu", marks=needs_cpu_backend)])
def test_an_unsigned_sum_may_wrap_round_into_a_tensor(target, terms):
    @T.prim_func
    def program(X: T.Tensor((64,), "uint32"), A: T.Tensor((100,)), Y: T.Tensor((2, 64))):
        with T.Kernel(1, threads=64):
            thread, kept = T.get_thread_binding(), T.alloc_var("uint32")
            kept = sum(map(T.uint32, terms), X[thread] + 1)
            Y[0, thread], Y[1, thread] = A[sum(map(T.uint32, terms), X[thread])], A[kept]

    kernel = tilec.compile(program, out_idx=2, target=target, pass_configs={"tilec.disable": "bounds_guards"})
    X, A = (torch.arange(64) + 2**31).to(torch.uint32), random(100)
    assert_equal(kernel(X, A) if target == "cpu" else run(kernel, X, A), torch.stack([A[5:69], A[6:70]]))
