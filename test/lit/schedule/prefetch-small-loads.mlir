// RUN: tilec-opt %s --tile-prefetch-small-loads="target=sm_90a" | FileCheck %s

#tile = #tile.layout<32x64, thread = [32:1*d0], slot = [64:1*d1]>
!tensor = !tile.buffer<64x64xf32, global>

// A fragment holds one element for each row, and is filled again as soon as it has been used.
// CHECK-LABEL: @scale_of_each_row(
func.func @scale_of_each_row(%address: !tile.ptr {tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %S = tile.tensor "S" %address sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  tile.kernel "scale_of_each_row" grid(%c1) threads 32 {
    // CHECK: %[[HELD:.*]] = tile.alloc "S.ahead" {{.*}}<32x1xf32, fragment>
    // CHECK: scf.for %[[K:.*]] =
    // CHECK-NEXT: tile.parallel {{.*}} in [32, 1] {{.*}}#tile.place<stage = -1, order = 1>
    // CHECK: %[[SCALE:.*]] = tile.load {{.*}}, %[[K]]] : {{.*}}global>
    // CHECK-NEXT: tile.store %[[SCALE]], %[[HELD]]
    // CHECK: tile.parallel {{.*}} in [32, 64] {{.*}}#tile.place<order = 0>
    // CHECK: tile.load %[[HELD]]
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i, %j) in [32, 64] attributes {layout = #tile} {
        %scale = tile.load %S[%i, %k] : !tensor -> f32
      }
    } {tile.num_stages = 2}
  }
  return
}

// A scalar moves with the condition round it.
// CHECK-LABEL: @guarded_scalar(
func.func @guarded_scalar(%address: !tile.ptr {tile.restrict}, %n: i32, %flag: i1) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %S = tile.tensor "S" %address sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  tile.kernel "guarded_scalar" grid(%c1) threads 32 {
    %last = tile.alloc "last" : !tile.buffer<1xf32, local>
    // CHECK: %[[EARLY:.*]] = scf.if %arg2 -> (f32)
    // CHECK-NEXT: tile.load
    // CHECK: } {tile.place = #tile.place<stage = -1, order = 0>}
    // CHECK-NEXT: scf.if %arg2
    // CHECK-NEXT: tile.store %[[EARLY]]
    scf.for %k = %c0 to %n step %c1 : i32 {
      scf.if %flag {
        %scale = tile.load %S[%c0, %k] : !tensor -> f32
        tile.store %scale, %last[%c0] : f32 -> !tile.buffer<1xf32, local>
      }
    } {tile.num_stages = 2}
  }
  return
}

// The name of each load says why it cannot move.
// CHECK-LABEL: @other_loads_stay(
// CHECK-NOT: {{\.ahead|tile.place}}
func.func @other_loads_stay(%first: !tile.ptr {tile.restrict}, %second: !tile.ptr {tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %S = tile.tensor "S" %first sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  %W = tile.tensor "W" %second sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  tile.kernel "other_loads_stay" grid(%c1) threads 32 {
    scf.for %k = %c0 to %n step %c1 : i32 {
      %not_pipelined = tile.load %S[%k, %k] : !tensor -> f32
      tile.store %not_pipelined, %W[%c0, %k] : f32 -> !tensor
    }
    scf.for %k = %c0 to %n step %c1 : i32 {
      %written_here = tile.load %W[%k, %c1] : !tensor -> f32
      tile.store %written_here, %W[%n, %c1] : f32 -> !tensor
      %row = arith.fptosi %written_here : f32 to i32
      %at_a_loaded_index = tile.load %S[%row, %k] : !tensor -> f32
      tile.store %at_a_loaded_index, %W[%c1, %k] : f32 -> !tensor
      tile.parallel (%i, %j) in [32, 64] attributes {layout = #tile} {
        %moving = arith.addi %i, %k : i32
        %too_large = tile.load %S[%moving, %j] : !tensor -> f32
      }
    } {tile.num_stages = 2}
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.await_previous
      %written_by_another_launch = tile.load %S[%k, %k] : !tensor -> f32
      tile.store %written_by_another_launch, %W[%c0, %k] : f32 -> !tensor
    } {tile.num_stages = 2}
  }
  return
}

// What every trip loads alike is loaded ahead of the loop.
// CHECK-LABEL: @invariant_of_each_row(
func.func @invariant_of_each_row(%address: !tile.ptr {tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %S = tile.tensor "S" %address sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  tile.kernel "invariant_of_each_row" grid(%c1) threads 32 {
    // CHECK: tile.load {{.*}}global>
    // CHECK: scf.for
    // CHECK-NOT: global>
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i, %j) in [32, 64] attributes {layout = #tile} {
        %scale = tile.load %S[%i, %n] : !tensor -> f32
      }
    } {tile.num_stages = 2}
  }
  return
}
