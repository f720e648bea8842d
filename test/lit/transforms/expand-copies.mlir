// RUN: tilec-opt %s --tile-expand-copies="target=sm_90a" --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @converting_copy(
func.func @converting_copy(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pA sizes [%c64, %c64] strides [%c64, %c1] : !tile.ptr to !tile.buffer<64x64xf32, global>
  tile.kernel "converting_copy" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64x64xf16, shared>
    // CHECK: tile.parallel (%[[I:.*]], %[[J:.*]]) in [64, 64]
    // CHECK: tile.load %{{.*}}[%[[I]], %[[J]]]
    // CHECK: arith.truncf
    // CHECK: tile.store %{{.*}}[%[[I]], %[[J]]]
    // CHECK-NOT: tile.copy
    tile.copy %A to %a : !tile.buffer<64x64xf32, global> to !tile.buffer<64x64xf16, shared>
  }
  return
}

// CHECK-LABEL: @fill(
func.func @fill(%x: f32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "fill" grid(%c1) threads 128 {
    %f = tile.alloc "f" : !tile.buffer<1x128xf32, fragment>
    // CHECK: tile.parallel (%{{.*}}) in [128]
    // CHECK: tile.store %arg0
    tile.fill %x, %f : f32 -> !tile.buffer<1x128xf32, fragment>
  }
  return
}

// CHECK-LABEL: @combiner(
func.func @combiner(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "combiner" grid(%c1) threads 128 {
    %f = tile.alloc "f" : !tile.buffer<128xf32, fragment>
    // CHECK: tile.atomic<max> {{.*}}order = #tile.order<release>
    tile.copy %f to %A {combiner = #tile.combiner<max>, order = #tile.order<release>} : !tile.buffer<128xf32, fragment> to !tile.buffer<128xf32, global>
  }
  return
}

// CHECK-LABEL: @limit_masks_the_load(
func.func @limit_masks_the_load(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "limit_masks_the_load" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    %part = tile.slice %A[%c0] limits [%n] : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, global>
    // CHECK: %[[INSIDE:.*]] = arith.cmpi slt, %{{.*}}, %arg1
    // CHECK: tile.load {{.*}} if %[[INSIDE]]
    tile.copy %part to %a : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
  }
  return
}

// CHECK-LABEL: @overlap_reads_everything_first(
func.func @overlap_reads_everything_first() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "overlap_reads_everything_first" grid(%c1) threads 128 {
    // CHECK: %[[HELD:.*]] = tile.alloc "a.moved" {{.*}}fragment>
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    %from = tile.slice %a[%c0] : !tile.buffer<128xf32, shared> to !tile.buffer<64xf32, shared>
    %to = tile.slice %a[%c1] : !tile.buffer<128xf32, shared> to !tile.buffer<64xf32, shared>
    // CHECK: tile.store %{{.*}}, %[[HELD]]
    // CHECK: tile.parallel
    // CHECK: tile.load %[[HELD]]
    tile.copy %from to %to : !tile.buffer<64xf32, shared> to !tile.buffer<64xf32, shared>
  }
  return
}

// CHECK-LABEL: @demanded_cp_async(
func.func @demanded_cp_async(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "demanded_cp_async" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    // CHECK: tile.parallel {{.*}}asynchronous
    // CHECK: tile.copy_commit
    // CHECK-NEXT: tile.copy_wait 0 for
    tile.copy %A to %a {prefer_instruction = "cp_async"} : !tile.buffer<128xf32, global> to !tile.buffer<128xf32, shared>
  }
  return
}

// CHECK-LABEL: @bulk_copy_stays(
func.func @bulk_copy_stays(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %A = tile.tensor "A" %pA sizes [%c128] strides [%c1] : !tile.ptr to !tile.buffer<128xf32, global>
  tile.kernel "bulk_copy_stays" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<128xf32, shared>
    // CHECK: tile.copy
    // CHECK-NOT: tile.parallel
    tile.copy %a to %A {instruction = "tma"} : !tile.buffer<128xf32, shared> to !tile.buffer<128xf32, global>
  }
  return
}

// -----

#one_each = #tile.layout<128, thread = [128:1*d0], slot = []>

func.func @loop_layout_of_another_shape(%pA: !tile.ptr {tile.divisor = 16, tile.restrict}) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %A = tile.tensor "A" %pA sizes [%c64] strides [%c1] : !tile.ptr to !tile.buffer<64xf32, global>
  tile.kernel "loop_layout_of_another_shape" grid(%c1) threads 128 {
    %a = tile.alloc "a" : !tile.buffer<64xf32, shared>
    // expected-error @below {{loop_layout has shape (128,), and the copy runs over (64,)}}
    tile.copy %A to %a {loop_layout = #one_each} : !tile.buffer<64xf32, global> to !tile.buffer<64xf32, shared>
  }
  return
}
