// RUN: tilec-opt %s --tile-lower-parallel="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

#four_each = #tile.layout<512, thread = [128:4*d0], slot = [4:1*d0]>

// CHECK-LABEL: @vectors(
func.func @vectors(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pB: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %pA sizes [%c512] strides [%c1] : !tile.ptr to !tile.buffer<512xf32, global>
  %B = tile.tensor "B" %pB sizes [%c512] strides [%c1] : !tile.ptr to !tile.buffer<512xf32, global>
  tile.kernel "vectors" grid(%c1) threads 128 {
    // CHECK-NOT: tile.parallel
    // CHECK: tile.load {{.*}} -> vector<4xf32>
    // CHECK: arith.negf {{.*}} : vector<4xf32>
    // CHECK: tile.store {{.*}} : vector<4xf32>
    tile.parallel (%i) in [512] attributes {layout = #four_each} {
      %e = tile.load %A[%i] {guarded} : !tile.buffer<512xf32, global> -> f32
      %negated = arith.negf %e : f32
      tile.store %negated, %B[%i] {guarded} : f32 -> !tile.buffer<512xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @misaligned_access_is_scalar(
func.func @misaligned_access_is_scalar(
    %pA: !tile.ptr {tile.divisor = 16, tile.restrict},
    %pB: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %c513 = arith.constant 513 : i32
  %A = tile.tensor "A" %pA sizes [%c513] strides [%c1] : !tile.ptr to !tile.buffer<513xf32, global>
  %B = tile.tensor "B" %pB sizes [%c512] strides [%c1] : !tile.ptr to !tile.buffer<512xf32, global>
  tile.kernel "misaligned_access_is_scalar" grid(%c1) threads 128 {
    // CHECK-COUNT-4: tile.store {{.*}} : f32 ->
    tile.parallel (%i) in [512] attributes {layout = #four_each} {
      %e = tile.load %B[%i] {guarded} : !tile.buffer<512xf32, global> -> f32
      %next = arith.addi %i, %c1 : i32
      tile.store %e, %A[%next] {guarded} : f32 -> !tile.buffer<513xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @fragment_becomes_slots(
func.func @fragment_becomes_slots() {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "fragment_becomes_slots" grid(%c1) threads 128 {
    %f = tile.alloc "f" {layout = #four_each} : !tile.buffer<512xf32, fragment>
    // CHECK: tile.store_slot
    // CHECK: tile.unroll
    tile.parallel (%i) in [512] attributes {layout = #four_each} {
      tile.store %zero, %f[%i] : f32 -> !tile.buffer<512xf32, fragment>
    }
  }
  return
}

// CHECK-LABEL: @predicate(
func.func @predicate(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c48 = arith.constant 48 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c48] strides [%c1] : !tile.ptr to !tile.buffer<48xf32, global>
  tile.kernel "predicate" grid(%c1) threads 128 {
    // CHECK: %[[RUNS:.*]] = arith.cmpi ult, %{{.*}}, %c48
    // CHECK-NEXT: scf.if %[[RUNS]]
    // CHECK: tile.store
    tile.parallel (%i) in [48] attributes {layout = #tile.layout<48, thread = [48:1*d0], slot = []>, predicate = #tile.predicate<0 to 48>} {
      tile.store %zero, %A[%i] {guarded} : f32 -> !tile.buffer<48xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @holes_are_skipped(
func.func @holes_are_skipped(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c200 = arith.constant 200 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c200] strides [%c1] : !tile.ptr to !tile.buffer<200xf32, global>
  tile.kernel "holes_are_skipped" grid(%c1) threads 128 {
    // CHECK: %[[HELD:.*]] = arith.cmpi slt, %{{.*}}, %c200
    // CHECK-NEXT: scf.if %[[HELD]]
    // CHECK: tile.store
    tile.parallel (%i) in [200] attributes {layout = #tile.layout<200, thread = [128:1*d0], slot = [2:128*d0]>} {
      tile.store %zero, %A[%i] {guarded} : f32 -> !tile.buffer<200xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @one_replica_changes_memory(
func.func @one_replica_changes_memory(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %x: f32) {
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %A = tile.tensor "A" %pA sizes [%c32] strides [%c1] : !tile.ptr to !tile.buffer<32xf32, global>
  tile.kernel "one_replica_changes_memory" grid(%c1) threads 128 {
    // CHECK: %[[LEADER:.*]] = arith.cmpi eq
    // CHECK: scf.if %[[LEADER]]
    // CHECK: tile.atomic<add>
    tile.parallel (%i) in [32] attributes {layout = #tile.layout<32, thread = [32:1*d0, 4:0], slot = []>} {
      %old = tile.atomic<add> %x, %A[%i] {guarded} : f32 -> !tile.buffer<32xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @irregular_layout(
func.func @irregular_layout(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c3] strides [%c1] : !tile.ptr to !tile.buffer<3xf32, global>
  tile.kernel "irregular_layout" grid(%c1) threads 3 {
    // CHECK: tile.lookup %{{.*}} in [2, 0, 1]
    tile.parallel (%i) in [3] attributes {layout = #tile.layout<3, table = dense<[[2], [0], [1]]> : tensor<3x1xi32>>} {
      tile.store %zero, %A[%i] {guarded} : f32 -> !tile.buffer<3xf32, global>
    }
  }
  return
}

// CHECK-LABEL: @asynchronous_moves(
func.func @asynchronous_moves(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c512 = arith.constant 512 : i32
  %A = tile.tensor "A" %pA sizes [%c512] strides [%c1] : !tile.ptr to !tile.buffer<512xf32, global>
  tile.kernel "asynchronous_moves" grid(%c1) threads 128 {
    %a = tile.alloc "a" {layout = #tile.layout<512, offset = [512:1*d0]>} : !tile.buffer<512xf32, shared>
    // CHECK: tile.async_move 4 of
    // CHECK-NOT: tile.store
    tile.parallel (%i) in [512] attributes {layout = #four_each, asynchronous} {
      %e = tile.load %A[%i] {guarded} : !tile.buffer<512xf32, global> -> f32
      tile.store %e, %a[%i] : f32 -> !tile.buffer<512xf32, shared>
    }
  }
  return
}

// CHECK-LABEL: @serial_loop(
func.func @serial_loop(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c8] strides [%c1] : !tile.ptr to !tile.buffer<8xf32, global>
  tile.kernel "serial_loop" grid(%c1) threads 128 {
    // CHECK: tile.store {{.*}} : vector<4xf32>
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      tile.store %zero, %A[%k] {guarded} : f32 -> !tile.buffer<8xf32, global>
    } {tile.vectorize}
  }
  return
}

// -----

func.func @no_layout() {
  %c1 = arith.constant 1 : i32
  tile.kernel "no_layout" grid(%c1) threads 128 {
    // expected-error @below {{'tile.parallel' has no layout; run --tile-infer-layouts first}}
    tile.parallel (%i) in [128] {
    }
  }
  return
}

// -----

#one_each = #tile.layout<128, thread = [128:1*d0], slot = []>

func.func @not_materialized() {
  %c1 = arith.constant 1 : i32
  %c127 = arith.constant 127 : i32
  tile.kernel "not_materialized" grid(%c1) threads 128 {
    %f = tile.alloc "f" {layout = #one_each} : !tile.buffer<128xf32, fragment>
    tile.parallel (%i) in [128] attributes {layout = #one_each} {
      %mirror = arith.subi %c127, %i : i32
      // expected-error @below {{other threads hold 'f'; run --tile-materialize-layouts first}}
      %e = tile.load %f[%mirror] : !tile.buffer<128xf32, fragment> -> f32
    }
  }
  return
}

// -----

#two_each = #tile.layout<256, thread = [128:2*d0], slot = [2:1*d0]>

// CHECK-LABEL: @small_integers_convert_in_pairs(
func.func @small_integers_convert_in_pairs() {
  %c1 = arith.constant 1 : i32
  %c15 = arith.constant 15 : i32
  %eight = arith.constant 8.0 : f16
  tile.kernel "small_integers_convert_in_pairs" grid(%c1) threads 128 {
    %codes = tile.alloc "codes" {layout = #two_each} : !tile.buffer<256xi32, fragment>
    %halves = tile.alloc "halves" {layout = #two_each} : !tile.buffer<256xf16, fragment>
    // CHECK-NOT: arith.sitofp
    // CHECK: %[[PAIR:.*]] = llvm.bitcast {{.*}} : i32 to vector<2xf16>
    // CHECK: %[[OFFSET:.*]] = arith.constant dense<1.032000e+03>
    // CHECK: arith.subf %[[PAIR]], %[[OFFSET]]
    tile.parallel (%i) in [256] attributes {layout = #two_each} {
      %word = tile.load %codes[%i] : !tile.buffer<256xi32, fragment> -> i32
      %code = arith.andi %word, %c15 : i32
      %half = arith.sitofp %code : i32 to f16
      %centred = arith.subf %half, %eight : f16
      tile.store %centred, %halves[%i] : f16 -> !tile.buffer<256xf16, fragment>
    }
    // CHECK: arith.sitofp
    tile.parallel (%i) in [256] attributes {layout = #two_each} {
      %word = tile.load %codes[%i] : !tile.buffer<256xi32, fragment> -> i32
      %half = arith.sitofp %word : i32 to f16
      tile.store %half, %halves[%i] : f16 -> !tile.buffer<256xf16, fragment>
    }
  }
  return
}
