// RUN: tilec-opt %s --tile-record-clocks="target=sm_90a" | FileCheck %s

// The function gets the address of the records, a track's mask, the stride between blocks that record, and the period.
// CHECK-LABEL: func.func @waits
// CHECK-SAME: %[[ADDRESS:[^:]*]]: i64, %[[MASK:[^:]*]]: i32, %[[STRIDE:[^:]*]]: i32, %{{[^:]*}}: i32)
// CHECK: %[[PLACE:.*]] = tile.alloc "place"
// CHECK: arith.remui %{{.*}}, %[[STRIDE]]
// CHECK: tile.asm "{{.*}}smid
// CHECK: tile.asm "{{.*}}st.global.v4

// Two statements side by side share a record, whose tag has the stage that is waited for, and whether it was ready.
// CHECK: scf.for %[[STAGE:.*]] =
// CHECK-NEXT: %[[T0:.*]] = tile.asm "mov.u32 %0, %%clock;"
// CHECK-NEXT: tile.address
// CHECK-NEXT: %[[PASSED:.*]] = tile.asm "mbarrier.test_wait
// CHECK-NEXT: tile.mbarrier_wait
// CHECK-NEXT: %[[T1:.*]] = tile.asm "mov.u32 %0, %%clock;"
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: %[[T2:.*]] = tile.asm "mov.u32 %0, %%clock;"
// CHECK: %[[FLAG:.*]] = arith.select %[[PASSED]]
// CHECK: arith.addi %[[STAGE]], %[[FLAG]]
// CHECK: %[[NEXT:.*]] = tile.asm "{{.*}}st.global.v4{{.*}}"(%{{.*}}, %[[MASK]], %[[ADDRESS]], %{{.*}}, %[[T0]], %[[T1]], %[[T2]])
// CHECK: tile.store %[[NEXT]], %[[PLACE]]

// A region is timed round its statements, and an arrival that does not wait is not timed.
// CHECK: %[[ENTERED:.*]] = tile.asm "mov.u32 %0, %%clock;"
// CHECK-NEXT: tile.fill
// CHECK-NEXT: %[[LEFT:.*]] = tile.asm "mov.u32 %0, %%clock;"
// CHECK: st.global.v4{{.*}}%[[ENTERED]], %[[LEFT]], %[[LEFT]])
// CHECK-NOT: clock
// CHECK: tile.barrier {arrive_only
// CHECK-NEXT: tile.asm "{{.*}}smid
func.func @waits() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel "waits" grid(%c2) threads 128 {
    %full = tile.alloc "full" {arrivals = array<i64: 1, 1>} : !tile.buffer<2xi64, mbarrier>
    %tile = tile.alloc "tile" : !tile.buffer<128xi32, shared>
    scf.for %stage = %c0 to %c2 step %c1 : i32 {
      tile.mbarrier_wait %full[%stage] parity %c0 : !tile.buffer<2xi64, mbarrier>
      tile.barrier
    }
    tile.fill %c0, %tile : i32 -> !tile.buffer<128xi32, shared> loc("clearing"("kernel.py":3:1))
    tile.barrier {key = 1 : i64, count = 128 : i64, arrive_only}
  }
  return
}

// A longer loop is timed for the first trips of each period. A copy without probes runs the others.
// CHECK-LABEL: func.func @sampled
// CHECK-SAME: %[[PERIOD:[^: ]*]]: i32)
// CHECK: scf.for {{.*}} step %[[PERIOD]]
// CHECK: scf.for %{{.*}} to %[[MIDDLE:[^ ]*]] step
// CHECK-NEXT: clock
// CHECK-NEXT: tile.barrier
// CHECK: scf.if
// CHECK: %[[BEFORE:.*]] = tile.asm "mov.u32 %0, %%clock;"
// CHECK-NEXT: scf.for %{{.*}} = %[[MIDDLE]] to
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: }
// CHECK: st.global.v4{{.*}}%[[BEFORE]],
func.func @sampled() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c99 = arith.constant 99 : i32
  tile.kernel "sampled" grid(%c1) threads 128 {
    scf.for %trip = %c0 to %c99 step %c1 : i32 {
      tile.barrier
    }
  }
  return
}
