// RUN: tilec-opt %s --tile-nvvm-messages="target=sm_90a" | FileCheck %s

// CHECK-DAG: llvm.mlir.global internal constant @text_{{.*}}("\22%d\22 %g\0A\00")
// CHECK-DAG: llvm.mlir.global internal constant @text_{{.*}}("100%s\00")
// CHECK-DAG: llvm.mlir.global internal constant @text_{{.*}}("kernel.py\00")
// CHECK-LABEL: @messages(
// CHECK-SAME: %[[P:.*]]: i1, %[[N:.*]]: i32, %[[X:.*]]: f64
func.func @messages(%p: i1, %n: i32, %x: f64) {
  %c1 = arith.constant 1 : i32
  tile.kernel "messages" grid(%c1) threads 128 {
    // CHECK: %[[RECORD:.*]] = llvm.alloca
    // CHECK: llvm.store %[[N]], %[[RECORD]]
    // CHECK: %[[ALIGNED:.*]] = llvm.getelementptr %[[RECORD]][%c8_
    // CHECK: llvm.store %[[X]], %[[ALIGNED]]
    // CHECK: llvm.call @vprintf(%{{.*}}, %[[RECORD]])
    tile.print "\"%d\" %g\n", %n, %x : i32, f64
    // CHECK: %[[FAILS:.*]] = arith.xori %[[P]], %true
    // CHECK: scf.if %[[FAILS]]
    // CHECK: llvm.call @__assertfail({{.*}}, %c17_
    tile.assert %p, "100%s" loc("kernel.py":17:1)
  }
  return
}
