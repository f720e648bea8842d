// RUN: tilec-opt %s --tile-cpu-halves="target=cpu" | FileCheck %s --implicit-check-not=bf16

// CHECK-LABEL: @sum(%arg0: i16,
llvm.func @sum(%x: bf16, %p: !llvm.ptr) {
  // CHECK: arith.constant 16256 : i16
  %one = arith.constant 1.0 : bf16
  // CHECK-COUNT-2: arith.shli
  // CHECK: arith.addf {{.*}} : f32
  // CHECK: arith.cmpf uno
  // CHECK: arith.trunci
  %y = arith.addf %x, %one : bf16
  llvm.store %y, %p : bf16, !llvm.ptr
  llvm.return
}

// CHECK-LABEL: @constant_vectors(
llvm.func @constant_vectors() {
  // CHECK: arith.constant 16320 : i16
  // CHECK: arith.constant -128 : i16
  %pair = arith.constant dense<[1.5, 0xFF80]> : vector<2xbf16>
  // CHECK-COUNT-4: arith.constant 16256 : i16
  %ones = arith.constant dense<1.0> : vector<4xbf16>
  llvm.return
}

// CHECK-LABEL: @rounded_once(
llvm.func @rounded_once(%x: f64) {
  // CHECK: arith.truncf %arg0 : f64 to f32
  // CHECK: arith.ori
  // CHECK: arith.truncf %{{.*}} : f32 to f16
  %y = arith.truncf %x : f64 to f16
  llvm.return
}

// CHECK-LABEL: @atomic(
llvm.func @atomic(%p: !llvm.ptr, %x: bf16) {
  // CHECK: scf.while
  // CHECK: llvm.cmpxchg
  %old = llvm.atomicrmw fadd %p, %x monotonic : !llvm.ptr, bf16
  llvm.return
}
