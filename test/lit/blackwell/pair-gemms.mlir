// RUN: tilec-opt %s --tile-nvvm-pair-gemms="target=sm_100a" --verify-diagnostics | FileCheck %s

#a = #tile.layout<128x16, offset = [16:1*d1, 128:1*d0], xor = [8, 3]>
!tensor = !tile.buffer<1024x16xf16, global>
!window = !tile.buffer<128x16xf16, global>
!tile = !tile.buffer<128x16xf16, shared>
!sums = !tile.buffer<128x128xf32, fragment>

// CHECK-LABEL: @neighbours(
func.func @neighbours(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %blocks: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %c6 = arith.constant 6 : i32
  %c16 = arith.constant 16 : i32
  %c1024 = arith.constant 1024 : i32
  %g = tile.tensor "g" %p sizes [%c1024, %c16] strides [%c16, %c1] : !tile.ptr to !tensor
  // CHECK: tile.kernel "two_rows_of_three" {{.*}} {cluster = array<i64: 2, 1, 1>, paired}
  tile.kernel "two_rows_of_three" grid(%blocks) threads 128 {
    // CHECK: %[[HALF:.*]] = tile.alloc "b" {{.*}}versions = 2 : i64} : !tile.buffer<64x16xf16, shared>
    %a = tile.alloc "a" {layout = #a, versions = 2} : !tile
    %b = tile.alloc "b" {layout = #a, versions = 2} : !tile
    %c = tile.alloc "c" : !sums
    %first = tile.block_id 0
    // CHECK: scf.for %[[TILE:.*]] =
    scf.for %tile = %first to %c6 step %blocks : i32 {
      // Tiles three apart have the same B, so the order becomes 0, 3, 1, 4, 2, 5.
      // CHECK: %[[WITHIN:.*]] = arith.remui %[[TILE]], %c6_i32
      // CHECK: arith.remui %[[WITHIN]], %c2_i32
      // CHECK: %[[PAIR:.*]] = arith.divui %[[WITHIN]], %c2_i32
      // CHECK: %[[ROW:.*]] = arith.muli %{{.*}}, %c3_i32
      // CHECK-NEXT: %[[MOVED:.*]] = arith.addi %[[ROW]], %[[PAIR]]
      // CHECK-NEXT: arith.remsi %[[MOVED]], %c3_i32
      %column = arith.remsi %tile, %c3 : i32
      %rows = tile.slice %g[%tile, %c0] : !tensor to !window
      tile.copy %rows to %a {instruction = "tma", stages = 2} : !window to !tile
      // CHECK: tile.cluster_rank
      // CHECK: arith.muli %{{.*}}, %c64_i32
      // CHECK: tile.copy %{{.*}} to %[[HALF]] {{.*}} !tile.buffer<64x16xf16, global>
      %columns = tile.slice %g[%column, %c0] : !tensor to !window
      tile.copy %columns to %b {instruction = "tma", stages = 2} : !window to !tile
      // CHECK: tile.gemm %{{.*}}, %[[HALF]] into {{.*}} pair,
      tile.gemm %a, %b into %c {instruction = "tcgen05", tile.home = 0, transpose_b} : !tile, !tile into !sums
    } {tile.persistent}
  }
  // CHECK: tile.kernel "three_tiles" {{.*}} threads 128 {
  tile.kernel "three_tiles" grid(%blocks) threads 128 {
    %a = tile.alloc "a" {layout = #a, versions = 2} : !tile
    %b = tile.alloc "b" {layout = #a, versions = 2} : !tile
    %c = tile.alloc "c" : !sums
    %first = tile.block_id 0
    scf.for %tile = %first to %c3 step %blocks : i32 {
      %rows = tile.slice %g[%c0, %c0] : !tensor to !window
      tile.copy %rows to %a {instruction = "tma", stages = 2} : !window to !tile
      tile.copy %rows to %b {instruction = "tma", stages = 2} : !window to !tile
      // expected-remark @below {{blocks do not multiply in pairs: the tiles do not come in twos with the same B}}
      tile.gemm %a, %b into %c {instruction = "tcgen05", tile.home = 0, transpose_b} : !tile, !tile into !sums
    } {tile.persistent}
  }
  // CHECK: tile.kernel "switched_off" {{.*}} {disabled = ["block_pairs"]}
  tile.kernel "switched_off" grid(%blocks) threads 128 attributes {disabled = ["block_pairs"]} {
    %a = tile.alloc "a" {layout = #a, versions = 2} : !tile
    %b = tile.alloc "b" {layout = #a, versions = 2} : !tile
    %c = tile.alloc "c" : !sums
    %first = tile.block_id 0
    scf.for %tile = %first to %c6 step %blocks : i32 {
      %rows = tile.slice %g[%c0, %c0] : !tensor to !window
      tile.copy %rows to %a {instruction = "tma", stages = 2} : !window to !tile
      tile.copy %rows to %b {instruction = "tma", stages = 2} : !window to !tile
      tile.gemm %a, %b into %c {instruction = "tcgen05", tile.home = 0, transpose_b} : !tile, !tile into !sums
    } {tile.persistent}
  }
  return
}
