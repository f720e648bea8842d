// RUN: tilec-opt %s --tile-rocdl-messages="target=gfx942" | FileCheck %s

// CHECK-DAG: llvm.mlir.global external protected @tilec_printed(#llvm.zero) {addr_space = 1
// CHECK-DAG: llvm.mlir.global external protected @tilec_failed(#llvm.zero) {addr_space = 1
// CHECK-LABEL: @messages(
func.func @messages(%holds: i1, %n: i64) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // The record is its length, the number of its values, one value, and a word of text.
    // CHECK: %[[LOG:.*]] = llvm.mlir.addressof @tilec_printed
    // CHECK: %[[START:.*]] = llvm.atomicrmw add %[[LOG]], %c4_i64
    // CHECK: %[[FITS:.*]] = arith.cmpi slt, %[[START]], %c524284_i64
    // CHECK: scf.if %[[FITS]]
    // CHECK: llvm.store %c4_i64
    // CHECK: llvm.store %c1_i64
    // CHECK: llvm.store %arg1
    // CHECK: llvm.store %c25637_i64
    tile.print "%d", %n : i64
    // CHECK: %[[FAILS:.*]] = arith.xori %arg0, %true
    // CHECK: scf.if %[[FAILS]]
    // CHECK: llvm.mlir.addressof @tilec_failed
    // CHECK: llvm.intr.trap
    tile.assert %holds, "positive"
  }
  return
}
