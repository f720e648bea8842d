// RUN: tilec-opt %s --tile-split-fills="target=sm_90a" | FileCheck %s

!tensor = !tile.buffer<256xf16, global>
!shared = !tile.buffer<64xf16, shared>

func.func @fills(%address: !tile.ptr {tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c256 = arith.constant 256 : i32
  %A = tile.tensor "A" %address sizes [%c256] strides [%c1] : !tile.ptr to !tensor
  tile.kernel "fills" grid(%c1) threads 128 {
    // CHECK: %[[A:.*]] = tile.alloc "a"
    // CHECK: %[[B:.*]] = tile.alloc "b"
    %a = tile.alloc "a" : !shared
    %b = tile.alloc "b" : !shared
    scf.for %k = %c1 to %c256 step %c1 : i32 {
      // CHECK: tile.parallel
      // CHECK-NEXT: tile.load
      // CHECK-NEXT: tile.store %{{.*}}, %[[A]]
      // CHECK-NEXT: }
      // CHECK-NEXT: tile.parallel
      // CHECK-NEXT: tile.load
      // CHECK-NEXT: tile.store %{{.*}}, %[[B]]
      tile.parallel (%i) in [64] {
        %x = tile.load %A[%i] : !tensor -> f16
        %y = tile.load %A[%k] : !tensor -> f16
        tile.store %x, %a[%i] : f16 -> !shared
        tile.store %y, %b[%i] : f16 -> !shared
      }
      // One tile gets what the other held.
      // CHECK: tile.parallel
      // CHECK-NOT: tile.parallel
      tile.parallel (%i) in [64] {
        %x = tile.load %A[%i] : !tensor -> f16
        %y = tile.load %a[%i] : !shared -> f16
        tile.store %x, %a[%i] : f16 -> !shared
        tile.store %y, %b[%i] : f16 -> !shared
      }
    } {tile.num_stages = 2}
  }
  return
}
