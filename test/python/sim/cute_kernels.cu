// Kernels for another compiler. Every descriptor, and every map from element to thread or lane, comes from CuTe.

#include <cuda.h>

// `fp4_shift_B` needs this to come ahead of it.
#include <cute/algorithm/tensor_algorithms.hpp>

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm100_tma.hpp>
#include <cute/arch/tmem_allocator_sm100.hpp>
#include <cute/atom/copy_traits_sm100.hpp>
#include <cute/tensor.hpp>
#include <cutlass/arch/barrier.h>

using namespace cute;

constexpr int kColumns = 128, kRowBytes = 128, kStages = 2;

// C = A @ B.T on a pair of blocks. `In` is a type as shared memory holds it, of which TMA counts `kBits`.
template <class In, class Sum, int kRows, int kBits, class Atom, class Load>
__device__ void pair_gemm(const CUtensorMap *a_map, const CUtensorMap *b_map, Sum *c, int steps) {
  constexpr int kDepth = kRowBytes / sizeof(In);
  extern __shared__ __align__(1024) uint8_t tiles[];
  __shared__ uint64_t loaded[kStages], consumed[kStages], finished;
  __shared__ uint32_t base;
  const int rank = block_rank_in_cluster(), warp = threadIdx.x / 32;

  auto mma = make_tiled_mma(Atom{});
  auto mine = mma.get_slice(rank);
  auto swizzled = UMMA::Layout_K_SW128_Atom<In>{};
  auto a_layout = UMMA::tile_to_mma_shape(swizzled, partition_shape_A(mma, Shape<Int<kRows>, Int<kDepth>>{}));
  auto b_layout = UMMA::tile_to_mma_shape(swizzled, partition_shape_B(mma, Shape<Int<kColumns>, Int<kDepth>>{}));
  constexpr int kABytes = kRows / 2 * kRowBytes, kStageBytes = kABytes + kColumns / 2 * kRowBytes;
  auto result = mine.partition_C(make_tensor(make_gmem_ptr(c), Shape<Int<kRows>, Int<kColumns>>{}, LayoutRight{}));
  auto sums = mine.make_fragment_C(result);

  if (threadIdx.x == 0) {
    for (int stage = 0; stage < kStages; ++stage) {
      initialize_barrier(loaded[stage], 1);
      initialize_barrier(consumed[stage], 1);
    }
    initialize_barrier(finished, 1);
    cutlass::arch::fence_barrier_init();
  }
  cluster_sync();
  TMEM::Allocator2Sm allocator;
  if (warp == 0) {
    allocator.allocate(kColumns, &base);
    allocator.release_allocation_lock();
  }
  cluster_sync();
  sums.data() = base;

  if (threadIdx.x == 0) {
    for (int step = 0; step < steps; ++step) {
      const int stage = step % kStages;
      uint8_t *tile = tiles + stage * kStageBytes;
      wait_barrier(consumed[stage], (step / kStages + 1) % 2);
      if (rank == 0)
        set_barrier_transaction_bytes(loaded[stage], 2 * kStageBytes / sizeof(In) * kBits / 8);
      const uint64_t hint = uint64_t(TMA::CacheHintSm100::EVICT_NORMAL);
      SM100_TMA_2SM_LOAD_2D::copy(a_map, &loaded[stage], hint, tile, step * kDepth, rank * kRows / 2);
      SM100_TMA_2SM_LOAD_2D::copy(b_map, &loaded[stage], hint, tile + kABytes, step * kDepth, rank * kColumns / 2);
    }
  } else if (warp == 1 && rank == 0) {
    mma.accumulate_ = UMMA::ScaleOut::Zero;
    for (int step = 0; step < steps; ++step) {
      const int stage = step % kStages;
      uint8_t *tile = tiles + stage * kStageBytes;
      auto a = mine.make_fragment_A(make_tensor(make_smem_ptr<In>(tile), a_layout));
      auto b = mine.make_fragment_B(make_tensor(make_smem_ptr<In>(tile + kABytes), b_layout));
      wait_barrier(loaded[stage], step / kStages % 2);
      for (int k = 0; k < size<2>(a); ++k) {
        gemm(mma, a(_, _, k), b(_, _, k), sums);
        mma.accumulate_ = UMMA::ScaleOut::One;
      }
      cutlass::arch::umma_arrive_multicast_2x1SM(&consumed[stage], 0b11);
    }
    cutlass::arch::umma_arrive_multicast_2x1SM(&finished, 0b11);
  }
  __syncwarp();

  wait_barrier(finished, 0);
  auto load = make_tmem_copy(Load{}, sums);
  auto own = load.get_slice(threadIdx.x);
  auto held = make_tensor<Sum>(shape(own.partition_D(result)));
  copy(load, own.partition_S(sums), held);
  cutlass::arch::fence_view_async_tmem_load();
  copy(held, own.partition_D(result));
  cluster_sync();
  if (warp == 0)
    allocator.free(base, kColumns);
}

#define PAIR_GEMM(name, Sum)                                                                                           \
  extern "C" __global__ void __cluster_dims__(2, 1, 1)                                                                 \
      name(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, Sum *c, int steps)

constexpr auto kK = UMMA::Major::K;

#if __CUDA_ARCH__ == 1000
PAIR_GEMM(half_256, float) {
  using Atom = SM100_MMA_F16BF16_2x1SM_SS<half_t, half_t, float, 256, kColumns, kK, kK>;
  pair_gemm<half_t, float, 256, 16, Atom, SM100_TMEM_LOAD_16dp256b4x>(&a, &b, c, steps);
}

PAIR_GEMM(bytes_128, int32_t) {
  using Atom = SM100_MMA_S8_2x1SM_SS<int8_t, int8_t, int32_t, 128, kColumns, kK, kK>;
  pair_gemm<int8_t, int32_t, 128, 8, Atom, SM100_TMEM_LOAD_16dp128b4x>(&a, &b, c, steps);
}

PAIR_GEMM(nibbles_256, float) {
  using Nibble = cutlass::detail::float_e2m1_unpacksmem_t;
  using Major = integral_constant<UMMA::Major, kK>;
  using One = integral_constant<UMMA::ScaleIn, UMMA::ScaleIn::One>;
  using Atom =
      MMA_Traits<SM100_MMA_F8F6F4_2x1SM_SS, Nibble, Nibble, float, C<256>, C<kColumns>, Major, Major, One, One>;
  pair_gemm<uint8_t, float, 256, 4, Atom, SM100_TMEM_LOAD_16dp64b4x>(&a, &b, c, steps);
}

// C = A @ B.T, 32 x 128 x 64. CuTe has this form's descriptors and its place in tensor memory, but no atom for it.
extern "C" __global__ void stationary(const half_t *a, const half_t *b, float *c) {
  extern __shared__ __align__(1024) uint8_t tiles[];
  __shared__ uint64_t finished;
  __shared__ uint32_t base;
  auto swizzled = UMMA::Layout_K_SW128_Atom<half_t>{};
  auto left = make_tensor(make_smem_ptr<half_t>(tiles), tile_to_shape(swizzled, Shape<_32, _64>{}));
  auto right = make_tensor(make_smem_ptr<half_t>(tiles + 32 * kRowBytes), tile_to_shape(swizzled, Shape<_128, _64>{}));
  for (int k = 0; k < 64; ++k) {
    right(threadIdx.x, k) = b[threadIdx.x * 64 + k];
    if (threadIdx.x < 32)
      left(threadIdx.x, k) = a[threadIdx.x * 64 + k];
  }
  TMEM::Allocator1Sm allocator;
  if (threadIdx.x == 0)
    initialize_barrier(finished, 1);
  if (threadIdx.x < 32)
    allocator.allocate(32, &base);
  cutlass::arch::fence_view_async_shared();
  __syncthreads();

  if (threadIdx.x < 32) {
    const uint32_t form = UMMA::make_instr_desc<half_t, half_t, float, 32, kColumns, kK, kK>().desc_;
    for (int k = 0; k < 4; ++k) {
      const uint64_t from_a = UMMA::make_umma_desc<kK>(local_tile(left, Shape<_32, _16>{}, make_coord(0, k)));
      const uint64_t from_b = UMMA::make_umma_desc<kK>(local_tile(right, Shape<_128, _16>{}, make_coord(0, k)));
      if (elect_one_sync())
        asm volatile("{.reg .pred p; setp.ne.b32 p, %4, 0; tcgen05.mma.ws.cta_group::1.kind::f16 [%0], %1, %2, %3, p;}"
                     :
                     : "r"(base), "l"(from_a), "l"(from_b), "r"(form), "r"(k));
    }
    cutlass::arch::umma_arrive(&finished);
  }
  wait_barrier(finished, 0);
  auto sums = UMMA::tmem_frg_ws_1sm<float>::make(Shape<Shape<_32, _128>, _1, _1>{});
  sums.data() = base;
  auto flat = composition(sums, Layout<Shape<_32, _128>>{});
  auto load = make_tmem_copy(SM100_TMEM_LOAD_32dp32b4x{}, flat);
  auto own = load.get_slice(threadIdx.x);
  auto mine = own.partition_D(make_tensor(make_gmem_ptr(c), Shape<_32, _128>{}, LayoutRight{}));
  auto held = make_tensor<float>(shape(mine));
  copy(load, own.partition_S(flat), held);
  cutlass::arch::fence_view_async_tmem_load();
  copy(held, mine);
  __syncthreads();
  if (threadIdx.x < 32)
    allocator.free(base, 32);
}
#else
// C = A @ B.T on one warp: 16 x 8 x 128, with e4m3 in A and e2m1 in B, which TMA pads.
extern "C" __global__ void warp_gemm(const float_e4m3_t *a, const __grid_constant__ CUtensorMap b, float *c) {
  extern __shared__ __align__(1024) uint8_t tiles[];
  __shared__ uint64_t loaded;
  if (threadIdx.x == 0) {
    initialize_barrier(loaded, 1);
    set_barrier_transaction_bytes(loaded, 8 * kRowBytes / 2);
    SM90_TMA_LOAD_2D::copy(&b, &loaded, uint64_t(TMA::CacheHintSm90::EVICT_NORMAL), tiles, 0, 0);
  }
  __syncthreads();
  wait_barrier(loaded, 0);

  using Atom = SM120_16x8x32_TN<float_e4m3_t, float_e2m1_t, float>;
  auto mma = make_tiled_mma(Atom{});
  auto mine = mma.get_slice(threadIdx.x);
  auto left = make_tensor(make_gmem_ptr<uint8_t>(a), Shape<_16, _128>{}, LayoutRight{});
  auto swizzled = make_tensor(make_smem_ptr(tiles), UMMA::Layout_K_SW128_Atom<uint8_t>{});
  auto right = as_position_independent_swizzle_tensor(swizzled);
  auto result = mine.partition_C(make_tensor(make_gmem_ptr(c), Shape<_16, _8>{}, LayoutRight{}));
  auto held_a = mine.partition_fragment_A(left);
  auto held_b = mine.partition_fragment_B(right);
  auto sums = mine.make_fragment_C(result);
  auto load = make_tiled_copy_B(Copy_Atom<SM100_SU4_DU8x16_x2_LDSM_N, uint8_t>{}, mma);
  auto own = load.get_slice(threadIdx.x);
  copy(mine.partition_A(left), held_a);
  copy(load, own.partition_S(right), own.retile_D(held_b));
  fp4_shift_B(Atom{}, held_b);
  clear(sums);
  gemm(mma, held_a, held_b, sums);
  copy(sums, result);
}
#endif
