// RUN: tilec-opt %s --tile-version-masks="target=sm_90a" | FileCheck %s

#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>

// CHECK-LABEL: @diagonal(
func.func @diagonal(%n: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "diagonal" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: scf.if
    // CHECK: tile.parallel
    // CHECK: arith.select %true
    // CHECK: else
    // CHECK: tile.parallel
    // CHECK: %[[MASK:.*]] = arith.cmpi
    // CHECK: arith.select %[[MASK]]
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator} {
        %row = arith.addi %i, %k : i32
        %below = arith.cmpi sle, %j, %row : i32
        %e = arith.select %below, %x, %zero : f32
        tile.store %e, %c[%i, %j] : f32 -> !tile.buffer<64x64xf32, fragment>
      }
    }
  }
  return
}

// CHECK-LABEL: @same_mask_on_every_tile(
func.func @same_mask_on_every_tile(%n: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "same_mask_on_every_tile" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK-NOT: scf.if
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator} {
        %below = arith.cmpi sle, %j, %i : i32
        %e = arith.select %below, %x, %zero : f32
        tile.store %e, %c[%i, %j] : f32 -> !tile.buffer<64x64xf32, fragment>
      }
    }
  }
  return
}

// CHECK-LABEL: @length_in_a_tensor(
func.func @length_in_a_tensor(%address: !tile.ptr, %n: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  %lengths = tile.tensor "lengths" %address sizes [%c1] strides [%c1] : !tile.ptr to !tile.buffer<1xi32, global>
  tile.kernel "length_in_a_tensor" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.load
    // CHECK: scf.if
    // CHECK: arith.select %true
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator} {
        %length = tile.load %lengths[%c0] : !tile.buffer<1xi32, global> -> i32
        %column = arith.addi %j, %k : i32
        %inside = arith.cmpi slt, %column, %length : i32
        %e = arith.select %inside, %x, %zero : f32
        tile.store %e, %c[%i, %j] : f32 -> !tile.buffer<64x64xf32, fragment>
      }
    }
  }
  return
}

// CHECK-LABEL: @mask_of_what_is_hidden(
func.func @mask_of_what_is_hidden(%n: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "mask_of_what_is_hidden" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: arith.cmpi sle
    // CHECK: scf.if
    // CHECK: %[[NEVER:.*]] = arith.xori %true
    // CHECK: arith.select %[[NEVER]]
    // CHECK: else
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i, %j) in [64, 64] attributes {layout = #accumulator} {
        %row = arith.addi %i, %k : i32
        %above = arith.cmpi sgt, %j, %row : i32
        %e = arith.select %above, %zero, %x : f32
        tile.store %e, %c[%i, %j] : f32 -> !tile.buffer<64x64xf32, fragment>
      }
    }
  }
  return
}
