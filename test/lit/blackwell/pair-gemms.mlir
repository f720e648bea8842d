// RUN: tilec-opt %s --tile-nvvm-pair-gemms="target=sm_100a" --verify-diagnostics | FileCheck %s

#a = #tile.layout<128x16, offset = [16:1*d1, 128:1*d0], xor = [8, 3]>
#producer = #tile.place<role = "producer">
!tensor = !tile.buffer<1024x16xf16, global>
!window = !tile.buffer<128x16xf16, global>
!tile = !tile.buffer<128x16xf16, shared>
!sums = !tile.buffer<128x128xf32, fragment>

// CHECK-LABEL: @neighbours(
func.func @neighbours(%p: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %c6 = arith.constant 6 : i32
  %c16 = arith.constant 16 : i32
  %c1024 = arith.constant 1024 : i32
  %g = tile.tensor "g" %p sizes [%c1024, %c16] strides [%c16, %c1] : !tile.ptr to !tensor
  // Tiles three apart have the same B, so each block of such a pair loads half of it.
  // CHECK: tile.kernel "two_rows_of_three" {{.*}} {paired}
  // CHECK: %[[HALF:.*]] = tile.alloc "b" {{.*}}versions = 2 : i64} : !tile.buffer<64x16xf16, shared>
  // CHECK: tile.work_loop<stride> attributes {pair = array<i64: 0, 3>}
  // CHECK: tile.cluster_rank
  // CHECK: arith.muli %{{.*}}, %c64_i32
  // CHECK: tile.copy %{{.*}} to %[[HALF]] {{.*}} !tile.buffer<64x16xf16, global>
  // CHECK: tile.gemm %{{.*}}, %[[HALF]] into {{.*}} pair,
  tile.kernel "two_rows_of_three" grid(%c6) threads 128 {
    %a = tile.alloc "a" {layout = #a, versions = 2} : !tile
    %b = tile.alloc "b" {layout = #a, versions = 2} : !tile
    %c = tile.alloc "c" : !sums
    tile.work_loop<stride> {
      %tile = tile.block_id 0
      %column = arith.remsi %tile, %c3 : i32
      %rows = tile.slice %g[%tile, %c0] : !tensor to !window
      %columns = tile.slice %g[%column, %c0] : !tensor to !window
      tile.copy %rows to %a {instruction = "tma", tile.place = #producer} : !window to !tile
      tile.copy %columns to %b {instruction = "tma", tile.place = #producer} : !window to !tile
      tile.gemm %a, %b into %c {instruction = "tcgen05", tile.home = 0, transpose_b} : !tile, !tile into !sums
    }
  }
  // None of the kernels from here on is paired.
  // CHECK: tile.kernel "three_tiles"
  // CHECK-NOT: {{paired|pair[ ,]}}
  tile.kernel "three_tiles" grid(%c3) threads 128 {
    %a = tile.alloc "a" {layout = #a, versions = 2} : !tile
    %b = tile.alloc "b" {layout = #a, versions = 2} : !tile
    %c = tile.alloc "c" : !sums
    tile.work_loop<stride> {
      %tile = tile.block_id 0
      %column = arith.remsi %tile, %c3 : i32
      %rows = tile.slice %g[%tile, %c0] : !tensor to !window
      %columns = tile.slice %g[%column, %c0] : !tensor to !window
      tile.copy %rows to %a {instruction = "tma", tile.place = #producer} : !window to !tile
      tile.copy %columns to %b {instruction = "tma", tile.place = #producer} : !window to !tile
      // expected-remark @below {{blocks do not multiply in pairs: the tiles do not come in twos with the same B}}
      tile.gemm %a, %b into %c {instruction = "tcgen05", tile.home = 0, transpose_b} : !tile, !tile into !sums
    }
  }
  tile.kernel "b_on_both_sides" grid(%c6) threads 128 {
    %a = tile.alloc "a" {layout = #a, versions = 2} : !tile
    %b = tile.alloc "b" {layout = #a, versions = 2} : !tile
    %c = tile.alloc "c" : !sums
    tile.work_loop<stride> {
      %tile = tile.block_id 0
      %column = arith.remsi %tile, %c3 : i32
      %rows = tile.slice %g[%tile, %c0] : !tensor to !window
      %columns = tile.slice %g[%column, %c0] : !tensor to !window
      tile.copy %rows to %a {instruction = "tma", tile.place = #producer} : !window to !tile
      tile.copy %columns to %b {instruction = "tma", tile.place = #producer} : !window to !tile
      // expected-remark @below {{blocks do not multiply in pairs: 'b' is not only loaded and multiplied, as a whole}}
      tile.gemm %b, %b into %c {instruction = "tcgen05", tile.home = 0, transpose_b} : !tile, !tile into !sums
    }
  }
  tile.kernel "switched_off" grid(%c6) threads 128 attributes {disabled = ["block_pairs"]} {
    %a = tile.alloc "a" {layout = #a, versions = 2} : !tile
    %b = tile.alloc "b" {layout = #a, versions = 2} : !tile
    %c = tile.alloc "c" : !sums
    tile.work_loop<stride> {
      %tile = tile.block_id 0
      %column = arith.remsi %tile, %c3 : i32
      %rows = tile.slice %g[%tile, %c0] : !tensor to !window
      %columns = tile.slice %g[%column, %c0] : !tensor to !window
      tile.copy %rows to %a {instruction = "tma", tile.place = #producer} : !window to !tile
      tile.copy %columns to %b {instruction = "tma", tile.place = #producer} : !window to !tile
      tile.gemm %a, %b into %c {instruction = "tcgen05", tile.home = 0, transpose_b} : !tile, !tile into !sums
    }
  }
  return
}

// An extent that may be odd is rounded up. The spare tile loads what the last one does, and stores nothing.
// CHECK-LABEL: @run_time_extent(
func.func @run_time_extent(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %q: !tile.ptr {tile.restrict},
                           %n: i32 {tile.size}, %x: f16) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %c1024 = arith.constant 1024 : i32
  %g = tile.tensor "g" %p sizes [%c1024, %c16] strides [%c16, %c1] : !tile.ptr to !tensor
  %out = tile.tensor "out" %q sizes [%c1024, %c16] strides [%c16, %c1] : !tile.ptr to !tensor
  // CHECK: %[[PAIRS:.*]] = arith.divui
  // CHECK: %[[EVEN:.*]] = arith.muli %[[PAIRS]], %c2
  // CHECK: %[[LAST:.*]] = arith.maxsi
  // CHECK: tile.kernel "spare" grid(%[[EVEN]]) {{.*}} {paired}
  // CHECK: %[[TILE:.*]] = arith.minsi %{{.*}}, %[[LAST]]
  // CHECK: tile.slice %{{.*}}[%[[TILE]],
  // CHECK: tile.gemm {{.*}} pair,
  // CHECK-NEXT: %[[INDEX:.*]] = tile.block_id 0
  // CHECK-NEXT: %[[IS_REAL:.*]] = arith.cmpi slt, %[[INDEX]], %arg2
  // CHECK-NEXT: scf.if %[[IS_REAL]]
  // CHECK-NEXT: tile.store
  tile.kernel "spare" grid(%n) threads 128 {
    %a = tile.alloc "a" {layout = #a, versions = 2} : !tile
    %b = tile.alloc "b" {layout = #a, versions = 2} : !tile
    %c = tile.alloc "c" : !sums
    tile.work_loop<cancel> {
      %tile = tile.block_id 0
      %rows = tile.slice %g[%tile, %c0] : !tensor to !window
      %columns = tile.slice %g[%c0, %c0] : !tensor to !window
      tile.copy %rows to %a {instruction = "tma", tile.place = #producer} : !window to !tile
      tile.copy %columns to %b {instruction = "tma", tile.place = #producer} : !window to !tile
      tile.gemm %a, %b into %c {instruction = "tcgen05", tile.home = 0, transpose_b} : !tile, !tile into !sums
      tile.store %x, %out[%tile, %c0] : f16 -> !tensor
    }
  }
  // CHECK: tile.kernel "early_store" grid(%arg2)
  // CHECK-NOT: {{paired|pair[ ,]}}
  tile.kernel "early_store" grid(%n) threads 128 {
    %a = tile.alloc "a" {layout = #a, versions = 2} : !tile
    %b = tile.alloc "b" {layout = #a, versions = 2} : !tile
    %c = tile.alloc "c" : !sums
    tile.work_loop<cancel> {
      %tile = tile.block_id 0
      %rows = tile.slice %g[%tile, %c0] : !tensor to !window
      %columns = tile.slice %g[%c0, %c0] : !tensor to !window
      tile.store %x, %out[%tile, %c0] : f16 -> !tensor
      tile.copy %rows to %a {instruction = "tma", tile.place = #producer} : !window to !tile
      tile.copy %columns to %b {instruction = "tma", tile.place = #producer} : !window to !tile
      // expected-remark @below {{the tiles may be odd in number, and a spare one could not skip the store}}
      tile.gemm %a, %b into %c {instruction = "tcgen05", tile.home = 0, transpose_b} : !tile, !tile into !sums
    }
  }
  return
}
