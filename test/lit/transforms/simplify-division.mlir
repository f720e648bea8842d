// RUN: tilec-opt %s --tile-simplify-division="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @unsigned_where_neither_is_negative(
func.func @unsigned_where_neither_is_negative() {
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  tile.kernel "unsigned_where_neither_is_negative" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // CHECK: arith.divui
    %q = arith.floordivsi %tid, %c3 : i32
    // CHECK-NOT: arith.floordivsi
  }
  return
}

// CHECK-LABEL: @remainder(
func.func @remainder() {
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  tile.kernel "remainder" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %q = arith.floordivsi %tid, %c3 : i32
    %p = arith.muli %q, %c3 : i32
    // CHECK: arith.remui
    %r = arith.subi %tid, %p : i32
  }
  return
}

// CHECK-LABEL: @shift_by_a_power_of_two(
func.func @shift_by_a_power_of_two(%n: i32) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  tile.kernel "shift_by_a_power_of_two" grid(%c1) threads 128 {
    // CHECK: %[[THREE:.*]] = arith.constant 3
    // CHECK: arith.shrsi %arg0, %[[THREE]]
    %q = arith.floordivsi %n, %c8 : i32
  }
  return
}

// CHECK-LABEL: @unknown_sign_still_floors(
func.func @unknown_sign_still_floors(%n: i32) {
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  tile.kernel "unknown_sign_still_floors" grid(%c1) threads 128 {
    // CHECK: arith.floordivsi
    %q = arith.floordivsi %n, %c3 : i32
  }
  return
}
