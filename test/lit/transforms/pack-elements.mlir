// RUN: tilec-opt %s --tile-pack-elements="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @vector_moves_whole_words(
func.func @vector_moves_whole_words(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pB: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xi4, global>
  %B = tile.tensor "B" %pB sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xi4, global>
  tile.kernel "vector_moves_whole_words" grid(%c1) threads 128 {
    // CHECK: %[[WORD:.*]] = llvm.load {{.*}} -> i32
    // CHECK: llvm.store %[[WORD]]
    %e = tile.load %A[%c8] {guarded} : !tile.buffer<128xi4, global> -> vector<8xi8>
    tile.store %e, %B[%c8] {guarded} : vector<8xi8> -> !tile.buffer<128xi4, global>
  }
  return
}

// CHECK-LABEL: @lone_element_spares_its_neighbour(
func.func @lone_element_spares_its_neighbour(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pB: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xi4, global>
  %B = tile.tensor "B" %pB sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xi4, global>
  tile.kernel "lone_element_spares_its_neighbour" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // CHECK: arith.shrsi
    // CHECK: llvm.atomicrmw _and
    // CHECK: llvm.atomicrmw _or
    %e = tile.load %A[%tid] {guarded} : !tile.buffer<128xi4, global> -> i8
    tile.store %e, %B[%tid] {guarded} : i8 -> !tile.buffer<128xi4, global>
  }
  return
}

// -----

func.func @atomic(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xi4, global>
  tile.kernel "atomic" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %e = arith.trunci %n : i32 to i8
    // expected-error @below {{'A' has 4-bit elements, which cannot be changed atomically}}
    %old = tile.atomic<add> %e, %A[%tid] {guarded} : i8 -> !tile.buffer<128xi4, global>
  }
  return
}
