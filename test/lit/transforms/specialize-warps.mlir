// RUN: tilec-opt %s --tile-specialize-warps="target=sm_90a" | FileCheck %s

#one_each = #tile.layout<128, thread = [128:1*d0], slot = []>
#linear = #tile.layout<128, offset = [128:1*d0]>

// CHECK-LABEL: @producer_and_consumers(
func.func @producer_and_consumers(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pB: !tile.ptr {tile.divisor = 16, tile.restrict},
    %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  %B = tile.tensor "B" %pB sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "producer_and_consumers" grid(%c1) threads 256 {
    // CHECK: threads 384
    // Two loads arrive on a full barrier, and eight warps on an empty one.
    // CHECK-DAG: %[[FULL:.*]] = tile.alloc "a+b.full" {arrivals = array<i64: 2, 2, 2>}
    // CHECK-DAG: %[[EMPTY:.*]] = tile.alloc "a+b.empty" {arrivals = array<i64: 8, 8, 8>}
    // CHECK: tile.threads 256 to 384 attributes {registers =
    // CHECK-NEXT: tile.elected
    // CHECK: scf.for
    // CHECK: tile.mbarrier_wait %[[EMPTY]]
    // CHECK-COUNT-2: tile.bulk_copy {{.*}} signals %[[FULL]]
    // CHECK-NOT: arith.addf
    // CHECK: tile.threads 0 to 256 attributes {registers =
    // CHECK: scf.for
    // CHECK-NOT: tile.bulk_copy
    // CHECK: tile.mbarrier_wait %[[FULL]]
    // CHECK: arith.addf
    // CHECK: tile.mbarrier_arrive %[[EMPTY]]{{.*}}per_warp{{.*}} releases
    %a = tile.alloc "a" {layout = #linear, versions = 3} : !tile.buffer<128xf32, shared>
    %b = tile.alloc "b" {layout = #linear, versions = 3} : !tile.buffer<128xf32, shared>
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma", stages = 3} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
      tile.copy %B to %b {instruction = "tma", stages = 3} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
      tile.parallel (%i) in [128] attributes {layout = #one_each, predicate = #tile.predicate<0 to 128>} {
        %left = tile.load %a[%i] : !tile.buffer<128xf32, shared> -> f32
        %right = tile.load %b[%i] : !tile.buffer<128xf32, shared> -> f32
        %sum = arith.addf %left, %right : f32
        tile.store %sum, %f[%i] : f32 -> !tile.buffer<128xf32, fragment>
      }
    } {tile.num_stages = 3}
  }
  return
}

// CHECK-LABEL: @nothing_scheduled(
func.func @nothing_scheduled(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "nothing_scheduled" grid(%c1) threads 128 {
    // CHECK: threads 128
    // CHECK-NOT: tile.threads
    %a = tile.alloc "a" {layout = #linear} : !tile.buffer<128xf32, shared>
    tile.copy %A to %a {instruction = "tma"} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
  }
  return
}

// CHECK-LABEL: @buffers_of_a_deep_loop_share_a_ring(
func.func @buffers_of_a_deep_loop_share_a_ring(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "buffers_of_a_deep_loop_share_a_ring" grid(%c1) threads 128 {
    // CHECK: tile.alloc "a+b.full"
    // CHECK: tile.threads 0 to 128
    // CHECK: tile.mbarrier_wait
    // CHECK-NEXT: tile.load
    // CHECK-NEXT: tile.load
    // CHECK-NEXT: tile.mbarrier_arrive
    %a = tile.alloc "a" {layout = #linear, versions = 3} : !tile.buffer<128xf32, shared>
    %b = tile.alloc "b" {layout = #linear, versions = 3} : !tile.buffer<128xf32, shared>
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a {instruction = "tma", stages = 3} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
      tile.copy %A to %b {instruction = "tma", stages = 3} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
      %first = tile.load %a[%c0] : !tile.buffer<128xf32, shared> -> f32
      %second = tile.load %b[%c0] : !tile.buffer<128xf32, shared> -> f32
    } {tile.num_stages = 3}
  }
  return
}
