// RUN: tilec-opt %s --tile-order-blocks="target=sm_100a" --canonicalize | FileCheck %s

// The order is one of clusters, and each block keeps its place in its own.
func.func @clusters_move_as_units(%out: !tile.buffer<16x8xi32, global>) {
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "k" grid(%c16, %c8) threads 128 attributes {cluster = array<i64: 2>, panel = 4} {
    // CHECK: %[[X:.*]] = tile.block_id 0
    // CHECK: arith.divui %[[X]], %c2_i32
    // CHECK: %[[CLUSTER:.*]] = arith.select
    // CHECK: %[[FIRST:.*]] = arith.muli %[[CLUSTER]], %c2_i32
    // CHECK: %[[RANK:.*]] = arith.remui %[[X]], %c2_i32
    // CHECK: %[[MOVED:.*]] = arith.addi %[[FIRST]], %[[RANK]]
    // CHECK: tile.store %{{.*}}[%[[MOVED]], %
    %x = tile.block_id 0
    %y = tile.block_id 1
    tile.store %c8, %out[%x, %y] : i32 -> !tile.buffer<16x8xi32, global>
  }
  return
}
