// RUN: tilec-opt %s --tile-forward-variables="target=sm_90a" | FileCheck %s

!variable = !tile.buffer<1xi32, local>

// CHECK-LABEL: @variables(
// CHECK-SAME: %[[A:.*]]: i32, %[[B:.*]]: i32,
func.func @variables(%a: i32, %b: i32, %flag: i1) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "variables" grid(%c1) threads 128 {
    %v = tile.alloc "v" : !variable
    tile.store %a, %v[%c0] : i32 -> !variable
    scf.if %flag {
      // CHECK: arith.addi %[[A]], %[[A]]
      %0 = tile.load %v[%c0] : !variable -> i32
      %1 = arith.addi %0, %0 : i32
      tile.store %b, %v[%c0] : i32 -> !variable
      // CHECK: arith.muli %[[B]], %[[B]]
      %2 = tile.load %v[%c0] : !variable -> i32
      %3 = arith.muli %2, %2 : i32
    }
    // Either store may have been the last.
    // CHECK: tile.load
    %4 = tile.load %v[%c0] : !variable -> i32
    tile.store %a, %v[%c0] : i32 -> !variable
    scf.for %k = %c0 to %b step %c1 : i32 {
      // CHECK: scf.for
      // CHECK-NEXT: tile.load
      %5 = tile.load %v[%c0] : !variable -> i32
      tile.store %k, %v[%c0] : i32 -> !variable
    }
  }
  return
}
