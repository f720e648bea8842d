// RUN: tilec-opt %s --tile-exchange-lanes="target=sm_90a" | FileCheck %s

#sums = #tile.layout<16x64, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>
!halves = !tile.buffer<16x64xf16, global>
!singles = !tile.buffer<16x64xf32, global>

func.func @kernels(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %q: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %c64 = arith.constant 64 : i32
  %H = tile.tensor "H" %p sizes [%c16, %c64] strides [%c64, %c1] : !tile.ptr to !halves
  %S = tile.tensor "S" %q sizes [%c16, %c64] strides [%c64, %c1] : !tile.ptr to !singles

  // Four lanes fill half a sector with halves, so they trade. With singles they fill a whole one.
  // CHECK-LABEL: tile.kernel "narrowing"
  // CHECK: tile.parallel
  // CHECK-NEXT: tile.load {{.*}}xf32, global>
  // CHECK: tile.store {{.*}}xf16, fragment>
  // CHECK-COUNT-16: tile.shuffle<xor>
  // CHECK-NOT: tile.shuffle
  // CHECK: tile.parallel {{.*}}slot = [8:1*d1,
  // CHECK-NEXT: tile.load {{.*}}fragment>
  // CHECK-NEXT: tile.store {{.*}}xf16, global>
  tile.kernel "narrowing" grid(%c1) threads 32 {
    tile.parallel (%i, %j) in [16, 64] attributes {layout = #sums} {
      %single = tile.load %S[%i, %j] : !singles -> f32
      %half = arith.truncf %single : f32 to f16
      tile.store %half, %H[%i, %j] : f16 -> !halves
    }
  }

  // CHECK-LABEL: tile.kernel "one_row_for_all"
  // CHECK-NOT: tile.shuffle
  tile.kernel "one_row_for_all" grid(%c1) threads 32 {
    tile.parallel (%i, %j) in [16, 64] attributes {layout = #sums} {
      %bias = tile.load %H[%c1, %j] : !halves -> f16
      %single = arith.extf %bias : f16 to f32
      tile.store %single, %S[%i, %j] : f32 -> !singles
    }
  }
  return
}
