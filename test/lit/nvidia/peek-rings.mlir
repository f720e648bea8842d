// RUN: tilec-opt %s --tile-nvvm-peek-rings="target=sm_90a" | FileCheck %s

!barriers = !tile.buffer<2xi64, mbarrier>
!counter = !tile.buffer<1xi32, local>

func.func @kernels(%n: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c9 = arith.constant 9 : i32

  // CHECK-LABEL: tile.kernel "drains"
  // CHECK: %[[READY:.*]] = tile.alloc "ready"
  // CHECK: tile.store %false{{.*}}, %[[READY]]
  // CHECK: scf.for
  // CHECK: tile.load %[[READY]]
  // CHECK: scf.if
  // CHECK-NEXT: tile.mbarrier_wait
  // CHECK: nvvm.wgmma.fence.aligned
  // CHECK: %[[PASSED:.*]] = nvvm.mbarrier.test.wait
  // CHECK: tile.store %[[PASSED]], %[[READY]]
  // CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 0
  tile.kernel "drains" grid(%c1) threads 128 {
    %full = tile.alloc "full" {arrivals = array<i64: 1, 1>} : !barriers
    %slots = tile.alloc "slot" : !counter
    %phases = tile.alloc "phase" : !counter
    scf.for %k = %c0 to %n step %c1 : i32 {
      %slot = tile.load %slots[%c0] : !counter -> i32
      %phase = tile.load %phases[%c0] : !counter -> i32
      %next = arith.xori %slot, %c1 : i32
      tile.store %next, %slots[%c0] : i32 -> !counter
      tile.mbarrier_wait %full[%slot] parity %phase : !barriers
      nvvm.wgmma.fence.aligned
      nvvm.wgmma.wait.group.sync.aligned 0
    }
  }

  // A short trip that does work of its own is unrolled, by a factor that leaves no remainder.
  // CHECK-LABEL: tile.kernel "unrolled"
  // CHECK: } {tile.unroll = 3
  tile.kernel "unrolled" grid(%c1) threads 128 {
    %full = tile.alloc "full" {arrivals = array<i64: 1, 1>} : !barriers
    %slots = tile.alloc "slot" : !counter
    %phases = tile.alloc "phase" : !counter
    scf.for %k = %c0 to %c9 step %c1 : i32 {
      %slot = tile.load %slots[%c0] : !counter -> i32
      %phase = tile.load %phases[%c0] : !counter -> i32
      %next = arith.xori %slot, %c1 : i32
      tile.store %next, %slots[%c0] : i32 -> !counter
      tile.mbarrier_wait %full[%slot] parity %phase : !barriers
      nvvm.wgmma.fence.aligned
      nvvm.wgmma.wait.group.sync.aligned 0
      %scaled = arith.mulf %x, %x : f32
    }
  }

  // The second wait ends the phase before the next trip's, so an earlier test would see an old one.
  // CHECK-LABEL: tile.kernel "waits_twice"
  // CHECK-NOT: nvvm.mbarrier.test.wait
  tile.kernel "waits_twice" grid(%c1) threads 128 {
    %full = tile.alloc "full" {arrivals = array<i64: 1, 1>} : !barriers
    %slots = tile.alloc "slot" : !counter
    %phases = tile.alloc "phase" : !counter
    scf.for %k = %c0 to %n step %c1 : i32 {
      %slot = tile.load %slots[%c0] : !counter -> i32
      %phase = tile.load %phases[%c0] : !counter -> i32
      %other = arith.xori %phase, %c1 : i32
      tile.mbarrier_wait %full[%slot] parity %phase : !barriers
      nvvm.wgmma.fence.aligned
      nvvm.wgmma.wait.group.sync.aligned 0
      tile.mbarrier_wait %full[%slot] parity %other : !barriers
    }
  }

  // A gemm that stays in flight hides the test already.
  // CHECK-LABEL: tile.kernel "in_flight"
  // CHECK-NOT: nvvm.mbarrier.test.wait
  tile.kernel "in_flight" grid(%c1) threads 128 {
    %full = tile.alloc "full" {arrivals = array<i64: 1, 1>} : !barriers
    %slots = tile.alloc "slot" : !counter
    %phases = tile.alloc "phase" : !counter
    scf.for %k = %c0 to %n step %c1 : i32 {
      %slot = tile.load %slots[%c0] : !counter -> i32
      %phase = tile.load %phases[%c0] : !counter -> i32
      %next = arith.xori %slot, %c1 : i32
      tile.store %next, %slots[%c0] : i32 -> !counter
      tile.mbarrier_wait %full[%slot] parity %phase : !barriers
      nvvm.wgmma.fence.aligned
      nvvm.wgmma.wait.group.sync.aligned 1
    }
  }
  return
}
