// RUN: tilec-opt %s --tile-layout-shared="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

#row_major = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0]>

// CHECK-LABEL: @widest_swizzle(
func.func @widest_swizzle() {
  %c1 = arith.constant 1 : i32
  tile.kernel "widest_swizzle" grid(%c1) threads 128 {
    // CHECK: "a" {layout = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>}
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    // CHECK: "b" {layout = #tile.layout<64x96, offset = [32:1*d1, 64:1*d0, 3:32*d1], xor = [24, 3]>}
    %b = tile.alloc "b" : !tile.buffer<64x96xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x96xf32, fragment>
    tile.gemm %a, %b into %c : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x96xf16, shared> into !tile.buffer<64x96xf32, fragment>
  }
  return
}

// CHECK-LABEL: @odd_shape_is_row_major(
func.func @odd_shape_is_row_major() {
  %c1 = arith.constant 1 : i32
  tile.kernel "odd_shape_is_row_major" grid(%c1) threads 128 {
    // CHECK: #tile.layout<5x7, offset = [7:1*d1, 5:1*d0]>
    %a = tile.alloc "a" : !tile.buffer<5x7xf32, shared>
  }
  return
}

// CHECK-LABEL: @annotation_is_kept(
func.func @annotation_is_kept() {
  %c1 = arith.constant 1 : i32
  tile.kernel "annotation_is_kept" grid(%c1) threads 128 {
    // CHECK: #tile.layout<64x64, offset = [64:1*d1, 64:1*d0]>
    %a = tile.alloc "a" {layout = #row_major} : !tile.buffer<64x64xf16, shared>
  }
  return
}

// CHECK-LABEL: @reinterpreted_is_row_major(
func.func @reinterpreted_is_row_major() {
  %c1 = arith.constant 1 : i32
  tile.kernel "reinterpreted_is_row_major" grid(%c1) threads 128 {
    // CHECK: #tile.layout<64x64, offset = [64:1*d1, 64:1*d0]>
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %words = tile.view %a : !tile.buffer<64x64xf16, shared> to !tile.buffer<64x32xi32, shared>
  }
  return
}

// -----

#swizzled = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>

func.func @reinterpreted_swizzle() {
  %c1 = arith.constant 1 : i32
  tile.kernel "reinterpreted_swizzle" grid(%c1) threads 128 {
    // expected-error @below {{'a' is viewed at another width, so its layout must be row-major}}
    %a = tile.alloc "a" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %words = tile.view %a : !tile.buffer<64x64xf16, shared> to !tile.buffer<64x32xi32, shared>
  }
  return
}
