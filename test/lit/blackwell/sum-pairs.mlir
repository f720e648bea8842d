// RUN: tilec-opt %s --tile-lower-reductions="target=sm_100a" | FileCheck %s
// RUN: tilec-opt %s --tile-lower-reductions="target=sm_120a" | FileCheck %s --check-prefix=SINGLE

!tile = !tile.buffer<64x64xf32, fragment>
#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>

// SINGLE-NOT: vector<2xf32>

// CHECK-LABEL: @neighbours_are_added_side_by_side(
// CHECK: arith.addf {{.*}} : vector<2xf32>
// CHECK: arith.addf {{.*}} : f32
// CHECK: tile.shuffle<xor>
func.func @neighbours_are_added_side_by_side() {
  %c1 = arith.constant 1 : i32
  tile.kernel "rows" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile
    %sums = tile.alloc "sums" {layout = #tile.layout<64x1, thread = [4:0, 8:1*d0, 4:16*d0], slot = [2:8*d0]>} : !tile.buffer<64x1xf32, fragment>
    tile.reduce<add> %c along 1 to %sums : !tile to !tile.buffer<64x1xf32, fragment>
  }
  return
}

// CHECK-LABEL: @neighbours_of_different_sums_are_not(
// CHECK-NOT: vector<2xf32>
func.func @neighbours_of_different_sums_are_not() {
  %c1 = arith.constant 1 : i32
  tile.kernel "columns" grid(%c1) threads 32 {
    %c = tile.alloc "c" {layout = #tile.layout<64x64, thread = [32:2*d1], slot = [2:1*d1, 64:1*d0]>} : !tile
    %sums = tile.alloc "sums" {layout = #tile.layout<1x64, thread = [32:2*d1], slot = [2:1*d1]>} : !tile.buffer<1x64xf32, fragment>
    tile.reduce<add> %c along 0 to %sums : !tile to !tile.buffer<1x64xf32, fragment>
  }
  return
}
