// RUN: tilec-opt %s --tile-mask-loads="target=sm_80" | FileCheck %s

!tensor = !tile.buffer<64xf32, global>

// CHECK-LABEL: @guarded(
// CHECK-SAME: %[[INSIDE:[^:]*]]: i1
func.func @guarded(%inside: i1, %address: !tile.ptr, %i: i32) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %A = tile.tensor "A" %address sizes [%c64] strides [%c1] : !tile.ptr to !tensor
  tile.kernel "guarded" grid(%c1) threads 32 {
    // CHECK: %[[NEXT:.*]] = arith.addi
    // CHECK-NEXT: tile.load %{{.*}}[%[[NEXT]]] if %[[INSIDE]]
    %0 = scf.if %inside -> f32 {
      %next = arith.addi %i, %c1 : i32
      %value = tile.load %A[%next] : !tensor -> f32
      scf.yield %value : f32
    } else {
      scf.yield %zero : f32
    }
    // A masked load gives zero, so another value keeps its branch.
    // CHECK: scf.if
    %1 = scf.if %inside -> f32 {
      %value = tile.load %A[%i] : !tensor -> f32
      scf.yield %value : f32
    } else {
      scf.yield %one : f32
    }
  }
  return
}
