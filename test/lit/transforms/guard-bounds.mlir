// RUN: tilec-opt %s --tile-guard-bounds="target=sm_90a" | FileCheck %s

// CHECK-LABEL: @proved(
func.func @proved(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "proved" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // CHECK: tile.load %{{[0-9]+}}[%{{[0-9]+}}] {guarded}
    %e = tile.load %A[%tid] : !tile.buffer<128xf32, global> -> f32
  }
  return
}

// CHECK-LABEL: @only_the_doubtful_dimension(
func.func @only_the_doubtful_dimension(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c100 = arith.constant 100 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%c128, %c100] strides [%c100, %c1] : !tile.ptr to !tile.buffer<128x100xf32, global>
  tile.kernel "only_the_doubtful_dimension" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // CHECK: %[[INSIDE:.*]] = arith.cmpi ult, %{{.*}}, %c100
    // CHECK-NEXT: tile.store {{.*}} if %[[INSIDE]] {guarded}
    tile.store %zero, %A[%tid, %tid] : f32 -> !tile.buffer<128x100xf32, global>
  }
  return
}

// CHECK-LABEL: @joins_an_existing_mask(
func.func @joins_an_existing_mask(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32, %flag: i1) {
  %c1 = arith.constant 1 : i32
  %zero = arith.constant 0.0 : f32
  %A = tile.tensor "A" %pA sizes [%n] strides [%c1] : !tile.ptr to !tile.buffer<?xf32, global>
  tile.kernel "joins_an_existing_mask" grid(%c1) threads 128 {
    %tid = tile.thread_id
    // CHECK: arith.cmpi ult, %{{.*}}, %arg1
    // CHECK: %[[BOTH:.*]] = arith.andi
    // CHECK: tile.atomic<add> {{.*}} if %[[BOTH]] {guarded}
    %old = tile.atomic<add> %zero, %A[%tid] if %flag : f32 -> !tile.buffer<?xf32, global>
  }
  return
}

// CHECK-LABEL: @switched_off(
func.func @switched_off(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c1 = arith.constant 1 : i32
  %c100 = arith.constant 100 : i32
  %A = tile.tensor "A" %pA sizes [%c100] strides [%c1] : !tile.ptr to !tile.buffer<100xf32, global>
  tile.kernel "switched_off" grid(%c1) threads 128 attributes {disabled = ["bounds_guards"]} {
    // CHECK-NOT: arith.cmpi
    // CHECK: {guarded}
    %e = tile.load %A[%n] : !tile.buffer<100xf32, global> -> f32
  }
  return
}

// CHECK-LABEL: @derived_from_a_condition(
func.func @derived_from_a_condition(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c10 = arith.constant 10 : i32
  %c100 = arith.constant 100 : i32
  %huge = arith.constant 1073741824 : i32
  %A = tile.tensor "A" %pA sizes [%c10] strides [%c1] : !tile.ptr to !tile.buffer<10xf32, global>
  tile.kernel "derived_from_a_condition" grid(%c1) threads 128 {
    %tid = tile.thread_id
    %inside = arith.cmpi slt, %tid, %c100 : i32
    %row = arith.divui %tid, %c10 : i32
    %next = arith.addi %row, %c1 : i32
    %wrapped = arith.muli %tid, %huge : i32
    %small = arith.cmpi slt, %wrapped, %c10 : i32
    %both = arith.andi %inside, %small : i1
    scf.if %both {
      // CHECK: tile.load %{{[0-9]+}}[%{{[0-9]+}}] {guarded}
      %a = tile.load %A[%row] : !tile.buffer<10xf32, global> -> f32
      // CHECK-COUNT-3: tile.load {{.*}} if
      %b = tile.load %A[%next] : !tile.buffer<10xf32, global> -> f32
      %c = tile.load %A[%wrapped] : !tile.buffer<10xf32, global> -> f32
    }
    %outside = tile.load %A[%row] : !tile.buffer<10xf32, global> -> f32
  }
  return
}
