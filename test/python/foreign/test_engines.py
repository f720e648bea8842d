"""Tensor maps and warpgroup instructions that a program issues one at a time."""

import pytest
import torch

import tilec
import tilec.language as T
from harness import run
from tilec.backends.nvidia.foreign import clang
from tilec.tvm import tirx
from tilec.tvm.tirx.stmt_functor import ir_transform

FLOAT16, FLOAT32, SWIZZLE_128 = 6, 7, 3
needs_clang = pytest.mark.skipif(not (clang.find_clang() and clang.find_headers()), reason="needs Clang and headers")


def described(tensor, type_, box, swizzle=0, fill=0):
    rows, columns = tensor.shape
    size = tensor.dtype.bytes
    numbers = (columns, rows, size, columns * size, *box[::-1], 1, 1, 0, swizzle, 2, fill)
    return T.create_tma_descriptor(type_, 2, tensor.data, *numbers)


def test_a_gemm_of_single_instructions():
    """C is A times the transpose of B, and D is minus C times B."""
    square = T.Tensor((64, 64), T.float16)

    @T.prim_func
    def program(
        A: T.Tensor((T.dynamic("rows"), 64), T.float16), B: square, C: square, D: T.Tensor((64, 64), T.float32)
    ):
        with T.Kernel(1, threads=128):
            t, landed, tiles = T.get_thread_binding(), T.alloc_barrier([1]), T.alloc_shared((3, 64 * 64), T.float16)
            a, b = T.alloc_wgmma_desc(), T.alloc_wgmma_desc()
            c, d, halves = (T.alloc_local((32,), dtype) for dtype in (T.float32, T.float32, T.float16))
            if t == 0:
                T.mbarrier_expect_tx(landed[0], 2 * 8192)
                T.tma_load(described(A, FLOAT16, (64, 64), SWIZZLE_128), landed[0], tiles[0, :], 0, 0, 1)
                T.tma_load(described(B, FLOAT16, (64, 64), SWIZZLE_128), landed[0], tiles[1, :], 0, 0, 0)
                T.mbarrier_arrive(landed[0])
            T.mbarrier_wait_parity(landed[0], 0)
            for descriptor in (a, b):
                T.initialize_wgmma_descriptor(descriptor, tiles.access_ptr("r"), 1, 1, 64)
            T.increase_descriptor_offset(b, 8192)
            types = ("fp16", "fp16", "fp32")
            T.warpgroup_fence_operand(c)
            T.warpgroup_arrive()
            for k in T.unroll(4):
                T.ptx_wgmma_ss("float32", "m64n64k16", True, True, *types, a, 2 * k, b, 2 * k, c.data, 0, k > 0, 1, 1)
            T.warpgroup_commit_batch()
            T.warpgroup_wait(0)
            T.warpgroup_fence_operand(c, num_regs=32)
            for n in T.unroll(32):
                halves[n] = c[n]
            T.warpgroup_fence_operand(halves)
            T.warpgroup_fence_operand(d)
            T.warpgroup_arrive()
            for k in T.unroll(4):
                T.ptx_wgmma_rs("float32", "m64n64k16", False, *types, halves, 8 * k, b, 128 * k, d, 0, k > 0, False, 1)
            T.warpgroup_commit_batch()
            T.warpgroup_wait(0)
            T.warpgroup_fence_operand(d)
            for n in T.unroll(32):
                D[t // 32 * 16 + t % 32 // 4 + n % 4 // 2 * 8, n // 4 * 8 + t % 4 * 2 + n % 2] = d[n]
            for k in T.unroll(4):
                words = [T.pack_b16(halves[8 * k + n], halves[8 * k + n + 1]) for n in (0, 2, 4, 6)]
                row = T.address_of(tiles[2, (t // 32 * 16 + t % 16) * 64 + 16 * k + t % 32 // 16 * 8])
                T.call_intrin("handle", "tl.ptx_stmatrix", False, 4, row, *words, "m8n8")
            T.fence_proxy_async()
            T.sync_threads()
            if t == 0:
                T.tma_store(described(C, FLOAT16, (64, 64)), tiles[2, :], 0, 0, False, 0)
                T.tma_store_arrive()
                T.tma_store_wait(0)

    A, B = torch.randn(50, 64).half(), torch.randn(64, 64).half()
    kernel = tilec.compile(program, out_idx=[2, 3], target="sm_90a")
    C, D = run(kernel, A, B)
    torch.testing.assert_close(C, torch.nn.functional.pad(A.float() @ B.float().T, (0, 0, 0, 14)).half())
    torch.testing.assert_close(D, -C.float() @ B.float(), rtol=1e-4, atol=1e-3)
    assert all("starts at zero" in text for *_, text in kernel.remarks)


STORE = r"""
__device__ void store(const CUtensorMap &map, const float *tile) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %2}], [%1];"
               :: "l"(&map), "r"((unsigned)__cvta_generic_to_shared(tile)), "r"(0) : "memory");
}
__device__ void describe(tl::GmmaDescriptor &descriptor) { descriptor.desc_ = 3; }
"""


@needs_clang
def test_cpp_takes_a_tensor_map_and_a_descriptor():
    @T.prim_func
    def program(A: T.Tensor((8, 32), T.float32), B: T.Tensor((8, 32), T.float32)):
        with T.Kernel(1, threads=32, prelude=STORE):
            tile, descriptor = T.alloc_shared((8, 32), T.float32), T.alloc_wgmma_desc()
            T.call_extern("handle", "describe", descriptor[0])
            for i, j in T.Parallel(8, 32):
                tile[i, j] = A[i, j] * T.cast(descriptor[0], T.float32)
            T.fence_proxy_async()
            T.sync_threads()
            if T.get_thread_binding() == 0:
                T.call_extern("handle", "store", described(B, FLOAT32, (8, 32)), tile.access_ptr("r"))
                T.tma_store_arrive()
                T.tma_store_wait(0)

    A = torch.randn(8, 32)
    assert torch.equal(run(tilec.compile(program, out_idx=1, target="sm_90a"), A), 3 * A)


def one_block(body):
    @T.prim_func
    def program(A: T.Tensor((8, 32), T.float32)):
        with T.Kernel(1, threads=32):
            body(A)

    return program


def test_a_visitor_drops_the_marks_of_a_profiler():
    def body(A):
        T.evaluate(T.call_extern("handle", "mark", 1))
        A[0, T.get_thread_binding()] = 5

    def drop(node):
        is_mark = isinstance(node, tirx.Evaluate) and node.value.args[0] == tirx.StringImm("mark")
        return tirx.Evaluate(tirx.IntImm("int32", 0)) if is_mark else node

    marked = one_block(body)
    program = tirx.PrimFunc(marked.params, ir_transform(marked.body, None, drop), buffer_map=marked.buffer_map)
    assert (run(tilec.compile(program, out_idx=0))[0] == 5).all()
    with pytest.raises(tilec.CompileError, match="but not replace it"):
        ir_transform(marked.body, None, lambda node: tirx.Evaluate(node.value))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda A: described(A, FLOAT32, (8, 32), fill=1), "a fill of zeros"),
        (lambda A: described(A, FLOAT32, (8, 32), swizzle=1), "within its swizzle"),
        (lambda A: described(A, 12, (8, 32)), "must be from 0 to 9"),
        (lambda A: T.tma_store(described(A, FLOAT32, (8, 32)), A, 0, 0, 0, 0), "an address in shared memory"),
        (lambda A: T.initialize_wgmma_descriptor(T.alloc_wgmma_desc(), A), "an address in shared memory"),
    ],
)
def test_misuse_is_refused(body, message):
    with pytest.raises(tilec.CompileError, match=message):
        one_block(body)


HELPERS = r"""
__device__ void add(float *to, float x) { *to += x; }
__device__ void arrive(void *barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"((unsigned)__cvta_generic_to_shared(barrier)) : "memory");
}
"""


@needs_clang
def test_a_choice_of_addresses_a_barriers_address_and_a_start_that_a_branch_aligns():
    @T.prim_func
    def program(A: T.Tensor((32, 8), T.float32), B: T.Tensor((32,), T.float32), C: T.Tensor((32,), T.float32)):
        with T.Kernel(1, threads=32, prelude=HELPERS):
            t, tile, landed = T.get_thread_binding(), T.alloc_shared((2, 32, 4), T.float32), T.alloc_barrier([32])
            for group in T.serial(2):
                for column in T.serial(4):
                    start = 4 * group + column
                    if column == 0:
                        T.tma_copy(A[:, start : start + 4], tile[group, :, :], barrier=landed[0])
            T.call_extern("handle", "arrive", T.address_of(landed[0]))
            T.mbarrier_wait_parity(landed[0], 0)
            T.call_extern("handle", "add", T.if_then_else(t < 9, T.address_of(B[t]), T.address_of(C[t])), tile[1, t, 2])

    A, B, C = torch.randn(32, 8), torch.zeros(32), torch.zeros(32)
    run(tilec.compile(program, target="sm_90a"), A, B, C)
    assert torch.equal(B + C, A[:, 6]) and not B[9:].any() and not C[:9].any()


PICK = r"""
__device__ int pick(int a, int b, int c, int d, int n) { return n == 0 ? a : n == 1 ? b : n == 2 ? c : d; }
__device__ int choose(int a, int b, int c, int d, int n) {
  switch (n) { case 1: case 5: return a; case 2: return b; case 3: return c; case 4: return 7; default: return d; }
}
"""


@needs_clang
def test_a_choice_among_values_does_not_split_a_warp():
    @T.prim_func
    def program(A: T.Tensor((4, 64), T.int32), B: T.Tensor((2, 64), T.int32)):
        with T.Kernel(1, threads=64, prelude=PICK):
            t = T.get_thread_binding()
            values = [A[n, t] * 3 for n in (0, 1, 2, 3)]
            B[0, t] = T.call_extern("int32", "pick", *values, t % 4)
            B[1, t] = T.call_extern("int32", "choose", *values, t % 8)

    kernel, A = tilec.compile(program, out_idx=1, target="sm_90a"), torch.randperm(256).int().view(4, 64)
    rows = torch.stack([torch.arange(4).repeat(16), torch.tensor([3, 0, 1, 2, 4, 0, 3, 3]).repeat(8)])
    assert torch.equal(run(kernel, A), torch.cat([3 * A, torch.full_like(A[:1], 7)]).gather(0, rows))
    assert "brx" not in kernel.asm["ptx"] and "$L__BB" not in kernel.asm["ptx"]
