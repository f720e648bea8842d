// RUN: tilec-opt %s --tile-rocdl-math="target=gfx942" | FileCheck %s --implicit-check-not="llvm.call @" --implicit-check-not=tile.math

// CHECK-LABEL: @what_llvm_cannot_compile_is_expanded(
// CHECK-NOT: {{math.(tan|tanh|atan|erf|powf) |math.(exp|log|sin) .* f64}}
func.func @what_llvm_cannot_compile_is_expanded(%x: f32, %d: f64) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    %0 = math.tan %x : f32
    %1 = math.tanh %x : f32
    %2 = math.atan %x : f32
    %3 = math.erf %x : f32
    %4 = math.powf %x, %x : f32
    %5 = math.exp %d : f64
    %6 = math.log %d : f64
    %7 = math.sin %d : f64
    %8 = tile.math "hypot"(%x, %x) : (f32, f32) -> f32
  }
  return
}

// CHECK-LABEL: @approximate_on_request(
func.func @approximate_on_request(%h: f16) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: arith.extf
    // CHECK: rocdl.exp2 %{{.*}} f32 -> f32
    // CHECK: arith.truncf
    %0 = math.exp2 %h fastmath<afn> : f16
  }
  return
}

// CHECK-LABEL: @fast_math(
func.func @fast_math(%x: f32, %d: f64) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 attributes {fast_math} {
    // CHECK: rocdl.log %arg0
    %0 = math.log %x : f32
    // CHECK: rocdl.rcp %arg0
    %1 = arith.divf %x, %x : f32
    // CHECK: rocdl.sqrt %arg0
    %2 = math.sqrt %x : f32
    // CHECK: "llvm.amdgcn.rsq"(%arg0)
    %3 = math.rsqrt %x : f32
    // CHECK: arith.divf %arg1, %arg1 : f64
    %4 = arith.divf %d, %d : f64
  }
  return
}

// CHECK-LABEL: @only_a_plain_product_may_fuse(
func.func @only_a_plain_product_may_fuse(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" grid(%c1) threads 64 {
    // CHECK: arith.mulf %arg0, %arg0 fastmath<contract> : f32
    %0 = arith.mulf %x, %x : f32
    // CHECK: arith.mulf %arg0, %arg0 : f32
    %1 = tile.math "mul"(%x, %x) {rounding = "rn"} : (f32, f32) -> f32
  }
  return
}
