// RUN: tilec-opt %s --tile-lead-loads="target=sm_90a" | FileCheck %s

#tile = #tile.layout<32x64, thread = [32:1*d0], slot = [64:1*d1]>
!tensor = !tile.buffer<64x64xf32, global>

// CHECK-LABEL: @scale_of_each_row(
func.func @scale_of_each_row(%address: !tile.ptr {tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %S = tile.tensor "S" %address sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  tile.kernel "scale_of_each_row" grid(%c1) threads 32 {
    // CHECK: %[[HELD:.*]] = tile.alloc "S.ahead" {{.*}}<32x1xf32, fragment>
    // CHECK: tile.load {{.*}}, %c0_i32] : {{.*}}global>
    // CHECK: scf.for %[[K:.*]] = %c0_i32 to %[[N:.*]] step
    // CHECK: tile.load %[[HELD]]
    // CHECK: %[[NEXT:.*]] = arith.addi %[[K]], %c1_i32
    // CHECK: arith.cmpi slt, %[[NEXT]], %[[N]]
    // CHECK: %[[SCALE:.*]] = tile.load {{.*}}, %[[NEXT]]] : {{.*}}global>
    // CHECK-NEXT: tile.store %[[SCALE]], %[[HELD]]
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.parallel (%i, %j) in [32, 64] attributes {layout = #tile} {
        %scale = tile.load %S[%i, %k] : !tensor -> f32
      }
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @other_loads_stay(
// CHECK-NOT: .ahead
func.func @other_loads_stay(%first: !tile.ptr {tile.restrict}, %second: !tile.ptr {tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %S = tile.tensor "S" %first sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  %W = tile.tensor "W" %second sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  tile.kernel "other_loads_stay" grid(%c1) threads 32 {
    scf.for %k = %c0 to %n step %c1 : i32 {
      %not_pipelined = tile.load %S[%k, %k] : !tensor -> f32
    }
    scf.for %k = %c0 to %n step %c1 : i32 {
      %written_here = tile.load %W[%k, %k] : !tensor -> f32
      tile.store %written_here, %W[%c0, %k] : f32 -> !tensor
      %row = arith.fptosi %written_here : f32 to i32
      %at_a_loaded_index = tile.load %S[%row, %k] : !tensor -> f32
      tile.parallel (%i, %j) in [32, 64] attributes {layout = #tile} {
        %moving = arith.addi %i, %k : i32
        %too_large = tile.load %S[%moving, %j] : !tensor -> f32
      }
    } {tile.num_stages = 2}
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.await_previous
      %written_by_another_launch = tile.load %S[%k, %k] : !tensor -> f32
    } {tile.num_stages = 2}
  }
  return
}
