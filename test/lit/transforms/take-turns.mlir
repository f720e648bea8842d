// RUN: tilec-opt %s --tile-take-turns="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @two_warpgroups(
func.func @two_warpgroups(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "two_warpgroups" grid(%c1) threads 384 attributes {shared_bytes = 16384} {
    // CHECK: shared_bytes = 16400
    // CHECK: %[[TURNS:.*]] = tile.alloc "turns" {arrivals = array<i64: 4, 4>, offset = 16384
    %a = tile.alloc "a" : !tile.buffer<128x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<128x128xf32, fragment>
    tile.threads 256 to 384 {
      tile.elected {
      }
    }
    tile.threads 0 to 256 {
      scf.for %k = %c0 to %n step %c1 : i32 {
        // CHECK: tile.mbarrier_wait %[[TURNS]]
        // CHECK-COUNT-2: tile.gemm %
        // CHECK-NEXT: tile.mbarrier_arrive %[[TURNS]]
        tile.gemm %a, %a into %c {asynchronous, transpose_b} : !tile.buffer<128x64xf16, shared>, !tile.buffer<128x64xf16, shared> into !tile.buffer<128x128xf32, fragment>
        tile.gemm %a, %a into %c {asynchronous, transpose_b} : !tile.buffer<128x64xf16, shared>, !tile.buffer<128x64xf16, shared> into !tile.buffer<128x128xf32, fragment>
        tile.gemm_wait 0 for %c : !tile.buffer<128x128xf32, fragment>
      }
    }
  }
  return
}

// CHECK-LABEL: @gemm_still_in_flight(
func.func @gemm_still_in_flight(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "gemm_still_in_flight" grid(%c1) threads 384 attributes {shared_bytes = 16384} {
    // CHECK-NOT: tile.mbarrier
    %a = tile.alloc "a" : !tile.buffer<128x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<128x128xf32, fragment>
    tile.threads 256 to 384 {
      tile.elected {
      }
    }
    tile.threads 0 to 256 {
      scf.for %k = %c0 to %n step %c1 : i32 {
        tile.gemm %a, %a into %c {asynchronous, transpose_b} : !tile.buffer<128x64xf16, shared>, !tile.buffer<128x64xf16, shared> into !tile.buffer<128x128xf32, fragment>
        tile.gemm %a, %a into %c {asynchronous, transpose_b} : !tile.buffer<128x64xf16, shared>, !tile.buffer<128x64xf16, shared> into !tile.buffer<128x128xf32, fragment>
        tile.gemm_wait 1
      }
    }
  }
  return
}
