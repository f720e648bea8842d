// RUN: tilec-opt %s --tile-fold-comparisons="target=sm_90a" | FileCheck %s

func.func @ranges() {
  %c0 = arith.constant 0 : i32
  %c15 = arith.constant 15 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "ranges" grid(%c16) threads 32 {
    // CHECK: tile.block_id
    %block = tile.block_id 0
    // CHECK-NEXT: arith.constant true
    %below_the_extent = arith.cmpi slt, %block, %c16 : i32
    // CHECK-NEXT: arith.constant true
    %up_to_the_last = arith.cmpi sge, %c15, %block : i32
    // CHECK-NEXT: arith.constant false
    %past_the_last = arith.cmpi sgt, %block, %c15 : i32
    // CHECK-NEXT: arith.constant false
    %negative = arith.cmpi slt, %block, %c0 : i32
    // CHECK-NEXT: arith.cmpi slt
    %before_the_last = arith.cmpi slt, %block, %c15 : i32
    // CHECK-NEXT: arith.cmpi sle
    %the_first = arith.cmpi sle, %block, %c0 : i32
  }
  return
}

// CHECK-LABEL: @clamps(
func.func @clamps() {
  %c0 = arith.constant 0 : i32
  %c7 = arith.constant 7 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "clamps" grid(%c16) threads 32 {
    // CHECK: %[[BLOCK:.*]] = tile.block_id
    %block = tile.block_id 0
    %above = arith.maxsi %block, %c0 : i32
    %within = arith.minsi %above, %c16 : i32
    // CHECK: arith.addi %[[BLOCK]], %c7
    %never_bites = arith.addi %within, %c7 : i32
    // CHECK-NEXT: %[[CLAMPED:.*]] = arith.minsi
    %clamped = arith.minsi %block, %c7 : i32
    // CHECK-NEXT: arith.addi %[[CLAMPED]]
    %may_bite = arith.addi %clamped, %c7 : i32
    %is_early = arith.cmpi sle, %block, %c7 : i32
    scf.if %is_early {
      // CHECK: arith.addi %[[BLOCK]], %c16
      %not_here = arith.addi %clamped, %c16 : i32
    }
  }
  return
}
