// RUN: tilec-opt %s --split-input-file --verify-diagnostics --tile-confine-tiles="target=sm_80" | FileCheck %s

// CHECK-LABEL: @long_loop
func.func @long_loop(%one: i32, %x: f32) {
  tile.kernel "k" grid(%one) threads 32 {
    %s = tile.alloc "s" : !tile.buffer<32xf32, shared>
    %wide = tile.alloc "wide" : !tile.buffer<64xf32, shared>
    // CHECK: tile.parallel (%{{.*}}) in [32]
    // CHECK-NEXT: tile.store
    tile.parallel (%i) in [64] {
      // expected-remark @below {{s[32] is outside the shape (32,), so the store is dropped there}}
      tile.store %x, %s[%i] : f32 -> !tile.buffer<32xf32, shared>
    }
    // CHECK: tile.parallel (%[[I:.*]]) in [64]
    // CHECK: %[[INSIDE:.*]] = arith.cmpi ult, %[[I]], %c32_i32
    // CHECK-NEXT: scf.if %[[INSIDE]]
    // CHECK-NEXT: tile.store
    tile.parallel (%i) in [64] {
      // expected-remark @below {{s[32] is outside the shape (32,), so the store is dropped there}}
      tile.store %x, %s[%i] : f32 -> !tile.buffer<32xf32, shared>
      tile.store %x, %wide[%i] : f32 -> !tile.buffer<64xf32, shared>
    }
  }
  return
}

// -----

// CHECK-LABEL: @run_time_index
func.func @run_time_index(%one: i32, %at: i32) {
  tile.kernel "k" grid(%one) threads 32 {
    %own = tile.alloc "own" : !tile.buffer<8xf32, local>
    %s = tile.alloc "s" : !tile.buffer<32xf32, shared>
    // CHECK: %[[VALUE:.*]] = scf.if
    // CHECK-NEXT: tile.load
    // CHECK: else
    // CHECK-NOT: scf.if
    // CHECK: tile.store %[[VALUE]]
    %x = tile.load %own[%at] : !tile.buffer<8xf32, local> -> f32
    tile.store %x, %s[%at] : f32 -> !tile.buffer<32xf32, shared>
  }
  return
}

// -----

func.func @never_inside(%one: i32, %x: f32) {
  tile.kernel "k" grid(%one) threads 32 {
    %s = tile.alloc "s" : !tile.buffer<32xf32, shared>
    %end = arith.constant 32 : i32
    tile.parallel (%i) in [32] {
      %at = arith.addi %i, %end : i32
      // expected-error @below {{s[32] is outside the shape (32,), and the store would be lost}}
      tile.store %x, %s[%at] : f32 -> !tile.buffer<32xf32, shared>
    }
  }
  return
}

// -----

// What is stored past the end and read back gets room.
// CHECK-LABEL: @read_back
func.func @read_back(%one: i32, %x: f32) {
  tile.kernel "k" grid(%one) threads 32 {
    // CHECK: tile.alloc "s" : !tile.buffer<64xf32, shared>
    %s = tile.alloc "s" : !tile.buffer<32xf32, shared>
    tile.parallel (%i) in [64] {
      // expected-remark @below {{and is read back, so the buffer gets the shape (64,)}}
      tile.store %x, %s[%i] : f32 -> !tile.buffer<32xf32, shared>
    }
    tile.parallel (%i) in [64] {
      %e = tile.load %s[%i] : !tile.buffer<32xf32, shared> -> f32
    }
  }
  return
}
