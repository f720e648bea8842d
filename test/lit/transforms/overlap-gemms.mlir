// RUN: tilec-opt %s --tile-overlap-gemms="target=sm_90a" | FileCheck %s

#swizzled = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>

// CHECK-LABEL: @wait_sinks_to_the_use(
func.func @wait_sinks_to_the_use(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "wait_sinks_to_the_use" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.gemm {{.*}}asynchronous
    // CHECK-NEXT: tile.store
    // CHECK-NEXT: tile.gemm_wait 0 for
    // CHECK-NEXT: tile.load
    tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    tile.store %zero, %A[%tid] : f32 -> !tile.buffer<128xf32, global>
    %e = tile.load %c[%c0, %c0] : !tile.buffer<64x64xf32, fragment> -> f32
  }
  return
}

// CHECK-LABEL: @chain_has_one_wait(
func.func @chain_has_one_wait() {
  %c1 = arith.constant 1 : i32
  tile.kernel "chain_has_one_wait" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.gemm %
    // CHECK-NEXT: tile.gemm %
    // CHECK-NEXT: tile.gemm_wait 0 for
    // CHECK-NEXT: tile.barrier
    tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    tile.barrier
    %one = arith.constant 1.0 : f16
    tile.store %one, %a[%c1, %c1] : f16 -> !tile.buffer<64x64xf16, shared>
  }
  return
}

// CHECK-LABEL: @barrier_for_other_bytes(
func.func @barrier_for_other_bytes() {
  %c1 = arith.constant 1 : i32
  %one = arith.constant 1.0 : f16
  tile.kernel "barrier_for_other_bytes" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled, offset = 0} : !tile.buffer<64x64xf16, shared>
    %b = tile.alloc "b" {layout = #swizzled, offset = 8192} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.gemm %
    // CHECK-NEXT: tile.barrier
    // CHECK-NEXT: tile.store
    // CHECK-NEXT: tile.gemm_wait 0 for
    tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    tile.barrier
    tile.store %one, %b[%c1, %c1] : f16 -> !tile.buffer<64x64xf16, shared>
  }
  return
}

// CHECK-LABEL: @release_follows_a_trip_later(
func.func @release_follows_a_trip_later(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel "release_follows_a_trip_later" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled, versions = 2} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    %empty = tile.alloc "empty" {arrivals = array<i64: 4, 4>} : !tile.buffer<2xi64, mbarrier>
    // CHECK: tile.gemm %
    // CHECK-NEXT: tile.gemm_wait 1
    // CHECK: tile.mbarrier_arrive {{.*}} if
    // CHECK: tile.gemm_wait 0 for
    // CHECK: tile.mbarrier_arrive {{.*}} if
    scf.for %k = %c0 to %n step %c1 : i32 {
      %slot = arith.remui %k, %c2 : i32
      %ready = tile.version %a[%slot] : !tile.buffer<64x64xf16, shared>
      tile.gemm %ready, %ready into %c {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
      tile.mbarrier_arrive %empty[%slot] {per_warp} : !tile.buffer<2xi64, mbarrier> releases %ready : !tile.buffer<64x64xf16, shared>
    }
  }
  return
}

// CHECK-LABEL: @last_gemm_runs_into_the_next_trip(
func.func @last_gemm_runs_into_the_next_trip(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "last_gemm_runs_into_the_next_trip" grid(%c1) threads 256 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %first = tile.alloc "first" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    %total = tile.alloc "total" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: scf.for
    // CHECK-NEXT: tile.gemm %{{.*}} into %[[FIRST:[^ ]*]]
    // CHECK-NEXT: tile.gemm_wait 1
    // CHECK-NEXT: tile.gemm_wait 0 for %[[FIRST]]
    // CHECK-NEXT: tile.load
    // CHECK-NEXT: tile.gemm %{{.*}} into %[[TOTAL:[^ ]*]] {{.*}}fragment>
    // CHECK-NEXT: }
    // CHECK-NEXT: tile.gemm_wait 0 for %[[TOTAL]]
    tile.threads 0 to 128 attributes {registers = 232} {
      scf.for %k = %c0 to %n step %c1 : i32 {
        tile.gemm %a, %a into %first {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
        %e = tile.load %first[%c0, %c0] : !tile.buffer<64x64xf32, fragment> -> f32
        tile.gemm %a, %a into %total {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
      }
    }
  }
  return
}

// CHECK-LABEL: @mma_is_synchronous(
func.func @mma_is_synchronous() {
  %c1 = arith.constant 1 : i32
  tile.kernel "mma_is_synchronous" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // CHECK-NOT: {{asynchronous|gemm_wait}}
    tile.gemm %a, %a into %c {instruction = "mma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @switched_off(
func.func @switched_off(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "switched_off" grid(%c1) threads 128 attributes {disabled = ["gemm_overlap"]} {
    %tid = tile.thread_id
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.gemm %
    // CHECK-NEXT: tile.gemm_wait 0 for
    tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    tile.store %zero, %A[%tid] : f32 -> !tile.buffer<128xf32, global>
  }
  return
}
