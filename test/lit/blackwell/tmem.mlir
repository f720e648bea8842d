// RUN: tilec-opt %s --tile-nvvm-tmem="target=sm_100a" | FileCheck %s
// RUN: not tilec-opt %s --tile-nvvm-tmem="target=sm_120a" 2>&1 | FileCheck %s --check-prefix=SM120

#sums = #tile.layout<128x16, thread = [4:2*d1, 8:1*d0, 4:32*d0], slot = [2:1*d1, 2:8*d0, 2:8*d1, 2:16*d0]>
!slot = !tile.buffer<1xi32, shared>
!sums = !tile.buffer<128x16xf32, tmem>
!held = !tile.buffer<128x16xf32, fragment>
!halves = !tile.buffer<128x16xf16, tmem>
!held_halves = !tile.buffer<128x16xf16, fragment>
!words = !tile.buffer<128xui32, shared>
!scales = !tile.buffer<128x4xui32, tmem>
!barrier = !tile.buffer<1xi64, mbarrier>

// SM120: sm_120a has no tensor memory

// CHECK-LABEL: @one_block(
func.func @one_block(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 attributes {tmem_columns = 32} {
    // CHECK: %[[FIRST_WARP:.*]] = arith.cmpi ult
    // CHECK-NEXT: scf.if %[[FIRST_WARP]]
    // CHECK: %[[COLUMNS:.*]] = arith.constant 32
    // CHECK-NEXT: nvvm.tcgen05.alloc %{{.*}}, %[[COLUMNS]] : !llvm.ptr<3>, i32
    // CHECK-NEXT: nvvm.tcgen05.relinquish_alloc_permit{{$}}
    // CHECK: nvvm.tcgen05.fence <before>
    // CHECK-NEXT: tile.barrier
    // CHECK-NEXT: nvvm.tcgen05.fence <after>
    // CHECK: %[[BASE:.*]] = tile.load
    %slot = tile.alloc "tensor memory" {offset = 0, tile.tmem_base} : !slot
    %c = tile.alloc "c" {offset = 0, placement = "full"} : !sums
    %scales = tile.alloc "scales" {offset = 16, placement = "full"} : !scales
    %held = tile.alloc "held" {layout = #sums} : !held
    %words = tile.alloc "words" : !words
    %done = tile.alloc "done" {arrivals = array<i64: 1>} : !barrier
    // CHECK: nvvm.bar.warp.sync
    // CHECK-NEXT: nvvm.tcgen05.fence <after>
    // CHECK: nvvm.tcgen05.st {{.*}} {shape = #nvvm.tcgen05_ldst_shape<shape_16x256b>} : vector<8xi32>
    // CHECK: nvvm.tcgen05.wait <store>
    // CHECK-NEXT: nvvm.tcgen05.fence <before>
    tile.tmem_copy %held to %c : !held to !sums
    // CHECK: tile.elected
    // CHECK-NEXT: nvvm.tcgen05.fence <after>
    // CHECK: nvvm.tcgen05.cp {{.*}} {multicast = #nvvm.tcgen05_cp_multicast<warpx4>, shape = #nvvm.tcgen05_cp_shape<shape_32x128b>}
    tile.scale_copy %words to %scales words 1 : !words to !scales
    // CHECK: tile.elected
    // CHECK: nvvm.tcgen05.commit %{{[0-9]+}} : !llvm.ptr<3>
    tile.gemm_commit %done[%n] : !barrier
    // CHECK: nvvm.bar.warp.sync
    // CHECK-NEXT: nvvm.tcgen05.fence <after>
    // CHECK: nvvm.tcgen05.ld %{{[0-9]+}} {shape = #nvvm.tcgen05_ldst_shape<shape_16x256b>} : vector<8xi32>
    // CHECK: nvvm.tcgen05.wait <load>
    // CHECK-NEXT: nvvm.tcgen05.fence <before>
    tile.tmem_copy %c to %held : !sums to !held
    // CHECK-NEXT: nvvm.tcgen05.fence <after>
    tile.tmem_fence {after}
    // CHECK-NEXT: nvvm.tcgen05.fence <before>
    // CHECK-NEXT: tile.barrier
    // CHECK-NEXT: nvvm.tcgen05.fence <after>
    // CHECK-NEXT: scf.if %[[FIRST_WARP]]
    // CHECK-NEXT: %[[ADDRESS:.*]] = llvm.inttoptr %[[BASE]] : i32 to !llvm.ptr<6>
    // CHECK: nvvm.tcgen05.dealloc %[[ADDRESS]], %{{[a-z0-9_]+}} : !llvm.ptr<6>, i32
  }
  return
}

// CHECK-LABEL: @pair(
func.func @pair(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 attributes {cluster = array<i64: 4>, paired, tmem_columns = 32} {
    // CHECK: nvvm.tcgen05.alloc {{.*}} {group = #nvvm.cta_group<cta_2>}
    // CHECK-NEXT: nvvm.tcgen05.relinquish_alloc_permit {group = #nvvm.cta_group<cta_2>}
    // CHECK: tile.cluster_arrive
    // CHECK-NEXT: tile.cluster_wait
    %slot = tile.alloc "tensor memory" {offset = 0, tile.tmem_base} : !slot
    %scales = tile.alloc "scales" {offset = 0, placement = "full"} : !scales
    %words = tile.alloc "words" : !words
    %done = tile.alloc "done" {arrivals = array<i64: 1>} : !barrier
    // CHECK: nvvm.tcgen05.cp {{.*}} {group = #nvvm.cta_group<cta_2>
    tile.scale_copy %words to %scales words 1 {pair} : !words to !scales
    // CHECK: %[[LEADER:.*]] = arith.andi %{{.*}}, %c-2_i32
    // CHECK: %[[BOTH:.*]] = arith.shli %c3_i32{{.*}}, %[[LEADER]]
    // CHECK: %[[MASK:.*]] = arith.trunci %[[BOTH]] : i32 to i16
    // CHECK: nvvm.tcgen05.commit %{{.*}}, multicast_mask = %[[MASK]] {group = #nvvm.cta_group<cta_2>}
    tile.gemm_commit %done[%n] {pair} : !barrier
    // CHECK: tile.cluster_arrive
    // CHECK-NEXT: tile.cluster_wait
    // CHECK: nvvm.tcgen05.dealloc {{.*}} {group = #nvvm.cta_group<cta_2>}
    tile.tmem_release %scales : !scales
    // CHECK: tile.proxy_fence
    tile.proxy_fence
  }
  return
}

// A 16-bit sum has a column to itself, while two 16-bit operands share one.
// CHECK-LABEL: @sixteen_bits(
func.func @sixteen_bits(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 attributes {tmem_columns = 32} {
    %slot = tile.alloc "tensor memory" {offset = 0, tile.tmem_base} : !slot
    %c = tile.alloc "c" {cells, offset = 0, placement = "full"} : !halves
    %a = tile.alloc "a" {offset = 16, placement = "full"} : !halves
    %held = tile.alloc "held" {layout = #sums} : !held_halves
    // CHECK: nvvm.tcgen05.ld %{{[0-9]+}} pack {shape = #nvvm.tcgen05_ldst_shape<shape_16x128b>} : vector<4xi32>
    tile.tmem_copy %c to %held : !halves to !held_halves
    // CHECK: nvvm.tcgen05.st %{{[0-9]+}}, %{{[0-9]+}} unpack {shape = #nvvm.tcgen05_ldst_shape<shape_16x128b>}
    tile.tmem_copy %held to %c : !held_halves to !halves
    // CHECK: nvvm.tcgen05.st %{{[0-9]+}}, %{{[0-9]+}} {shape = #nvvm.tcgen05_ldst_shape<shape_16x128b>}
    tile.tmem_copy %held to %a : !held_halves to !halves
  }
  return
}
