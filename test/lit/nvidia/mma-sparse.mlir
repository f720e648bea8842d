// RUN: tilec-opt %s --tile-nvvm-gemms="target=sm_80" --split-input-file --verify-diagnostics | FileCheck %s

#warp_tile = #tile.layout<16x8, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0]>

// CHECK-LABEL: @sparse(
func.func @sparse() {
  %c1 = arith.constant 1 : i32
  tile.kernel "sparse" grid(%c1) threads 32 {
    %a = tile.alloc "a" {layout = #tile.layout<16x16, offset = [16:1*d1, 16:1*d0]>} : !tile.buffer<16x16xf16, shared>
    %b = tile.alloc "b" {layout = #tile.layout<32x8, offset = [8:1*d1, 32:1*d0]>} : !tile.buffer<32x8xf16, shared>
    %e = tile.alloc "e" {layout = #tile.layout<16x2, offset = [2:1*d1, 16:1*d0]>} : !tile.buffer<16x2xi16, shared>
    %c = tile.alloc "c" {layout = #warp_tile} : !tile.buffer<16x8xf32, fragment>
    // CHECK: mma.sp
    tile.gemm %a, %b into %c : !tile.buffer<16x16xf16, shared>, !tile.buffer<32x8xf16, shared> into !tile.buffer<16x8xf32, fragment> metadata %e : !tile.buffer<16x2xi16, shared>
  }
  return
}

// -----

#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>
#row_major = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0]>

func.func @no_instruction() {
  %c1 = arith.constant 1 : i32
  tile.kernel "no_instruction" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #row_major} : !tile.buffer<64x64xf32, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // expected-error @below {{'tile.gemm' has no instruction; run --tile-select-gemms first}}
    tile.gemm %a, %a into %c {exact} : !tile.buffer<64x64xf32, shared>, !tile.buffer<64x64xf32, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}
