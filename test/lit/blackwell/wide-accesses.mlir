// RUN: tilec-opt %s --tile-infer-layouts="target=sm_100a" --tile-lower-parallel="target=sm_100a" \
// RUN:   --tile-lower-memory="target=sm_100a" | FileCheck %s

!tensor = !tile.buffer<4x1024xf32, global>

// A tensor whose accesses take 32 bytes must be aligned to them. One whose rows are not keeps its divisor.
// CHECK-LABEL: @copy(
// CHECK-SAME: tile.divisor = 32
// CHECK-SAME: tile.divisor = 16
// CHECK: llvm.load {{.*}}alignment = 32 {{.*}}vector<8xf32>
// CHECK-COUNT-2: llvm.store {{.*}}alignment = 16 {{.*}}vector<4xf32>
func.func @copy(%p: !tile.ptr {tile.divisor = 16, tile.restrict}, %q: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c1024 = arith.constant 1024 : i32
  %c1028 = arith.constant 1028 : i32
  %X = tile.tensor "X" %p sizes [%c4, %c1024] strides [%c1024, %c1] : !tile.ptr to !tensor
  %Y = tile.tensor "Y" %q sizes [%c4, %c1024] strides [%c1028, %c1] : !tile.ptr to !tensor
  tile.kernel "copy" grid(%c1) threads 128 {
    tile.parallel (%i, %j) in [4, 1024] {
      %x = tile.load %X[%i, %j] : !tensor -> f32
      tile.store %x, %Y[%i, %j] : f32 -> !tensor
    }
  }
  return
}
