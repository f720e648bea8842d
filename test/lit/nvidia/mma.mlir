// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_75" | FileCheck %s --check-prefixes=CHECK,SM75
// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_80" | FileCheck %s --check-prefixes=CHECK,SM80

#warp_tile = #tile.layout<16x8, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0]>

// CHECK-LABEL: @half(
func.func @half() {
  %c1 = arith.constant 1 : i32
  tile.kernel "half" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x64, offset = [64:1*d1, 16:1*d0]>} : !tile.buffer<16x64xf16, shared>
    %b = tile.alloc "b" {layout = #tile.layout<64x8, offset = [8:1*d1, 64:1*d0]>} : !tile.buffer<64x8xf16, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf32, fragment>
    // CHECK: nvvm.ldmatrix {{.*}}#nvvm.mma_layout<col>
    // SM75: nvvm.ldmatrix {{.*}}#nvvm.mma_layout<row>, num = 2
    // SM75: nvvm.mma.sync {{.*}}<m = 16, n = 8, k = 8>
    // SM80: nvvm.ldmatrix {{.*}}#nvvm.mma_layout<row>, num = 4
    // SM80: nvvm.mma.sync {{.*}}<m = 16, n = 8, k = 16>
    tile.gemm %a, %b into %c {instruction = "mma"} : !tile.buffer<16x64xf16, shared>, !tile.buffer<64x8xf16, shared> into !tile.buffer<16x8xf32, fragment>
  }
  return
}

// CHECK-LABEL: @ragged_depth_is_padded(
func.func @ragged_depth_is_padded() {
  %c1 = arith.constant 1 : i32
  tile.kernel "ragged_depth_is_padded" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x5, offset = [5:1*d1, 16:1*d0]>} : !tile.buffer<16x5xf16, shared>
    %b = tile.alloc "b" {layout = #tile.layout<5x8, offset = [8:1*d1, 5:1*d0]>} : !tile.buffer<5x8xf16, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf32, fragment>
    // CHECK-NOT: nvvm.ldmatrix
    // CHECK: tile.load
    // CHECK: arith.select
    // CHECK: nvvm.mma.sync
    tile.gemm %a, %b into %c {instruction = "mma"} : !tile.buffer<16x5xf16, shared>, !tile.buffer<5x8xf16, shared> into !tile.buffer<16x8xf32, fragment>
  }
  return
}
