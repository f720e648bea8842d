// RUN: tilec-opt %s --split-input-file --verify-diagnostics --tile-rocdl-check-features="target=gfx950" | FileCheck %s

// CHECK-LABEL: @hints_go(
// CHECK: threads 128 {
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: }
func.func @hints_go() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 attributes {cluster = array<i64: 1>, dependent} {
    tile.await_previous
    tile.register_budget 40
    tile.proxy_fence
    tile.barrier
    tile.gemm_wait 0
    tile.launch_next
  }
  return
}

// -----

func.func @cluster() {
  %c2 = arith.constant 2 : i32
  // expected-error @below {{gfx950 has no clusters}}
  tile.kernel "k" grid(%c2) threads 128 attributes {cluster = array<i64: 2>} {
  }
  return
}

// -----

func.func @mbarrier() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // expected-error @below {{gfx950 has no mbarriers; use T.sync_threads}}
    %full = tile.alloc "full" {arrivals = array<i64: 128>} : !tile.buffer<1xi64, mbarrier>
  }
  return
}

// -----

func.func @tensor_memory() {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    // expected-error @below {{gfx950 has no tensor memory; use T.alloc_fragment}}
    %sums = tile.alloc "sums" : !tile.buffer<128x64xf32, tmem>
  }
  return
}

// -----

func.func @bulk_copy(%p: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %p sizes [%c64] strides [%c1] : !tile.ptr to !tile.buffer<64xf32, global>
  tile.kernel "k" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64xf32, shared>
    // expected-error @below {{gfx950 has no copy engine (TMA); use T.copy}}
    tile.bulk_copy %a to %A : !tile.buffer<64xf32, shared> to !tile.buffer<64xf32, global>
  }
  return
}

// -----

func.func @directed_rounding(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 128 {
    %nearest = tile.math "add"(%x, %x) {rounding = "rn"} : (f32, f32) -> f32
    // expected-error @below {{gfx950 has no instruction that names its own rounding}}
    %up = tile.math "add"(%x, %x) {rounding = "ru"} : (f32, f32) -> f32
  }
  return
}
