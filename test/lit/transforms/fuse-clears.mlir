// RUN: tilec-opt %s --tile-fuse-clears="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @zeros(
func.func @zeros() {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "zeros" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // CHECK-NOT: tile.fill
    // CHECK: tile.gemm {{.*}} clear %true {policy = #tile.policy<full_row>, transpose_b}
    tile.fill %zero, %c : f32 -> !tile.buffer<64x64xf32, fragment>
    tile.gemm %a, %a into %c {policy = #tile.policy<full_row>, transpose_b} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @another_value(
func.func @another_value(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "another_value" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.fill
    // CHECK-NOT: clear
    tile.fill %x, %c : f32 -> !tile.buffer<64x64xf32, fragment>
    tile.gemm %a, %a into %c : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @accumulates_in_a_loop(
func.func @accumulates_in_a_loop(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "accumulates_in_a_loop" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.fill
    // CHECK-NOT: clear
    tile.fill %zero, %c : f32 -> !tile.buffer<64x64xf32, fragment>
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.gemm %a, %a into %c : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    }
  }
  return
}
