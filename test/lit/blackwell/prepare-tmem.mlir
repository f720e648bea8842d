// RUN: tilec-opt %s --tile-nvvm-prepare-tmem="target=sm_100a" --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @copies_go_through_fragments(
func.func @copies_go_through_fragments(%n: i32, %x: f32) {
  tile.kernel "k" grid(%n) threads 128 {
    // Each warp holds the 32 rows of its own quarter of the lanes.
    // CHECK-COUNT-2: tile.alloc "t.held" {layout = #tile.layout<128x8, thread = [4:2*d1, 8:1*d0, 4:32*d0], slot = [2:1*d1, 4:8*d0]>}
    // CHECK: %[[T:.*]] = tile.alloc "t" {placement = "full"}
    %t = tile.alloc "t" : !tile.buffer<128x8xf32, tmem>
    %s = tile.alloc "s" : !tile.buffer<128x8xf16, shared>
    // CHECK: tile.fill %arg1, %[[FILLED:[0-9]+]]
    // CHECK-NEXT: tile.tmem_copy %[[FILLED]] to %[[T]]
    tile.fill %x, %t : f32 -> !tile.buffer<128x8xf32, tmem>
    // CHECK-NEXT: tile.tmem_copy %[[T]] to %[[READ:[0-9]+]]
    // CHECK-NEXT: tile.copy %[[READ]] to {{.*}} to !tile.buffer<128x8xf16, shared>
    tile.copy %t to %s : !tile.buffer<128x8xf32, tmem> to !tile.buffer<128x8xf16, shared>
  }
  return
}

// -----

!a = !tile.buffer<64x16xf16, shared>
!c = !tile.buffer<64x64xf16, tmem>

// CHECK-LABEL: @a_gemm_that_nothing_commits_waits(
func.func @a_gemm_that_nothing_commits_waits(%n: i32) {
  // CHECK-NOT: paired
  tile.kernel "k" grid(%n) threads 128 {
    %a = tile.alloc "a" : !a
    // CHECK: tile.alloc "c" {cells, placement = "half"}
    %c = tile.alloc "c" : !c
    // CHECK: tile.gemm {{.*}} {transpose_b}
    tile.gemm %a, %a into %c {asynchronous, transpose_b} : !a, !a into !c
  }
  return
}

// -----

!a = !tile.buffer<64x16xf16, tmem>
!b = !tile.buffer<16x32xf16, shared>
!g = !tile.buffer<16x32xf16, global>
!c = !tile.buffer<64x64xf32, tmem>
!barrier = !tile.buffer<1xi64, mbarrier>

// CHECK-LABEL: @pair(
func.func @pair(%n: i32, %p: !tile.ptr) {
  %g = tile.tensor "g" %p sizes [%n, %n] strides [%n, %n] : !tile.ptr to !g
  // CHECK: tile.kernel {{.*}}, paired}
  tile.kernel "k" grid(%n) threads 128 attributes {cluster = array<i64: 2>} {
    // CHECK: tile.alloc "a" {placement = "mirrored"}
    %a = tile.alloc "a" : !a
    // CHECK: tile.alloc "c" {placement = "folded"}
    %c = tile.alloc "c" : !c
    %b = tile.alloc "b" : !b
    %both = tile.alloc "both" {arrivals = array<i64: 2>, cluster} : !barrier
    %own = tile.alloc "own" {arrivals = array<i64: 1>} : !barrier
    // CHECK: tile.bulk_copy {{.*}} {pair}
    tile.bulk_copy %g to %b signals %both[%n] : !barrier : !g to !b
    // CHECK-NEXT: tile.bulk_copy {{.*}}mbarrier> : !tile.buffer
    tile.bulk_copy %g to %b signals %own[%n] : !barrier : !g to !b
    // CHECK-NEXT: tile.gemm {{.*}} {asynchronous, pair}
    tile.gemm %a, %b into %c {asynchronous, pair} : !a, !b into !c
    tile.gemm_commit %own[%n] {pair} : !barrier
  }
  return
}

// -----

!a = !tile.buffer<128x16xf16, shared>
func.func @mixed(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 attributes {cluster = array<i64: 2>} {
    %a = tile.alloc "a" : !a
    %wide = tile.alloc "wide" : !tile.buffer<128x256xf32, tmem>
    %c = tile.alloc "c" : !tile.buffer<128x128xf32, tmem>
    tile.gemm %a, %a into %wide {pair, transpose_b} : !a, !a into !tile.buffer<128x256xf32, tmem>
    // expected-error @below {{a kernel cannot mix one-block and two-block gemms}}
    tile.gemm %a, %a into %c {transpose_b} : !a, !a into !tile.buffer<128x128xf32, tmem>
  }
  return
}

// -----

func.func @odd_cluster(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 attributes {cluster = array<i64: 3>} {
    %done = tile.alloc "done" {arrivals = array<i64: 1>} : !tile.buffer<1xi64, mbarrier>
    // expected-error @below {{use_2cta needs pairs of blocks, and a cluster here has 3}}
    tile.gemm_commit %done[%n] {pair} : !tile.buffer<1xi64, mbarrier>
  }
  return
}

// -----

func.func @too_few_rows(%n: i32, %x: f32) {
  tile.kernel "k" grid(%n) threads 128 {
    // expected-error @below {{'t' is in tensor memory, so it needs a multiple of 32 rows}}
    %t = tile.alloc "t" : !tile.buffer<16x8xf32, tmem>
    tile.fill %x, %t : f32 -> !tile.buffer<16x8xf32, tmem>
  }
  return
}

// -----

func.func @cut_between_columns(%n: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel "k" grid(%n) threads 128 {
    %t = tile.alloc "t" : !tile.buffer<128x16xf32, tmem>
    %part = tile.slice %t[%c0, %c2] : !tile.buffer<128x16xf32, tmem> to !tile.buffer<128x8xf32, tmem>
    // expected-error @below {{'t' is in tensor memory, and can be cut only every 4 columns}}
    tile.fill %x, %part : f32 -> !tile.buffer<128x8xf32, tmem>
  }
  return
}

// -----

!a = !tile.buffer<32x16xf16, shared>
func.func @too_few_columns_to_fold(%n: i32) {
  tile.kernel "k" grid(%n) threads 128 {
    %a = tile.alloc "a" : !a
    // expected-error @below {{'c' is an accumulator of 32 rows, so it needs a multiple of 64 columns}}
    %c = tile.alloc "c" : !tile.buffer<32x32xf32, tmem>
    tile.gemm %a, %a into %c {transpose_b} : !a, !a into !tile.buffer<32x32xf32, tmem>
  }
  return
}
