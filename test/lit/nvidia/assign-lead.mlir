// RUN: tilec-opt %s --tile-nvvm-pick-lead-gemms="target=sm_90a" | FileCheck %s --check-prefix=PICKED
// RUN: tilec-opt %s --tile-nvvm-pick-lead-gemms="target=sm_90a" --tile-select-gemms="target=sm_90a" \
// RUN:   --tile-layout-shared="target=sm_90a" --tile-select-copies="target=sm_90a" --tile-expand-copies="target=sm_90a" \
// RUN:   --tile-infer-layouts="target=sm_90a" --tile-assign-roles="target=sm_90a" \
// RUN:   --tile-nvvm-assign-lead="target=sm_90a" | FileCheck %s --check-prefix=ASSIGNED

!tensor = !tile.buffer<64x64xf16, global>
!tile = !tile.buffer<64x64xf16, shared>
!wide = !tile.buffer<64x128xf16, shared>
!scores = !tile.buffer<64x64xf32, fragment>
!sums = !tile.buffer<64x128xf32, fragment>
!column = !tile.buffer<64x1xf32, fragment>

// PICKED: tile.gemm {{.*}}instruction = "wgmma.lead"
// PICKED: tile.store {{.*}}<64x1xf32, shared>
// PICKED: tile.load {{.*}}<64x1xf32, shared>
// PICKED-NOT: wgmma.lead

// ASSIGNED: #tile.role<name = "lead", threads = 128>
// ASSIGNED: tile.gemm {{.*}}role = "lead"
// ASSIGNED-NEXT: tile.reduce<max> {{.*}}role = "lead"
// ASSIGNED: tile.parallel {{.*}} in [64, 64] {{.*}}role = "lead"
// ASSIGNED-NOT: role = "lead"
// ASSIGNED: tile.gemm
func.func @chain(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %p sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tensor
  tile.kernel "chain" grid(%c1) threads 256 {
    %a = tile.alloc "a" : !tile
    %weights = tile.alloc "weights" : !tile
    %values = tile.alloc "values" : !wide
    %scores = tile.alloc "scores" : !scores
    %most = tile.alloc "most" : !column
    %sums = tile.alloc "sums" : !sums
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %a : !tensor to !tile
      tile.gemm %a, %a into %scores : !tile, !tile into !scores
      tile.reduce<max> %scores along 1 to %most : !scores to !column
      tile.copy %scores to %weights : !scores to !tile
      tile.parallel (%i, %j) in [64, 128] {
        %factor = tile.load %most[%i, %c0] : !column -> f32
        tile.store %factor, %sums[%i, %j] : f32 -> !sums
      }
      tile.gemm %weights, %values into %sums : !tile, !wide into !sums
    } {tile.num_stages = 2}
  }
  return
}
