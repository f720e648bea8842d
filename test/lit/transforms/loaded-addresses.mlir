// RUN: tilec-opt %s --tile-infer-layouts="target=sm_90a" --tile-lower-parallel="target=sm_90a" | FileCheck %s

!tensor = !tile.buffer<128xf32, global>

// CHECK-LABEL: @tested(
// CHECK-SAME: %[[ADDRESS:[^:]*]]: i64
func.func @tested(%address: i64, %x: f32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  tile.kernel "tested" grid(%c1) threads 32 {
    %A = tile.tensor "A" %address sizes [%c128] strides [%c1] : i64 to !tensor
    // CHECK: arith.andi %[[ADDRESS]], %c15
    // CHECK: scf.if
    // CHECK: tile.store {{.*}} : vector<4xf32> ->
    // CHECK: else
    // CHECK: tile.store {{.*}} : f32 ->
    tile.parallel (%i) in [128] {
      tile.store %x, %A[%i] : f32 -> !tensor
    }
  }
  return
}
