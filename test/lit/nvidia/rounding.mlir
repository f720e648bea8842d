// RUN: tilec-opt %s --tile-nvvm-math="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @functions(
func.func @functions(%x: f32, %d: vector<2xf64>, %h: f16, %n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "functions" grid(%c1) threads 32 attributes {fast_math} {
    // CHECK: %[[NEGATED:.*]] = arith.negf
    // CHECK: "llvm.nvvm.add.rm.f"(%{{.*}}, %[[NEGATED]])
    %0 = tile.math "sub"(%x, %x) {rounding = "rd"} : (f32, f32) -> f32
    // CHECK-COUNT-2: "llvm.nvvm.sqrt.rp.d"
    %1 = tile.math "sqrt"(%d) {rounding = "ru"} : (vector<2xf64>) -> vector<2xf64>
    // CHECK: "cvt.rz.f16.f32
    %2 = tile.math "narrow"(%x) {rounding = "rz"} : (f32) -> f16
    // CHECK: llvm.call @__nv_ldexpf({{.*}}) : (f32, i32) -> f32
    // CHECK: arith.truncf
    %3 = tile.math "ldexp"(%h, %n) : (f16, i32) -> f16
  }
  return
}
