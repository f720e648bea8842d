// RUN: tilec-opt %s --tile-cpu-messages="target=cpu" | FileCheck %s --check-prefix=MESSAGES
// RUN: tilec-opt %s --tile-lower-memory="target=cpu" --tile-cpu-outline="target=cpu" | FileCheck %s --check-prefix=OUTLINE
// The plain checks are for tile-cpu-entries, which ends the pipeline.
// RUN: tilec-opt %s --tile-to-llvm="target=cpu" | FileCheck %s

// MESSAGES: tile.assertions = ["{{.*}}entries.mlir:[[#]]: assertion failed: positive"]
// MESSAGES: scf.if
// MESSAGES: llvm.call @tilec.fail(%c1_i32
// MESSAGES: llvm.call @dprintf(

// OUTLINE: llvm.func @k(%arg0: !llvm.ptr<1> {{.*}}, %arg1: i1)
// OUTLINE: llvm.atomicrmw add %{{[0-9]+}}, %{{[0-9]+}} monotonic
// OUTLINE-NOT: func.func

// CHECK: llvm.func @k(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: !llvm.ptr) -> i32
// CHECK-SAME: shared_bytes\22: 4160
// CHECK: llvm.call @k.block(
// CHECK: llvm.func internal @k.block(
// CHECK-SAME: llvm.dereferenceable = 4096 : i64, llvm.noalias
// CHECK-SAME: "prefer-vector-width"
// CHECK-NOT: llvm.alloca
// CHECK-NOT: llvm.call @tilec.fail
// CHECK: llvm.return %{{.*}} : i32
// CHECK: llvm.atomicrmw add
func.func @program(%p: !tile.ptr, %holds: i1) {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %a = tile.tensor "A" %p sizes [%c4] strides [%c1] : !tile.ptr to !tile.buffer<4xi32, global>
  tile.kernel "k" grid(%c4) threads 1 {
    %large = tile.alloc "large" : !tile.buffer<1024xi32, local>
    %block = tile.block_id 0
    tile.assert %holds, "positive"
    %v = tile.load %large[%block] : !tile.buffer<1024xi32, local> -> i32
    %old = tile.atomic <add> %v, %a[%block] : i32 -> !tile.buffer<4xi32, global>
    tile.print "%d", %old : i32
  }
  return
}
