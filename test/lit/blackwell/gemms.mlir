// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_100a" --canonicalize | FileCheck %s

// Each gemm is one instruction deep, but for `steps`. The comments give its instruction descriptor in hexadecimal.

#halves = #tile.layout<128x16, offset = [16:1*d1, 128:1*d0], xor = [8, 3]>
#floats = #tile.layout<128x8, offset = [8:1*d1, 128:1*d0], xor = [4, 3]>
#bytes = #tile.layout<128x32, offset = [32:1*d1, 128:1*d0], xor = [16, 3]>
#padded = #tile.layout<128x32, offset = [16:1*d1, 2:32*d1, 2:16*d1, 128:1*d0], xor = [32, 3]>
#packed = #tile.layout<128x64, offset = [64:1*d1, 128:1*d0], xor = [32, 3]>
!f16 = !tile.buffer<128x16xf16, shared>
!bf16 = !tile.buffer<128x16xbf16, shared>
!tf32 = !tile.buffer<128x8xf32, shared>
!i8 = !tile.buffer<128x32xi8, shared>
!e4m3 = !tile.buffer<128x32xf8E4M3FN, shared>
!e5m2 = !tile.buffer<128x32xf8E5M2, shared>
!padded = !tile.buffer<128x32xf4E2M1FN, shared>
!packed = !tile.buffer<128x64xf4E2M1FN, shared>
!sums = !tile.buffer<128x128xf32, tmem>
!half_sums = !tile.buffer<128x128xf16, tmem>
!int_sums = !tile.buffer<128x128xi32, tmem>
!pair_sums = !tile.buffer<128x256xf32, tmem>
!scales = !tile.buffer<128x4xui32, tmem>
!pair_scales = !tile.buffer<128x8xui32, tmem>

// CHECK-LABEL: @both_operands_shared(
// 0x08200010, 0x08200000, 0x08200490, 0x08200910, 0x082004A0, 0x08200410, 0x08201410
// CHECK-DAG: %[[F16:.*]] = arith.constant 136314896 : i32
// CHECK-DAG: %[[INTO_F16:.*]] = arith.constant 136314880 : i32
// CHECK-DAG: %[[BF16:.*]] = arith.constant 136316048 : i32
// CHECK-DAG: %[[TF32:.*]] = arith.constant 136317200 : i32
// CHECK-DAG: %[[I8:.*]] = arith.constant 136316064 : i32
// CHECK-DAG: %[[FP8:.*]] = arith.constant 136315920 : i32
// CHECK-DAG: %[[FP4:.*]] = arith.constant 136320016 : i32
// 0x08201690
// CHECK-DAG: %[[BOTH_FP4:.*]] = arith.constant 136320656 : i32
// 0xC000401000000000: a swizzle of 32 bytes, version 1, and 256 bytes from eight rows to the next eight
// CHECK-DAG: arith.constant -4611615580963733504 : i64
func.func @both_operands_shared(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 {
    %f16 = tile.alloc "f16" {layout = #halves} : !f16
    %bf16 = tile.alloc "bf16" {layout = #halves} : !bf16
    %tf32 = tile.alloc "tf32" {layout = #floats} : !tf32
    %i8 = tile.alloc "i8" {layout = #bytes} : !i8
    %e4m3 = tile.alloc "e4m3" {layout = #bytes} : !e4m3
    %e5m2 = tile.alloc "e5m2" {layout = #bytes} : !e5m2
    %e2m1 = tile.alloc "e2m1" {layout = #padded} : !padded
    %c = tile.alloc "c" {placement = "full"} : !sums
    %h = tile.alloc "h" {cells, placement = "full"} : !half_sums
    %i = tile.alloc "i" {placement = "full"} : !int_sums
    // CHECK: tile.elected
    // CHECK-NEXT: nvvm.tcgen05.fence <after>
    // CHECK: nvvm.tcgen05.mma {{.*}} %[[F16]], {{.*}}<cta_1>, kind = #nvvm.tcgen05_mma_kind<f16>} : (!llvm.ptr<6>, i64, i64, i32, i1)
    tile.gemm %f16, %f16 into %c {transpose_b} : !f16, !f16 into !sums
    // CHECK: nvvm.tcgen05.mma {{.*}} %[[INTO_F16]], {{.*}}kind<f16>} : (!llvm.ptr<6>, i64,
    tile.gemm %f16, %f16 into %h {transpose_b} : !f16, !f16 into !half_sums
    // CHECK: nvvm.tcgen05.mma {{.*}} %[[BF16]], {{.*}}kind<f16>} : (!llvm.ptr<6>, i64,
    tile.gemm %bf16, %bf16 into %c {transpose_b} : !bf16, !bf16 into !sums
    // CHECK: nvvm.tcgen05.mma {{.*}} %[[TF32]], {{.*}}kind<tf32>} : (!llvm.ptr<6>, i64,
    tile.gemm %tf32, %tf32 into %c {transpose_b} : !tf32, !tf32 into !sums
    // CHECK: nvvm.tcgen05.mma {{.*}} %[[I8]], {{.*}}kind<i8>} : (!llvm.ptr<6>, i64,
    tile.gemm %i8, %i8 into %i {transpose_b} : !i8, !i8 into !int_sums
    // CHECK: nvvm.tcgen05.mma {{.*}} %[[FP8]], {{.*}}kind<f8f6f4>} : (!llvm.ptr<6>, i64,
    tile.gemm %e4m3, %e5m2 into %c {transpose_b} : !e4m3, !e5m2 into !sums
    // CHECK: nvvm.tcgen05.mma {{.*}} %[[FP4]], {{.*}}kind<f8f6f4>} : (!llvm.ptr<6>, i64,
    tile.gemm %e4m3, %e2m1 into %c {transpose_b} : !e4m3, !padded into !sums
    // CHECK: nvvm.tcgen05.mma {{.*}} %[[BOTH_FP4]], {{.*}}kind<f8f6f4>} : (!llvm.ptr<6>, i64,
    tile.gemm %e2m1, %e2m1 into %c {transpose_b} : !padded, !padded into !sums
  }
  return
}

// CHECK-LABEL: @a_in_tensor_memory(
func.func @a_in_tensor_memory(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 {
    %f16 = tile.alloc "f16" {layout = #halves} : !f16
    %bf16 = tile.alloc "bf16" {layout = #halves} : !bf16
    %tf32 = tile.alloc "tf32" {layout = #floats} : !tf32
    %i8 = tile.alloc "i8" {layout = #bytes} : !i8
    %e4m3 = tile.alloc "e4m3" {layout = #bytes} : !e4m3
    %c = tile.alloc "c" {placement = "full"} : !sums
    %i = tile.alloc "i" {placement = "full"} : !int_sums
    // CHECK: nvvm.tcgen05.mma {{.*}}<cta_1>, kind = #nvvm.tcgen05_mma_kind<f16>} : (!llvm.ptr<6>, !llvm.ptr<6>, i64, i32, i1)
    %a0 = tile.alloc "a" {placement = "full"} : !tile.buffer<128x16xf16, tmem>
    tile.gemm %a0, %f16 into %c {transpose_b} : !tile.buffer<128x16xf16, tmem>, !f16 into !sums
    // CHECK: nvvm.tcgen05.mma {{.*}} %c136316048_i32, {{.*}}kind<f16>} : (!llvm.ptr<6>, !llvm.ptr<6>,
    %a1 = tile.alloc "a" {placement = "full"} : !tile.buffer<128x16xbf16, tmem>
    tile.gemm %a1, %bf16 into %c {transpose_b} : !tile.buffer<128x16xbf16, tmem>, !bf16 into !sums
    // CHECK: nvvm.tcgen05.mma {{.*}}kind<tf32>} : (!llvm.ptr<6>, !llvm.ptr<6>,
    %a2 = tile.alloc "a" {placement = "full"} : !tile.buffer<128x8xf32, tmem>
    tile.gemm %a2, %tf32 into %c {transpose_b} : !tile.buffer<128x8xf32, tmem>, !tf32 into !sums
    // CHECK: nvvm.tcgen05.mma {{.*}}kind<i8>} : (!llvm.ptr<6>, !llvm.ptr<6>,
    %a3 = tile.alloc "a" {placement = "full"} : !tile.buffer<128x32xi8, tmem>
    tile.gemm %a3, %i8 into %i {transpose_b} : !tile.buffer<128x32xi8, tmem>, !i8 into !int_sums
    // CHECK: nvvm.tcgen05.mma {{.*}}kind<f8f6f4>} : (!llvm.ptr<6>, !llvm.ptr<6>,
    %a4 = tile.alloc "a" {placement = "full"} : !tile.buffer<128x32xf8E4M3FN, tmem>
    tile.gemm %a4, %e4m3 into %c {transpose_b} : !tile.buffer<128x32xf8E4M3FN, tmem>, !e4m3 into !sums
  }
  return
}

// CHECK-LABEL: @thirty_two_rows(
func.func @thirty_two_rows(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 {
    %a = tile.alloc "a" {placement = "repeated"} : !tile.buffer<32x16xf16, tmem>
    %b = tile.alloc "b" {layout = #halves} : !f16
    %c = tile.alloc "c" {placement = "quartered"} : !tile.buffer<32x128xf32, tmem>
    // 0x02200010
    // CHECK: nvvm.tcgen05.mma.ws {{.*}} %c35651600_i32, {{.*}}kind<f16>
    tile.gemm %a, %b into %c {transpose_b} : !tile.buffer<32x16xf16, tmem>, !f16 into !tile.buffer<32x128xf32, tmem>
  }
  return
}

// CHECK-LABEL: @steps(
func.func @steps(%n: i32, %clear: i1) {
  tile.kernel "k" grid(%n) threads 128 {
    %a = tile.alloc "a" {layout = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {placement = "half"} : !tile.buffer<64x64xf32, tmem>
    // Only the first step overwrites. 0x04118010 is 64x64, with K first in both operands.
    // CHECK: scf.for %[[STEP:.*]] = %c0_i32 to %c4_i32
    // CHECK-DAG: %[[FIRST:.*]] = arith.cmpi eq, %[[STEP]], %c0_i32
    // CHECK-DAG: %[[KEEPS:.*]] = arith.xori %arg1, %true
    // CHECK: %[[ADDS:.*]] = arith.select %[[FIRST]], %[[KEEPS]], %true
    // CHECK: nvvm.tcgen05.mma {{.*}} %c68255760_i32, %[[ADDS]]
    tile.gemm %a, %a into %c clear %clear {transpose_a}
        : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, tmem>
  }
  return
}

// CHECK-LABEL: @block_scales(
func.func @block_scales(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel "k" grid(%n) threads 128 {
    %e4m3 = tile.alloc "e4m3" {layout = #bytes} : !e4m3
    %padded = tile.alloc "padded" {layout = #padded} : !padded
    %packed = tile.alloc "packed" {layout = #packed} : !packed
    %c = tile.alloc "c" {placement = "full"} : !sums
    %s = tile.alloc "s" {placement = "full"} : !scales
    // 0x08A01400
    // CHECK: nvvm.tcgen05.mma.block_scale {{.*}} %c144708608_i32, {{.*}}<block32>{{.*}}<cta_1>{{.*}}kind<mxf8f6f4>
    tile.gemm %e4m3, %padded into %c {scale_format = f8E8M0FNU, scale_spans = array<i64: 32, 32>, transpose_b}
        : !e4m3, !padded into !sums scales %s, %s from %c0 : !scales, !scales
    // 0x48A004A0: 64 elements along K, both operands start at the third byte of their scales.
    // CHECK: nvvm.tcgen05.mma.block_scale {{.*}} %c1218446496_i32, {{.*}}<block32>{{.*}}kind<mxf4>
    tile.gemm %packed, %packed into %c {scale_format = f8E8M0FNU, scale_spans = array<i64: 32, 32>, transpose_b}
        : !packed, !packed into !sums scales %s, %s from %c64 : !scales, !scales
    // 0x08200480
    // CHECK: nvvm.tcgen05.mma.block_scale {{.*}} %c136316032_i32, {{.*}}<block16>{{.*}}kind<mxf4nvf4>
    tile.gemm %packed, %packed into %c {scale_format = f8E4M3FN, scale_spans = array<i64: 16, 16>, transpose_b}
        : !packed, !packed into !sums scales %s, %s from %c0 : !scales, !scales
  }
  return
}

// CHECK-LABEL: @pair(
func.func @pair(%n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" grid(%n) threads 128 attributes {cluster = array<i64: 2>, paired} {
    %bf16 = tile.alloc "bf16" {layout = #halves} : !bf16
    %packed = tile.alloc "packed" {layout = #packed} : !packed
    %a = tile.alloc "a" {placement = "full"} : !tile.buffer<128x16xbf16, tmem>
    %c = tile.alloc "c" {placement = "full"} : !pair_sums
    %sa = tile.alloc "sa" {placement = "full"} : !scales
    %sb = tile.alloc "sb" {placement = "full"} : !pair_scales
    // 0x10400490 has the M and N of both blocks together, 256x256.
    // CHECK: nvvm.tcgen05.mma {{.*}} %c272630928_i32, {{.*}}<cta_2>{{.*}} : (!llvm.ptr<6>, i64,
    tile.gemm %bf16, %bf16 into %c {pair, transpose_b} : !bf16, !bf16 into !pair_sums
    // CHECK: nvvm.tcgen05.mma {{.*}} %c272630928_i32, {{.*}}<cta_2>{{.*}} : (!llvm.ptr<6>, !llvm.ptr<6>,
    tile.gemm %a, %bf16 into %c {pair, transpose_b} : !tile.buffer<128x16xbf16, tmem>, !bf16 into !pair_sums
    // CHECK: nvvm.tcgen05.mma.block_scale {{.*}}<cta_2>{{.*}}kind<mxf4nvf4>
    tile.gemm %packed, %packed into %c {pair, scale_format = f8E4M3FN, scale_spans = array<i64: 16, 16>, transpose_b}
        : !packed, !packed into !pair_sums scales %sa, %sb from %c0 : !scales, !pair_scales
  }
  return
}
