// RUN: tilec-opt %s --tile-split-k="target=sm_90a" --verify-diagnostics | FileCheck %s

!tensor = !tile.buffer<32768x64xf16, global>
!window = !tile.buffer<64x64xf16, global>
!tile = !tile.buffer<64x64xf16, shared>
!sums = !tile.buffer<64x64xf32, fragment>

func.func @kernels(%p: !tile.ptr {tile.restrict}, %q: !tile.ptr {tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %c130 = arith.constant 130 : i32
  %c512 = arith.constant 512 : i32
  %c32768 = arith.constant 32768 : i32
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %A = tile.tensor "A" %p sizes [%c32768, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  %C = tile.tensor "C" %q sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !window

  // 64 tiles get two parts each. The longer looks whether it is last before it leaves any sums.
  // CHECK: tile.kernel "half_a_wave" grid(%c128_i32)
  // CHECK: tile.tensor "partial sums" {{.*}}<64x2x4096xf32, global>
  // CHECK: tile.load {{.*}}acquire
  // CHECK: tile.atomic<add> {{.*}}acq_rel
  // CHECK: arith.addf
  // CHECK: scf.if
  // CHECK-NEXT: tile.copy
  tile.kernel "half_a_wave" grid(%c64) threads 128 {
    %a = tile.alloc "a" : !tile
    %c = tile.alloc "c" : !sums
    tile.fill %zero, %c : f32 -> !sums
    scf.for %k = %c0 to %c512 step %c1 : i32 {
      %row = arith.muli %k, %c64 : i32
      %window = tile.slice %A[%row, %c0] : !tensor to !window
      tile.copy %window to %a : !window to !tile
      tile.gemm %a, %a into %c : !tile, !tile into !sums
    } {tile.num_stages = 2}
    tile.copy %c to %C : !sums to !window
  }

  // The many parts of few tiles count themselves as they start, wait for the last, and each store a strip.
  // CHECK: tile.kernel "few_tiles"
  // CHECK: tile.atomic<add>
  // CHECK: tile.gemm
  // CHECK: tile.atomic<add> {{.*}}release
  // CHECK: scf.while
  // CHECK: tile.load {{.*}}acquire
  // CHECK: tile.parallel {{.*}} in [8, 64]
  // CHECK: tile.store {{.*}}<64x64xf16, global>
  // CHECK: tile.atomic<exchange>
  tile.kernel "few_tiles" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile
    %c = tile.alloc "c" : !sums
    tile.fill %zero, %c : f32 -> !sums
    scf.for %k = %c0 to %c512 step %c1 : i32 {
      %row = arith.muli %k, %c64 : i32
      %window = tile.slice %A[%row, %c0] : !tensor to !window
      tile.copy %window to %a : !window to !tile
      tile.gemm %a, %a into %c : !tile, !tile into !sums
    } {tile.num_stages = 2}
    tile.copy %c to %C : !sums to !window
  }

  // CHECK: tile.kernel "full_wave" grid(%c130_i32)
  // CHECK-NOT: tile.workspace
  tile.kernel "full_wave" grid(%c130) threads 128 {
    %a = tile.alloc "a" : !tile
    %c = tile.alloc "c" : !sums
    tile.fill %zero, %c : f32 -> !sums
    scf.for %k = %c0 to %c512 step %c1 : i32 {
      %row = arith.muli %k, %c64 : i32
      %window = tile.slice %A[%row, %c0] : !tensor to !window
      tile.copy %window to %a : !window to !tile
      tile.gemm %a, %a into %c : !tile, !tile into !sums
    } {tile.num_stages = 2}
    tile.copy %c to %C : !sums to !window
  }

  // CHECK: tile.kernel "no_plain_sum" grid(%c64_i32)
  tile.kernel "no_plain_sum" grid(%c64) threads 128 {
    %a = tile.alloc "a" : !tile
    %c = tile.alloc "c" : !sums
    tile.fill %one, %c : f32 -> !sums
    // expected-remark @below {{'c' does not start at zero}}
    scf.for %k = %c0 to %c512 step %c1 : i32 {
      %row = arith.muli %k, %c64 : i32
      %window = tile.slice %A[%row, %c0] : !tensor to !window
      tile.copy %window to %a : !window to !tile
      tile.gemm %a, %a into %c : !tile, !tile into !sums
    } {tile.num_stages = 2}
    tile.copy %c to %C : !sums to !window
  }
  return
}
