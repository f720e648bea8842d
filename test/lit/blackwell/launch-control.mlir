// RUN: tilec-opt %s --tile-assign-roles="target=sm_100a" --tile-plan-work="target=sm_100a" -o %t
// RUN: FileCheck %s < %t
// RUN: tilec-opt %t --tile-expand-schedule="target=sm_100a" --tile-expand-work-loops="target=sm_100a" \
// RUN:   | FileCheck %s --check-prefix=EXPANDED

#linear = #tile.layout<128, offset = [128:1*d0]>
!tensor = !tile.buffer<128xf32, global>
!tile = !tile.buffer<128xf32, shared>

func.func @kernels(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32 {tile.size}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %p sizes [%c128] strides [%c1] : !tile.ptr to !tensor

  // A block is launched for each tile. The producer asks for another's, and passes the answer on as a ticket.
  // CHECK-LABEL: tile.kernel "many_waves"
  // CHECK: tile.work_loop<cancel>
  // EXPANDED-LABEL: tile.kernel "many_waves" grid(%arg1)
  // EXPANDED: %[[TICKETS:.*]] = tile.pipeline<ring> "tickets"
  // EXPANDED: tile.bulk_copy
  // EXPANDED: tile.mbarrier_expect %[[ANSWERED:.*]][%{{.*}}] bytes %c16
  // EXPANDED-NEXT: tile.cancel_cluster %{{.*}} signals %[[ANSWERED]]
  // EXPANDED: tile.mbarrier_wait %[[ANSWERED]]{{.*}}cluster_scope
  // EXPANDED: %[[TICKET:.*]] = scf.if
  // EXPANDED-NEXT: tile.cancelled_cluster {{.*}}axis = 0
  // EXPANDED: } else {
  // EXPANDED-NEXT: scf.yield %arg1
  // EXPANDED: tile.store %[[TICKET]]
  // EXPANDED-NEXT: tile.pipeline_commit %[[TICKETS]]
  // EXPANDED: tile.threads 0 to 128
  // EXPANDED-NOT: tile.cancel_cluster
  // EXPANDED: tile.pipeline_wait %[[TICKETS]]
  tile.kernel "many_waves" grid(%n) threads 128 {
    %a = tile.alloc "a" {layout = #linear} : !tile
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      %a0 = tile.load %a[%c0] : !tile -> f32
    } {tile.num_stages = 2}
  }

  // CHECK-LABEL: tile.kernel "one_even_wave"
  // CHECK: tile.work_loop<stride>
  // EXPANDED-LABEL: tile.kernel "one_even_wave"
  tile.kernel "one_even_wave" grid(%c128) threads 128 {
    %a = tile.alloc "a" {layout = #linear} : !tile
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      %a0 = tile.load %a[%c0] : !tile -> f32
    } {tile.num_stages = 2}
  }

  // CHECK-LABEL: tile.kernel "rising_work"
  // CHECK: tile.work_loop<cancel> attributes {longest_first
  tile.kernel "rising_work" grid(%c128) threads 128 {
    %a = tile.alloc "a" {layout = #linear} : !tile
    %x = tile.block_id 0
    scf.for %k = %c0 to %x step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      %a0 = tile.load %a[%c0] : !tile -> f32
    } {tile.num_stages = 2}
  }

  // CHECK-LABEL: tile.kernel "switched_off"
  // CHECK: tile.work_loop<counter>
  tile.kernel "switched_off" grid(%c128) threads 128 attributes {disabled = ["launch_control"]} {
    %a = tile.alloc "a" {layout = #linear} : !tile
    %x = tile.block_id 0
    scf.for %k = %c0 to %x step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma"} : !tensor to !tile
      %a0 = tile.load %a[%c0] : !tile -> f32
    } {tile.num_stages = 2}
  }
  return
}
