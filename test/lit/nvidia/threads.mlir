// RUN: tilec-opt %s --tile-nvvm-threads="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @block_barrier(
func.func @block_barrier() {
  %c1 = arith.constant 1 : i32
  tile.kernel "block_barrier" grid(%c1) threads 128 {
    // CHECK: nvvm.barrier0
    tile.barrier
  }
  return
}

// CHECK-LABEL: @each_range_has_its_own_barrier(
func.func @each_range_has_its_own_barrier() {
  %c1 = arith.constant 1 : i32
  tile.kernel "each_range_has_its_own_barrier" grid(%c1) threads 256 {
    tile.threads 0 to 64 {
      // CHECK: nvvm.barrier id = %c1_{{.*}} number_of_threads = %c64_
      tile.barrier
    }
    tile.threads 64 to 256 {
      // CHECK: nvvm.barrier id = %c2_{{.*}} number_of_threads = %c192_
      tile.barrier
    }
  }
  return
}

// CHECK-LABEL: @barrier_within_a_warp(
func.func @barrier_within_a_warp() {
  %c1 = arith.constant 1 : i32
  tile.kernel "barrier_within_a_warp" grid(%c1) threads 128 {
    tile.threads 32 to 40 {
      // CHECK: nvvm.bar.warp.sync %c255_
      tile.barrier
    }
  }
  return
}

// CHECK-LABEL: @count(
func.func @count(%flag: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel "count" grid(%c1) threads 128 {
    // CHECK: barrier.red.popc
    %count = tile.block_count %flag
  }
  return
}

// CHECK-LABEL: @order_between_launches(
func.func @order_between_launches() {
  %c1 = arith.constant 1 : i32
  tile.kernel "order_between_launches" grid(%c1) threads 128 {
    // CHECK: nvvm.griddepcontrol launch_dependents
    tile.launch_next
    // CHECK: nvvm.griddepcontrol wait
    tile.await_previous
  }
  return
}

// CHECK-LABEL: @keyed_barrier(
func.func @keyed_barrier() {
  %c1 = arith.constant 1 : i32
  tile.kernel "keyed_barrier" grid(%c1) threads 128 {
    // CHECK: nvvm.barrier.arrive id = %c1_{{.*}} number_of_threads = %c128_
    tile.barrier {key = 7, count = 128, arrive_only}
    // CHECK: nvvm.barrier id = %c1_
    tile.barrier {key = 7, count = 128}
  }
  return
}

// CHECK-LABEL: @register_budgets(
func.func @register_budgets() {
  %c1 = arith.constant 1 : i32
  tile.kernel "register_budgets" grid(%c1) threads 384 {
    // CHECK: nvvm.setmaxregister decrease 40
    // CHECK: else
    // CHECK: nvvm.setmaxregister increase 232
    tile.threads 256 to 384 attributes {registers = 40} {
    }
    tile.threads 0 to 256 attributes {registers = 232} {
    }
  }
  return
}

// CHECK-LABEL: @nobody_gives_up_registers(
// CHECK-NOT: nvvm.setmaxregister
func.func @nobody_gives_up_registers() {
  %c1 = arith.constant 1 : i32
  tile.kernel "nobody_gives_up_registers" grid(%c1) threads 384 {
    tile.threads 0 to 256 attributes {registers = 232} {
    }
  }
  return
}

// CHECK-LABEL: @a_producer_s_warp_waits_for_its_elected_lane(
func.func @a_producer_s_warp_waits_for_its_elected_lane(%parity: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "waits" grid(%c1) threads 256 {
    %bars = tile.alloc "bars" {arrivals = array<i64: 1, 1>} : !tile.buffer<2xi64, mbarrier>
    tile.threads 128 to 256 attributes {tile.producer} {
      // CHECK: tile.mbarrier_wait
      // CHECK-NEXT: nvvm.elect.sync
      // CHECK-NEXT: scf.if
      // CHECK-NEXT: tile.mbarrier_arrive
      // CHECK-NEXT: tile.mbarrier_wait
      tile.elected {
        tile.mbarrier_wait %bars[%c0] parity %parity : !tile.buffer<2xi64, mbarrier>
        tile.mbarrier_arrive %bars[%c1] : !tile.buffer<2xi64, mbarrier>
        tile.mbarrier_wait %bars[%c1] parity %parity : !tile.buffer<2xi64, mbarrier>
      }
    }
  }
  return
}

// -----

// CHECK-LABEL: @elected(
func.func @elected(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c1] strides [%c1] : !tile.ptr to !tile.buffer<1xf32, global>
  tile.kernel "elected" grid(%c1) threads 128 {
    // CHECK: %[[ELECTED:.*]] = nvvm.elect.sync
    // CHECK-NEXT: scf.if %[[ELECTED]]
    // CHECK-NEXT: tile.store
    tile.elected {
      tile.store %zero, %A[%c0] : f32 -> !tile.buffer<1xf32, global>
    }
  }
  return
}

// -----

func.func @barrier_across_part_of_a_warp() {
  %c1 = arith.constant 1 : i32
  tile.kernel "barrier_across_part_of_a_warp" grid(%c1) threads 128 {
    tile.threads 0 to 48 {
      // expected-error @below {{a barrier needs whole warps, and this one joins 48 threads from thread 0}}
      tile.barrier
    }
  }
  return
}

// -----

func.func @too_many_named_barriers() {
  %c1 = arith.constant 1 : i32
  tile.kernel "too_many_named_barriers" grid(%c1) threads 128 {
    tile.barrier {key = 1}
    tile.barrier {key = 2}
    tile.barrier {key = 3}
    tile.barrier {key = 4}
    tile.barrier {key = 5}
    tile.barrier {key = 6}
    tile.barrier {key = 7}
    tile.barrier {key = 8}
    tile.barrier {key = 9}
    tile.barrier {key = 10}
    tile.barrier {key = 11}
    tile.barrier {key = 12}
    tile.barrier {key = 13}
    tile.barrier {key = 14}
    tile.barrier {key = 15}
    // expected-error @below {{the kernel needs more than the 16 named barriers that a block has}}
    tile.barrier {key = 16}
  }
  return
}
