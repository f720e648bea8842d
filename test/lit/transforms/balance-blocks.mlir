// RUN: tilec-opt %s --tile-balance-blocks="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @longest_first(
func.func @longest_first() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "longest_first" grid(%c16) threads 128 {
    // CHECK: tile.balanced
    // CHECK: arith.subi %c15
    // CHECK: %[[BLOCK:.*]] = arith.select
    // CHECK: scf.for {{.*}} to %[[BLOCK]]
    %bx = tile.block_id 0
    scf.for %k = %c0 to %bx step %c1 : i32 {
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @even_lengths(
func.func @even_lengths() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "even_lengths" grid(%c16) threads 128 {
    // CHECK-NOT: tile.balanced
    scf.for %k = %c0 to %c8 step %c1 : i32 {
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @order_is_the_users(
func.func @order_is_the_users() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "order_is_the_users" grid(%c16, %c16) threads 128 attributes {panel = 4} {
    // CHECK-NOT: tile.balanced
    %bx = tile.block_id 0
    scf.for %k = %c0 to %bx step %c1 : i32 {
    } {tile.num_stages = 2}
  }
  return
}
