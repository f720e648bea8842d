// RUN: tilec-opt %s --tile-flatten-branches="target=sm_90a" | FileCheck %s

!scores = !tile.buffer<64x64xf32, fragment>

// CHECK-LABEL: @value_and_statement(
// CHECK-NOT: scf.if
func.func @value_and_statement(%zero: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "value_and_statement" grid(%c1) threads 128 {
    %s = tile.alloc "s" : !scores
    tile.parallel (%i, %j) in [64, 64] {
      // CHECK: %[[BELOW:.*]] = arith.cmpi
      // CHECK: %[[POWER:.*]] = math.exp2
      // CHECK-NEXT: arith.select %[[BELOW]], %[[POWER]], %arg0
      %below = arith.cmpi sle, %j, %i : i32
      %weight = scf.if %below -> f32 {
        %score = tile.load %s[%i, %j] : !scores -> f32
        %power = math.exp2 %score : f32
        scf.yield %power : f32
      } else {
        scf.yield %zero : f32
      }
      // CHECK-NEXT: %[[NEW:.*]] = arith.negf
      // CHECK-NEXT: %[[OLD:.*]] = tile.load
      // CHECK-NEXT: %[[KEPT:.*]] = arith.select %[[BELOW]], %[[OLD]], %[[NEW]]
      // CHECK-NEXT: tile.store %[[KEPT]]
      scf.if %below {
      } else {
        %negated = arith.negf %weight : f32
        tile.store %negated, %s[%i, %j] : f32 -> !scores
      }
    }
  }
  return
}

// CHECK-LABEL: @other_branches_stay(
// CHECK-COUNT-4: scf.if
func.func @other_branches_stay(%always: i1, %v: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "other_branches_stay" grid(%c1) threads 128 {
    %s = tile.alloc "s" : !scores
    %rows = tile.alloc "rows" : !tile.buffer<64xf32, fragment>
    %short = tile.alloc "short" : !tile.buffer<8xf32, fragment>
    tile.parallel (%i, %j) in [64, 64] {
      %diagonal = arith.cmpi eq, %j, %i : i32
      scf.if %always {
        %for_all_or_none = arith.negf %v : f32
        tile.store %for_all_or_none, %s[%i, %j] : f32 -> !scores
      }
      scf.if %diagonal {
        %by_one_of_a_row = arith.negf %v : f32
        tile.store %by_one_of_a_row, %rows[%i] : f32 -> !tile.buffer<64xf32, fragment>
      }
      scf.if %diagonal {
        %may_trap = arith.divsi %i, %j : i32
      }
      scf.if %diagonal {
        %may_be_outside = tile.load %short[%j] : !tile.buffer<8xf32, fragment> -> f32
        %negated = arith.negf %may_be_outside : f32
      }
    }
  }
  return
}
