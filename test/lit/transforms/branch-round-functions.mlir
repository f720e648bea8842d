// RUN: tilec-opt %s --tile-branch-round-functions="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @sides(
// CHECK-SAME: %[[C:.*]]: i1, %[[X:.*]]: f32
func.func @sides(%c: i1, %x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "sides" grid(%c1) threads 128 {
    // CHECK: scf.if %[[C]] -> (f32)
    // CHECK-NEXT: scf.yield %[[X]]
    // CHECK-NEXT: else
    // CHECK-NEXT: arith.remf
    // CHECK-NEXT: arith.negf
    %rest = arith.remf %x, %x : f32
    %negated = arith.negf %rest : f32
    %0 = arith.select %c, %x, %negated : f32
    // A short function, and one that has a further use.
    // CHECK: math.exp
    // CHECK-NEXT: %[[WAVE:.*]] = math.sin
    // CHECK-NEXT: arith.select
    %power = math.exp %x : f32
    %wave = math.sin %x : f32
    %1 = arith.select %c, %power, %wave : f32
    // CHECK-NEXT: scf.if
    // CHECK-NEXT: math.powf
    %raised = math.powf %x, %x : f32
    scf.if %c {
      %2 = arith.addf %raised, %wave : f32
    }
  }
  return
}
