"""Programs give the answers of their sequential reading. These run in the simulator."""

import numpy as np

import tilec
import tilec.language as T
from language.tracing import traced

MATRIX = np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 101 - 50
NUMBERS = np.arange(64, dtype=np.int32) * 7 % 23 - 11


def run(body, threads=32):
    """The two tensors after one block has run `body`."""
    A, N = MATRIX.copy(), NUMBERS.copy()
    tilec.compile(traced(body, threads, blocks=1), target="sm_90a").simulate(A, N)
    return A, N


def agrees_with_python(body):
    """Runs `body` on one thread, and as plain Python with `variable` standing for `T.alloc_var`."""
    expected = NUMBERS.tolist()
    body(expected, lambda value: value)

    def kernel(A, N):
        T.macro(body)(N, lambda value: T.alloc_var(T.int32, value))

    assert run(kernel, threads=1)[1].tolist() == expected != NUMBERS.tolist()


def test_jumps():
    @agrees_with_python
    def _(N, variable):
        total = variable(0)
        for i in range(20, 2, -3):
            if N[i] % 3 == 0:
                continue
            for j in range(i):
                if N[j] > 8 and j > 5:
                    break
                elif N[j] < 0:
                    continue
                total += N[j] // 2
            N[32 + i] = total
            if total > 60:
                break
        k = variable(0)
        while True:
            k += 1
            if N[k] < -9:
                break
        while k < 40 and N[k] != 4:
            k += 2
            if k % 3:
                continue
            N[63] += k


def test_operators():
    @agrees_with_python
    def _(N, variable):
        for i in range(16):
            a, b = N[i], N[i + 16]
            N[32 + i] = (a // b + a % b * 100 if b else -1) + (a >> 1) * 1000 + (~a & 5) - abs(b) ** 2
            N[48 + i] = max(a, b, -3) - min(a, 0) + (not a) + (-4 <= a < b or a == 6)
            N[i], N[i + 16] = N[i + 16], N[i]


def test_thread_return():
    def body(A, N):
        t = T.get_thread_binding()
        for k in range(4):
            if t % 5 == k:
                T.thread_return()
            A[t, k] = 99
        N[t] = 99

    A, N = run(body)
    assert (A[:32, :4] == 99).sum(axis=1).tolist() == [t % 5 for t in range(32)]
    assert np.flatnonzero(N == 99).tolist() == list(range(4, 32, 5))


def test_slices_limit_a_copy():
    def body(A, N):
        tile = T.alloc_shared((64,), T.float32)
        T.annotate_safe_value({A: -7})
        T.copy(A[0, 0 : N[2] + 2], tile)
        T.copy(tile, A[1, :])
        T.copy(tile[0 : N[2]], A[2, 10])
        T.fill(A[3, 4 : N[3]], 1)
        for i in T.Parallel(N[3]):
            A[4, i] = i

    expected = MATRIX.copy()
    expected[1], expected[1, :5] = -7, MATRIX[0, :5]
    expected[2, 10:13], expected[3, 4:10], expected[4, :10] = MATRIX[0, :3], 1, range(10)
    np.testing.assert_array_equal(run(body)[0], expected)


def test_reductions_and_scans():
    def body(A, N):
        x, rows, columns = (
            T.alloc_fragment((8, 24), "float32"),
            T.alloc_fragment(8, "float32"),
            T.alloc_shared(24, "int32"),
        )
        T.copy(A[0, 0], x)
        T.fill(rows, 10)
        T.reduce_sum(x, rows, clear=False)
        T.reduce_absmax(x, columns, dim=0)
        staged = T.alloc_shared((8, 24), "float32")
        T.copy(x, staged)
        T.cumsum(staged[:, 4:21], dim=1, reverse=True)
        T.copy(rows, A[8, 0])
        T.copy(columns, N[0])
        T.copy(staged, A[16, 0])

    (A, N), x = run(body, threads=64), MATRIX[:8, :24]
    np.testing.assert_array_equal(A[8, :8], x.sum(axis=1) + 10)
    np.testing.assert_array_equal(N[:24], np.abs(x).max(axis=0))
    np.testing.assert_array_equal(A[16:24, 4:21], x[:, 20:3:-1].cumsum(axis=1)[:, ::-1])


def test_a_layout_permutes_a_global_tensor():
    def body(A, N):
        T.annotate_layout({A: lambda i, j: [j, i]})
        tile = T.alloc_shared((2, 32), T.float32)
        T.copy(A[3, 48], tile)
        T.copy(tile[1, :], N[0])

    assert run(body)[1][:32].tolist() == [*MATRIX[48:, 4], *[0] * 16]


def test_a_persistent_loop_visits_each_point_once():
    def body(A, N):
        for i, j in T.Persistent([5, 7], 32, T.get_thread_binding(), group_size=4):
            T.atomic_add(N[i * 8 + j], 1)

    np.testing.assert_array_equal((run(body)[1] - NUMBERS).reshape(8, 8), np.pad(np.ones((5, 7)), ((0, 3), (0, 1))))


def test_narrow_arithmetic():
    def body(A, N):
        big = T.uint8(N[3] * 20)
        wrapped = big + big
        N[0], N[1], N[2] = T.int32(big + big), wrapped, T.popcount(T.int8(N[4] - 7)) + T.clz(big)

    assert run(body, threads=1)[1][:3].tolist() == [400, 144, (int(NUMBERS[4]) - 7 & 255).bit_count()]


def test_patches():
    @T.prim_func
    def program(image: T.Tensor((2, 5, 5, 2), T.float32), out: T.Tensor((32, 32), T.float32)):
        with T.Kernel(1):
            tile = T.alloc_shared((32, 32), T.float32)
            T.im2col(image, tile, 0, 0, 3, 2, 1, 1)
            T.transpose(tile, out)

    image = MATRIX.ravel()[:100].reshape(2, 5, 5, 2).copy()
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1), (0, 0)))
    rows = [padded[n, y : y + 3, x : x + 3].ravel() for n in range(2) for y in (0, 2, 4) for x in (0, 2, 4)]
    out = tilec.compile(program, out_idx=1, target="sm_90a").simulate(image)
    np.testing.assert_array_equal(out.T, np.pad(rows, (0, 14)))
