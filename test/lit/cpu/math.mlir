// RUN: tilec-opt %s --tile-cpu-math="target=cpu" | FileCheck %s

// CHECK-LABEL: @functions(
llvm.func @functions(%x: f32, %d: f64, %v: vector<2xf32>) {
  // CHECK-NOT: llvm.call
  // CHECK-COUNT-8: math.fma
  %inline = math.exp2 %x : f32
  // CHECK: llvm.call @exp(%arg1)
  %double = math.exp %d : f64
  // CHECK-COUNT-2: llvm.call @sinf(
  %lanes = math.sin %v : vector<2xf32>
  // CHECK: arith.mulf %arg0, %arg0 fastmath<contract>
  %fusable = arith.mulf %x, %x : f32
  // CHECK: "llvm.set.rounding"(%c2_i32)
  // CHECK: arith.addf %{{[0-9]+}}, %{{[0-9]+}} : f32
  // CHECK: llvm.store volatile
  // CHECK: "llvm.set.rounding"(%c1_i32{{.*}})
  %up = tile.math "add"(%x, %x) {rounding = "ru"} : (f32, f32) -> f32
  llvm.return
}
