// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_120a" --canonicalize | FileCheck %s

#sums = #tile.layout<16x8, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0]>
#bytes = #tile.layout<16x32, offset = [32:1*d1, 16:1*d0], xor = [16, 3]>
#padded_a = #tile.layout<16x32, offset = [16:1*d1, 2:32*d1, 2:16*d1, 16:1*d0], xor = [32, 3]>
#padded_b = #tile.layout<8x32, offset = [16:1*d1, 2:32*d1, 2:16*d1, 8:1*d0], xor = [32, 3]>
!e4m3 = !tile.buffer<16x32xf8E4M3FN, shared>
!padded_a = !tile.buffer<16x32xf4E2M1FN, shared>
!padded_b = !tile.buffer<8x32xf4E2M1FN, shared>
!packed_a = !tile.buffer<16x64xf4E2M1FN, shared>
!packed_b = !tile.buffer<8x64xf4E2M1FN, shared>
!sums = !tile.buffer<16x8xf32, fragment>
!a_scales = !tile.buffer<16x1xui32, shared>
!b_scales = !tile.buffer<8x1xui32, shared>

// The load leaves each 4-bit float at the bottom of a byte, and the product wants it two bits higher.
// CHECK-LABEL: @only_the_four_bit_side_is_shifted(
func.func @only_the_four_bit_side_is_shifted(%n: i32) {
  tile.kernel "k" grid(%n) threads 32 {
    %a = tile.alloc "a" {layout = #bytes} : !e4m3
    %b = tile.alloc "b" {layout = #padded_b} : !padded_b
    %c = tile.alloc "c" {layout = #sums} : !sums
    // CHECK: %[[B:.*]] = nvvm.ldmatrix {{.*}}<b8x16.b4x16_p64>{{.*}}num = 2{{.*}}<m = 8, n = 16>
    // CHECK-NEXT: %[[B0:.*]] = llvm.extractvalue %[[B]][0]
    // CHECK-NEXT: %[[B1:.*]] = llvm.extractvalue %[[B]][1]
    // CHECK-NEXT: arith.shli %[[B0]], %c2_i32
    // CHECK-NEXT: arith.shli %[[B1]], %c2_i32
    // CHECK: %[[A:.*]] = nvvm.ldmatrix {{.*}}<b16>{{.*}}num = 4
    // CHECK-NEXT: %[[A0:.*]] = llvm.extractvalue %[[A]][0]
    // CHECK: "llvm.nvvm.mma.m16n8k32.row.col.kind.f8f6f4.f32.e4m3.e2m1.f32"(%[[A0]],
    tile.gemm %a, %b into %c {transpose_b} : !e4m3, !padded_b into !sums
  }
  return
}

// CHECK-LABEL: @four_bits_on_both_sides(
func.func @four_bits_on_both_sides(%n: i32) {
  tile.kernel "k" grid(%n) threads 32 {
    %a = tile.alloc "a" {layout = #padded_a} : !padded_a
    %b = tile.alloc "b" {layout = #padded_b} : !padded_b
    %c = tile.alloc "c" {layout = #sums} : !sums
    // CHECK: nvvm.ldmatrix {{.*}}<b8x16.b4x16_p64>{{.*}}num = 2
    // CHECK: %[[A:.*]] = nvvm.ldmatrix {{.*}}<b8x16.b4x16_p64>{{.*}}num = 4
    // CHECK-NEXT: %[[A0:.*]] = llvm.extractvalue %[[A]][0]
    // CHECK: %[[SHIFTED:.*]] = arith.shli %[[A0]], %c2_i32
    // CHECK: "llvm.nvvm.mma.m16n8k32.row.col.kind.f8f6f4.f32.e2m1.e2m1.f32"(%[[SHIFTED]],
    tile.gemm %a, %b into %c {transpose_b} : !padded_a, !padded_b into !sums
  }
  return
}

// CHECK-LABEL: @block_scales(
func.func @block_scales(%n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" grid(%n) threads 32 {
    %bytes = tile.alloc "bytes" {layout = #bytes} : !e4m3
    %padded = tile.alloc "padded" {layout = #padded_b} : !padded_b
    %a = tile.alloc "a" {layout = #tile.layout<16x64, offset = [64:1*d1, 16:1*d0], xor = [32, 3]>} : !packed_a
    %b = tile.alloc "b" {layout = #tile.layout<8x64, offset = [64:1*d1, 8:1*d0], xor = [32, 3]>} : !packed_b
    %sa = tile.alloc "sa" : !a_scales
    %sb = tile.alloc "sb" : !b_scales
    %c = tile.alloc "c" {layout = #sums} : !sums
    // CHECK: nvvm.ldmatrix {{.*}}<b8x16.b4x16_p64>
    // CHECK: nvvm.mma.block_scale {{.*}}<ue8m0>{{.*}}kind<mxf8f6f4>{{.*}}<e4m3>{{.*}}<e2m1>{{.*}}<x1>{{.*}}k = 32>
    tile.gemm %bytes, %padded into %c {scale_format = f8E8M0FNU, scale_spans = array<i64: 32, 32>, transpose_b}
        : !e4m3, !padded_b into !sums scales %sa, %sb from %c0 : !a_scales, !b_scales
    // These two take their operands packed.
    // CHECK-NOT: b4x16_p64
    // CHECK: nvvm.mma.block_scale {{.*}}<ue8m0>{{.*}}kind<mxf4>{{.*}}<x2>{{.*}}k = 64>
    tile.gemm %a, %b into %c {scale_format = f8E8M0FNU, scale_spans = array<i64: 32, 32>, transpose_b}
        : !packed_a, !packed_b into !sums scales %sa, %sb from %c0 : !a_scales, !b_scales
    // CHECK-NOT: b4x16_p64
    // CHECK: nvvm.mma.block_scale {{.*}}<ue4m3>{{.*}}kind<mxf4nvf4>{{.*}}<x4>{{.*}}k = 64>
    tile.gemm %a, %b into %c {scale_format = f8E4M3FN, scale_spans = array<i64: 16, 16>, transpose_b}
        : !packed_a, !packed_b into !sums scales %sa, %sb from %c0 : !a_scales, !b_scales
  }
  return
}
