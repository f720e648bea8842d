// RUN: tilec-opt %s --tile-cpu-addresses="target=cpu" --cse | FileCheck %s

func.func @linear_and_wrapping(%p: !llvm.ptr, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: %[[ZERO:.*]] = llvm.inline_asm
    // CHECK: scf.for %[[J:[a-z0-9]+]]
    scf.for %j = %c0 to %c16 step %c1 : i32 {
      // CHECK: %[[WIDE:.*]] = arith.extsi %[[J]]
      // CHECK: %[[NEXT:.*]] = arith.addi %[[WIDE]], %{{.*}} overflow<nsw> : i64
      // CHECK: llvm.getelementptr %arg0[%[[NEXT]]]
      %next = arith.addi %j, %c1 : i32
      %a = llvm.getelementptr %p[%next] : (!llvm.ptr, i32) -> !llvm.ptr, f32
      llvm.store %x, %a : f32, !llvm.ptr
      // CHECK: %[[HIDDEN:.*]] = arith.xori %{{.*}}, %[[ZERO]]
      // CHECK: llvm.getelementptr %arg0[%[[HIDDEN]]]
      %round = arith.remui %next, %c16 : i32
      %b = llvm.getelementptr %p[%round] : (!llvm.ptr, i32) -> !llvm.ptr, f32
      llvm.store %x, %b : f32, !llvm.ptr
    }
  }
  return
}
