// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_90a" | FileCheck %s

#warpgroup_tile = #tile.layout<64x8, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0]>

// CHECK-LABEL: @tf32(
func.func @tf32() {
  %c1 = arith.constant 1 : i32
  tile.kernel "tf32" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #tile.layout<64x8, offset = [8:1*d1, 64:1*d0], xor = [4, 3]>} : !tile.buffer<64x8xf32, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x8, offset = [8:1*d1, 8:1*d0], xor = [4, 3]>} : !tile.buffer<8x8xf32, shared>
    %c = tile.alloc "c" {layout = #warpgroup_tile} : !tile.buffer<64x8xf32, fragment>
    // CHECK: nvvm.wgmma.mma_async {{.*}}k = 8>{{.*}}A[<tf32>
    tile.gemm %a, %b into %c {instruction = "wgmma", transpose_b} : !tile.buffer<64x8xf32, shared>, !tile.buffer<8x8xf32, shared> into !tile.buffer<64x8xf32, fragment>
  }
  return
}

// CHECK-LABEL: @fp8(
func.func @fp8() {
  %c1 = arith.constant 1 : i32
  tile.kernel "fp8" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #tile.layout<64x32, offset = [32:1*d1, 64:1*d0], xor = [16, 3]>} : !tile.buffer<64x32xf8E4M3FN, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x32, offset = [32:1*d1, 8:1*d0], xor = [16, 3]>} : !tile.buffer<8x32xf8E4M3FN, shared>
    %c = tile.alloc "c" {layout = #warpgroup_tile} : !tile.buffer<64x8xf32, fragment>
    // CHECK: nvvm.wgmma.mma_async {{.*}}k = 32>{{.*}}A[<e4m3>
    tile.gemm %a, %b into %c {instruction = "wgmma", transpose_b} : !tile.buffer<64x32xf8E4M3FN, shared>, !tile.buffer<8x32xf8E4M3FN, shared> into !tile.buffer<64x8xf32, fragment>
  }
  return
}

// CHECK-LABEL: @int8(
func.func @int8() {
  %c1 = arith.constant 1 : i32
  tile.kernel "int8" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #tile.layout<64x32, offset = [32:1*d1, 64:1*d0], xor = [16, 3]>} : !tile.buffer<64x32xi8, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x32, offset = [32:1*d1, 8:1*d0], xor = [16, 3]>} : !tile.buffer<8x32xi8, shared>
    %c = tile.alloc "c" {layout = #warpgroup_tile} : !tile.buffer<64x8xi32, fragment>
    // CHECK: wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8
    tile.gemm %a, %b into %c {instruction = "wgmma", transpose_b} : !tile.buffer<64x32xi8, shared>, !tile.buffer<8x32xi8, shared> into !tile.buffer<64x8xi32, fragment>
  }
  return
}

// CHECK-LABEL: @float16_sums_stay_in_pairs(
func.func @float16_sums_stay_in_pairs() {
  %c1 = arith.constant 1 : i32
  tile.kernel "float16_sums_stay_in_pairs" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #tile.layout<64x16, offset = [16:1*d1, 64:1*d0], xor = [8, 3]>} : !tile.buffer<64x16xf16, shared>
    %b = tile.alloc "b" {layout = #tile.layout<8x16, offset = [16:1*d1, 8:1*d0], xor = [8, 3]>} : !tile.buffer<8x16xf16, shared>
    %c = tile.alloc "c" {layout = #warpgroup_tile} : !tile.buffer<64x8xf16, fragment>
    // CHECK: m64n8k16.f16.f16.f16{{.*}}struct<"{{.*}}", (vector<2xf16>, vector<2xf16>)>
    tile.gemm %a, %b into %c {instruction = "wgmma", transpose_b} : !tile.buffer<64x16xf16, shared>, !tile.buffer<8x16xf16, shared> into !tile.buffer<64x8xf16, fragment>
  }
  return
}
