// RUN: tilec-opt %s --tile-raise-copies="target=sm_90a" | FileCheck %s
// RUN: tilec-opt %s --tile-raise-copies="target=sm_80" | not grep tile.copy

!tensor = !tile.buffer<256x256xf16, global>
!shared = !tile.buffer<64x64xf16, shared>

// CHECK-LABEL: @fills(
func.func @fills(%address: !tile.ptr {tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c256 = arith.constant 256 : i32
  %A = tile.tensor "A" %address sizes [%c256, %c256] strides [%c256, %c1] : !tile.ptr to !tensor
  tile.kernel "fills" grid(%c1) threads 128 {
    // CHECK: %[[TILE:.*]] = tile.alloc "a"
    %a = tile.alloc "a" : !shared
    scf.for %k = %c1 to %c256 step %c1 : i32 {
      // CHECK: %[[WINDOW:.*]] = tile.slice {{.*}} to !tile.buffer<64x64xf16, global>
      // CHECK-NEXT: tile.copy %[[WINDOW]] to %[[TILE]]
      tile.parallel (%i, %j) in [64, 64] {
        %column = arith.addi %k, %j : i32
        %e = tile.load %A[%i, %column] : !tensor -> f16
        tile.store %e, %a[%i, %j] : f16 -> !shared
      }
      // CHECK-NOT: tile.copy
      tile.parallel (%i, %j) in [64, 64] {
        %transposed = tile.load %A[%j, %i] : !tensor -> f16
        tile.store %transposed, %a[%i, %j] : f16 -> !shared
      }
      tile.parallel (%i, %j) in [64, 64] {
        %e = tile.load %A[%i, %j] : !tensor -> f16
        %computed = arith.negf %e : f16
        tile.store %computed, %a[%i, %j] : f16 -> !shared
      }
      tile.parallel (%i, %j) in [64, 64] attributes {coalesced_width = 4 : i64} {
        %tuned_by_hand = tile.load %A[%i, %j] : !tensor -> f16
        tile.store %tuned_by_hand, %a[%i, %j] : f16 -> !shared
      }
    } {tile.num_stages = 2}
  }
  return
}
