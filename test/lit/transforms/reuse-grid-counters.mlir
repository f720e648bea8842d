// RUN: tilec-opt %s --tile-reuse-grid-counters="target=sm_90a" | FileCheck %s

!count = !tile.buffer<1xi64, global>

// CHECK-LABEL: @reused(
// CHECK-NOT: "clear"
// CHECK: tile.workspace {{.*}}zeroed
// CHECK: %[[COUNTS:.*]] = tile.tensor "grid_barrier"
// CHECK-COUNT-2: tile.atomic<add> %{{.*}}, %[[COUNTS]]
// CHECK-COUNT-2: tile.atomic<exchange> %{{.*}}, %[[COUNTS]]
func.func @reused(%address: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %count = tile.tensor "grid_barrier" %address sizes [%c1] strides [%c1] : !tile.ptr to !count
  tile.kernel "clear" grid(%c1) threads 1 {
    tile.store %zero, %count[%c0] : i64 -> !count
  }
  tile.kernel "meet" grid(%c4) threads 1 attributes {cooperative} {
    %earlier = tile.atomic<add> %one, %count[%c0] : i64 -> !count
  }
  return
}

// The next launch could start while this one still counts.
// CHECK-LABEL: @overlapped(
// CHECK: "clear"
// CHECK-NOT: tile.workspace
func.func @overlapped(%address: !tile.ptr) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %count = tile.tensor "grid_barrier" %address sizes [%c1] strides [%c1] : !tile.ptr to !count
  tile.kernel "clear" grid(%c1) threads 1 {
    tile.store %zero, %count[%c0] : i64 -> !count
  }
  tile.kernel "meet" grid(%c1) threads 1 attributes {cooperative} {
    %earlier = tile.atomic<add> %one, %count[%c0] : i64 -> !count
    tile.launch_next
  }
  return
}
