// RUN: tilec-opt %s --tile-infer-layouts="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>

// CHECK-LABEL: @accumulator_reaches_the_epilogue(
func.func @accumulator_reaches_the_epilogue(%pC: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %C = tile.tensor "C" %pC sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf32, global>
  tile.kernel "accumulator_reaches_the_epilogue" grid(%c1) threads 128 {
    // CHECK: "a" {layout = {{.*}}xor = [56, 3]>}
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    // CHECK: "c" {layout = [[LAYOUT:#tile.layout<64x64, thread = \[4:2\*d1, 8:1\*d0, 4:16\*d0\][^>]*>]]}
    %c = tile.alloc "c" : !tile.buffer<64x64xf32, fragment>
    tile.gemm %a, %a into %c : !tile.buffer<64x64xf16, shared>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.parallel {{.*}} {layout = [[LAYOUT]]}
    // CHECK-NEXT: tile.load
    // CHECK-NEXT: tile.store
    tile.parallel (%i, %j) in [64, 64] {
      %e = tile.load %c[%i, %j] : !tile.buffer<64x64xf32, fragment> -> f32
      tile.store %e, %C[%i, %j] : f32 -> !tile.buffer<64x64xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @widest_vectors(
func.func @widest_vectors(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c1024 = arith.constant 1024 : i32
  %hzero = arith.constant 0.0 : f16
  %A = tile.tensor "A" %pA sizes [%c1024] strides [%c1] : !tile.ptr to !tile.buffer<1024xf16, global>
  tile.kernel "widest_vectors" grid(%c1) threads 128 {
    // CHECK: {layout = #tile.layout<1024, thread = [128:8*d0], slot = [8:1*d0]>}
    tile.parallel (%i) in [1024] {
      tile.store %hzero, %A[%i] : f16 -> !tile.buffer<1024xf16, global>
    }
  }
  return
}

// CHECK-LABEL: @transposed_access_is_coalesced(
func.func @transposed_access_is_coalesced(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf32, global>
  tile.kernel "transposed_access_is_coalesced" grid(%c1) threads 128 {
    // CHECK: thread = [16:4*d0, {{.*}}], slot = [4:1*d0
    tile.parallel (%i, %j) in [64, 64] {
      tile.store %zero, %A[%j, %i] : f32 -> !tile.buffer<64x64xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @idle_threads_get_a_predicate(
func.func @idle_threads_get_a_predicate(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c48 = arith.constant 48 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c48] strides [%c1] : !tile.ptr to !tile.buffer<48xf32, global>
  tile.kernel "idle_threads_get_a_predicate" grid(%c1) threads 128 {
    // CHECK: predicate = #tile.predicate<0 to {{24|48}}>
    tile.parallel (%i) in [48] {
      tile.store %zero, %A[%i] : f32 -> !tile.buffer<48xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @inside_a_range(
func.func @inside_a_range(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c1024 = arith.constant 1024 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c1024] strides [%c1] : !tile.ptr to !tile.buffer<1024xf32, global>
  tile.kernel "inside_a_range" grid(%c1) threads 128 {
    tile.threads 64 to 128 {
      // CHECK: #tile.layout<1024, first = 64, thread = [64:4*d0]
      tile.parallel (%i) in [1024] {
        tile.store %zero, %A[%i] : f32 -> !tile.buffer<1024xf32, global>
      }
    }
  }
  return
}

// CHECK-LABEL: @broadcast_operand_is_replicated(
func.func @broadcast_operand_is_replicated() {
  %c1 = arith.constant 1 : i32
  tile.kernel "broadcast_operand_is_replicated" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: "bias" {layout = #tile.layout<64, thread = [4:2*d0, 32:0], slot = [2:1*d0, 8:8*d0]>}
    %bias = tile.alloc "bias" : !tile.buffer<64xf32, fragment>
    tile.parallel (%i, %j) in [64, 64] {
      %e = tile.load %bias[%j] : !tile.buffer<64xf32, fragment> -> f32
      tile.store %e, %c[%i, %j] : f32 -> !tile.buffer<64x64xf32, fragment>
    }
  }
  return
}

// CHECK-LABEL: @row_sums_stay_with_their_rows(
func.func @row_sums_stay_with_their_rows() {
  %c1 = arith.constant 1 : i32
  tile.kernel "row_sums_stay_with_their_rows" grid(%c1) threads 128 {
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: "sums" {layout = #tile.layout<64x1, thread = [4:0, 8:1*d0, 4:16*d0], slot = [2:8*d0]>}
    %sums = tile.alloc "sums" : !tile.buffer<64x1xf32, fragment>
    tile.reduce<add> %c along 1 to %sums : !tile.buffer<64x64xf32, fragment> to !tile.buffer<64x1xf32, fragment>
  }
  return
}

// CHECK-LABEL: @per_thread_access_replicates(
func.func @per_thread_access_replicates() {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "per_thread_access_replicates" grid(%c1) threads 128 {
    // CHECK: #tile.layout<4, thread = [128:0], slot = [4:1*d0]>
    %f = tile.alloc "f" : !tile.buffer<4xf32, fragment>
    tile.store %zero, %f[%c1] : f32 -> !tile.buffer<4xf32, fragment>
  }
  return
}

// -----

func.func @width_does_not_divide(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "width_does_not_divide" grid(%c1) threads 128 {
    // expected-error @below {{coalesced_width=3 does not divide the extent 128}}
    tile.parallel (%i) in [128] attributes {coalesced_width = 3} {
      tile.store %zero, %A[%i] : f32 -> !tile.buffer<128xf32, global>
    }
  }
  return
}

// -----

#one_each = #tile.layout<128, thread = [128:1*d0], slot = []>

func.func @too_few_threads() {
  %c1 = arith.constant 1 : i32
  tile.kernel "too_few_threads" grid(%c1) threads 64 {
    // expected-error @below {{the layout needs 128 threads, and only 64 run here}}
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
  }
  return
}

// -----

func.func @missing_elements() {
  %c1 = arith.constant 1 : i32
  tile.kernel "missing_elements" grid(%c1) threads 128 {
    // expected-error @below {{the layout must place every element}}
    %f = tile.alloc "f" {layout = #tile.layout<4, thread = [2:3*d0], slot = []>} : !tile.buffer<4xf32, fragment>
  }
  return
}

// -----

func.func @huge_tile() {
  %c1 = arith.constant 1 : i32
  tile.kernel "huge_tile" grid(%c1) threads 128 {
    // expected-error @below {{this tile has 4194304 elements}}
    %f = tile.alloc "f" : !tile.buffer<2048x2048xf32, fragment>
  }
  return
}
