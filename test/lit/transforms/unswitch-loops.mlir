// RUN: tilec-opt %s --tile-unswitch-loops="target=sm_90a" | FileCheck %s

!tile = !tile.buffer<8xf32, shared>

// CHECK-LABEL: @invariant(
// CHECK-SAME: %[[WANTED:[^:]*]]: i1
func.func @invariant(%wanted: i1, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel "invariant" grid(%c1) threads 32 {
    %tile = tile.alloc "tile" : !tile
    // CHECK: scf.if %[[WANTED]]
    // CHECK-NEXT: scf.for
    // CHECK-NEXT: tile.store
    // CHECK-NEXT: tile.store
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      scf.if %wanted { tile.store %x, %tile[%k] : f32 -> !tile }
      scf.if %wanted { tile.store %x, %tile[%c0] : f32 -> !tile }
    }
  }
  return
}

// CHECK-LABEL: @left_alone(
func.func @left_alone(%wanted: i1, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %false = arith.constant false
  tile.kernel "left_alone" grid(%c1) threads 32 {
    %tile = tile.alloc "tile" : !tile
    %flag = tile.alloc "flag" : !tile.buffer<1xi1, local>
    // The loop changes its condition.
    // CHECK: scf.for
    // CHECK-NEXT: tile.load
    // CHECK-NEXT: scf.if
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      %set = tile.load %flag[%c0] : !tile.buffer<1xi1, local> -> i1
      scf.if %set { tile.store %false, %flag[%c0] : i1 -> !tile.buffer<1xi1, local> }
    }
    // This one has other work.
    // CHECK: scf.for
    // CHECK-NEXT: scf.if
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      scf.if %wanted { tile.store %x, %tile[%k] : f32 -> !tile }
      tile.store %x, %tile[%c0] : f32 -> !tile
    }
  }
  return
}
