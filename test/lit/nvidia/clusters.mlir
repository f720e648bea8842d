// RUN: tilec-opt %s --tile-to-nvvm="target=sm_90a" --split-input-file | FileCheck %s

// CHECK-LABEL: llvm.func @multicast(
// CHECK: nvvm.mbarrier.init
// CHECK: nvvm.fence.mbarrier.init
// CHECK: nvvm.cluster.arrive.relaxed
// CHECK-NEXT: nvvm.cluster.wait
// CHECK: nvvm.mbarrier.arrive.expect_tx
// CHECK-NOT: expect_tx
// CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}} multicast_mask
// CHECK: %[[REMOTE:.*]] = nvvm.mapa
// CHECK-NEXT: nvvm.mbarrier.arrive %[[REMOTE]] : !llvm.ptr<7>
// CHECK: nvvm.cluster.arrive
// CHECK-NEXT: nvvm.cluster.wait
func.func @program(%a: !tile.ptr {tile.divisor = 16}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c32 = arith.constant 32 : i32
  %c4096 = arith.constant 4096 : i32
  %A = tile.tensor "A" %a sizes [%c32, %c32] strides [%c32, %c1] : !tile.ptr to !tile.buffer<32x32xf32, global>
  tile.kernel "multicast" grid(%c2) threads 32 attributes {cluster = array<i64: 2>} {
    %s = tile.alloc "s" : !tile.buffer<32x32xf32, shared>
    %b = tile.alloc "b" {arrivals = array<i64: 32, 32>} : !tile.buffer<2xi64, mbarrier>
    tile.mbarrier_expect %b[%c0] bytes %c4096 {arrive} : !tile.buffer<2xi64, mbarrier>
    tile.bulk_copy %A to %s signals %b[%c0] : !tile.buffer<2xi64, mbarrier> {multicast = 3}
        : !tile.buffer<32x32xf32, global> to !tile.buffer<32x32xf32, shared>
    tile.mbarrier_arrive %b[%c1] in %c1 : !tile.buffer<2xi64, mbarrier>
    tile.cluster_arrive
    tile.cluster_wait
  }
  return
}

// -----

// CHECK-LABEL: llvm.func @remote_stores_widen_the_order(
// CHECK: %[[RANK:.*]] = nvvm.read.ptx.sreg.cluster.ctarank
// CHECK: %[[REMOTE:.*]] = nvvm.mapa
// CHECK: llvm.store %[[RANK]], %[[REMOTE]] : i32, !llvm.ptr<7>
// CHECK: llvm.fence syncscope("cluster") acq_rel
// CHECK: nvvm.mbarrier.arrive
// CHECK: mbarrier.try_wait
// CHECK: llvm.fence syncscope("cluster") acq_rel
// CHECK: nvvm.cp.async.mbarrier.arrive {{.*}}noinc = true
func.func @program() {
  %c0 = arith.constant 0 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel "remote_stores_widen_the_order" grid(%c2) threads 32 attributes {cluster = array<i64: 2>} {
    %s = tile.alloc "s" : !tile.buffer<2xi32, shared>
    %b = tile.alloc "b" {arrivals = array<i64: 64>} : !tile.buffer<1xi64, mbarrier>
    %rank = tile.cluster_rank
    tile.remote_store %rank, %s[%rank] in %c0 : i32 -> !tile.buffer<2xi32, shared>
    tile.mbarrier_arrive %b[%c0] in %c0 : !tile.buffer<1xi64, mbarrier>
    tile.mbarrier_wait %b[%c0] parity %c0 : !tile.buffer<1xi64, mbarrier>
    tile.mbarrier_arrive %b[%c0] {after_moves} : !tile.buffer<1xi64, mbarrier>
  }
  return
}
