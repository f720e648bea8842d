// RUN: tilec-opt %s --tile-merge-vector-loops="target=sm_90a" --tile-stage-conversions="target=sm_90a" | FileCheck %s

!bytes = !tile.buffer<64x64xf8E4M3FN, global>
!halves = !tile.buffer<64x64xf16, global>
!tile = !tile.buffer<64x64xf16, shared>
!sums = !tile.buffer<64x64xf32, fragment>

func.func @loads(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %q: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %p sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !bytes
  %B = tile.tensor "B" %q sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !halves
  tile.kernel "loads" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile
    %b = tile.alloc "b" : !tile
    %c = tile.alloc "c" : !sums
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      // CHECK: tile.copy {{.*}}f8E4M3FN, global> to {{.*}}f8E4M3FN, shared>
      // CHECK-NEXT: tile.copy {{.*}}f8E4M3FN, shared> to {{.*}}f16, shared>
      tile.copy %A to %a : !bytes to !tile
      // CHECK: tile.parallel {{.*}} in [64, 64]
      // CHECK-NOT: scf.for
      // CHECK: tile.gemm
      tile.parallel (%i, %j) in [64, 8] {
        scf.for %v = %c0 to %c8 step %c1 : i32 {
          %first = arith.muli %j, %c8 : i32
          %column = arith.addi %first, %v : i32
          %e = tile.load %B[%i, %column] : !halves -> f16
          tile.store %e, %b[%i, %column] : f16 -> !tile
        } {tile.vectorize}
      }
      tile.gemm %a, %b into %c : !tile, !tile into !sums
    } {tile.num_stages = 2}
  }
  return
}
