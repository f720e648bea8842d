// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_75" | FileCheck %s

#warp_tile = #tile.layout<16x8, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0]>

// CHECK-LABEL: @float16(
func.func @float16() {
  %c1 = arith.constant 1 : i32
  tile.kernel "float16" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x16, offset = [16:1*d1, 16:1*d0]>} : !tile.buffer<16x16xf16, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x16, offset = [16:1*d1, 8:1*d0]>} : !tile.buffer<8x16xf16, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf32, fragment>
    // CHECK: nvvm.mma.sync {{.*}}<m = 16, n = 8, k = 8>{{.*}}vector<2xf16>
    // CHECK-NOT: nvvm.mma.sync
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x16xf16, shared>, !tile.buffer<8x16xf16, shared> into !tile.buffer<16x8xf32, fragment>
  }
  return
}

// CHECK-LABEL: @int8(
func.func @int8() {
  %c1 = arith.constant 1 : i32
  tile.kernel "int8" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x16, offset = [16:1*d1, 16:1*d0]>} : !tile.buffer<16x16xi8, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x16, offset = [16:1*d1, 8:1*d0]>} : !tile.buffer<8x16xi8, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xi32, fragment>
    // CHECK-COUNT-2: nvvm.mma.sync {{.*}}mma_type<s8>{{.*}}<m = 8, n = 8, k = 16>
    // CHECK-NOT: nvvm.mma.sync
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x16xi8, shared>, !tile.buffer<8x16xi8, shared> into !tile.buffer<16x8xi32, fragment>
  }
  return
}

// CHECK-LABEL: @uint4(
func.func @uint4() {
  %c1 = arith.constant 1 : i32
  tile.kernel "uint4" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x32, offset = [32:1*d1, 16:1*d0]>} : !tile.buffer<16x32xui4, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x32, offset = [32:1*d1, 8:1*d0]>} : !tile.buffer<8x32xui4, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xi32, fragment>
    // CHECK-COUNT-2: nvvm.mma.sync {{.*}}mma_type<u4>{{.*}}<m = 8, n = 8, k = 32>
    // CHECK-NOT: nvvm.mma.sync
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x32xui4, shared>, !tile.buffer<8x32xui4, shared> into !tile.buffer<16x8xi32, fragment>
  }
  return
}
