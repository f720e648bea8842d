// RUN: tilec-opt %s --tile-cpu-loop-threads="target=cpu" | FileCheck %s

// CHECK-LABEL: @exchange(
func.func @exchange() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: %[[KEPT:.*]] = tile.alloc "of_each_thread" : !tile.buffer<64xf32, local>
    // CHECK: %[[S:.*]] = tile.alloc "s"
    // CHECK-NOT: tile.thread_id
    %s = tile.alloc "s" : !tile.buffer<64xf32, shared>
    %t = tile.thread_id
    %other = arith.xori %t, %c1 : i32
    // CHECK: tile.parallel (%[[T:.*]]) in [64]
    // CHECK-NEXT: %[[V:.*]] = tile.load %[[S]][%[[T]]]
    // CHECK-NEXT: tile.store %[[V]], %[[KEPT]][%[[T]]]
    %v = tile.load %s[%t] : !tile.buffer<64xf32, shared> -> f32
    // CHECK: tile.parallel (%[[T:.*]]) in [64]
    // CHECK-NEXT: %[[V:.*]] = tile.load %[[KEPT]][%[[T]]]
    // CHECK-NEXT: %[[OTHER:.*]] = arith.xori %[[T]]
    // CHECK-NEXT: tile.store %[[V]], %[[S]][%[[OTHER]]]
    tile.store %v, %s[%other] : f32 -> !tile.buffer<64xf32, shared>
  }
  return
}

// CHECK-LABEL: @barrier_in_a_uniform_loop(
func.func @barrier_in_a_uniform_loop(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: scf.for %{{.*}} to %arg0
    scf.for %i = %c1 to %n step %c1 : i32 {
      // CHECK: tile.parallel {{.*}} in [64]
      // CHECK-NEXT: tile.print "a"
      // CHECK-NEXT: tile.print "b"
      // CHECK-NOT: tile.barrier
      // CHECK: tile.parallel {{.*}} in [64]
      // CHECK-NEXT: tile.print "c"
      tile.print "a"
      tile.print "b"
      tile.barrier
      tile.print "c"
    }
  }
  return
}

// CHECK-LABEL: @tile_op_under_a_mask(
func.func @tile_op_under_a_mask(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: %[[FIRST:.*]] = tile.alloc "first"
    // CHECK: %[[ACTIVE:.*]] = tile.alloc "active" : !tile.buffer<64xi1, local>
    %t = tile.thread_id
    %c = arith.cmpi sge, %t, %n : i32
    // CHECK: tile.store %{{.*}}, %[[ACTIVE]]
    // CHECK: scf.if
    scf.if %c {
      // CHECK: %[[LEADER:.*]] = tile.load %[[FIRST]]
      // CHECK-NEXT: tile.parallel
      // CHECK-NEXT: tile.print "%d", %[[LEADER]]
      tile.parallel (%i) in [8] {
        tile.print "%d", %t : i32
      }
      // CHECK: tile.parallel {{.*}} in [64]
      // CHECK-NEXT: tile.load %[[ACTIVE]]
      // CHECK-NEXT: scf.if
      // CHECK-NEXT: tile.print "each"
      tile.print "each"
    }
  }
  return
}
