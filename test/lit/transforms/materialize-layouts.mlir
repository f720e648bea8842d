// RUN: tilec-opt %s --tile-materialize-layouts="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

#swizzled = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>
#by_rows = #tile.layout<64x64, thread = [8:8*d1, 16:1*d0], slot = [8:1*d1, 4:16*d0]>
#one_each = #tile.layout<128, thread = [128:1*d0], slot = []>

// CHECK-LABEL: @agreeing_layouts_cost_nothing(
func.func @agreeing_layouts_cost_nothing() {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "agreeing_layouts_cost_nothing" grid(%c1) threads 128 {
    // CHECK-NOT: shared>
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
    tile.parallel (%i) in [128] attributes {layout = #one_each} {
      tile.store %zero, %f[%i] : f32 -> !tile.buffer<128xf32, fragment>
    }
  }
  return
}

// CHECK-LABEL: @elements_of_other_threads(
func.func @elements_of_other_threads(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c127 = arith.constant 127 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "elements_of_other_threads" grid(%c1) threads 128 {
    // CHECK: %[[SCRATCH:.*]] = tile.alloc "f.scratch" {{.*}}shared>
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
    // CHECK: tile.store %{{.*}}, %[[SCRATCH]]
    // CHECK: tile.parallel
    // CHECK: tile.load %[[SCRATCH]]
    // expected-remark @below {{'f' goes through shared memory, since other threads hold elements used here}}
    tile.parallel (%i) in [128] attributes {layout = #one_each} {
      %mirror = arith.subi %c127, %i : i32
      %e = tile.load %f[%mirror] : !tile.buffer<128xf32, fragment> -> f32
      tile.store %e, %A[%i] : f32 -> !tile.buffer<128xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @gemm_operand_in_another_layout(
func.func @gemm_operand_in_another_layout() {
  %c1 = arith.constant 1 : i32
  tile.kernel "gemm_operand_in_another_layout" grid(%c1) threads 128 {
    // CHECK: %[[RELAID:.*]] = tile.alloc "a.relaid"
    %a = tile.alloc "a" {layout = #by_rows} : !tile.buffer<64x64xf16, fragment>
    %b = tile.alloc "b" {layout = #swizzled} : !tile.buffer<64x64xf16, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // CHECK: tile.store %{{.*}}, %[[RELAID]]
    // CHECK: tile.gemm %[[RELAID]],
    // expected-remark @below {{'a' goes through shared memory}}
    tile.gemm %a, %b into %c {instruction = "wgmma"} : !tile.buffer<64x64xf16, fragment>, !tile.buffer<64x64xf16, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}

// CHECK-LABEL: @reduction_across_warps(
func.func @reduction_across_warps() {
  %c1 = arith.constant 1 : i32
  tile.kernel "reduction_across_warps" grid(%c1) threads 128 {
    // CHECK: %[[PARTIAL:.*]] = tile.alloc "sum.partial" {{.*}}<4xf32, fragment>
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
    %sum = tile.alloc "sum" {layout = #tile.layout<1, thread = [128:0], slot = []>} : !tile.buffer<1xf32, fragment>
    // CHECK: tile.reduce<add> {{.*}} to %[[PARTIAL]]
    // CHECK: tile.store {{.*}}<4xf32, shared>
    // CHECK: arith.addf
    tile.reduce<add> %f along 0 to %sum : !tile.buffer<128xf32, fragment> to !tile.buffer<1xf32, fragment>
  }
  return
}

// CHECK-LABEL: @written_by_per_thread_code(
func.func @written_by_per_thread_code(%n: i32) {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "written_by_per_thread_code" grid(%c1) threads 128 {
    // CHECK: tile.alloc "f" {{.*}}shared>
    // expected-remark @below {{fragment 'f' lives in shared memory, since code outside a parallel loop writes}}
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
    tile.store %zero, %f[%n] : f32 -> !tile.buffer<128xf32, fragment>
  }
  return
}

// CHECK-LABEL: @read_by_per_thread_code(
func.func @read_by_per_thread_code(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "read_by_per_thread_code" grid(%c1) threads 128 {
    // CHECK: %[[SCRATCH:.*]] = tile.alloc "f.scratch"
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
    // CHECK: tile.load %[[SCRATCH]][%arg0]
    // expected-remark @below {{'f' goes through shared memory to be read outside a parallel loop}}
    %e = tile.load %f[%n] : !tile.buffer<128xf32, fragment> -> f32
  }
  return
}

// CHECK-LABEL: @used_by_a_range_that_does_not_hold_it(
func.func @used_by_a_range_that_does_not_hold_it() {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "used_by_a_range_that_does_not_hold_it" grid(%c1) threads 128 {
    // CHECK: tile.alloc "f" {{.*}}shared>
    // expected-remark @below {{since threads that do not hold it use it}}
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
    tile.threads 0 to 64 {
      tile.parallel (%i) in [128] attributes {layout = #tile.layout<128, thread = [64:1*d0], slot = [2:64*d0]>} {
        tile.store %zero, %f[%i] : f32 -> !tile.buffer<128xf32, fragment>
      }
    }
  }
  return
}

// CHECK-LABEL: @read_by_a_range_that_does_not_hold_it(
func.func @read_by_a_range_that_does_not_hold_it(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "read_by_a_range_that_does_not_hold_it" grid(%c1) threads 128 {
    // CHECK: tile.alloc "f" {{.*}}shared>
    // expected-remark @below {{since threads that do not hold it read it}}
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
    tile.threads 0 to 64 {
      %e = tile.load %f[%n] : !tile.buffer<128xf32, fragment> -> f32
    }
  }
  return
}

// CHECK-LABEL: @viewed_at_another_width(
func.func @viewed_at_another_width(%n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "viewed_at_another_width" grid(%c1) threads 128 {
    // CHECK: tile.alloc "f" {{.*}}shared>
    // expected-remark @below {{since it is viewed at another width}}
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
    %halves = tile.view %f : !tile.buffer<128xf32, fragment> to !tile.buffer<256xf16, fragment>
    %e = tile.load %halves[%n] : !tile.buffer<256xf16, fragment> -> f16
  }
  return
}

// CHECK-LABEL: @replicated_iterations_store_once(
func.func @replicated_iterations_store_once(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c32] strides [%c1] : !tile.ptr to !tile.buffer<32xf32, global>
  tile.kernel "replicated_iterations_store_once" grid(%c1) threads 128 {
    // CHECK: predicate = #tile.predicate<0 to 32>
    tile.parallel (%i) in [32] attributes {layout = #tile.layout<32, thread = [32:1*d0, 4:0], slot = []>} {
      tile.store %zero, %A[%i] : f32 -> !tile.buffer<32xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @iterations_update_one_element(
func.func @iterations_update_one_element(%x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "iterations_update_one_element" grid(%c1) threads 128 {
    %sum = tile.alloc "sum" {layout = #tile.layout<1, thread = [], slot = []>} : !tile.buffer<1xf32, fragment>
    // CHECK: predicate = #tile.predicate<0 to 1>
    // expected-remark @below {{iterations update the same element, so one thread runs them all}}
    tile.parallel (%i) in [128] attributes {layout = #one_each} {
      %old = tile.load %sum[%c0] : !tile.buffer<1xf32, fragment> -> f32
      %new = arith.addf %old, %x : f32
      tile.store %new, %sum[%c0] : f32 -> !tile.buffer<1xf32, fragment>
    }
  }
  return
}

// -----

func.func @no_layout() {
  %c1 = arith.constant 1 : i32
  tile.kernel "no_layout" grid(%c1) threads 128 {
    // expected-error @below {{run --tile-infer-layouts first}}
    tile.parallel (%i) in [128] {
    }
  }
  return
}

// -----

#accumulator = #tile.layout<64x64, thread = [4:2*d1, 8:1*d0, 4:16*d0], slot = [2:1*d1, 2:8*d0, 8:8*d1]>
#row_major = #tile.layout<64x64, offset = [64:1*d1, 64:1*d0]>

func.func @no_instruction() {
  %c1 = arith.constant 1 : i32
  tile.kernel "no_instruction" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #row_major} : !tile.buffer<64x64xf32, shared>
    %c = tile.alloc "c" {layout = #accumulator} : !tile.buffer<64x64xf32, fragment>
    // expected-error @below {{run --tile-select-gemms first}}
    tile.gemm %a, %a into %c {exact} : !tile.buffer<64x64xf32, shared>, !tile.buffer<64x64xf32, shared> into !tile.buffer<64x64xf32, fragment>
  }
  return
}
