// RUN: tilec-opt %s --tile-fold-partials="target=sm_90a" | FileCheck %s

#rows = #tile.layout<32x64, thread = [32:1*d0], slot = [64:1*d1]>
!terms = !tile.buffer<32x64xf32, fragment>
!sums = !tile.buffer<32x1xf32, fragment>

// CHECK-LABEL: @sum(
func.func @sum(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "sum" grid(%c1) threads 32 {
    %terms = tile.alloc "terms" {layout = #rows} : !terms
    %sums = tile.alloc "sums" {layout = #tile.layout<32x1, thread = [32:1*d0], slot = []>} : !sums
    tile.parallel (%i, %j) in [32, 64] attributes {layout = #rows} {
      %old = tile.load %terms[%i, %j] : !terms -> f32
      %new = arith.addf %old, %x : f32
      tile.store %new, %terms[%i, %j] : f32 -> !terms
    }
    // CHECK: %[[NOTHING:.*]] = arith.constant -0.0
    // CHECK: scf.for %{{.*}} to %c63
    // CHECK: %[[TOTAL:.*]] = arith.addf
    // CHECK-NEXT: tile.store_slot %[[TOTAL]]
    // CHECK-NEXT: tile.store_slot %[[NOTHING]]
    // CHECK: tile.reduce
    tile.reduce<add> %terms along 1 to %sums : !terms to !sums
  }
  return
}

// CHECK-LABEL: @greatest_of_sums(
// CHECK-NOT: tile.store_slot
func.func @greatest_of_sums(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "greatest_of_sums" grid(%c1) threads 32 {
    %terms = tile.alloc "terms" {layout = #rows} : !terms
    %most = tile.alloc "most" {layout = #tile.layout<32x1, thread = [32:1*d0], slot = []>} : !sums
    tile.parallel (%i, %j) in [32, 64] attributes {layout = #rows} {
      %old = tile.load %terms[%i, %j] : !terms -> f32
      %new = arith.addf %old, %x : f32
      tile.store %new, %terms[%i, %j] : f32 -> !terms
    }
    tile.reduce<max> %terms along 1 to %most : !terms to !sums
  }
  return
}
