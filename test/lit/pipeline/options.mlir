// RUN: tilec-opt %s --tile-expand-copies="target=sm_90a" --tile-infer-layouts="target=sm_90a" --canonicalize --cse \
// RUN:   | FileCheck %s --check-prefixes=CHECK,LOOP
// RUN: tilec-opt %s --tile-to-nvvm="target=sm_90a" | FileCheck %s --check-prefixes=CHECK,NVVM
//
// An option of an op lasts through every rewrite, and reaches the instruction.

// CHECK-LABEL: @coalesced_width(
func.func @coalesced_width(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pB: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c1024 = arith.constant 1024 : i32
  %A = tile.tensor "A" %pA sizes [%c1024] strides [%c1] : !tile.ptr to !tile.buffer<1024xf32, global>
  %B = tile.tensor "B" %pB sizes [%c1024] strides [%c1] : !tile.ptr to !tile.buffer<1024xf32, global>
  tile.kernel "coalesced_width" grid(%c1) threads 128 {
    // LOOP: coalesced_width = 2 {{.*}}slot = [2:1*d0
    // NVVM: llvm.load {{.*}} -> vector<2xf32>
    tile.copy %A to %B {coalesced_width = 2} : !tile.buffer<1024xf32, global> to !tile.buffer<1024xf32, global>
  }
  return
}

// CHECK-LABEL: @loop_layout(
func.func @loop_layout(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pB: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %pA sizes [%c512] strides [%c1] : !tile.ptr to !tile.buffer<512xf16, global>
  %B = tile.tensor "B" %pB sizes [%c512] strides [%c1] : !tile.ptr to !tile.buffer<512xf16, global>
  tile.kernel "loop_layout" grid(%c1) threads 128 {
    // LOOP: {layout = #tile.layout<512, thread = [128:1*d0], slot = [4:128*d0]>, loop_layout =
    // NVVM: llvm.load {{.*}} -> f16
    tile.copy %A to %B {loop_layout = #tile.layout<512, thread = [128:1*d0], slot = [4:128*d0]>} : !tile.buffer<512xf16, global> to !tile.buffer<512xf16, global>
  }
  return
}

// CHECK-LABEL: @disable_tma(
func.func @disable_tma(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %hzero = arith.constant 0.0 : f16
  %A = tile.tensor "A" %pA sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  tile.kernel "disable_tma" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    tile.fill %hzero, %a : f16 -> !tile.buffer<64x64xf16, shared>
    // LOOP: tile.parallel {{.*}}{disable_tma,
    // NVVM-NOT: cp.async.bulk
    tile.copy %a to %A {disable_tma} : !tile.buffer<64x64xf16, shared> to !tile.buffer<64x64xf16, global>
  }
  return
}

// CHECK-LABEL: @eviction_of_a_plain_copy(
func.func @eviction_of_a_plain_copy(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pB: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %pA sizes [%c512] strides [%c1] : !tile.ptr to !tile.buffer<512xf32, global>
  %B = tile.tensor "B" %pB sizes [%c512] strides [%c1] : !tile.ptr to !tile.buffer<512xf32, global>
  tile.kernel "eviction_of_a_plain_copy" grid(%c1) threads 128 {
    // LOOP: tile.load {{.*}}evict_first
    // NVVM: L2::evict_first
    // NVVM: ld.global.L2::cache_hint
    // NVVM: st.global.L2::cache_hint
    tile.copy %A to %B {eviction_policy = #tile.eviction<evict_first>} : !tile.buffer<512xf32, global> to !tile.buffer<512xf32, global>
  }
  return
}

// CHECK-LABEL: @eviction_in_a_producer(
func.func @eviction_in_a_producer(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pC: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pA sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf16, global>
  %C = tile.tensor "C" %pC sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf32, global>
  tile.kernel "eviction_in_a_producer" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    // NVVM: L2::evict_last
    // NVVM: cp.async.bulk.tensor{{.*}}{{l2_|L2::}}cache_hint
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.copy %A to %a {eviction_policy = #tile.eviction<evict_last>} : !tile.buffer<64x64xf16, global> to !tile.buffer<64x64xf16, shared>
      tile.gemm %a, %a into %c : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    } {tile.num_stages = 2}
    tile.copy %c to %C : !tile.buffer<64x64xf32, fragment> to !tile.buffer<64x64xf32, global>
  }
  return
}

// CHECK-LABEL: @eviction_of_asynchronous_moves(
func.func @eviction_of_asynchronous_moves(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %pA sizes [%c512] strides [%c1] : !tile.ptr to !tile.buffer<512xf32, global>
  tile.kernel "eviction_of_asynchronous_moves" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<512xf32, shared>
    // With a hint, ptxas may make an illegal instruction of it.
    // NVVM-NOT: createpolicy
    // NVVM: nvvm.cp.async.shared.global
    tile.copy %A to %a {eviction_policy = #tile.eviction<evict_last>, prefer_instruction = "cp_async"} : !tile.buffer<512xf32, global> to !tile.buffer<512xf32, shared>
  }
  return
}
