// RUN: tilec-opt %s --tile-nvvm-calls="target=sm_90a" | FileCheck %s

// CHECK: llvm.func @wrapper(f32, !llvm.ptr, !llvm.ptr) -> i32
// CHECK-LABEL: @arguments(
// CHECK-SAME: %[[X:.*]]: f32
func.func @arguments(%x: f32, %i: i32) {
  tile.kernel "arguments" grid(%i) threads 128 {
    %tile = tile.alloc "tile" : !tile.buffer<8xf32, shared>
    // CHECK: %[[NULL:.*]] = llvm.mlir.zero
    // CHECK: %[[AT:.*]] = tile.address
    // CHECK: %[[GENERIC:.*]] = llvm.addrspacecast %[[AT]]
    // CHECK: %[[FOUR:.*]] = arith.constant 4 : i32
    // CHECK: llvm.intr.assume %{{.*}} ["align"(%[[GENERIC]], %[[FOUR]] : !llvm.ptr, i32)]
    // CHECK: llvm.call @wrapper(%[[X]], %[[NULL]], %[[GENERIC]])
    %0 = tile.call "f<1>"(%x, %tile) at [%i] reads(%tile : !tile.buffer<8xf32, shared>)
        {signature = ["int32", "float32&&", "float32*"], symbol = "wrapper"} : (f32, !tile.buffer<8xf32, shared>) -> i32
  }
  return
}
