// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_89" | FileCheck %s

#warp_tile = #tile.layout<16x8, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0]>

// CHECK-LABEL: @bfloat16(
func.func @bfloat16() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "bfloat16" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x32, offset = [32:1*d1, 16:1*d0]>} : !tile.buffer<16x32xbf16, shared>
    %b = tile.slice %a[%c0, %c0] : !tile.buffer<16x32xbf16, shared> to !tile.buffer<8x32xbf16, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf32, fragment>
    // CHECK: nvvm.mma.sync {{.*}}mma_type<bf16>{{.*}}k = 16>
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x32xbf16, shared>, !tile.buffer<8x32xbf16, shared> into !tile.buffer<16x8xf32, fragment>
  }
  return
}

// CHECK-LABEL: @tf32(
func.func @tf32() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "tf32" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x32, offset = [32:1*d1, 16:1*d0]>} : !tile.buffer<16x32xf32, shared>
    %b = tile.slice %a[%c0, %c0] : !tile.buffer<16x32xf32, shared> to !tile.buffer<8x32xf32, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf32, fragment>
    // CHECK: nvvm.mma.sync {{.*}}mma_type<tf32>{{.*}}k = 8>
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x32xf32, shared>, !tile.buffer<8x32xf32, shared> into !tile.buffer<16x8xf32, fragment>
  }
  return
}

// CHECK-LABEL: @int8(
func.func @int8() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "int8" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x32, offset = [32:1*d1, 16:1*d0]>} : !tile.buffer<16x32xi8, shared>
    %b = tile.slice %a[%c0, %c0] : !tile.buffer<16x32xi8, shared> to !tile.buffer<8x32xi8, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xi32, fragment>
    // CHECK: nvvm.mma.sync {{.*}}mma_type<s8>{{.*}}k = 32>
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x32xi8, shared>, !tile.buffer<8x32xi8, shared> into !tile.buffer<16x8xi32, fragment>
  }
  return
}

// CHECK-LABEL: @fp8(
func.func @fp8() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "fp8" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x32, offset = [32:1*d1, 16:1*d0]>} : !tile.buffer<16x32xf8E4M3FN, shared>
    %b = tile.slice %a[%c0, %c0] : !tile.buffer<16x32xf8E4M3FN, shared> to !tile.buffer<8x32xf8E4M3FN, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf32, fragment>
    // CHECK: llvm.nvvm.mma.m16n8k32.row.col.f32.e4m3.e4m3.f32
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x32xf8E4M3FN, shared>, !tile.buffer<8x32xf8E4M3FN, shared> into !tile.buffer<16x8xf32, fragment>
  }
  return
}
