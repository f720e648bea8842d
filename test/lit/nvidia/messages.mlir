// RUN: tilec-opt %s --tile-nvvm-messages="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @print(
func.func @print(%n: i32, %d: f64) {
  %c1 = arith.constant 1 : i32
  tile.kernel "print" grid(%c1) threads 128 {
    // CHECK-COUNT-2: llvm.store
    // CHECK: llvm.call @vprintf
    tile.print "two values", %n, %d : i32, f64
  }
  return
}

// CHECK-LABEL: @assertion(
func.func @assertion(%flag: i1) {
  %c1 = arith.constant 1 : i32
  tile.kernel "assertion" grid(%c1) threads 128 {
    // CHECK: %[[FAILS:.*]] = arith.xori %arg0
    // CHECK: scf.if %[[FAILS]]
    // CHECK: llvm.call @__assertfail
    tile.assert %flag, "it holds"
  }
  return
}
