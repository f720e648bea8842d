// RUN: tilec-opt %s --tile-arrange-lanes="target=sm_90a" --mlir-print-local-scope | FileCheck %s

#by_rows = #tile.layout<64x64, thread = [16:4*d1, 8:1*d0], slot = [4:1*d1, 8:8*d0]>
#panels = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
!shared = !tile.buffer<64x64xf16, shared>
!tensor = !tile.buffer<64x64xf32, global>

// CHECK-LABEL: @transposed(
func.func @transposed(%p: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %p sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  tile.kernel "transposed" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #panels} : !shared
    // CHECK: tile.parallel {{.*}}thread = [4:4*d1, 8:1*d0,
    tile.parallel (%i, %j) in [64, 64] attributes {layout = #by_rows} {
      %0 = tile.load %A[%i, %j] : !tensor -> f32
      %1 = arith.truncf %0 : f32 to f16
      tile.store %1, %a[%j, %i] : f16 -> !shared
    }
    // Along the rows there is no conflict.
    // CHECK: tile.parallel {{.*}}thread = [16:4*d1, 8:1*d0]
    tile.parallel (%i, %j) in [64, 64] attributes {layout = #by_rows} {
      %0 = tile.load %A[%i, %j] : !tensor -> f32
      %1 = arith.truncf %0 : f32 to f16
      tile.store %1, %a[%i, %j] : f16 -> !shared
    }
  }
  return
}
