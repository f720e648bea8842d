// RUN: tilec-opt %s --tile-nvvm-math="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @library(
func.func @library(%x: f32, %h: f16, %d: f64, %v: vector<4xf32>) {
  %c1 = arith.constant 1 : i32
  tile.kernel "library" grid(%c1) threads 128 {
    // CHECK: llvm.call @__nv_expf(
    %single = math.exp %x : f32
    // CHECK: llvm.call @__nv_log(
    %double = math.log %d : f64
    // CHECK: arith.extf
    // CHECK: llvm.call @__nv_tanhf(
    // CHECK: arith.truncf
    %half = math.tanh %h : f16
    // CHECK-COUNT-4: llvm.call @__nv_sinf(
    %lanes = math.sin %v : vector<4xf32>
    // CHECK: arith.divf
    %quotient = arith.divf %x, %x : f32
  }
  return
}

// CHECK-LABEL: @approximate_on_request(
func.func @approximate_on_request(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "approximate_on_request" grid(%c1) threads 128 {
    // CHECK: llvm.nvvm.ex2.approx
    %e = math.exp2 %x fastmath<afn> : f32
    // CHECK: tanh.approx.f32
    %t = math.tanh %x fastmath<afn> : f32
  }
  return
}

// CHECK-LABEL: @reciprocal_and_sign(
func.func @reciprocal_and_sign(%x: f32, %y: f32) {
  %c1 = arith.constant 1 : i32
  %one = arith.constant 1.0 : f32
  tile.kernel "reciprocal_and_sign" grid(%c1) threads 128 {
    // CHECK: "llvm.nvvm.rcp.approx.ftz.f"(%arg0)
    %r = arith.divf %one, %x fastmath<afn> : f32
    // CHECK: "copysign.f32 $0, $1, $2;", "=f,f,f" %arg1, %arg0
    %s = math.copysign %x, %y : f32
  }
  return
}

// CHECK-LABEL: @fast_math(
func.func @fast_math(%x: f32, %d: f64) {
  %c1 = arith.constant 1 : i32
  tile.kernel "fast_math" grid(%c1) threads 128 attributes {fast_math} {
    // CHECK: llvm.nvvm.lg2.approx
    %single = math.log %x : f32
    // CHECK: llvm.nvvm.div.approx
    %quotient = arith.divf %x, %x : f32
    // CHECK: llvm.call @__nv_exp(
    %double = math.exp %d : f64
  }
  return
}

// CHECK-LABEL: @named_functions(
func.func @named_functions(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "named_functions" grid(%c1) threads 128 {
    // CHECK: llvm.call @__nv_hypotf(
    %length = tile.math "hypot"(%x, %x) : (f32, f32) -> f32
    // CHECK: llvm.nvvm.add.rp.f
    %sum = tile.math "add"(%x, %x) {rounding = "ru"} : (f32, f32) -> f32
  }
  return
}

// CHECK-LABEL: @products_may_fuse(
func.func @products_may_fuse(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "products_may_fuse" grid(%c1) threads 128 {
    // CHECK: arith.mulf {{.*}}fastmath<contract>
    %product = arith.mulf %x, %x : f32
  }
  return
}
