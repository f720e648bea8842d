"""Calls of C++: what is passed, what is learned of their effects, errors, and the cache."""

import re

import pytest
import torch

import harness
import tilec
import tilec.language as T
from harness import poisoned, random
from language.running import assert_equal, compiled, run
from tilec.backends.nvidia.foreign import clang
from tilec.errors import CompileError
from tilec.runtime import cache

needs_clang = pytest.mark.skipif(
    not (clang.find_clang() and clang.find_headers()), reason="needs Clang 22 and the headers of CUDA"
)

HELPERS = r"""
namespace mine {
template <int N, typename T> __device__ T scaled(T x) { return T(float(x) * N); }
__device__ void order(int &low, int &high) { if (low > high) { int was = low; low = high; high = was; } }
template <int N> __device__ int total(const int (&values)[N]) {
  int sum = 0;
  for (int value : values) sum += value;
  return sum;
}
__device__ void load4(int *into, const int *from) { *(int4 *)into = __ldg((const int4 *)from); }
}
"""


@needs_clang
def test_templates_references_arrays_and_headers():
    def body(X, H, Out, Halves):
        T.import_source(HELPERS)
        t, own = T.get_thread_binding(), T.alloc_local((4,), T.int32)
        T.call_extern("handle", "mine::load4", T.address_of(own[0]), T.address_of(X[t, 0]))
        Out[0, t] = T.call_extern(T.int32, "mine::total", own.data)
        T.call_extern("handle", "mine::order", own[0], own[1])
        Out[1, t], Out[2, t] = own[0], own[1]
        Out[3, t] = T.call_extern(T.int32, "mine::scaled<3>", own[2])
        Out[4, t] = T.call_extern(T.uint32, "__byte_perm", X[t, 3], 0, 0x4440)
        Halves[t] = T.call_pure_extern(T.float16, "mine::scaled<2>", H[t])

    X, H = random((128, 4), "int32"), random(128, "float16")
    Out, Halves = poisoned((5, 128), "int32"), poisoned(128, "float16")
    ptx = run(body, X, H, Out, Halves).asm["ptx"]
    assert_equal(Out, torch.stack([X.sum(1), X[:, :2].amin(1), X[:, :2].amax(1), 3 * X[:, 2], X[:, 3] & 255]))
    assert_equal(Halves, 2 * H)
    assert "call" not in ptx.partition(".file")[0] and ".local" not in ptx


@needs_clang
def test_effects_follow_from_the_code():
    source = """
    __device__ float twice(float x) { return 2 * x; }
    __device__ float mirrored(const float *tile) { return tile[127 - threadIdx.x]; }
    __device__ int count(int *counter) { return atomicAdd(counter, 1); }
    """

    def body(X, Out, Counts, Sums):
        T.import_source(source)
        t, tile = T.get_thread_binding(), T.alloc_shared((128,), T.float32)
        rows, sums = T.alloc_fragment((8, 128), T.float32), T.alloc_fragment((8,), T.float32)
        for i, j in T.Parallel(8, 128):
            rows[i, j] = T.call_extern(T.float32, "twice", X[i, j])
        T.copy(X[0, :], tile)
        Out[t] = T.call_extern(T.float32, "mirrored", tile.data)
        T.reduce_sum(rows, sums, dim=1)
        for i in T.Parallel(8):
            sums[i] += T.call_extern(T.int32, "count", T.address_of(Counts[i]))
        T.copy(sums, Sums)

    X, Out, Counts, Sums = random((8, 128), "int8").float(), poisoned(128), random(8, "int32"), poisoned(8)
    before = Counts.clone()
    assert "ld.global.v4" in run(body, X, Out, Counts, Sums).asm["ptx"].replace(".nc", "")
    assert_equal(Out, X[0].flip(0))
    assert_equal(Counts, before + 1)
    assert_equal(Sums, 2 * X.sum(1) + before)


@needs_clang
@pytest.mark.full
def test_a_prelude_sees_the_launch_as_it_is_written():
    prelude = "__device__ int place() { return ((blockIdx.y * 100 + blockIdx.x) * 100 + threadIdx.y) * blockDim.x; }"

    @T.prim_func
    def main(Out: T.Tensor((3, 4, 4, 16), T.int32)):
        with T.Kernel(4, 3, threads=(16, 4), prelude=prelude) as (bx, by):
            T.use_swizzle(2)
            Out[by, bx, T.get_thread_binding(1), T.get_thread_binding(0)] = T.call_extern("int32", "place")

    Out = poisoned((3, 4, 4, 16), "int32")
    harness.run(tilec.compile(main), Out)
    by, bx, ty = torch.meshgrid(torch.arange(3), torch.arange(4), torch.arange(4), indexing="ij")
    assert_equal(Out, (((by * 100 + bx) * 100 + ty) * 16)[..., None])


WGMMA = """
__device__ void multiply(float *sums, half_t *a, half_t *b) {
  tl::GmmaDescriptor left, right;
  tl::initialize_wgmma_descriptor<1, 1, 64>(left, a);
  tl::initialize_wgmma_descriptor<1, 1, 64>(right, b);
  uint32_t held[4];
  int row = tl::get_warp_idx() * 16 + tl::get_lane_idx() % 16;
  tl::ptx_ldmatrix_x4(a + row * 64 + ((6 + tl::get_lane_idx() / 16) ^ row % 8) * 8, held);
  constexpr auto F16 = tl::DataType::kFloat16, F32 = tl::DataType::kFloat32;
  tl::warpgroup_fence_operand(sums, 24);
  tl::warpgroup_arrive();
  for (int k = 0; k < 3; ++k)
    tl::wgmma_ss<F16, F16, F32, 64, 48, 16, false, false>(left + 2 * k, right + 2 * k, (uint32_t *)sums, true);
  tl::wgmma_rs<F16, F16, F32, 64, 48, 16, false, false>(held, right + 6, (uint32_t *)sums, true);
  tl::warpgroup_commit_batch();
  tl::warpgroup_wait<0>();
  tl::warpgroup_fence_operand(sums, 24);
}
"""


@needs_clang
@pytest.mark.full
def test_a_helper_multiplies_tiles_into_a_fragment():
    def body(A, B, C):
        T.import_source(WGMMA)
        a, b = T.alloc_shared((64, 64), T.float16), T.alloc_shared((48, 64), T.float16)
        c = T.alloc_fragment((64, 48), T.float32)
        for i, j in T.Parallel(64, 64):
            a[i, j] = A[i, j]
        T.copy(B, b)
        T.gemm(a, b, c, transpose_B=True, clear_accum=True)
        for i, j in T.Parallel(64, 64):
            a[i, j] = 2 * A[i, j]
        T.call_extern("handle", "multiply", c.data, T.access_ptr(a, "r"), T.access_ptr(b, "r"))
        T.copy(c, C)

    A, B, C = random((64, 64), "int8").half(), random((48, 64), "int8").half(), poisoned((64, 48))
    kernel = run(body, A, B, C, target="sm_90a")
    assert_equal(C, 3 * A.float() @ B.float().T)
    assert ".local" not in kernel.asm["ptx"]


@needs_clang
def test_an_error_shows_the_line_of_cpp_and_of_the_call():
    def body(Out):
        T.import_source("__device__ int fine() { return 1; }\ntemplate <class T> __device__ T f(T x) { return x.y; }")
        Out[0] = T.call_extern(T.int32, "fine")
        Out[1] = T.call_extern(T.int32, "f", 1)  # here

    with pytest.raises(CompileError, match=r"source 1:2:\d+: error.*\n.*return x\.y;") as caught:
        compiled(body, poisoned(2, "int32"))
    assert caught.value.lines[0].text.endswith("# here")


@needs_clang
@pytest.mark.full
def test_a_function_without_a_body_is_refused_until_it_gets_one(tmp_path, monkeypatch):
    def body(Out):
        T.import_source("__device__ int absent();")
        Out[0] = T.call_extern(T.int32, "absent")

    with pytest.raises(CompileError, match="declared but never defined"):
        compiled(body, poisoned(1, "int32"))
    (tmp_path / "the body.h").write_text("__device__ int absent() { return 7; }")
    monkeypatch.setenv("TILEC_CLANG_FLAGS", f"-include '{tmp_path}/the body.h'")
    run(body, Out := poisoned(1, "int32"), threads=1)
    assert Out.item() == 7


@needs_clang
@pytest.mark.full
@pytest.mark.parametrize("by_flag", [True, False])
def test_an_included_file_is_in_the_cache_key(by_flag, tmp_path, monkeypatch):
    def body(Out):
        T.import_source(None if by_flag else '// 100% "quoted" \\n\n#include "outer.h"')
        Out[0] = T.call_extern(T.int32, "answer")

    def answer():
        Out = poisoned(1, "int32")
        flags = ["-include", str(tmp_path / "outer.h")] if by_flag else [f"-I{tmp_path}"]
        run(body, Out, threads=1, compile_flags=[*flags, "-DFACTOR=2"])
        return Out.item()

    monkeypatch.setattr(cache, "_enabled", True)
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "outer.h").write_text('#include "inner.h"\n__device__ int answer() { return FACTOR * BASE; }')
    (tmp_path / "inner.h").write_text("#define BASE 21")
    assert [answer(), answer()] == [42, 42] and len(list((tmp_path / "cache").glob("*.binary"))) == 1
    (tmp_path / "inner.h").write_text("#define BASE 4")
    assert answer() == 8


def test_without_clang_the_error_says_how_to_get_it(monkeypatch):
    def body(Out):
        Out[0] = T.call_extern(T.int32, "mine")  # here

    monkeypatch.setattr(clang, "find_clang", lambda: None)
    with pytest.raises(CompileError, match="install clang-22") as caught:
        compiled(body, poisoned(1, "int32"))
    assert caught.value.lines[0].text.endswith("# here")
    with pytest.raises(CompileError, match=r"gfx942 has no calls of CUDA C\+\+"):
        compiled(body, poisoned(1, "int32"), target="gfx942")


@needs_clang
@pytest.mark.full
def test_memories_of_its_own_and_narrow_types_without_cutlass(monkeypatch):
    source = """
    __constant__ int table[4] = {3, 1, 4, 1};
    __device__ __noinline__ int look_up(int i) { return table[i % 4]; }
    __device__ float mirrored(float x) {
      __shared__ float own[128];
      own[threadIdx.x] = x;
      __syncthreads();
      return own[127 - threadIdx.x];
    }
    __device__ bool both(bool a, signed char b) { return a && b < 0; }
    __device__ __half2 doubled(__half2 a) { return __hadd2(a, a); }
    __device__ fp8_e4_t narrowed(bfloat16_t a) { return fp8_e4_t(float(a)); }
    __device__ void add(float *to, float x) { __stcg(to, x + __ldca(to)); }
    """

    def body(X, Out):
        T.import_source(source)
        t, tile = T.get_thread_binding(), T.alloc_shared((128,), T.float32)
        T.copy(X, tile)
        Out[0, t] = T.call_extern("int32", "look_up", t)
        Out[1, t] = T.call_extern("float32", "mirrored", tile[t]) + tile[t]
        Out[2, t] = T.call_extern("bool", "both", t > 3, T.int8(X[t]))
        Out[3, t] = T.extract_lane(T.call_extern("float16x2", "doubled", T.float16x2(X[t], 1)), 0)
        Out[4, t] = T.call_extern("float8_e4m3fn", "narrowed", T.bfloat16(t % 8))
        T.call_extern("handle", "add", T.address_of(Out[4, t]), X[t])

    folders = [folder for folder in clang.find_headers() if not (folder / "cutlass").exists()]
    monkeypatch.setattr(clang, "find_headers", lambda: folders)
    X, Out, t = random(128, "int8").float(), poisoned((5, 128)), torch.arange(128)
    run(body, X, Out)
    table = torch.tensor([3, 1, 4, 1])
    assert_equal(Out, torch.stack([table[t % 4], X.flip(0) + X, (t > 3) & (X < 0), 2 * X, t % 8 + X]))


@needs_clang
@pytest.mark.parametrize("step", [4, 5])
def test_a_helper_knows_the_alignment_of_its_pointers(step):
    @T.prim_func
    def main(X: T.Tensor((160,), "int32"), Y: T.Tensor((160,), "int32")):
        with T.Kernel(1, threads=32):
            T.import_source("__device__ void move(void *to, const void *from) { __builtin_memcpy(to, from, 16); }")
            t, tile = T.get_thread_binding(), T.alloc_shared((160,), "int32")
            T.clear(tile)
            T.call_extern("handle", "move", T.address_of(tile[t * step]), T.address_of(X[t * step]))
            T.copy(tile, Y)

    kernel, x, y = tilec.compile(main, target="sm_90a"), random(160, "int32"), poisoned((160,), "int32")
    harness.run(kernel, x, y)
    places = torch.arange(160)
    assert_equal(y, x * ((places % step < 4) & (places < 32 * step)))
    assert "ld.global" in kernel.asm["ptx"] and not re.search(r"(ld|st)\.\S*8\s", kernel.asm["ptx"])


@needs_clang
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = halved(x);", None),
        (r'asm volatile("{\n\tbar.sync 0;\n}");', "waits for the block's own"),
        pytest.param(r'asm volatile("{\nexit;\n}");', "relies on the block's size", marks=pytest.mark.full),
    ],
)
def test_only_what_the_instructions_say_keeps_a_producer_away(code, cause):
    # Inlining a loop leaves a label that ends in "exit".
    source = f"""
    __device__ __forceinline__ float halved(float x) {{ while (x > 1) x /= 2; return x; }}
    __device__ float changed(float x) {{ {code} return x; }}
    """

    def body(X, Out):
        T.import_source(source)
        tile = T.alloc_shared((128,), T.float32)
        for k in T.Pipelined(4, num_stages=2):
            T.copy(X[k, :], tile)
            Out[k, T.get_thread_binding()] = T.call_extern(T.float32, "changed", tile[T.get_thread_binding()])

    kernel = compiled(body, random((4, 128)), poisoned((4, 128)), target="sm_90a")
    refusals = [text for _, _, text in kernel.binary.remarks if "no producer threads" in text]
    assert any(cause in text for text in refusals) if cause else not refusals


@needs_clang
@pytest.mark.full
def test_a_call_unrolls_only_the_loops_that_index_its_registers():
    def body(X, Out):
        T.import_source(HELPERS)
        t, own = T.get_thread_binding(), T.alloc_local((4,), T.int32)
        for k in T.serial(100):
            T.call_extern("handle", "mine::load4", T.address_of(own[0]), T.address_of(X[k, 0]))
            Out[t] += own[0] * own[3]
            T.sync_threads()

    X, Out = random((100, 4), "int32"), torch.zeros(32, dtype=torch.int32)
    assert run(body, X, Out, threads=32).asm["ptx"].count("ld.global.nc") < 100
    assert_equal(Out, (X[:, 0] * X[:, 3]).sum())
