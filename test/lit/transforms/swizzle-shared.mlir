// RUN: tilec-opt %s --tile-swizzle-shared="target=sm_90a" | FileCheck %s

#by_rows = #tile.layout<64x64, thread = [8:8*d1, 16:1*d0], slot = [8:1*d1, 4:16*d0]>
#panels = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
!shared = !tile.buffer<64x64xf16, shared>

// CHECK-LABEL: @transposed(
func.func @transposed(%v: f16) {
  %c1 = arith.constant 1 : i32
  tile.kernel "transposed" grid(%c1) threads 128 {
    // Neighbouring lanes read rows that are 8 apart.
    // CHECK: tile.alloc "by_columns" {{.*}}xor = [56, 6]
    // CHECK-NEXT: tile.alloc "by_rows" {{.*}}xor = [56, 3]
    // CHECK-NEXT: tile.alloc "annotated" {{.*}}xor = [56, 3]
    // CHECK-NEXT: tile.alloc "copied" {{.*}}xor = [56, 3]
    %a = tile.alloc "by_columns" {layout = #panels} : !shared
    %b = tile.alloc "by_rows" {layout = #panels} : !shared
    %c = tile.alloc "annotated" {layout = #panels, tile.annotated} : !shared
    %d = tile.alloc "copied" {layout = #panels} : !shared
    %e = tile.alloc "source" {layout = #panels} : !shared
    tile.copy %e to %d : !shared to !shared
    tile.parallel (%i, %j) in [64, 64] attributes {layout = #by_rows} {
      tile.store %v, %a[%i, %j] : f16 -> !shared
      tile.store %v, %b[%i, %j] : f16 -> !shared
    }
    tile.parallel (%i, %j) in [64, 64] attributes {layout = #by_rows} {
      %0 = tile.load %a[%j, %i] : !shared -> f16
      %1 = tile.load %c[%j, %i] : !shared -> f16
      %2 = tile.load %d[%j, %i] : !shared -> f16
    }
  }
  return
}
