// RUN: tilec-opt %s --tile-nvvm-mbarriers="target=sm_90a" | FileCheck %s

#linear = #tile.layout<128, offset = [128:1*d0]>

// CHECK-LABEL: @mbarriers(
func.func @mbarriers(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "mbarriers" grid(%c1) threads 128 {
    // CHECK: nvvm.mbarrier.init %{{.*}}, %c4_
    // CHECK: nvvm.mbarrier.init %{{.*}}, %c128_
    // CHECK: nvvm.fence.proxy
    // CHECK: nvvm.barrier0
    %bars = tile.alloc "bars" {arrivals = array<i64: 4, 128>} : !tile.buffer<2xi64, mbarrier>
    // CHECK: nvvm.bar.warp.sync
    // CHECK: scf.if
    // CHECK: nvvm.mbarrier.arrive
    tile.mbarrier_arrive %bars[%c0] {per_warp} : !tile.buffer<2xi64, mbarrier>
    // CHECK: nvvm.mbarrier.try_wait{{.*}}, %arg0
    tile.mbarrier_wait %bars[%c1] parity %n : !tile.buffer<2xi64, mbarrier>
  }
  return
}

// CHECK-LABEL: @expected_bytes(
func.func @expected_bytes(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "expected_bytes" grid(%c1) threads 128 {
    %full = tile.alloc "full" {arrivals = array<i64: 1>} : !tile.buffer<1xi64, mbarrier>
    // CHECK: nvvm.mbarrier.expect_tx
    tile.mbarrier_expect %full[%c0] bytes %n : !tile.buffer<1xi64, mbarrier>
    // CHECK: nvvm.mbarrier.arrive.expect_tx
    tile.mbarrier_expect %full[%c0] bytes %n {arrive} : !tile.buffer<1xi64, mbarrier>
  }
  return
}

// CHECK-LABEL: @arrival_after_moves(
func.func @arrival_after_moves() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "arrival_after_moves" grid(%c1) threads 128 {
    %full = tile.alloc "full" {arrivals = array<i64: 128>} : !tile.buffer<1xi64, mbarrier>
    // CHECK: nvvm.cp.async.mbarrier.arrive {{.*}}noinc
    tile.mbarrier_arrive %full[%c0] {after_moves} : !tile.buffer<1xi64, mbarrier>
  }
  return
}

// CHECK-LABEL: @proxy_fence(
func.func @proxy_fence() {
  %c1 = arith.constant 1 : i32
  tile.kernel "proxy_fence" grid(%c1) threads 128 {
    // CHECK: nvvm.fence.proxy {{.*}}async.shared
    tile.proxy_fence
  }
  return
}

// CHECK-LABEL: @another_block(
func.func @another_block(%n: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel "another_block" grid(%c2) threads 128 attributes {cluster = array<i64: 2>} {
    %tid = tile.thread_id
    // CHECK: nvvm.fence.mbarrier.init
    // CHECK: nvvm.cluster.arrive
    // CHECK: nvvm.cluster.wait
    %full = tile.alloc "full" {arrivals = array<i64: 128>} : !tile.buffer<1xi64, mbarrier>
    %a = tile.alloc "a" {layout = #linear} : !tile.buffer<128xf32, shared>
    // CHECK: nvvm.mapa
    // CHECK: llvm.store
    tile.remote_store %x, %a[%tid] in %n : f32 -> !tile.buffer<128xf32, shared>
    // CHECK: llvm.fence syncscope("cluster")
    // CHECK: nvvm.mapa
    // CHECK: nvvm.mbarrier.arrive
    tile.mbarrier_arrive %full[%c0] in %n : !tile.buffer<1xi64, mbarrier>
  }
  return
}
