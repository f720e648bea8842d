// RUN: tilec-opt %s --tile-nvvm-allocate-tmem="target=sm_100a" --split-input-file --verify-diagnostics | FileCheck %s

!sums = !tile.buffer<128x64xf32, tmem>
!halves = !tile.buffer<128x32xf16, tmem>

// CHECK-LABEL: @side_by_side(
func.func @side_by_side(%n: i32, %x: f32, %h: f16) {
  // Two versions of 64 columns, and 16 more, are rounded up to a power of two.
  // CHECK: tile.kernel {{.*}} {shared_bytes = 1056 : i64, tmem_columns = 256 : i64}
  tile.kernel "k" grid(%n) threads 128 attributes {shared_bytes = 1024} {
    // CHECK: tile.alloc "tensor memory" {offset = 1040 : i64, tile.scratch, tile.tmem_base}
    // CHECK: tile.alloc "a" {offset = 128 : i64
    %a = tile.alloc "a" {placement = "full"} : !halves
    // CHECK: tile.alloc "c" {offset = 0 : i64
    %c = tile.alloc "c" {placement = "full", versions = 2} : !sums
    // CHECK: tile.alloc "done" {{.*}} offset = 1024 : i64
    %done = tile.alloc "done" {arrivals = array<i64: 1>} : !tile.buffer<1xi64, mbarrier>
    tile.fill %h, %a : f16 -> !halves
    tile.fill %x, %c : f32 -> !sums
    tile.gemm_commit %done[%n] : !tile.buffer<1xi64, mbarrier>
  }
  return
}

// CHECK-LABEL: @released_columns_are_reused(
func.func @released_columns_are_reused(%n: i32, %x: f32) {
  // CHECK: tmem_columns = 64
  tile.kernel "k" grid(%n) threads 128 {
    // CHECK: tile.alloc "first" {offset = 0 : i64
    %first = tile.alloc "first" {placement = "full"} : !sums
    // CHECK: tile.alloc "second" {offset = 0 : i64
    %second = tile.alloc "second" {placement = "full"} : !sums
    tile.fill %x, %first : f32 -> !sums
    tile.tmem_release %first : !sums
    tile.fill %x, %second : f32 -> !sums
  }
  return
}

// CHECK-LABEL: @no_more_blocks_are_resident_than_have_columns(
func.func @no_more_blocks_are_resident_than_have_columns(%n: i32, %x: f32) {
  // A third of a multiprocessor's shared memory, with the driver's share on top, leaves room for two blocks.
  // CHECK: shared_bytes = 77824 : i64, tmem_columns = 256
  tile.kernel "k" grid(%n) threads 128 attributes {cooperative} {
    %c = tile.alloc "c" {placement = "full", versions = 4} : !sums
    tile.fill %x, %c : f32 -> !sums
  }
  return
}

// -----

!wide = !tile.buffer<64x320xf32, tmem>

// CHECK-LABEL: @two_to_a_column(
func.func @two_to_a_column(%n: i32, %x: f32) {
  // CHECK: tmem_columns = 512
  tile.kernel "k" grid(%n) threads 128 {
    // CHECK: tile.alloc "upper" {offset = 0 : i64
    %upper = tile.alloc "upper" {placement = "half"} : !wide
    // Lane 16, column 0.
    // CHECK: tile.alloc "lower" {offset = 1048576 : i64
    %lower = tile.alloc "lower" {placement = "half"} : !wide
    tile.fill %x, %upper : f32 -> !wide
    tile.fill %x, %lower : f32 -> !wide
  }
  return
}

// -----

func.func @too_many_columns(%n: i32, %x: f32) {
  tile.kernel "k" grid(%n) threads 128 {
    // expected-error @below {{the kernel needs 640 columns of tensor memory, and has 512 ('c' 640)}}
    %c = tile.alloc "c" {placement = "full"} : !tile.buffer<256x320xf32, tmem>
    tile.fill %x, %c : f32 -> !tile.buffer<256x320xf32, tmem>
  }
  return
}

// -----

func.func @use_after_release(%n: i32, %x: f32) {
  tile.kernel "k" grid(%n) threads 128 {
    %c = tile.alloc "c" {placement = "full"} : !tile.buffer<128x8xf32, tmem>
    tile.tmem_release %c : !tile.buffer<128x8xf32, tmem>
    // expected-error @below {{'c' is used after T.deallocate_tmem}}
    tile.fill %x, %c : f32 -> !tile.buffer<128x8xf32, tmem>
  }
  return
}
