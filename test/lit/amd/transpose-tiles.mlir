// RUN: tilec-opt %s --tile-rocdl-transpose-tiles="target=gfx942" > %t
// RUN: FileCheck %s < %t
// RUN: tilec-opt %t --tile-infer-layouts="target=gfx942" --tile-rocdl-store-columns="target=gfx942" | FileCheck %s --check-prefix=COLUMNS
// RUN: tilec-opt %s --tile-rocdl-transpose-tiles="target=gfx950" | FileCheck %s --check-prefix=CDNA4

!a = !tile.buffer<16x32xf16, shared>
!b = !tile.buffer<32x64xf16, shared>
!B = !tile.buffer<32x64xf16, global>
!sums = !tile.buffer<16x64xf32, fragment>

// CHECK: %[[B:.*]] = tile.alloc "b" : !tile.buffer<64x32xf16, shared>
// CHECK: tile.parallel (%[[K:.*]], %[[N:.*]]) in [32, 64] {{.*}} slot = [8:1*d1, 4:1*d0]
// CHECK: tile.store %{{.*}}, %[[B]][%[[N]], %[[K]]]
// CHECK: tile.gemm {{.*}} transpose_b

// COLUMNS: tile.parallel {{.*}} slot = [8:1*d1, 4:1*d0]
// COLUMNS: tile.store {{.*}} fragment>
// COLUMNS: tile.parallel {{.*}} slot = [4:1*d0, 8:1*d1]
// COLUMNS: tile.store {{.*}} shared>

// CDNA4: tile.copy
func.func @rows_across_k(%p: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %c64 = arith.constant 64 : i32
  %B = tile.tensor "B" %p sizes [%c32, %c64] strides [%c64, %c1] : !tile.ptr to !B
  tile.kernel "k" grid(%c1) threads 64 {
    %a = tile.alloc "a" : !a
    %b = tile.alloc "b" : !b
    %c = tile.alloc "c" : !sums
    tile.copy %B to %b : !B to !b
    tile.gemm %a, %b into %c {instruction = "mfma"} : !a, !b into !sums
  }
  return
}
