// RUN: tilec-opt %s --tile-nvvm-hand-over="target=sm_100a" | FileCheck %s

#panel = #tile.layout<128x16, offset = [16:1*d1, 128:1*d0], xor = [8, 3]>
!tensor = !tile.buffer<128x16xf16, global>
!tile = !tile.buffer<128x16xf16, shared>
!sums = !tile.buffer<128x256xf32, tmem>
!held = !tile.buffer<128x256xf32, fragment>
!ring = !tile.buffer<2xi64, mbarrier>

// CHECK-LABEL: @a_warp_issues_for_a_pair(
func.func @a_warp_issues_for_a_pair(%n: i32, %p: !tile.ptr, %clear: i1) {
  %g = tile.tensor "g" %p sizes [%n, %n] strides [%n, %n] : !tile.ptr to !tensor
  tile.kernel "k" grid(%n) threads 256 attributes {cluster = array<i64: 2>, paired} {
    // The four warps of each block free a version of the accumulator, and one commit frees a slot of the ring.
    // CHECK-DAG: %[[FINISHED:.*]] = tile.alloc "c.full" {arrivals = array<i64: 1, 1>}
    // CHECK-DAG: %[[FREE:.*]] = tile.alloc "c.free" {arrivals = array<i64: 8, 8>}
    // CHECK-DAG: %[[C:.*]] = tile.alloc "c" {{.*}} versions = 2
    // CHECK-DAG: %[[FULL:.*]] = tile.alloc "full"
    // CHECK-DAG: %[[EMPTY:.*]] = tile.alloc "empty" {arrivals = array<i64: 1, 1>}
    %c = tile.alloc "c" {placement = "full", tile.home = 0} : !sums
    %held = tile.alloc "held" : !held
    %a = tile.alloc "a" {layout = #panel, offset = 0, versions = 2} : !tile
    %full = tile.alloc "full" {arrivals = array<i64: 1, 1>} : !ring
    %empty = tile.alloc "empty" {arrivals = array<i64: 4, 4>} : !ring
    // CHECK: tile.threads 128 to 160
    // CHECK: tile.bulk_copy {{.*}} {arrive, pair}
    tile.threads 128 to 256 {
      tile.elected {
        %slot = tile.version %a[%n] : !tile
        tile.mbarrier_wait %empty[%n] parity %n : !ring
        tile.bulk_copy %g to %slot signals %full[%n] : !ring {arrive} : !tensor to !tile
      }
    }
    // CHECK: tile.threads 160 to 192
    // CHECK-NEXT: tile.elected
    // CHECK-NEXT: tile.cluster_rank
    // CHECK: scf.if
    // CHECK: scf.for
    // CHECK: %[[VERSION:.*]] = tile.version %[[C]][%[[TURN:.*]]] :
    // CHECK: tile.mbarrier_wait %[[FREE]][%[[TURN]]]
    // CHECK: tile.mbarrier_wait %[[FULL]]
    // CHECK-NEXT: tile.gemm {{.*}} into %[[VERSION]] {{.*}} {asynchronous,
    // CHECK-NEXT: tile.gemm_commit %[[EMPTY]][%arg0] {pair}
    // CHECK: tile.gemm_commit %[[FINISHED]][%[[TURN]]] {pair}

    // CHECK: tile.threads 0 to 128
    // CHECK-NOT: tile.gemm
    // CHECK: tile.mbarrier_wait %[[FINISHED]]
    // CHECK-NEXT: tile.tmem_copy
    // CHECK: tile.mbarrier_arrive %[[FREE]][%{{.*}}] in %{{.*}} {per_warp}
    tile.threads 0 to 128 {
      scf.for %tile = %n to %n step %n : i32 {
        scf.for %k = %n to %n step %n : i32 {
          %slot = tile.version %a[%n] : !tile
          tile.mbarrier_wait %full[%n] parity %n : !ring
          tile.gemm %slot, %slot into %c clear %clear {instruction = "tcgen05", pair, transpose_b} : !tile, !tile into !sums
          tile.mbarrier_arrive %empty[%n] {per_warp} : !ring releases %slot : !tile
        }
        tile.tmem_copy %c to %held : !sums to !held
      }
    }
  }
  return
}

!bytes = !tile.buffer<128x32xf8E4M3FN, shared>
!words = !tile.buffer<128xui32, shared>
!square = !tile.buffer<128x128xf32, tmem>

// CHECK-LABEL: @the_threads_lend_their_operands(
func.func @the_threads_lend_their_operands(%n: i32, %byte: i8) {
  %true = arith.constant true
  tile.kernel "k" grid(%n) threads 128 {
    // CHECK-DAG: %[[READY:.*]] = tile.alloc "c.ready" {arrivals = array<i64: 4>}
    // CHECK-DAG: %[[DONE:.*]] = tile.alloc "c.done" {arrivals = array<i64: 1>}
    %c = tile.alloc "c" {placement = "full"} : !square
    %a = tile.alloc "a" : !bytes
    %s = tile.alloc "s" : !words
    // CHECK: tile.mbarrier_arrive %[[READY]][%{{.*}}] {per_warp}
    // CHECK-NEXT: tile.elected
    // CHECK-NEXT: tile.mbarrier_wait %[[READY]]
    // CHECK: tile.scale_copy %{{.*}} to %[[SA:.*]] words 1 {{.*}}<128x4xui32, tmem>
    // CHECK: tile.scale_copy %{{.*}} to %[[SB:.*]] words 1
    // CHECK: tile.elected
    // CHECK-NEXT: tile.gemm {{.*}} {asynchronous, {{.*}} scales %[[SA]], %[[SB]]
    // CHECK: tile.elected
    // CHECK-NEXT: tile.gemm_commit %[[DONE]]
    tile.gemm %a, %a into %c clear %true {chunked_scales, scale_format = f8E8M0FNU, scale_spans = array<i64: 32, 32>, transpose_b}
        : !bytes, !bytes into !square scales %s, %s from %n : !words, !words
    // The wait comes as late as it can.
    // CHECK: tile.proxy_fence
    tile.proxy_fence
    // CHECK-NEXT: tile.mbarrier_wait %[[DONE]]
    // CHECK-NEXT: tile.fill
    tile.fill %byte, %a : i8 -> !bytes
  }
  return
}
