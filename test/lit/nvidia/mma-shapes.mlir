// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_90a" | FileCheck %s

#warp_tile = #tile.layout<16x8, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0]>

// CHECK-LABEL: @int4(
func.func @int4() {
  %c1 = arith.constant 1 : i32
  tile.kernel "int4" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x64, offset = [64:1*d1, 16:1*d0]>} : !tile.buffer<16x64xi4, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x64, offset = [64:1*d1, 8:1*d0]>} : !tile.buffer<8x64xi4, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xi32, fragment>
    // CHECK: nvvm.ldmatrix
    // CHECK: nvvm.mma.sync {{.*}}mma_type<s4>{{.*}}<m = 16, n = 8, k = 64>
    // CHECK-NOT: nvvm.mma.sync
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x64xi4, shared>, !tile.buffer<8x64xi4, shared> into !tile.buffer<16x8xi32, fragment>
  }
  return
}

// CHECK-LABEL: @float64(
func.func @float64() {
  %c1 = arith.constant 1 : i32
  tile.kernel "float64" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x8, offset = [8:1*d1, 16:1*d0]>} : !tile.buffer<16x8xf64, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x8, offset = [8:1*d1, 8:1*d0]>} : !tile.buffer<8x8xf64, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf64, fragment>
    // CHECK: llvm.nvvm.mma.m16n8k8.row.col.f64
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x8xf64, shared>, !tile.buffer<8x8xf64, shared> into !tile.buffer<16x8xf64, fragment>
  }
  return
}

// CHECK-LABEL: @shallow_float64(
func.func @shallow_float64() {
  %c1 = arith.constant 1 : i32
  tile.kernel "shallow_float64" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x4, offset = [4:1*d1, 16:1*d0]>} : !tile.buffer<16x4xf64, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x4, offset = [4:1*d1, 8:1*d0]>} : !tile.buffer<8x4xf64, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf64, fragment>
    // CHECK-COUNT-2: nvvm.mma.sync {{.*}}<m = 8, n = 8, k = 4>{{.*}}(f64, f64, f64)
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x4xf64, shared>, !tile.buffer<8x4xf64, shared> into !tile.buffer<16x8xf64, fragment>
  }
  return
}

// CHECK-LABEL: @shallow_bfloat16(
func.func @shallow_bfloat16() {
  %c1 = arith.constant 1 : i32
  tile.kernel "shallow_bfloat16" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x8, offset = [8:1*d1, 16:1*d0]>} : !tile.buffer<16x8xbf16, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x8, offset = [8:1*d1, 8:1*d0]>} : !tile.buffer<8x8xbf16, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf32, fragment>
    // CHECK: nvvm.mma.sync {{.*}}mma_type<bf16>{{.*}}<m = 16, n = 8, k = 8>
    // CHECK-NOT: nvvm.mma.sync
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x8xbf16, shared>, !tile.buffer<8x8xbf16, shared> into !tile.buffer<16x8xf32, fragment>
  }
  return
}

// CHECK-LABEL: @fp8_into_float16(
func.func @fp8_into_float16() {
  %c1 = arith.constant 1 : i32
  tile.kernel "fp8_into_float16" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x32, offset = [32:1*d1, 16:1*d0]>} : !tile.buffer<16x32xf8E5M2, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x32, offset = [32:1*d1, 8:1*d0]>} : !tile.buffer<8x32xf8E5M2, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf16, fragment>
    // CHECK: llvm.nvvm.mma.m16n8k32.row.col.f16.e5m2.e5m2.f16
    tile.gemm %a, %b into %c {instruction = "mma", transpose_b} : !tile.buffer<16x32xf8E5M2, shared>, !tile.buffer<8x32xf8E5M2, shared> into !tile.buffer<16x8xf16, fragment>
  }
  return
}
