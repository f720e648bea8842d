// RUN: tilec-opt %s --tile-select-gemms="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @warpgroup(
func.func @warpgroup() {
  %c1 = arith.constant 1 : i32
  tile.kernel "warpgroup" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.gemm {{.*}}instruction = "wgmma", policy = #tile.policy<full_row>, transpose_b
    tile.gemm %a, %a into %c {policy = #tile.policy<full_row>, transpose_b} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @one_warp(
func.func @one_warp() {
  %c1 = arith.constant 1 : i32
  tile.kernel "one_warp" grid(%c1) threads 32 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // CHECK: instruction = "mma"
    // expected-remark @below {{uses 'mma': not 'wgmma', since the threads are not whole warpgroups}}
    tile.gemm %a, %a into %c : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @switched_off(
func.func @switched_off() {
  %c1 = arith.constant 1 : i32
  tile.kernel "switched_off" grid(%c1) threads 128 attributes {disabled = ["wgmma"]} {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // CHECK: instruction = "mma"
    // expected-remark @below {{since it is switched off}}
    tile.gemm %a, %a into %c : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @demanded_without_a_remark(
func.func @demanded_without_a_remark() {
  %c1 = arith.constant 1 : i32
  tile.kernel "demanded_without_a_remark" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // CHECK: instruction = "mma"
    tile.gemm %a, %a into %c {instruction = "mma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @exact_float32_is_a_loop(
func.func @exact_float32_is_a_loop() {
  %c1 = arith.constant 1 : i32
  tile.kernel "exact_float32_is_a_loop" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf32, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.parallel {{.*}} in [64, 64]
    // CHECK: scf.for
    // CHECK: arith.mulf
    // CHECK-NOT: tile.gemm
    // expected-remark @below {{uses no matrix instruction}}
    tile.gemm %a, %a into %c {exact} : !tile.buffer<64x64xf32, shared>, !tile.buffer<64x64xf32, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @padded(
func.func @padded() {
  %c1 = arith.constant 1 : i32
  tile.kernel "padded" grid(%c1) threads 32 {
    %a = tile.alloc "a" : !tile.buffer<5x5xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<5x5xf32, fragment>
    // CHECK: instruction = "mma"
    // expected-remark @below {{is padded to 16x8x}}
    tile.gemm %a, %a into %c {instruction = "mma"} : !tile.buffer<5x5xf16, shared>, !tile.buffer<5x5xf16, shared> into !tile.buffer<5x5xf32, fragment>
  }
  return
}

// CHECK-LABEL: @sparse_without_an_instruction(
func.func @sparse_without_an_instruction() {
  %c1 = arith.constant 1 : i32
  tile.kernel "sparse_without_an_instruction" grid(%c1) threads 32 {
    %a = tile.alloc "a" : !tile.buffer<16x16xf32, shared>
    %b = tile.alloc "b" : !tile.buffer<32x8xf32, shared>
    %e = tile.alloc "e" : !tile.buffer<16x4xi16, shared>
    %c = tile.alloc "c" : !tile.buffer<16x8xf32, fragment>
    // CHECK: tile.parallel
    // CHECK-NOT: metadata
    // expected-remark @below {{is expanded to a dense one}}
    // expected-remark @below {{uses no matrix instruction}}
    tile.gemm %a, %b into %c {exact} : !tile.buffer<16x16xf32, shared>, !tile.buffer<32x8xf32, shared> into !tile.buffer<16x8xf32, fragment> metadata %e : !tile.buffer<16x4xi16, shared>
  }
  return
}

// CHECK-LABEL: @global_operand_is_staged(
func.func @global_operand_is_staged(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pA sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "global_operand_is_staged" grid(%c1) threads 128 {
    // CHECK: %[[STAGED:.*]] = tile.alloc "A.staged" {{.*}}shared>
    %b = tile.alloc "b" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.copy %{{.*}} to %[[STAGED]]
    // CHECK: tile.gemm %[[STAGED]],
    tile.gemm %A, %b into %c : !tile.buffer<64x64xf16, global>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// -----

func.func @demand_cannot_be_met() {
  %c1 = arith.constant 1 : i32
  tile.kernel "demand_cannot_be_met" grid(%c1) threads 32 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // expected-error @below {{'wgmma' cannot do this 64x64x64 gemm}}
    tile.gemm %a, %a into %c {instruction = "wgmma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// -----

func.func @asynchronous_without_an_engine() {
  %c1 = arith.constant 1 : i32
  tile.kernel "asynchronous_without_an_engine" grid(%c1) threads 32 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // expected-error @below {{cannot run asynchronously}}
    tile.gemm %a, %a into %c {asynchronous} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// -----

func.func @unknown_instruction() {
  %c1 = arith.constant 1 : i32
  tile.kernel "unknown_instruction" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // expected-error @below {{sm_90a has no 'mfma' matrix instruction}}
    tile.gemm %a, %a into %c {instruction = "mfma"} : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}
