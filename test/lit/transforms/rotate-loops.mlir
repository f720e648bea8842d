// RUN: tilec-opt %s --tile-rotate-loops="target=sm_90a" | FileCheck %s

#swizzled = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>

// CHECK-LABEL: @last_gemm_is_delayed(
func.func @last_gemm_is_delayed(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pA sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "last_gemm_is_delayed" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled, versions = 2} : !tile.buffer<64x64xf16, shared>
    %b = tile.alloc "b" {layout = #swizzled, versions = 2} : !tile.buffer<64x64xf16, shared>
    // CHECK: %[[FIRST:.*]] = tile.alloc "first"
    %first = tile.alloc "first" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: %[[LAST:.*]] = tile.alloc "last"
    %last = tile.alloc "last" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: scf.if
    // CHECK: into %[[FIRST]]
    // CHECK: tile.parallel
    // CHECK: scf.for
    // CHECK: into %[[FIRST]]
    // CHECK: into %[[LAST]]
    // CHECK: tile.parallel
    // CHECK: scf.if
    // CHECK: into %[[LAST]]
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma", stages = 2} : !tile.buffer<64x64xf16, global> to !tile.buffer<64x64xf16, shared>
      tile.gemm %a, %a into %first {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator} {
        tile.store %x, %first[%i, %j] : f32 -> !tile.buffer<64x64xf32, fragment>
      }
      tile.copy %A to %b {instruction = "tma", stages = 2} : !tile.buffer<64x64xf16, global> to !tile.buffer<64x64xf16, shared>
      tile.gemm %b, %b into %last {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @no_work_to_hide(
func.func @no_work_to_hide(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pA sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "no_work_to_hide" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled, versions = 2} : !tile.buffer<64x64xf16, shared>
    %first = tile.alloc "first" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    %last = tile.alloc "last" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK-NOT: scf.if
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma", stages = 2} : !tile.buffer<64x64xf16, global> to !tile.buffer<64x64xf16, shared>
      tile.gemm %a, %a into %first {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
      tile.gemm %a, %a into %last {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    } {tile.num_stages = 2}
  }
  return
}
