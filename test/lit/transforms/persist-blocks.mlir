// RUN: tilec-opt %s --tile-persist-blocks="target=sm_90a" | FileCheck %s

#linear = #tile.layout<128, offset = [128:1*d0]>

// CHECK-LABEL: @even_work(
func.func @even_work(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %c64 = arith.constant 64 : i32
  %c128 = arith.constant 128 : i32
  %c4096 = arith.constant 4096 : i32
  %A = tile.tensor "A" %pA sizes [%c64, %c32, %c128] strides [%c4096, %c128, %c1] : !tile.ptr to !tile.buffer<64x32x128xf32, global>
  tile.kernel "even_work" grid(%c64, %c32) threads 128 {
    %tid = tile.thread_id
    // CHECK: tile.resident_blocks "even_work"
    // CHECK: %[[GRID:.*]] = arith.minsi
    // CHECK: tile.kernel "even_work" grid(%[[GRID]],
    // CHECK: scf.for %[[TILE:.*]] =
    // CHECK: %[[X:.*]] = arith.remui %[[TILE]]
    // CHECK: tile.slice %{{.*}}[%[[X]],
    // CHECK: } {tile.persistent}
    %a = tile.alloc "a" {layout = #linear, versions = 2} : !tile.buffer<128xf32, shared>
    %bx = tile.block_id 0
    scf.for %k = %c0 to %c32 step %c1 : i32 {
      %row = tile.slice %A[%bx, %k, %c0] : !tile.buffer<64x32x128xf32, global> to !tile.buffer<1x1x128xf32, global>
      tile.copy %row to %a {instruction = "tma", stages = 2} : !tile.buffer<1x1x128xf32, global> to !tile.buffer<128xf32, shared>
      %e = tile.load %a[%tid] : !tile.buffer<128xf32, shared> -> f32
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @uneven_work(
func.func @uneven_work(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %c1024 = arith.constant 1024 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "uneven_work" grid(%c1024) threads 128 {
    %tid = tile.thread_id
    // CHECK-NOT: tile.persistent
    %a = tile.alloc "a" {layout = #linear, versions = 2} : !tile.buffer<128xf32, shared>
    %bx = tile.block_id 0
    scf.for %k = %c0 to %bx step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma", stages = 2} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
      %e = tile.load %a[%tid] : !tile.buffer<128xf32, shared> -> f32
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @even_shares_of_a_range(
func.func @even_shares_of_a_range(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %c100 = arith.constant 100 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "even_shares_of_a_range" grid(%c128, %c3) threads 128 {
    %tid = tile.thread_id
    // CHECK: tile.persistent
    %a = tile.alloc "a" {layout = #linear, versions = 2} : !tile.buffer<128xf32, shared>
    %share = tile.block_id 1
    %before = arith.muli %share, %c100 : i32
    %after = arith.addi %before, %c100 : i32
    %first = arith.divui %before, %c3 : i32
    %end = arith.divui %after, %c3 : i32
    scf.for %k = %first to %end step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma", stages = 2} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
      %e = tile.load %a[%tid] : !tile.buffer<128xf32, shared> -> f32
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @switched_off(
func.func @switched_off(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c128 = arith.constant 128 : i32
  %c1024 = arith.constant 1024 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "switched_off" grid(%c1024) threads 128 attributes {disabled = ["persistence"]} {
    %tid = tile.thread_id
    // CHECK-NOT: tile.persistent
    %a = tile.alloc "a" {layout = #linear, versions = 2} : !tile.buffer<128xf32, shared>
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma", stages = 2} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
      %e = tile.load %a[%tid] : !tile.buffer<128xf32, shared> -> f32
    } {tile.num_stages = 2}
  }
  return
}
