// RUN: tilec-opt %s --tile-narrow-threads="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @both_arms(
func.func @both_arms(%x: f32) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "both_arms" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    %upper = arith.cmpi sge, %tid, %c64 : i32
    // CHECK-NOT: scf.if
    // CHECK: tile.threads 64 to 128
    // CHECK-NEXT: tile.fill %arg0
    // CHECK: tile.threads 0 to 64
    // CHECK-NEXT: tile.fill %cst
    scf.if %upper {
      tile.fill %x, %a : f32 -> !tile.buffer<128xf32, shared>
    } else {
      tile.fill %zero, %a : f32 -> !tile.buffer<128xf32, shared>
    }
  }
  return
}

// CHECK-LABEL: @uniform_part_stays_a_branch(
func.func @uniform_part_stays_a_branch(%flag: i1) {
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "uniform_part_stays_a_branch" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    %lower = arith.cmpi slt, %tid, %c32 : i32
    %both = arith.andi %lower, %flag : i1
    // CHECK: tile.threads 0 to 32
    // CHECK-NEXT: scf.if %arg0
    scf.if %both {
      tile.fill %zero, %a : f32 -> !tile.buffer<128xf32, shared>
    }
  }
  return
}

// CHECK-LABEL: @per_thread_code_is_left(
func.func @per_thread_code_is_left() {
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "per_thread_code_is_left" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    %lower = arith.cmpi slt, %tid, %c32 : i32
    // CHECK: scf.if
    // CHECK-NOT: tile.threads
    scf.if %lower {
      tile.store %zero, %a[%tid] : f32 -> !tile.buffer<128xf32, shared>
    }
  }
  return
}

// -----

func.func @scattered_threads() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "scattered_threads" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    %parity = arith.remui %tid, %c2 : i32
    %even = arith.cmpi eq, %parity, %c0 : i32
    // expected-error @below {{the threads that reach a tile operation must form one range}}
    scf.if %even {
      tile.fill %zero, %a : f32 -> !tile.buffer<128xf32, shared>
    }
  }
  return
}

// -----

func.func @loop_of_uneven_length() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "loop_of_uneven_length" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    // expected-error @below {{the threads that reach a tile operation must form one range}}
    scf.for %k = %c0 to %tid step %c1 : i32 {
      tile.fill %zero, %a : f32 -> !tile.buffer<128xf32, shared>
    }
  }
  return
}

// -----

func.func @too_many_threads() {
  %c1 = arith.constant 1 : i32
  // expected-error @below {{a block has 2048 threads, and sm_90a allows 1024}}
  tile.kernel "too_many_threads" grid(%c1) threads 2048 {
  }
  return
}
