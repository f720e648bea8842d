// CUTLASS's bfloat16 GEMM of row-major matrices, with a block's tile in TILE_M, TILE_N and TILE_K. It is only compiled.

#include <cutlass/arch/mma.h>
#include <cutlass/device_kernel.h>
#include <cutlass/layout/matrix.h>
#include <cutlass/numeric_types.h>

using Element = cutlass::bfloat16_t;
using Rows = cutlass::layout::RowMajor;
using TensorOp = cutlass::arch::OpClassTensorOp;
constexpr int kAlignment = 8;

#ifdef TENSOR_MEMORY

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

// Two blocks multiply together, as tilec's do.
using Tile = cute::Shape<cute::Int<2 * TILE_M>, cute::Int<TILE_N>, cute::Int<TILE_K>>;
using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm100, TensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float, void,
    Rows, kAlignment, Element, Rows, kAlignment, cutlass::epilogue::TmaWarpSpecialized2Sm>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm100, TensorOp, Element, Rows, kAlignment, Element, Rows, kAlignment, float, Tile, Cluster,
    cutlass::gemm::collective::StageCount<STAGES>, cutlass::gemm::KernelTmaWarpSpecialized2SmSm100>::CollectiveOp;
using Gemm = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue>;

void *kernel() { return reinterpret_cast<void *>(cutlass::device_kernel<Gemm>); }

#else

#include <cutlass/gemm/device/gemm.h>

// The builders for sm_120 take no 16-bit types, which leaves Ampere's kernel. It has eight warps here.
using cutlass::gemm::GemmShape;
using Gemm = cutlass::gemm::device::Gemm<
    Element, Rows, Element, Rows, Element, Rows, float, TensorOp, cutlass::arch::Sm80, GemmShape<TILE_M, TILE_N, TILE_K>,
    GemmShape<TILE_M / 2, TILE_N / 4, TILE_K>, GemmShape<16, 8, 16>,
    cutlass::epilogue::thread::LinearCombination<Element, kAlignment, float, float>,
    cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, STAGES>::GemmKernel;

void *kernel() { return reinterpret_cast<void *>(cutlass::Kernel<Gemm>); }

#endif
