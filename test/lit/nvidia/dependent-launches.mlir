// RUN: tilec-opt %s --tile-to-nvvm="target=sm_90a" | FileCheck %s
// RUN: tilec-opt %s --tile-to-nvvm="target=sm_80" | FileCheck %s --check-prefix=OLDER

// CHECK: llvm.func @dependent(%{{[^)]*}}{llvm.align = 1 : i64})
// CHECK-SAME: dependent\22: true
// CHECK: nvvm.griddepcontrol launch_dependents
// CHECK: nvvm.griddepcontrol wait
// OLDER: llvm.func @dependent({{.*}}llvm.noalias
// OLDER-SAME: dependent\22: false
// OLDER-NOT: griddepcontrol
func.func @program(%a: !tile.ptr {tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %A = tile.tensor "A" %a sizes [%c1] strides [%c1] : !tile.ptr to !tile.buffer<1xi32, global>
  tile.kernel "dependent" grid(%c1) threads 32 attributes {dependent} {
    tile.launch_next
    tile.await_previous
    tile.store %c1, %A[%c0] : i32 -> !tile.buffer<1xi32, global>
  }
  return
}
