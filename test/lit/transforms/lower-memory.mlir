// RUN: tilec-opt %s --tile-lower-memory="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

#swizzled = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>
#linear = #tile.layout<128, offset = [128:1*d0]>

// CHECK-LABEL: @global_vector(
func.func @global_vector(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %flag: i1) {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %pA sizes [%c512] strides [%c1] : !tile.ptr to !tile.buffer<512xf32, global>
  tile.kernel "global_vector" grid(%c1) threads 128 {
    // CHECK: scf.if %arg1 -> (vector<4xf32>)
    // CHECK: llvm.load {{.*}}alignment = 16{{.*}} !llvm.ptr<1> -> vector<4xf32>
    // CHECK: else
    // CHECK: arith.constant dense<0.0
    %e = tile.load %A[%c4] if %flag {guarded} : !tile.buffer<512xf32, global> -> vector<4xf32>
  }
  return
}

// CHECK-LABEL: @padding(
func.func @padding(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %flag: i1) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %pA sizes [%c512] strides [%c1] {padding = 2.0 : f32} : !tile.ptr to !tile.buffer<512xf32, global>
  tile.kernel "padding" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // CHECK: else
    // CHECK: arith.constant 2.0
    %e = tile.load %A[%tid] if %flag {guarded} : !tile.buffer<512xf32, global> -> f32
  }
  return
}

// CHECK-LABEL: @large_tensor_has_wide_offsets(
func.func @large_tensor_has_wide_offsets(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c1 = arith.constant 1 : i32
  %c65536 = arith.constant 65536 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c65536, %c65536] strides [%c65536, %c1] : !tile.ptr to !tile.buffer<65536x65536xf32, global>
  tile.kernel "large_tensor_has_wide_offsets" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // CHECK: llvm.getelementptr {{.*}}(!llvm.ptr<1>, i64)
    tile.store %zero, %A[%n, %tid] {guarded} : f32 -> !tile.buffer<65536x65536xf32, global>
  }
  return
}

// CHECK-LABEL: @swizzled_shared(
func.func @swizzled_shared(%n: i32, %m: i32) {
  %c1 = arith.constant 1 : i32
  %hzero = arith.constant 0.0 : f16
  tile.kernel "swizzled_shared" grid(%c1) threads 128 {
    // CHECK: llvm.mlir.addressof @shared_memory
    %a = tile.alloc "a" {layout = #swizzled, offset = 1024} : !tile.buffer<64x64xf16, shared>
    // CHECK: arith.xori
    // CHECK: llvm.store {{.*}} !llvm.ptr<3>
    tile.store %hzero, %a[%n, %m] : f16 -> !tile.buffer<64x64xf16, shared>
  }
  return
}

// CHECK-LABEL: @fragment(
func.func @fragment() {
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "fragment" grid(%c1) threads 128 {
    // CHECK: %[[SLOTS:.*]] = arith.constant 32
    // CHECK: llvm.alloca %[[SLOTS]] x f32
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: llvm.store
    tile.store_slot %zero, %c[%c3] : f32 -> !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @atomics(
func.func @atomics(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pU: !tile.ptr {tile.divisor = 16, tile.restrict},
    %n: i32,
    %x: f32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  %U = tile.tensor "U" %pU sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xui32, global>
  tile.kernel "atomics" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %a = tile.alloc "a" {layout = #linear, offset = 0} : !tile.buffer<128xi32, shared>
    // CHECK: llvm.atomicrmw fadd {{.*}} syncscope("device") monotonic
    %sum = tile.atomic<add> %x, %A[%tid] {guarded} : f32 -> !tile.buffer<128xf32, global>
    // CHECK: llvm.atomicrmw umax
    %most = tile.atomic<max> %n, %U[%tid] {guarded} : i32 -> !tile.buffer<128xui32, global>
    // CHECK: llvm.atomicrmw min {{.*}} syncscope("block")
    %least = tile.atomic<min> %n, %a[%tid] : i32 -> !tile.buffer<128xi32, shared>
  }
  return
}

// CHECK-LABEL: @release_and_acquire(
func.func @release_and_acquire(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xi32, global>
  tile.kernel "release_and_acquire" grid(%c1) threads 128 {
    // CHECK: llvm.fence syncscope("device")
    // CHECK-NEXT: llvm.store {{.*}} atomic
    tile.store %n, %A[%c0] {guarded, order = #tile.order<release>} : i32 -> !tile.buffer<128xi32, global>
    // CHECK: llvm.load {{.*}} atomic
    // CHECK-NEXT: llvm.fence
    %e = tile.load %A[%c0] {guarded, order = #tile.order<acquire>} : !tile.buffer<128xi32, global> -> i32
  }
  return
}

// CHECK-LABEL: @lookup(
func.func @lookup(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "lookup" grid(%c1) threads 128 {
    // CHECK: llvm.mlir.addressof @lookup_table0
    // CHECK: llvm.load
    %e = tile.lookup %n in [2, 0, 1]
  }
  return
}

// -----

func.func @no_such_atomic(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %x: f32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "no_such_atomic" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // expected-error @below {{there is no atomic xor on f32}}
    %old = tile.atomic<xor> %x, %A[%tid] {guarded} : f32 -> !tile.buffer<128xf32, global>
  }
  return
}
