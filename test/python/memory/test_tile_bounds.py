"""Indices that leave a shared tile, a fragment or a local buffer: refused, confined or reported."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import assert_equal, random, run
from tilec.errors import MemoryAccessError

TARGETS = ["sm_90a", "cpu", pytest.param("gfx942", marks=pytest.mark.full)]
SCOPES = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}


def call(program, target, *arguments):
    kernel = tilec.compile(program, out_idx=-1, target=target)
    runner = kernel if target == "cpu" else kernel.simulate if target == "gfx942" else lambda *a: run(kernel, *a)
    return runner(*arguments), kernel


def remarks_of(kernel):
    return " ".join(map(str, kernel.remarks))


def refusal(program, target="sm_90a"):
    with pytest.raises(tilec.CompileError, match="is outside the shape") as caught:
        tilec.compile(program, target=target)
    return caught.value.lines[0].text


@pytest.mark.parametrize("target", TARGETS)
def test_a_fragment_that_is_written_and_read_past_its_end_grows(target):
    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            short = T.alloc_fragment((8,), "float32")
            T.clear(short)
            for i in T.Parallel(64):
                short[i] = X[i]
            for i in T.Parallel(64):
                Y[i] = short[i] * 2

    x = random(64)
    y, kernel = call(main, target, x)
    assert_equal(y, x * 2)
    assert "gets the shape (64,)" in remarks_of(kernel)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("scope", SCOPES)
def test_stores_past_the_end_are_dropped(scope, target):
    @T.prim_func
    def main(X: T.Tensor((256,), "float32"), Y: T.Tensor((2, 128), "float32")):
        with T.Kernel(1):
            a, b = SCOPES[scope]((128,), "float32"), SCOPES[scope]((128,), "float32")
            T.fill(b, 2)
            for i in T.Parallel(256):
                a[i] = X[i]
            T.copy(a, Y[0, :])
            T.copy(b, Y[1, :])

    x = random(256)
    y, kernel = call(main, target, x)
    assert_equal(y, torch.stack([x[:128], torch.full((128,), 2.0)]))
    assert "a[128] is outside the shape (128,), so the store is dropped" in remarks_of(kernel)


def differences(scope, how):
    """Each form gives `x[i + 1] - x[i]`, and 0 in the last place."""

    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), n: T.int32, Y: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            tile, held = SCOPES[scope]((128,), "float32"), T.alloc_fragment((128,), "float32")
            T.copy(X, tile)
            T.clear(held)
            for i in T.Parallel(128):
                if how == "if":
                    if i < 127:
                        held[i] = tile[i + 1] - tile[i]
                elif how == "run-time if":
                    if i < n:
                        held[i] = tile[i + 1] - tile[i]
                elif how == "continue":
                    if i == 127:
                        continue
                    held[i] = tile[i + 1] - tile[i]
                elif how == "choice":
                    held[i] = T.if_then_else(i + 1 < 128 and n > 0, tile[i + 1] - tile[i], 0)
                elif how == "later choice":
                    step = tile[i + 1] - tile[i]
                    held[i] = T.if_then_else(i < 127, step, 0)
                elif how == "product":
                    held[i] = (tile[i + 1] - tile[i]) * T.cast(i < n, "float32")
                else:
                    held[i] = tile[i + 1] - tile[i]
            if how == "later store":
                for i in T.Parallel(1):
                    held[127 + i] = 0
            if how == "later loop":
                for i in T.Parallel(128):
                    Y[i] = T.if_then_else(i < 127, held[i], 0)
            else:
                T.copy(held, Y)

    return main


GUARDS = ["if", "run-time if", "continue", "choice"]


@pytest.mark.parametrize("target", ["sm_90a", pytest.param("cpu", marks=pytest.mark.full)])
@pytest.mark.parametrize("scope", ["shared", pytest.param("fragment", marks=pytest.mark.full)])
@pytest.mark.parametrize("how", [*GUARDS, "later choice", "product", "later store", "later loop"])
def test_a_guarded_or_masked_read_past_the_end_is_harmless(how, scope, target):
    x = random(128)
    y, kernel = call(differences(scope, how), target, x, 127)
    assert_equal(y, torch.cat([x.diff(), torch.zeros(1)]))
    assert ("is outside" in remarks_of(kernel)) == (how not in GUARDS)


@pytest.mark.parametrize("target", ["sm_90a", "cpu", "gfx942"])
@pytest.mark.parametrize("scope", SCOPES)
def test_a_read_past_the_end_whose_value_is_used_is_refused(scope, target):
    assert refusal(differences(scope, "unmasked"), target) == "held[i] = tile[i + 1] - tile[i]"


def sum_of_too_many():
    @T.prim_func
    def main(X: T.Tensor((128, 8), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            tx, row, total = T.get_thread_binding(), T.alloc_local((8,), "float32"), T.alloc_var("float32")
            for k in T.serial(8):
                row[k] = X[tx, k]
            for k in T.serial(9):
                total += row[k]  # here
            Y[tx] = total

    return main


def more_threads_than_elements():
    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), Y: T.Tensor((1024, 128), "float32")):
        with T.Kernel(1024) as bx:
            tx, tile = T.get_thread_binding(), T.alloc_shared((64,), "float32")
            T.copy(X, tile)
            Y[bx, tx] = tile[tx]  # here

    return main


def reduction_of_too_many():
    @T.prim_func
    def main(X: T.Tensor((16, 32), "float32"), Y: T.Tensor((16,), "float32")):
        with T.Kernel(1):
            tile, wide = T.alloc_shared((16, 32), "float32"), T.alloc_fragment((16, 64), "float32")
            sums = T.alloc_fragment((16,), "float32")
            T.copy(X, tile)
            for i, j in T.Parallel(16, 64):
                wide[i, j] = tile[i, j]  # here
            T.reduce_sum(wide, sums, dim=1)
            T.copy(sums, Y)

    return main


def index_that_counts_on_a_carry():
    @T.prim_func
    def main(X: T.Tensor((256,), "float32"), Y: T.Tensor((16, 16), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((16, 16), "float32")
            for i in T.Parallel(256):
                tile[0, i] = X[i]  # here
            T.copy(tile, Y)

    return main


def gemm_past_its_operand():
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.clear(c)
            for k in T.serial(3):
                T.gemm(a[:, k * 32 : k * 32 + 32], a[k * 32 : k * 32 + 32, :], c)  # here
            T.copy(c, Y)

    return main


def one_barrier_too_many():
    @T.prim_func
    def main(Y: T.Tensor((1,), "float32")):
        with T.Kernel(1):
            full = T.alloc_barrier([128, 128])
            for k in T.serial(3):
                T.mbarrier_arrive(full[k])  # here
            Y[0] = 1

    return main


@pytest.mark.parametrize(
    "make",
    [
        sum_of_too_many,
        more_threads_than_elements,
        reduction_of_too_many,
        index_that_counts_on_a_carry,
        gemm_past_its_operand,
        one_barrier_too_many,
    ],
)
def test_an_overrun_with_no_answer_is_refused_at_its_line(make):
    assert refusal(make()).endswith("# here")


def test_a_range_of_threads_guards_an_access():
    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=256):
            tx, tile = T.get_thread_binding(), T.alloc_shared((128,), "float32")
            T.copy(X, tile)
            with T.ws(1):
                Y[tx - 128] = tile[255 - tx]

    x = random(128)
    y, kernel = call(main, "sm_90a", x)
    assert_equal(y, x.flip(0))
    assert not kernel.remarks


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("allocate", "size"), [(T.alloc_local, 4), (T.alloc_local, 80), (T.alloc_fragment, 64)])
def test_a_run_time_index_stays_in_its_registers(allocate, size, target):
    @T.prim_func
    def main(At: T.Tensor((2,), "int32"), Y: T.Tensor((3, size), "int32")):
        with T.Kernel(1, threads=32):
            a, b = allocate((size,), "int32"), allocate((size,), "int32")
            T.fill(a, 1)
            T.fill(b, 2)
            a[At[0]] = 7
            b[At[0]] = 8
            for k in T.serial(size):
                Y[0, k], Y[1, k], Y[2, k] = a[k], b[k], a[At[1]]

    for at in (size, size + 3, 1 << 20, 2):
        expected = torch.tensor([1, 2, 0])[:, None].repeat(1, size)
        if at < size:
            expected[:, at], expected[2] = torch.tensor([7, 8, 7]), 7
        y, _ = call(main, target, torch.tensor([at, at], dtype=torch.int32))
        assert_equal(y, expected)


def gathering(kind, size=96):
    @T.prim_func
    def main(At: T.Tensor((32,), "int32"), Y: T.Tensor((3, 96), "int32")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            before, tile = T.alloc_shared((96,), "int32"), T.alloc_shared((size,), "int32")
            after = T.alloc_shared((96,), "int32")
            T.fill(before, 1)
            T.fill(tile, 2)
            T.fill(after, 3)
            T.sync_threads()
            at = At[tx]
            if kind == "load":
                Y[1, tx] = tile[at] + after[tx] + before[tx]
            elif kind == "masked load":
                value = tile[at]
                Y[1, tx] = T.if_then_else(at < size, value, 5)
            elif kind == "store":
                tile[at] = 4
            else:
                T.atomic_add(tile[at], 4)
            T.sync_threads()
            T.copy(before, Y[0, :])
            T.copy(tile[0:32], Y[1, 32:64])
            T.copy(after, Y[2, :])

    return main


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
@pytest.mark.parametrize(("kind", "size"), [("load", 96), ("store", 96), ("atomic", 96), ("store", 90)])
def test_the_simulator_reports_an_access_to_a_neighbour_or_to_padding(kind, size, target):
    kernel, at = tilec.compile(gathering(kind, size), out_idx=-1, target=target), torch.arange(32, dtype=torch.int32)
    kernel.simulate(at + size - 32)
    for stray in (at + size - 31, at + size) + (at - 32,) * (size == 96):
        with pytest.raises(MemoryAccessError, match=rf"(?s)of 'tile', which has {4 * size} bytes.*tile\[at\]"):
            kernel.simulate(stray)


def test_a_gather_that_is_masked_afterwards_stays_in_its_tile():
    at = torch.arange(80, 112, dtype=torch.int32)
    assert_equal(call(gathering("masked load"), "sm_90a", at)[0][1, :32], torch.where(at < 96, 2, 5))


def test_the_simulator_reports_a_gemm_that_leaves_its_operand():
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), stage: T.int32, Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((2, 64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(a)
            T.copy(A, b)
            T.gemm(a[stage, :, :], b, c, clear_accum=True)
            T.copy(c, Y)

    with pytest.raises(MemoryAccessError, match="of 'a', which has 16384 bytes"):
        tilec.compile(main, out_idx=-1, target="sm_80").simulate(random((64, 64), "float16"), 2)


@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_accesses_that_llvm_lifts_or_merges_are_not_reported(target):
    @T.prim_func
    def main(X: T.Tensor((32,), "int32"), n: T.int32, Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            tx, total = T.get_thread_binding(), T.alloc_var("int32")
            a, b = T.alloc_shared((32,), "int32"), T.alloc_shared((32,), "int32")
            if tx == 0:
                for k in T.unroll(32):
                    a[k] = 0
                for k in T.unroll(32):
                    b[k] = 0
            T.sync_threads()
            if X[tx] > 0:
                a[tx] = X[tx]
            else:
                b[tx] = X[tx]
            T.sync_threads()
            total = a[31 - tx]
            for k in T.serial(T.max(n, 1)):
                total = total * 2 + b[tx] + a[k]
            Y[tx] = total

    x = random(32, "int32")
    a, b = x.clamp(min=0), x.clamp(max=0)
    kernel = tilec.compile(main, out_idx=-1, target=target)
    assert_equal(kernel.simulate(x, 2), a.flip(0) * 4 + 3 * b + 2 * a[0] + a[1])
    with pytest.raises(MemoryAccessError, match="byte 128 of 'a'"):
        kernel.simulate(x, 33)


def test_a_loop_that_is_wider_than_its_accumulator_leaves_it_in_registers():
    operand = T.Tensor((64, 64), "float16")

    @T.prim_func
    def main(A: operand, S: T.Tensor((64,), "float32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            a, sums = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, sums, clear_accum=True)
            if S[0] < 100:
                for i, j in T.Parallel(64, 128):
                    sums[i, j] *= S[i]
            T.copy(sums, Y)

    A, S = (random((64, 64), "int32") % 8).half(), random(64)
    Y, kernel = call(main, "sm_90a", A, S)
    assert_equal(Y, A.float() @ A.float() * S[:, None])
    assert "goes through shared memory" not in remarks_of(kernel)
    assert "redux.sync.max.u32 %base" in kernel.asm["ptx"], "a wgmma's descriptors start from a uniform register"
