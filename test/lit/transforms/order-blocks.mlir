// RUN: tilec-opt %s --tile-order-blocks="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @bands(
func.func @bands(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c16, %c8] strides [%c8, %c1] : !tile.ptr to !tile.buffer<16x8xf32, global>
  tile.kernel "bands" grid(%c16, %c8) threads 128 attributes {panel = 4} {
    // CHECK-NOT: panel
    // CHECK: tile.block_id
    // CHECK: %[[X:.*]] = arith.select
    // CHECK: %[[Y:.*]] = arith.minsi
    // CHECK: tile.store %{{.*}}[%[[X]], %[[Y]]]
    %bx = tile.block_id 0
    %by = tile.block_id 1
    tile.store %zero, %A[%bx, %by] : f32 -> !tile.buffer<16x8xf32, global>
  }
  return
}

// CHECK-LABEL: @bands_of_columns(
func.func @bands_of_columns(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c16, %c8] strides [%c8, %c1] : !tile.ptr to !tile.buffer<16x8xf32, global>
  tile.kernel "bands_of_columns" grid(%c16, %c8) threads 128 attributes {panel = 4, panel_by_column} {
    // CHECK-NOT: panel
    // CHECK: %[[Y:.*]] = arith.select
    // CHECK: %[[X:.*]] = arith.minsi
    // CHECK: tile.store %{{.*}}[%[[X]], %[[Y]]]
    %bx = tile.block_id 0
    %by = tile.block_id 1
    tile.store %zero, %A[%bx, %by] : f32 -> !tile.buffer<16x8xf32, global>
  }
  return
}

// CHECK-LABEL: @one_axis_keeps_its_order(
func.func @one_axis_keeps_its_order(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c16] strides [%c1] : !tile.ptr to !tile.buffer<16xf32, global>
  tile.kernel "one_axis_keeps_its_order" grid(%c16) threads 128 attributes {panel = 4} {
    // CHECK-NOT: panel
    // CHECK: %[[X:.*]] = tile.block_id 0
    // CHECK-NEXT: tile.store %{{.*}}[%[[X]]]
    %bx = tile.block_id 0
    tile.store %zero, %A[%bx] : f32 -> !tile.buffer<16xf32, global>
  }
  return
}
