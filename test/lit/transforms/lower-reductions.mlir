// RUN: tilec-opt %s --tile-lower-reductions="target=sm_90a" | FileCheck %s

#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>

// CHECK-LABEL: @four_lanes_share_a_row(
func.func @four_lanes_share_a_row() {
  %c1 = arith.constant 1 : i32
  tile.kernel "four_lanes_share_a_row" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    %sums = tile.alloc "sums" {layout = #tile.layout<64x1, thread = [4:0, 8:1*d0, 4:16*d0], slot = [2:8*d0]>} : !tile.buffer<64x1xf32, fragment>
    // CHECK: arith.addf
    // CHECK: tile.shuffle<xor> %{{.*}}, %c1_
    // CHECK: tile.shuffle<xor> %{{.*}}, %c2_
    // CHECK-NOT: tile.{{shuffle|reduce}}
    tile.reduce<add> %c along 1 to %sums : !tile.buffer<64x64xf32, fragment> to !tile.buffer<64x1xf32, fragment>
  }
  return
}

// CHECK-LABEL: @row_on_one_thread(
func.func @row_on_one_thread() {
  %c1 = arith.constant 1 : i32
  tile.kernel "row_on_one_thread" grid(%c1) threads 128 {
    %f = tile.alloc "f" {layout = #tile.layout<128x4, thread = [128:1*d0], slot = [4:1*d1]>} : !tile.buffer<128x4xui32, fragment>
    %most = tile.alloc "most" {layout = #tile.layout<128x1, thread = [128:1*d0], slot = []>} : !tile.buffer<128x1xui32, fragment>
    // CHECK: arith.maxui
    // CHECK-NOT: tile.shuffle
    tile.reduce<max> %f along 1 to %most : !tile.buffer<128x4xui32, fragment> to !tile.buffer<128x1xui32, fragment>
  }
  return
}

// CHECK-LABEL: @holes_count_as_the_identity(
func.func @holes_count_as_the_identity() {
  %c1 = arith.constant 1 : i32
  tile.kernel "holes_count_as_the_identity" grid(%c1) threads 32 {
    %f = tile.alloc "f" {layout = #tile.layout<40, thread = [32:1*d0], slot = [2:32*d0]>} : !tile.buffer<40xi32, fragment>
    %most = tile.alloc "most" {layout = #tile.layout<1, thread = [32:0], slot = []>} : !tile.buffer<1xi32, fragment>
    // CHECK: %[[LOWEST:.*]] = arith.constant -2147483648
    // CHECK: arith.select %{{.*}}, %{{.*}}, %[[LOWEST]]
    // CHECK-COUNT-5: tile.shuffle<xor>
    tile.reduce<max> %f along 0 to %most : !tile.buffer<40xi32, fragment> to !tile.buffer<1xi32, fragment>
  }
  return
}

// Each of a thread's two rows has four chains.
// CHECK-LABEL: @a_long_maximum(
func.func @a_long_maximum() {
  %c1 = arith.constant 1 : i32
  tile.kernel "a_long_maximum" grid(%c1) threads 128 {
    // CHECK: tile.alloc "chains" {{.*}}: !tile.buffer<8xf32, fragment>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    %most = tile.alloc "most" {layout = #tile.layout<64x1, thread = [4:0, 8:1*d0, 4:16*d0], slot = [2:8*d0]>} : !tile.buffer<64x1xf32, fragment>
    // CHECK-COUNT-4: arith.maxnumf
    // CHECK: tile.shuffle<xor>
    tile.reduce<max> %c along 1 to %most : !tile.buffer<64x64xf32, fragment> to !tile.buffer<64x1xf32, fragment>
  }
  return
}

// CHECK-LABEL: @a_warp_votes(
func.func @a_warp_votes() {
  %c1 = arith.constant 1 : i32
  tile.kernel "a_warp_votes" grid(%c1) threads 32 {
    %f = tile.alloc "f" {layout = #tile.layout<32, thread = [32:1*d0], slot = []>} : !tile.buffer<32xi1, fragment>
    %all = tile.alloc "all" {layout = #tile.layout<1, thread = [32:0], slot = []>} : !tile.buffer<1xi1, fragment>
    // CHECK: %[[VOTES:.*]] = tile.vote<ballot>
    // CHECK: arith.cmpi eq, %[[VOTES]], %c-1
    // CHECK-NOT: tile.shuffle
    tile.reduce<and> %f along 0 to %all : !tile.buffer<32xi1, fragment> to !tile.buffer<1xi1, fragment>
  }
  return
}
