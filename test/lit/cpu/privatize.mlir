// RUN: tilec-opt %s --tile-cpu-privatize="target=cpu" | FileCheck %s

// CHECK-LABEL: @only_what_differs(
func.func @only_what_differs() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: tile.alloc "same" : !tile.buffer<1xi32, local>
    // CHECK: %[[OWN:.*]] = tile.alloc "own" : !tile.buffer<64x2xi32, local>
    // CHECK: tile.alloc "derived" : !tile.buffer<64x1xi32, local>
    %same = tile.alloc "same" : !tile.buffer<1xi32, local>
    %own = tile.alloc "own" : !tile.buffer<2xi32, local>
    %derived = tile.alloc "derived" : !tile.buffer<1xi32, local>
    %t = tile.thread_id
    tile.store %c1, %same[%c0] : i32 -> !tile.buffer<1xi32, local>
    // CHECK: tile.store %{{.*}}, %[[OWN]][%{{[0-9]+}}, %c1_i32]
    tile.store %t, %own[%c1] : i32 -> !tile.buffer<2xi32, local>
    %v = tile.load %own[%c1] : !tile.buffer<2xi32, local> -> i32
    tile.store %v, %derived[%c0] : i32 -> !tile.buffer<1xi32, local>
  }
  return
}

// CHECK-LABEL: @unequal_trips_in_step(
func.func @unequal_trips_in_step() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: tile.alloc "counter" : !tile.buffer<64x1xi32, local>
    // CHECK: scf.while
    // CHECK: tile.barrier
    %t = tile.thread_id
    scf.for %i = %c1 to %t step %c1 : i32 {
      tile.barrier
    }
  }
  return
}
