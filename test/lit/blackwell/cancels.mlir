// RUN: tilec-opt %s --tile-nvvm-cancels="target=sm_100a" | FileCheck %s
// RUN: not tilec-opt %s --tile-nvvm-cancels="target=sm_90a" 2>&1 | FileCheck %s --check-prefix=HOPPER

// HOPPER: sm_90a cannot cancel clusters
func.func @cancel(%n: i32) {
  tile.kernel "k" grid(%n) threads 32 {
    %answer = tile.alloc "answer" : !tile.buffer<4xui32, shared>
    %done = tile.alloc "done" {arrivals = array<i64: 1>} : !tile.buffer<1xi64, mbarrier>
    // CHECK: nvvm.fence.proxy
    // CHECK: nvvm.clusterlaunchcontrol.try.cancel %
    tile.cancel_cluster %answer signals %done[%n] : !tile.buffer<4xui32, shared>, !tile.buffer<1xi64, mbarrier>
    // CHECK: nvvm.fence.proxy
    // CHECK: nvvm.clusterlaunchcontrol.try.cancel multicast, %
    tile.cancel_cluster %answer signals %done[%n] {multicast} : !tile.buffer<4xui32, shared>, !tile.buffer<1xi64, mbarrier>
    // CHECK: %[[ANSWER:.*]] = llvm.bitcast {{.*}} : vector<4xi32> to i128
    // CHECK-NEXT: %[[FOUND:.*]] = nvvm.clusterlaunchcontrol.query.cancel query = is_canceled, %[[ANSWER]] : i1
    // CHECK-NEXT: arith.extui %[[FOUND]] : i1 to i32
    %found = tile.cancelled_cluster %n, %n, %n, %n
    // CHECK: query = get_first_cta_id_x
    %x = tile.cancelled_cluster %n, %n, %n, %n {axis = 0}
    // CHECK: query = get_first_cta_id_y
    %y = tile.cancelled_cluster %n, %n, %n, %n {axis = 1}
    // CHECK: query = get_first_cta_id_z
    %z = tile.cancelled_cluster %n, %n, %n, %n {axis = 2}
  }
  return
}
