// RUN: tilec-opt %s --split-input-file --verify-diagnostics --tile-rocdl-threads="target=gfx942" --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @a_barrier_orders_global_memory_once_that_is_written(
func.func @a_barrier_orders_global_memory_once_that_is_written(%p: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %A = tile.tensor "A" %p sizes [%c1] strides [%c1] : !tile.ptr to !tile.buffer<1xi32, global>
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK: llvm.fence syncscope("workgroup") release {llvm.mmra = #llvm.mmra_tag<"amdgpu-synchronize-as":"local">}
    // CHECK-NEXT: rocdl.s.barrier
    // CHECK-NEXT: llvm.fence syncscope("workgroup") acquire {llvm.mmra
    tile.barrier
    tile.store %c1, %A[%c0] : i32 -> !tile.buffer<1xi32, global>
    // CHECK: llvm.fence syncscope("workgroup") release{{$}}
    // CHECK-NEXT: rocdl.s.barrier
    // CHECK-NEXT: llvm.fence syncscope("workgroup") acquire{{$}}
    tile.barrier
  }
  return
}

// CHECK-LABEL: @within_a_wave(
func.func @within_a_wave() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK-NOT: rocdl.readfirstlane
    // CHECK: scf.if
    // CHECK-NEXT: llvm.fence syncscope("wavefront") release
    // CHECK-NEXT: "llvm.amdgcn.wave.barrier"
    // CHECK-NEXT: llvm.fence syncscope("wavefront") acquire
    tile.threads 64 to 96 {
      tile.barrier
    }
  }
  return
}

// CHECK-LABEL: @several_waves_count_in_shared_memory(
func.func @several_waves_count_in_shared_memory() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 256 attributes {shared_bytes = 100} {
    // CHECK: %[[COUNTER:.*]] = tile.alloc "barrier" {offset = 104 : i64
    // CHECK: tile.store %c0_i64, %[[COUNTER]]
    // CHECK: rocdl.s.barrier
    // CHECK: rocdl.readfirstlane
    tile.threads 64 to 256 {
      // CHECK: tile.atomic<add> %c1_i64, %[[COUNTER]]{{.*}}<release>
      // CHECK: arith.muli %{{.*}}, %c192_i64
      // CHECK: scf.while
      // CHECK: tile.load %[[COUNTER]]{{.*}}<acquire>
      // CHECK: rocdl.s.sleep 1
      tile.barrier
    }
  }
  return
}

// CHECK-LABEL: @an_arrival_does_not_wait(
func.func @an_arrival_does_not_wait() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK: tile.atomic<add>
    // CHECK-NOT: scf.while
    tile.barrier {key = 7, count = 128, arrive_only}
  }
  return
}

// CHECK-LABEL: @count(
func.func @count(%flag: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK: %[[BEFORE:.*]] = tile.load
    // CHECK: rocdl.s.barrier
    // CHECK: %[[VOTE:.*]] = arith.extui %arg0
    // CHECK: tile.atomic<add> %[[VOTE]]
    // CHECK: rocdl.s.barrier
    // CHECK: %[[AFTER:.*]] = tile.load
    // CHECK: arith.subi %[[AFTER]], %[[BEFORE]]
    %count = tile.block_count %flag
  }
  return
}

// CHECK-LABEL: @elected(
func.func @elected() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // CHECK: %[[FIRST:.*]] = arith.cmpi eq, %{{.*}}, %c0_i32
    // CHECK-NEXT: scf.if %[[FIRST]]
    // CHECK-NEXT: tile.print
    tile.elected {
      tile.print "once"
    }
  }
  return
}

// -----

func.func @named_barrier_for_half_a_wave() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    tile.threads 32 to 64 {
      // expected-error @below {{a named barrier needs whole waves of 64 threads, and this one joins 64 threads from thread 32}}
      tile.barrier {key = 1, count = 64}
    }
  }
  return
}

// -----

func.func @no_room_for_a_counter() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 256 attributes {shared_bytes = 65536} {
    tile.threads 0 to 128 {
      // expected-error @below {{bytes of shared memory, and gfx942 has 65536}}
      tile.barrier
    }
  }
  return
}
