// RUN: tilec-opt %s --canonicalize --cse | FileCheck %s
//
// Upstream's passes learn from the ops' declared effects what they may merge or delete.

// CHECK-LABEL: @equal_loads_merge(
func.func @equal_loads_merge(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "equal_loads_merge" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // CHECK: tile.load
    // CHECK-NOT: tile.load
    %first = tile.load %A[%n] : !tile.buffer<128xf32, global> -> f32
    %second = tile.load %A[%n] : !tile.buffer<128xf32, global> -> f32
    %sum = arith.addf %first, %second : f32
    tile.store %sum, %A[%tid] : f32 -> !tile.buffer<128xf32, global>
  }
  return
}

// CHECK-LABEL: @loads_across_a_barrier_stay(
func.func @loads_across_a_barrier_stay(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "loads_across_a_barrier_stay" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // CHECK-COUNT-2: tile.load
    %first = tile.load %A[%n] : !tile.buffer<128xf32, global> -> f32
    tile.barrier
    %second = tile.load %A[%n] : !tile.buffer<128xf32, global> -> f32
    %sum = arith.addf %first, %second : f32
    tile.store %sum, %A[%tid] : f32 -> !tile.buffer<128xf32, global>
  }
  return
}

// CHECK-LABEL: @atomic_accesses_stay(
func.func @atomic_accesses_stay(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32, %x: f32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "atomic_accesses_stay" grid(%c1) threads 128 {
    // CHECK-COUNT-2: tile.load
    %first = tile.load %A[%n] {order = #tile.order<acquire>} : !tile.buffer<128xf32, global> -> f32
    %second = tile.load %A[%n] {order = #tile.order<acquire>} : !tile.buffer<128xf32, global> -> f32
    // CHECK: tile.atomic
    %old = tile.atomic<add> %x, %A[%n] : f32 -> !tile.buffer<128xf32, global>
  }
  return
}

// CHECK-LABEL: @equal_buffers_stay_apart(
func.func @equal_buffers_stay_apart() {
  %c1 = arith.constant 1 : i32
  tile.kernel "equal_buffers_stay_apart" grid(%c1) threads 128 {
    // CHECK-COUNT-2: tile.alloc
    %a = tile.alloc "a" : !tile.buffer<8xf32, shared>
    %b = tile.alloc "a" : !tile.buffer<8xf32, shared>
    tile.copy %a to %b : !tile.buffer<8xf32, shared> to !tile.buffer<8xf32, shared>
  }
  return
}
