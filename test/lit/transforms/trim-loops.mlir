// RUN: tilec-opt %s --tile-trim-loops="target=sm_90a" --canonicalize | FileCheck %s

!tile = !tile.buffer<64x64xf16, shared>
!sums = !tile.buffer<64x64xf32, fragment>

func.func @kernels(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c9 = arith.constant 9 : i32
  %c64 = arith.constant 64 : i32
  %c200 = arith.constant 200 : i32

  // CHECK-LABEL: tile.kernel "linear"
  // CHECK: scf.for %{{.*}} = %c0_i32 to %c4_i32
  // CHECK-NEXT: tile.gemm
  tile.kernel "linear" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile
    %c = tile.alloc "c" : !sums
    scf.for %k = %c0 to %c9 step %c1 : i32 {
      %column = arith.muli %k, %c64 : i32
      %is_inside = arith.cmpi slt, %column, %c200 : i32
      scf.if %is_inside {
        tile.gemm %a, %a into %c : !tile, !tile into !sums
      }
    } {tile.num_stages = 2}
  }

  // CHECK-LABEL: tile.kernel "may_wrap"
  // CHECK: scf.if
  tile.kernel "may_wrap" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile
    %c = tile.alloc "c" : !sums
    scf.for %k = %c0 to %n step %c1 : i32 {
      %column = arith.muli %k, %c64 : i32
      %is_inside = arith.cmpi slt, %column, %c200 : i32
      scf.if %is_inside {
        tile.gemm %a, %a into %c : !tile, !tile into !sums
      }
    } {tile.num_stages = 2}
  }
  return
}
