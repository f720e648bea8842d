// RUN: tilec-opt %s | tilec-opt --mlir-print-op-generic | tilec-opt | FileCheck %s

!operand = !tile.buffer<128x128xf8E4M3FN, shared>
!sums = !tile.buffer<128x256xf32, tmem>
!held = !tile.buffer<128x256xf32, fragment>
!words = !tile.buffer<2x128xui32, shared>
!scales = !tile.buffer<128x8xui32, tmem>
!barrier = !tile.buffer<1xi64, mbarrier>

// CHECK-LABEL: @tensor_memory(
func.func @tensor_memory(%i: i32, %a: !operand, %held: !held, %words: !words, %scales: !scales) {
  // CHECK: tile.kernel {{.*}} attributes {cluster = array<i64: 2>, paired, tmem_columns = 512 : i64}
  tile.kernel "k" grid(%i) threads 128 attributes {cluster = array<i64: 2>, paired, tmem_columns = 512} {
    // CHECK-NEXT: %[[C:.*]] = tile.alloc "c" {offset = 16 : i64, placement = "full"} : !tile.buffer<128x256xf32, tmem>
    %c = tile.alloc "c" {offset = 16, placement = "full"} : !sums
    // CHECK-NEXT: tile.alloc "halves" {cells, placement = "folded"} : !tile.buffer<64x32xf16, tmem>
    %halves = tile.alloc "halves" {cells, placement = "folded"} : !tile.buffer<64x32xf16, tmem>
    // CHECK-NEXT: %[[DONE:.*]] = tile.alloc "done" {arrivals = array<i64: 1>, cluster}
    %done = tile.alloc "done" {arrivals = array<i64: 1>, cluster} : !barrier
    // CHECK-NEXT: tile.tmem_copy %arg2 to %[[C]] : !tile.buffer<128x256xf32, fragment> to !tile.buffer<128x256xf32, tmem>
    tile.tmem_copy %held to %c : !held to !sums
    // CHECK-NEXT: tile.tmem_fence{{$}}
    tile.tmem_fence
    // CHECK-NEXT: tile.tmem_fence {after}
    tile.tmem_fence {after}
    // CHECK-NEXT: tile.scale_copy %arg3 to %arg4 words 2 {pair} : !tile.buffer<2x128xui32, shared> to !tile.buffer<128x8xui32, tmem>
    tile.scale_copy %words to %scales words 2 {pair} : !words to !scales
    // CHECK-NEXT: tile.gemm %arg1, %arg1 into %[[C]] {asynchronous, chunked_scales, pair, scale_format = f8E8M0FNU, scale_spans = array<i64: 32, 128>}
    // CHECK-SAME: scales %arg4, %arg4 from %arg0 : !tile.buffer<128x8xui32, tmem>, !tile.buffer<128x8xui32, tmem>
    tile.gemm %a, %a into %c {asynchronous, chunked_scales, pair, scale_format = f8E8M0FNU, scale_spans = array<i64: 32, 128>}
        : !operand, !operand into !sums scales %scales, %scales from %i : !scales, !scales
    // CHECK-NEXT: tile.gemm_commit %[[DONE]][%arg0] {pair} : !tile.buffer<1xi64, mbarrier>
    tile.gemm_commit %done[%i] {pair} : !barrier
    // CHECK-NEXT: tile.tmem_copy %[[C]] to %arg2 : !tile.buffer<128x256xf32, tmem> to !tile.buffer<128x256xf32, fragment>
    tile.tmem_copy %c to %held : !sums to !held
    // CHECK-NEXT: tile.tmem_release %[[C]] : !tile.buffer<128x256xf32, tmem>
    tile.tmem_release %c : !sums
  }
  return
}

// CHECK-LABEL: @cancels(
func.func @cancels(%i: i32, %answer: !tile.buffer<4xui32, shared>, %done: !barrier) {
  // CHECK-NEXT: tile.cancel_cluster %arg1 signals %arg2[%arg0] {multicast} : !tile.buffer<4xui32, shared>, !tile.buffer<1xi64, mbarrier>
  tile.cancel_cluster %answer signals %done[%i] {multicast} : !tile.buffer<4xui32, shared>, !barrier
  // CHECK-NEXT: tile.cancelled_cluster %arg0, %arg0, %arg0, %arg0 {axis = 1 : i64}
  %y = tile.cancelled_cluster %i, %i, %i, %i {axis = 1}
  return
}
